// SPDX-License-Identifier: MIT
/*
 * Put, get and atomics, as packets that the memory's owner serves whenever it polls. UCX's own remote
 * access is emulated where failures are handled, and aborts an owner whose answer finds the peer gone.
 *
 * The owner answers in order, so an answer needs no id: it belongs to the oldest piece. It serves
 * in order too, so the answer to a signal stands for the put before it.
 */
#include "transport/ucx/ucx.h"

#include <string.h>

#define PIECE_BYTES (256 * KIB) /* at most: of one request, and of a put between two passes */

struct accessor {
	struct waiter waiter;
	struct ucx *ucx;
	shmbell_peer peer;
	struct access *access;
	size_t issued; /* bytes */
	bool atomic_due; /* it has one, which is not issued yet */
	bool only_tries;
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

/* The lock orders these writes with a waiter's look at its word, and with awaited_add(). */
static bool take_put(struct ucx *ucx, uint64_t offset, const void *data, size_t bytes)
{
	if (!bytes || !in_memory(ucx, offset, bytes))
		return false;
	put_apply(ucx->memory, offset, data, bytes);
	if (awaited_overlaps(ucx->awaited, offset, bytes))
		endpoint_event(ucx->ep);
	return true;
}

static bool take_atomic(struct ucx *ucx, struct link *link, uint64_t offset, const void *data,
			size_t bytes)
{
	struct piece answer = { .bytes = WORD_BYTES, .atomic = true };
	struct wire_atomic asked;

	if (bytes != sizeof(asked) || offset % WORD_BYTES || !in_memory(ucx, offset, WORD_BYTES) ||
	    link->session.owed.count == PIECES)
		return false;
	memcpy(&asked, data, sizeof(asked));
	if (asked.kind < ATOMIC_ADD || asked.kind > ATOMIC_COMPARE_SWAP)
		return false;
	answer.old = atomic_apply(
		&(struct atomic){ asked.kind, offset, asked.value, asked.expected }, ucx->memory);
	pieces_add(&link->session.owed, answer);
	rankset_add(&ucx->untended, link->rank);
	endpoint_event(ucx->ep);
	return true;
}

/* Where the next bytes of the answer to @piece belong. */
static char *destination(struct access *access, const struct piece *piece)
{
	if (piece->atomic)
		return (char *)&access->old + piece->offset;
	return (char *)access->target + (piece->offset - access->offset);
}

static bool take_answer(struct pieces *awaited, const void *data, size_t bytes)
{
	const struct piece *piece = pieces_first(awaited);
	struct accessor *accessor;

	if (!piece || bytes > piece->bytes)
		return false;
	accessor = piece->accessor;
	if (accessor && bytes)
		memcpy(destination(accessor->access, piece), data, bytes);
	if (pieces_advance(awaited, bytes) && accessor)
		accessor->awaited--;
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
	else if (envelope->wire.kind == WIRE_ATOMIC)
		fits = take_atomic(ucx, link, offset, data, bytes);
	else
		fits = take_put(ucx, offset, data, bytes) &&
		       (envelope->wire.kind == WIRE_PUT || owe(ucx, link, offset, 0));
	if (!fits)
		endpoint_break(ucx->ep, link->rank,
			       "a packet does not fit the memory, or answers nothing");
}

/* An owner may leave as soon as it sees a signal. Short answers then queue ahead of its bye. */
static bool may_answer(const struct ucx *ucx, const struct link *link, const struct piece *piece)
{
	return link_clear(ucx, link) ||
	       (ucx->leaving && !link->session.said_bye && piece->bytes <= WORD_BYTES);
}

void access_answer(struct ucx *ucx, struct link *link)
{
	const struct piece *piece;

	while ((piece = pieces_first(&link->session.owed)) && may_answer(ucx, link, piece)) {
		const char *from = piece->atomic ? (const void *)&piece->old : ucx->memory;
		size_t bytes = min_u64(piece->bytes, link->channel.part);
		struct wire wire = { .kind = WIRE_ANSWER };

		if (link_send(ucx, link, &wire, from + piece->offset, bytes)) {
			endpoint_break(ucx->ep, link->rank, "there is no memory for a packet");
			link->session.owed.count = 0;
			return;
		}
		pieces_advance(&link->session.owed, bytes);
		link->out.overtaken = true;
		endpoint_credit(ucx->ep, link->rank);
	}
}

static void await_answer(struct link *link, struct accessor *accessor, struct piece piece)
{
	piece.accessor = accessor;
	pieces_add(&link->session.awaited, piece);
	accessor->awaited++;
}

/* These three send one packet. -EAGAIN: it has to wait. */
static int issue_put(struct ucx *ucx, struct link *link, struct accessor *accessor)
{
	const struct access *access = accessor->access;
	size_t left = access->bytes - accessor->issued, bytes = min_u64(left, link->channel.part);
	bool last = bytes == left && !accessor->atomic_due;
	struct wire wire = { .kind = last ? WIRE_PUT_LAST : WIRE_PUT,
			     .value = access->offset + accessor->issued };

	if (!link_clear(ucx, link))
		return -EAGAIN;
	if (link_send(ucx, link, &wire, (const char *)access->source + accessor->issued, bytes))
		return -ENOMEM;
	accessor->issued += bytes;
	link->out.overtaken = true;
	if (last)
		await_answer(link, accessor, (struct piece){ .offset = wire.value });
	return 0;
}

static int issue_get(struct ucx *ucx, struct link *link, struct accessor *accessor)
{
	const struct access *access = accessor->access;
	struct wire_envelope envelope = {
		.wire = { .kind = WIRE_GET, .value = access->offset + accessor->issued },
		.bytes = min_u64(access->bytes - accessor->issued, PIECE_BYTES),
	};

	if (link_send(ucx, link, &envelope.wire, NULL, 0))
		return -ENOMEM;
	accessor->issued += envelope.bytes;
	await_answer(link, accessor,
		     (struct piece){ .offset = envelope.wire.value, .bytes = envelope.bytes });
	return 0;
}

static int issue_atomic(struct ucx *ucx, struct link *link, struct accessor *accessor)
{
	const struct atomic *atomic = &accessor->access->atomic;
	struct wire_atomic asked = { atomic->value, atomic->expected, atomic->kind, 0 };
	struct wire wire = { .kind = WIRE_ATOMIC, .value = atomic->offset };

	if (link_send(ucx, link, &wire, &asked, sizeof(asked)))
		return -ENOMEM;
	accessor->atomic_due = false;
	await_answer(link, accessor, (struct piece){ .bytes = WORD_BYTES, .atomic = true });
	ucx->ep->work++;
	return 0;
}

static int issue(struct ucx *ucx, struct link *link, struct accessor *accessor)
{
	if (accessor->issued == accessor->access->bytes)
		return issue_atomic(ucx, link, accessor);
	if (accessor->access->target)
		return issue_get(ucx, link, accessor);
	return issue_put(ucx, link, accessor);
}

static bool all_issued(const struct accessor *accessor)
{
	return accessor->issued == accessor->access->bytes && !accessor->atomic_due;
}

static int check_access(struct endpoint *ep, struct waiter *waiter)
{
	struct accessor *accessor = container_of(waiter, struct accessor, waiter);
	struct ucx *ucx = accessor->ucx;
	struct link *link = &ucx->links[peer_rank(accessor->peer)];
	size_t before = accessor->issued;
	int ret;

	if (ep->peers[link->rank].transport != &ucx->transport && !before &&
	    !peer_ended(ucx, accessor->peer))
		return -EXDEV;
	if (!accessor->access->bytes && !accessor->access->atomic.kind)
		return endpoint_holder(ep, link->rank) ? peer_ended(ucx, accessor->peer) :
							 -EINPROGRESS;
	if (all_issued(accessor) && !accessor->awaited)
		return 0;
	ret = peer_ended(ucx, accessor->peer);
	if (!ret && rankset_has(&ucx->ep->broken, link->rank))
		ret = -EPROTO;
	/* The answer cannot come in time, and a caller that tried again would add twice. */
	if (accessor->only_tries && accessor->atomic_due)
		return ret ?: -EINPROGRESS;
	connect_unprompted(ucx, link);
	while (!ret && link->session.peer && link->session.awaited.count < PIECES &&
	       !all_issued(accessor) && accessor->issued - before < PIECE_BYTES)
		ret = issue(ucx, link, accessor);
	ep->work += accessor->issued != before;
	return ret && ret != -EAGAIN ? ret : -EINPROGRESS;
}

int ucx_access(struct transport *t, shmbell_peer peer, struct access *access, int64_t timeout_ns)
{
	struct ucx *ucx = to_ucx(t);
	struct pieces *awaited = &ucx->links[peer_rank(peer)].session.awaited;
	struct accessor accessor = {
		.waiter = { .check = check_access, .due = true },
		.ucx = ucx,
		.peer = peer,
		.access = access,
		.atomic_due = access->atomic.kind != ATOMIC_NONE,
		.only_tries = !timeout_ns,
	};
	int ret;

	activity_about(&accessor.waiter.subject, access->target ? ACTIVITY_RECV : ACTIVITY_SEND,
		       peer_rank(peer), 0);
	ucx->accessors++;
	ret = endpoint_wait(ucx->ep, &accessor.waiter, timeout_ns);
	ucx->accessors--;
	for (size_t i = 0; i < PIECES; i++)
		if (awaited->at[i].accessor == &accessor)
			awaited->at[i].accessor = NULL;
	return ret;
}
