// SPDX-License-Identifier: MIT
/* Adding references to a buffer that we have only as a frame. */
#include "buffer/account.h"

#include "base/error.h"

/* One relay serves all our frames of a buffer, so one that goes round in circles takes no more. */
static int add_relay(struct loans *loans, uint64_t root, struct ref **result)
{
	struct shm_ref *line;
	struct ref *relay;
	uint64_t first;
	int ret = ledger_line(loans, link_rank(root), link_index(root), &line);

	if (ret || !root)
		return ret && ret != -EPROTO ? ret : fail(EPROTO, "the frame's buffer is nonsense");
	*result = relay = ref_make(loans, REF_RELAY, 0);
	relay->root = relay->key.tag = root;
	keyed_add(&loans->relays, &relay->key, NULL);
	list_add_tail(&relay->node, &loans->out);
	store_once(&relay->shared->root, root);
	ref_set_state(relay, ref_state(relay->link, REF_ENDED, 0, 0));
	first = load_once(&line->relays);
	/* Pairs with ref_read() and in_use(). */
	do
		store_once(&relay->shared->sibling, first);
	while (!compare_exchange(&line->relays, &first, relay->link));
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
