// SPDX-License-Identifier: MIT
/* A real rank. Each time that it waits, its hub says something more. */
#include "notes.h"

#include <errno.h>
#include <poll.h>

#include "backend/smem/smem.h"
#include "base/fork.h"

#define TIMEOUT (20 * MILLISECOND)

static struct smem *member;
static int hub = -1, introduced;

uint64_t __wrap_pid_space(void)
{
	return 1;
}

int __wrap_smem_socket(const union smem_endpoint *where UNUSED)
{
	serial_close(&hub);
	introduced = 0;
	return private_fd(serial_pair(&hub));
}

int __wrap_connect(int fd UNUSED, const struct sockaddr *to UNUSED, socklen_t bytes UNUSED)
{
	return 0;
}

bool __wrap_fd_await(int fd, short events, int64_t deadline)
{
	uint32_t type;

	if (fd < 0 || serial_now >= deadline) {
		serial_now = serial_now > deadline ? serial_now : deadline;
		return false;
	}
	if (events != POLLIN)
		return true;
	type = take_below(script, 2 * SMEM_FAULT);
	member->voting = take_bool(script);
	if (!script->left || !type)
		serial_close(&hub);
	else if (type > SMEM_FAULT)
		send_note(hub, SMEM_MEMBER, introduced++);
	else
		send_note(hub, type, (int)take_below(script, (uint32_t)ranks));
	return true;
}

void fuzz_member(void)
{
	struct shmbell_config config = { .rank = 1, .ranks = ranks, .timeout_ns = TIMEOUT };
	int64_t deadline = serial_now + TIMEOUT;
	union smem_endpoint where = { 0 };
	int ret;

	member = zeroed(sizeof(*member));
	member->group.rank = config.rank;
	member->group.ranks = ranks;
	member->awaited = member->wire.fd = member->poll_fd = -1;
	pthread_mutex_init(&member->lock, NULL);

	ret = expect_result(smem_meet(member, &where, &config, 0, deadline), EACCES, EBUSY, EINVAL,
			    EPROTO, ETIMEDOUT);
	EXPECT(serial_now <= deadline + MILLISECOND);
	if (!ret) {
		EXPECT(!smem_link_start(member));
		serial_run_thread();
		expect_printable(smem_awaited(member).s);
		EXPECT(expect_result(smem_word_fault(member), ECONNRESET, EIO, EPIPE, EPROTO));
	}
	smem_link_stop(member);
	serial_close(&hub);
	free(member);
}
