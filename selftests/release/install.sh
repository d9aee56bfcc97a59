#!/bin/sh
# SPDX-License-Identifier: MIT
# Installing, and programs that are built against the result outside the checkout.
# shellcheck source=selftests/release/support/common
. "$(dirname "$0")/support/common"

prefix=$scratch/prefix

destdir_stages_everything() {
	stage=$PWD/stage
	exits 0 make -C "$source" O="$O" PREFIX="$prefix" DESTDIR="$stage" install
	lacks out export
	[ ! -e "$prefix" ] || fail 'DESTDIR was passed over'
	mv "$stage$prefix" "$prefix"
	equal "$(find "$stage" ! -type d)" ''
	if grep -rl "$stage" "$prefix"; then fail 'DESTDIR shows in those files'; fi
	equal "$(ls "$prefix/include/shmbell")" "$(ls "$source/lib/include/shmbell")"
	equal "$(find -L "$prefix" -type l)" ''
}

versions_agree() {
	use "$prefix"
	equal "$(pkg-config --modversion shmbell)" "$version"
	equal "$(grep -ho 'shmbell/[0-9][0-9.]*' "$source/docs/guide/install.md" | sort -u)" \
		"shmbell/$version"
}

# greets PROGRAM
greets() {
	exits 0 shmbell run -n 2 --address "$address" "$1"
	says out 'rank 0 got "hello from rank 1"'
	says out 'rank 1 got "hello from rank 0"'
}

# with_pkg_config [OPTION SED_SCRIPT]. What it prints is quoted for a shell.
with_pkg_config() {
	cp "$source/tools/examples/hello.c" .
	flags=$(pkg-config --cflags --libs ${1:+"$1"} shmbell | sed "${2-}")
	eval "exits 0 gcc -Wall -Wextra -Werror -o hello hello.c $flags"
	readelf -d hello >dynamic
	greets ./hello
}

with_cmake() {
	cp "$source/tools/examples/hello.c" .
	blocks cmake "$source/docs/guide/install.md" >CMakeLists.txt
	exits 0 cmake -B made
	exits 0 cmake --build made
	greets made/hello
}

shared_library() {
	use "$prefix"
	with_pkg_config
	matches dynamic 'NEEDED.*\[libshmbell\.so\.1\]'
}

# Debian has no static libmnl, so only our own archive is asked for.
static_library() {
	use "$prefix"
	with_pkg_config --static 's/-lshmbell/-l:libshmbell.a/'
	lacks dynamic 'NEEDED.*libshmbell'
}

cmake_refuses_a_later_version() {
	printf '%s\n' 'cmake_minimum_required(VERSION 3.13)' 'project(later NONE)' \
		'find_package(shmbell 99 REQUIRED)' >CMakeLists.txt
	exits 1 cmake -B made -DCMAKE_PREFIX_PATH="$prefix"
	says err "version: $version"
}

odd_folders_stay_text() {
	odd="$PWD/it's a&b c"
	install_into "$odd"
	use "$odd"
	with_pkg_config
	exits 2 make -C "$source" O="$O" PREFIX=relative DESTDIR="$PWD/stage" install
	says err "'relative' is not an absolute path"
	[ ! -e stagerelative ] || fail 'it went on'
}

# advice: the variables that an installation into $odd asks for. The lines go to the file settings.
advice() {
	exits 0 make -C "$source" O="$O" PREFIX="$odd" install
	sed -n 's/^ *export //p' out >settings
	cut -d = -f 1 settings | xargs
}

what_to_set_is_printed() {
	odd="$PWD/it's a&b c"
	# The loader's cache is one of our own, so that the system's stays as it is.
	mkdir bin
	printf '#!/bin/sh\nexec "%s" -X -i -f "%s" -C "%s" "$@"\n' "$(command -v ldconfig)" \
		"$PWD/ld.so.conf" "$PWD/ld.so.cache" >bin/ldconfig
	chmod +x bin/ldconfig
	PATH=$PWD/bin:$PATH
	touch ld.so.conf
	ldconfig
	equal "$(advice)" 'PATH PKG_CONFIG_PATH LD_LIBRARY_PATH'
	eval "$(sed 's/^/export /' settings)"
	equal "$(command -v shmbell)" "$odd/bin/shmbell"
	with_pkg_config
	equal "$(advice)" ''
	lacks out 'To use'
	unset LD_LIBRARY_PATH
	equal "$(advice)" LD_LIBRARY_PATH
	echo "$odd/lib" >ld.so.conf
	ldconfig
	equal "$(advice)" ''
}

# round_trip TREE: a user's first steps there.
round_trip() {
	mkdir -p root/lib
	echo theirs >root/lib/other
	exits 0 make -C "$1" -j 2 O=build CFLAGS=-O0 PREFIX="$PWD/root" DESTDIR=/ install
	exits 0 make -C "$1" DESTDIR="$PWD/root" PREFIX=/usr install-dkms
	exits 0 make -C "$1" O=build clean
	use "$PWD/root"
	with_pkg_config
	with_cmake
	exits 0 make -C "$1" PREFIX="$PWD/root" DESTDIR=/ uninstall
	exits 0 make -C "$1" DESTDIR="$PWD/root" PREFIX=/usr uninstall-dkms
	equal "$(find root ! -type d -o -name '*shmbell*')" root/lib/other
}

from_a_clone() {
	[ -e "$source/.git" ] || skip 'this tree is no git checkout'
	git clone -q --depth 1 "file://$source" clone
	round_trip clone
}

from_the_archive() {
	exits 0 make -C "$source" O="$PWD" dist
	tar -x -f "shmbell-$version.tar.gz"
	exits 0 make -C "shmbell-$version" O=build dist
	cmp "shmbell-$version.tar.gz" "shmbell-$version/build/shmbell-$version.tar.gz"
	round_trip "shmbell-$version"
}

check destdir_stages_everything
check versions_agree
check shared_library
check static_library
check cmake_refuses_a_later_version
check odd_folders_stay_text
check what_to_set_is_printed
check from_a_clone
check from_the_archive
finish
