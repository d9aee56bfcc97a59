// SPDX-License-Identifier: MIT
/* Any rank may have written anything here, so each value is read once and checked. */
#include "transport/shm/describe.h"

#include <stdio.h>

#include <shmbell/loan.h>

#include "transport/shm/pools.h"
#include "base/clock.h"

#define MOST_SHOWN (1ULL << 48) /* of bytes or drops, so that no sum overflows */

_Static_assert(ARRAY_SIZE(((struct shmbell_pool_info *)NULL)->subscription) == MAX_SUBSCRIPTIONS,
	       "all fit");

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
	struct shm_layout layout;
	const uint64_t *steps;
	const struct shm_rank *shared;
	const struct shm_pool *pools; /* only these words: the pools' own space has holes */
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

/* Whether the rank's words are its latest generation's, and no longer its predecessor's. */
static bool has_joined(const struct source *source, int rank)
{
	uint32_t word = source->view->rank[rank].holder;

	/* Pairs with the release in its join. */
	return word && load_acquire(&source->shared[rank].activity.holder) ==
			       holder_word(word_generation(word), SHMBELL_HOLDER_HELD);
}

static void describe_rank(const struct source *source, int rank, struct shmbell_rank_info *info)
{
	const struct activity *activity = &source->shared[rank].activity;
	uint32_t word = source->view->rank[rank].holder;
	int64_t until;

	if (!has_joined(source, rank))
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

/* The two counts wrap, and have different writers, so @done may be ahead for a moment. */
static uint32_t backlog(const uint32_t *begun, const uint32_t *done, uint32_t most)
{
	/* In this order, a slow look misses some, rather than show a backlog that never was. */
	uint32_t first = load_acquire(begun), second = load_once(done);

	return after(first, second) ? (uint32_t)min_u64(first - second, most) : 0;
}

/* Gives the present holder's SUBSCRIPTION_* bits. One that is changing reads as never made. */
static uint32_t read_topic(const struct source *source, int rank,
			   struct shmbell_subscription_info *info)
{
	const struct shm_subscription *shared = &source->pools[rank].subscription[info->number];
	const uint64_t *place = info->number ? &shared->word : &source->shared[rank].subscription;
	/* The acquires pair with announce(). */
	uint64_t word = load_acquire(place);

	if (info->number) {
		info->tag = load_acquire(&shared->tag);
		info->mask = load_acquire(&shared->mask);
		info->flags = load_acquire(&shared->serves) ? SHMBELL_SUBSCRIPTION_SERVES : 0;
	}
	if (word >> 32 != source->view->rank[rank].holder || load_once(place) != word)
		return 0;
	return (uint32_t)word;
}

/* Whether there is anything to show. */
static bool describe_subscription(const struct source *source, int rank, int number,
				  struct shmbell_subscription_info *info)
{
	const struct shm_subscription *shared = &source->pools[rank].subscription[number];
	uint64_t before = load_once(&shared->dropped_before), dropped = load_once(&shared->dropped);
	uint32_t word;

	*info = (struct shmbell_subscription_info){ .number = number };
	word = read_topic(source, rank, info);
	if (number && !word)
		return false;
	info->held = load_once(&shared->held);
	info->dropped = min_u64(dropped - min_u64(before, dropped), MOST_SHOWN);
	if (!(info->flags & SHMBELL_SUBSCRIPTION_SERVES)) {
		info->waiting = backlog(&shared->queued, &shared->passed,
					(uint32_t)source->ranks * source->layout.frame_slots);
		info->depth = word & SUBSCRIPTION_DEPTH;
	}
	if (word & SUBSCRIPTION_DEPTH) {
		info->flags |= word & SUBSCRIPTION_DROPS ? SHMBELL_SUBSCRIPTION_DROPS : 0;
		return true;
	}
	info->flags |= SHMBELL_SUBSCRIPTION_INACTIVE;
	return info->held || (!number && info->waiting);
}

/* Fills @info, which is zero, and gives the holder's config.loan_bytes. */
static uint64_t describe_pool(const struct source *source, int rank, struct shmbell_pool_info *info)
{
	const struct shm_pool *pool = &source->pools[rank];
	uint32_t word = source->view->rank[rank].holder;
	uint64_t loan_bytes, numbers;

	if (!word)
		return 0;
	info->jobs_waiting = backlog(&pool->dispatched, &pool->claimed, MAX_REFS);
	/* Nobody keeps the rest true after the holder's end. */
	if (!word_held(word) || !has_joined(source, rank))
		return 0;
	loan_bytes = min_u64(load_once(&pool->loan_bytes), MOST_SHOWN);
	info->flags = SHMBELL_POOL_HELD;
	info->limit = loan_bytes ?: load_once(&pool->publisher) == word ? SHMBELL_POOL_LIMIT : 0;
	info->reserved_bytes = min_u64(load_once(&pool->reserved_bytes), MOST_SHOWN);
	info->out_bytes = min_u64(load_once(&pool->out_bytes), MOST_SHOWN);
	info->out_buffers = load_once(&pool->out_buffers);
	info->retained = load_once(&pool->retained);
	numbers = load_once(&pool->subscribed) | 1;
	for (int number = 0; number < MAX_SUBSCRIPTIONS; number++) {
		struct shmbell_subscription_info found;

		if ((numbers >> number & 1) && describe_subscription(source, rank, number, &found))
			info->subscription[info->subscriptions++] = found;
	}
	return loan_bytes;
}

static void sum_pools(const struct source *source, struct shmbell_region_info *info)
{
	info->lenders = 0;
	info->loan_bytes = 0;
	for (int rank = 0; rank < source->ranks; rank++) {
		struct shmbell_pool_info pool = { 0 };
		uint64_t loan_bytes = describe_pool(source, rank, &pool);

		info->lenders += pool.limit != 0;
		info->loan_bytes = max_u64(info->loan_bytes, loan_bytes);
		info->pool_bytes += pool.reserved_bytes;
		info->out_bytes += pool.out_bytes;
		info->jobs_waiting += pool.jobs_waiting;
		for (uint32_t i = 0; i < pool.subscriptions; i++) {
			info->frames_waiting += pool.subscription[i].waiting;
			info->frames_held += pool.subscription[i].held;
			info->frames_dropped += pool.subscription[i].dropped;
		}
	}
	info->bytes += info->pool_bytes;
}

/* An area with @bytes for each rank, or NULL if the view does not have all of it. */
static const void *area_at(const struct region_view *view, uint64_t offset, size_t bytes)
{
	if (!view->memory || offset + (uint64_t)view->shape.ranks * bytes > view->mapped_bytes)
		return NULL;
	return (const char *)view->memory + offset;
}

/* False if the layout is not ours. Each area lies behind the one before, so it implies that one. */
static bool source_init(struct source *source, const struct region_view *view)
{
	const struct shmbell_shape *shape = &view->shape;
	struct shm_layout *layout = &source->layout;

	*source = (struct source){ .view = view, .ranks = (int)shape->ranks };
	if ((shape->protocol != SHM_PROTOCOL && shape->protocol != SHM_PROTOCOL_RAM) ||
	    !shm_layout_init(layout, shape) || layout->bytes != shape->bytes)
		return false;
	source->steps = area_at(view, layout->steps, sizeof(*source->steps));
	source->shared = area_at(view, layout->rank, sizeof(*source->shared));
	if (layout->pool_words)
		source->pools = area_at(view, layout->pool_words, sizeof(*source->pools));
	return true;
}

void shm_describe(const struct region_view *view, struct shmbell_region_info *info)
{
	const struct shmbell_shape *shape = &view->shape;
	struct source source;

	if (!source_init(&source, view))
		return;
	info->memory_bytes = shape->params[PARAM_MEMORY_BYTES];
	info->common_bytes = shape->params[PARAM_COMMON_BYTES];
	info->loan_bytes = shape->protocol == SHM_PROTOCOL ? shape->params[PARAM_LOAN_BYTES] : 0;
	info->lenders = (uint32_t)shape->params[PARAM_LENDERS];
	for (int rank = 0; source.shared && rank < source.ranks; rank++)
		describe_rank(&source, rank, &info->rank[rank]);
	if (source.pools)
		sum_pools(&source, info);
}

void shm_describe_pools(const struct region_view *view, struct shmbell_pool_info *pools,
			size_t count)
{
	struct source source;

	if (!source_init(&source, view) || !source.pools)
		return;
	for (int rank = 0; rank < source.ranks && (size_t)rank < count; rank++)
		describe_pool(&source, rank, &pools[rank]);
}
