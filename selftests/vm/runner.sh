#!/bin/sh
# SPDX-License-Identifier: MIT
# The guest runner passes on what a program does, and fails when the guest does.
# shellcheck disable=SC2016 # the guest expands what is quoted for it
# shellcheck disable=SC2317 # check() calls the functions
set -u

root=$(realpath "$(dirname "$0")/../..")
run=$root/tools/vm/run
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
count=0 failed=0

check() {
	title=$1
	shift
	count=$((count + 1))
	if "$@"; then
		echo "ok $count $title"
	else
		echo "not ok $count $title"
		failed=1
	fi
}

# Run the runner, keeping its output and status under the name $1.
guest() {
	name=$1
	shift
	"$run" "$@" >"$work/$name.out" 2>"$work/$name.err"
	echo $? >"$work/$name.status"
}

# Run $1 exited with status $2, and its standard error has all the further texts.
ended() {
	result=$work/$1 good=true
	[ "$(cat "$result.status")" = "$2" ] || good=false
	shift 2
	for text; do
		grep -aqF -- "$text" "$result.err" || good=false
	done
	$good || cat "$result.status" "$result.err" | sed 's/^/# /'
	$good
}

refused() {
	status=$1 text=$2
	shift 2
	guest refused "$@"
	ended refused "$status" "$text"
}

descendants() {
	for child in $(tr ' ' '\n' 2>/dev/null <"/proc/$1/task/$1/children"); do
		echo "$child"
		descendants "$child"
	done
}

# Whether any of these processes is running; with the name $1, if that is not empty.
running() {
	program=$1
	shift
	for pid; do
		grep -qs "^$pid ($program.*) [^Z]" "/proc/$pid/stat" && return
	done
	return 1
}

# shellcheck disable=SC2086 # $pids is a list
killed_leaves_nothing() {
	mkdir "$work/tmp"
	TMPDIR=$work/tmp "$run" --timeout 30 sleep 30 >/dev/null 2>&1 &
	runner=$! pids=
	until running qemu $pids; do
		running '' $runner || return
		sleep 0.1
		pids=$(descendants $runner)
	done
	kill -KILL $runner
	for _ in $(seq 100); do
		running '' $pids || break
		sleep 0.1
	done
	! running '' $pids && rmdir "$work/tmp"
}

echo "TAP version 13"
echo "1..23"

cat >"$work/the program" <<'END'
#!/bin/sh
printf '[%s]\n' "$@" "$GREETING" "$PWD"
cat "$1"
test -c /dev/shmbell && ! test -t 1 && echo 'to standard error' >&2
exit 42
END
chmod +x "$work/the program"
head -c 20000 /dev/urandom >"$work/some data"
set -- "$work/some data" '' "it's" '"$HOME" \n *' 'two
lines
' --timeout
{
	printf '[%s]\n' "$@" "a 'b'=c" "$PWD"
	cat "$work/some data"
} >"$work/expected"

PATH=$work:$PATH guest plain --kernel 6.1 --add "$1" --env "GREETING=a 'b'=c" 'the program' "$@" &
guest hang --timeout 1 sleep 60
wait
guest busy sh -c 'exec 3</dev/shmbell; sleep 60 &' &
guest crash sh -c 'echo c >/proc/sysrq-trigger'
guest warning --module "$root/selftests/vm/kernel/warn.c" true &
# The RTC follows the host's clock, in whole seconds.
guest clock sh -c 'rtc=/sys/class/rtc/rtc0/since_epoch
	began=$(cat $rtc) && sleep 3.1 && [ $(($(cat $rtc) - began)) -ge 3 ]'
wait

check "the exit status passes through" ended plain 42
check "arguments, variables, files and output pass through" cmp "$work/expected" "$work/plain.out"
check "standard error is apart and clean" [ "$(cat "$work/plain.err")" = 'to standard error' ]
check "a hang fails" ended hang 124 "still running after 1 s" "kernel log"
check "a failed rmmod fails" ended busy 125 "rmmod failed" "kernel log"
check "a crash fails" ended crash 125 "the guest crashed" "Kernel panic"
check "a kernel warning fails" ended warning 125 "the kernel complained" "a warning on purpose"
check "the clock is not fast" ended clock 0
check "a killed runner leaves no process or file" killed_leaves_nothing
check "a missing program is named" refused 127 "no-such-program" no-such-program
check "a missing file is named" refused 125 "$work/none" --add "$work/none" true
check "an unknown kernel is named" refused 125 "'5.4'" --kernel 5.4 true
check "the newest kernel needs amd64" refused 125 "only for amd64" --kernel newest --arch arm64 true
check "a bad number is named" refused 125 "'1x'" --timeout 1x true
check "a bad variable is named" refused 125 "'A'" --env A true
check "an unknown machine is named" refused 125 "'vax'" --arch vax true
check "a program for another machine is named" refused 125 "not built for arm64" --arch arm64 make
check "an unknown module is named" refused 125 "'no-such-module'" --module no-such-module true
check "a missing server is named" refused 125 "$work/none" --ivshmem "$work/none" true
check "a bad option for QEMU is named" refused 125 "'smp 4'" --qemu 'smp 4' true
check "what QEMU refuses is shown" refused 125 "no-such-device" --qemu '-device no-such-device' true
check "a device tree needs arm64" refused 125 "--arch arm64" --device-tree "$work/expected" true
check "a bad device tree is named" refused 125 "$work/the program did not compile" --arch arm64 \
	--device-tree "$work/the program" true
exit $failed
