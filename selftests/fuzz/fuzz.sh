#!/bin/sh
# SPDX-License-Identifier: MIT
# Each target for a fixed number of seeded runs, or for $SHMBELL_FUZZ_SECONDS. Arguments name the
# targets. An input with a finding is kept in $O/fuzz/findings; give it to the target to repeat that.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

here=$(realpath "$(dirname "$0")")
seconds=${SHMBELL_FUZZ_SECONDS:-}
[ "${1-}" != -t ] || shift # as the runner names a case
names=" ${*:-region text telemetry sockets network smem} "

# survives TARGET RUNS EDGES [OPTION...]. Too few edges mean that a stand-in keeps the input out.
survives() {
	target=$1 runs=$2 least=$3
	shift 3
	[ ! -e "$here/$target/words" ] || set -- "$@" -dict="$here/$target/words"
	if [ -n "$seconds" ]; then
		set -- "$@" -max_total_time="$seconds" -entropic_scale_per_exec_time=1
	else
		set -- "$@" -runs="$runs"
	fi
	mkdir -p "$O/fuzz/findings"
	# clang 14's sanitizers cannot cope with as much address randomisation as newer kernels use.
	setarch -R "$O/fuzz/$target" -seed="${SHMBELL_TEST_SEED:-1}" -max_len=1024 -timeout=100 \
		-artifact_prefix="$O/fuzz/findings/$target-" "$@" >log 2>&1 ||
		fail "$(grep -v '^#[0-9]' log | tail -n 80)"
	grep '^#[0-9]*.DONE' log | tr -s '\t ' ' ' >"$scratch/figures"
	times >>"$scratch/figures"
	edges=$(sed -n 's/.* cov: \([0-9]*\).*/\1/p' "$scratch/figures")
	[ "$edges" -ge "$least" ] || fail "it reached $edges edges, and should reach $least"
}

# finds_no_more TARGET NAME: an input in the file `found`.
finds_no_more() {
	sed -n "s/^$1 $2 //p" "$here/found" | tr a-f A-F | basenc --base16 -d >input
	exits 0 setarch -R "$O/fuzz/$1" input
}

target() {
	case $names in *" $1 "*) ;; *) return ;; esac
	names=$(echo "$names" | sed "s/ $1 / /")
	# shellcheck disable=SC2013 # a name is a word
	for name in $(sed -n "s/^$1 \([^ ]*\) .*/\1/p" "$here/found"); do
		check finds_no_more "$1" "$name"
	done
	: >"$scratch/figures"
	check survives "$@"
	sed -n '1s/^#/# runs: /p; 3s/^/# user and system time: /p' "$scratch/figures"
}

# The region's comparisons are of values that are not in the input.
target region 1000 5500 -use_cmp=0
target text 50000 200 -max_len=400
target telemetry 8000 700
target sockets 8000 1200
# With so many edges, libFuzzer would spend half of the time on ranking its inputs.
target network 1500 7500 -entropic=0
target smem 8000 200
case $names in *[!\ ]*) fail "there is no target$names" ;; esac
finish
