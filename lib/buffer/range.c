// SPDX-License-Identifier: MIT
#include "buffer/range.h"

#include "base/error.h"
#include "buffer/account.h"
#include "buffer/patch.h"

/* A key is the share's link, with its bank's order in place of the rank, which both sides know. */
static uint64_t with_rank(uint64_t link, int rank)
{
	return ref_link((uint32_t)(link >> 32), rank, link_index(link));
}

static struct share own_share(const struct endpoint *ep, const struct shared_range *range)
{
	return (struct share){ .link = with_rank(range->key, ep->loans->rank) };
}

static bool holds_range(struct endpoint *ep, const void *data, size_t bytes)
{
	return hold_around(ep->loans, data, bytes, 1);
}

static bool share_range(struct endpoint *ep, const void *data, size_t bytes, shmbell_peer peer,
			bool writable, struct shared_range *range)
{
	struct holding *hold = hold_around(ep->loans, data, bytes, 1);
	struct share share;

	/* A peer may write only where it can be evicted. */
	if (!hold || (writable && (!hold->buffer || hold->pinned)) ||
	    share_make(ep->loans, hold, data, peer, writable, &share))
		return false;
	range->key = with_rank(share.link, (int)(share.flags & FRAME_ORDER));
	range->offset = share.offset;
	return true;
}

static void revoke_range(struct endpoint *ep, const struct shared_range *range, bool finished)
{
	struct share share = own_share(ep, range);
	const struct ref *ref;
	uint64_t state;

	if (share_revoke(ep->loans, &share) || !finished)
		return;
	/* Else a peer that is stopped would keep the buffer from being borrowed again. */
	ref = ref_of(ep->loans, share.link);
	state = load_once(&ref->shared->state);
	if ((state & REF_STATUS) == REF_HELD)
		ref_end(ep->loans, ref->shared, state);
}

static bool evict_range(struct endpoint *ep, const struct shared_range *range, void *data,
			size_t bytes)
{
	struct share share = own_share(ep, range);

	return share_revoke(ep->loans, &share) || patch_add(ep->loans, &share, data, bytes);
}

static void open_range(struct endpoint *ep, int rank, const struct shared_range *range,
		       uint64_t bytes, bool writable, struct open_range *open)
{
	struct share share = { with_rank(range->key, ep->peers[rank].local), range->offset,
			       (uint32_t)link_rank(range->key) | (writable ? FRAME_WRITABLE : 0) };
	struct open_share opened;

	if (!share_open(ep->loans, rank, &share, bytes, &opened))
		*open = (struct open_range){ opened.data, opened.view, opened.ref, opened.link };
}

/* Not share_close(), since the maker may have ended the reference, and be using it anew. */
static void close_opened(struct endpoint *ep, struct open_range *open)
{
	ref_end(ep->loans, open->ref, state_held_by_us(ep->loans, open->link));
	view_put(ep->loans, open->view);
}

const struct range_ops loan_range_ops = {
	.holds = holds_range,
	.share = share_range,
	.revoke = revoke_range,
	.evict = evict_range,
	.open = open_range,
	.close = close_opened,
};

int loan_pin(struct loans *loans, const void *data, size_t bytes)
{
	struct holding *hold;

	if (!loans)
		return 0;
	if (!direct_exclude(loans->ep->msg, data, bytes) || !patches_clear(loans, data, bytes))
		return fail(EBUSY, "a receive into the buffer was given up while its sender stood "
				   "still, and some of its pages are not shared for now");
	hold = hold_around(loans, data, 1, 1);
	if (hold)
		hold->pinned = true;
	return 0;
}
