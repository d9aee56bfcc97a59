#!/bin/sh
# SPDX-License-Identifier: MIT
# Debian's UCX is too old to put without a copy, so run the tests of that on conda-forge's too.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

fetch=$(realpath "$(dirname "$0")/../../tools/bench/peers/fetch")

passes_on_the_newest_ucx() {
	if ! prefix=$("$fetch" ucx 2>lacking); then
		[ -z "${SHMBELL_TEST_MUST_FETCH-}" ] || fail "$(cat lacking)"
		skip "cannot get UCX from conda-forge: $(tail -n 1 lacking)"
	fi
	[ "$prefix" != /usr ] || skip 'there is no micromamba to get UCX from conda-forge'
	SHMBELL_VENDOR_PATH=$prefix/lib "$O/selftests/ucx/$1" >out 2>&1 || fail "$(cat out)"
	lacks out 'older than'
}

check passes_on_the_newest_ucx bulk
finish
