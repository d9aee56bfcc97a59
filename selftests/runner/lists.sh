#!/bin/sh
# SPDX-License-Identifier: MIT
# A name in the runner's lists whose test was renamed fails the run.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

selftests=$(realpath "$(dirname "$0")/..")

# stale PATH SELECTION MESSAGE: run a copy of the tests that lacks selftests/PATH.
stale() {
	cp -R "$selftests" selftests
	mkdir -p build/selftests/runner
	cp "$O/selftests/runner/limit" build/selftests/runner
	rm -r "selftests/${1:?}"
	exits 2 env O=build selftests/run "$2"
	says err "$3"
}

check stale lib/cancel.c asan 'asan names selftests/lib/cancel.c'
check stale lib/loop.c ucx 'ucx names selftests/lib/loop.c'
check stale exchange memfd 'memfd names the folder selftests/exchange'
check stale tools/doctor.sh 6.12 'doctor.sh, which has no source'
check stale ivshmem/lives.c ivshmem 'lives, which has no source'
check stale model/spin.sh all 'the part model has no test'
finish
