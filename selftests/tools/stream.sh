#!/bin/sh
# SPDX-License-Identifier: MIT
# shmbell send and shmbell recv, away from a terminal. Runs under busybox too.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

# More than the default buffer and a pipe hold together, and not a multiple of either.
data=$scratch/data
head -c 6000001 /dev/urandom >"$data"

# start_send INPUT [OPTION...], start_recv OUTPUT [OPTION...]
start_send() {
	input=$1
	shift
	shmbell send "$address" "$@" <"$input" 2>send.err 3>&- &
	send=$!
}

start_recv() {
	output=$1
	shift
	shmbell recv "$address" "$@" >"$output" 2>recv.err 3>&- &
	recv=$!
}

both_end() {
	ends "$1" "$send"
	ends "$1" "$recv"
}

# A pipe that this shell holds open as descriptor 3, at both ends.
make_pipe() {
	mkfifo pipe
	exec 3<>pipe
}

# A stream that has carried one line, and whose sender waits for more from descriptor 3.
start_idle_stream() {
	make_pipe
	start_send pipe
	start_recv copy
	echo first >&3
	await test -s copy
}

# A stream whose receiver has more to write than its pipe takes.
start_stalled_stream() {
	make_pipe
	start_send "$data" "$@"
	start_recv pipe "$@"
	head -c 1 <&3 >/dev/null
}

first_is() {
	if [ "$1" = send ]; then
		start_send "$data"
		await joined "$send"
		start_recv copy
	else
		start_recv copy
		await joined "$recv"
		start_send "$data"
	fi
	ends 0 "$send"
	cmp "$data" copy
	ends 0 "$recv"
	lacks send.err .
	lacks recv.err .
}

tar_through_pipes() {
	mkdir -p from/folder to
	cp "$data" from/folder
	tar c -C from folder | shmbell send "$address" &
	shmbell recv "$address" | tar x -C to
	ends 0 $!
	cmp "$data" to/folder/data
}

empty_stream() {
	start_send /dev/null
	start_recv copy
	both_end 0
	[ ! -s copy ]
}

# buffers RECEIVER'S SENDER'S
buffers() {
	head -c 300001 "$data" >part
	start_recv copy --buffer "$1"
	await joined "$recv"
	start_send part --buffer "$2"
	both_end 0
	cmp part copy
}

buffer_that_cannot_be_had() {
	exits 1 shmbell send "$address" --buffer 1T --timeout 0
	matches err "^shmbell send: .*$address"
	lacks err 'no receiver'
}

timeouts() {
	exits 1 shmbell send --timeout 0 "$address"
	says err "no receiver came to $address within 0 ns"
	exits 1 shmbell recv --timeout 0.0125s "$address"
	says err "no sender came to $address within 12.5 ms"
}

timeout_0_finds_a_waiting_end() {
	start_recv copy
	await joined "$recv"
	echo there | exits 0 shmbell send --timeout 0 "$address"
	equal "$(cat copy)" there
}

# Meanwhile the stream is idle for longer than the ends' timeouts.
second_ends_are_refused() {
	make_pipe
	start_recv copy
	await joined "$recv"
	start_send pipe --timeout 0
	echo first >&3
	await test -s copy
	shmbell recv "$address" 2>second.err &
	exits 1 shmbell send "$address"
	matches err "there is a sender already: .*pid $send"
	ends 1 $!
	matches second.err "there is a receiver already: .*pid $recv"
	echo second >&3
	exec 3>&-
	both_end 0
	equal "$(xargs <copy)" 'first second'
}

back_to_back() {
	for i in $(seq 20); do echo "$i" | shmbell send "$address"; done &
	for i in $(seq 20); do equal "$(shmbell recv "$address")" "$i"; done
	ends 0 $!
}

sender_gets() {
	start_idle_stream
	kill -"$1" "$send"
	ends 1 "$recv"
	says recv.err "the stream was cut after 6 B: the sender (pid $send) died"
}

receiver_gets() {
	start_idle_stream
	kill -"$1" "$recv"
	ends 1 "$send"
	says send.err "the stream was cut after 6 B: the receiver (pid $recv) died"
}

