#!/bin/sh
# SPDX-License-Identifier: MIT
# Run selftests/hardship/numa.c on both backends, in one guest that has two NUMA nodes.
# shellcheck disable=SC2016 # the guest expands what is quoted for it
set -u

program=$O/selftests/hardship/numa
set -- --qemu '-smp 2,sockets=2'
for node in 0 1; do
	set -- "$@" --qemu "-object memory-backend-ram,id=ram$node,size=512M" \
		--qemu "-numa node,nodeid=$node,cpus=$node,memdev=ram$node"
done

# The two reports become one. This guest has all that the cases need, so a skip is a failure.
{
	"$(dirname "$0")/../../tools/vm/run" --memory 1024 --add "$program" "$@" sh -c '
		for scheme in kernel: memfd:; do
			echo "scheme $scheme"
			SHMBELL_TEST_SCHEME=$scheme "$0" 2>&1 || exit
		done' "$program" 2>&1
	echo "status $?"
} | awk '
	$1 == "scheme" { scheme = $2; next }
	$1 == "status" { status = $2; next }
	/^1\.\./ { planned += substr($1, 4); next }
	/^(not )?ok / {
		verdict = /^ok/ && !sub(/# SKIP/, "skipped:") ? "ok" : "not ok"
		sub(/^(not )?ok [0-9]+ /, "")
		print verdict, ++count, scheme, $0
		next
	}
	{ print "#", $0 }
	END { print "1.." planned; exit status }'
