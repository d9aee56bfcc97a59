// SPDX-License-Identifier: MIT
/* A publisher's list of the other ranks' subscriptions. */
#include "buffer/outlet.h"

#include "buffer/parcel.h"

struct choices {
	uint32_t word;
	uint64_t tag, mask;
	bool serves;
};

/* One that is changing reads as none, and then counts as a change. */
static struct choices read_choices(const struct loans *loans, int rank, int number)
{
	const struct shm_subscription *topic =
		number ? &loans->pools[rank].subscription[number] : NULL;
	const uint64_t *place =
		topic ? &topic->word : &loans->shm->links[rank].shared->subscription;
	/* Pairs with announce(): the topic is visible, and on a device all that the rank holds. */
	uint64_t word = load_acquire(place);
	struct choices choices = { .word = (uint32_t)word };

	if (topic) {
		choices.tag = load_acquire(&topic->tag);
		choices.mask = load_acquire(&topic->mask);
		choices.serves = load_acquire(&topic->serves);
	}
	if (word >> 32 != known_holder(loans, rank) || (topic && load_once(place) != word))
		return (struct choices){ 0 };
	return choices;
}

bool subscriber_drops(const struct loans *loans, int rank, int number)
{
	return read_choices(loans, rank, number).word & SUBSCRIPTION_DROPS;
}

bool rank_serves(const struct loans *loans, int rank, uint64_t tag)
{
	for_each_number(number, load_once(&loans->pools[rank].subscribed))
	{
		struct choices choices = read_choices(loans, rank, (int)number);

		if (subscription_active(choices.word) && choices.serves &&
		    topic_has(choices.tag, choices.mask, tag))
			return true;
	}
	return false;
}

void subscribers_watch(struct loans *loans, bool watches)
{
	loans->watchers += watches ? 1 : -1U;
	/* Pairs with announce(): it sees this, or our next look at the subscribers sees it. */
	store_ordered(&loans->own->retains, loans->watchers != 0);
	loans_listen(loans, watches);
}

static int read_subscription(struct loans *loans, int rank, int number)
{
	struct choices choices = read_choices(loans, rank, number);
	struct outlet *outlet = outlet_of(loans, rank, number);
	bool changed;
	int ret;

	if (!outlet && !subscription_active(choices.word))
		return 0;
	ret = outlet_get(loans, rank, number, &outlet);
	if (ret)
		return ret;
	changed = choices.word != outlet->subscription;
	if (changed)
		outlet->for_all = 0;
	outlet->subscription = choices.word;
	outlet->tag = choices.tag;
	outlet->mask = choices.mask;
	outlet->serves = choices.serves;
	outlet_withdraw_stale(loans, outlet);
	if (!subscription_active(choices.word) || (rank == loans->rank && !choices.serves))
		return 0;
	list_add_tail(&outlet->node, &loans->subscribers);
	if (changed && choices.serves)
		offers_renew(loans, rank);
	else if (changed)
		retain_replay(loans, outlet);
	return 0;
}

int subscribers_read(struct loans *loans)
{
	int ret = 0;

	/* Pairs with announce(). */
	loans->changes_seen = load_ordered(&loans->common->changes);
	/* A subscriber's word counts only once we know of its generation. */
	shm_refresh(loans->shm);
	while (!list_empty(&loans->subscribers))
		list_del(loans->subscribers.next);
	for (int rank = 0; rank < loans->ranks; rank++)
		for_each_number(number,
				1 | (loans->pools ? load_once(&loans->pools[rank].subscribed) : 0))
			ret = ret ?: read_subscription(loans, rank, (int)number);
	loans->only = NULL;
	if (loans->subscribers.next == loans->subscribers.prev)
		loans->only = list_first(&loans->subscribers, struct outlet, node);
	loans->stale = ret;
	return ret;
}
