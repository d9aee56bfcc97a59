#!/bin/sh
# SPDX-License-Identifier: MIT
# shmbell collect, against the scripted producer in support/ and the real Arm NN runtime.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

unset SHMBELL_TELEMETRY

# Whole packets from Arm NN 20.08. The directory has "Depth" (uid 0, absolute, times 0.5) and
# "Rings" (uids 1 and 2, on a device and in a set, times 2). The capture has 1 for uid 2, else 0.
real_directory='
00000200 f8000000 00000100 18000000 00000100 1c000000 00000100 20000000 0c000000 20000000 34000000
02000100 08000000 09000000 62656c6c 20646576 00000000 03000200 08000000 09000000 62656c6c 5f736574
00000000 00000200 0c000000 14000000 14000000 50000000 05000000 42656c6c 00000000 00000000 00000000
01000100 00000000 0000e03f 20000000 2c000000 00000000 06000000 44657074 68000000 0c000000 71756575
65206465 70746800 01000200 02000100 00000000 00000000 00000040 20000000 2c000000 3c000000 06000000
52696e67 73000000 09000000 70657220 636f7265 00000000 06000000 72696e67 73000000'
real_capture='0000000c 26000000 6ea8175623020000
000000000000 010000000000 020001000000 030000000000 040000000000'

# start [OPTION...]: a collector at $at, which is fresh unless the case has set it.
start() {
	: "${at:=@collect-$$-$cases}"
	rm -f collector.err
	shmbell collect "$at" "$@" 2>collector.err &
	collector=$!
	await grep -qs 'listening at' collector.err
}

stop() {
	kill -"${1:-INT}" "$collector"
	ends 0 "$collector"
}

produce() {
	"$O/selftests/tools/support/producer" "$at" "$@"
}

# spawn NAME STEP...: a producer in the background, which prints to the file NAME.
spawn() {
	log=$1
	shift
	"$O/selftests/tools/support/producer" "$at" "$@" >"$log" &
	producer=$!
}

# One counter, and one sample of it.
sample() {
	produce metadata="$1" counter=1:n directory capture=1000,1:"$2"
}

# events FILTER: of trace.json's samples, on one line.
events() {
	jq -r "[.traceEvents[] | select(.ph == \"C\")] | $1" trace.json | paste -sd' '
}

values() {
	events '.[].args[]'
}

processes() {
	jq -r '.traceEvents[] | select(.ph == "M") | .args.name' trace.json
}

heard() {
	equal "$(paste -sd, "$1")" "$2"
}

test_vectors_as_json() {
	start -o trace.json
	spawn said metadata=bell hear hex="$real_directory" hear hex="$real_capture" \
		capture=5,0:3,1:4294967295
	ends 0 $producer
	stop
	heard said 'ack,select 10000 us 0 1 2'
	cat >wanted <<-END
		{"traceEvents":[
		{"ph":"M","ts":0,"pid":$producer,"name":"process_name","args":{"name":"bell"}},
		{"ph":"C","ts":2350791501.934,"pid":$producer,"cat":"absolute","name":"Bell/Depth","args":{"value":0}},
		{"ph":"C","ts":2350791501.934,"pid":$producer,"cat":"delta","name":"Bell/bell dev/bell_set/Rings/0","args":{"value":0}},
		{"ph":"C","ts":2350791501.934,"pid":$producer,"cat":"delta","name":"Bell/bell dev/bell_set/Rings/1","args":{"value":2}},
		{"ph":"C","ts":0.005,"pid":$producer,"cat":"absolute","name":"Bell/Depth","args":{"value":1.5}},
		{"ph":"C","ts":0.005,"pid":$producer,"cat":"delta","name":"Bell/bell dev/bell_set/Rings/0","args":{"value":8589934590}}
		]}
	END
	diff wanted trace.json
	equal "$(values)" '0 0 2 1.5 8589934590'
	equal "$(cat collector.err)" "shmbell collect: listening at $at"
}

