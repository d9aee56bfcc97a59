#!/bin/sh
# SPDX-License-Identifier: MIT
# `shmbell bench` and the peer comparison. Nothing here depends on speed.
# shellcheck disable=SC2317 # check() calls the cases by name
set -u
export LC_ALL=C

shmbell=${O:?set O to the build folder}/shmbell
measure=$O/tools/bench/peers/measure
peers=$(dirname "$0")/../../tools/bench/peers
report=$peers/report
tmp=$(mktemp -d)
running=
trap 'stop; rm -rf "$tmp"' EXIT
trap 'exit 1' HUP INT TERM
count=0 failed=0

# End what a failed case left running.
stop() {
	[ -z "$running" ] || kill -KILL "$running" 2>/dev/null
	running=
}

# check NAME COMMAND...
check() {
	name=$1 count=$((count + 1))
	shift
	: >"$tmp/out"
	: >"$tmp/err"
	if "$@" >"$tmp/log" 2>&1; then
		echo "ok $count $name"
	else
		sed 's/^/# /' "$tmp/log" "$tmp/out" "$tmp/err"
		echo "not ok $count $name"
		failed=1
		stop
	fi
}

bench() {
	"$shmbell" bench --time 1ms --runs 1 "$@" >"$tmp/out" 2>"$tmp/err"
}

json() {
	jq -e "$1" "$tmp/out"
}

# eventually COMMAND...
eventually() {
	for _ in $(seq 500); do
		"$@" && return
		sleep 0.02
	done
	return 1
}

table_has_every_row() {
	bench --quick || return
	t=' +[0-9.]+ [num]?s' r=' +[0-9.]+ [kMG]?/s' no=' +-'
	for line in ' +one-thread +thread-safe +cache-line +futex +socket +memcpy' \
		"bell$t$t($t| +skipped)$t$no$no" "latency 8 B$t$t$no$no$t$t" \
		"latency 4 KiB$t$t$no$no$t$t" "latency 64 KiB$t$t$no$no$t$t" \
		"latency 4 MiB$t$t$no$no$t$t" "rate 8 B$r$r$no$no$r$no" "barrier$t$t$no$no$no$no"; do
		grep -Ex "$line" "$tmp/out" || return
	done
}

json_has_every_row() {
	bench --json --sizes 1,5kB --runs 3 --address "memfd:bench-test-$$" &&
		json '.backend == "memfd" and .runs == 3 and .time_ns == 1000000' &&
		json '[.results[] | "\(.row) \(.bytes) \(.subject) \(.unit)"] == [
			"bell 0 \("one-thread", "thread-safe", "cache-line", "futex") ns",
			((1, 5000) | "latency \(.) \("one-thread", "thread-safe", "socket", "memcpy") ns"),
			"rate 8 \("one-thread", "thread-safe", "socket") messages/s",
			"barrier 0 \("one-thread", "thread-safe") ns"]' &&
		json 'all(.results[] | select(.skipped | not);
			.min > 0 and (.samples | sort) == [.min, .median, .max])'
}

median_of_two_is_their_mean() {
	bench --json --rows barrier --runs 2 &&
		json '.results[0] | (.samples | add / 2) / .median | . > 0.9999 and . < 1.0001'
}

rows_and_subjects_narrow_it() {
	bench --json --rows rate,barrier --subjects thread-safe,socket,futex &&
		json '[.results[] | "\(.row) \(.subject)"] ==
			["rate thread-safe", "rate socket", "barrier thread-safe"]'
}

