#!/bin/sh
# SPDX-License-Identifier: MIT
# The module builds for a vendor's kernel, whose version says little about what it has.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/../tools/common"

source=$(realpath "$(dirname "$0")/../..")

# The stand-in is 6.12, but calls itself 5.15 and has that release's name for struct iosys_map.
a_backported_kernel_is_known_by_its_features() {
	kdir=$("$source/tools/vm/fetch" headers 6.12)
	# Always in the same place, so that ccache can help.
	rm -rf "$O/backports"
	mkdir -p "$O/backports/linux"
	cd "$O/backports"
	sed "s/\(LINUX_VERSION_CODE\) .*/\1 $((5 << 16 | 15 << 8))/" \
		"$kdir/include/generated/uapi/linux/version.h" >linux/version.h
	for header in dma-buf.h iosys-map.h; do
		sed 's/iosys_map/dma_buf_map/g; s/IOSYS_MAP/DMA_BUF_MAP/g' \
			"$kdir"/../*-common/include/linux/$header >linux/$header
	done
	exits 0 make -C "$source" O="$PWD/made" KDIR="$kdir" NOSTDINC_FLAGS="-nostdinc -I$PWD" \
		KCFLAGS=-Werror module
	exits 0 nm -u made/shmbell.ko
	says out memfd_pin_folios
}

check a_backported_kernel_is_known_by_its_features
finish
