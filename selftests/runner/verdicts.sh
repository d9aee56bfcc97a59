#!/bin/sh
# SPDX-License-Identifier: MIT
# The runner counts each way in which a test program can go wrong.
# shellcheck disable=SC2016 # the programs expand these
set -u

here=$(realpath "$(dirname "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
count=0 failed=0

result() {
	status=$? count=$((count + 1))
	if [ $status = 0 ]; then
		echo "ok $count $1"
	else
		echo "not ok $count $1"
		sed 's/^/# /' report
		failed=1
	fi
}

# tally PROGRAMS STATUS 'PASSED FAILED SKIPPED' TEXT
tally() {
	COUNTS=counts awk -f "$here/tally.awk" -v part=p -v programs="$1" -v status="$2" <log >report &&
		[ "$(cat counts)" = "$3" ] && grep -qF "$4" report
}

# judged NAME SCRIPT 'PASSED FAILED SKIPPED' TEXT [SECONDS]
judged() {
	printf '#!/bin/sh\n%s\n' "$2" >program
	chmod +x program
	printf 'x\tmemfd:\t./program\t\n' >plan
	SHMBELL_TEST_SECONDS=${5:-60} "$here/each" plan >log
	tally 1 0 "$3" "$4"
	result "$1"
}

judged a_pass 'echo ok 1 a; echo 1..1' '1 0 0' '1 ok'
tally 1 125 '1 1 0' 'status 125'
result a_guest_that_fails_after_its_tests
tally 2 0 '1 1 0' '1 of 2'
result a_program_that_never_began
sed -i '$d' log
tally 1 0 '1 1 0' 'never ended'
result a_log_that_is_cut_short
judged a_failure 'echo 1..1; echo "# why"; echo not ok 1 a; exit 1' '0 1 0' why
judged a_late_explanation 'echo 1..1; echo not ok 1 a; echo "# why"; exit 1' '0 1 0' why
judged a_skip 'echo 1..1; echo "ok 1 a # SKIP why"' '0 0 1' 'p/x/a: why'
judged skips_for_features 'echo 1..2; echo "ok 1 a # SKIP s: lacks A"; echo "ok 2 b # SKIP s: lacks A B"' \
	'0 0 2' 'skip 2 in p: s: lacks A B'
judged a_crash 'echo 1..1; echo ok 1 a; kill -KILL $$' '1 1 0' 'signal 9'
judged a_hang 'sleep 600' '0 1 0' 'out of time' 1
judged a_short_plan 'echo 1..2; echo ok 1 a' '1 1 0' 'planned 2'
judged no_plan 'echo ok 1 a' '1 1 0' 'planned none'
judged no_test 'echo 1..0' '0 1 0' 'no test'
judged a_bad_status 'echo 1..1; echo ok 1 a; exit 3' '1 1 0' 'status 3'
judged a_report 'echo 1..1; echo "x.c:1: runtime error: y" >&2; echo ok 1 a' '1 1 0' x.c:1
judged a_stray 'setsid sleep 600 & echo $! >stray; echo 1..1; echo ok 1 a' '1 0 0' '1 ok'
[ -s stray ] && [ ! -e "/proc/$(cat stray)" ]
result the_stray_is_gone
echo "1..$count"
exit $failed
