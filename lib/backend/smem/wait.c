// SPDX-License-Identifier: MIT
/* How callers and the threads wait for each other, and what a caller is told if it is in vain. */
#include <stdio.h>

#include "backend/smem/smem.h"
#include "base/futex.h"

/* A hub that runs has said by then whom it waits for. */
#define HUB_SILENCE SECOND

void smem_changed(struct smem *s)
{
	futex_count(&s->events);
}

void smem_news(struct smem *s)
{
	if (s->armed)
		private_signal(s->poll_fd);
	s->armed = false;
	s->announced = false;
	smem_changed(s);
}

void smem_sleep(struct smem *s, int64_t deadline)
{
	uint32_t seen = load_once(&s->events);

	pthread_mutex_unlock(&s->lock);
	futex_sleep(&s->events, seen, deadline);
	pthread_mutex_lock(&s->lock);
}

void smem_post(struct smem *s, enum job_state *state)
{
	pthread_mutex_lock(&s->lock);
	*state = JOB_POSTED;
	pthread_mutex_unlock(&s->lock);
	smem_changed(s);
}

static int check(struct smem *s, bool (*ready)(struct smem *s), int64_t deadline,
		 struct activity_wait *wait)
{
	bool done;

	pthread_mutex_lock(&s->lock);
	done = ready(s);
	pthread_mutex_unlock(&s->lock);
	if (!deadline)
		return done ? 0 : -EAGAIN;
	activity_clock(wait, clock_now());
	if (done)
		return 0;
	if (load_once(&s->group.interrupts))
		return -ECANCELED;
	return wait->now >= deadline ? -ETIMEDOUT : -EINPROGRESS;
}

int smem_wait(struct smem *s, bool (*ready)(struct smem *s), int64_t deadline)
{
	static const struct activity_subject subject = { .peer = SHMBELL_ANY_RANK };
	struct shmbell_group *group = &s->group;
	struct activity_wait wait = { 0 };
	int ret;

	for (;;) {
		/* Pairs with the count in smem_changed(), which follows every change and interrupt. */
		uint32_t seen = load_ordered(&s->events);

		ret = check(s, ready, deadline, &wait);
		if (ret != -EINPROGRESS)
			break;
		activity_waiting(group->activity, &group->waits, &wait, NULL, &subject, wait.now);
		activity_add(&group->activity->sleeps, 1);
		group_unlock(group);
		futex_sleep(&s->events, seen, deadline);
		group_lock(group);
	}
	activity_waited(group->activity, &group->waits, &wait);
	return ret;
}

/* Outside the library, the worker decides: the fault may have come just after the last verdict. */
bool smem_step_over(struct smem *s)
{
	return s->step.state == JOB_DONE || (s->fault.kind && s->in_library);
}

int smem_step_collect(struct smem *s)
{
	int error = -EIO;

	pthread_mutex_lock(&s->lock);
	if (s->step.state == JOB_DONE) {
		s->step.state = JOB_IDLE;
		error = s->step.error;
	}
	pthread_mutex_unlock(&s->lock);
	return error;
}

struct text smem_awaited(struct smem *s)
{
	struct text text = { "the other ranks" };
	int rank = -1;

	pthread_mutex_lock(&s->lock);
	if (s->in_library || s->group.ranks == 1)
		snprintf(text.s, sizeof(text.s), "%s", smem_spec.file);
	else if (s->voting && s->awaited >= 0)
		rank = s->awaited;
	else if (s->group.ranks == 2)
		rank = !s->group.rank;
	else if (s->voting && s->group.rank && clock_now() - s->voted_at > HUB_SILENCE)
		rank = 0;
	pthread_mutex_unlock(&s->lock);
	return rank < 0 ? text : text_rank(rank, s->members[rank].pid);
}

int smem_word_fault(struct smem *s)
{
	struct smem_note fault;
	struct text who;

	pthread_mutex_lock(&s->lock);
	fault = s->fault;
	pthread_mutex_unlock(&s->lock);
	if (!fault.kind)
		return 0;
	who = text_rank(fault.rank, s->members[fault.rank].pid);
	if (fault.kind == SMEM_LEFT)
		return fail(EPIPE, "%s left", who.s);
	if (fault.kind == SMEM_DIED)
		return fail(ECONNRESET, "%s died", who.s);
	if (fault.kind != SMEM_FAILED)
		return fail(EPROTO, "%s sent nonsense", who.s);
	/* These two were set before the fault, and never change. */
	if (fault.rank == s->group.rank && s->own_error)
		return fail(-s->own_error, "%s", s->own_why);
	if (fault.detail)
		return fail(EIO, "%s failed on %s, with code %d", smem_spec.file, who.s,
			    (int32_t)fault.detail);
	return fail(EIO, "%s failed on %s", smem_spec.file, who.s);
}
