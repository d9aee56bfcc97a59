#!/bin/sh
# SPDX-License-Identifier: MIT
# The installed udev rule and CDI file, and the manual's own, read by udev and Podman in a guest.
# shellcheck source=selftests/release/support/common
. "$(dirname "$0")/support/common"

root=$scratch/root

podman_and_udev_hand_out_the_nodes() {
	exits 0 make -C "$source" DESTDIR="$root" install-dkms
	blocks yaml "$source/docs/guide/containers.md" >"$root/etc/cdi/shmbell-devices.yaml"
	set --
	for program in podman conmon crun udevadm; do
		set -- "$@" --add "$(command -v $program)"
	done
	work=$PWD
	cd "$source"
	selftests/debug/with-device "$@" --add "$root/etc" --add "$root/lib" --add "$O/shmbell" \
		--add "$here/support/hand-out" "$here/support/hand-out" "$root" "$O/shmbell" >"$work/out"
	cd "$work"
	matches out '^crw-rw---- shmbell /dev/shmbell$'
	says out 'crw-rw---- shmbell /dev/shmbell-0000_00_10.0'
	says out 'crw-rw---- shmbell /dev/shmbell-dsp'
	matches out '^ok +kernel +two ranks joined'
	matches out '^ok +device +/dev/shmbell-0000_00_10.0 grants'
}

check podman_and_udev_hand_out_the_nodes
finish
