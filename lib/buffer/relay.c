// SPDX-License-Identifier: MIT
/* Adding references to a buffer that we have only as a frame, and dropping those that others added. */
#include "buffer/outlet.h"

#include "base/error.h"
#include "buffer/parcel.h"

/* One relay serves all our frames of a buffer, so one that goes round in circles takes no more. */
static int add_relay(struct loans *loans, uint64_t root, struct ref **result)
{
	struct shm_ref *line;
	struct ref *relay;
	uint64_t first;
	int tries = MOST_TRIES;
	int ret = ledger_line(loans, link_rank(root), link_index(root), &line);

	if (ret || !root)
		return ret && ret != -EPROTO ? ret : fail(EPROTO, "the frame's buffer is nonsense");
	relay = ref_make(loans, REF_RELAY, 0);
	store_once(&relay->shared->root, root);
	ref_set_state(relay, ref_state(relay->link, REF_ENDED, 0, 0));
	first = load_once(&line->relays);
	/* Pairs with ref_read() and in_use(). */
	do {
		if (!tries--) {
			ref_free(loans, relay);
			return fail(EPROTO, "the frame's buffer keeps changing");
		}
		store_once(&relay->shared->sibling, first);
	} while (!compare_exchange(&line->relays, &first, relay->link));
	relay->root = relay->key.tag = root;
	keyed_add(&loans->relays, &relay->key, NULL);
	list_add_tail(&relay->node, &loans->out);
	*result = relay;
	return 0;
}

int account_find_parent(struct loans *loans, uint64_t root, struct ref **parent)
{
	struct keyed_node *node;

	account_reclaim(loans, 2);
	node = keyed_first(&loans->relays, root, 0);
	*parent = node ? container_of(node, struct ref, key) : ref_of(loans, root);
	if (!*parent || (*parent)->kind > REF_RELAY || list_empty(&(*parent)->node))
		return add_relay(loans, root, parent);
	account_prune(loans, *parent);
	return 0;
}

/* Whether the frame waits in a queue that drops. The queue stays as it is, and its rank skips the frame. */
static bool drop_frame(struct loans *loans, uint64_t link, const struct shm_ref *frame, bool really)
{
	uint64_t number = frame->place >> 32;
	int rank = state_rank(frame->state);
	struct shm_ref *line;

	if ((frame->state & REF_STATUS) != REF_QUEUED || (frame->flags & REF_SHARE) ||
	    rank >= loans->ranks || number >= MAX_SUBSCRIPTIONS ||
	    !generation_lives(loans, rank, word_generation(known_holder(loans, rank))) ||
	    !subscriber_drops(loans, rank, (int)number))
		return false;
	if (!really || ledger_line(loans, link_rank(link), link_index(link), &line) ||
	    !ref_end(loans, line, frame->state))
		return true;
	fetch_add(&loans->pools[rank].subscription[number].dropped, 1);
	if (frame->flags & FRAME_DESCRIPTORS)
		parcels_note(loans, rank, link_rank(link));
	return true;
}

/* As in tree_alive(), a relay goes only with the whole tree, and a child only beside one that is alive. */
bool relays_drop(struct loans *loans, const struct ref *buffer, bool really)
{
	/* Pairs with add_relay(). */
	uint64_t next = buffer->shared ? load_acquire(&buffer->shared->relays) : 0;
	struct shm_ref relay, child;
	struct walk walk = { 0 };

	for (; next && !walk_circles(&walk, next) && !ref_read(loans, next, &relay);
	     next = relay.sibling)
		for (uint64_t link = relay.child; link; link = child.sibling)
			if (walk_circles(&walk, link) || ref_read(loans, link, &child) ||
			    (ref_alive(loans, link, child.state, &child) &&
			     !drop_frame(loans, link, &child, really)))
				return false;
	return true;
}
