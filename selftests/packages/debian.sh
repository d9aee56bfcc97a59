#!/bin/sh
# SPDX-License-Identifier: MIT
# The Debian packages, unpacked here and never installed.
# shellcheck source=selftests/release/support/common
. "$(dirname "$0")/../release/support/common"

root=$scratch/root

they_build() {
	exits 0 make -C "$source" O="$scratch" deb
	for package in libshmbell1 libshmbell-dev shmbell-tools shmbell-dkms; do
		dpkg -x "$scratch/deb/${package}_${version}_"*.deb "$root"
	done
}

lintian_accepts_them() {
	lintian --allow-root --fail-on error,warning "$scratch"/deb/*.changes
}

their_files_work() {
	libraries=$root/usr/lib/$(gcc -print-multiarch)
	cp "$root/usr/share/doc/libshmbell-dev/examples/hello.c" .
	blocks cmake "$root/usr/share/doc/libshmbell-dev/docs/install.md" >CMakeLists.txt
	exits 0 cmake -B made -DCMAKE_PREFIX_PATH="$root/usr"
	exits 0 cmake --build made
	exits 0 "$root/usr/bin/shmbell" run -n 2 --address "$address" made/hello
	says out 'rank 1 got "hello from rank 0"'
	says "$libraries/pkgconfig/shmbell.pc" "libdir=${libraries#"$root"}"
	says "$root/lib/udev/rules.d/70-shmbell.rules" 'GROUP="shmbell", MODE="0660"'
}

# The guest swaps its module for this one, with the sample's options.
dkms_builds_a_module_that_loads() {
	kdir=$("$source/tools/vm/fetch" headers "$1")
	release=$(cat "$kdir/../../../release")
	mkdir tree
	# Without pahole, Kbuild could not add type information.
	exits 0 env CONFIG_DEBUG_INFO_BTF_MODULES= MAKEFLAGS=CONFIG_DEBUG_INFO_BTF_MODULES= \
		dkms build "shmbell/$version" -k "$release" --kernelsourcedir "$kdir" \
		--sourcetree "$root/usr/src" --dkmstree "$PWD/tree"
	xz -dcf "tree/shmbell/$version/$release"/*/module/shmbell.ko* >shmbell.ko
	options=$(sed -n 's/^options shmbell //p' \
		"$root/usr/share/doc/shmbell-dkms/examples/modprobe.d/shmbell.conf")
	blocks sh "$source/docs/containers.md" >containers.sh
	exits 0 "$source/tools/vm/run" --kernel "$1" --add shmbell.ko --add "$O/shmbell" \
		--add "$(command -v unshare)" --add containers.sh sh -ec "rmmod shmbell
			insmod shmbell.ko $options
			cat /sys/module/shmbell/parameters/max_user_regions
			. ./containers.sh
			wait \$!"
	equal "$(xargs <out)" '1024 through the wall'
}

check they_build
check lintian_accepts_them
check their_files_work
check dkms_builds_a_module_that_loads 6.1
check dkms_builds_a_module_that_loads 6.12
finish
