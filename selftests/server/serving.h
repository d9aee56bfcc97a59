/* SPDX-License-Identifier: MIT */
/* A server in the case's own process, and a client that speaks its protocol as QEMU does. */
#ifndef SELFTESTS_SERVING_H
#define SELFTESTS_SERVING_H

#include <endian.h>
#include <linux/shmbell.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <shmbell/device.h>

#include "../lib/suite.h"

#define OPTIONS(...)                                                                      \
	(&(struct shmbell_server_options){ .size = sizeof(struct shmbell_server_options), \
					   __VA_ARGS__ })

/* Not the case's address, behind which the suite would start a server of its own. */
static inline const char *own_path(void)
{
	return scratch_path(text("%s.sock", region_name));
}

static inline const char *own_address(void)
{
	static char own[SHMBELL_ADDRESS_BYTES];

	if (!*own)
		snprintf(own, sizeof(own), "ivshmem:%s", own_path());
	return own;
}

static inline struct shmbell_server *serve(const struct shmbell_config *config,
					   const struct shmbell_server_options *options)
{
	struct shmbell_server *server;

	OK(shmbell_server_start(own_address(), config, options, &server));
	return server;
}

#define MEMBER(...) JOIN_AT(own_address(), __VA_ARGS__)
#define TRY_MEMBER(...) try_join(own_address(), CONFIG(__VA_ARGS__))

/* Gives what bind() or connect(), whichever @call is, did with a new socket. */
#define own_socket(call)                                                            \
	({                                                                          \
		struct sockaddr_un name_ = { .sun_family = AF_UNIX };               \
		int fd_ = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));      \
                                                                                    \
		snprintf(name_.sun_path, sizeof(name_.sun_path), "%s", own_path()); \
		SYS(call(fd_, (struct sockaddr *)&name_, sizeof(name_)));           \
		fd_;                                                                \
	})

/* One message. *@fd is its descriptor, or -1. */
static inline int64_t hear(int connection, int *fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control;
	int64_t number;
	struct iovec data = { &number, sizeof(number) };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	CHECK_EQ(SYS(recvmsg(connection, &message, MSG_CMSG_CLOEXEC)), sizeof(number));
	*fd = -1;
	if (message.msg_controllen)
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return (int64_t)le64toh(number);
}

struct station {
	int connection, number, memory;
	struct shmbell_header *header;
	size_t bytes;
};

/* Connect, and read the greeting as far as the memory. */
static inline struct station plug_in(void)
{
	struct station station = { .connection = own_socket(connect) };
	struct stat inode;

	CHECK_EQ(hear(station.connection, &station.memory), 0);
	CHECK_EQ(station.memory, -1);
	station.number = (int)hear(station.connection, &station.memory);
	CHECK_EQ(station.memory, -1);
	CHECK_EQ(hear(station.connection, &station.memory), -1);
	SYS(fstat(station.memory, &inode));
	station.bytes = inode.st_size;
	station.header =
		mmap(NULL, station.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, station.memory, 0);
	CHECK(station.header != MAP_FAILED);
	return station;
}

#define SEATS 33 /* so a seat's numbers are 64 apart */

/* Let clients come and go until the server's only @spare free seats each have their last number. */
static inline void use_up_numbers(int spare)
{
	int64_t number = 0;

	for (int i = spare; i < SEATS; i++)
		SYS(shutdown(own_socket(connect), SHUT_RD));
	while (number < 65536 - 64) {
		int connection = own_socket(connect), fd;

		CHECK_EQ(hear(connection, &fd), 0);
		number = hear(connection, &fd);
		CHECK(number >= 0 && number < 65536);
		SYS(close(connection));
	}
}

#endif /* SELFTESTS_SERVING_H */
