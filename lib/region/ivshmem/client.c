// SPDX-License-Identifier: MIT
/* Connecting to a server, and reading its greeting: the station, the memory and the doorbells. */
#include "region/ivshmem/ivshmem.h"

#include <endian.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "region/map.h"
#include "region/passing.h"

struct greeting {
	int connection;
	int64_t timeout_ns, deadline;
	int64_t number; /* of the latest message */
	int fd; /* likewise, or -1 */
	ssize_t bytes; /* what receiving it gave, or a negative errno */
};

void ivshmem_init(struct ivshmem *device)
{
	device->header = NULL;
	device->job = 0;
	device->pauses = 0;
	device->station = UINT32_MAX;
	device->seat_mask = SHMBELL_MAX_STATIONS - 1;
	for (size_t i = 0; i < ARRAY_SIZE(device->doorbells); i++)
		device->doorbells[i] = -1;
}

void ivshmem_close(struct ivshmem *device)
{
	if (device->header)
		munmap(device->header, device->bytes);
	for (size_t i = 0; i < ARRAY_SIZE(device->doorbells); i++)
		private_close(&device->doorbells[i]);
}

int ivshmem_address(const char *path, struct sockaddr_un *address)
{
	size_t length = strlen(path);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (!length)
		return fail(EINVAL, "the socket's path is empty");
	if (length >= sizeof(address->sun_path))
		return fail(EINVAL, "the socket's path has %zu bytes, and the limit is %zu", length,
			    sizeof(address->sun_path) - 1);
	memcpy(address->sun_path, path, length);
	return 0;
}

int ivshmem_check_name(const char *path)
{
	struct sockaddr_un address;

	return ivshmem_address(path, &address);
}

static int not_a_server(void)
{
	return fail(EPROTO, "what listens there is not 'shmbell serve'");
}

static int timed_out(const struct greeting *greeting)
{
	struct ucred server = { 0 };
	socklen_t length = sizeof(server);

	getsockopt(greeting->connection, SOL_SOCKET, SO_PEERCRED, &server, &length);
	return fail(ETIMEDOUT, "timed out after %s waiting for the server (pid %d)",
		    text_time(greeting->timeout_ns).s, server.pid);
}

/* Read a message, which must come with a descriptor if and only if @with_fd. */
static int next(struct greeting *greeting, bool with_fd)
{
	private_close(&greeting->fd);
	for (;;) {
		greeting->fd = private_fd(pass_receive(greeting->connection, &greeting->number,
						       sizeof(greeting->number), &greeting->bytes));
		if (greeting->bytes != -EAGAIN)
			break;
		if (!fd_await(greeting->connection, POLLIN, greeting->deadline))
			return timed_out(greeting);
	}
	if (greeting->bytes == -EMFILE)
		return fail(EMFILE, "too many open files: each of the server's clients takes one");
	if (!greeting->bytes || greeting->bytes == -ECONNRESET)
		return fail(ECONNRESET, "the server hung up");
	if (greeting->bytes < 0)
		return fail((int)-greeting->bytes, "cannot hear the server: %s",
			    text_errno((int)-greeting->bytes).s);
	if (greeting->bytes != sizeof(greeting->number) || (greeting->fd >= 0) != with_fd)
		return not_a_server();
	greeting->number = (int64_t)le64toh((uint64_t)greeting->number);
	return 0;
}

static bool names_station(const struct greeting *greeting)
{
	return greeting->number >= 0 && greeting->number <= SHMBELL_LAST_STATION;
}

static int read_station(struct ivshmem *device, struct greeting *greeting)
{
	int ret = next(greeting, false);

	if (ret || greeting->number != IVSHMEM_VERSION)
		return ret ?: not_a_server();
	ret = next(greeting, false);
	if (ret)
		return ret;
	if (greeting->number == IVSHMEM_FULL)
		return fail(EUSERS, "the server has all the clients that it was started for");
	device->station = (uint32_t)greeting->number;
	return names_station(greeting) ? 0 : not_a_server();
}

