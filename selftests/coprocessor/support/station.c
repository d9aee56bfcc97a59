// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "../../lib/support/traffic.h"
#include "station.h"

/* The programs that link this use the suite's frame, and need its server. */
__attribute__((constructor)) static void choose_scheme(void)
{
	setenv("SHMBELL_TEST_SCHEME", "ivshmem:", 1);
}

/* One message of the server: a number, and a descriptor or -1. */
static int64_t hear(int connection, int *fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*fd))];
	int64_t number;
	struct iovec data = { &number, sizeof(number) };
	struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};

	CHECK_EQ(recvmsg(connection, &message, MSG_CMSG_CLOEXEC), sizeof(number));
	*fd = -1;
	if (message.msg_controllen)
		memcpy(fd, CMSG_DATA((struct cmsghdr *)control), sizeof(*fd));
	return number;
}

static void ring(void *context, uint32_t other)
{
	const struct station *station = context;

	CHECK(other < SHMBELL_FW_MAX_STATIONS);
	if (station->doorbells[other] >= 0)
		SYS(eventfd_write(station->doorbells[other], 1));
}

/* Between two inaccessible stretches, so that a stray access faults. */
static void *map_guarded(int fd, size_t bytes)
{
	char *space = mmap(NULL, 3 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(space != MAP_FAILED);
	CHECK(mmap(space + bytes, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) !=
	      MAP_FAILED);
	return space + bytes;
}

void station_connect(struct station *station, const char *address)
{
	struct sockaddr_un server = { .sun_family = AF_UNIX };
	struct stat memory;
	int64_t other;
	int fd;

	snprintf(server.sun_path, sizeof(server.sun_path), "%s", strchr(address, ':') + 1);
	station->connection = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
	SYS(connect(station->connection, (struct sockaddr *)&server, sizeof(server)));
	CHECK_EQ(hear(station->connection, &fd), 0);
	station->fw.number = (uint32_t)hear(station->connection, &fd);
	CHECK_EQ(hear(station->connection, &station->memory), -1);
	SYS(fstat(station->memory, &memory));
	station->fw.bytes = memory.st_size;
	station->fw.memory = map_guarded(station->memory, station->fw.bytes);
	station->fw.ring = ring;
	station->fw.context = station;

	/* Our server gives every doorbell at once, and the client's own last. */
	memset(station->doorbells, -1, sizeof(station->doorbells));
	do {
		other = hear(station->connection, &fd);
		CHECK(other >= 0 && other < SHMBELL_FW_MAX_STATIONS);
		station->doorbells[other] = fd;
	} while (other != station->fw.number);
}

bool station_rung(const struct station *station, int64_t timeout)
{
	int doorbell = station->doorbells[station->fw.number];
	eventfd_t count;

	return readable(doorbell, timeout) && !eventfd_read(doorbell, &count);
}
