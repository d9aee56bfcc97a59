/* SPDX-License-Identifier: MIT */
/* QEMU's mps2-an521, as the secure state sees it. */
ENTRY(boot)

SECTIONS
{
	.text 0x10000000 : { KEEP(*(.vectors)) *(.text* .rodata*) }
	.data 0x38000000 : { *(.data*) }
	.bss ALIGN(4) (NOLOAD) : { bss_start = .; *(.bss*) . = ALIGN(4); bss_end = .; }
}
ASSERT(SIZEOF(.data) == 0, "nothing would restore initialised data after a reset")

stack_top = 0x38200000;
uart = 0x50200000;
shared_memory = 0x80000000;
shared_end = 0x81000000;
nvic_enable = 0xe000e100;
nvic_unpend = 0xe000e280;
reset_control = 0xe000ed0c;
