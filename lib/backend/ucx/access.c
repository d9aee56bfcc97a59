// SPDX-License-Identifier: MIT
/*
 * Put and get, by UCX's remote access. That cannot be cancelled, so the data goes through pieces of
 * our own memory, which a call that gives up can leave behind.
 */
#include "backend/ucx/ucx.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define PIECE_BYTES (256 * KIB)
#define PIECES_UNDER_WAY 8

struct piece {
	struct list node;
	struct link *link;
	void *request;
	size_t at, bytes; /* within the caller's buffer */
	char data[];
};

struct access {
	struct waiter waiter;
	struct list pieces; /* those that UCX has */
	unsigned int count;
	shmbell_peer peer;
	const char *source; /* a put's */
	char *target; /* a get's */
	uint64_t offset;
	size_t bytes, issued;
	bool needs_flush;
	bool failed; /* so the link has, and the rank's end or the timeout will follow */
};

static bool piece_over(struct ucx *ucx, struct piece *piece, ucx_status *status)
{
	const struct ucp_table *ucp = ucx->transport.ucp;

	if (!piece->request || ucx_failed(piece->request)) {
		*status = ucx_status_of(piece->request);
	} else {
		*status = ucp->ucp_request_check_status(piece->request);
		if (*status == UCX_INPROGRESS)
			return false;
		ucp->ucp_request_free(piece->request);
	}
	piece->link->accesses--;
	/* The latest is used first, while it is in the cache. */
	list_move_tail(&piece->node, &ucx->spare_pieces);
	return true;
}

void ucx_access_sweep(struct ucx *ucx)
{
	struct piece *piece, *next;
	ucx_status status;

	list_for_each_entry_safe(piece, next, &ucx->abandoned_pieces, node)
		piece_over(ucx, piece, &status);
}

/* Call before the worker goes, and destroy after. */
void ucx_access_forget(struct ucx *ucx)
{
	struct piece *piece;

	ucx_access_sweep(ucx);
	list_for_each_entry(piece, &ucx->abandoned_pieces, node)
		ucx->transport.ucp->ucp_request_free(piece->request);
}

void ucx_access_destroy(struct ucx *ucx)
{
	struct list *lists[] = { &ucx->spare_pieces, &ucx->abandoned_pieces };
	struct piece *piece, *next;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_for_each_entry_safe(piece, next, lists[i], node)
			free(piece);
}

static void collect(struct ucx *ucx, struct access *access)
{
	struct piece *piece, *next;
	ucx_status status;

	list_for_each_entry_safe(piece, next, &access->pieces, node) {
		if (!piece_over(ucx, piece, &status))
			continue;
		access->count--;
		access->failed |= status != 0;
		if (access->target && !status)
			memcpy(access->target + piece->at, piece->data, piece->bytes);
	}
}

/* Give UCX the next piece, or after a put's last one the flush that tells when all have arrived. */
static int issue(struct ucx *ucx, struct link *link, struct access *access)
{
	static const struct ucx_op_params params;
	struct piece *piece = list_last(&ucx->spare_pieces, struct piece, node);
	uint64_t address = link->session.record->memory + access->offset + access->issued;
	const struct ucp_table *ucp = ucx->transport.ucp;
	struct ucp_ep *ep = link->channel.ep;

	if (piece)
		list_del(&piece->node);
	else
		piece = malloc(sizeof(*piece) + PIECE_BYTES);
	if (!piece)
		return -ENOMEM;
	list_add_tail(&piece->node, &access->pieces);
	piece->link = link;
	piece->at = access->issued;
	piece->bytes = min_u64(PIECE_BYTES, access->bytes - access->issued);
	access->issued += piece->bytes;
	access->count++;
	link->accesses++;

	if (!piece->bytes) {
		access->needs_flush = false;
		piece->request = ucp->ucp_ep_flush_nbx(ep, &params);
	} else if (access->target) {
		piece->request = ucp->ucp_get_nbx(ep, piece->data, piece->bytes, address,
						  link->session.key, &params);
	} else {
		memcpy(piece->data, access->source + piece->at, piece->bytes);
		piece->request = ucp->ucp_put_nbx(ep, piece->data, piece->bytes, address,
						  link->session.key, &params);
	}
	return 0;
}

