#!/bin/sh
# SPDX-License-Identifier: MIT
# One job on four machines, under each kind of launcher.
# shellcheck disable=SC2016 # the ranks expand these
enter=$(dirname "$0")/enter
[ -n "${SHMBELL_TEST_NETNS-}" ] || ! "$enter" true || exec "$enter" "$0"
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

hello=$O/tools/examples/hello
host=${SHMBELL_TEST_HOST-}
meeting=ucx:$host:7000

on() {
	machine=$1
	shift
	nsenter --net="/run/netns/machine$machine" "$@"
}

# greeted RANKS FILE...
greeted() {
	ranks=$1
	shift
	equal "$(sort "$@")" "$(for rank in $(seq 0 $((ranks - 1))); do
		echo "rank $rank got \"hello from rank $(((rank + ranks - 1) % ranks))\""
	done)"
}

all_succeed() {
	for launcher; do
		ends 0 "$launcher"
	done
}

# Rank 0 comes last.
shmbell_run_on_each_machine() {
	address=ucx:$1:7000
	[ "$1" = "$host" ] || ip -6 address show net0 | grep -q fd77 || skip 'no IPv6'
	set --
	for n in 3 2 1 0; do
		on $n shmbell run -n 2 --first-rank $((2 * n)) --ranks 8 --address "$address" \
			"$hello" >$n.out 2>$n.err &
		set -- "$@" $!
	done
	all_succeed "$@"
	greeted 8 ./*.out
	equal "$(cut -d ' ' -f 2 2.out | sort | xargs)" '4 5'
}

# Each rank goes to a machine of its own, as the launcher's ssh would take it.
under_mpirun() {
	mpirun=mpirun.$1 variable=$2
	shift 2
	command -v "$mpirun" >/dev/null || skip "$mpirun is not installed"
	exits 0 "$mpirun" "$@" -n 4 \
		sh -c 'exec nsenter --net="/run/netns/machine$(printenv "$0")" "$1"' "$variable" "$hello"
	greeted 4 out
}

# As torchrun leaves it when mpirun or srun has started one on each machine.
in_torchruns_environment() {
	for rank in 3 2 1 0; do
		on $rank env RANK=$rank WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none \
			"$1=$((rank / 2))" "$2=2" MASTER_ADDR="$host" \
			sh -c 'SHMBELL_ADDRESS=ucx:$MASTER_ADDR:7000 exec "$0"' "$hello" \
			>$rank.out 2>$rank.err &
		pids="${pids-} $!"
	done
	# shellcheck disable=SC2086 # a list of pids
	all_succeed $pids
	greeted 4 ./*.out
}

# Rank 1 ends at once, and the others join later. Both then wait for it.
a_rank_that_never_joins_is_named() {
	shmbell run -n 3 --address "$meeting" \
		sh -c '[ $SHMBELL_RANK = 1 ] || { sleep 0.5; exec "$0"; }' "$hello" 2>run.err &
	await grep -q 'rank 1 (pid [0-9]*) exited with status 0 and never joined' run.err
	kill $!
	ends 143 $!
	equal "$(grep -c 'never joined' run.err)" 1
}

one_that_joined_and_left_is_not() {
	exits 0 shmbell run -n 2 --address "$meeting" \
		sh -c '"$0" && { [ $SHMBELL_RANK = 1 ] || sleep 1; }' "$hello"
	lacks err .
}

[ -n "${SHMBELL_TEST_NETNS-}" ] || {
	check skip 'no network namespaces'
	finish
	exit
}
check shmbell_run_on_each_machine "$host"
check shmbell_run_on_each_machine '[fd77::1]'
check under_mpirun openmpi OMPI_COMM_WORLD_RANK --allow-run-as-root --oversubscribe \
	-x "SHMBELL_ADDRESS=$meeting"
check under_mpirun mpich PMI_RANK -launcher fork -hosts 127.0.0.1 -genv SHMBELL_ADDRESS "$meeting"
check in_torchruns_environment GROUP_RANK LOCAL_WORLD_SIZE
check in_torchruns_environment OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE
check in_torchruns_environment SLURM_PROCID SLURM_NTASKS
check a_rank_that_never_joins_is_named
check one_that_joined_and_left_is_not
finish
