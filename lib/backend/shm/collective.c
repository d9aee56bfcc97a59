// SPDX-License-Identifier: MIT
/*
 * Collectives are made of steps. In each, a rank stages its data, publishes the step's number and
 * waits for everybody else's. No rank gets more than one step ahead, so two stages are enough.
 *
 * Steps count within an era, which each regroup begins. The members agree on it through the roster,
 * the sum of their generations, which only grows.
 */
#include "backend/shm/stage.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"

#define NAMED_RANKS 4

static void begin_era(struct collectives *c, uint32_t roster, uint32_t round)
{
	c->roster = roster;
	c->round = round;
	c->era = roster * 0x9e3779b1 + round;
	c->step = 0;
}

void shm_collectives_init(struct shm *shm)
{
	struct collectives *c = &shm->collectives;

	c->steps = shm_at(shm, shm->layout.steps);
	begin_era(c, (uint32_t)shm->group.ranks, 0);
	for (int rank = 0; rank < shm->group.ranks; rank++) {
		shm->links[rank].member = 1;
		c->newcomer |= word_living(shm_holder(shm, rank)->word) != 1;
	}
}

static bool regrouping(const struct collectives *c)
{
	return c->newcomer || c->entered.kind == COLLECTIVE_REGROUP;
}

static uint64_t *word_of(struct shm *shm, int rank)
{
	return regrouping(&shm->collectives) ? &shm->links[rank].shared->regroup :
					       &shm->collectives.steps[rank];
}

/* Whether a rank that published @word has reached ours, or the one after it. */
static bool reached(const struct collectives *c, uint64_t word)
{
	uint32_t ahead = (uint32_t)word - (uint32_t)c->published;

	if (word >> 32 != c->published >> 32)
		return false;
	if (regrouping(c))
		return ahead <= 1;
	return !ahead || ((uint32_t)word & ~(STEP_ONE - 1)) == c->step + STEP_ONE;
}

/* Move on to the first rank that is awaited. False if there is none; else *@word is its word. */
static bool awaiting(struct shm *shm, uint64_t *word)
{
	struct collectives *c = &shm->collectives;

	for (; c->missing < shm->group.ranks; c->missing++) {
		/* Pairs with the release in publish(): its stage is written. */
		*word = load_acquire(word_of(shm, c->missing));
		if (!reached(c, *word))
			return true;
	}
	return false;
}

/* Whether that was the last one. */
static bool publish(struct shm *shm, uint64_t word)
{
	struct collectives *c = &shm->collectives;

	c->published = word;
	c->missing = 0;
	c->announced = false;
	store_release(word_of(shm, shm->group.rank), word);
	/*
	 * Pairs with the same fence on the others, and with shm_announce(). Whoever fences last sees
	 * all words, and a sleeper either sees them too or is seen.
	 */
	full_fence();
	if (awaiting(shm, &word))
		return false;
	shm_wake_peers(shm);
	return true;
}

static int break_off(struct shm *shm, int error, int rank)
{
	shm->collectives.error = error;
	shm->collectives.culprit = peer_make(rank, shm->links[rank].member);
	return error;
}

/* Fail if a member was replaced, or has ended without doing its part of the published step. */
static int check_members(struct shm *shm)
{
	struct collectives *c = &shm->collectives;

	for (int rank = 0; rank < shm->group.ranks; rank++) {
		shmbell_peer member = peer_make(rank, shm->links[rank].member);
		uint32_t word = shm_holder(shm, rank)->word;
		int ret = word ? ends_resolve(&shm->group.match.ends, &member) : 0;

		if (!ret)
			continue;
		if (word_generation(word) != peer_generation(member) ||
		    (c->published && !reached(c, load_once(&c->steps[rank]))))
			return break_off(shm, ret == -EINVAL ? -EPROTO : ret, rank);
	}
	return 0;
}

static void watch(struct shm *shm, struct waiter *waiter, uint64_t word)
{
	waiter->word = (const uint32_t *)word_of(shm, shm->collectives.missing);
	waiter->value = (uint32_t)word;
	activity_about(&waiter->subject,
		       regrouping(&shm->collectives) ?
			       ACTIVITY_REGROUP :
			       activity_collective(shm->collectives.entered.kind),
		       shm->collectives.missing, 0);
}

