#!/bin/sh
# SPDX-License-Identifier: MIT
# The device-tree binding admits the examples, and refuses faulty nodes.
here=$(dirname "$(realpath "$0")")
dts=$here/../../dts
# shellcheck source=selftests/tools/common
. "$here/../tools/common"

# variant NAME EXAMPLE SED-COMMAND: leaves NAME.dtb.
variant() {
	sed "$3" "$dts/$2.dts" >"$1.dts"
	exits 0 dtc -q -i "$dts" -o "$1.dtb" "$1.dts"
}

it_admits_each_kind_of_doorbell() {
	variant level register ''
	variant edge register 's/, <0 0x30aa0004 0 4>//; s/, "ack"//; /ack-value/d; s/88 4/88 1/'
	variant two mailbox ''
	variant one mailbox 's/, <&mailbox 1>//'
	exits 0 "$dts/check" ./*.dtb
}

it_refuses_each_fault() {
	variant incoherent mailbox '/dma-coherent/d'
	variant no-memory mailbox '/memory-region/d'
	variant no-doorbell mailbox '/mboxes/d'
	variant three-channels mailbox 's/<&mailbox 1>/&, <\&mailbox 2>/'
	variant high-station mailbox 's/station = <0>/station = <512>/'
	variant misspelt mailbox 's/shmbell,station/shmbell,rank/'
	variant no-such-form mailbox 's/"pointer"/"structure"/'
	variant no-interrupt register '/interrupts/d'
	variant unnamed register '/reg-names/d'
	variant both register 's/dma-coherent;/& mboxes = <\&mailbox 0>;/'
	exits 1 "$dts/check" ./*.dtb
	for tree in *.dtb; do
		says err "$tree: "
	done
}

check it_admits_each_kind_of_doorbell
check it_refuses_each_fault
finish