test_vectors_as_csv() {
	start -o trace.CSV
	spawn said metadata=bell hex="$real_directory" hex="$real_capture"
	ends 0 $producer
	stop
	cat >wanted <<-END
		time_ns,pid,process,counter,kind,value,units
		2350791501934,$producer,"bell","Bell/Depth",absolute,0,
		2350791501934,$producer,"bell","Bell/bell dev/bell_set/Rings/0",delta,0,"rings"
		2350791501934,$producer,"bell","Bell/bell dev/bell_set/Rings/1",delta,2,"rings"
	END
	diff wanted trace.CSV
}

# Perfetto names a track by the name, a space and the key.
a_track_says_its_units_once() {
	start -o trace.json
	produce metadata=a units=bytes counter=1:bytes 'counter=2:Bytes sent' counter=3:megabytes \
		counter=4:load directory capture=1,1:1,2:2,3:3,4:4
	stop
	equal "$(events 'map("\(.name) \(.args | keys[])") | join(",")')" \
		'c/bytes value,c/Bytes sent value,c/megabytes bytes,c/load bytes'
}

format_and_standard_output() {
	start --format csv >stream
	sample a 7
	stop
	matches stream '^1000,[0-9]+,"a","c/n",delta,7,$'
	start -o - >trace.json
	sample a 7
	stop
	equal "$(values)" 7
	start -o named.csv --format JSON
	stop
	equal "$(jq -c . named.csv)" '{"traceEvents":[]}'
	says collector.err 'the trace is empty'
}

# converses big|little merged|bytewise
converses() {
	start -o trace.json --period 1.5ms
	produce "$@" metadata=a metadata=again scale=0.25 counter=258:x counter=3:y directory \
		hear hear capture=72623859790382856,258:16909060,9:9,3:1 >said
	stop
	heard said 'ack,select 1500 us 3 258'
	equal "$(processes)" a
	equal "$(events '.[] | .name, .args.value')" 'c/x 4227265 c/y 0.25'
	says trace.json '"ts":72623859790382.856,'
	lacks collector.err dropping
}

counters_come_and_go() {
	start -o trace.json
	produce metadata=a counter=1:old counter=2:stays directory hear hear capture=1,1:1,2:2 \
		counter=2:stays counter=3:old directory counter=2:stays directory directory \
		hear hear hear counter=3:new directory capture=2,1:8,2:9,3:3 >said
	stop
	equal "$(grep -c '^select 10000 us' said)" 4
	equal "$(tail -n 1 said)" 'select 10000 us'
	equal "$(events '.[] | .name, .args.value')" 'c/old 1 c/stays 2 c/new 3'
}

chooses_counters() {
	start -o trace.json --counters '*bytes*' --counters c/deaths --counters deaths
	produce metadata=a 'counter=1:bytes sent' counter=2:sleeps counter=3:deaths directory \
		hear hear capture=1,1:10,2:20,3:30 >said
	stop
	heard said 'ack,select 10000 us 1 3'
	equal "$(values)" '10 30'
	equal "$(grep 'no counter' collector.err)" "shmbell collect: no counter matched 'deaths'"
}

says_what_the_trace_lacks() {
	start -o trace.json --counters '*/n'
	produce metadata=lossy category=shmbell 'counter=0:dropped packets' counter=1:n directory \
		hear hear capture=1,0:2,1:7 capture=2,0:3 >said
	produce metadata=early
	produce metadata=late counter=1:n directory
	produce metadata=unwanted counter=1:other directory
	stop
	heard said 'ack,select 10000 us 0 1'
	equal "$(values)" 7
	says collector.err '(lossy) dropped packets, 5 in all'
	says collector.err '(early) ended before it sent a sample'
	says collector.err '(late) ended before it sent a sample'
	lacks collector.err unwanted
}

# The directory is long, so that it is still unread when the collector takes the signal.
selects_what_came_before_the_stop() {
	start -o trace.json
	spawn said metadata=a hear await=go counters=1000 directory await=end hear hear
	await all_said 1
	kill -STOP "$collector"
	await in_state "$collector" T
	touch go
	await all_said 2
	kill -INT "$collector"
	touch end
	stop CONT
	ends 0 $producer
	equal "$(tail -n 2 said | cut -d' ' -f1 | xargs)" 'select stop'
}

