#!/bin/sh
# SPDX-License-Identifier: MIT
# shmbell run, away from a terminal.
# shellcheck disable=SC2016 # the ranks expand these
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

# Make ./rank from the script on standard input, which may use these.
program() {
	cat >rank <<-'END'
		#!/bin/sh
		rank=$SHMBELL_RANK
		note() { echo "$2" >"new.$1" && mv "new.$1" "$1"; }
		ready() { note "pid.$rank" $$; }
		need() { until [ -e "$1" ]; do sleep 0.01; done; }
		idle() { ready; while :; do sleep 600 & wait; done; }
		outlive() {
			need "pid.$1"
			while [ -e "/proc/$(cat "pid.$1")" ]; do sleep 0.01; done
		}
	END
	cat >>rank
	chmod +x rank
}

exist() {
	for file; do
		[ -e "$file" ] || return
	done
}

# Every process that has noted its pid.
all_gone() {
	# shellcheck disable=SC2046 # one word for each
	gone $(cat pid.*)
}

environment() {
	SHMBELL_ADDRESS=stale SHMBELL_RANK=9 SHMBELL_RANKS=9 exits 0 shmbell run -n 3 env
	lacks err .
	equal "$(grep ^SHMBELL_RANK= out | cut -d= -f2 | sort | xargs)" '0 1 2'
	equal "$(grep ^SHMBELL_RANKS= out | uniq)" SHMBELL_RANKS=3
	first=$(grep ^SHMBELL_ADDRESS= out | uniq)
	equal "$(echo "$first" | grep -cE '=(memfd|kernel):run-')" 1
	exits 0 shmbell run -n 1 env
	lacks out "^$first\$"
	exits 0 shmbell run -n 1 --address "$address" printenv SHMBELL_ADDRESS
	equal "$(cat out)" "$address"
}

arguments_pass_unchanged() {
	exits 0 shmbell run -n 1 printf '[%s]' -n --help '' 'a b' '$x' --
	equal "$(cat out)" '[-n][--help][][a b][$x][--]'
}

ranks_inherit_what_a_child_would() {
	look='ls /proc/self/fd; grep -E "^Sig(Blk|Ign)" /proc/self/status'
	exits 0 shmbell run -n 1 sh -c "$look"
	equal "$(cat out)" "$(sh -c "$look")"
	look='^Sig(Blk|Ign)'
	exits 0 env --block-signal=USR1 shmbell run -n 1 grep -E "$look" /proc/self/status
	equal "$(cat out)" "$(env --block-signal=USR1 grep -E "$look" /proc/self/status)"
}

most_ranks() {
	exits 0 shmbell run -n 256 printenv SHMBELL_RANK
	equal "$(sort -n out)" "$(seq 0 255)"
}

only_rank_0_reads_input() {
	program <<-'END'
		[ $rank = 1 ] || need read.1
		note read.$rank "$(cat)"
	END
	echo words | exits 0 shmbell run -n 2 ./rank
	equal "$(cat read.0)/$(cat read.1)" words/
}

bind() {
	[ "$(nproc)" -ge 2 ] || skip 'one CPU'
	program <<-'END'
		sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status >cpus.$rank
	END
	exits 0 shmbell run -n 2 --bind ./rank
	first=$(cat cpus.0) second=$(cat cpus.1)
	[ "$first" -lt "$second" ]
	exits 0 taskset -c "$first,$second" shmbell run -n 3 --bind ./rank
	equal "$(cat cpus.? | xargs)" "$first $second $first"
	exits 0 taskset -c "$second" shmbell run -n 3 --bind ./rank
	equal "$(cat cpus.? | xargs)" "$second $second $second"
	exits 0 shmbell run -n 1 ./rank
	matches cpus.0 '[-,]'
}

cannot_run() {
	exits 127 shmbell run -n 4 --restart ./missing
	equal "$(cat err)" "shmbell run: cannot run './missing': No such file or directory"
	touch plain
	exits 126 shmbell run -n 4 ./plain
	equal "$(cat err)" "shmbell run: cannot run './plain': Permission denied"
}

