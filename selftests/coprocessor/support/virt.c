// SPDX-License-Identifier: MIT
/*
 * The coprocessors of guest/tree.dts: one process for each device, which runs the service in the
 * guest's RAM. A reset kills the process and starts another.
 *
 * usage: virt, in a folder with the file "ram" and the FIFOs of two QEMU pipe devices. On "uart"
 * the guest sends a device's number to ring it. On "qtest" we write registers that interrupt it.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shmbell/firmware.h>

#include "service.h"

#define DEVICES 7
#define DEVICE_BYTES 0x400000
#define FIRST_OFFSET 0x18000000 /* in the RAM, which starts at 0x40000000 */

/* The GICv2m's set-SPI register takes 32 + the SPI. */
#define EDGE(id) "writel 0x08020040 " #id "\n"
/* Unmask the PL031's alarm and set the clock to its time; twice, as a second may end meanwhile. */
#define LEVEL "writel 0x09010010 1\nwritel 0x09010008 0\nwritel 0x09010008 0\n"

static const char *const interrupts[DEVICES] = { EDGE(132), LEVEL,     EDGE(133), EDGE(134),
						 EDGE(135), EDGE(136), EDGE(137) };
static int doorbells[DEVICES], ram, qtest, device;
static pid_t pids[DEVICES];

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static int open_file(const char *name)
{
	return must(open(name, O_RDWR), name);
}

static void ring(void *context, uint32_t station)
{
	must(dprintf(qtest, "%s", interrupts[device]), "qtest");
}

void platform_sleep(void)
{
	eventfd_t count;

	must(eventfd_read(doorbells[device], &count), "doorbell");
}

void platform_pause(void)
{
	usleep(10000);
}

void platform_reset(void)
{
	for (;;)
		raise(SIGKILL);
}

static void power_on(int number)
{
	struct shmbell_fw_station station = { .bytes = DEVICE_BYTES, .number = 1, .ring = ring };
	pid_t parent = getpid();

	pids[number] = must(fork(), "fork");
	if (pids[number])
		return;
	must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
	if (getppid() != parent)
		_exit(1);
	device = number;
	station.memory = mmap(NULL, DEVICE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, ram,
			      FIRST_OFFSET + (off_t)number * DEVICE_BYTES);
	if (station.memory == MAP_FAILED)
		err(1, "ram");
	service_run(&station);
}

static void restart_ended(void)
{
	for (int number = 0, status; number < DEVICES; number++) {
		if (!must(waitpid(pids[number], &status, WNOHANG), "waitpid"))
			continue;
		if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
			errx(1, "coprocessor %d crashed with status %#x", number + 1, status);
		power_on(number);
	}
}

static int watch_children(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return must(signalfd(-1, &signals, 0), "signalfd");
}

int main(void)
{
	enum {
		UART,
		REPLIES,
		CHILDREN,
		FDS
	};
	struct pollfd fds[FDS] = {
		[UART] = { .fd = open_file("uart.out"), .events = POLLIN },
		[REPLIES] = { .fd = open_file("qtest.out"), .events = POLLIN },
		[CHILDREN] = { .fd = watch_children(), .events = POLLIN },
	};
	unsigned char bytes[4096];

	ram = open_file("ram");
	qtest = open_file("qtest.in");
	for (int number = 0; number < DEVICES; number++) {
		doorbells[number] = must(eventfd(0, 0), "eventfd");
		power_on(number);
	}
	while (must(poll(fds, FDS, -1), "poll")) {
		for (int i = 0; i < FDS; i++) {
			int count = fds[i].revents ? (int)read(fds[i].fd, bytes, sizeof(bytes)) : 0;

			while (i == UART && count-- > 0) {
				if (!bytes[count] || bytes[count] > DEVICES)
					errx(1, "the guest rang with the value %d", bytes[count]);
				must(eventfd_write(doorbells[bytes[count] - 1], 1), "doorbell");
			}
		}
		if (fds[CHILDREN].revents)
			restart_ended();
	}
}