all_said() {
	[ "$(grep -c waiting said)" = "$1" ]
}

skips_timelines_and_jobs() {
	start -o trace.json
	produce metadata=a counter=1:n directory hex='00000004 03000000 040804' \
		hex='00000104 00000000 00000500 00000000 0000080c 01000000 ff 0000090c 00000000' \
		capture=1,1:7
	stop
	equal "$(values)" 7
}

all_waiting() {
	[ "$(cat said.* | grep -c waiting)" = "$1" ]
}

many_at_once() {
	start -o trace.json
	for i in $(seq 32); do
		for order in big little; do
			spawn "said.$order.$i" $order metadata=p counter="$i:n$i" directory \
				hear hear await=go capture="1,$i:$i" times=100 serve
		done
	done
	await all_waiting 64
	touch go
	await counts 6400
	stop
	wait
	equal "$(events 'map(.pid) | unique | length')" 64
	equal "$(events 'map(select(.name == "c/n\(.args.value)")) | length')" 6400
	equal "$(cat said.* | grep -c stop)" 64
}

counts() {
	[ "$(grep -c '"ph":"C"' trace.json)" = "$1" ]
}

waits_for_descriptors() {
	at=@collect-$$-$cases
	prlimit --nofile=8 shmbell collect "$at" -o trace.json 2>collector.err &
	collector=$!
	await grep -qs 'listening at' collector.err
	for i in 1 2 3 4 5 6; do
		spawn "said.$i" metadata=p counter=1:n directory capture=1,1:1 await=go
	done
	await grep -q 'cannot take more than' collector.err
	await all_waiting 6
	touch go
	await counts 6
	stop
	equal "$(grep -c 'cannot take' collector.err)" 1
}

# One sends nothing, one half a packet, and one never reads its selections.
stalled_producers_hold_up_nobody() {
	start -o trace.json
	spawn said.1 await=go
	spawn said.2 metadata=half hex='0000000c 0e000000 00' await=go
	spawn said.3 metadata=deaf counters=30000 directory times=8 await=go
	await all_waiting 3
	sample lively 7
	await counts 1
	stop
	touch go
	wait
	equal "$(values)" 7
	lacks collector.err dropping
}

large_selections_arrive_whole() {
	start -o trace.json
	produce metadata=a counters=30000 directory times=5 hear hear hear hear hear hear >said
	stop
	equal "$(uniq -c said | tail -n 1 | xargs -s 200000)" \
		"5 select 10000 us $(seq -s ' ' 0 29999)"
}

peak_kib() {
	awk '/^VmHWM/ { print $2 }' "/proc/$collector/status"
}

memory_stays_flat() {
	start -o /dev/null
	produce metadata=a counter=1:n directory capture=1,1:1 times=5000 directory hear hear hear
	! grep -q 'lib[at]san' "/proc/$collector/maps" || { stop && skip 'sanitizers hold memory'; }
	before=$(peak_kib)
	produce metadata=a counter=1:n directory capture=1,1:1 times=300000 \
		counter=1:n directory times=50000 hex=ffffffffffffffff serve >/dev/null
	says collector.err 'unknown type 0xffffffff'
	[ "$(peak_kib)" -lt $((before + 512)) ] || fail "from $before to $(peak_kib) KiB"
	stop
}

# dropped REASON STEP...
dropped() {
	reason=$1
	shift
	spawn said "$@" serve
	ends 0 $producer
	tail -n 1 collector.err >last
	says last "dropping pid $producer"
	says last "$reason"
}

# In the body of real_directory, Rings starts at 176.
bad_directory() {
	dropped "cannot take its directory packet: $1" metadata=bad hex="$real_directory" "$2"
}

