// SPDX-License-Identifier: MIT
/*
 * The thread that makes the vendor's calls. There is only one, since the NPU's runtime keeps the
 * current device for each thread. It holds the lock, except while it sleeps or is in the library.
 */
#include <stdio.h>
#include <stdlib.h>

#include "transport/smem/smem.h"
#include "base/stdfd.h"

/* How long the store waits for the other ranks after rank 0 has left. */
#define STORE_GRACE (5 * SECOND)

/* How long exit() waits for a leave that is under way, and then for the library's uninit. */
#define EXIT_GRACE SECOND
#define UNINIT_GRACE (3 * SECOND) /* it joins a thread that sleeps for 2 s at a time */

/* The kinds of vote that are no collective. */
enum {
	VOTE_STORE_LISTENS = 0x100,
	VOTE_CAME_OUT,
};

struct vendor_user smem_user = { .spec = &smem_spec };

/*
 * Once exit() goes on to the library's destructors, the library must not be called. Each side stores
 * its own flag and then loads the other's, so at least one sees the other.
 */
static bool exiting, in_uninit;

static void at_exit(void)
{
	vendor_user_at_exit(&smem_user, clock_now() + EXIT_GRACE);
	store_ordered(&exiting, true);
	if (load_ordered(&in_uninit))
		vendor_user_at_exit(&smem_user, clock_now() + UNINIT_GRACE);
}

static void watch_exit(void)
{
	atexit(at_exit);
}

static void set_context(struct smem *s)
{
	pthread_mutex_unlock(&s->lock);
	s->context_error =
		smem_object_set_context(&s->object, s->context_data, (uint32_t)s->context.bytes);
	snprintf(s->context_why, sizeof(s->context_why), "%s", shmbell_last_error());
	pthread_mutex_lock(&s->lock);
	s->context.posted = false;
	futex_count(&s->wakeup.count);
}

/* A collective that waits for a late rank does not hold up the context. */
static void rest(struct smem *s)
{
	if (s->context.posted)
		set_context(s);
	else
		smem_sleep(s, NEVER);
}

static bool broken(const struct smem *s)
{
	return s->fault.type || s->leaving;
}

/* Wait until all ranks have voted. Gives an error as for a step. */
static int vote(struct smem *s, const struct smem_call *call)
{
	if (broken(s))
		return -EIO;
	s->voting = true;
	s->voted_at = clock_now();
	s->awaited = -1;
	smem_submit(s, &(struct smem_message){ SMEM_VOTE, s->rank, *call });
	while (s->voting && !broken(s))
		rest(s);
	if (s->voting)
		return -EIO;
	return smem_calls_agree(call, &s->verdict.call) ? 0 : -EINVAL;
}

/* A vote on which only a faulty rank can disagree. */
static int confirm(struct smem *s, uint32_t kind)
{
	int ret = vote(s, &(struct smem_call){ .kind = kind });

	if (ret == -EINVAL)
		smem_record_fault(s, &(struct smem_message){ .type = SMEM_NONSENSE,
							     .rank = s->verdict.rank });
	return ret ? -EIO : 0;
}

static int in_library(struct smem *s, int (*call)(struct smem *s))
{
	struct smem_message fault = { .type = SMEM_FAILED, .rank = s->rank };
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
	fault.call.detail = (uint32_t)s->object.code;
	/* Another rank's fault may have caused this one. If so, rank 0 passes that on first. */
	smem_serve(s);
	service_schedule(&s->service, s->roster.alarm);
	smem_submit(s, &fault);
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
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	/* Until all have come out, since the store's own thread accepts the others' connections. */
	stdfd_reserve();
	ret = s->rank ? 0 : in_library(s, connect_store);
	ret = ret ?: confirm(s, VOTE_STORE_LISTENS);
	if (!ret && s->rank)
		ret = in_library(s, connect_store);
	/* Create waits for all ranks, so none enters it unless all can. */
	ret = ret ?: confirm(s, VOTE_CAME_OUT);
	ret = ret ?: in_library(s, create);
	/* Exit handlers run in reverse, so ours comes before those of all that the library has made. */
	pthread_once(&once, watch_exit);
	ret = ret ?: confirm(s, VOTE_CAME_OUT);
	stdfd_release();
	return ret;
}

static int gather(struct smem *s)
{
	return smem_object_gather(&s->object, s->mine, s->step.bytes, s->all);
}

static int run_step(struct smem *s)
{
	int ret = vote(s, &s->step.call) ?: in_library(s, gather);

	/* After this, any rank may destroy the object or exit, and strand nobody. */
	return ret || !s->step.last ? ret : confirm(s, VOTE_CAME_OUT);
}

/* A rank that is at another call learns that we disagree, and comes to regroup too. */
static int regroup(struct smem *s)
{
	int ret;

	do
		ret = vote(s, &s->regroup.call);
	while (ret == -EINVAL);
	return ret;
}

static void finish(struct smem *s, struct smem_job *job, int result)
{
	s->result = result;
	job->posted = false;
	smem_news(s);
}

/*
 * The others use rank 0's store to destroy their objects, and leave the roster to say that they
 * have. The uninit takes up to 2 s and needs no store, so all ranks make it at the same time.
 */
static void close_object(struct smem *s)
{
	int64_t deadline = clock_now() + STORE_GRACE;

	pthread_mutex_unlock(&s->lock);
	if (!load_ordered(&exiting))
		smem_object_destroy(&s->object);
	pthread_mutex_lock(&s->lock);
	s->destroyed = true;
	futex_count(&s->wakeup.count);
	while (!s->rank && !s->unlinked && smem_connected(s) && clock_now() < deadline)
		smem_sleep(s, deadline);
	pthread_mutex_unlock(&s->lock);
	smem_unlink(s);
	store_ordered(&in_uninit, true);
	if (!load_ordered(&exiting))
		smem_object_disconnect(&s->object);
	store_ordered(&in_uninit, false);
	pthread_mutex_lock(&s->lock);
}

void *smem_work(void *argument)
{
	struct smem *s = argument;
	bool abandoned;

	pthread_mutex_lock(&s->lock);
	finish(s, &s->step, open_object(s));
	while (!s->leaving) {
		if (s->step.posted)
			finish(s, &s->step, run_step(s));
		else if (s->regroup.posted)
			finish(s, &s->regroup, regroup(s));
		else
			rest(s);
	}
	close_object(s);
	s->finished = true;
	abandoned = s->abandoned;
	futex_count(&s->wakeup.count);
	pthread_mutex_unlock(&s->lock);
	if (abandoned) {
		vendor_user_retire_thread(&smem_user);
		smem_free(s);
	}
	return NULL;
}
