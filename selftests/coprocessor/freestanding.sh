#!/bin/sh
# SPDX-License-Identifier: MIT
# The firmware header needs no library on any Cortex-M, and compiles as C99 and as C++.
here=$(dirname "$(realpath "$0")")
# shellcheck source=selftests/tools/common
. "$here/../tools/common"

# compile COMPILER FLAG...: every function of the header, with only the compiler's own headers.
compile() {
	echo '#include <shmbell/firmware.h>' >all.c
	"$@" -ffreestanding -nostdinc -isystem "$("$1" -print-file-name=include)" \
		-I"$here/../../lib/include" -Wall -Wextra -Wconversion -Wshadow -pedantic -Werror \
		-fkeep-inline-functions -c all.c
}

needs_no_symbol() {
	compile arm-none-eabi-gcc -std=c99 -mthumb "-mcpu=$1" "$2"
	arm-none-eabi-nm all.o >symbols
	matches symbols ' t shmbell_fw_recv$'
	equal "$(grep -v ' [tr] ' symbols)" ''
	arm-none-eabi-objdump -d all.o >code
	matches code 'dmb'
	lacks code 'ldrex|strex'
}

compiles_as_cpp() {
	compile arm-none-eabi-g++ -std=c++11 -mthumb -mcpu=cortex-m4 -x c++
}

the_example_in_the_manual_needs_only_its_board() {
	# shellcheck disable=SC2016 # no command
	sed -n '/^```c$/,/^```$/{/^```/!p}' "$here/../../docs/guide/coprocessor.md" >example.c
	arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -Os -ffreestanding -I"$here/../../lib/include" \
		-Wall -Wextra -Werror -c example.c
	equal "$(arm-none-eabi-nm -uj example.o | xargs)" 'board_pause board_ring board_sleep'
}

for level in -O0 -Os -O2; do
	check needs_no_symbol cortex-m0 $level
done
check needs_no_symbol cortex-m4 -Os
check needs_no_symbol cortex-m7 -O2
check needs_no_symbol cortex-m33 -O2
check compiles_as_cpp
check the_example_in_the_manual_needs_only_its_board
finish