bad_packets_end_one_connection() {
	start -o trace.json
	spawn said.good metadata=good counter=1:n directory capture=1,1:1 await=go capture=2,1:2
	good=$producer
	long=$(printf %01025d 0)

	dropped 'does not begin with' hex='474554202f20485454502f312e310d0a'
	dropped 'does not begin with' directory
	dropped 'does not begin with' metadata=bad poke=0:0x45495435
	dropped 'major version is not 1' metadata=bad poke=4:0x800000
	dropped 'beyond its end' metadata=bad poke=28:0xffffffff
	dropped 'beyond its end' metadata=bad resize=30
	dropped 'a name has no end' metadata=bad resize=55
	dropped 'longer than 1 KiB' metadata="$long"
	dropped 'unknown type 0x00010000' metadata=bad hex='00000100 00000000'
	dropped 'metadata packet has 4294967295 bytes' hex='00000000 ffffffff 34544945'
	dropped 'has 2097153 bytes; the most is 2 MiB' big metadata=bad hex='00020000 00200001'
	dropped 'capture packet: it ends within' metadata=bad capture=1,1:1 resize=13
	dropped 'cannot take its capture packet' metadata=bad capture=1 resize=2
	dropped 'selection packet: it ends within' metadata=bad hex='00000400 02000000 0000'
	dropped 'selection packet: it ends within' metadata=bad hex='00000400 05000000 0000000000'
	bad_directory 'a field lies beyond its end' resize=0
	bad_directory 'a field lies beyond its end' resize=245
	bad_directory 'a field lies beyond its end' poke=20:0xfffffffc
	bad_directory 'a name has no end' poke=208:5
	bad_directory "a counter's device or set does not exist" poke=180:0x70002
	bad_directory "a counter's device or set does not exist" poke=8:0
	bad_directory "a counter's uids run backwards" poke=176:0x10002
	bad_directory 'two counters have the same uid' poke=176:0x20000
	for scale in 0 nan -inf 1e300; do
		dropped "a counter's scale" metadata=bad scale=$scale counter=1:n directory
	done
	dropped 'more than 8 MiB' metadata=bad counter="0:${long#0}" directory poke=52:0xffff0000
	produce metadata=bad capture=1 hex=0000
	await grep -q 'its stream ends within a packet' collector.err

	produce metadata=big counter=1:n directory resize=2097152 capture=3,1:4
	touch go
	ends 0 $good
	stop
	equal "$(events 'map(.args.value) | sort[]')" '1 2 4'
}

every_byte_may_be_wrong() {
	start -o trace.json
	for bits in 1 0x80 0xff; do
		produce metadata=a hex="$real_directory" hex="$real_capture" mutate=$bits
	done
	sample last 77
	stop
	equal "$(events ".[-1].args[]")" 77
	[ "$(grep -c dropping collector.err)" -gt 300 ] || fail 'too few were refused'
}

