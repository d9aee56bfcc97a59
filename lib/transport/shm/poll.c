// SPDX-License-Identifier: MIT
/* Looking for news in the region, and the ways to be told of it: spinning, sleeping, the descriptor. */
#include "transport/shm/queue.h"

#include <poll.h>

#include "base/clock.h"
#include "base/error.h"

#define SERVE_PERIOD (10 * MILLISECOND)

static void lose(struct shm *shm, int error)
{
	static const uint32_t never_current = 1;

	shm->lost = error;
	shm->transport.ep->lost = shm_lost;
	shm->epoch_word = &never_current;
	shm->epoch = !never_current;
	endpoint_event(shm->transport.ep);
}

/* Call this after reading the epoch, or seeing that it has changed. */
static bool note_loss(struct shm *shm)
{
	int error;

	if (shm->lost || !shm->region->ops->lost)
		return shm->lost;
	error = shm->region->ops->lost(shm->region);
	if (error)
		lose(shm, error);
	return error;
}

/* Whether the region is lost, as when the program has closed the rank's descriptor. A system call. */
static bool note_closed(struct shm *shm)
{
	if (!note_loss(shm) && !private_intact(shm->region->poll_fd))
		lose(shm, -EBADF);
	return shm->lost;
}

int shm_lost(struct endpoint *ep)
{
	struct shm *shm = to_shm(ep->shared);

	/* Pairs with a formatter, which changes the epoch before what our caller has just read. */
	acquire_fence();
	if ((shm->epoch && shm_current(shm)) || !note_loss(shm))
		return 0;
	return fail(-shm->lost, "%s is lost: %s; leave it, and join again", ep->address,
		    shm->lost == -EBADF ?
			    "the program has closed the rank's descriptors, or a copy" :
		    shm->lost == -ENODEV ? "the device was removed" :
					   "it was formatted again, or its server has stopped");
}

void shm_forget_holder(struct shm *shm, struct link *link)
{
	queue_drop_blocks(shm, link);
	bypass_forget(link);
	link->out.greeted = false;
	link->out.short_until = link->out.tail;
	link->woken = 0;
}

void shm_refresh_changed(struct shm *shm)
{
	/* Pairs with the release of the epoch after each change of a holder word. */
	uint32_t epoch = load_acquire(shm->epoch_word);

	if (note_loss(shm))
		return;
	shm->epoch = epoch;
	for (int local = 0; local < (int)shm->layout.ranks; local++) {
		struct link *link = &shm->links[local];
		struct holder holder;

		if (load_once(&shm->region->status->rank[local].holder) == link->holder.word)
			continue;
		if (local == shm->region->rank && note_closed(shm))
			return;
		holder = shm_holder(shm, link);
		if (holder.word == link->holder.word)
			continue;
		shm_forget_holder(shm, link);
		link->holder = holder;
		if (!shm->mixed)
			endpoint_set_holder(shm->transport.ep, local, &link->holder);
		else if (link->holder.word && shm_identify(shm, link))
			shm_adopt(shm, link);
	}
}

static NOINLINE void serve_if_due(struct region *region)
{
	int64_t now = clock_now();

	if (now < region->serve_at)
		return;
	region->serve_at = now + SERVE_PERIOD;
	region->ops->serve(region);
}

void shm_poll(struct transport *t, enum poll_mode mode UNUSED)
{
	struct shm *shm = to_shm(t);
	struct endpoint *ep = t->ep;

	if (unlikely(shm->region->serve_at))
		serve_if_due(shm->region);
	shm_refresh(shm);
	if (unlikely(shm->lost)) {
		ep->matching = false;
		return;
	}
	if (!rankset_empty(&ep->sending) || !rankset_empty(&shm->asked))
		shm_poll_receivers(shm);
	if (load_once(&shm->shared->any_news))
		shm_collect_news(shm);
	if (shm->mixed && load_once(&shm->bypass_words[shm->region->rank].news))
		bypass_poll(shm);
	rankset_merge(&ep->readable, &shm->hot_ranks);
	rankset_merge(&ep->readable, &shm->unsure);
	if (load_once(shm->region->bells))
		ep->work += shm_collect_region_bells(shm);
}