names_the_failed_rank() {
	program <<-'END'
		ready
		[ $rank != 1 ] || eval "$1"
	END
	exits 7 shmbell run -n 3 ./rank 'exit 7'
	equal "$(cat err)" "shmbell run: rank 1 (pid $(cat pid.1)) exited with status 7"
	exits 137 env --ignore-signal=CHLD shmbell run -n 3 ./rank 'kill -KILL $$'
	equal "$(cat err)" "shmbell run: rank 1 (pid $(cat pid.1)) was killed by SIGKILL"
}

# Rank 1 reports by itself, 2 is stopped and obeys SIGTERM, and 3 needs SIGKILL.
ends_the_others_in_steps() {
	program <<-'END'
		case $rank in
		0) need pid.2; need pid.3; exit 1 ;;
		1) until grep -q 'rank 0' err; do sleep 0.01; done; echo noticed; exit 8 ;;
		2) trap 'echo terminated; exit 9' TERM; ready; kill -STOP $$ ;;
		3) trap '' TERM; idle ;;
		esac
	END
	exits 1 shmbell run -n 4 --grace 500ms ./rank
	equal "$(xargs <out)" 'noticed terminated'
	says err 'sending SIGTERM to 2 remaining ranks'
	says err 'sending SIGKILL to 1 remaining rank'
	lacks err 'rank [123] '
	all_gone
}

# blames RANK STATUS FATE...: ranks end at once, each with its FATE, while the keeper cannot look.
blames() {
	culprit=$1 wanted_status=$2
	shift 2
	program <<-'END'
		note keeper.$rank $PPID
		ready
		need go.$rank
		shift $rank
		case $1 in [0-9]*) exit "$1" ;; *) kill -"$1" $$ ;; esac
	END
	shmbell run -n $# ./rank "$@" 2>err &
	ranks=$(seq $(($# - 1)) -1 0)
	for rank in $ranks; do
		await exist "pid.$rank"
	done
	kill -STOP "$(cat keeper.0)"
	await in_state "$(cat keeper.0)" T
	for rank in $ranks; do
		touch "go.$rank"
		await gone "$(cat "pid.$rank")"
	done
	kill -CONT "$(cat keeper.0)"
	ends "$wanted_status" $!
	matches err "^shmbell run: rank $culprit "
	says err 'at about the same time, rank '
}

forwards() {
	program <<-'END'
		trap 'echo $rank >>got; kill $!; exit 0' "$1"
		idle
	END
	env --default-signal shmbell run -n 2 ./rank "$1" 2>err &
	await exist pid.0 pid.1
	kill -"$1" $!
	ends 0 $!
	equal "$(sort got | xargs)" '0 1'
}

dies_of_a_forwarded_signal() {
	program <<-'END'
		ready
		exec sleep 600
	END
	shmbell run -n 2 --restart ./rank 2>err &
	await exist pid.0 pid.1
	kill -TERM $!
	ends 143 $!
	says err 'was killed by SIGTERM'
	lacks err again
}

ignored_signals_stay_ignored() {
	program <<-'END'
		exec env --default-signal sh -c 'echo $$ >pid.0; exec sleep 600'
	END
	env --ignore-signal=HUP shmbell run -n 1 ./rank 2>err &
	await test -s pid.0
	kill -HUP $!
	kill -TERM $!
	ends 143 $!
}

# Each rank has a child, and an orphaned grandchild in a session of its own.
family_program() {
	program <<-'END'
		sleep 600 &
		note pid.child.$rank $!
		(setsid sleep 600 & note pid.daemon.$rank $!)
		note keeper.$rank $PPID
		ready
		[ $# = 1 ] || wait
	END
}

no_orphan_after_killing() {
	family_program
	setsid shmbell run -n 2 ./rank 2>err &
	await exist pid.0 pid.1
	cp keeper.0 pid.keeper
	case $1 in
	launcher) kill -KILL $! ;;
	group) kill -KILL -$! ;;
	keeper) kill -KILL "$(cat pid.keeper)" ;;
	esac
	ends 137 $!
	await all_gone
}

# Rank 1 fills the pipe and fails, so the keeper's report of that blocks.
no_orphan_while_standard_error_is_stalled() {
	[ -e /proc/self/wchan ] || skip 'the kernel does not name wait channels'
	program <<-'END'
		[ $rank = 1 ] || idle
		need pid.0
		dd if=/dev/zero of=pipe bs=4096 oflag=nonblock 2>/dev/null
		note keeper $PPID
		exit 1
	END
	mkfifo pipe
	exec 3<>pipe
	shmbell run -n 2 ./rank 2>&3 &
	await exist keeper
	await grep -q pipe_write "/proc/$(cat keeper)/wchan"
	kill -KILL $!
	await all_gone
}