names_stay_text() {
	name=$(printf '="a\\b",%%s\n\033[2J\302\233\377\342\200\256é')
	shown='="a\b",%s\x0a\x1b[2J\xc2\x9b\xff\xe2\x80\xaeé'
	field='"'\''=""a\b"",%s\x0a\x1b[2J\xc2\x9b\xff\xe2\x80\xaeé"'
	for file in trace.json trace.csv; do
		start -o $file
		dropped 'unknown type' metadata="$name" category="$name" units="$name" counter=1:n \
			directory capture=1,1:5 hex=ffffffffffffffff
		for formula in +1 -1 @SUM '  =1'; do
			sample "$formula" 1
		done
		stop
		says collector.err '\x0a\x1b[2J\xc2\x9b\xff\xe2\x80\xaeé'
		cat $file collector.err >both
		lacks both "$(printf '[\033\233\377\342]')"
	done
	equal "$(processes | head -n 1)" "$shown"
	equal "$(events '.[0] | .name, (.args | keys[])')" "$shown/n $shown"
	says trace.csv ",$field,${field%\"}/n\",delta,5,$field"
	equal "$(tail -n 4 trace.csv | cut -d, -f3 | paste -sd' ')" \
		"\"'+1\" \"'-1\" \"'@SUM\" \"'  =1\""
}

# While it is stopped, producers come and go; so the signal is there before it has seen them.
finishes_after() {
	start -o trace.json
	spawn said metadata=stays counter=1:n directory hear hear capture=1,1:1 await=go serve
	await grep -q waiting said
	kill -STOP "$collector"
	await in_state "$collector" T
	sample a 2
	sample b 3
	kill -"$1" "$collector"
	touch go
	stop CONT
	ends 0 $producer
	heard said 'ack,select 10000 us 1,waiting,stop'
	equal "$(events 'map(.args.value) | sort[]')" '1 2 3'
}

file_is_valid_all_along() {
	start -o trace.json
	for count in 1 2; do
		sample a $count
		await counts $count
	done
	kill -KILL "$collector"
	ends 137 "$collector"
	equal "$(values)" '1 2'
}

flood() {
	spawn said metadata=a counter=1:n directory capture=1,1:1 times=20000 serve
}

# full_disk FILE, in a mount namespace.
full_disk() {
	unshare -rm true || skip 'cannot make namespaces'
	at=@collect-$$-$cases
	mkdir disk
	# shellcheck disable=SC2016 # for the inner shell
	unshare -rm sh -c 'mount -t tmpfs -o size=256k none disk || exit 9
		shmbell collect "$1" -o "disk/$2"; status=$?; cp "disk/$2" .; exit $status' \
		sh "$at" "$1" 2>collector.err &
	collector=$!
	await grep -qs 'listening at' collector.err
	flood
	ends 1 $collector
	ends 0 $producer
	says collector.err "cannot write to disk/$1: No space left on device; the trace is valid"
	equal "$(grep -c 'cannot write' collector.err)" 1
	equal "$(tail -n 1 said)" stop
	case $1 in
	*.json) equal "$(events 'length > 1000')" true ;;
	*) equal "$(sed 1d "$1" | uniq)" "1,$producer,\"a\",\"c/n\",delta,1," ;;
	esac
}

file_size_limit() {
	start -o trace.json
	prlimit --pid "$collector" --fsize=100000
	flood
	ends 1 "$collector"
	says collector.err 'File too large; the trace is valid'
	equal "$(events 'length > 500')" true
}

cannot_write() {
	exits 1 shmbell collect ./socket -o missing/trace.json
	says err 'cannot create missing/trace.json: No such file'
	[ ! -e socket ] || fail 'the socket is left'
	exits 1 shmbell collect ./socket -o /dev/full
	matches err 'cannot write to /dev/full: No space left on device$'
}

# reader_is gone|stalled
reader_is() {
	mkfifo pipe
	# shellcheck disable=SC2217 # it only holds the pipe open
	sleep 600 <pipe &
	reader=$!
	start -o pipe
	produce metadata=a counter=1:n directory capture=1,1:1 times=3000
	if [ "$1" = gone ]; then
		kill $reader
		ends 1 "$collector"
		says collector.err 'cannot write to pipe: Broken pipe'
	else
		kill "$collector"
		ends 1 "$collector"
		says collector.err 'cannot write to pipe: its reader has stalled'
		kill $reader
	fi
}

socket_in_a_folder() {
	at=./socket
	start -o killed.json
	kill -KILL "$collector"
	ends 137 "$collector"
	start -o trace.json
	equal "$(stat -c %A socket)" srw-------
	sample a 7
	await counts 1
	exits 1 shmbell collect $at -o trace.json
	says err 'cannot listen at ./socket: Address already in use'
	stop
	equal "$(values)" 7
	lacks collector.err dropping
	[ ! -e socket ] || fail 'the socket is left'
	echo precious >file
	exits 1 shmbell collect ./file
	says err 'it exists, and is not a socket'
	equal "$(cat file)" precious
}

address_from_the_environment() {
	at=$(printf '@%0107d' $$)
	SHMBELL_TELEMETRY=$at shmbell collect >trace.json 2>collector.err &
	collector=$!
	await grep -qs 'listening at' collector.err
	sample a 7
	stop
	equal "$(values)" 7
}