stalled_receiver_sees_the_cut() {
	start_stalled_stream
	kill -KILL "$send"
	ends 1 "$recv"
	says recv.err 'the stream was cut'
}

# The buffer takes all the input, so only the receiver's writing is left.
send_waits_for_the_last_write() {
	start_stalled_stream --buffer 8M
	await grep -q '^pos:.6000001$' "/proc/$send/fdinfo/0"
	kill -KILL "$recv"
	ends 1 "$send"
	says send.err 'the stream was cut after 5.72 MiB'
}

both_say() {
	both_end 1
	matches send.err "the stream was cut .* $1"
	matches recv.err "the stream was cut .* $1"
}

full_disk() {
	make_pipe
	start_send pipe
	start_recv /dev/full
	echo first >&3
	both_say 'cannot write to standard output: No space left on device'
}

# The sender comes first, because the limit would also stop the receiver from creating a memfd.
file_size_limit() {
	start_send "$data"
	await joined "$send"
	(ulimit -f 8 && exec shmbell recv "$address") >copy 2>recv.err &
	recv=$!
	both_say 'File too large'
}

closed_pipe() {
	start_stalled_stream
	exec 3>&-
	both_say 'cannot write to standard output: Broken pipe'
}

unreadable_input() {
	start_send .
	start_recv copy
	both_say 'cannot read standard input: Is a directory'
}

closed_descriptors() {
	start_recv copy
	shmbell send "$address" <&- 2>send.err &
	send=$!
	both_say 'cannot read standard input: Bad file descriptor'
	start_send "$data"
	shmbell recv "$address" >&- 2>recv.err &
	recv=$!
	both_say 'cannot write to standard output: Bad file descriptor'
}

# The survivor is stopped while its partner's successor joins. On memfd: that join waits for it.
successor_of_sender_starts_afresh() {
	start_idle_stream
	kill -STOP "$recv"
	await in_state "$recv" T
	kill -KILL "$send"
	ends 137 "$send"
	start_send "$data"
	[ "$scheme" = memfd: ] || await joined "$send"
	kill -CONT "$recv"
	ends 1 "$recv"
	equal "$(cat copy)" first
	start_recv copy
	both_end 0
	cmp "$data" copy
}

successor_of_receiver_starts_afresh() {
	start_idle_stream
	kill -STOP "$send"
	await in_state "$send" T
	kill -KILL "$recv"
	ends 137 "$recv"
	echo second >&3
	start_recv copy
	[ "$scheme" = memfd: ] || await joined "$recv"
	kill -CONT "$send"
	ends 1 "$send"
	start_send "$data"
	both_end 0
	cmp "$data" copy
}

# dd sets the flag on the pipes that it shares with the commands after it.
non_blocking_descriptors() {
	dd iflag=nonblock count=0 2>/dev/null || skip 'this dd cannot set O_NONBLOCK'
	dd if="$data" bs=1000 status=none |
		{ dd iflag=nonblock count=0 status=none && shmbell send "$address"; } &
	{ dd oflag=nonblock count=0 status=none && shmbell recv "$address"; } |
		dd of=copy bs=1000 status=none
	ends 0 $!
	cmp "$data" copy
}

more_than_4_gib() {
	wc --version >/dev/null 2>&1 || skip "busybox's wc counts in 32 bits"
	dd if=/dev/zero bs=128k count=32769 2>/dev/null | shmbell send "$address" &
	equal "$(shmbell recv "$address" | wc -c)" $((32769 << 17))
	ends 0 $!
}

check first_is send
check first_is recv
check tar_through_pipes
check empty_stream
check buffers 4k 8M
check buffers 100kB 4k
check buffer_that_cannot_be_had
check timeouts
check timeout_0_finds_a_waiting_end
check second_ends_are_refused
check back_to_back
for signal in KILL TERM; do
	check sender_gets $signal
	check receiver_gets $signal
done
check stalled_receiver_sees_the_cut
check send_waits_for_the_last_write
check full_disk
check file_size_limit
check closed_pipe
check unreadable_input
check closed_descriptors
check successor_of_sender_starts_afresh
check successor_of_receiver_starts_afresh
check non_blocking_descriptors
check more_than_4_gib
finish
