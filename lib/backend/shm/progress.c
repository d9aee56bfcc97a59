// SPDX-License-Identifier: MIT
/* One pass over all that may need attention, and arming the descriptor when there is nothing. */
#include "backend/shm/loan.h"

#include "base/clock.h"
#include "base/error.h"

#define SERVE_PERIOD (10 * MILLISECOND)

static void lose(struct shm *shm, int error)
{
	static const uint32_t never_current = 1;

	shm->lost = error;
	shm->group.lost = shm_lost;
	shm->epoch_word = &never_current;
	shm->epoch = !never_current;
	match_event(&shm->group.match);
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

bool shm_note_closed(struct shm *shm)
{
	if (!note_loss(shm) && !private_intact(shm->region->poll_fd))
		lose(shm, -EBADF);
	return shm->lost;
}

int shm_lost(struct shmbell_group *group)
{
	struct shm *shm = to_shm(group);

	/* Pairs with a formatter, which changes the epoch before what our caller has just read. */
	acquire_fence();
	if ((shm->epoch && shm_current(shm)) || !note_loss(shm))
		return 0;
	return fail(-shm->lost, "%s is lost: %s; leave it, and join again", group->address,
		    shm->lost == -EBADF ?
			    "the program has closed the rank's descriptors, or a copy" :
		    shm->lost == -ENODEV ? "the device was removed" :
					   "it was formatted again, or its server has stopped");
}

void shm_refresh_changed(struct shm *shm)
{
	/* Pairs with the release of the epoch after each change of a holder word. */
	uint32_t epoch = load_acquire(shm->epoch_word);

	if (note_loss(shm))
		return;
	shm->epoch = epoch;
	for (int rank = 0; rank < shm->group.ranks; rank++) {
		struct link *link = &shm->links[rank];
		struct holder holder;

		if (load_once(&shm->region->status->rank[rank].holder) ==
		    shm_holder(shm, rank)->word)
			continue;
		if (rank == shm->group.rank && shm_note_closed(shm))
			return;
		holder = region_holder(shm->region, rank);
		group_update_holder(&shm->group, rank, &holder);
		if (holder.word != holder_word(link->member, SHMBELL_HOLDER_HELD))
			shm->collectives.disturbed = true;
		/* An end is announced after a look at the queue; a kill may have cut off the flag. */
		if (shm->group.match.ends.rank[rank].open != word_living(holder.word))
			rankset_add(&shm->pending, rank);
		shm_send_refresh(shm, link);
		if (shm->loans)
			shm_loans_refresh(shm, rank);
	}
}

static int look(struct shm *shm, int rank, const struct shmbell_request *until)
{
	struct link *link = &shm->links[rank];
	int work;

	/* Only here, since news does not say whether it is of bells, messages or frames. */
	rankset_remove(&shm->pending, rank);
	work = shm_collect_bells(shm, link) + shm_receive(shm, link, until);
	if (shm->loans)
		work += shm_loans_look(shm, link);
	if (work && !link->in.hot)
		shm_heat(shm, link, (uint32_t)work);
	return work;
}

static int look_around(struct shm *shm, const struct shmbell_request *until)
{
	struct rankset due;
	int work = 0, rank;

	if (load_once(&shm->shared->any_news))
		shm_collect_news(shm);
	for (size_t i = 0; i < RANKSET_WORDS; i++)
		due.word[i] = shm->pending.word[i] | shm->unsure.word[i];
	for (unsigned int i = 0; i < shm->hot_count; i++)
		rankset_add(&due, shm->hot[i]->rank);

	while (!rankset_empty(&due) && !request_done(until)) {
		rank = rankset_pop_from(&due, shm->next_rank);
		work += look(shm, rank, until);
		shm->next_rank = rank + 1;
	}
	return work;
}

static NOINLINE void serve_if_due(struct region *region)
{
	int64_t now = clock_now();

	if (now < region->serve_at)
		return;
	region->serve_at = now + SERVE_PERIOD;
	region->ops->serve(region);
}

/*
 * Gives how much moved. It stops once @until is complete, so that a caller who keeps up gets each
 * message straight into its buffer, and none by way of the store.
 */
int shm_pass(struct shm *shm, const struct shmbell_request *until)
{
	int work = 0;

	if (unlikely(shm->region->serve_at))
		serve_if_due(shm->region);
	shm_refresh(shm);
	if (unlikely(shm->lost))
		return 0;
	if (!rankset_empty(&shm->sending))
		for_each_rank(rank, &shm->sending)
			work += shm_send_advance(shm, &shm->links[rank]);
	work += look_around(shm, until);
	if (request_done(until))
		return work;
	if (!rankset_empty(&shm->group.match.offering))
		for_each_rank(rank, &shm->group.match.offering)
			work += shm_grant(shm, &shm->links[rank]);
	if (load_once(shm->region->bells))
		work += shm_collect_region_bells(shm);
	return work;
}

int shm_progress(struct shmbell_group *group)
{
	uint32_t events = group->match.events;
	int work = shm_pass(to_shm(group), NULL);

	return work ?: events != group->match.events;
}

static bool anything_happened(struct shm *shm)
{
	uint32_t interrupts = load_once(&shm->group.interrupts);
	bool happened = shm_pass(shm, NULL) | shm_collective_news(shm);

	happened |= shm->armed_events != shm->group.match.events;
	happened |= shm->armed_interrupts != interrupts;
	shm->armed_events = shm->group.match.events;
	shm->armed_interrupts = interrupts;
	shm->armed_jammed = !rankset_empty(&shm->group.match.jammed);
	return happened;
}

int shm_arm(struct shmbell_group *group)
{
	struct shm *shm = to_shm(group);

	if (!anything_happened(shm) && !shm_note_closed(shm)) {
		shm->region->ops->clear(shm->region);
		shm_announce(shm, SLEEP_POLLING);
		activity_armed(group->activity, clock_now());
		if (!anything_happened(shm))
			return 0;
	}
	shm_retract(shm, SLEEP_POLLING);
	activity_armed(group->activity, 0);
	return group_arm_refused(group);
}

int shm_fd(struct shmbell_group *group)
{
	struct region *region = to_shm(group)->region;

	return region->ops->program_fd ? region->ops->program_fd(region) : region->poll_fd;
}
