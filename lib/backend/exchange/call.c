// SPDX-License-Identifier: MIT
/* A call of a collective: entering it, running its steps, resuming it, and wording its failure. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/exchange/state.h"
#include "base/clock.h"
#include "base/error.h"

#define NAMED_RANKS 4
#define TIME_TO_ASK SECOND /* before a timeout, or half of it if that is less */

struct exchange *exchange_create(struct shmbell_group *group, const struct exchange_ops *ops)
{
	struct exchange *x = calloc(1, sizeof(*x));

	if (!x)
		return NULL;
	x->group = group;
	x->ops = ops;
	x->rank = group->rank;
	x->ranks = group->ranks;
	while (1 << x->levels < x->ranks)
		x->levels++;
	x->sent = x->levels;
	x->key.roster = (uint32_t)x->ranks;
	x->ended = NO_RANK;
	x->suspect = NO_RANK;
	for (int rank = 0; rank < x->ranks; rank++) {
		x->member[rank] = 1;
		x->regrouping |= word_living(holder_of(x, rank)) != 1;
	}
	return x;
}

void exchange_destroy(struct exchange *x)
{
	if (!x)
		return;
	for (int level = 0; level < x->levels; level++) {
		free(x->inbox[level].note[0].room.data);
		free(x->inbox[level].note[1].room.data);
	}
	free(x->blocks.room.data);
	free(x->blocks.packed.data);
	free(x);
}

/* Whether nothing can finish before somebody takes @rank. */
static bool vacant(const struct exchange *x, int rank)
{
	return x->regrouping ? !word_held(holder_of(x, rank)) : !holder_of(x, rank);
}

struct activity_subject exchange_subject(const struct exchange *x)
{
	struct activity_subject subject;

	activity_about(&subject,
		       x->regrouping ? ACTIVITY_REGROUP : activity_collective(x->entered.kind),
		       x->state == STEP_RUNNING ? step_awaited(x) : SHMBELL_ANY_RANK, 0);
	return subject;
}

static int wait_failed(struct exchange *x, const char *call, int error, int64_t timeout_ns)
{
	char names[NAMED_RANKS * (sizeof(struct text) + 2) + 32] = "the other ranks", *end = names;
	int count = 0;

	for (int rank = 0; rank < x->ranks; rank++)
		if (vacant(x, rank) && ++count <= NAMED_RANKS)
			end = stpcpy(stpcpy(end, count > 1 ? ", " : ""),
				     group_label(x->group, rank));
	if (count > NAMED_RANKS)
		end += sprintf(end, " and %d more", count - NAMED_RANKS);
	if (count && x->regrouping)
		stpcpy(end, " to be held");
	if (!count && x->state == STEP_RUNNING)
		stpcpy(end,
		       group_label(x->group, x->suspect != NO_RANK ? x->suspect : step_awaited(x)));
	return group_wait_failed(x->group, call, error, timeout_ns, names);
}

static NOINLINE int word_failure(struct exchange *x, const struct collective *call)
{
	const char *name = collective_name(call->kind);
	struct shmbell_group *group = x->group;
	shmbell_peer culprit = member_of(x, x->culprit);

	switch (x->fault) {
	case FAULT_DIED:
		return group_peer_failed(group, name, -ECONNRESET, culprit);
	case FAULT_LEFT:
		return group_peer_failed(group, name, -EPIPE, culprit);
	case FAULT_NONSENSE:
		return fail(EPROTO, "%s on %s: %s sent nonsense", name, group->address,
			    group_peer_text(group, culprit).s);
	case FAULT_MEMORY:
		return fail(ENOMEM, "%s on %s: %s ran out of memory", name, group->address,
			    group_peer_text(group, culprit).s);
	default:
		return collective_disagreed(group, call, &x->entered, x->culprit, x->odd.kind,
					    x->odd.bytes);
	}
}

/* All steps of a call share its timeout. */
struct patience {
	int64_t timeout_ns, deadline;
};

static int wait_until(struct exchange *x, int64_t deadline)
{
	return x->ops->wait(x->group,
			    (int64_t)max_u64(deadline - min_u64(clock_now(), deadline), 1));
}

static int finish_step(struct exchange *x, struct patience *patience)
{
	int64_t timeout_ns = patience->timeout_ns;
	int ret;

	exchange_progress(x);
	if (exchange_ready(x))
		return 0;
	if (!timeout_ns || timeout_ns == SHMBELL_FOREVER)
		return x->ops->wait(x->group, timeout_ns);
	if (!patience->deadline)
		patience->deadline = clock_deadline(clock_now(), timeout_ns);
	ret = wait_until(x, patience->deadline - (int64_t)min_u64(timeout_ns / 2, TIME_TO_ASK));
	if (ret != -ETIMEDOUT)
		return ret;
	ask_begin(x);
	exchange_progress(x);
	return wait_until(x, patience->deadline);
}

static void end_regroup(struct exchange *x)
{
	x->regrouping = false;
	x->state = STEP_IDLE;
	x->noticed = true;
	for (int rank = 0; rank < x->ranks; rank++)
		ends_forget(&x->group->match.ends, rank, x->member[rank]);
}

/* Gives 0 when the call is complete or a step has failed, else why the wait ended. */
static int run(struct exchange *x, const struct collective *call, int64_t timeout_ns)
{
	struct patience patience = { timeout_ns, 0 };
	int ret;

	if (unlikely(x->regrouping)) {
		x->noticed = true;
		ret = finish_step(x, &patience);
		if (ret)
			return ret;
		end_regroup(x);
		if (call->kind == COLLECTIVE_REGROUP)
			return 0;
	}
	do {
		if (x->state == STEP_IDLE) {
			blocks_load(x, call);
			step_begin(x, call);
		}
		ret = finish_step(x, &patience);
		if (ret || x->fault)
			return ret;
		x->state = STEP_IDLE;
	} while (!blocks_store(x, call));
	return 0;
}

static int enter(struct exchange *x, const struct collective *call)
{
	const char *name = collective_name(call->kind), *address = x->group->address;

	if (unlikely(x->calling))
		return collective_busy(x->group, call, &x->entered);
	if (unlikely(call->kind == COLLECTIVE_REGROUP)) {
		if (!x->regrouping)
			step_regroup(x);
		return 0;
	}
	if (unlikely(x->entered.kind) && !collective_resumes(call, &x->entered, x->blocks.offset))
		return collective_unfinished(x->group, call, &x->entered);
	if (unlikely(x->entered.kind))
		return 0;
	if (unlikely(x->fault))
		return word_failure(x, call);
	if (!blocks_reserve(x, call))
		return fail(ENOMEM, "%s on %s: there is no memory for its buffers", name, address);
	return 0;
}

int exchange_collective(struct exchange *x, const struct collective *call, int64_t timeout_ns)
{
	int ret = enter(x, call);

	if (ret)
		return ret;
	x->entered = *call;
	x->calling = true;
	ret = run(x, call, timeout_ns);
	x->calling = false;
	if (ret)
		return wait_failed(x, collective_name(call->kind), ret, timeout_ns);
	if (unlikely(x->fault))
		ret = word_failure(x, call);
	x->entered.kind = COLLECTIVE_NONE;
	return ret;
}
