#!/bin/sh
# SPDX-License-Identifier: MIT
# list, show, top and monitor.

# They reach every memfd: region of the network namespace, and every unix: region of the PID
# namespace, so have our own.
if [ "${1-}" != --alone ]; then
	for flags in -n -rn; do
		! unshare $flags -pf --mount-proc true 2>/dev/null ||
			exec unshare $flags -pf --mount-proc "$0" --alone
	done
	printf 'ok 1 inspect # SKIP needs network and PID namespaces of its own\n1..1\n'
	exit 0
fi
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

# hello RANK RANKS: start one rank of the example, as $!.
hello() {
	SHMBELL_ADDRESS=$address SHMBELL_RANK=$1 SHMBELL_RANKS=$2 "$O/tools/examples/hello" \
		>/dev/null 2>"hello$1.err" &
}

# shows REGEX: the output stays in out.
shows() {
	shmbell show "$address" >out 2>err && grep -qE -e "$1" out
}

# holds FILTER: of the JSON in out.
holds() {
	jq -e "$@" out >/dev/null || fail "$(cat out) is not: $*"
}

needs_jq() {
	command -v jq >/dev/null || skip 'needs jq'
}

end_jobs() {
	kill -KILL "$@"
	await gone "$@"
}

# start_monitor [OPTION]: as $monitor, writing to events.
start_monitor() {
	shmbell monitor "$@" >events 2>monitor.err &
	monitor=$!
	await grep -qs watching monitor.err
}

# Of four ranks, 2 is stopped before it sends, 0 and 1 wait in the barrier, and 3 for a message.
stop_rank_2() {
	hello 0 4 && pid0=$!
	hello 2 4 && pid2=$!
	await shows '^ +0 .* send for rank 1, tag 0$'
	await shows '^ +2 .* send for rank 3, tag 0$'
	kill -STOP "$pid2"
	await in_state "$pid2" T
	hello 1 4 && pid1=$!
	hello 3 4 && pid3=$!
	await shows 'held up ranks 0-1 '
	await shows '^ +3 .* receive for any rank, tag 0$'
}

show_names_the_stopped_rank() {
	stop_rank_2
	says out "$address: 4 of 4 ranks held"
	matches out "^ +0 +$pid0 +1 waiting +1 +1 +0 +[0-9.]+ m?s barrier for rank 2$"
	matches out "^ +2 +$pid2 +1 stopped "
	matches out "^rank 2 \(pid $pid2\) is stopped, and has held up ranks 0-1 for [0-9.]+ m?s$"
	exits 0 shmbell list
	matches out "^ +4/4 +[0-9.]+ MiB +1 +[0-9.]+ m?s +$pid0,$pid1,\+2 +$address$"
	exits 0 shmbell top --count 2 --period 50ms "$address"
	equal "$(grep -cE "^ +1 +$pid1 waiting( +0){5} +[0-9]{2,3}% +0 barrier for 2$" out)" 2
	says out "rank 2 (pid $pid2) is stopped"

	# Looking has done the group no harm.
	kill -CONT "$pid2"
	for pid in $pid0 $pid1 $pid2 $pid3; do
		ends 0 "$pid"
	done
}

json_says_the_same() {
	needs_jq
	stop_rank_2
	exits 0 shmbell show --json "$address"
	holds ".address == \"$address\" and .mode == \"0600\" and .partial == false"
	holds "[.ranks[].pid] == [$pid0, $pid1, $pid2, $pid3]"
	holds '[.ranks[].state] == ["waiting", "waiting", "stopped", "waiting"]'
	holds '[.ranks[].held_up_by] == [2, 2, null, null]'
	holds '.ranks[1] | .wait.call == "barrier" and .wait.peer == 2 and .wait.for_ns > 1e8'
	holds '.ranks[3] | .wait.tag == "0" and .wait.peer == null and .counts.messages_sent == 1'
	exits 0 shmbell list --json
	holds "map(select(.address == \"$address\") | .ranks[2].pid) == [$pid2]"
	end_jobs "$pid0" "$pid1" "$pid2" "$pid3"
}

show_names_a_rank_that_never_came() {
	hello 0 2
	await shows '^rank 1 has not joined, and has held up rank 0 for '
	matches out '^ +1 +- +- unused '
	end_jobs $!
}

