#!/bin/sh
# SPDX-License-Identifier: MIT
# shmbell doctor. The cases that break the module's set-up run only in a guest of tools/vm/run.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

modules=/.vm/shmbell-modules
parameters=/sys/module/shmbell/parameters

# finds STATUS CHECK TEXT [FIX]
finds() {
	grep -A 1 -E "^$1 +$2 " out >found || fail "no $1 for $2 in: $(cat out)"
	head -n 1 found | grep -qF -e "$3" || fail "'$3' is not in: $(cat found)"
	[ $# = 3 ] || tail -n 1 found | grep ' fix: ' | grep -qF -e "$4" ||
		fail "the fix '$4' is not in: $(cat found)"
}

# doctor STATUS [SET-UP]: the set-up runs in the doctor's own process.
doctor() {
	exits "$1" sh -ec "${2-:}; exec shmbell doctor"
	lacks err .
}

# on_own_dev STATUS SET-UP [COMMAND]: with an empty /dev, and the module's minor number in $minor.
on_own_dev() {
	minor=$(sed -n 's/ *\([0-9]*\) shmbell$/\1/p' /proc/misc)
	exits "$1" unshare -m sh -ec "minor=$minor; mount -t tmpfs none /dev; $2; ${3-shmbell doctor}"
}

as_nobody="su nobody -c '$O/shmbell doctor'"

usage() {
	exits 2 shmbell doctor now
	says err "unexpected argument 'now'"
	exits 2 shmbell doctor --fix
}

json_has_the_same_findings() {
	sh -c 'ulimit -Sn 100; shmbell doctor >text; shmbell doctor --json >json' || :
	equal "$(jq -r '.findings[] | "\(.status) \(.check)"' json)" \
		"$(awk '$1 != "fix:" { print $1, $2 }' text)"
	equal "$(jq -c '[.findings[] | (.status == "ok") == (.fix == null)] | unique' json)" '[true]'
	equal "$(jq '.ok == all(.findings[]; .status != "fault")' json)" true
}

a_bad_setting_is_a_fault_and_stays_text() {
	exits 1 env SHMBELL_TELEMETRY="$(printf '"\033[2J\377')" shmbell doctor --json
	equal "$(jq .ok out)" false
	jq -r '.findings[] | select(.check == "memfd") | .status, .text, .fix' out >found
	matches found '^fault$'
	says found '"\x1b[2J\xff'
	says found 'correct or unset'
}

few_descriptors() {
	sh -c 'ulimit -Sn 100; shmbell doctor' >out || :
	finds note descriptors 'may have 100' 'ulimit -n 288'
	finds ok memfd 'two ranks joined'
	doctor 1 'ulimit -n 8'
	finds note descriptors 'may have 8' 'raise the hard limit'
	finds fault memfd 'Too many open files' 'limit on descriptors'
}

healthy() {
	doctor 0
	equal "$(awk '$2 != "device" { print $1, $2 }' out | xargs)" \
		'ok module ok node ok permissions ok user-bytes ok user-regions ok memory ok descriptors ok kernel ok memfd ok unix'
	finds ok user-regions 'has 0 of'
}

without_the_module() {
	await $modules unload
	status=0
	(
		doctor 0
		finds note module 'not loaded' insmod
		finds ok memfd 'two ranks joined'
		lacks out '^[a-z]+ +(node|kernel) '
		on_own_dev 1 'touch /dev/shmbell'
		finds fault node 'not a character device' 'rm /dev/shmbell'
	) || status=$?
	$modules load
	return $status
}

devices() {
	[ -e /dev/shmbell-0000_00_10.0 ] || skip 'needs the device of selftests/debug/with-device'
	doctor 0
	finds ok device '/dev/shmbell-0000_00_10.0 grants device:0000:00:10.0 or device:group'
	on_own_dev 0 "$node"
	finds note device 'No such file' '--device /dev/shmbell-0000_00_10.0'
	exits 1 sh -c "$as_nobody"
	finds note device 'user 65534 cannot open /dev/shmbell-0000_00_10.0' 70-shmbell.rules
}

# Its node is open meanwhile.
without_the_driver() {
	[ -e /dev/shmbell-0000_00_10.0 ] || skip 'needs the device of selftests/debug/with-device'
	rmmod shmbell_ivshmem 3<>/dev/shmbell-0000_00_10.0
	status=0
	(
		doctor 0
		finds note device '0000:00:10.0 has no driver' 'modprobe shmbell_ivshmem'
		exits 1 shmbell format -n 2 device:group
		says err 'no driver is loaded; load shmbell_ivshmem'
	) || status=$?
	$modules load
	return $status
}

# The fix is run as it stands, and must cure the fault.
bad_node() {
	on_own_dev 1 "$1"
	finds fault node "$2" mknod
	finds ok memfd 'two ranks joined'
	on_own_dev 0 "$1; $(sed -n 's/.*fix: as root, run: \(.*\); or .*/\1/p' out)"
}

# shellcheck disable=SC2016 # for the inner shell
node='mknod -m 660 /dev/shmbell c 10 $minor'

permissions() {
	on_own_dev 1 "$node" "$as_nobody"
	finds fault permissions 'user 65534 cannot open' /etc/udev/rules.d/
	on_own_dev 1 "$node; chgrp 44 /dev/shmbell" "$as_nobody"
	finds fault permissions 'group 44 with mode 0660' 'add the user to group 44'
	on_own_dev 0 "$node; chgrp 65534 /dev/shmbell" "$as_nobody"
	finds ok kernel 'two ranks joined'
	on_own_dev 0 "$node; chmod 666 /dev/shmbell"
	finds note permissions 'every user' /etc/udev/rules.d/
	on_own_dev 1 "$node; mount -o remount,nodev /dev"
	finds fault permissions 'Permission denied' nodev
}

hidden_sys_and_proc() {
	on_own_dev 0 "$node; mount -t tmpfs none /sys; mount -t tmpfs none /proc"
	finds ok module loaded
	finds note memory unknown 'mount /proc'
	finds ok kernel 'two ranks joined'
}

# capped STATUS PARAMETER VALUE
capped() {
	usual=$(cat "$parameters/$2")
	echo "$3" >"$parameters/$2"
	status=0
	shmbell doctor >out || status=$?
	echo "$usual" >"$parameters/$2"
	equal $status "$1"
}

caps() {
	shmbell recv "$address" &
	await joined $!
	capped 0 max_user_bytes $((32 << 20))
	finds note user-bytes "MiB of the module's cap of 32 MiB" $parameters/max_user_bytes
	capped 1 max_user_bytes 4096
	finds fault kernel "the module's limit is 4096 bytes" 'raise the limit'
	capped 1 max_user_regions 1
	finds note user-regions "has 1 of the module's cap of 1" $parameters/max_user_regions
	finds fault kernel "limit is 1 regions"
	kill $!
	wait
}

cgroups() {
	top=/sys/fs/cgroup/doctor-$$
	enter="echo \$\$ >$top/inner/cgroup.procs"
	echo +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
	mkdir -p $top/inner
	echo 512M >$top/memory.max
	doctor 0 "$enter"
	finds ok memory "of the cgroup's 512 MiB"
	echo 32M >$top/memory.max
	doctor 0 "$enter"
	finds note memory "of the cgroup's 32 MiB" "raise $top/memory.max"
	echo 1 >$top/pids.max
	doctor 1 "$enter"
	finds fault memfd 'cannot start a thread' pids.max
	echo max >$top/pids.max
	echo 1800K >$top/memory.max
	doctor 1 "$enter"
	finds fault kernel "the cgroup's limit" 'raise the limit'
	finds fault memfd "the cgroup's limit" 'raise the limit'
	rmdir $top/inner $top
}

if [ "$scheme" = memfd: ]; then
	check usage
	check json_has_the_same_findings
	check a_bad_setting_is_a_fault_and_stays_text
	check few_descriptors
elif [ -f $modules ]; then
	check healthy
	check without_the_module
	check devices
	check without_the_driver
	check bad_node : missing
	check bad_node 'touch /dev/shmbell' 'not a character device'
	check bad_node 'mknod /dev/shmbell c 1 3' 'another device'
	check permissions
	check hidden_sys_and_proc
	check caps
	check cgroups
else
	check skip 'needs the guest of tools/vm/run'
fi
finish
