// SPDX-License-Identifier: MIT
/* The caller's side of the collectives. It hands the worker one piece at a time. */
#include <string.h>

#include "backend/smem/smem.h"

static int word_fault(struct smem *s, const struct collective *call)
{
	int ret = smem_word_fault(s);

	if (ret)
		error_prefix("%s on %s: ", collective_name(call->kind), s->group.address);
	return ret;
}

static int word_disagreement(struct smem *s, const struct collective *call)
{
	const struct smem_note *odd = &s->step.odd;

	return collective_disagreed(&s->group, call, &s->entered, odd->rank, odd->kind, odd->bytes);
}

static void post_piece(struct smem *s, const struct collective *call)
{
	struct smem_step *step = &s->step;

	step->kind = call->kind;
	step->detail = call->detail;
	step->total = call->bytes;
	step->bytes = min_u64(call->bytes - s->offset, s->piece_bytes);
	step->last = s->offset + step->bytes == call->bytes;
	if (call->in && step->bytes)
		memcpy(step->mine, call->in + s->offset, step->bytes);
	smem_post(s, &step->state);
}

static void store_piece(struct smem *s, const struct collective *call)
{
	const struct smem_step *step = &s->step;

	if (!step->bytes)
		return;
	if (call->kind == COLLECTIVE_ALLGATHER)
		for (size_t rank = 0; rank < s->object.ranks; rank++)
			memcpy(call->out + rank * call->bytes + s->offset,
			       step->all + rank * step->bytes, step->bytes);
	else if (call->kind == COLLECTIVE_ALLREDUCE)
		memcpy(call->out + s->offset, step->all, step->bytes);
	else if (!call->in)
		memcpy(call->out + s->offset, step->all + call->detail * step->bytes, step->bytes);
	s->offset += step->bytes;
}

/* @resumed means that a piece is posted already. Failures other than a wait's are worded. */
static int run_pieces(struct smem *s, const struct collective *call, bool resumed, int64_t deadline)
{
	for (;; resumed = false) {
		int ret;

		if (!resumed)
			post_piece(s, call);
		ret = smem_wait(s, smem_step_over, deadline);
		if (ret)
			return ret;
		ret = smem_step_collect(s);
		s->disagreed = ret == -EINVAL;
		if (ret)
			return s->disagreed ? word_disagreement(s, call) : word_fault(s, call);
		store_piece(s, call);
		if (s->step.last)
			return 0;
	}
}

static bool regroup_over(struct smem *s)
{
	if (s->regroup != JOB_DONE)
		return s->fault.kind && s->in_library;
	s->regroup = JOB_IDLE;
	s->step.state = JOB_IDLE;
	s->disagreed = false;
	return true;
}

/* The worker finishes a piece that is still posted first, since the hub may have its vote. */
static int regroup(struct smem *s, const struct collective *call, bool resumed, int64_t deadline)
{
	bool regrouped;
	int ret;

	if (!resumed) {
		s->regrouped = false;
		smem_post(s, &s->regroup);
	}
	ret = smem_wait(s, regroup_over, deadline);
	if (ret)
		return ret;
	pthread_mutex_lock(&s->lock);
	regrouped = s->regrouped;
	pthread_mutex_unlock(&s->lock);
	return regrouped ? 0 : word_fault(s, call);
}

/* For a call that resumes none. After a fault, the worker may be stuck with the step's buffers. */
static int check_entry(struct smem *s, const struct collective *call)
{
	if (call->kind != COLLECTIVE_REGROUP && s->entered.kind)
		return collective_unfinished(&s->group, call, &s->entered);
	if (call->kind != COLLECTIVE_REGROUP && s->disagreed)
		return word_fault(s, call) ?: word_disagreement(s, call);
	return word_fault(s, call);
}

int smem_collective(struct shmbell_group *group, const struct collective *call, int64_t timeout_ns)
{
	const char *name = collective_name(call->kind);
	struct smem *s = to_smem(group);
	bool resumed = collective_resumes(call, &s->entered, s->offset);
	int ret;

	if (s->running)
		return collective_busy(&s->group, call, &s->entered);
	ret = resumed ? 0 : check_entry(s, call);
	if (ret)
		return ret;
	s->entered = *call;
	s->running = true;
	if (call->kind == COLLECTIVE_REGROUP) {
		s->offset = 0;
		ret = regroup(s, call, resumed, smem_deadline(timeout_ns));
	} else {
		ret = run_pieces(s, call, resumed, smem_deadline(timeout_ns));
	}
	s->running = false;
	if (ret == -EAGAIN || ret == -ETIMEDOUT || ret == -ECANCELED)
		return group_wait_failed(group, name, ret, timeout_ns, smem_awaited(s).s);
	s->entered.kind = COLLECTIVE_NONE;
	s->offset = 0;
	return ret;
}
