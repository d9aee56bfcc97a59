#!/bin/sh
# SPDX-License-Identifier: MIT
# make install, and a program built against the result outside the checkout.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

source=$(cd "$(dirname "$0")/../.." && pwd)
stage=$scratch/stage
prefix=$scratch/prefix

# The caller's make has built everything, and its job server is not ours to use.
unset MAKEFLAGS MFLAGS

destdir_stages_everything() {
	exits 0 make -C "$source" O="$O" PREFIX="$prefix" DESTDIR="$stage" install
	[ ! -e "$prefix" ] || fail 'DESTDIR was passed over'
	mv "$stage$prefix" "$prefix"
	equal "$(find "$stage" ! -type d)" ''
	if grep -rl "$stage" "$prefix"; then fail 'DESTDIR shows in those files'; fi
	equal "$(ls "$prefix/include/shmbell")" "$(ls "$source/lib/include/shmbell")"
}

pkg() {
	PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig pkg-config "$@" shmbell
}

versions_agree() {
	equal "$("$prefix/bin/shmbell" --version)" "shmbell $(pkg --modversion)"
}

# build_hello LIBRARY_FLAG...
build_hello() {
	cp "$source/tools/examples/hello.c" .
	# shellcheck disable=SC2046 # pkg-config gives several words
	exits 0 gcc -Wall -Wextra -Werror -o hello hello.c $(pkg --cflags) "$@"
	readelf -d hello >dynamic
}

run_hello() {
	exits 0 "$prefix/bin/shmbell" run -n 2 --address "$address" "$@" ./hello
	says out 'rank 0 got "hello from rank 1"'
	says out 'rank 1 got "hello from rank 0"'
}

shared_library() {
	# shellcheck disable=SC2046 # several words
	build_hello $(pkg --libs)
	matches dynamic 'NEEDED.*\[libshmbell\.so\.[0-9]+\]'
	run_hello env LD_LIBRARY_PATH="$prefix/lib"
}

# Debian has no static libmnl, so only our own archive is asked for.
static_library() {
	# shellcheck disable=SC2046 # several words
	build_hello $(pkg --static --libs | sed 's/-lshmbell/-l:libshmbell.a/')
	lacks dynamic 'NEEDED.*libshmbell'
	run_hello
}

check destdir_stages_everything
check versions_agree
check shared_library
check static_library
finish
