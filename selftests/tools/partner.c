// SPDX-License-Identifier: MIT
/* An end of a stream must not follow a partner that talks nonsense. The test is the partner. */
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kselftest_harness.h>
#include <shmbell/shmbell.h>

#include "../../tools/shmbell/stream/protocol.h"

#define RING_BYTES 65536
#define PATIENCE_NS 20000000000LL

FIXTURE(partner)
{
	struct shmbell_group *group;
	int input[2], output[2];
	pid_t pid;
};

FIXTURE_VARIANT(partner)
{
	enum stream_rank victim;
	uint64_t tag, value;
	size_t bytes;
};

#define NONSENSE(name, ...)                \
	FIXTURE_VARIANT_ADD(partner, name) \
	{                                  \
		__VA_ARGS__                \
	}

NONSENSE(more_than_the_ring_holds, STREAM_RECEIVER, STREAM_POSITION, RING_BYTES + 1, 8);
NONSENSE(unknown_tag, STREAM_RECEIVER, 0, 1, 8);
NONSENSE(short_message, STREAM_RECEIVER, STREAM_END, 0, 4);
NONSENSE(long_message, STREAM_RECEIVER, STREAM_END, 0, 16);
NONSENSE(wrote_more_than_was_sent, STREAM_SENDER, STREAM_POSITION, 1, 8);
NONSENSE(done_before_the_end, STREAM_SENDER, STREAM_END, 0, 8);

FIXTURE_SETUP(partner)
{
	const struct shmbell_config config = {
		.size = sizeof(config),
		.rank = !variant->victim,
		.ranks = STREAM_RANKS,
		.common_bytes = RING_BYTES,
	};
	char address[64];

	snprintf(address, sizeof(address), "%spartner-%d",
		 getenv("SHMBELL_TEST_SCHEME") ?: "memfd:", getpid());
	ASSERT_EQ(0, shmbell_join(address, &config, &self->group));
	ASSERT_EQ(0, pipe2(self->input, O_CLOEXEC));
	ASSERT_EQ(0, pipe2(self->output, O_CLOEXEC));
	self->pid = fork();
	if (!self->pid) {
		dup2(self->input[0], STDIN_FILENO);
		dup2(self->output[1], STDOUT_FILENO);
		execl("/bin/sh", "sh", "-c", "exec \"${O:?}/shmbell\" \"$@\" 2>&1", "sh",
		      variant->victim == STREAM_SENDER ? "send" : "recv", address, NULL);
		_exit(127);
	}
	ASSERT_GT(self->pid, 0);
	close(self->output[1]);
}

FIXTURE_TEARDOWN(partner)
{
	shmbell_leave(self->group);
}

TEST_F(partner, cuts_the_stream)
{
	const uint64_t hello = htole64(RING_BYTES), message[2] = { htole64(variant->value) };
	char said[256] = "";
	int how;

	ASSERT_EQ(0, shmbell_send(self->group, variant->victim, STREAM_HELLO, &hello, sizeof(hello),
				  PATIENCE_NS));
	ASSERT_EQ(0, shmbell_send(self->group, variant->victim, variant->tag, message,
				  variant->bytes, PATIENCE_NS));
	ASSERT_GT(read(self->output[0], said, sizeof(said) - 1), 0);
	ASSERT_NE(NULL, strstr(said, "the stream was cut after 0 B"));
	ASSERT_NE(NULL, strstr(said, "sent nonsense"));
	ASSERT_EQ(self->pid, waitpid(self->pid, &how, 0));
	ASSERT_EQ(W_EXITCODE(EXIT_FAILURE, 0), how);
}

TEST_HARNESS_MAIN