ranks_die_with_launcher_and_keeper() {
	program <<-'END'
		note keeper.$rank $PPID
		ready
		exec sleep 600
	END
	shmbell run -n 2 ./rank &
	await exist pid.0 pid.1
	kill -STOP $!
	await in_state $! T
	kill -KILL "$(cat keeper.0)" $!
	await all_gone
}

no_orphan_after_success() {
	family_program
	exits 0 shmbell run -n 2 ./rank and-exit
	says err 'sending SIGTERM to what the ranks left running'
	all_gone
}

spares_children_from_before_its_exec() {
	exits 137 sh -c 'sleep 600 & echo $! >bystander
		exec shmbell run -n 1 sh -c "kill -9 \$PPID"'
	says err 'keeper'
	if gone "$(cat bystander)"; then fail 'it was killed'; fi
	kill "$(cat bystander)"
}

# There it is init, its process group has no number, and /proc shows other pids.
in_a_pid_namespace() {
	unshare -rpf true || skip 'cannot make namespaces'
	exits 5 unshare -rpf shmbell run -n 2 sh -c 'exit $((SHMBELL_RANK * 5))'
	says err 'rank 1 (pid 4) exited with status 5'
}

restarts_only_the_failed_rank() {
	program <<-'END'
		echo $rank $SHMBELL_ADDRESS >>starts
		if [ $rank = 0 ]; then
			sh -c 'sleep 600 & echo $! >pid.bystander'
			ready
			need replaced
			kill "$(cat pid.bystander)"
		elif [ -e pid.1 ]; then
			! kill -0 "$(cat pid.child)" 2>/dev/null || exit 0
			touch replaced
		else
			need pid.0
			sh -c 'sleep 600 & echo $! >pid.child; wait' &
			until [ -s pid.child ]; do sleep 0.01; done
			ready
			kill -KILL $$
		fi
	END
	shmbell run -n 2 --restart --address "$address" ./rank 2>err &
	ends 0 $!
	equal "$(sort starts | xargs)" "0 $address 1 $address 1 $address"
	equal "$(cat err)" \
		"shmbell run: rank 1 (pid $(cat pid.1)) was killed by SIGKILL; starting it again"
}

# Rank 0 runs on for longer than the others' notice and grace.
keeps_going_without_a_failed_rank() {
	program <<-'END'
		if [ $rank = 1 ]; then ready; exit 3; fi
		outlive 1
		sleep 1.3
		echo finished
	END
	exits 3 shmbell run -n 2 --keep-going --grace 0s ./rank
	equal "$(cat out)" finished
	equal "$(cat err)" \
		"shmbell run: rank 1 (pid $(cat pid.1)) exited with status 3; going on without it"
}

gives_up_on_a_rank_that_fails_at_once() {
	exits 3 shmbell run -n 1 --restart sh -c 'date +%s%N; exit 3'
	equal "$(wc -l <out)" 6
	says err 'giving up on rank 0'
	[ $((($(tail -n 1 out) - $(head -n 1 out)) / 1000000)) -ge 775 ] || fail 'no back-off'
}

# The fourth holder runs for over a second, which clears the count.
a_rank_that_ran_may_fail_again() {
	program <<-'END'
		echo >>starts
		case $(wc -l <starts) in 4) sleep 1.1 ;; 8) exit 0 ;; esac
		exit 3
	END
	exits 0 shmbell run -n 1 --restart ./rank
}

late_replacement() {
	program <<-'END'
		if [ $rank = 0 ]; then ready; exit; fi
		[ ! -e pid.1 ] || exec $1
		outlive 0
		ready
		exit 4
	END
	exits 0 shmbell run -n 2 --restart ./rank true
	rm pid.*
	exits 4 shmbell run -n 2 --restart --grace 1s ./rank 'sleep 600'
	says err 'the others finished without its replacement'
}

