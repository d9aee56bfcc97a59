#!/bin/sh
# SPDX-License-Identifier: MIT
# The examples, under the launcher.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

examples=$O/tools/examples

hello() {
	exits 0 shmbell run -n "$1" --address "$address" "$examples/hello"
	for rank in $(seq 0 $(($1 - 1))); do
		echo "rank $rank got \"hello from rank $(((rank + $1 - 1) % $1))\""
	done >wanted
	sort -k 2n out | cmp - wanted
}

hello_without_a_launcher() {
	exits 0 env -i "$examples/hello"
	says out 'rank 0 got "hello from rank 0"'
}

# schedule RANKS BYTES
schedule() {
	head -c "$2" /dev/urandom >file
	blocks=$((($2 + 4095) / 4096))
	exits 0 shmbell run -n "$1" --restart --address "$address" "$examples/scheduler" file
	says out "handing $2 bytes in $blocks blocks to $(($1 - 1)) workers"
	says out "$blocks of $blocks blocks answered correctly, none lost"
}

scheduler_replaces_a_worker() {
	schedule "$@"
	victim=$(sed -n 's/.*killing worker \(.*\) with SIGKILL/\1/p' out)
	equal "$(cat err)" "shmbell run: rank $victim was killed by SIGKILL; starting it again"
	matches out "worker ${victim%% *} died.* noticed [0-9.]+ ms after the kill"
	matches out "worker ${victim%% *} is back .* takes over block $((blocks / 2))"
}

# Its workers fail because it does, and some of them may be reaped before it.
scheduler_is_blamed_for_its_workers() {
	truncate -s 100G file
	# shellcheck disable=SC2016 # the ranks expand it
	shmbell run -n 4 --address "$address" \
		sh -c 'echo $$ >pid.$SHMBELL_RANK; exec "$0" file' "$examples/scheduler" \
		>out 2>err &
	await test -s out
	kill -KILL "$(cat pid.0)"
	ends 137 $!
	says err "shmbell run: rank 0 (pid $(cat pid.0)) was killed by SIGKILL"
}

a_stream_refuses_another_group() {
	SHMBELL_ADDRESS=$address SHMBELL_RANKS=3 SHMBELL_RANK=2 "$examples/hello" 2>hello.err &
	await joined $!
	exits 1 shmbell recv "$address"
	says err "$address is in use by a group that is not a stream"
	kill $!
	ends 143 $!
}

loop_tells_of_reports_and_then_ends() {
	exits 0 shmbell run -n 3 --address "$address" "$examples/loop"
	for rank in 1 2; do
		equal "$(grep "^rank $rank " out | tail -n 2 | tr '\n' ,)" \
			"rank $rank has found 148933 primes,rank $rank left,"
	done
}

check hello 1
check hello 5
check hello_without_a_launcher
check scheduler_replaces_a_worker 4 1000001
check scheduler_replaces_a_worker 2 1
check schedule 3 0
check scheduler_is_blamed_for_its_workers
check a_stream_refuses_another_group
check loop_tells_of_reports_and_then_ends
finish
