// SPDX-License-Identifier: MIT
/* A user whom a region does not admit cannot make its members believe in a death. */
#include <linux/shmbell.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "../lib/suite.h"

#define STRANGER 4242
#define HELLO 0x314c4548

static void still_two(struct shmbell_group *g)
{
	GIVES(-ETIMEDOUT, recv_nothing(g, SHMBELL_ANY_RANK, 5 * BRIEF));
	CHECK_EQ(info_of(g, 1).state, SHMBELL_PEER_HELD);
}

/* It greets rank 0 as rank 1, with each ticket that might be believed, and hangs up. */
static void pose_as_rank_1(int unused)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = sprintf(name.sun_path + 1, "shmbell:0:%s:0", region_name);

	become(STRANGER, STRANGER, STRANGER);
	for (uint32_t ticket = 0; ticket < 4; ticket++) {
		const uint32_t greeting[] = { HELLO, 1, 1, ticket };
		int fd = SYS(socket(AF_UNIX, SOCK_STREAM, 0));
		uint32_t refused = 0;

		SYS(connect(fd, (struct sockaddr *)&name,
			    offsetof(struct sockaddr_un, sun_path) + 1 + length));
		send(fd, greeting, sizeof(greeting), MSG_NOSIGNAL);
		SYS(read(fd, &refused, sizeof(refused)));
		CHECK_EQ(refused, 1);
		close(fd);
	}
}

CASE(not_through_a_members_socket, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(idle, 1, 2);

	REQUIRE(scheme_is("memfd:") && !geteuid(), "needs memfd:, and root to become another user");
	reap(start(pose_as_rank_1, 0));
	still_two(g);
	kill_rank(peer);
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
}

static void misuse_descriptor(int fd)
{
	struct shmbell_ioc_leave leave = { .size = sizeof(leave) };
	void *status = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, SHMBELL_OFFSET_STATUS);
	int memory;

	become(STRANGER, STRANGER, STRANGER);
	CHECK(ioctl(fd, SHMBELL_IOC_LEAVE, &leave) && errno == ECHILD);
	CHECK(status != MAP_FAILED && mprotect(status, getpagesize(), PROT_READ | PROT_WRITE));
	memory = SYS(open("/proc/self/mem", O_RDWR));
	CHECK_EQ(pwrite(memory, "\3", 1, (off_t)(uintptr_t)status), -1);
	SYS(close(fd));
}

CASE(nor_with_a_ranks_own_descriptor, MESSAGES | DEATHS | POLL)
{
	struct shmbell_group *g = JOIN(0, 2);
	int copy, status;
	pid_t child;

	REQUIRE(scheme_is("kernel:") && !geteuid(),
		"needs kernel:, and root to become another user");
	JOIN(1, 2);
	copy = SYS(dup(rank_descriptor()));
	child = SYS(fork());
	if (!child) {
		misuse_descriptor(copy);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	still_two(g);
}
