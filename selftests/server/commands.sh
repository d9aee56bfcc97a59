#!/bin/sh
# SPDX-License-Identifier: MIT
# shmbell serve and shmbell format, without a VM.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

start_server() {
	shmbell serve "$@" >advice 2>serve.err &
	server=$!
	await grep -qs 'On this host' advice
}

stop_server() {
	kill -"${1-TERM}" "$server"
	ends 0 "$server"
}

# Its thread starts once it holds its rank.
is_member() {
	grep -qs shmbell-work "/proc/$1/task/"*/comm
}

# The words that a shell makes of the line after the heading $1, one a line.
pasted() {
	eval "set -- $(sed -n "/^$1/{n;p}" advice)"
	printf '%s\n' "$@"
}

it_prints_what_to_paste() {
	start_server -n 2 --memory 1M vms.sock
	says advice "  -chardev socket,id=shmbell,path=$PWD/vms.sock -device ivshmem-doorbell"
	says advice "<server path='$PWD/vms.sock'/>"
	says advice SHMBELL_ADDRESS=device:vms
	says advice "Serving 8 MiB for 2 ranks"
	stop_server
}

odd_names_stay_text() {
	name="a,b 'c' \$(d) <&>"
	start_server -n 2 "$name"
	equal "$(pasted 'On this host')" "SHMBELL_ADDRESS=ivshmem:$PWD/$name"
	equal "$(pasted 'In a guest')" "SHMBELL_ADDRESS=device:$name"
	equal "$(pasted QEMU | sed -n 2p)" "socket,id=shmbell,path=$PWD/a,,${name#a,}"
	says advice "a,b &#39;c&#39; \$(d) &#60;&#38;&#62;'/>"
	stop_server
	exits 2 shmbell serve -n 2 "$(printf 'a\033b')"
	says err 'a\x1bb'
	exits 2 shmbell serve -n 2 --label "$(printf 'a\nb')" s
}

a_signal_removes_the_socket() {
	start_server -n 2 ivshmem:s
	test -S s
	stop_server "$1"
	test ! -e s
}

a_killed_server_can_be_started_again() {
	start_server -n 2 s
	exits 1 shmbell serve -n 2 s
	says err 'a server is there already'
	kill -KILL "$server"
	ends 137 "$server"
	rm advice
	start_server -n 2 s
	stop_server
}

it_carries_streams() {
	start_server -v -n 2 --common 1M s
	for bytes in 3000001 5; do
		head -c $bytes /dev/urandom >data
		shmbell recv ivshmem:s >copy &
		shmbell send ivshmem:s <data
		ends 0 $!
		cmp data copy
	done
	says serve.err 'station 0 is pid'
	exits 0 shmbell format -n 2 ivshmem:s
	exits 1 shmbell recv ivshmem:s
	says err '--common SIZE'
	stop_server
}

format_needs_force_while_a_rank_is_held() {
	start_server -n 2 --common 1M s
	shmbell recv ivshmem:s 2>recv.err &
	recv=$!
	await is_member "$recv"
	exits 1 shmbell format -n 2 ivshmem:s
	matches err 'rank [01] is held.*--force'
	exits 0 shmbell format --force -n 2 ivshmem:s
	ends 1 "$recv"
	says recv.err 'formatted again'
	stop_server
}

mistakes_are_named() {
	exits 2 shmbell serve s
	says err 'number of ranks'
	exits 2 shmbell serve -n 2
	says err 'no socket'
	exits 2 shmbell serve -n 2 ''
	exits 2 shmbell serve -n 2 s t
	exits 2 shmbell serve -n 257 s
	exits 2 shmbell serve -n 2 --group no-such-group s
	exits 1 shmbell serve -n 2 --size 1M s
	says err '(1 MiB)'
	exits 1 shmbell serve -n 2 missing/s
	says err 'No such file'
	exits 2 shmbell format -n 2 --memory lots ivshmem:s
	exits 1 shmbell format -n 2 ivshmem:s
	says err 'shmbell serve'
	exits 1 shmbell format -n 2 memfd:s
	says err 'device:LABEL'
	test ! -e s
}

advice_that_cannot_be_written_is_a_failure() {
	exits 1 sh -c 'shmbell serve -n 2 s >/dev/full'
	says err 'standard output'
	test ! -e s
}

check it_prints_what_to_paste
check odd_names_stay_text
check a_signal_removes_the_socket TERM
check a_signal_removes_the_socket INT
check a_killed_server_can_be_started_again
check it_carries_streams
check format_needs_force_while_a_rank_is_held
check mistakes_are_named
check advice_that_cannot_be_written_is_a_failure
finish
