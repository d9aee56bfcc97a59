#!/bin/sh
# SPDX-License-Identifier: MIT
# How pytest's cases are counted, and where an interpreter comes from. The installers are stand-ins.
# shellcheck source=selftests/python/support/common
. "$(dirname "$0")/../python/support/common"

# stand_in NAME SCRIPT: a program that logs its call and then does that.
stand_in() {
	printf '#!/bin/sh\necho "%s $*" >>"%s"\n%s\n' "$1" "$PWD/calls" "$2" >"$1"
	chmod +x "$1"
}

# machine PROBE MICROMAMBA PIP: the status with which each ends.
# shellcheck disable=SC2016 # for the stand-ins
machine() {
	export SHMBELL_CACHE="$PWD/cache" PYTHON="$PWD/python" MICROMAMBA="$PWD/micromamba"
	: >calls
	stand_in micromamba 'mkdir "$5" && exit '"$2"
	stand_in python 'case $2 in
		*torch*) [ '"$1"' = 0 ] && echo "$0" ;;
		venv) mkdir "$3" "$3/bin" && cp "$0" "$3/bin" ;;
		pip) exit '"$3"' ;;
		esac'
}

the_present_interpreter_comes_first() {
	machine 0 0 0
	exits 0 "$fetch" torch-2.14
	equal "$(cat out)" "$PYTHON"
	lacks calls 'micromamba|venv'
}

micromamba_is_next_and_runs_once() {
	machine 1 0 0
	for job in 1 2 3; do
		"$fetch" torch-2.14 >$job.out &
	done
	wait
	matches 3.out "^$PWD/cache/.*/bin/python"
	cmp 1.out 2.out
	equal "$(grep -c -e '--override-channels --channel conda-forge .*pytorch-cpu=2.14.1' calls)" 1
	lacks calls venv
}

pip_is_last() {
	machine 1 1 0
	exits 0 "$fetch" torch-2.10
	matches calls '^python -m pip install .*torch==2\.10'
	[ -x "$(tail -n 1 out)" ] || fail 'it gave no interpreter'
}

an_interrupted_fetch_starts_again() {
	# shellcheck disable=SC2016 # for the stand-in
	machine 1 '$(kill -KILL $PPID)' 1
	exits 137 "$fetch" tools
	machine 1 0 1
	exits 0 "$fetch" tools
	says calls 'micromamba create'
}

# tally PART COUNTS [CASE]: run ./test_it.py in that part. COUNTS are passes, failures and skips.
tally() {
	printf 'it\tmemfd:\t%s\t%s\n' "$PWD/test_it.py" "${3-}" >plan
	"$source/selftests/python/support/with-python" "$1" plan >log
	COUNTS=counts awk -f "$source/selftests/runner/tally.awk" -v part="$1" -v programs=1 log >out
	[ "$(cat counts)" = "$2" ] || fail "$(cat counts log)"
}

without_pytorch_a_part_skips_or_fails() {
	machine 1 1 1
	SHMBELL_TEST_MUST_FETCH='' tally torch-2.14 '0 0 1'
	matches out '^skip .*: cannot get torch-2.14: .* lacks it.*; micromamba failed; pip failed$'
	SHMBELL_TEST_MUST_FETCH=1 tally torch-2.14 '0 1 0'
	says out 'pip failed'
}

each_case_is_counted() {
	cat >test_it.py <<-'END'
		import pytest
		@pytest.fixture
		def spoilt():
		    yield
		    raise OSError("in the clean-up")
		@pytest.mark.parametrize("number", [1, 2, 3])
		def test_some(number):
		    print("half a line", end="")
		    assert number != 2
		def test_late(spoilt): pass
		def test_skipped(): pytest.skip("no moon")
		@pytest.mark.xfail(reason="a known bug")
		def test_known(): assert False
	END
	tally python '2 2 2'
	says out 'FAIL python/it/test_some[2]'
	says out 'in the clean-up'
	says out 'skip python/it/test_skipped: no moon'
	says out 'known to fail: a known bug'
	tally python '1 0 0' 'test_some[3]'
	tally python '0 1 0' test_absent
}

# file_gives COUNTS TEXT LINE...
file_gives() {
	counts=$1 text=$2
	shift 2
	printf '%s\n' 'import os, pytest' "$@" >test_it.py
	tally python "$counts"
	says out "$text"
}

check the_present_interpreter_comes_first
check micromamba_is_next_and_runs_once
check pip_is_last
check an_interrupted_fetch_starts_again
check without_pytorch_a_part_skips_or_fails
check each_case_is_counted
check file_gives '0 1 0' ModuleNotFoundError 'import absent'
check file_gives '0 0 1' 'no moon' 'pytest.skip("no moon", allow_module_level=True)'
check file_gives '0 1 0' 'ran no test'
check file_gives '1 1 0' 'test_it.py::test_b' 'def test_a(): pass' 'def test_b(): os._exit(0)'
check file_gives '0 1 0' 'line 2 in test_a' 'def test_a(): os.kill(os.getpid(), 15)'
finish