a_group_that_is_all_stopped_is_shown() {
	hello 0 2
	await joined $!
	await in_state $! S
	kill -STOP $!
	await in_state $! T
	exits 0 shmbell list
	matches out "^ +1/2 .* 1 .* $! +$address$"
	exits 0 env SHMBELL_ADDRESS="$address" shmbell show
	matches out "^ +0 +$! +1 stopped "
	end_jobs $!
}

top_shows_traffic() {
	shmbell recv "$address" >/dev/null 2>recv.err &
	receiver=$!
	shmbell send "$address" </dev/zero 2>send.err &
	await sh -c "shmbell top --count 1 --period 100ms | grep -qE '^ +0 +$! [a-z]+( +[1-9][0-9.]*[kM]?){4} '"
	end_jobs $! $receiver
}

# hears COUNT
hears() {
	[ "$(wc -l <events)" -ge "$1" ]
}

monitor_reports_joins_leaves_and_deaths() {
	start_monitor
	hello 0 1 && first=$!
	ends 0 "$first"
	hello 1 2
	await hears 3
	end_jobs $!
	await hears 4
	printf '%s: rank %d (pid %d) %s\n' "$address" 0 "$first" joined "$address" 0 "$first" left \
		"$address" 1 $! joined "$address" 1 $! died >wanted
	sed -E 's/^[0-9-]{10}T[0-9:]{8}\.[0-9]{3}Z //' events | cmp - wanted
	end_jobs $monitor
}

monitor_gives_an_object_a_line() {
	needs_jq
	start_monitor --json
	hello 0 1
	await hears 2
	for what in joined left; do
		read -r line
		printf '%s\n' "$line" >out
		holds "del(.time) == {event: \"$what\", address: \"$address\", rank: 0, generation: 1, pid: $!}"
	done <events
	end_jobs $monitor
}

monitor_fails_when_its_output_does() {
	shmbell monitor >/dev/full 2>err &
	monitor=$!
	await grep -qs watching err
	hello 0 1
	ends 1 $monitor
	says err 'No space left on device'
	ends 0 $!
}

names_stay_text_on_a_terminal() {
	shown=$address'"\x0a\x1b[2J\xff\xc2\x9b%s'
	address=$address$(printf '"\n\033[2J\377\302\233%%s')
	start_monitor
	hello 0 2
	await hears 1
	{ shmbell list && shmbell show "$address" && shmbell top --count 1 --period 10ms; } >>events
	equal "$(grep -cF -e "$shown" events)" 4
	lacks events '[^ -~]'
	end_jobs $! $monitor
}

names_stay_text_in_json() {
	needs_jq
	plain=$address
	address=$plain$(printf '"\\\n\033\302\233\303\251')
	hello 0 2 && first=$!
	await shows held
	exits 0 shmbell show --json "$address"
	lacks out '[^ -~]'
	equal "$(jq -r .address out)" "$address"

	address=$plain$(printf '\377')
	hello 0 2
	await shows held
	exits 0 shmbell list --json
	lacks out '[^ -~]'
	holds "any(.address == \"$plain\\\\xff\" and (.address_hex | endswith(\"ff\")))"
	end_jobs "$first" $!
}

no_region() {
	exits 1 shmbell show "$address"
	says err "$address: there is no such region"
	lacks out .
	exits 0 shmbell top --count 1 --period 10ms "$address"
	says out "There is no region $address"
	exits 0 shmbell list
	lacks out "$address"
	exits 0 shmbell list --json
	matches out '^\['
}

wrong_usage() {
	for words in 'list x' 'monitor x' 'show a b' 'top a b' 'show nowhere:x' 'top nowhere:x' \
		show 'top --json' 'top --count 0' 'top --period 0' 'list --json=yes'; do
		# shellcheck disable=SC2086 # they are several words
		exits 2 env -u SHMBELL_ADDRESS shmbell $words
		says err "Try 'shmbell ${words%% *} --help'"
	done
}

check show_names_the_stopped_rank
check a_group_that_is_all_stopped_is_shown
check top_shows_traffic
check monitor_reports_joins_leaves_and_deaths
check names_stay_text_on_a_terminal
check no_region
# The scheme makes no difference to these, and processes are slow to start in an emulator.
if [ "$scheme" = memfd: ]; then
	check show_names_a_rank_that_never_came
	check json_says_the_same
	check monitor_gives_an_object_a_line
	check monitor_fails_when_its_output_does
	check names_stay_text_in_json
	check wrong_usage
fi
finish
