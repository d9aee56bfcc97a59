#!/bin/sh
# SPDX-License-Identifier: MIT
# `make bench-cluster`, without the peers that `make test` lacks. Nothing here depends on speed.
enter=$(realpath "$(dirname "$0")/enter")
cluster=$(realpath "$(dirname "$0")/../../tools/bench/cluster")
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

# On machines of its own, so that no other test adds to the bytes.
collect() {
	env -u SHMBELL_TEST_NETNS PEERS=memfd "$cluster/collect" "$O/tools/bench/cluster" "$@"
}

subjects_take_turns() {
	others='thread-safe memfd memfd/thread-safe'
	exits 0 collect 2 1 latency:8
	equal "$(awk '$1 == "latency:8" { print $3 }' out | xargs)" "one-thread $others $others one-thread"
}

# Each machine must get the other's sum.
the_bytes_between_machines_are_counted() {
	exits 0 collect 1 1 allreduce:64K barrier-3x1
	mv out samples
	awk '$1 == "link/allreduce:64K" && $4 >= 2 * 65536 { n++ } END { exit n != 2 }' samples ||
		fail "$(cat samples)"
	exits 0 "$cluster/report" samples
	matches out '^. allreduce:64K . shmbell . [0-9.]+ KiB'
	matches out '^. barrier-3x1 . [0-9.]+ [^ ]+s . [0-9.]+ [^ ]+s'
}

an_unknown_row_is_refused() {
	exits 1 collect 1 1 barrier-5x1
	says err "unknown row 'barrier-5x1'"
}

"$enter" true || {
	check skip 'no network namespaces'
	finish
	exit
}
check subjects_take_turns
check the_bytes_between_machines_are_counted
check an_unknown_row_is_refused
finish
