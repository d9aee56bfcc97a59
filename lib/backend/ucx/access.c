// SPDX-License-Identifier: MIT
/*
 * Put and get, as packets that the memory's owner serves whenever it polls. UCX's own remote access
 * is emulated where failures are handled, and aborts an owner whose answer finds the peer gone.
 *
 * The owner answers in order, so an answer needs no id: it belongs to the oldest piece.
 */
#include "backend/ucx/ucx.h"

#include <string.h>

#include "base/error.h"

#define PIECE_BYTES (256 * KIB) /* at most: of one request, and of a put between two passes */

struct access {
	struct waiter waiter;
	shmbell_peer peer;
	const char *source; /* a put's */
	char *target; /* a get's */
	uint64_t offset;
	size_t bytes, issued;
	unsigned int awaited; /* pieces */
};

static struct piece *pieces_first(struct pieces *pieces)
{
	return pieces->count ? &pieces->at[pieces->first] : NULL;
}

static void pieces_add(struct pieces *pieces, struct piece piece)
{
	pieces->at[(pieces->first + pieces->count++) % PIECES] = piece;
}

/* Count @bytes of the first piece as done. Whether that was all of it. */
static bool pieces_advance(struct pieces *pieces, size_t bytes)
{
	struct piece *piece = &pieces->at[pieces->first];

	piece->offset += bytes;
	piece->bytes -= bytes;
	if (piece->bytes)
		return false;
	pieces->first = (pieces->first + 1) % PIECES;
	pieces->count--;
	return true;
}

static bool in_memory(const struct ucx *ucx, uint64_t offset, uint64_t bytes)
{
	return ucx->memory && offset <= ucx->sizes.memory_bytes &&
	       bytes <= ucx->sizes.memory_bytes - offset;
}

static bool owe(struct ucx *ucx, struct link *link, uint64_t offset, uint64_t bytes)
{
	if (link->session.owed.count == PIECES || !in_memory(ucx, offset, bytes))
		return false;
	pieces_add(&link->session.owed, (struct piece){ .offset = offset, .bytes = bytes });
	rankset_add(&ucx->untended, link->rank);
	return true;
}

static bool take_put(struct ucx *ucx, uint64_t offset, const void *data, size_t bytes)
{
	if (!bytes || !in_memory(ucx, offset, bytes))
		return false;
	memcpy((char *)ucx->memory + offset, data, bytes);
	return true;
}

static bool take_answer(struct pieces *awaited, const void *data, size_t bytes)
{
	const struct piece *piece = pieces_first(awaited);
	struct access *access;

	if (!piece || bytes > piece->bytes)
		return false;
	access = piece->access;
	if (access && bytes)
		memcpy(access->target + (piece->offset - access->offset), data, bytes);
	if (pieces_advance(awaited, bytes) && access)
		access->awaited--;
	return true;
}

void ucx_access_arrive(struct ucx *ucx, struct link *link, const struct envelope *envelope,
		       const void *data, size_t bytes)
{
	uint64_t offset = envelope->packet.value;
	bool fits;

	if (envelope->packet.kind == PACKET_ANSWER)
		fits = take_answer(&link->session.awaited, data, bytes);
	else if (envelope->packet.kind == PACKET_GET)
		fits = owe(ucx, link, offset, envelope->bytes);
	else
		fits = take_put(ucx, offset, data, bytes) &&
		       (envelope->packet.kind == PACKET_PUT || owe(ucx, link, offset, 0));
	if (!fits)
		link_break(ucx, link, "a packet does not fit the memory, or answers nothing");
}

void ucx_access_answer(struct ucx *ucx, struct link *link)
{
	const struct piece *piece;

	while ((piece = pieces_first(&link->session.owed)) && link_clear(ucx, link)) {
		size_t bytes = min_u64(piece->bytes, link->channel.part);
		struct packet packet = { .kind = PACKET_ANSWER };

		if (packet_send(ucx, link, &packet, sizeof(packet),
				(char *)ucx->memory + piece->offset, bytes)) {
			link_break(ucx, link, "there is no memory for a packet");
			link->session.owed.count = 0;
			return;
		}
		pieces_advance(&link->session.owed, bytes);
		link->out.overtaken = true;
		ucx_send_room(ucx, link);
	}
}

static void await_answer(struct link *link, struct access *access, uint64_t offset, size_t bytes)
{
	pieces_add(&link->session.awaited, (struct piece){ access, offset, bytes });
	access->awaited++;
}

