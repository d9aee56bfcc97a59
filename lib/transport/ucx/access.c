// SPDX-License-Identifier: MIT
/*
 * Put and get, as packets that the memory's owner serves whenever it polls. UCX's own remote access
 * is emulated where failures are handled, and aborts an owner whose answer finds the peer gone.
 *
 * The owner answers in order, so an answer needs no id: it belongs to the oldest piece.
 */
#include "transport/ucx/ucx.h"

#include <string.h>

#define PIECE_BYTES (256 * KIB) /* at most: of one request, and of a put between two passes */

struct access {
	struct waiter waiter;
	struct ucx *ucx;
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
	return ucx->memory && offset <= ucx->roster.sizes.memory_bytes &&
	       bytes <= ucx->roster.sizes.memory_bytes - offset;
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

void access_arrive(struct ucx *ucx, struct link *link, const struct wire_envelope *envelope,
		   const void *data, size_t bytes)
{
	uint64_t offset = envelope->wire.value;
	bool fits;

	if (envelope->wire.kind == WIRE_ANSWER)
		fits = take_answer(&link->session.awaited, data, bytes);
	else if (envelope->wire.kind == WIRE_GET)
		fits = owe(ucx, link, offset, envelope->bytes);
	else
		fits = take_put(ucx, offset, data, bytes) &&
		       (envelope->wire.kind == WIRE_PUT || owe(ucx, link, offset, 0));
	if (!fits)
		endpoint_break(ucx->ep, link->rank,
			       "a packet does not fit the memory, or answers nothing");
}

void access_answer(struct ucx *ucx, struct link *link)
{
	const struct piece *piece;

	while ((piece = pieces_first(&link->session.owed)) && link_clear(ucx, link)) {
		size_t bytes = min_u64(piece->bytes, link->channel.part);
		struct wire wire = { .kind = WIRE_ANSWER };

		if (link_send(ucx, link, &wire, (char *)ucx->memory + piece->offset, bytes)) {
			endpoint_break(ucx->ep, link->rank, "there is no memory for a packet");
			link->session.owed.count = 0;
			return;
		}
		pieces_advance(&link->session.owed, bytes);
		link->out.overtaken = true;
		endpoint_credit(ucx->ep, link->rank);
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
	struct wire wire = { .kind = bytes < left ? WIRE_PUT : WIRE_PUT_LAST,
			     .value = access->offset + access->issued };

	if (!link_clear(ucx, link))
		return -EAGAIN;
	if (link_send(ucx, link, &wire, access->source + access->issued, bytes))
		return -ENOMEM;
	access->issued += bytes;
	link->out.overtaken = true;
	if (bytes == left)
		await_answer(link, access, wire.value, 0);
	return 0;
}

static int issue_get(struct ucx *ucx, struct link *link, struct access *access)
{
	struct wire_envelope envelope = {
		.wire = { .kind = WIRE_GET, .value = access->offset + access->issued },
		.bytes = min_u64(access->bytes - access->issued, PIECE_BYTES),
	};

	if (link_send(ucx, link, &envelope.wire, NULL, 0))
		return -ENOMEM;
	access->issued += envelope.bytes;
	await_answer(link, access, envelope.wire.value, envelope.bytes);
	return 0;
}

static int check_access(struct endpoint *ep, struct waiter *waiter)
{
	struct access *access = container_of(waiter, struct access, waiter);
	struct ucx *ucx = access->ucx;
	struct link *link = &ucx->links[peer_rank(access->peer)];
	size_t before = access->issued;
	int ret;

	if (!access->bytes)
		return endpoint_holder(ep, link->rank) ? peer_ended(ucx, access->peer) :
							 -EINPROGRESS;
	if (access->issued == access->bytes && !access->awaited)
		return 0;
	ret = peer_ended(ucx, access->peer);
	if (!ret && rankset_has(&ucx->ep->broken, link->rank))
		ret = -EPROTO;
	while (!ret && link->session.peer && link->session.awaited.count < PIECES &&
	       access->issued < access->bytes && access->issued - before < PIECE_BYTES)
		ret = access->target ? issue_get(ucx, link, access) : issue_put(ucx, link, access);
	ep->work += access->issued != before;
	return ret && ret != -EAGAIN ? ret : -EINPROGRESS;
}

int ucx_access(struct transport *t, shmbell_peer peer, uint64_t offset, const void *source,
	       void *target, size_t bytes, int64_t timeout_ns)
{
	struct ucx *ucx = to_ucx(t);
	struct pieces *awaited = &ucx->links[peer_rank(peer)].session.awaited;
	struct access access = {
		.waiter = { .check = check_access, .due = true },
		.ucx = ucx,
		.peer = peer,
		.source = source,
		.target = target,
		.offset = offset,
		.bytes = bytes,
	};
	int ret;

	activity_about(&access.waiter.subject, target ? ACTIVITY_RECV : ACTIVITY_SEND,
		       peer_rank(peer), 0);
	ucx->accessors++;
	ret = endpoint_wait(ucx->ep, &access.waiter, timeout_ns);
	ucx->accessors--;
	for (size_t i = 0; i < PIECES; i++)
		if (awaited->at[i].access == &access)
			awaited->at[i].access = NULL;
	return ret;
}