/* What an earlier call left behind must not overtake this one. */
static bool has_abandoned(const struct ucx *ucx, const struct link *link)
{
	const struct piece *piece;

	list_for_each_entry(piece, &ucx->abandoned_pieces, node)
		if (piece->link == link)
			return true;
	return false;
}

static int unpack_key(struct ucx *ucx, struct link *link)
{
	const struct record *record = link->session.record;
	struct ucp_rkey *key;

	if (link->session.key)
		return 0;
	if (ucx->transport.ucp->ucp_ep_rkey_unpack(link->channel.ep,
						   record->data + record->address_bytes, &key))
		return -EIO;
	link->session.key = key;
	return 0;
}

static bool has_more(const struct access *access)
{
	return access->issued < access->bytes || access->needs_flush;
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
	int ret;

	collect(ucx, access);
	if (!access->failed && !access->count && !has_more(access))
		return 0;
	ret = peer_ended(ucx, access->peer);
	waiter->busy = false;
	if (ret || access->failed || !has_more(access) || access->count == PIECES_UNDER_WAY ||
	    !link->session.known || !link->channel.ep || link->channel.failure ||
	    (!access->issued && has_abandoned(ucx, link)))
		return ret ?: -EINPROGRESS;
	waiter->busy = true;
	ret = unpack_key(ucx, link) ?: issue(ucx, link, access);
	if (!ret && access->issued == access->bytes && access->needs_flush &&
	    access->count < PIECES_UNDER_WAY)
		ret = issue(ucx, link, access);
	return ret ?: -EINPROGRESS;
}

static int check_held(struct ucx *ucx, struct waiter *waiter)
{
	shmbell_peer peer = container_of(waiter, struct access, waiter)->peer;

	return ucx_holder(ucx, peer_rank(peer))->word ? peer_ended(ucx, peer) : -EINPROGRESS;
}

static int transfer(struct ucx *ucx, struct access *access, int64_t timeout_ns)
{
	struct piece *piece, *next;
	int ret;

	access->waiter.check = access->bytes ? check_access : check_held;
	list_init(&access->pieces);
	ucx->accessors++;
	ret = ucx_wait(ucx, &access->waiter, timeout_ns);
	ucx->accessors--;
	/* Only a flush tells that a put's pieces can land no more. */
	if (access->issued && access->needs_flush && ret != -ENOMEM) {
		struct link *link = &ucx->links[peer_rank(access->peer)];

		access->bytes = access->issued;
		if (link->session.peer == access->peer && link->channel.ep)
			issue(ucx, link, access);
	}
	list_for_each_entry_safe(piece, next, &access->pieces, node)
		list_move_tail(&piece->node, &ucx->abandoned_pieces);
	if (ret) {
		ucx_access_sweep(ucx);
		watch_nudge(ucx);
	}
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
	if (ret == -EIO)
		return fail(EIO, "%s on %s: UCX cannot use the key to the memory of %s", call,
			    group->address, group_label(group, rank));
	if (ret == -EAGAIN || ret == -ETIMEDOUT || ret == -ECANCELED)
		return group_wait_failed(group, call, ret, timeout_ns, group_label(group, rank));
	return ret ? group_peer_failed(group, call, ret, access->peer) : 0;
}

int ucx_put(struct shmbell_group *group, shmbell_peer to, uint64_t offset, const void *data,
	    size_t bytes, int64_t timeout_ns)
{
	struct access access = {
		.peer = to, .source = data, .offset = offset, .bytes = bytes, .needs_flush = true
	};

	return run(group, "put", &access, timeout_ns);
}

int ucx_get(struct shmbell_group *group, shmbell_peer from, uint64_t offset, void *data,
	    size_t bytes, int64_t timeout_ns)
{
	struct access access = { .peer = from, .target = data, .offset = offset, .bytes = bytes };

	return run(group, "get", &access, timeout_ns);
}
