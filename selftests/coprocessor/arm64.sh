#!/bin/sh
# SPDX-License-Identifier: MIT
# An arm64 guest against coprocessors that host processes play. The cases are in guest/linux.c, and
# take this script's arguments. $SHMBELL_TEST_KERNEL chooses the guest's kernel.
set -eu

: "${O:?is the absolute path of the build folder}"
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d) jobs=
# shellcheck disable=SC2086 # a list of pids
trap 'kill $jobs 2>/dev/null || :; wait; rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
cd "$work"

# Becomes the runner, so that a signal reaches it.
boot() {
	exec "$here/../../tools/vm/run" --arch arm64 --kernel "${SHMBELL_TEST_KERNEL:-6.12}" \
		--memory 512 --timeout 280 --device-tree "$here/guest/tree.dts" \
		--module "$here/kernel/test_mailbox.c" --append fw_devlink=permissive \
		--qemu '-object memory-backend-file,id=ram,size=512M,share=on,mem-path=ram' \
		--qemu '-M memory-backend=ram' --qemu '-serial pipe:uart' \
		--qemu '-qtest pipe:qtest' --qemu '-qtest-log none' \
		"$O/arm64/selftests/coprocessor/guest/linux" "$@"
}

truncate -s 512M ram
mkfifo uart.in uart.out qtest.in qtest.out first
"$O/selftests/coprocessor/support/virt" &
jobs=$!

boot --until-power-cut >first &
guest=$! jobs="$jobs $!"
read -r line <first || :
if [ "$line" != 'ready for the power cut' ]; then
	echo "# the first boot failed: $line"
	exit 1
fi
kill $guest
wait $guest || :

boot "$@" &
jobs="${jobs% *} $!"
wait $!
jobs=${jobs% *}
