#!/bin/sh
# SPDX-License-Identifier: MIT
# The completion for bash.
# shellcheck source=selftests/release/support/common
. "$(dirname "$0")/support/common"

# offers LINE: the words for a tab at its end go to the file out.
offers() {
	# shellcheck disable=SC2016 # for bash
	exits 0 bash -c '. /usr/share/bash-completion/bash_completion && . "$0" || exit
		COMP_LINE=$1 COMP_POINT=${#1}
		read -ra COMP_WORDS <<<"$1"
		[[ $1 != *" " ]] || COMP_WORDS+=("")
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		_shmbell shmbell
		printf "%s\n" "${COMPREPLY[@]}"' "$source/tools/packaging/completions/shmbell" "$1"
}

completes() {
	touch trace.json
	offers "$1"
	equal "$(sort -u out | paste -sd " ")" "$2"
}

only_plain_addresses_are_offered() {
	shmbell recv "$address" 2>plain.err &
	plain=$!
	shmbell recv "$address\$(touch ran)" 2>odd.err &
	await joined $plain
	await joined $!
	offers 'shmbell show '
	kill $plain $!
	wait
	equal "$(grep -F "$address" out)" "$address"
	[ ! -e ran ] || fail 'a name was expanded'
}

check completes 'shmbell s' 'send serve show'
check completes 'shmbell --v' --version
check completes 'shmbell ve' 'vendors version'
check completes 'shmbell h' help
check completes 'shmbell help s' 'send serve show'
check completes 'shmbell run -np 2 sha256s' sha256sum
check completes 'shmbell run --r' '--ranks --restart'
check completes 'shmbell run -n 2 --f' --first-rank
check completes 'shmbell run -n ' ''
check completes 'shmbell run --trace tra' trace.json
check completes 'shmbell run -n 2 --bind sha256s' sha256sum
check completes 'shmbell collect -o tra' trace.json
check only_plain_addresses_are_offered
finish
