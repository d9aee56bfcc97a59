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
}

# a_failed_job_spares_the_trace FILE
a_failed_job_spares_the_trace() {
	exits 0 shmbell run -n 3 --trace "$1" sh -c "exec $report"
	cp "$1" before
	exits 127 shmbell run -n 2 --trace "$1" ./missing
	says err "nothing was recorded, so $1 is left as it was"
	exits 126 shmbell run -n 2 --trace "$1" ./before
	exits 3 shmbell run -n 2 --trace "$1" sh -c 'exit 3'
	exits 137 shmbell run -n 1 --trace "$1" sh -c 'kill -KILL $PPID'
	exits 2 shmbell run -n 2 --trace "$1" --address tcp:x true
	exits 1 shmbell run -n 2 --trace "$1" --address ivshmem:missing "$O/tools/examples/hello"
	says err 'join of ivshmem:missing'
	exits 4 shmbell run -n 1 --trace "$1" sh -c '"$PRODUCER" "$SHMBELL_TELEMETRY" metadata=r \
		category=shmbell "counter=0:dropped packets" directory capture=1,0:0 times=3000; exit 4'
	exits 1 prlimit --fsize=0 shmbell run -n 1 --trace "$1" sh -c "exec $report"
	exits 1 prlimit --fsize=0 shmbell collect ./socket -o "$1"
	cmp "$1" before
	exits 5 shmbell run -n 1 --trace "$1" sh -c "$report; exit 5"
	equal "$(grep -c c/n "$1")" 1
	exits 0 shmbell run -n 1 --trace "$1" true
	lacks "$1" c/n
}

a_failed_job_leaves_no_new_file() {
	ln -s target.json link.json
	for file in new.json link.json; do
		exits 127 shmbell run -n 1 --trace $file ./missing
		[ ! -e $file ] || fail "$file is there"
	done
	[ -L link.json ] || fail 'the link is gone'
}

only_a_trace_is_replaced() {
	cp "$PRODUCER" solver
	echo '{"steps":3}' >input.json
	echo time_ns,volts >input.csv
	ln -s solver link
	cksum solver input.* >before
	for file in ./solver link input.json input.csv; do
		exits 2 shmbell run -n 2 --trace $file touch started
		says err "would overwrite '$file', which is not a trace"
	done
	equal "$(cksum solver input.*)" "$(cat before)"
	[ ! -e started ] || fail 'the rank ran'
	jq -n '{ traceEvents: [range(100)] }' >trace.json
	exits 0 shmbell run -n 1 --trace trace.json sh -c "exec $report"
	equal "$(values)" 0
}

links_and_standard_output_take_a_trace() {
	ln -s trace.json link.json
	for ranks in 2 1; do
		exits 0 shmbell run -n $ranks --trace link.json sh -c "exec $report"
		equal "$(values)" "$(seq 0 $((ranks - 1)) | xargs)"
	done
	[ -L link.json ] || fail 'the link is gone'
	shmbell run -n 3 --trace /dev/stdout sh -c "exec $report" | cat >trace.json
	equal "$(values)" '0 1 2'
	echo earlier >log
	shmbell run -n 2 --trace /dev/stdout sh -c "exec $report" >>log
	equal "$(head -n 1 log)" earlier
	sed 1d log >trace.json
	equal "$(values)" '0 1'
}

# The launcher's report of the failure must not land in the trace, or anywhere else.
standard_descriptors_are_closed() {
	look='for pid in $PPID $(sed -n "s/^PPid:.//p" /proc/$PPID/status); do
		readlink /proc/$pid/fd/0 /proc/$pid/fd/1 /proc/$pid/fd/2; done | sort -u >standard'
	exits 3 sh -c 'exec "$@" <&- >&- 2>&-' sh shmbell run -n 1 --trace trace.json sh -c \
		"$look; $report; exit 3"
	equal "$(cat standard)" /dev/null
	equal "$(values)" 0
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
check a_failed_job_spares_the_trace trace.json
check a_failed_job_spares_the_trace trace.csv
check a_failed_job_leaves_no_new_file
check only_a_trace_is_replaced
check links_and_standard_output_take_a_trace
check standard_descriptors_are_closed
check trace_cannot_be_written
check records_until_the_ranks_end
check dies_of_ctrl_c_after_the_trace
check no_orphan_after_killing launcher
check no_orphan_after_killing keeper
check stalled_trace_holds_up_no_signal
check library_counts_exactly
finish
