#!/bin/sh
# SPDX-License-Identifier: MIT
# Real launchers, beside each other and inside each other.
# shellcheck disable=SC2016 # the ranks expand these
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

hello=$O/tools/examples/hello
launchers='shmbell openmpi mpich'
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1

# launcher NAME: its command, to which -n and the rest are added.
launcher() {
	case $1 in
	shmbell) echo "shmbell run --address $address" ;;
	mpich) echo mpirun.mpich -launcher fork -hosts 127.0.0.1 ;;
	openmpi) echo mpirun.openmpi ;;
	esac
}

# Job 1 has only its rank 0 join, and job 2 only its rank 1.
two_jobs_with_one_address_do_not_mix() {
	export SHMBELL_ADDRESS="$address"
	only='rank=$SHMBELL_RANK$OMPI_COMM_WORLD_RANK$PMI_RANK; [ $rank = $1 ] || exec sleep $2
		echo $$ >$1.pid; exec "$0"'
	$(launcher "$1") -n 2 sh -c "$only" "$hello" 0 300 >first 2>first.err &
	first=$!
	await test -s 0.pid
	await eval 'shmbell show "$address" 2>&1 | grep -qw "$(cat 0.pid)"'
	! $(launcher "$1") -n 2 sh -c "$only" "$hello" 1 0 >out 2>err || fail "the second job succeeded"
	says err 'another job is using this address'
	kill $first
	wait $first || :
	lacks first hello
}

# the_inner_one_counts OUTER INNER
the_inner_one_counts() {
	export SHMBELL_ADDRESS="$address"
	# shellcheck disable=SC2046 # a command and its options
	exits 0 $(launcher "$1") -n 1 $(launcher "$2") -n 3 "$hello"
	equal "$(cut -d ' ' -f 2 out | sort | xargs)" '0 1 2'
}

# Each is a job of its own, with a fresh address.
an_inner_launcher_of_one_rank_counts_too() {
	# shellcheck disable=SC2046 # a command and its options
	exits 0 $(launcher "$1") -n 2 shmbell run -n 1 "$hello"
	equal "$(cut -d ' ' -f 2 out | xargs)" '0 0'
}

mpich_with_a_pmi_port_is_refused_and_not_taken_for_the_outer_launcher() {
	# shellcheck disable=SC2046 # a command and its options
	exits 1 shmbell run -n 1 $(launcher mpich) -pmi-port -n 1 "$hello"
	says err 'without -pmi-port'
}

for outer in $launchers; do
	check two_jobs_with_one_address_do_not_mix "$outer"
	check an_inner_launcher_of_one_rank_counts_too "$outer"
	for inner in $launchers; do
		# Open MPI refuses to run inside itself.
		[ "$outer$inner" = openmpiopenmpi ] || check the_inner_one_counts "$outer" "$inner"
	done
done
check mpich_with_a_pmi_port_is_refused_and_not_taken_for_the_outer_launcher
finish
