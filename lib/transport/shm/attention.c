// SPDX-License-Identifier: MIT
/*
 * How a rank comes to see what its peers write.
 *
 * It polls the few links that are busy ("hot"). On any other, the sender sets a news flag and wakes
 * the rank if it sleeps, so looking costs the same in a group of 256 as in one of 2. No link is hot
 * while the rank sleeps or is armed.
 *
 * A sender writes and then reads the poll word; a rank that cools a link writes the poll word and
 * then reads the queue. Both need a fence in between. Where membarrier works, the rank that goes to
 * sleep pays for both, and a busy sender for none.
 */
#include "transport/shm/shm.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/log.h"

/* Arrivals without a sleep or yield that make a link hot, and that do so at somebody else's expense. */
#define HEAT_WARM 16
#define HEAT_URGENT 256

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

static void set_sleep(struct shm *shm, uint32_t word)
{
	shm->sleep = word;
	store_once(&shm->shared->sleep, word);
}

/* Comes before the region starts its thread: with two threads, this takes a grace period. */
void shm_register_fences(struct shm *shm)
{
	shm->unfenced =
		membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) ? POLL_UNFENCED : UINT32_MAX;
}

/* An earlier holder of our rank may have left its words set. */
void shm_attention_init(struct shm *shm)
{
	set_sleep(shm, load_once(&shm->shared->sleep) & ~SLEEP_FLAGS);
	store_once(&shm->shared->awaited.end, 0);
	for (uint32_t local = 0; shm->inherited && local < shm->layout.ranks; local++) {
		const struct link *link = &shm->links[local];

		if (link->rank >= 0 && load_once(&link->ours->poll) != POLL_NONE) {
			store_once(&link->ours->poll, POLL_NONE);
			rankset_add(&shm->unsure, link->rank);
			shm->inherited_polls = true;
		}
	}
}

/* Add @link's rank to the sets if it sleeps, and we have not woken it from this sleep. */
static bool needs_waking(struct link *link, struct rankset *ranks, struct rankset *polling)
{
	uint32_t sleep = load_once(&link->shared->sleep);

	if (!(sleep & SLEEP_FLAGS) || sleep == link->woken)
		return false;
	link->woken = sleep;
	rankset_add(ranks, link->local);
	if (sleep & SLEEP_POLLING)
		rankset_add(polling, link->local);
	return true;
}

static void wake(struct shm *shm, const struct rankset *ranks, const struct rankset *polling)
{
	/* In a mixed group, sleepers are on descriptors too. */
	shm->region->ops->wake(shm->region, ranks, shm->mixed ? ranks : polling);
	thread_woke_peer = true;
}

/* Whatever its sleep word says. */
NOINLINE void shm_wake_now(struct shm *shm, struct link *link)
{
	struct rankset ranks = { 0 }, polling = { 0 };

	needs_waking(link, &ranks, &polling);
	rankset_add(&ranks, link->local);
	wake(shm, &ranks, &polling);
}

/* For words that the rank reads in every pass while it waits for them. */
void shm_wake_peer(struct shm *shm, struct link *link)
{
	uint32_t sleep;

	/* Pairs with shm_announce(): either the rank sees our word, or we see that it sleeps. */
	full_fence();
	sleep = load_once(&link->shared->sleep);
	if ((sleep & SLEEP_FLAGS) && sleep != link->woken)
		shm_wake_now(shm, link);
}

static NOINLINE void wake_from(struct shm *shm, const struct context *context, int first)
{
	struct rankset ranks = { 0 }, polling = { 0 };

	for (int rank = first; rank < context->ranks; rank++)
		if (rank != context->rank)
			needs_waking(shm_link(shm, context->map[rank]), &ranks, &polling);
	if (!rankset_empty(&ranks))
		wake(shm, &ranks, &polling);
}

/* The same for all others of a group, after the caller's own fence. */
void shm_wake_peers(struct shm *shm, const struct context *context)
{
	for (int rank = 0; rank < context->ranks; rank++) {
		if (rank != context->rank &&
		    (load_once(&shm_link(shm, context->map[rank])->shared->sleep) & SLEEP_FLAGS)) {
			wake_from(shm, context, rank);
			break;
		}
	}
}

/* Leave our note on this CPU, and remember if another's was there. */
static void note_cpu(struct shm *shm)
{
	static __thread char thread;
	struct shm_cpu *cpus = shm_at(shm, shm->layout.cpus);
	uint32_t cpu = shm->region->first_cpu + (uint32_t)sched_getcpu();
	uint32_t *word = &cpus[cpu % SHM_CPUS].waiter;
	uint32_t last = load_once(word);
	uint32_t self =
		(uint32_t)((uintptr_t)&thread >> 12 << 9) | (uint32_t)(shm->region->rank + 1);

	if (last == self)
		return;
	store_once(word, self);
	shm->crowded |= last != 0;
}

bool shm_crowded(struct transport *t)
{
	struct shm *shm = to_shm(t);
	bool crowded;

	note_cpu(shm);
	crowded = shm->crowded;
	shm->crowded = false;
	return crowded;
}

