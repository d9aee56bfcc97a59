// SPDX-License-Identifier: MIT
/* Any rank may have written anything here, so each value is read once and checked. */
#include "transport/shm/describe.h"

#include <stdio.h>

#include "transport/shm/layout.h"
#include "base/clock.h"

static const char *const call_names[] = {
	[ACTIVITY_SEND] = "send",
	[ACTIVITY_RECV] = "receive",
	[ACTIVITY_PROBE] = "probe",
	[ACTIVITY_CLAIM] = "claim",
	[ACTIVITY_BARRIER] = "barrier",
	[ACTIVITY_ALLGATHER] = "allgather",
	[ACTIVITY_BROADCAST] = "broadcast",
	[ACTIVITY_ALLREDUCE] = "allreduce",
	[ACTIVITY_REGROUP] = "regroup",
	[ACTIVITY_BELLS] = "wait",
	[ACTIVITY_BORROW] = "borrow",
	[ACTIVITY_PUBLISH] = "publish",
	[ACTIVITY_TAKE] = "take",
	[ACTIVITY_REDUCE] = "reduce",
	[ACTIVITY_REDUCE_SCATTER] = "reduce_scatter",
	[ACTIVITY_GATHER] = "gather",
	[ACTIVITY_SCATTER] = "scatter",
	[ACTIVITY_ALLTOALL] = "alltoall",
	[ACTIVITY_SCAN] = "scan",
	[ACTIVITY_EXSCAN] = "exscan",
	[ACTIVITY_SPLIT] = "split",
	[ACTIVITY_WAIT_UNTIL] = "wait_until",
};

struct source {
	const struct region_view *view;
	const struct shm_rank *shared;
	const uint64_t *steps;
	int ranks;
};

struct shown_wait {
	uint64_t since_ns, detail;
	uint32_t call;
	int32_t peer;
};

static struct shown_wait read_wait(const struct activity *activity)
{
	struct shown_wait wait;

	/* The acquires pair with activity_show(). A wait that keeps changing is not worth showing. */
	for (int tries = 8; tries; tries--) {
		wait.since_ns = load_acquire(&activity->since_ns);
		wait.detail = load_acquire(&activity->detail);
		wait.call = load_acquire(&activity->call);
		wait.peer = load_acquire(&activity->peer);
		if (load_once(&activity->since_ns) == wait.since_ns)
			return wait;
	}
	return (struct shown_wait){ 0 };
}

static uint64_t step_of(const struct source *source, int rank, bool regroup)
{
	return load_once(regroup ? &source->shared[rank].regroup : &source->steps[rank]);
}

/* A rank in a collective sleeps until the last one comes, so the peer that it wrote is stale. */
static int first_missing(const struct source *source, int waiter, bool regroup)
{
	uint64_t ours = step_of(source, waiter, regroup);

	for (int rank = 0; regroup && rank < source->ranks; rank++)
		if (!word_held(source->view->rank[rank].holder))
			return rank;
	for (int rank = 0; rank < source->ranks; rank++) {
		uint64_t theirs = step_of(source, rank, regroup);

		if (theirs >> 32 != ours >> 32 || after((uint32_t)ours, (uint32_t)theirs))
			return rank;
	}
	return SHMBELL_ANY_RANK;
}

static bool is_collective(uint32_t call)
{
	return (call >= ACTIVITY_BARRIER && call <= ACTIVITY_REGROUP) ||
	       (call >= ACTIVITY_REDUCE && call <= ACTIVITY_SPLIT);
}

static void set_call(struct shmbell_rank_info *info, const char *call, uint64_t since_ns)
{
	uint64_t now = (uint64_t)clock_now();

	snprintf(info->call, sizeof(info->call), "%s", call);
	info->waiting_ns = now - min_u64(since_ns, now);
}

static void describe_wait(const struct source *source, int rank, struct shmbell_rank_info *info)
{
	const struct activity *activity = &source->shared[rank].activity;
	struct shown_wait wait = read_wait(activity);
	uint64_t armed_ns = load_once(&activity->armed_ns);

	if (!wait.since_ns || !wait.call || wait.call >= ARRAY_SIZE(call_names)) {
		/* One that does not answer its descriptor is not waiting for anything. */
		if (armed_ns && !load_once(&source->shared[rank].any_news) &&
		    !load_once(&source->shared[rank].written))
			set_call(info, "armed", armed_ns);
		return;
	}
	set_call(info, call_names[wait.call], wait.since_ns);
	/* Only its members know where a team's steps are. */
	if (is_collective(wait.call) && !wait.detail)
		info->peer = first_missing(source, rank, wait.call == ACTIVITY_REGROUP);
	else if (wait.peer >= 0 && wait.peer < source->ranks)
		info->peer = wait.peer;
	if (wait.call == ACTIVITY_BELLS)
		info->bells = (uint32_t)wait.detail;
	if (wait.call <= ACTIVITY_CLAIM) {
		info->flags |= SHMBELL_RANK_TAG;
		info->tag = wait.detail;
	}
}

static void describe_rank(const struct source *source, int rank, struct shmbell_rank_info *info)
{
	const struct activity *activity = &source->shared[rank].activity;
	uint32_t word = source->view->rank[rank].holder;
	int64_t until;

	/* Pairs with the release in its join. */
	if (!word || load_acquire(&activity->holder) !=
			     holder_word(word_generation(word), SHMBELL_HOLDER_HELD))
		return;
	info->flags |= SHMBELL_RANK_ACTIVITY;
	info->messages_sent = load_once(&activity->messages_sent);
	info->bytes_sent = load_once(&activity->bytes_sent);
	info->messages_received = load_once(&activity->messages_received);
	info->bytes_received = load_once(&activity->bytes_received);
	info->sleeps = load_once(&activity->sleeps);
	info->queued = load_once(&activity->queued);
	info->deaths = load_once(&activity->deaths);
	/* How long a wait lasted that ended in death is unknown, so it does not count. */
	until = word_held(word) ? clock_now() : (int64_t)load_once(&activity->since_ns);
	info->waited_ns = activity_waited_ns(activity, until);
	if (word_held(word))
		describe_wait(source, rank, info);
}

void shm_describe(const struct region_view *view, struct shmbell_region_info *info)
{
	const struct shmbell_shape *shape = &view->shape;
	struct source source = { .view = view, .ranks = (int)shape->ranks };
	struct shm_layout layout;

	if ((shape->protocol != SHM_PROTOCOL && shape->protocol != SHM_PROTOCOL_RAM) ||
	    !shm_layout_init(&layout, shape) || layout.bytes != shape->bytes)
		return;
	info->memory_bytes = shape->params[PARAM_MEMORY_BYTES];
	info->common_bytes = shape->params[PARAM_COMMON_BYTES];
	info->loan_bytes = shape->params[PARAM_LOAN_BYTES];
	info->lenders = (uint32_t)shape->params[PARAM_LENDERS];

	if (!view->memory ||
	    max_u64(layout.rank + shape->ranks * sizeof(struct shm_rank),
		    layout.steps + shape->ranks * sizeof(uint64_t)) > view->mapped_bytes)
		return;
	source.shared = (const void *)((const char *)view->memory + layout.rank);
	source.steps = (const void *)((const char *)view->memory + layout.steps);
	for (int rank = 0; rank < source.ranks; rank++)
		describe_rank(&source, rank, &info->rank[rank]);
}
