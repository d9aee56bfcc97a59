// SPDX-License-Identifier: MIT
/* Reading any rank's references, while their makers may be freeing and using them anew. */
#include "buffer/ledger.h"

int ref_read(struct loans *loans, uint64_t link, struct shm_ref *copy)
{
	struct shm_ref *ref;
	int ret = ledger_line(loans, link_rank(link), link_index(link), &ref);

	if (ret)
		return ret == -EPROTO ? -ESTALE : ret;
	/* Pairs with each change of state: the fields, and what its holder did before, are visible. */
	copy->state = load_ordered(&ref->state);
	/* Pairs with source_close(): the children that were added before this count are visible. */
	copy->moves = load_acquire(&ref->moves);
	/* These three pair with the releases that link a reference after filling it in. */
	copy->root = load_acquire(&ref->root);
	copy->child = load_acquire(&ref->child);
	copy->sibling = load_acquire(&ref->sibling);
	copy->offset = load_once(&ref->offset);
	copy->bytes = load_once(&ref->bytes);
	copy->from = load_once(&ref->from);
	copy->flags = load_once(&ref->flags);
	/* Pairs with the fence in ref_free(): a field of the next use shows with its serial. */
	acquire_fence();
	if ((copy->state ^ link) >> 32 || (load_once(&ref->state) ^ link) >> 32 ||
	    (copy->state & REF_STATUS) == REF_FREE)
		return -ESTALE;
	return 0;
}

static bool child_alive(struct loans *loans, uint64_t link, const struct shm_ref *child)
{
	struct shm_ref again;

	if (ref_alive(loans, link, child->state, child))
		return true;
	if ((child->state & REF_STATUS) != REF_QUEUED || !(child->flags & REF_SHARE))
		return false;
	/* Pairs with share_open(), which may have come between our look and its maker's end. */
	full_fence();
	return !ref_read(loans, link, &again) && (again.state & REF_STATUS) == REF_HELD;
}

/*
 * A buffer or a relay is freed only once the whole tree is dead, which it then stays. A child is also
 * freed by a rank that is adding others, and so has a reference which is alive.
 */
bool tree_alive(struct loans *loans, uint64_t root)
{
	struct shm_ref buffer, parent, child;
	uint64_t parent_link = root, next_parent, moves;
	int ret = ref_read(loans, root, &buffer);
	struct walk walk = { 0 };

	if (ret || ref_alive(loans, root, buffer.state, &buffer))
		return ret != -ESTALE;
	moves = buffer.moves;
	for (parent = buffer, next_parent = buffer.relays;; next_parent = parent.sibling) {
		for (uint64_t link = parent.child; link; link = child.sibling) {
			if (ref_read(loans, link, &child))
				return ref_read(loans, parent_link, &parent) != -ESTALE;
			if (child_alive(loans, link, &child) || walk_circles(&walk, link))
				return true;
		}
		if (!next_parent)
			break;
		parent_link = next_parent;
		ret = ref_read(loans, parent_link, &parent);
		if (ret || walk_circles(&walk, parent_link))
			return ret != -ESTALE;
	}
	/* A frame may have gone on from where we had yet to look to where we had looked. */
	return !ref_read(loans, root, &buffer) && buffer.moves != moves;
}

/* Whether the frame has reached its queue, or that cannot be told. A successor may have gone on there. */
static bool was_queued(struct loans *loans, int publisher, const struct shm_ref *frame)
{
	uint64_t number = frame->place >> 32;
	uint32_t position = (uint32_t)frame->place, stamp;
	int taker = state_rank(frame->state);
	struct shm_frames *queue;

	if ((frame->flags & REF_SHARE) || taker >= loans->ranks || number >= MAX_SUBSCRIPTIONS ||
	    !(load_once(&loans->pools[publisher].queues[taker]) >> number & 1))
		return false;
	if (ledger_open_queue(loans, publisher, taker, (int)number, &queue))
		return true;
	stamp = load_once(&queue->frame[position & loans->frame_mask].stamp);
	ledger_close_queue(loans, queue);
	return after(stamp, position);
}

/* A job may be in the list. Its dispatch had not returned, so it is right both that it is taken and not. */
void ref_end_in_hand(struct loans *loans, int rank)
{
	uint64_t link = load_once(&loans->pools[rank].in_hand);
	struct shm_ref copy, *ref;
	uint32_t status;

	if (link_rank(link) != rank || !link || ref_read(loans, link, &copy) ||
	    generation_lives(loans, rank, copy.from) ||
	    ledger_line(loans, rank, link_index(link), &ref))
		return;
	status = copy.state & REF_STATUS;
	/* The first look may have been at a publisher that has since finished, and then ended. */
	if ((status == REF_OPEN || (status == REF_QUEUED && !was_queued(loans, rank, &copy))) &&
	    load_once(&loans->pools[rank].in_hand) == link)
		ref_end(loans, ref, copy.state);
}

void pool_answer(struct loans *loans, int rank)
{
	/* The news flag's release covers it. */
	store_once(&loans->pools[rank].answered, 1);
	shm_post_news(loans->shm, &loans->shm->links[rank]);
}
