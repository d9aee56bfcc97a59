#!/bin/sh
# SPDX-License-Identifier: MIT
# What the commands do with unix: and its directories.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

# hold ADDRESS: start a rank that waits there, as $!.
hold() {
	shmbell recv "$1" >/dev/null 2>recv.err &
	await shmbell show "$1" >/dev/null 2>&1
}

list_show_and_top_find_a_region() {
	hold unix:cam
	exits 0 shmbell list
	says out "unix:$PWD/cam"
	exits 0 shmbell show unix:cam
	says out "unix:$PWD/cam: 1 of 2 ranks held"
	exits 0 shmbell top --count 1 --period 10ms
	says out "unix:$PWD/cam: 1 of 2 ranks held"
	echo | shmbell send unix:cam
	ends 0 $!
	[ ! -e cam ] || fail 'the directory is left'
}

list_takes_directories() {
	mkdir empty
	hold unix:a@b/ && first=$!
	hold unix:killed && kill -KILL $! && ends 137 $!
	exits 0 shmbell list "$PWD" "unix:$PWD/empty"
	equal "$(awk 'NR > 1 { print $NF }' out)" "unix:$PWD/a@b/"
	exits 0 shmbell list a@b
	equal "$(awk 'NR > 1 { print $NF }' out)" "unix:$PWD/a@b/"
	exits 1 shmbell show unix:killed
	says err 'no such region'
	exits 2 shmbell list missing
	says err 'no directory'
	kill -KILL "$first"
}

run_gives_its_ranks_an_absolute_path() {
	# shellcheck disable=SC2016 # for the ranks
	exits 0 shmbell run -n 3 --address unix:job -- \
		sh -c 'cd /; echo "$SHMBELL_ADDRESS"; exec "$O/tools/examples/hello"'
	equal "$(grep -cF "unix:$PWD/job" out)" 3
	[ ! -e job ] || fail 'the directory is left'
}

doctor_tries_the_directory_that_is_meant() {
	mkdir given
	shmbell doctor given >out || :
	matches out '^ok +unix .* in given,'
	SHMBELL_ADDRESS=unix:given/cam@0 shmbell doctor >out || :
	matches out "^ok +unix .* in $PWD/given,"
	rmdir given
	exits 1 env SHMBELL_ADDRESS=unix:given/cam shmbell doctor
	matches out '^fault +unix .*parent does not exist'
	says out 'make or mount'
}

doctor_names_a_read_only_mount() {
	unshare -rm true || skip 'cannot make a mount namespace'
	mkdir given
	exits 1 unshare -rm sh -ec 'mount -t tmpfs -o ro none given; shmbell doctor given'
	matches out '^fault +unix .*[Rr]ead-only'
	says out 'read-write'
}

check list_show_and_top_find_a_region
check list_takes_directories
check run_gives_its_ranks_an_absolute_path
check doctor_tries_the_directory_that_is_meant
check doctor_names_a_read_only_mount
finish