void shm_watch(struct transport *t, struct watch *watch)
{
	const struct endpoint *ep = t->ep;
	struct shm *shm = to_shm(t);

	watch_word(watch, shm->epoch_word, shm->epoch);
	watch_word(watch, &shm->shared->any_news, 0);
	if (shm->mixed)
		watch_word(watch, &shm->bypass_words[shm->region->rank].news, 0);
	for (unsigned int i = 0; i < shm->hot_count; i++) {
		const struct link *link = shm->hot[i];

		if (!rankset_has(&ep->blocked, link->rank) && !rankset_has(&ep->broken, link->rank))
			watch_stamp(watch, &link->in.slots[link->in.head & shm->slot_mask].stamp,
				    link->in.head);
		watch_word(watch, &link->theirs->ring, link->ring);
	}
	for_each_rank(rank, &ep->sending) {
		const struct link *link;

		if (ep->peers[rank].transport != t)
			continue;
		link = shm_link(shm, rank);
		if (rankset_has(&ep->wants_credit, rank))
			watch_word(watch, &link->theirs->head, link->out.head);
		watch_word(watch, &link->theirs->grant, link->out.cts);
	}
}

void shm_begin_sleep(struct transport *t)
{
	/* The background thread stands back, so peers can spare themselves the descriptor. */
	if (!to_shm(t)->armed)
		shm_retract(to_shm(t), SLEEP_POLLING);
	shm_announce(to_shm(t), SLEEP_WAITING);
}

void shm_end_sleep(struct transport *t)
{
	if (!t->ep->sleepers)
		shm_retract(to_shm(t), SLEEP_WAITING);
}

int shm_sleep(struct transport *t, uint32_t wakes, int64_t deadline)
{
	struct region *region = to_shm(t)->region;
	int ret;

	/* The module's wait would then return at once, and on memfd: nobody would wake us. */
	if (note_closed(to_shm(t)))
		return 0;
	endpoint_sleep(t->ep);
	ret = region->ops->sleep(region, wakes, deadline);
	endpoint_woken(t->ep);
	return ret;
}

int shm_arm(struct transport *t)
{
	struct shm *shm = to_shm(t);

	if (note_closed(shm))
		return -EBADF;
	/* In a mixed group, a thread that sleeps needs what is in the descriptor. */
	if (!shm->mixed || !t->ep->sleepers)
		shm->region->ops->clear(shm->region);
	shm_announce(shm, SLEEP_POLLING);
	shm_collect_written(shm);
	shm->armed = true;
	shm->armed_blocked = !rankset_empty(&t->ep->blocked);
	return 0;
}

void shm_disarm(struct transport *t)
{
	to_shm(t)->armed = false;
	shm_retract(to_shm(t), SLEEP_POLLING);
}

void shm_absorb(struct transport *t)
{
	struct shm *shm = to_shm(t);

	if (note_closed(shm))
		return;
	shm->region->ops->clear(shm->region);
	if (t->ep->armed)
		endpoint_notify(t->ep);
}

/* The background thread is always there, and is to be woken for messages only if it would read them. */
static void arm_mixed(struct shm *shm)
{
	struct transport *t = &shm->transport;

	if (poll(&(struct pollfd){ .fd = t->background_fd, .events = POLLIN }, 1, 0) > 0)
		shm_absorb(t);
	bypass_watch(shm);
	if (t->ep->background_reads)
		shm_announce(shm, SLEEP_POLLING);
}

bool shm_arm_background(struct transport *t)
{
	struct shm *shm = to_shm(t);

	if (note_closed(shm))
		return false;
	if (shm->mixed) {
		arm_mixed(shm);
		return true;
	}
	if (shm->region->ops->drain)
		shm->region->ops->drain(shm->region);
	shm_announce(shm, SLEEP_POLLING);
	return true;
}
