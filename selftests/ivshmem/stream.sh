#!/bin/sh
# SPDX-License-Identifier: MIT
# The command between guests and the host.
# shellcheck disable=SC2016 # the guests expand what is quoted for them
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

server=ivshmem:$SHMBELL_TEST_SERVER

# on GUEST COMMAND
on() {
	"$O/selftests/ivshmem/support/on" "$1" "set -e; PATH=\$O:\$PATH; cd /tmp; $2"
}

# Several times the buffer, and not a multiple of it.
make_tree='rm -rf tree; mkdir tree; head -c 5000001 /dev/urandom >tree/data; echo hello >tree/text'

format_for_stream() {
	shmbell format --force -n 2 --common 1M "$server"
}

a_tar_stream_goes_from_guest_to_host() {
	format_for_stream
	shmbell recv "$server" >tree.tar 2>recv.err &
	on "$1" "$make_tree; tar -c tree | tee tree.tar | shmbell send device:group
		md5sum tree.tar tree/*" >sums
	ends 0 $!
	tar -xf tree.tar
	equal "$(md5sum -c sums | grep -c OK)" 3
}

a_tar_stream_goes_from_host_to_guest() {
	format_for_stream
	eval "$make_tree"
	on 0 'rm -rf tree; shmbell recv device:group | tar -x; md5sum tree/*' >sums &
	tar -c tree | shmbell send "$server"
	ends 0 $!
	equal "$(cat sums)" "$(md5sum tree/*)"
}

a_stream_goes_from_guest_to_guest() {
	format_for_stream
	on 0 'shmbell recv device:group | md5sum' >received &
	on 1 "$make_tree; shmbell send device:group <tree/data; md5sum <tree/data" >sent
	ends 0 $!
	equal "$(cat received)" "$(cat sent)"
}

# Killing $sender kills the command in the guest.
start_idle_stream() {
	format_for_stream
	shmbell recv "$server" >copy 2>recv.err &
	recv=$!
	"$O/selftests/ivshmem/support/on" 0 \
		'{ echo first; sleep 600; } | $O/shmbell send device:group' &
	sender=$!
	await test -s copy
}

a_sender_that_dies_in_a_guest_cuts_the_stream() {
	start_idle_stream
	kill $sender
	ends 1 $recv
	says recv.err died
}

format_names_the_rank_in_use_and_force_ends_it() {
	start_idle_stream
	exits 1 on 1 'shmbell format -n 3 device:group'
	says out 'rank 0'
	says out --force
	exits 1 on 1 'shmbell format --force -n 3 --memory 1G device:group'
	says out MiB
	in_state $recv RS
	on 1 'shmbell format --force -n 3 device:group'
	ends 1 $recv
	says recv.err 'formatted again'
	kill $sender
	exits 1 on 0 'shmbell recv device:group'
	says out '-n 2 --common'
}

an_unknown_label_is_named() {
	exits 1 on 0 'shmbell recv device:other'
	says out device:other
	says out 'no device'
}

check a_tar_stream_goes_from_guest_to_host 0
check a_tar_stream_goes_from_guest_to_host 1
check a_tar_stream_goes_from_host_to_guest
check a_stream_goes_from_guest_to_guest
check a_sender_that_dies_in_a_guest_cuts_the_stream
check format_names_the_rank_in_use_and_force_ends_it
check an_unknown_label_is_named
finish
