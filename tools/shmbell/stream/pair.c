// SPDX-License-Identifier: MIT
/* How a stream's two ends find each other. */
#include <errno.h>
#include <poll.h>
#include <sys/param.h>

#include "stream.h"

/* How long an end that is there may take to leave a finished stream, or to answer a greeting. */
#define PATIENCE_NS NS_PER_S
#define RETRY_MS 5

/* The end that comes first chooses the ring's size. */
static int attach_or_create(struct stream *stream, uint64_t ring_bytes)
{
	const struct shmbell_config attach = {
		.size = sizeof(attach),
		.flags = SHMBELL_ONE_THREAD | SHMBELL_ATTACH,
		.rank = stream->rank,
	};
	const struct shmbell_config create = {
		.size = sizeof(create),
		.flags = SHMBELL_ONE_THREAD | SHMBELL_EXCLUSIVE,
		.rank = stream->rank,
		.ranks = STREAM_RANKS,
		.common_bytes = ring_bytes,
	};
	int error = shmbell_join(stream->address, &attach, &stream->group);

	return error == -ENOENT ? shmbell_join(stream->address, &create, &stream->group) : error;
}

static CLI_NORETURN void fail_foreign(struct stream *stream)
{
	stream_fail(stream, "%s is in use by a group that is not a stream", stream->address);
}

static void join(struct stream *stream, uint64_t ring_bytes)
{
	int64_t deadline_ns = cli_deadline(PATIENCE_NS);
	uint64_t features;
	int error;

	while ((error = attach_or_create(stream, ring_bytes))) {
		stream->group = NULL;
		if (error == -EBUSY && cli_now_ns() >= deadline_ns)
			stream_fail(stream, "there is a %s already: %s", stream_role(stream->rank),
				    shmbell_last_error());
		if (error == -EBUSY)
			poll(NULL, 0, RETRY_MS);
		else if (error != -EEXIST)
			stream_fail(stream, "%s", shmbell_last_error());
	}
	stream->ring = shmbell_memory(stream->group, SHMBELL_COMMON, &stream->ring_bytes);
	if (stream->ring && shmbell_ranks(stream->group) == STREAM_RANKS)
		return;
	if (!shmbell_features(stream->group, &features) && !(features & SHMBELL_FEATURE_NAMES))
		stream_fail(stream,
			    "a stream needs %s served or formatted with '-n 2 --common SIZE'",
			    stream->address);
	fail_foreign(stream);
}

static struct shmbell_peer_info look_at(struct stream *stream, shmbell_peer peer)
{
	struct shmbell_peer_info info;

	if (shmbell_peer_inspect(stream->group, peer, &info))
		stream_fail(stream, "%s", shmbell_last_error());
	return info;
}

/* Offer to be @peer's partner, once. If it has ended meanwhile, a receive will say so. */
static void greet(struct stream *stream, shmbell_peer peer)
{
	int error;

	if (peer == stream->partner)
		return;
	error = stream_tell(stream, peer, STREAM_HELLO, stream->ring_bytes);
	if (error && error != -EPIPE && error != -ECONNRESET)
		stream_fail(stream, "%s", shmbell_last_error());
	stream->partner = peer;
}

static bool accept_greeting(struct stream *stream)
{
	struct shmbell_status status;
	uint64_t ring_bytes;
	int error;

	/* The death of one that never greeted us is no concern of ours. */
	do {
		error = stream_hear(stream, SHMBELL_ANY_RANK, &ring_bytes, &status);
	} while (error == -ECONNRESET);
	if (error == -EAGAIN)
		return false;
	if (error && error != -EMSGSIZE)
		stream_fail(stream, "%s", shmbell_last_error());
	if (error || status.tag != STREAM_HELLO || ring_bytes != stream->ring_bytes)
		fail_foreign(stream);
	greet(stream, status.peer);
	stream->partner_pid = look_at(stream, status.peer).pid;
	return true;
}

/*
 * The other rank's holder may still belong to the previous stream. It then ignores our greeting,
 * and we greet its successor. Neither end touches the ring before it has been greeted, and by then
 * both predecessors are gone.
 */
void stream_pair(struct stream *stream, uint64_t ring_bytes, int64_t timeout_ns)
{
	enum stream_rank other = !stream->rank;
	int64_t deadline_ns = cli_deadline(timeout_ns);

	join(stream, ring_bytes);
	stream->partner = SHMBELL_ANY_RANK;
	for (;;) {
		struct shmbell_peer_info holder = look_at(stream, other);

		if (accept_greeting(stream))
			return;
		if (holder.state == SHMBELL_PEER_HELD && holder.peer != stream->partner) {
			greet(stream, holder.peer);
			deadline_ns = MAX(deadline_ns, cli_deadline(PATIENCE_NS));
		}
		if (cli_now_ns() >= deadline_ns)
			stream_fail(stream, "no %s came to %s within %s", stream_role(other),
				    stream->address, cli_format_time((double)timeout_ns).text);
		meter_show_waiting(&stream->meter, stream_role(other));
		stream_sleep(stream, -1, 0, deadline_ns);
	}
}
