// SPDX-License-Identifier: MIT
/* A server whose greeting and header may hold anything, before a join and after it. */
#include "sockets.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "region/ivshmem/ivshmem.h"
#include "region/passing.h"

#define STATIONS 3
#define MOST_STEPS 32

static struct ivshmem server;
static int client = -1, connection = -1;

int ivshmem_socket(void)
{
	int fd = client;

	EXPECT(fd >= 0);
	client = -1;
	return fd;
}

int __wrap_connect(int fd UNUSED, const struct sockaddr *address UNUSED, socklen_t bytes UNUSED)
{
	errno = EAGAIN;
	return take_below(script, 16) == 15 ? -1 : 0;
}

/* Most of the header is padding, or for ranks and stations that there are not. */
static void scribble(struct input *input)
{
	struct shmbell_header *header = server.header;
	uint32_t rank = take_below(input, 4), word = take_below(input, 32);
	uint32_t *const words[] = {
		&header->format.magic + word % (sizeof(header->format) / sizeof(word)),
		&header->epoch,
		&header->rank[rank].holder,
		&header->rank[rank].holder + word % 3,
		&header->station[rank],
		&header->claim[word % 2 ? word / 2 : SHMBELL_MAX_STATIONS - 1],
		&header->process[rank][word % 2][word / 2 % 2],
	};
	uint32_t *at = take_among(input, words);

	*at = (uint32_t)take_rubbish(input, *at);
}

static void say(struct input *input, int64_t number, int fd)
{
	uint32_t choice = take_below(input, 64);
	size_t bytes = choice < 56 ? sizeof(number) : take_damage(input, &number, sizeof(number));

	if (choice == 63)
		fd = fd < 0 ? server.doorbells[0] : -1;
	if (choice == 62)
		shutdown(connection, SHUT_WR);
	pass_send(connection, &number, bytes, fd);
}

static void greet(struct input *input, int memory)
{
	uint32_t station = take_below(input, STATIONS);

	client = serial_pair(&connection);
	say(input, IVSHMEM_VERSION, -1);
	say(input, station, -1);
	say(input, IVSHMEM_MEMORY, memory);
	for (uint32_t i = 1; i <= STATIONS; i++)
		say(input, (station + i) % STATIONS, server.doorbells[(station + i) % STATIONS]);
}

static void start_server(struct input *input, const struct shmbell_config *config)
{
	struct shmbell_header_format format = { .shape = take_shape(input, config) };
	int memory = take_memfd(input, SHMBELL_HEADER_BYTES + format.shape.bytes);

	ivshmem_init(&server);
	server.bytes = (uint64_t)lseek(memory, 0, SEEK_END);
	for (int station = 0; station < STATIONS; station++)
		server.doorbells[station] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (server.bytes > SHMBELL_HEADER_BYTES) {
		server.header =
			mmap(NULL, server.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
		EXPECT(server.header != MAP_FAILED);
		take_damage(input, format.label, sizeof(format.label));
		EXPECT(!header_write(&server, &format));
		for (uint32_t count = take_below(input, 4); count; count--)
			scribble(input);
	}
	greet(input, memory);
	close(memory);
}

static void stop_server(void)
{
	if (server.header)
		munmap(server.header, server.bytes);
	for (int station = 0; station < STATIONS; station++)
		serial_close(&server.doorbells[station]);
	serial_close(&connection);
}

static void be_member(struct input *input, const struct shmbell_config *config)
{
	struct shmbell_group *group = try_join("ivshmem:unused", config);

	for (int i = 0; server.header && input->left && i < MOST_STEPS; i++) {
		uint32_t choice = take_below(input, 8);

		if (choice == 7)
			header_evict(&server, take_below(input, STATIONS));
		else if (choice >= 4 || !group)
			scribble(input);
		else
			use_group(input, group);
	}
	shmbell_leave(group);
}

static void be_formatter(struct input *input)
{
	struct shmbell_ioc_format request = { .shape = { .ranks = 1, .bytes = 4 * KIB } };

	request.flags = take_bool(input) ? SHMBELL_FORMAT_FORCE : 0;
	expect_result(ivshmem_format("unused", &request, JOIN_TIMEOUT), EBUSY, ECONNRESET, ENOSPC,
		      ENOTEMPTY, EPROTO, ETIMEDOUT, EUSERS);
}

void fuzz_ivshmem(struct input *input)
{
	struct shmbell_config config = take_config(input);

	start_server(input, &config);
	if (take_below(input, 8) == 7)
		be_formatter(input);
	else
		be_member(input, &config);
	stop_server();
}