/* Whether a rank that published @word is at our step, but of another collective. */
static bool disagrees(const struct collectives *c, uint64_t word)
{
	return word != c->published && word >> KIND_BITS == c->published >> KIND_BITS;
}

static int check_step(struct shm *shm, struct waiter *waiter)
{
	struct collectives *c = &shm->collectives;
	uint64_t word;

	if (!awaiting(shm, &word))
		return 0;
	if (disagrees(c, word)) {
		/* Those who sleep would otherwise wait for a last rank that never comes. */
		shm_wake_peers(shm);
		return break_off(shm, -EINVAL, c->missing);
	}
	watch(shm, waiter, word);
	return (c->disturbed ? check_members(shm) : 0) ?: -EINPROGRESS;
}

/* Publish the present roster, if all ranks are held and we have not done so. */
static void propose(struct shm *shm)
{
	struct collectives *c = &shm->collectives;
	uint32_t roster = 0;

	for (int rank = 0; rank < shm->group.ranks; rank++) {
		if (!word_held(shm_holder(shm, rank)->word))
			return;
		roster += word_generation(shm_holder(shm, rank)->word);
	}
	if (c->published && c->published >> 32 == roster)
		return;
	for (int rank = 0; rank < shm->group.ranks; rank++)
		shm->links[rank].member = word_generation(shm_holder(shm, rank)->word);
	c->disturbed = false;
	publish(shm, (uint64_t)roster << 32 | (roster == c->roster ? c->round + 1 : 1));
}

static int check_regroup(struct shm *shm, struct waiter *waiter)
{
	struct collectives *c = &shm->collectives;
	uint64_t word;

	/* First, because a rank that has finished may have left already. */
	if (c->published && !awaiting(shm, &word))
		return 0;
	propose(shm);
	activity_about(&waiter->subject, ACTIVITY_REGROUP, SHMBELL_ANY_RANK, 0);
	if (!c->published)
		return -EINPROGRESS;
	if (!awaiting(shm, &word))
		return 0;
	watch(shm, waiter, word);
	return -EINPROGRESS;
}

static bool awaited(struct shm *shm, int rank, bool vacant_only)
{
	const struct collectives *c = &shm->collectives;

	if (vacant_only)
		return !word_held(shm_holder(shm, rank)->word);
	return !reached(c, load_once(word_of(shm, rank)));
}

static int wait_failed(struct shm *shm, const char *call, int error, int64_t timeout_ns)
{
	char names[NAMED_RANKS * (sizeof(struct text) + 2) + 32] = "the other ranks", *end = names;
	bool vacancy = false;
	int count = 0;

	for (int rank = 0; regrouping(&shm->collectives) && rank < shm->group.ranks; rank++)
		vacancy |= awaited(shm, rank, true);
	for (int rank = 0; rank < shm->group.ranks; rank++)
		if (awaited(shm, rank, vacancy) && ++count <= NAMED_RANKS)
			end = stpcpy(stpcpy(end, count > 1 ? ", " : ""),
				     group_label(&shm->group, rank));
	if (count > NAMED_RANKS)
		end += sprintf(end, " and %d more", count - NAMED_RANKS);
	if (vacancy)
		stpcpy(end, " to be held");
	return group_wait_failed(&shm->group, call, error, timeout_ns, names);
}

static int regroup(struct shm *shm, const char *call, int64_t timeout_ns)
{
	struct collectives *c = &shm->collectives;
	struct waiter waiter = { .check = check_regroup };
	int ret = shm_wait(shm, &waiter, timeout_ns);

	if (ret)
		return wait_failed(shm, call, ret, timeout_ns);
	begin_era(c, (uint32_t)(c->published >> 32), (uint32_t)c->published);
	c->published = 0;
	c->newcomer = false;
	c->error = 0;
	for (int rank = 0; rank < shm->group.ranks; rank++)
		ends_forget(&shm->group.match.ends, rank, shm->links[rank].member);
	return 0;
}

static bool spin_for_step(struct shm *shm, uint32_t spins)
{
	uint64_t word;

	for (; spins && !load_once(&shm->group.contenders); spins--) {
		cpu_relax();
		if (!awaiting(shm, &word))
			return true;
	}
	return false;
}

