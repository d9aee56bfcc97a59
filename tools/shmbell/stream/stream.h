/* SPDX-License-Identifier: MIT */
/* One end of a stream. */
#ifndef SHMBELL_STREAM_H
#define SHMBELL_STREAM_H

#include <stdbool.h>

#include "../cli.h"
#include "meter.h"
#include "protocol.h"

struct stream {
	char address[SHMBELL_ADDRESS_BYTES];
	enum stream_rank rank;
	struct shmbell_group *group;
	char *ring;
	size_t ring_bytes;
	shmbell_peer partner;
	int partner_pid;
	struct meter meter;

	uint64_t position, told_position, partner_position;
	bool ended, told_end, partner_ended;
};

static inline const char *stream_role(enum stream_rank rank)
{
	return rank == STREAM_SENDER ? "sender" : "receiver";
}

/* The functions exit with a message on any failure. */

/* pair.c: join, creating a ring of @ring_bytes if need be, and agree on a partner. */
void stream_pair(struct stream *stream, uint64_t ring_bytes, int64_t timeout_ns);

/* carry.c: move the bytes, until the receiver has written them all. */
void stream_carry(struct stream *stream);

/* link.c */

/* Leave the group and exit with a message. */
__attribute__((format(printf, 2, 3))) CLI_NORETURN void stream_fail(struct stream *stream,
								    const char *format, ...);

/* These two never wait, and return the library's result. A wrong length gives -EMSGSIZE. */
int stream_tell(struct stream *stream, shmbell_peer to, enum stream_tag tag, uint64_t value);
int stream_hear(struct stream *stream, shmbell_peer from, uint64_t *value,
		struct shmbell_status *status);

/* Sleep until the group has news, @fd (unless -1) has @events, or @deadline. True for @fd. */
bool stream_sleep(struct stream *stream, int fd, short events, int64_t deadline_ns);

#endif /* SHMBELL_STREAM_H */