as_nobody() {
	# The build folder may be closed to others.
	setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3 "$at" "$@" \
		3<"$O/selftests/tools/support/producer"
}

other_users_only_if_asked() {
	setpriv --reuid 65534 true || skip 'cannot become another user'
	start -o trace.json
	for _ in 1 2; do
		equal "$(as_nobody metadata=a counter=1:n directory capture=1,1:7 hear)" closed
	done
	stop
	equal "$(grep -c 'belongs to another user (uid 65534)' collector.err)" 1
	equal "$(processes)" ''
	for at in "$at" ./socket; do
		start -o trace.json --any-user
		equal "$(as_nobody metadata=a counter=1:n directory capture=1,1:7 hear)" ack
		stop
		equal "$(values)" 7
	done
}

wrong_usage() {
	exits 2 shmbell collect
	says err 'no address given'
	for bad in name @ memfd:x; do
		exits 2 shmbell collect $bad
		says err "address '$bad' is not @NAME, a path with a '/', or gatord"
	done
	for bad in "$(printf @%0108d 0)" "$(printf ./%0106d 0)"; do
		exits 2 shmbell collect "$bad"
		says err 'is longer than'
	done
	exits 2 shmbell collect ./a ./b
	says err "unexpected argument './b'"
	exits 2 shmbell collect ./a --format xml
	says err "--format 'xml' is not json or csv"
	exits 2 shmbell collect ./a --period 99us
	says err 'the least is 100 us'
	exits 2 shmbell collect ./a --period 61min
	says err 'the most is 1 h'
	# shellcheck disable=SC2046 # one word for each
	exits 2 shmbell collect ./a $(seq -f --counters=%g 65)
	says err 'more than 64 times'
}

names_are_the_same_in_every_run() {
	for run in 1 2; do
		exits 0 shmbell run -n 2 --trace trace.json "$O/tools/examples/hello"
		events 'map(.name) | unique[]' >names.$run
	done
	says names.1 'shmbell/group 1 rank 1: bytes sent'
	diff names.1 names.2
}

# Both are in a network namespace, since gatord's address is fixed.
real_arm_nn() {
	unshare -rn true || skip 'cannot make namespaces'
	unshare -rn shmbell collect gatord -o trace.json 2>collector.err &
	collector=$!
	await grep -qs 'listening at' collector.err
	mkfifo input
	nsenter -t $collector -U -n --preserve-credentials "$O/selftests/tools/support/armnn" <input &
	producer=$!
	exec 3>input
	await grep -q 'Inferences run' trace.json
	exec 3>&-
	ends 0 $producer
	stop
	equal "$(processes)" armnn
	equal "$(events 'map(.pid) | unique[]')" $producer
	equal "$(events 'map(.name | select(startswith("ArmNN_"))) | unique | length')" 5
	equal "$(events 'map(select(.name | endswith("Backends registered")).args[]) | add')" 1
	lacks collector.err dropping
}

check test_vectors_as_json
check test_vectors_as_csv
check a_track_says_its_units_once
check format_and_standard_output
for order in little big; do
	check converses $order merged
	check converses $order bytewise
done
check counters_come_and_go
check chooses_counters
check says_what_the_trace_lacks
check selects_what_came_before_the_stop
check skips_timelines_and_jobs
check many_at_once
check waits_for_descriptors
check stalled_producers_hold_up_nobody
check large_selections_arrive_whole
check memory_stays_flat
check bad_packets_end_one_connection
check every_byte_may_be_wrong
check names_stay_text
for signal in INT TERM HUP; do
	check finishes_after $signal
done
check file_is_valid_all_along
check full_disk trace.json
check full_disk trace.csv
check file_size_limit
check cannot_write
check reader_is gone
check reader_is stalled
check socket_in_a_folder
check address_from_the_environment
check other_users_only_if_asked
check wrong_usage
check names_are_the_same_in_every_run
check real_arm_nn
finish
