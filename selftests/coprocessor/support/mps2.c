// SPDX-License-Identifier: MIT
/*
 * The service on QEMU's mps2-an521 board, with neither a C library nor libgcc. Its 16 MiB of
 * external RAM are the device. A byte on the first UART is the doorbell, in both directions.
 */
#include <shmbell/firmware.h>

#include "service.h"

/* All placed by mps2.ld. */
extern uint32_t shared_memory[], shared_end[], bss_start[], bss_end[], stack_top[];
extern volatile uint32_t uart[], nvic_enable[], nvic_unpend[], reset_control[];

enum {
	UART_DATA,
	UART_STATE,
	UART_CONTROL,
	UART_CLEAR,
	UART_DIVIDER
};

#define UART_TX_FULL 1
#define UART_RX_FULL 2
#define UART_ENABLE 0xb /* transmitting, receiving, and the receiver's interrupt */
#define UART_IRQ 42 /* the combined one */
#define SYSTEM_RESET 0x05fa0004

static void ring(void *context, uint32_t station)
{
	while (uart[UART_STATE] & UART_TX_FULL)
		;
	uart[UART_DATA] = station;
}

/* Interrupts stay masked. A pending one still ends the wait. */
void platform_sleep(void)
{
	if (!(uart[UART_STATE] & UART_RX_FULL))
		__asm__ volatile("wfi");
	uart[UART_CLEAR] = UART_RX_FULL;
	nvic_unpend[UART_IRQ / 32] = 1U << UART_IRQ % 32;
	while (uart[UART_STATE] & UART_RX_FULL)
		(void)uart[UART_DATA];
}

void platform_pause(void)
{
	for (volatile int i = 0; i < 10000; i++)
		;
}

void platform_reset(void)
{
	reset_control[0] = SYSTEM_RESET;
	for (;;)
		;
}

_Noreturn void boot(void);

void boot(void)
{
	static struct shmbell_fw_station station;

	__asm__ volatile("cpsid i");
	for (volatile uint32_t *word = bss_start; word != bss_end; word++)
		*word = 0;
	uart[UART_DIVIDER] = 16;
	uart[UART_CONTROL] = UART_ENABLE;
	(void)uart[UART_DATA]; /* QEMU starts to listen only now */
	nvic_enable[UART_IRQ / 32] = 1U << UART_IRQ % 32;

	/* Station 0, since the test connects it to the server first. */
	station.memory = shared_memory;
	station.bytes = (uintptr_t)shared_end - (uintptr_t)shared_memory;
	station.ring = ring;
	service_run(&station);
}

/* A fault finds no handler, and QEMU stops. */
__attribute__((section(".vectors"), used)) static const struct {
	void *stack;
	void (*reset)(void);
	void (*faults[14])(void);
} vectors = { .stack = stack_top, .reset = boot };
