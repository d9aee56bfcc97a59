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
	blocks cmake "$root/usr/share/doc/libshmbell-dev/docs/guide/install.md" >CMakeLists.txt
	exits 0 cmake -B made -DCMAKE_PREFIX_PATH="$root/usr"
	exits 0 cmake --build made
	exits 0 "$root/usr/bin/shmbell" run -n 2 --address "$address" made/hello
	says out 'rank 1 got "hello from rank 0"'
	says "$libraries/pkgconfig/shmbell.pc" "libdir=${libraries#"$root"}"
	says "$root/lib/udev/rules.d/70-shmbell.rules" 'GROUP="shmbell", MODE="0660"'
}

# dkms_build STATUS RELEASE KDIR [VARIABLE=VALUE]
dkms_build() {
	mkdir tree
	# Without pahole, Kbuild could not add type information.
	exits "$1" env CONFIG_DEBUG_INFO_BTF_MODULES= MAKEFLAGS="CONFIG_DEBUG_INFO_BTF_MODULES= ${4-}" \
		dkms build "shmbell/$version" -k "$2" --kernelsourcedir "$3" \
		--sourcetree "$root/usr/src" --dkmstree "$PWD/tree"
}

# build_modules KERNEL [arm64]: leaves them in modules/.
build_modules() {
	kdir=$("$source/tools/vm/fetch" headers "$@")
	release=$(cat "$kdir/../../../release")
	dkms_build 0 "$release" "$kdir" ${2:+CROSS_COMPILE=aarch64-linux-gnu-}
	mkdir modules
	for module in "tree/shmbell/$version/$release"/*/module/*; do
		xz -dcf "$module" >"modules/$(basename "$module" .xz)"
	done
}

# The guest swaps its modules for these, with the sample's options.
dkms_builds_modules_that_load() {
	build_modules "$1"
	equal "$(cd modules && echo *)" 'shmbell.ko shmbell_device.ko shmbell_ivshmem.ko'
	options=$(sed -n 's/^options shmbell //p' \
		"$root/usr/share/doc/shmbell-dkms/examples/modprobe.d/shmbell.conf")
	blocks sh "$source/docs/guide/containers.md" >containers.sh
	exits 0 "$source/tools/vm/run" --kernel "$1" --add modules --add "$O/shmbell" \
		--add "$(command -v unshare)" --add containers.sh sh -ec "/.vm/shmbell-modules unload
			insmod modules/shmbell.ko $options
			insmod modules/shmbell_device.ko
			insmod modules/shmbell_ivshmem.ko
			cat /sys/module/shmbell/parameters/max_user_regions
			. ./containers.sh
			wait \$!"
	equal "$(xargs <out)" '1024 through the wall'
}

dkms_builds_the_device_tree_driver() {
	build_modules "$1" arm64
	equal "$(cd modules && echo *)" 'shmbell.ko shmbell_device.ko shmbell_dt.ko shmbell_ivshmem.ko'
}

dkms_passes_over() {
	dkms_build 77 "$1" "$("$source/tools/vm/fetch" headers 5.10)"
}

check they_build
check lintian_accepts_them
check their_files_work
for kernel in 5.10 6.1 6.12 newest; do
	check dkms_builds_modules_that_load $kernel
done
check dkms_builds_the_device_tree_driver 5.10
check dkms_passes_over 5.9.0
finish