void shm_post_news(struct shm *shm, struct link *link)
{
	/* Each release pairs with a fence in shm_collect_news(). */
	store_release(&link->shared->news[shm->region->rank], 1);
	store_release(&link->shared->any_news, 1);
	shm_wake_peer(shm, link);
	/* A rank may never wait in this group, and still be on the CPU of one that does. */
	note_cpu(shm);
}

void shm_flag(struct shm *shm, struct link *link)
{
	if (load_once(&link->theirs->poll) != POLL_NONE) {
		/* Pairs with shm_announce(): it sees the record, or we see the link go cold. */
		full_fence();
		if (load_once(&link->theirs->poll) != POLL_NONE)
			return;
	}
	shm_post_news(shm, link);
}

void shm_collect_news(struct shm *shm)
{
	uint32_t *news = shm->shared->news;

	activity_armed(shm->transport.ep->activity, 0);
	/* A flag that we overwrite was set after what it stands for, so we must look afterwards. */
	store_once(&shm->shared->any_news, 0);
	full_fence();
	for (uint32_t local = 0; local < shm->layout.ranks; local++) {
		if (load_once(&news[local]) && shm->links[local].rank >= 0) {
			store_once(&news[local], 0);
			rankset_add(&shm->transport.ep->readable, shm->links[local].rank);
		}
	}
	/* The same for those flags. */
	full_fence();
}

/* Its sender may be past the check already, so each pass looks at it until the next sleep. */
static void cool(struct shm *shm, struct link *link)
{
	link->in.hot = false;
	rankset_remove(&shm->hot_ranks, link->rank);
	link->in.heat = 0;
	store_once(&link->ours->poll, POLL_NONE);
	rankset_add(&shm->unsure, link->rank);
}

void shm_heat(struct shm *shm, struct link *link, uint32_t arrivals)
{
	struct inbound *in = &link->in;
	bool costly = shm->hot_count == HOT_LINKS;
	struct endpoint *ep = shm->transport.ep;
	uint32_t pause = shm->sleep / SLEEP_SERIAL + ep->pauses;

	if (in->heat_pause != pause) {
		in->heat_pause = pause;
		in->heat = 0;
	}
	in->heat += arrivals;
	if (in->heat < (costly ? HEAT_URGENT : HEAT_WARM) || (shm->sleep & SLEEP_WAITING))
		return;

	if (shm->sleep & SLEEP_POLLING) {
		/*
		 * The descriptor stays readable until the next arm, so no peer need wake it again.
		 * This sender has made it so, unless these arrivals were blocked before we armed.
		 */
		if (shm->armed && shm->armed_blocked)
			region_wake_self(shm->region, true);
		/* Or they came just before an arm that is still under way, which must then fail. */
		if (shm->armed && !ep->armed)
			endpoint_event(ep);
		shm_disarm(&shm->transport);
		if (ep->watched)
			endpoint_nudge(ep, false);
	}
	if (shm->hot_count == HOT_LINKS) {
		cool(shm, shm->hot[0]);
		memmove(shm->hot, shm->hot + 1, --shm->hot_count * sizeof(struct link *));
	}
	shm->hot[shm->hot_count++] = link;
	in->hot = true;
	rankset_add(&shm->hot_ranks, link->rank);
	rankset_remove(&shm->unsure, link->rank);
	store_once(&link->ours->poll, shm->unfenced == POLL_UNFENCED ? POLL_UNFENCED : POLL_FENCED);
}

/* A filter may deny membarrier after we relied on it. Store buffers drain in far less time. */
static void outwait_senders(struct shm *shm)
{
	log_at(SHMBELL_LOG_DEBUG, "%s: membarrier is denied", shm->transport.ep->address);
	shm->unfenced = UINT32_MAX;
	fd_await(-1, 0, clock_now() + MILLISECOND);
}

/*
 * Say that we are about to sleep or poll. What was written before is found by the next pass, and
 * whoever writes later wakes us.
 */
void shm_announce(struct shm *shm, uint32_t flag)
{
	bool unfenced = shm->unfenced == POLL_UNFENCED || shm->inherited_polls;

	while (shm->hot_count)
		cool(shm, shm->hot[--shm->hot_count]);
	set_sleep(shm, (shm->sleep + SLEEP_SERIAL) | flag);
	/* Pairs with shm_wake_peer(), shm_flag() and shm_written(). */
	full_fence();
	if (rankset_empty(&shm->unsure))
		return;

	/* Pairs with shm_notify(). */
	if (unfenced && !membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED))
		outwait_senders(shm);
	shm->inherited_polls = false;
	rankset_merge(&shm->transport.ep->readable, &shm->unsure);
	shm->unsure = (struct rankset){ 0 };
}

void shm_retract(struct shm *shm, uint32_t flag)
{
	if (shm->sleep & flag)
		set_sleep(shm, shm->sleep & ~flag);
}