static int run_step(struct shm *shm, const struct collective *call, int64_t timeout_ns)
{
	struct collectives *c = &shm->collectives;
	struct waiter waiter = { .check = check_step };
	bool done = false;
	int ret = 0;

	if (!c->published) {
		shm_refresh(shm);
		if (unlikely(c->disturbed) && check_members(shm))
			return c->error;
		c->step += STEP_ONE;
		if (call->kind != COLLECTIVE_BARRIER)
			stage_write(shm, call);
		done = publish(shm, (uint64_t)c->era << 32 | c->step | call->kind) ||
		       spin_for_step(shm, timeout_ns ? shm->short_spins : 0);
	}
	if (!done)
		ret = shm_wait(shm, &waiter, timeout_ns);
	if (ret)
		return ret;
	c->published = 0;
	if (call->kind == COLLECTIVE_BARRIER)
		return 0;
	ret = stage_disagreement(shm, call);
	if (ret >= 0)
		return break_off(shm, -EINVAL, ret);
	stage_read(shm, call);
	return 0;
}

static NOINLINE int word_failure(struct shm *shm, const struct collective *call)
{
	const struct collectives *c = &shm->collectives;
	struct shmbell_group *group = &shm->group;
	const char *name = collective_name(call->kind);
	int rank = peer_rank(c->culprit);
	uint32_t kind = load_once(&c->steps[rank]) % STEP_ONE;
	const struct shm_stage *theirs = stage_of(shm, rank, c->step);

	if (c->error != -EINVAL)
		return group_peer_failed(group, name, c->error, c->culprit);
	return collective_disagreed(group, call, &c->entered, rank, kind,
				    load_once(&theirs->bytes));
}

static int run(struct shm *shm, const struct collective *call, int64_t timeout_ns)
{
	struct collectives *c = &shm->collectives;
	int64_t deadline = 0, left = timeout_ns;
	int ret;

	/* All its steps share the timeout. One step alone needs no clock. */
	if (timeout_ns && (c->newcomer || call->kind == COLLECTIVE_ALLREDUCE ||
			   call->bytes > shm->layout.stage_bytes))
		deadline = clock_deadline(clock_now(), timeout_ns);
	if (unlikely(regrouping(c))) {
		ret = regroup(shm, collective_name(call->kind), timeout_ns);
		if (ret || call->kind == COLLECTIVE_REGROUP)
			return ret;
	}
	do {
		if (deadline)
			left = (int64_t)max_u64(deadline - min_u64(clock_now(), deadline), 1);
		ret = run_step(shm, call, left);
	} while (!ret && c->offset < call->bytes);
	if (likely(!ret))
		return 0;
	if (c->error)
		return word_failure(shm, call);
	return wait_failed(shm, collective_name(call->kind), ret, timeout_ns);
}

static NOINLINE int check_entry(struct shm *shm, const struct collective *call)
{
	struct collectives *c = &shm->collectives;

	if (c->running)
		return collective_busy(&shm->group, call, &c->entered);
	if (call->kind == COLLECTIVE_REGROUP) {
		if (!regrouping(c))
			c->published = 0;
		return 0;
	}
	if (!c->entered.kind)
		return word_failure(shm, call);
	if (!collective_resumes(call, &c->entered, c->offset))
		return collective_unfinished(&shm->group, call, &c->entered);
	return 0;
}

int shm_collective(struct shmbell_group *group, const struct collective *call, int64_t timeout_ns)
{
	struct shm *shm = to_shm(group);
	struct collectives *c = &shm->collectives;
	int ret;

	if (unlikely(c->entered.kind || c->error)) {
		ret = check_entry(shm, call);
		if (ret)
			return ret;
	}
	c->entered = *call;
	c->running = true;
	ret = run(shm, call, timeout_ns);
	c->running = false;
	if (likely(ret != -EAGAIN && ret != -ETIMEDOUT && ret != -ECANCELED)) {
		c->entered.kind = COLLECTIVE_NONE;
		c->published = 0;
		c->offset = 0;
		c->reduced = false;
	}
	return ret;
}

/* Whether repeating the entered collective would now get further. True once for each step. */
bool shm_collective_news(struct shm *shm)
{
	struct collectives *c = &shm->collectives;
	uint64_t word;

	if (!c->published || c->running || c->announced)
		return false;
	c->announced = !awaiting(shm, &word) || (!regrouping(c) && disagrees(c, word));
	return c->announced;
}
