# SPDX-License-Identifier: MIT
# shellcheck shell=sh disable=SC2034,SC2154 # tools/vm/run sets and uses the variables
# Part of tools/vm/run: the emulated hardware, as options for QEMU.

# The guest's time stamp counter is an x86 host's own, whose BogoMIPS are twice its rate in MHz. A
# kernel that measures the rate while QEMU is preempted can get a clock that is several times too fast.
tsc_option() {
	[ "$(uname -m)" != x86_64 ] ||
		awk '$1 == "bogomips" { printf " tsc_early_khz=%d", $3 * 500; exit }' /proc/cpuinfo
}

# With only one processor, QEMU would leave out the fences that other stations rely on.
choose_machine() {
	machine="-accel tcg -nodefaults -nic none -display none -no-reboot -smp 2 -m $memory"
	case $arch in
	amd64)
		emulator=qemu-system-x86_64 cross=''
		machine_options="tsc=reliable no_timer_check$(tsc_option)"
		machine="$machine -M q35,sata=off,smbus=off"
		machine="$machine -cpu qemu64,+rdtscp,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"
		[ -z "$device_tree" ] || die "--device-tree needs --arch arm64"
		;;
	arm64)
		emulator=qemu-system-aarch64 cross=aarch64-linux-gnu- machine_options=
		machine="$machine -M virt,gic-version=2 -cpu cortex-a57"
		;;
	*) die "--arch is amd64 or arm64, not '$arch'" ;;
	esac
}

# The four serial ports that tools/vm/init describes, on descriptors 4 to 7. The arm64 board's own
# UART stays free, for a test to use as a doorbell.
ports() {
	for fd in 4 5 6 7; do
		printf ' -chardev file,id=port%s,append=on,path=/dev/fd/%s' $fd $fd
	done
	if [ "$arch" = arm64 ]; then
		printf ' -device pci-serial-4x'
		printf ',chardev%s=port%s' 1 4 2 5 3 6 4 7
	else
		printf ' -device isa-serial,chardev=port%s,irq=%s' 4 4 5 3 6 5 7 7
	fi
}

# $1 is an option, or an option, a space and its value.
add_qemu_option() {
	case $1 in
	-*' '*) extras=$extras$(quote "${1%% *}")$(quote "${1#* }") ;;
	-*) extras=$extras$(quote "$1") ;;
	*) die "--qemu needs '-OPTION' or '-OPTION VALUE', not '$1'" ;;
	esac
}

add_ivshmem() {
	[ -S "$1" ] || die "no ivshmem server at '$1'; 'shmbell serve' starts one"
	id=ivshmem$servers servers=$((servers + 1))
	add_qemu_option "-chardev socket,id=$id,path=$(printf %s "$1" | sed 's/,/,,/g')"
	add_qemu_option "-device ivshmem-doorbell,id=$id,chardev=$id,vectors=1"
}

# shellcheck disable=SC2086 # $machine is a list
extend_device_tree() {
	"$emulator" $machine -M dumpdtb="$work/board" &&
		{ dtc -q -I dtb -O dts "$work/board" && cat -- "$device_tree"; } >"$work/dts" &&
		dtc -q -i "$(dirname -- "$device_tree")" -I dts -O dtb -o "$work/dtb" "$work/dts"
}

# Leaves $work/dtb, which QEMU gets as descriptor 8.
build_device_tree() {
	[ -f "$device_tree" ] || die "cannot use the device tree '$device_tree': no such file"
	case $device_tree in
	*.dtb) cp -- "$device_tree" "$work/dtb" ;;
	*) quietly "$device_tree did not compile" extend_device_tree ;;
	esac
	add_qemu_option '-dtb /dev/fd/8'
}
