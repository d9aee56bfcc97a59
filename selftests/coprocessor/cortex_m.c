// SPDX-License-Identifier: MIT
/* The firmware header, built for a Cortex-M0 and run on an emulated board, against the library. */
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <shmbell/device.h>

#include "../lib/suite.h"
#include "support/station.h"
#include "support/talk.h"

/* The server then makes 16 MiB, which the board needs. */
#define SIZES .memory_bytes = 64 * KIB, .common_bytes = 8 * MIB

/* QEMU leaves out the fences on a board with one processor. This has a second, never started. */
static void run_qemu(int memory, int uart)
{
	SYS(prctl(PR_SET_PDEATHSIG, SIGKILL));
	SYS(dup2(memory, 100));
	SYS(dup2(uart, 101));
	SYS(execlp("qemu-system-arm", "qemu-system-arm", "-accel", "tcg", "-nodefaults", "-nic",
		   "none", "-display", "none", "-M", "mps2-an521,memory-backend=device", "-object",
		   "memory-backend-file,id=device,size=16M,share=on,mem-path=/dev/fd/100",
		   "-chardev", "socket,id=uart,fd=101", "-serial", "chardev:uart", "-kernel",
		   build_path("selftests/coprocessor/support/mps2.elf"), NULL));
}

/* Carry rings between the server's doorbells and the board's UART. */
static void wire_board(int unused)
{
	static struct station station;
	struct pollfd fds[2] = { { .events = POLLIN }, { .events = POLLIN } };
	unsigned char byte = 0;
	int uart[2];

	station_connect(&station, address);
	CHECK_EQ(station.fw.number, 0);
	CHECK_EQ(station.fw.bytes, 16 * MIB);
	SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, uart));
	if (!SYS(fork()))
		run_qemu(station.memory, uart[1]);
	close(uart[1]);
	reach(1);
	fds[0].fd = uart[0];
	fds[1].fd = station.doorbells[0];
	while (SYS(poll(fds, 2, -1))) {
		if (station_rung(&station, 0))
			CHECK_EQ(write(uart[0], &byte, 1), 1);
		if (fds[0].revents) {
			CHECK_EQ(read(uart[0], &byte, 1), 1);
			station.fw.ring(&station, byte);
		}
	}
}

static struct shmbell_group *boot(void)
{
	prepare_group(CONFIG(0, 2, SIZES));
	start(wire_board, 0);
	await(1);
	return JOIN(0, 2, SIZES);
}

CASE(messages_bells_and_memory, MESSAGES)
{
	struct shmbell_group *g = boot();

	talk_await(g, 0);
	talk_messages(g);
	talk_bells(g);
	talk_memory(g);
}

CASE(it_leaves_resets_and_follows_a_format, MESSAGES)
{
	struct shmbell_group *g = boot();

	talk_rejoin(g);
	talk_reset(g);
	OK(shmbell_format(address, CONFIG(0, 2), SHMBELL_FORMAT_FORCE));
	GIVES(-ESTALE, recv_nothing(g, SERVICE_RANK, PATIENCE));
	g = JOIN(0, 2);
	CHECK_EQ(talk_await(g, 0), 1);
	talk_echo(g, 1, 10000);
}
