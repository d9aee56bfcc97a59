#!/bin/sh
# SPDX-License-Identifier: MIT
# The installed package's types, held against the extension and against a user's program.
# shellcheck source=selftests/python/support/common
. "$(dirname "$0")/support/common"

export PYTHONPATH="$O/python/installed"

the_stubs_match_the_extension() {
	needs_tools
	# Type checkers know the buffer protocol by a method that exists only from Python 3.12.
	echo shmbell._ext.Frame.__buffer__ >allowed
	"$tools" -m mypy.stubtest --allowlist allowed --ignore-unused-allowlist shmbell._ext
}

a_users_mistake_is_found() {
	needs_tools
	printf '%s\n' 'import shmbell' 'with shmbell.join() as group:' '    group.send(1, b"")' \
		'    group.send("one", b"")' >user.py
	exits 1 "$tools" -m mypy --strict user.py
	matches out '^user.py:4: .*\[arg-type\]'
	says out 'Found 1 error'
}

check the_stubs_match_the_extension
check a_users_mistake_is_found
finish
