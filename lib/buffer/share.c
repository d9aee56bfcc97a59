// SPDX-License-Identifier: MIT
#include "buffer/share.h"

#include "base/error.h"
#include "buffer/outlet.h"

int share_make(struct loans *loans, struct holding *hold, const void *data, shmbell_peer peer,
	       bool writable, struct share *share)
{
	struct source source = { .parent = hold->buffer };
	int rank = loans->ep->peers[peer_rank(peer)].local;
	int ret = rank < 0 ? fail(EXDEV, "the peer is on another machine") : refs_prepare(loans, 2);
	struct ref *ref;

	if (!ret && hold->buffer)
		account_prune(loans, hold->buffer);
	else if (!ret)
		ret = account_find_parent(loans, hold->root, &source.parent);
	if (ret)
		return ret;
	source.flags = REF_SHARE | (writable ? FRAME_WRITABLE : 0) | view_order(hold->view);
	ref = ref_make_child(loans, &source, REF_FRAME);
	ref_set_state(ref, ref_state(ref->link, REF_QUEUED, rank, peer_generation(peer)));
	ref_put_down(loans);
	if (!hold->buffer)
		source_close(loans, &source);
	*share = (struct share){ ref->link, view_offset(hold->view, data), source.flags };
	return 0;
}

bool share_waits(const struct loans *loans, const struct share *share)
{
	const struct ref *ref = ref_of(loans, share->link);

	return ref && (load_once(&ref->shared->state) & REF_STATUS) == REF_QUEUED;
}

bool share_revoke(struct loans *loans, const struct share *share)
{
	const struct ref *ref = ref_of(loans, share->link);
	uint64_t state = ref ? load_once(&ref->shared->state) : 0;

	if (!ref || ((state & REF_STATUS) == REF_QUEUED && ref_end(loans, ref->shared, state)))
		return true;
	/* Pairs with share_close(): the peer has finished with the memory. */
	return !ref_alive(loans, ref->link, load_ordered(&ref->shared->state), ref->shared);
}

int share_open(struct loans *loans, int from, const struct share *share, uint64_t bytes,
	       struct open_share *open)
{
	uint64_t state = ref_state(share->link, REF_QUEUED, loans->rank, loans->generation);
	int maker = loans->ep->peers[from].local;
	int ret = maker < 0 ? -EPROTO :
			      ledger_line(loans, maker, link_index(share->link), &open->ref);

	ret = ret ?: view_of_frame(loans, maker, share->offset, bytes, share->flags, &open->view);
	if (ret)
		return ret;
	if (!compare_exchange(&open->ref->state, &state, state_held_by_us(loans, share->link)))
		return -ECANCELED;
	open->link = share->link;
	open->data = open->view->memory + (share->offset - open->view->offset);
	open->view->holds++;
	/* Pairs with ref_alive(): a sweep sees that we hold it, or we see the end that led to that. */
	full_fence();
	if (generation_lives(loans, maker, load_once(&open->ref->from)))
		return 0;
	share_close(loans, open);
	return -ECANCELED;
}

void share_close(struct loans *loans, struct open_share *open)
{
	ref_release(loans, open->ref, open->link, load_once(&open->ref->root));
	view_put(loans, open->view);
}
