// SPDX-License-Identifier: MIT
/*
 * The thread that makes the vendor's calls. There is only one, since the NPU's runtime keeps the
 * current device for each thread. It holds the lock, except while it sleeps or is in the library.
 */
#include <stdio.h>
#include <string.h>

#include "backend/smem/smem.h"
#include "backend/smem/user.h"
#include "base/stdfd.h"

/* How long the store waits for the other ranks after rank 0 has left. */
#define LINGER (5 * SECOND)

/* The kinds of vote that are no collective. */
enum {
	VOTE_STORE_LISTENS = 0x100,
	VOTE_CAME_OUT,
};

static void set_context(struct smem *s)
{
	pthread_mutex_unlock(&s->lock);
	s->context.error = smem_object_set_context(&s->object, s->context.data, s->context.bytes);
	snprintf(s->context.why, sizeof(s->context.why), "%s", shmbell_last_error());
	pthread_mutex_lock(&s->lock);
	s->context.state = JOB_DONE;
	smem_changed(s);
}

/* A collective that waits for a late rank does not hold up the context. */
static void rest(struct smem *s)
{
	if (s->context.state == JOB_POSTED)
		set_context(s);
	else
		smem_sleep(s, NEVER);
}

static bool broken(const struct smem *s)
{
	return s->fault.kind || s->leaving;
}

/* Wait until all ranks have voted. Gives an error as for a step. */
static int vote(struct smem *s, uint32_t kind, uint32_t detail, uint64_t bytes)
{
	const struct smem_note note = { .type = SMEM_VOTE,
					.rank = (uint16_t)s->group.rank,
					.kind = kind,
					.detail = detail,
					.bytes = bytes };

	if (broken(s))
		return -EIO;
	s->voting = true;
	s->voted_at = clock_now();
	s->awaited = -1;
	smem_note_send(&s->wire, &note, 1);
	while (s->voting && !broken(s))
		rest(s);
	if (s->voting)
		return -EIO;
	return smem_votes_agree(&note, &s->verdict) ? 0 : -EINVAL;
}

/* A vote on which only a faulty rank can disagree. */
static int confirm(struct smem *s, uint32_t kind)
{
	int ret = vote(s, kind, 0, 0);

	if (ret == -EINVAL)
		smem_record_fault(
			s, &(struct smem_note){ .rank = s->verdict.rank, .kind = SMEM_NONSENSE });
	return ret ? -EIO : 0;
}

static int in_library(struct smem *s, int (*call)(struct smem *s))
{
	struct smem_note fault = { .type = SMEM_FAULT,
				   .rank = (uint16_t)s->group.rank,
				   .kind = SMEM_FAILED };
	int ret;

	if (broken(s))
		return -EIO;
	s->in_library = true;
	pthread_mutex_unlock(&s->lock);
	ret = call(s);
	pthread_mutex_lock(&s->lock);
	s->in_library = false;
	if (!ret || broken(s))
		return ret ? -EIO : 0;
	s->own_error = ret;
	snprintf(s->own_why, sizeof(s->own_why), "%s", shmbell_last_error());
	fault.detail = (uint32_t)s->object.code;
	/* The hub sends it back, but after any other rank's fault that caused it. */
	smem_note_send(&s->wire, &fault, 1);
	while (!broken(s))
		rest(s);
	return -EIO;
}

static int connect_store(struct smem *s)
{
	return smem_object_connect(&s->object);
}

static int create(struct smem *s)
{
	return smem_object_create(&s->object);
}

/* A rank that connects before the store listens would lose a second. */
static int open_object(struct smem *s)
{
	int ret;

	/* Until all have come out, since the store's own thread accepts the others' connections. */
	stdfd_reserve();
	ret = s->group.rank ? 0 : in_library(s, connect_store);
	ret = ret ?: confirm(s, VOTE_STORE_LISTENS);
	if (!ret && s->group.rank)
		ret = in_library(s, connect_store);
	/* Create waits for all ranks, so none enters it unless all can. */
	ret = ret ?: confirm(s, VOTE_CAME_OUT);
	ret = ret ?: in_library(s, create);
	smem_user_watch_exit();
	ret = ret ?: confirm(s, VOTE_CAME_OUT);
	stdfd_release();
	return ret;
}

/* Each rank reduces one slice of the piece, and a second gather puts them side by side. */
static int gather(struct smem *s)
{
	const struct smem_step *step = &s->step;
	int ret = smem_object_gather(&s->object, step->mine, step->bytes, step->all);
	size_t slice, start, length;

	if (ret || step->kind != COLLECTIVE_ALLREDUCE || !step->bytes)
		return ret;
	slice = align_up(divide_up(step->bytes, s->object.ranks), sizeof(uint64_t));
	start = min_u64(slice * s->object.rank, step->bytes);
	length = min_u64(slice, step->bytes - start);
	memcpy(step->mine, step->all + start, length);
	for (size_t rank = 1; rank < s->object.ranks; rank++)
		reduce(step->detail, step->mine, step->all + rank * step->bytes + start, length);
	return smem_object_gather(&s->object, step->mine, slice, step->all);
}

static int run_step(struct smem *s)
{
	int ret = vote(s, s->step.kind, s->step.detail, s->step.total);

	s->step.odd = s->verdict;
	ret = ret ?: in_library(s, gather);
	/* After this, any rank may destroy the object or exit, and strand nobody. */
	if (!ret && s->step.last)
		ret = confirm(s, VOTE_CAME_OUT);
	return ret;
}

static void end_step(struct smem *s, int error)
{
	s->step.error = error;
	s->step.state = JOB_DONE;
	smem_news(s);
}

/* A rank that is at another call learns that we disagree, and comes to regroup too. */
static void regroup(struct smem *s)
{
	int ret;

	do
		ret = vote(s, COLLECTIVE_REGROUP, 0, 0);
	while (ret == -EINVAL);
	s->regrouped = !ret;
	s->regroup = JOB_DONE;
	smem_news(s);
}

/*
 * The others use rank 0's store to destroy their objects, and hang up at the hub to say that they
 * have. The uninit takes up to 2 s and needs no store, so all ranks make it at the same time.
 */
static void close_object(struct smem *s)
{
	int64_t deadline = clock_now() + LINGER;

	pthread_mutex_unlock(&s->lock);
	if (!smem_user_exiting())
		smem_object_destroy(&s->object);
	pthread_mutex_lock(&s->lock);
	s->destroyed = true;
	smem_changed(s);
	while (!s->group.rank && !s->unlinked && clock_now() < deadline)
		smem_sleep(s, deadline);
	pthread_mutex_unlock(&s->lock);
	smem_link_stop(s);
	if (smem_user_begin_uninit())
		smem_object_disconnect(&s->object);
	smem_user_end_uninit();
	pthread_mutex_lock(&s->lock);
}

void *smem_work(void *argument)
{
	struct smem *s = argument;
	bool abandoned;

	pthread_mutex_lock(&s->lock);
	end_step(s, open_object(s));
	while (!s->leaving) {
		if (s->step.state == JOB_POSTED)
			end_step(s, run_step(s));
		else if (s->regroup == JOB_POSTED)
			regroup(s);
		else
			rest(s);
	}
	close_object(s);
	s->finished = true;
	abandoned = s->abandoned;
	smem_changed(s);
	pthread_mutex_unlock(&s->lock);
	if (abandoned) {
		vendor_user_retire_thread(&smem_user);
		smem_free(s);
	}
	return NULL;
}