/* These two send one packet. -EAGAIN: it has to wait. */
static int issue_put(struct ucx *ucx, struct link *link, struct access *access)
{
	size_t left = access->bytes - access->issued, bytes = min_u64(left, link->channel.part);
	struct packet packet = { .kind = bytes < left ? PACKET_PUT : PACKET_PUT_LAST,
				 .value = access->offset + access->issued };

	if (!link_clear(ucx, link))
		return -EAGAIN;
	if (packet_send(ucx, link, &packet, sizeof(packet), access->source + access->issued, bytes))
		return -ENOMEM;
	access->issued += bytes;
	link->out.overtaken = true;
	if (bytes == left)
		await_answer(link, access, packet.value, 0);
	return 0;
}

static int issue_get(struct ucx *ucx, struct link *link, struct access *access)
{
	struct envelope envelope = {
		.packet = { .kind = PACKET_GET, .value = access->offset + access->issued },
		.bytes = min_u64(access->bytes - access->issued, PIECE_BYTES),
	};

	if (packet_send(ucx, link, &envelope.packet, sizeof(envelope), NULL, 0))
		return -ENOMEM;
	access->issued += envelope.bytes;
	await_answer(link, access, envelope.packet.value, envelope.bytes);
	return 0;
}

/* A rank that was never held has not ended, though its first generation has not begun. */
static int peer_ended(const struct ucx *ucx, shmbell_peer peer)
{
	return ucx_holder(ucx, peer_rank(peer))->word ?
		       ends_resolve(&ucx->group.match.ends, &peer) :
		       0;
}

static int check_access(struct ucx *ucx, struct waiter *waiter)
{
	struct access *access = container_of(waiter, struct access, waiter);
	struct link *link = &ucx->links[peer_rank(access->peer)];
	size_t before = access->issued;
	int ret;

	if (access->issued == access->bytes && !access->awaited)
		return 0;
	ret = peer_ended(ucx, access->peer);
	if (!ret && rankset_has(&ucx->group.match.broken, link->rank))
		ret = -EPROTO;
	while (!ret && link->session.peer && link->session.awaited.count < PIECES &&
	       access->issued < access->bytes && access->issued - before < PIECE_BYTES)
		ret = access->target ? issue_get(ucx, link, access) : issue_put(ucx, link, access);
	waiter->busy = access->issued != before;
	return ret && ret != -EAGAIN ? ret : -EINPROGRESS;
}

static int check_held(struct ucx *ucx, struct waiter *waiter)
{
	shmbell_peer peer = container_of(waiter, struct access, waiter)->peer;

	return ucx_holder(ucx, peer_rank(peer))->word ? peer_ended(ucx, peer) : -EINPROGRESS;
}

static int transfer(struct ucx *ucx, struct access *access, int64_t timeout_ns)
{
	struct pieces *awaited = &ucx->links[peer_rank(access->peer)].session.awaited;
	int ret;

	access->waiter.check = access->bytes ? check_access : check_held;
	ucx->accessors++;
	ret = ucx_wait(ucx, &access->waiter, timeout_ns);
	ucx->accessors--;
	for (size_t i = 0; i < PIECES; i++)
		if (awaited->at[i].access == access)
			awaited->at[i].access = NULL;
	return ret;
}

static int run(struct shmbell_group *group, const char *call, struct access *access,
	       int64_t timeout_ns)
{
	struct ucx *ucx = to_ucx(group);
	int ret = ends_resolve(&group->match.ends, &access->peer), rank = peer_rank(access->peer);

	activity_about(&access->waiter.subject, access->target ? ACTIVITY_RECV : ACTIVITY_SEND,
		       rank, 0);
	if (!ret && rank != group->rank) {
		ret = transfer(ucx, access, timeout_ns);
	} else if (!ret && access->bytes) {
		char *own = (char *)ucx->memory + access->offset;

		group_unlock(group);
		memmove(access->target ?: own, access->source ?: own, access->bytes);
		group_lock(group);
	}
	if (ret == -ENOMEM)
		return fail(ENOMEM, "%s on %s: out of memory", call, group->address);
	if (ret == -EAGAIN || ret == -ETIMEDOUT || ret == -ECANCELED)
		return group_wait_failed(group, call, ret, timeout_ns, group_label(group, rank));
	return ret ? group_peer_failed(group, call, ret, access->peer) : 0;
}

int ucx_put(struct shmbell_group *group, shmbell_peer to, uint64_t offset, const void *data,
	    size_t bytes, int64_t timeout_ns)
{
	struct access access = { .peer = to, .source = data, .offset = offset, .bytes = bytes };

	return run(group, "put", &access, timeout_ns);
}

int ucx_get(struct shmbell_group *group, shmbell_peer from, uint64_t offset, void *data,
	    size_t bytes, int64_t timeout_ns)
{
	struct access access = { .peer = from, .target = data, .offset = offset, .bytes = bytes };

	return run(group, "get", &access, timeout_ns);
}