a_share_of_the_ranks() {
	echo "for rank 0 only" >input
	exits 0 shmbell run -n 3 --first-rank 253 --ranks 256 --address "$address" \
		sh -c 'echo $SHMBELL_RANK/$SHMBELL_RANKS/$SHMBELL_LOCAL_RANK$(cat)' <input
	equal "$(sort out | xargs)" '253/256/0 254/256/1 255/256/2'
	exits 5 shmbell run -n 2 --first-rank 4 --ranks 6 --address "$address" \
		sh -c 'exit $((SHMBELL_RANK / 5 * 5))'
	matches err '^shmbell run: rank 5 .* status 5$'
	exits 5 shmbell run -n 2 --first-rank 4094 --ranks 4096 --address ucx:127.0.0.1:1 \
		sh -c 'exit $((SHMBELL_RANK / 4095 * 5))'
	matches err '^shmbell run: rank 4095 .* status 5$'
}

two_launchers_make_one_group() {
	hello=$O/tools/examples/hello
	shmbell run -n 2 --first-rank 1 --ranks 3 --address "$address" "$hello" >late &
	exits 0 shmbell run -n 1 --ranks 3 --address "$address" "$hello"
	ends 0 $!
	equal "$(cat out)" 'rank 0 got "hello from rank 2"'
	equal "$(cut -d ' ' -f 2 late | sort | xargs)" '1 2'
}

a_share_binds_from_the_first_cpu() {
	[ "$(nproc)" -ge 2 ] || skip 'one CPU'
	for first in 0 1; do
		exits 0 shmbell run -n 2 --first-rank $first --ranks 3 --bind --address "$address" \
			sh -c 'grep ^Cpus_allowed_list /proc/self/status >"$0.$SHMBELL_LOCAL_RANK"' $first
	done
	cmp 0.0 1.0
	cmp 0.1 1.1
}

a_share_must_fit_and_have_an_address() {
	exits 2 shmbell run -n 2 --first-rank 1 --address "$address" true
	says err 'needs --ranks'
	exits 2 shmbell run -n 2 --first-rank 3 --ranks 4 --address "$address" true
	says err 'reaches rank 4, but --ranks is 4'
	exits 2 shmbell run -n 2 --ranks 4 true
	says err --address
	exits 2 shmbell run -n 1 --ranks 257 --address "$address" true
	says err 'only ucx:HOST:PORT takes more than 256'
	exits 2 shmbell run -n 1 --ranks 4097 --address ucx:127.0.0.1:1 true
	exits 2 shmbell run -n 257 --ranks 4096 --address ucx:127.0.0.1:1 true
	exits 2 shmbell run -n 1 --first-rank -1 --ranks 2 --address "$address" true
	exits 0 shmbell run -n 2 --first-rank 0 --ranks 2 true
}

# Its neighbour's finish does not show that the ranks of other launchers have finished.
a_replacement_in_a_share_is_not_late() {
	program <<-'END'
		if [ $rank = 1 ]; then ready; exit; fi
		[ ! -e pid.2 ] || exec sleep 1.5
		outlive 1
		ready
		exit 4
	END
	exits 0 shmbell run -n 2 --first-rank 1 --ranks 3 --address "$address" --restart \
		--grace 0 ./rank
}

check environment
check arguments_pass_unchanged
check ranks_inherit_what_a_child_would
check most_ranks
check only_rank_0_reads_input
check bind
check cannot_run
check names_the_failed_rank
check ends_the_others_in_steps
check blames 0 137 KILL 3
check blames 0 7 7 1
check blames 0 1 1 2 2
check blames 0 5 5 ABRT
check blames 1 4 3 4
for signal in HUP INT QUIT TERM USR1 USR2; do
	check forwards $signal
done
check dies_of_a_forwarded_signal
check ignored_signals_stay_ignored
for victim in launcher group keeper; do
	check no_orphan_after_killing $victim
done
check no_orphan_while_standard_error_is_stalled
check ranks_die_with_launcher_and_keeper
check no_orphan_after_success
check spares_children_from_before_its_exec
check in_a_pid_namespace
check restarts_only_the_failed_rank
check keeps_going_without_a_failed_rank
check gives_up_on_a_rank_that_fails_at_once
check a_rank_that_ran_may_fail_again
check late_replacement
check a_share_of_the_ranks
check two_launchers_make_one_group
check a_share_binds_from_the_first_cpu
check a_share_must_fit_and_have_an_address
check a_replacement_in_a_share_is_not_late
finish
