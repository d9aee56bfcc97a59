// SPDX-License-Identifier: MIT
/* Posting steps for the worker, and what a caller is told of them. */
#include <stdio.h>

#include "transport/smem/smem.h"

/* A rank 0 that runs has said by then whom it waits for. */
#define SILENCE SECOND

struct smem_buffers smem_buffers(const struct smem *s)
{
	return (struct smem_buffers){ s->mine, s->all, s->piece_bytes };
}

static void post(struct smem *s, struct smem_job *job, const struct smem_call *call, size_t bytes,
		 bool last)
{
	s->unannounced = true;
	pthread_mutex_lock(&s->lock);
	*job = (struct smem_job){ .posted = true, .last = last, .call = *call, .bytes = bytes };
	pthread_mutex_unlock(&s->lock);
	futex_count(&s->wakeup.count);
}

void smem_post_step(struct smem *s, const struct smem_call *call, size_t bytes, bool last)
{
	post(s, &s->step, call, bytes, last);
}

void smem_post_regroup(struct smem *s, const struct smem_call *call)
{
	post(s, &s->regroup, call, 0, true);
}

int smem_test(struct smem *s, int *rank, struct smem_call *odd)
{
	int ret;

	pthread_mutex_lock(&s->lock);
	ret = s->result;
	/* Outside the library, the worker decides: the fault may have come after the last verdict. */
	if (s->step.posted || s->regroup.posted)
		ret = s->fault.type && s->in_library ? -EIO : -EINPROGRESS;
	if (ret == -EINVAL && rank) {
		*rank = (int)s->verdict.rank;
		*odd = s->verdict.call;
	}
	pthread_mutex_unlock(&s->lock);
	return ret;
}

struct text smem_awaited(struct smem *s)
{
	struct text text = { "the other ranks" };
	int rank = -1;

	pthread_mutex_lock(&s->lock);
	if (s->in_library || s->ranks == 1)
		snprintf(text.s, sizeof(text.s), "%s", smem_spec.file);
	else if (s->voting && s->awaited >= 0)
		rank = s->awaited;
	else if (s->ranks == 2)
		rank = !s->rank;
	else if (s->voting && s->rank && clock_now() - s->voted_at > SILENCE)
		rank = 0;
	pthread_mutex_unlock(&s->lock);
	return rank < 0 ? text : text_rank(rank, s->pids[rank]);
}

int smem_fault(struct smem *s)
{
	struct smem_message fault;
	struct text who;

	pthread_mutex_lock(&s->lock);
	fault = s->fault;
	pthread_mutex_unlock(&s->lock);
	if (!fault.type)
		return 0;
	who = text_rank((int)fault.rank, s->pids[fault.rank]);
	if (fault.type == SMEM_LEFT)
		return fail(EPIPE, "%s left", who.s);
	if (fault.type == SMEM_DIED)
		return fail(ECONNRESET, "%s died", who.s);
	if (fault.type == SMEM_NONSENSE)
		return fail(EPROTO, "%s sent nonsense", who.s);
	/* These two were set before the fault, and never change after it. */
	if ((int)fault.rank == s->rank && s->own_error)
		return fail(-s->own_error, "%s", s->own_why);
	if (fault.call.detail)
		return fail(EIO, "%s failed on %s, with code %d", smem_spec.file, who.s,
			    (int32_t)fault.call.detail);
	return fail(EIO, "%s failed on %s", smem_spec.file, who.s);
}
