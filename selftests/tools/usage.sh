#!/bin/sh
# SPDX-License-Identifier: MIT
# The command line: help, wrong usage, and counts, sizes, times and addresses.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

# refused TEXT ARGUMENT...
refused() {
	text=$1
	shift
	exits 2 shmbell "$@"
	says err "$text"
	matches err '^shmbell( [a-z]+)?: '
	matches err "^Try 'shmbell.* --help'"
	lacks out .
}

# Options are read in order, so --help ends a command whose earlier ones were accepted.
accepted() {
	exits 0 shmbell "$@" --help
}

every_command_has_help() {
	exits 0 shmbell --help
	commands=$(sed -n 's/^  \([a-z][a-z]*\) .*/\1/p' out | xargs)
	equal "$commands" \
		'run send recv serve format list show top monitor doctor vendors bench collect'
	for command in $commands; do
		for option in -h --help; do
			exits 0 shmbell "$command" $option
			says out "Usage: shmbell $command"
			lacks err .
		done
		equal "$(shmbell help "$command")" "$(cat out)"
	done
	for words in help 'help help' 'help --help' 'help version' 'version -h'; do
		# shellcheck disable=SC2086 # one or two words
		exits 0 shmbell $words
		equal "$(cat out)" "$(shmbell --help)"
	done
	refused "unexpected argument 'b'" help run b
}

version() {
	exits 0 shmbell --version
	matches out '^shmbell [0-9]+\.[0-9]+\.[0-9]+$'
	equal "$(shmbell version)" "$(cat out)"
	refused "unexpected argument 'b'" version b
}

the_nearest_command_is_suggested() {
	for slip in rnu:run lsit:list ls:list sho:show mon:monitor receive:recv docter:doctor \
		benchmark:bench TOP:top colect:collect hlep:help verison:version server:serve; do
		refused "unknown command '${slip%:*}'; did you mean '${slip#*:}'?" "${slip%:*}"
	done
	refused "did you mean 'run'?" help rnu
	for word in '' xyzzy frobnicate fifteen-letters a-word-of-any-length; do
		refused "unknown command '$word'" "$word"
		lacks err 'did you mean'
	done
}

ranks_are_counted_as_for_mpirun() {
	exits 0 shmbell run -np 2 --bind printenv SHMBELL_RANKS
	equal "$(xargs <out)" '2 2'
	exits 0 shmbell run -n2 echo -np
	equal "$(xargs <out)" '-np -np'
	refused "option '-np' needs a value" run -np
	refused "-np '0' is too small" run -np 0 true
	refused "-n 'p' is not a number" run -n p 2 true
	refused "-n '-np' is negative" run -n -np 2 true
}

lost_output_is_a_failure() {
	exits 1 sh -c 'shmbell --help >/dev/full'
	says err 'No space left on device'
}

wrong_usage() {
	refused 'no command given'
	refused "unknown command 'ring'" ring
	refused "unknown option '--fast'" --fast
	refused "unknown option '--fast'" send x --fast
	refused "unknown option '-z'" send --quiet -zq x
	refused "option '--timeout' needs a value" recv x --timeout
	refused "option '-n' needs a value" run -n
	refused "option '--bind' takes no value" run --bind=yes
	refused 'no number of ranks given' run true
	refused 'no program given' run -n 2 --
	refused 'no address given' send
	refused "unexpected argument 'b'" recv a b
}

# Each unit is pinned by the two values on either side of a limit.
sizes_are_exact() {
	for size in 4096 4096B 4k 4K 4Ki 4KiB 4kib '4 KiB' 4.096kB '4.096 KB' 3.9999k .00390625M \
		1T 1024G 1048576MiB 1099.511627776GB 1.099511627776TB 1.00000000000000000000000T; do
		accepted send --buffer "$size"
	done
	for size in 0 4095 4kB '4.095 kB' 3.999k .0039M; do
		refused "--buffer '$size' is too small; the least is 4 KiB" send --buffer "$size"
	done
	for size in 1099511627777 1024.000000001G 1048577M 1099.511627777GB 1P 15.9E 16E \
		1.00000000000000000000001T 18446744073709555712 18014398509481988k; do
		refused "--buffer '$size' is too large; the most is 1 TiB" send --buffer "$size"
	done
}

times_are_exact() {
	for time in 0 24h 1440min 1440m 86400 86400s '86400 sec' 86400000ms 86400000000us \
		86400000000µs 86400000000μs 86400000000000ns; do
		accepted run --grace "$time"
	done
	for time in 24.0000000001h 1441min 1441m 86400.000000001 86401s 86400001ms 86400000001us \
		86400000001µs 86400000000001ns; do
		refused "--grace '$time' is too large; the most is 24 h" run --grace "$time"
	done
	accepted recv --timeout 9223372036854775807ns
	refused 'is too large' recv --timeout 9223372036854775808ns
	refused 'is too large' recv --timeout 18446744074s
}

counts_are_exact() {
	for count in 1 256 0.256k 010; do
		accepted run -n $count
	done
	refused "-n '0' is too small; the least is 1" run -n 0
	refused "-n '257' is too large; the most is 256" run -n 257
	refused "-n '18446744073709551617' is too large" run -n 18446744073709551617
	refused "-n '1.5' is not a whole number" run -n 1.5
	refused "-n '0.0015k' is not a whole number" run -n 0.0015k
}

# bad_values COMMAND OPTION
bad_values() {
	refused "$2 '' is empty" "$@" ''
	refused "$2 '-1' is negative" "$@" -1
	refused "$2 '1,5G' has a comma" "$@" 1,5G
	for value in k . +1 nan; do
		refused "$2 '$value' is not a number" "$@" $value
	done
	for value in 64q 64kk 64KiBs 1msx 0x10 1e3 1.2.3 '1 2'; do
		refused "$2 '$value' has the unknown unit" "$@" "$value"
	done
}

units_do_not_mix() {
	refused "unknown unit 'ms'" send --buffer 200ms
	refused "unknown unit 'k'" send --timeout 64k
	refused 'not a whole number' send --buffer 4096.5
	refused 'not a whole number' send --timeout 1.5ns
}

bad_addresses() {
	for bad in memfd: :x tcp:x memfd:a:b x@ "$(printf %064d 0)"; do
		refused "$bad" send "$bad"
		refused "$bad" recv "$bad"
		refused "$bad" run -n 1 --address "$bad" true
	done
	refused address send ''
	refused address run -n 1 --address '' true
}

user_text_stays_text() {
	refused "'\\x1b[2J\\x0a\\xc2\\x9b\\xff\\xe2\\x80\\xae%sé'" \
		"$(printf '\033[2J\n\302\233\377\342\200\256%%sé')"
	refused 'tcp:' send "$(printf 'tcp:\033[2J')"
	lacks err "$(printf '\033')"
	refused '\x01\x01...' "$(printf %05000d 0 | tr 0 '\001')"
}

check every_command_has_help
check version
check the_nearest_command_is_suggested
check ranks_are_counted_as_for_mpirun
check lost_output_is_a_failure
check wrong_usage
check sizes_are_exact
check times_are_exact
check counts_are_exact
check bad_values run -n
check bad_values run --grace
check bad_values send --buffer
check bad_values recv --timeout
check units_do_not_mix
check bad_addresses
check user_text_stays_text
finish
