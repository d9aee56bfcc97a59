// SPDX-License-Identifier: MIT
#include "qemu.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../../lib/support/check.h"
#include "guests.h"

static int connect_to(int guest)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

	snprintf(name.sun_path, sizeof(name.sun_path), "%s", guest_file(guest, "qmp"));
	SYS(connect(fd, (struct sockaddr *)&name, sizeof(name)));
	return fd;
}

static void execute(FILE *monitor, const char *command, const char *arguments)
{
	char line[1024];

	SYS(dprintf(fileno(monitor), "{'execute': '%s', 'arguments': {%s}}\n", command, arguments));
	do {
		CHECK(fgets(line, sizeof(line), monitor));
		if (strstr(line, "{\"error\""))
			FAIL("QEMU answered %s with %s", command, line);
	} while (!strstr(line, "{\"return\""));
}

void qemu_do(int guest, const char *command, const char *arguments)
{
	FILE *monitor = fdopen(connect_to(guest), "r");

	CHECK(monitor);
	execute(monitor, "qmp_capabilities", "");
	execute(monitor, command, arguments);
	fclose(monitor);
}

/* 12288 is "out of tree" and "unsigned". */
static void check_taint(int guest)
{
	SUCCEEDS(start_command(guest, "grep -qx 12288 /proc/sys/kernel/tainted || ! dmesg"));
}

/* A reset usually ends QEMU. That must stay off while the firmware runs, which resets once more. */
void qemu_reset(int guest)
{
	int until_next_boot = start_command(guest, "sleep 600");

	check_taint(guest);
	qemu_do(guest, "set-action", "'reboot': 'reset'");
	qemu_do(guest, "system_reset", "");
	CHECK_EQ(job_status(until_next_boot), GUEST_DIED);
	qemu_do(guest, "set-action", "'reboot': 'shutdown'");
}

void qemu_kill(int guest)
{
	struct ucred qemu;
	socklen_t bytes = sizeof(qemu);
	int fd = connect_to(guest);

	check_taint(guest);
	SYS(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &qemu, &bytes));
	close(SYS(creat(guest_file(guest, "again"), 0600)));
	SYS(kill(qemu.pid, SIGKILL));
	close(fd);
}