/* The seals show that it cannot shrink, and that this is a server that reports deaths. */
static int read_memory(struct ivshmem *device, struct greeting *greeting)
{
	int ret = next(greeting, true), seals;
	struct stat inode;
	void *memory;

	if (ret)
		return ret;
	seals = fcntl(greeting->fd, F_GET_SEALS);
	if (greeting->number != IVSHMEM_MEMORY || seals < 0 ||
	    (seals & IVSHMEM_SEALS) != IVSHMEM_SEALS || fstat(greeting->fd, &inode) ||
	    inode.st_size <= SHMBELL_HEADER_BYTES)
		return not_a_server();
	device->bytes = (uint64_t)inode.st_size;
	ret = region_map(greeting->fd, 0, device->bytes, &memory);
	device->header = memory;
	return ret;
}

/* Move *@fd to the seat of @station, which must have none yet. */
static int seat_doorbell(struct ivshmem *device, uint32_t station, int *fd)
{
	if (ivshmem_doorbell(device, station) >= 0)
		return not_a_server();
	device->doorbells[station & device->seat_mask] = *fd;
	*fd = -1;
	return 0;
}

/* Our own comes last. Only then is it known how many bits of a station's number are its seat. */
static int read_doorbells(struct ivshmem *device, struct greeting *greeting)
{
	uint32_t seats = 0;
	int ret;

	do {
		ret = next(greeting, true);
		if (!ret && !names_station(greeting))
			ret = not_a_server();
		ret = ret ?: seat_doorbell(device, (uint32_t)greeting->number, &greeting->fd);
		if (ret)
			return ret;
		seats++;
	} while (greeting->number != device->station);
	device->seat_mask = ivshmem_seat_mask(seats);
	for (uint32_t i = device->seat_mask + 1; !ret && i < SHMBELL_MAX_STATIONS; i++)
		if (device->doorbells[i] >= 0)
			ret = seat_doorbell(device, i, &device->doorbells[i]);
	return ret;
}

static int reach(struct greeting *greeting, const struct sockaddr_un *address)
{
	const struct timespec moment = clock_timespec(MILLISECOND);

	while (connect(greeting->connection, (const struct sockaddr *)address, sizeof(*address))) {
		if (errno == ENOENT || errno == ECONNREFUSED)
			return fail(ENOENT, "no server is there; start one with 'shmbell serve'");
		if (errno == EACCES)
			return fail(EACCES, "the socket's mode and group do not admit user %u",
				    geteuid());
		if (errno != EAGAIN)
			return fail_errno("connect to the server");
		if (clock_now() >= greeting->deadline)
			return timed_out(greeting);
		nanosleep(&moment, NULL);
	}
	return 0;
}

int ivshmem_connect(struct ivshmem *device, const char *path, int64_t timeout_ns)
{
	struct greeting greeting = {
		.timeout_ns = timeout_ns,
		.deadline = clock_deadline(clock_now(), timeout_ns),
		.fd = -1,
	};
	struct sockaddr_un address;
	int ret = ivshmem_address(path, &address);

	ivshmem_init(device);
	if (ret)
		return ret;
	greeting.connection =
		private_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (greeting.connection < 0)
		return fail_errno("make a socket");
	ret = reach(&greeting, &address);
	ret = ret ?: read_station(device, &greeting);
	ret = ret ?: read_memory(device, &greeting);
	ret = ret ?: read_doorbells(device, &greeting);
	private_close(&greeting.fd);
	if (ret)
		private_close(&greeting.connection);
	return ret ?: greeting.connection;
}

int ivshmem_format(const char *path, struct shmbell_ioc_format *request, int64_t timeout_ns)
{
	struct ivshmem device;
	int connection = ivshmem_connect(&device, path, timeout_ns), ret = connection;

	if (connection >= 0) {
		ret = header_format(&device, request);
		ret = ret ? region_format_refused(request, -ret) : 0;
		private_close(&connection);
	}
	ivshmem_close(&device);
	return ret;
}
