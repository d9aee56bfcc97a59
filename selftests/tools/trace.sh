#!/bin/sh
# SPDX-License-Identifier: MIT
# shmbell run --trace.
# shellcheck disable=SC2016 # the ranks expand these
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

PRODUCER=$O/selftests/tools/support/producer
export PRODUCER

# A rank's script that sends its number, and waits for no answer.
report='"$PRODUCER" "$SHMBELL_TELEMETRY" metadata=r counter=1:n directory capture=1,1:$SHMBELL_RANK'

values() {
	jq -r '[.traceEvents[] | select(.ph == "C") | .args[]] | sort[]' trace.json | xargs
}

# total PATTERN: the sum for each process, of the counters whose names match.
total() {
	jq -r --arg pattern "$1" '[.traceEvents[] | select(.ph == "C" and (.name | test($pattern)))]
		| group_by(.pid)[] | map(.args[]) | add' trace.json | xargs
}

counts() {
	[ "$(grep -sc '"ph":"C"' trace.json)" = "$1" ]
}

short_programs_appear() {
	exits 0 shmbell run -n "$1" --trace trace.json sh -c "exec $report"
	lacks err .
	equal "$(values)" "$(seq 0 $(($1 - 1)) | xargs)"
}

address_is_fresh() {
	export SHMBELL_TELEMETRY=@stale
	exits 0 shmbell run -n 2 --trace trace.json printenv SHMBELL_TELEMETRY
	first=$(uniq out)
	matches out '^@shmbell-trace-'
	says err 'the trace is empty'
	equal "$(jq -c . trace.json)" '{"traceEvents":[]}'
	exits 0 shmbell run -n 1 --trace trace.json printenv SHMBELL_TELEMETRY
	lacks out "^$first\$"
	SHMBELL_TELEMETRY=@mine exits 0 shmbell run -n 1 printenv SHMBELL_TELEMETRY
	equal "$(cat out)" @mine
}

ranks_inherit_nothing_more() {
	look='ls /proc/self/fd; grep -E "^Sig(Blk|Ign)" /proc/self/status; ulimit -n; umask'
	exits 0 prlimit --nofile=100: shmbell run -n 1 --trace trace.json sh -c "$look"
	equal "$(cat out)" "$(prlimit --nofile=100: sh -c "$look")"
}

options() {
	exits 0 shmbell run -n 1 --trace trace.csv --trace-period 2ms --trace-counters '*b' sh -c \
		'"$PRODUCER" "$SHMBELL_TELEMETRY" metadata=r counter=1:a counter=2:b directory \
			hear hear capture=9,1:1,2:2'
	says out 'select 2000 us 2'
	equal "$(sed 1d trace.csv | cut -d, -f1,3-)" '9,"r","c/b",delta,2,'
	exits 2 shmbell run -n 1 --trace-period 1ms true
	says err 'need --trace FILE'
	exits 2 shmbell run -n 1 --trace - true
	says err '--trace needs a file'
}

status_is_the_ranks() {
	exits 5 shmbell run -n 1 --trace trace.json sh -c "$report; exit 5"
	equal "$(values)" 0
	exits 127 shmbell run -n 1 --trace trace.json ./missing
	equal "$(jq -c . trace.json)" '{"traceEvents":[]}'
}

trace_cannot_be_written() {
	exits 1 shmbell run -n 1 --trace missing/trace.json touch started
	says err 'cannot create missing/trace.json'
	[ ! -e started ] || fail 'the rank ran'
	# The job goes on, and its producers are not left waiting at the address.
	for wanted in 1:0 5:5; do
		exits "${wanted%:*}" shmbell run -n 1 --trace /dev/full sh -c \
			'while "$PRODUCER" "$SHMBELL_TELEMETRY" hear; do :; done; exit $0' \
			"${wanted#*:}"
		says err 'cannot write to /dev/full: No space left on device'
		says err 'Connection refused'
	done
}

# Two ranks that report, and report again if they get SIGTERM.
start_job() {
	shmbell run -n 2 --trace trace.json sh -c "echo \$\$ >pid.\$SHMBELL_RANK
		trap 'kill \$!; $report; exit 3' TERM; sleep 600 & $report; wait" 2>run.err &
	launcher=$!
	await counts 2
}

records_until_the_ranks_end() {
	start_job
	kill -TERM $launcher
	ends 3 $launcher
	equal "$(values)" '0 0 1 1'
}

# A pipe gets the end of the JSON only at the end.
dies_of_ctrl_c_after_the_trace() {
	mkfifo pipe
	cat pipe >trace.json &
	env --default-signal=INT shmbell run -n 1 --trace pipe sh -c \
		"$report; touch ready; exec sleep 600" 2>run.err &
	await test -e ready
	kill -INT $!
	ends 130 $!
	wait
	equal "$(values)" 0
}

no_orphan_after_killing() {
	start_job
	keeper=$(awk '/^PPid/ { print $2 }' "/proc/$(cat pid.0)/status")
	if [ "$1" = keeper ]; then kill -KILL "$keeper"; else kill -KILL $launcher; fi
	ends 137 $launcher
	await gone "$keeper" "$(cat pid.0)" "$(cat pid.1)"
	equal "$(values)" '0 1'
}

stalled_trace_holds_up_no_signal() {
	mkfifo pipe
	# shellcheck disable=SC2217 # it only holds the pipe open
	sleep 600 <pipe &
	reader=$!
	shmbell run -n 1 --trace pipe sh -c "$report times=3000; touch ready; exec sleep 600" \
		2>run.err &
	await test -e ready
	kill -TERM $!
	ends 143 $!
	says run.err 'its reader has stalled'
	kill $reader
}

# The example is over in milliseconds, long before its first period.
library_counts_exactly() {
	exits 0 shmbell run -n 4 --address "$address" --trace trace.json --trace-period 1h \
		"$O/tools/examples/hello"
	lacks err .
	equal "$(total 'rank .: messages sent')" '1 1 1 1'
	equal "$(total 'rank .: bytes received')" '18 18 18 18'
	equal "$(total 'dropped packets')" '0 0 0 0'
}

check short_programs_appear 1
check short_programs_appear 64
check address_is_fresh
check ranks_inherit_nothing_more
check options
check status_is_the_ranks
check trace_cannot_be_written
check records_until_the_ranks_end
check dies_of_ctrl_c_after_the_trace
check no_orphan_after_killing launcher
check no_orphan_after_killing keeper
check stalled_trace_holds_up_no_signal
check library_counts_exactly
finish