one_cpu_is_enough() {
	cpu=$(sed -n 's/^Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
	set -- taskset -c "$cpu" "$shmbell" bench --time 1ms --runs 1 --sizes 8,1M
	"$@" >"$tmp/out" && grep 'Only one CPU' "$tmp/out" && grep '^bell.*skipped' "$tmp/out" &&
		"$@" --json >"$tmp/out" && json ".cpus == [$cpu]" &&
		json '[.results[] | select(.median | not) | [.subject, .skipped]] ==
			[["cache-line", "needs two CPUs"]]'
}

# refused TEXT ARGUMENT...
refused() {
	text=$1
	shift
	bench "$@"
	[ $? = 2 ] && grep -F -- "$text" "$tmp/err" && [ ! -s "$tmp/out" ]
}

has_two_children() {
	children=$(grep -ls "^PPid:.$running\$" /proc/[0-9]*/status | cut -d / -f 3)
	[ "$(echo "$children" | wc -w)" = 2 ]
}

has_ended() {
	for pid; do
		! grep -qs '^State:.[^ZX]' "/proc/$pid/status" || return
	done
}

# start ARGUMENT...: a measurement that does not finish. Sets $running and $children.
start() {
	"$shmbell" bench --time 1min --sizes 8 "$@" >"$tmp/out" 2>"$tmp/err" &
	running=$!
	eventually has_two_children
}

# Sets $status, once the command and its children have ended by themselves.
all_end() {
	# shellcheck disable=SC2086 # a list of pids
	eventually has_ended "$running" $children || return
	wait "$running"
	status=$? running=
}

killed_child_is_reported() {
	start --rows "$1" --subjects "$2" || return
	victim=$(echo "$children" | tail -n 1)
	kill -KILL "$victim"
	all_end && [ "$status" = 1 ] &&
		grep "$1, $2: .*(pid $victim) was killed by signal 9" "$tmp/err"
}

# Both ranks are held once both children have the library's region mapped.
has_joined() {
	for pid in $children; do
		grep -qs 'memfd:' "/proc/$pid/maps" || return
	done
}

region_in_use_is_left_alone() {
	start --rows barrier --address "memfd:bench-test-$$" && eventually has_joined || return
	bench --rows barrier --address "memfd:bench-test-$$"
	[ $? = 1 ] && grep "bench-test-$$.*exists" "$tmp/err" && ! has_ended "$running" &&
		kill "$running" && all_end
}

killed_command_leaves_nothing() {
	start --rows bell --subjects futex && kill -KILL "$running" && all_end
}

# samples ROW SUBJECT FIGURE...: one line for each run.
samples() {
	row=$1 subject=$2 run=0
	shift 2
	for figure; do
		echo "$row $((run += 1)) $subject $figure"
	done
}

make_up_samples() {
	printf '# %s\n' 'machine: abacus <&>' 'shmbell: 9.9 on memfd:' 'peers: A 1, B 2' 'time: 5 ms'
	samples bell cache-line 90 30 100
	# The ratio of medians would be 300 / 200.
	samples latency:8 one-thread 80 300 360
	samples latency:8 thread-safe 1000 90 400
	samples latency:8 ucx 100 200 480
	samples latency:8 openmpi 900 900 900
	samples latency:8 openmpi/ucx 500 700 600
	# An even number of runs.
	samples latency:4M one-thread 400000 600000
	samples latency:4M mpich 4000000 4000000
	samples latency:4M mpich/copy 800000 1200000
	# Rows with a target.
	samples used:1M one-thread 116000
	samples used:1M mpich 100000
	samples borrowed-latency:1M one-thread 40000
	samples borrowed-latency:1M mpich 100000
	samples loan:64 one-thread 150
	samples loan:64 message 100
	samples loan:64 iceoryx 1000
	samples loan:64 bare 120
	# More is better.
	samples rate:8 one-thread 30000000 45000000 20000000
	samples rate:8 ucx 5000000 5000000 5000000
	samples rate:8 ucx/blocking 10000000 10000000 10000000
	samples barrier:2 one-thread 70
	# A bare loop is shown, and does not count as a peer.
	samples allreduce:16 one-thread 200 300 400
	samples allreduce:16 mpich 400 400 400
	samples allreduce:16 bare 100 250 200
	samples allreduce:16 bare/halves 300 300 300
	samples allreduce:1M one-thread 100000
	samples allreduce:1M bare 90000
	samples allreduce:1M bare/halves 80000
	samples allreduce-4:4K one-thread 9000
	samples module one-thread 11000 12000 13000
	samples module eventfd 10000 10000 10000
	samples two-groups one-thread 3000
	samples two-groups one-group 2000
	samples cpu:500 one-thread 0.5 4 2
	samples cpu:500 pipe 0.5 1 1
	# A row that is not listed comes last, in the unit of its kind.
	samples bursts:700 one-thread 3
	samples bursts:700 pipe 2
	samples tcp-bandwidth:4M one-thread 1900000000
	samples tcp-bandwidth:4M ucx 2000000000
	samples tcp-bandwidth:4M ucx/put 1000000000
	samples tcp-barrier:4 one-thread 50000
	samples tcp-barrier:4 openmpi 40000
}

report_is_right() {
	"$report" "$tmp/samples" >"$tmp/out" && diff - "$tmp/out" <<'EOF'
| Work | shmbell | Thread-safe | UCX | Open MPI | MPICH | Other | Ratio | Must, aim |
|---|--:|--:|--:|--:|--:|--:|--:|--:|
| 8 B latency | 300 ns | 400 ns | 200 ns | 600 ns (ucx) |  |  | 0.80× (0.75–1.50) |  |
| 4 MiB latency | 500 µs |  |  |  | 1.00 ms (copy) |  | 0.50× (0.50–0.50) |  |
| 1 MiB, written and read | 116 µs |  |  |  | 100 µs |  | 1.16× (1.16–1.16) | 1.15×, 1.0×: missed |
| 1 MiB, borrowed, unchanged | 40.0 µs |  |  |  | 100 µs |  | 0.40× (0.40–0.40) | 0.7×, 0.4×: aim met |
| 8 B message rate | 30.0 M/s |  | 10.0 M/s (blocking) |  |  |  | 3.00× (2.00–4.50) |  |
| Barrier, 2 ranks | 70.0 ns |  |  |  |  |  |  |  |
| Allreduce, 16 B | 300 ns |  |  |  | 400 ns | 200 ns (bare, 2.00×) | 0.75× (0.50–1.00) |  |
| Allreduce, 1 MiB | 100 µs |  |  |  |  | 80.0 µs (bare/halves, 1.25×) |  |  |
| Allreduce, 4 KiB, 4 ranks on 2 cores | 9.00 µs |  |  |  |  |  |  |  |
| Loan latency, 64 B | 150 ns |  |  |  |  | 120 ns (bare, 1.25×), 100 ns (message, 1.50×), 1.00 µs (iceoryx, 0.15×) | 1.50× (1.50–1.50) | 1.8×, 1.2×: must met |
| A bell on kernel: (emulated guest) | 12.0 µs |  |  |  |  | 10.0 µs (eventfd) | 1.20× (1.10–1.30) |  |
| 8 B latency on one CPU, through two groups | 3.00 µs |  |  |  |  | 2.00 µs (one-group) | 1.50× (1.50–1.50) |  |
| Receiver's CPU at 500 messages a second | 2.00% |  |  |  |  | 1.00% (pipe) | 2.00× (1.00–4.00) |  |
| ucx: over TCP, bandwidth at 4 MiB, registered | 1.90 GB/s |  | 2.00 GB/s |  |  |  | 0.95× (0.95–0.95) | 0.9×, 1.0×: must met |
| ucx: over TCP, barrier of 4 | 50.0 µs |  |  | 40.0 µs |  |  | 1.25× (1.25–1.25) |  |
| bursts:700 | 3.00% |  |  |  |  | 2.00% (pipe) | 1.50× (1.50–1.50) |  |

- Machine: abacus <&>.
- shmbell 9.9 on memfd: unless a row says otherwise, against A 1, B 2.
- Medians of 3 interleaved runs of 5 ms. A ratio is the median of the runs' ratios, with their range.
- Meanwhile a cache line took 90.0 ns between the two cores (30.0 ns to 100 ns).
EOF
}

make_up_base_samples() {
	printf '# %s\n' 'machine: abacus' 'shmbell: 9.9 on memfd:' 'time: 5 ms' 'base: abc1234'
	samples latency:8 one-thread 80 300 360
	samples latency:8 base/one-thread 100 200 480
	samples latency:8 thread-safe 400 440 480
	samples latency:8 base/thread-safe 400 400 400
	samples timers one-thread 9000000
	samples timers base/one-thread 10000000
}

base_report_is_right() {
	make_up_base_samples | "$report" /dev/stdin >"$tmp/out" && diff - "$tmp/out" <<'END'
| Work | shmbell | At abc1234 | Ratio | Thread-safe | At abc1234 | Ratio |
|---|--:|--:|--:|--:|--:|--:|
| 8 B latency | 300 ns | 200 ns | 0.80× (0.75–1.50) | 440 ns | 400 ns | 1.10× (1.00–1.20) |
| Starting and stopping 100,000 timers | 9.00 ms | 10.0 ms | 0.90× (0.90–0.90) |  |  |  |

- Machine: abacus.
- shmbell 9.9 on memfd: unless a row says otherwise, against commit abc1234.
- Medians of 3 interleaved runs of 5 ms. A ratio is the median of the runs' ratios, with their range.
END
}

# fake_measure FOLDER FIGURE: a measuring program that always gives FIGURE.
fake_measure() {
	mkdir -p "$1"
	cat >"$1/measure" <<-END
		#!/bin/sh
		[ "\$1" = --about ] && echo '9.9 memfd: 0 1' || echo "row 1 subject $2"
	END
	chmod +x "$1/measure"
}

base_takes_turns_and_is_the_only_peer() {
	fake_measure "$tmp/today" 100 && fake_measure "$tmp/abc1234" 200 &&
		"$peers/collect" --base "$tmp/abc1234" "$tmp/today" 2 1 latency:8 >"$tmp/out" &&
		grep -x '# base: abc1234' "$tmp/out" || return
	grep -v '^#\|^bell' "$tmp/out" >"$tmp/taken"
	diff - "$tmp/taken" <<-END
		latency:8 1 one-thread 100
		latency:8 1 base/one-thread 200
		latency:8 1 thread-safe 100
		latency:8 1 base/thread-safe 200
		latency:8 2 base/one-thread 200
		latency:8 2 thread-safe 100
		latency:8 2 base/thread-safe 200
		latency:8 2 one-thread 100
	END
}

# An unknown row, given last, ends collect before it measures. It must be the first that it names.
collect_knows_every_listed_row() {
	fake_measure "$tmp/today" 100 || return
	# shellcheck disable=SC2046 # a list of words
	! "$peers/collect" "$tmp/today" 1 1 $(awk '!/^#/ { print $1 }' "$peers/rows") speed \
		2>"$tmp/err" && grep -x "collect: unknown row 'speed'" "$tmp/err"
}

collectives_stand_for_their_rows() {
	fake_measure "$tmp/today" 100 && fake_measure "$tmp/abc1234" 200 &&
		"$peers/collect" --base "$tmp/abc1234" "$tmp/today" 1 1 collectives >"$tmp/out" || return
	sed -n '/^allreduce:16 /,/^team:/s/ .*//p' "$peers/rows" >"$tmp/listed"
	[ -s "$tmp/listed" ] && sed -n 's/ 1 one-thread .*//p' "$tmp/out" | diff "$tmp/listed" -
}

# fetch_with STATUS: with a micromamba that logs its arguments, makes the prefix and ends so.
fetch_with() {
	cat >"$tmp/micromamba" <<-END
		#!/bin/sh
		echo "\$*" | tee -a "$tmp/installs"
		while [ "\$1" != --prefix ]; do shift; done
		mkdir "\$2" && exit $1
	END
	chmod +x "$tmp/micromamba"
	MICROMAMBA=$tmp/micromamba SHMBELL_CACHE=$tmp/cache "$peers/fetch" mpich
}

fetch_installs_until_it_succeeds() {
	! fetch_with 1 && prefix=$(fetch_with 0) && [ -d "$prefix" ] &&
		[ "$(fetch_with 1)" = "$prefix" ] &&
		[ "$(grep -c -- '--override-channels --channel conda-forge mpich=' "$tmp/installs")" = 2 ]
}

fetch_falls_back_to_debian() {
	for program in '' "$tmp/none"; do
		[ "$(MICROMAMBA=$program SHMBELL_CACHE=$tmp/cache "$peers/fetch" openmpi)" = /usr ] || return
	done
}

# check_measure NAME COMMAND...: a case that needs the real measuring program.
check_measure() {
	if "$measure" --about >/dev/null 2>&1; then
		check "$@"
	else
		echo "ok $((count += 1)) $1 # SKIP needs iceoryx, libevent and two CPUs"
	fi
}

# row_is_measured ROW PEER
row_is_measured() {
	"$measure" -t 10ms "$1" one-thread thread-safe "$2" >"$tmp/out" &&
		"$report" "$tmp/out" | grep "($2) | [0-9.]*× "
}

# data_is_right ROW SUBJECT...: measure fails on a wrong result.
data_is_right() {
	"$measure" -t 1ms "$@" >"$tmp/out" && [ "$(wc -l <"$tmp/out")" = $(($# - 1)) ]
}

# uneven_size_is_refused ROW MULTIPLE
uneven_size_is_refused() {
	! "$measure" -t 1ms "$1" one-thread 2>"$tmp/err" && grep "multiple of $2" "$tmp/err"
}

# 100 messages at 2,000 a second take 50 ms, and as many come before them as a warm-up.
sender_keeps_to_the_rate() {
	began=$(date +%s%N)
	"$measure" -t 50ms pauses:2000 pipe && [ $(($(date +%s%N) - began)) -ge 95000000 ]
}

report_refuses_a_bad_sample() {
	printf 'latency:8 1 ucx 100\nlatency:8 2 ucx nan\n' >"$tmp/bad"
	! "$report" "$tmp/bad" >"$tmp/out" 2>"$tmp/err" && grep 'bad:2:' "$tmp/err" &&
		[ ! -s "$tmp/out" ]
}

# The axes span 8 B to 4 MiB from x = 70 to 730, and 100 ns to 10 ms from y = 380 to 50.
plot_is_right() {
	"$report" --plot latency "$tmp/samples" >"$tmp/out" &&
		grep -F 'd="M70.0 348.5L730.0 135.9M' "$tmp/out" &&
		grep -F '>abacus &lt;&amp;&gt;<' "$tmp/out"
}

# Here they span 16 B to 1 MiB, and 100 ns to 1 ms.
allreduce_plot_is_right() {
	"$report" --plot allreduce "$tmp/samples" >"$tmp/out" &&
		grep -F 'd="M70.0 340.6L730.0 132.5M' "$tmp/out" &&
		grep -F 'd="M70.0 355.2L730.0 140.5M' "$tmp/out" &&
		grep -F '>Bare loop<' "$tmp/out" && ! grep -e '>UCX<' -e '>4 KiB<' "$tmp/out"
}

echo 'TAP version 13'
check 'the table has every row' table_has_every_row
check 'the JSON has every row' json_has_every_row
check 'the median of two runs is their mean' median_of_two_is_their_mean
check '--rows and --subjects narrow it' rows_and_subjects_narrow_it
check 'one CPU is enough' one_cpu_is_enough
check 'a bad size is refused' refused "'12q'" --sizes 8,12q
check 'an empty size is refused' refused "''" --sizes 8,
check 'size 0 is refused' refused "'0'" --sizes 0
check 'too many sizes are refused' refused "'65'" --sizes "$(seq -s , 65)"
check 'a bad time is refused' refused "'soon'" --time soon
check 'too many runs are refused' refused "'100'" --runs 100
check 'an unknown row is refused' refused "'speed'" --rows rate,speed
check 'an unknown subject is refused' refused "'pipe'" --subjects pipe
check 'an empty choice is refused' refused "'memcpy'" --rows barrier --subjects memcpy
check 'a bad address is refused' refused 'pigeon' --address pigeon:x
check 'an unknown option is refused' refused "'--fast'" --fast
check 'an argument is refused' refused "'latency'" latency
check 'a killed rank is reported' killed_child_is_reported latency one-thread
check 'a killed child whose partner cannot tell is reported' killed_child_is_reported bell futex
check 'a killed command leaves no process' killed_command_leaves_nothing
check 'a region in use is left alone' region_in_use_is_left_alone
make_up_samples >"$tmp/samples"
check 'the report has the right medians and ratios' report_is_right
check 'the report sets each form against the same at the base' base_report_is_right
check 'a base takes turns with us and is the only peer' base_takes_turns_and_is_the_only_peer
check 'collect knows every listed row' collect_knows_every_listed_row
check "'collectives' stands for their rows" collectives_stand_for_their_rows
check 'a peer is installed until that succeeds, and then kept' fetch_installs_until_it_succeeds
check "without micromamba the peers are Debian's" fetch_falls_back_to_debian
# A half of 200 KiB is one whole piece of a bare loop and a part of another.
for row in allreduce:16 allreduce:200K; do
	check_measure "$row is right" data_is_right $row one-thread bare bare/halves
done
for row in allgather:200K broadcast:200K reduce-scatter:200K alltoall:200K; do
	check_measure "$row is right" data_is_right $row one-thread thread-safe bare
done
check_measure 'allreduce-4:4K is right' data_is_right allreduce-4:4K one-thread
check_measure 'a size that the ranks cannot share is refused' uneven_size_is_refused allreduce-3:16 12
# 600,004 bytes go round a bare ring, and end within a piece and within a cache line.
check_measure 'used:600004 is right' data_is_right used:600004 one-thread bare
for row in borrowed-latency:600004 borrowed-used:600004; do
	check_measure "$row is right" data_is_right $row one-thread bare bare/alternating
done
for row in borrowed-allreduce:200K borrowed-allgather:200K; do
	check_measure "$row is right" data_is_right $row one-thread
done
check_measure 'loan:64 is right' data_is_right loan:64 one-thread message bare
check_measure 'a frame is measured beside a reserved pool' row_is_measured frame:1M reserved/4M
check_measure 'a payload that is not whole words is refused' uneven_size_is_refused used:6 4
check_measure 'bfloat16 is measured beside float32' row_is_measured bf16:4K float32
check_measure 'a team is measured beside the group that joined' row_is_measured team:4K joined
for row in cpu:5000 bursts:5000 pauses:10000 server:5000; do
	check_measure "$row is measured beside a pipe" row_is_measured $row pipe
done
check_measure 'two groups are measured beside one' row_is_measured two-groups one-group
check_measure 'waking is measured beside a futex' row_is_measured wake:1ms futex
check_measure 'the sender keeps to the rate' sender_keeps_to_the_rate
check 'the report refuses a bad sample' report_refuses_a_bad_sample
check 'the plot puts the points in the right places' plot_is_right
check 'the allreduce plot has its own rows and lines' allreduce_plot_is_right
echo "1..$count"
exit $failed
