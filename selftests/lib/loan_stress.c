// SPDX-License-Identifier: MIT
/* Loans under races: threads, random kills, and a peer that writes rubbish. All are seeded. */
#include "pools.h"

#define THREADS 3
#define FRAMES_EACH 1500
#define FRAME_BYTES(tag) (1 + (size_t)((tag)*2654435761U % (ROOM / 16)))

static _Atomic int next_thread, times_taken[THREADS * FRAMES_EACH];
static _Atomic uint64_t total_missed;

static int publish_a_share(struct shmbell_group *g, int64_t timeout)
{
	uint64_t first = (uint64_t)next_thread++ * FRAMES_EACH;

	for (uint64_t tag = first; tag < first + FRAMES_EACH; tag++)
		GIVES(2, emit_within(g, ALL, tag, FRAME_BYTES(tag), timeout));
	return 0;
}

static int take_until_the_end(struct shmbell_group *g, int64_t timeout)
{
	int64_t last[THREADS] = { -1, -1, -1 };
	struct shmbell_status status;
	const void *frame;
	uint64_t missed;
	int result;

	while (!(result = shmbell_take(g, 0, &frame, &status, &missed, timeout))) {
		CHECK(status.tag < ARRAY_SIZE(times_taken));
		CHECK_GE(status.tag, last[status.tag / FRAMES_EACH] + 1);
		last[status.tag / FRAMES_EACH] = (int64_t)status.tag;
		CHECK_EQ(status.bytes, FRAME_BYTES(status.tag));
		CHECK(pattern_holds(frame, status.bytes, status.tag));
		times_taken[status.tag]++;
		total_missed += missed;
		OK(shmbell_release(g, frame));
	}
	return result;
}

static void take_on_threads(struct shmbell_group *g)
{
	bool drops = shmbell_rank(g) == 2;
	struct background jobs[THREADS];
	uint64_t taken = 0;

	OK(shmbell_subscribe(g, drops ? 2 : 8, drops ? DROP : 0));
	counter_add(&board->step);
	for (int i = 0; i < THREADS; i++)
		background(&jobs[i], take_until_the_end, g);
	await(3);
	for (int i = 0; i < THREADS; i++)
		FINISHES(-EPIPE, &jobs[i]);
	for (size_t tag = 0; tag < ARRAY_SIZE(times_taken); tag++) {
		CHECK_LE(times_taken[tag], 1);
		taken += times_taken[tag];
	}
	CHECK(drops || !total_missed);
	CHECK_EQ(taken + total_missed, ARRAY_SIZE(times_taken));
}

CASE(with_threads_on_both_sides_each_frame_is_taken_or_missed_once, LOANS)
{
	struct shmbell_group *g = JOIN(0, 3, LENDING);
	pid_t pids[] = { SPAWN(take_on_threads, 1, 3, LENDING),
			 SPAWN(take_on_threads, 2, 3, LENDING) };
	struct background jobs[THREADS];

	await(2);
	for (int i = 0; i < THREADS; i++)
		background(&jobs[i], publish_a_share, g);
	for (int i = 0; i < THREADS; i++)
		FINISHES(0, &jobs[i]);
	leave(g);
	reach(3);
	reap(pids[0]);
	reap(pids[1]);
}

/* A tag is the publisher's generation and rank above a count. */
static void publish_for_ever(struct shmbell_group *g)
{
	int me = shmbell_rank(g);

	for (uint64_t tag = ((uint64_t)info_of(g, me).generation * 256 + me) << 32;; tag++)
		CHECK_GE(emit_within(g, ALL, tag, FRAME_BYTES(tag), PATIENCE), 0);
}

struct reader {
	struct shmbell_group *g;
	bool drops;
	uint64_t seed, last[3];
	struct {
		const void *frame;
		uint64_t tag;
	} held[2];
};

static void let_go(struct reader *r, int i)
{
	if (!r->held[i].frame)
		return;
	if (!pattern_holds(r->held[i].frame, FRAME_BYTES(r->held[i].tag), r->held[i].tag))
		FAIL("frame %#llx changed while it was held", (unsigned long long)r->held[i].tag);
	OK(shmbell_release(r->g, r->held[i].frame));
	r->held[i].frame = NULL;
}

/* Each frame is kept for a while, and now and then for long enough to outlive its publisher. */
static void read_one(struct reader *r)
{
	int i = !random_below(&r->seed, 200), result;
	struct shmbell_status status;
	const void *frame;
	uint64_t missed;

	result = shmbell_take(r->g, SHMBELL_ANY_RANK, &frame, &status, &missed, PATIENCE);
	if (result == -ECONNRESET)
		return;
	OK(result);
	CHECK((status.rank == 1 || status.rank == 2) && status.bytes == FRAME_BYTES(status.tag));
	CHECK_EQ(status.tag >> 32, info_of(r->g, status.peer).generation * 256 + status.rank);
	CHECK(pattern_holds(frame, status.bytes, status.tag));
	CHECK(status.tag > r->last[status.rank] && (r->drops || !missed));
	if (status.tag >> 32 == r->last[status.rank] >> 32)
		CHECK_EQ(status.tag, r->last[status.rank] + missed + 1);
	r->last[status.rank] = status.tag;
	let_go(r, i);
	r->held[i].frame = frame;
	r->held[i].tag = status.tag;
}

static void read_for_ever(struct shmbell_group *g)
{
	struct reader r = { g, .drops = shmbell_rank(g) == 4, .seed = test_seed() };

	for (;;) {
		OK(shmbell_subscribe(g, 1 + random_below(&r.seed, 20), r.drops ? DROP : 0));
		for (uint32_t frames = random_below(&r.seed, 300); frames; frames--)
			read_one(&r);
		OK(shmbell_unsubscribe(g));
		r.last[1] = r.last[2] = 0;
	}
}

static pid_t spawn_player(int rank)
{
	return SPAWN(rank < 3 ? publish_for_ever : read_for_ever, rank, 5, LENDING, .lenders = 3,
		     .timeout_ns = PATIENCE);
}

CASE(no_taken_frame_changes_while_ranks_are_killed_and_replaced, LOANS | DEATHS)
{
	struct reader r = { JOIN(0, 5, LENDING, .lenders = 3), .seed = ~test_seed() };
	uint64_t seed = test_seed();
	pid_t pids[5];

	OK(shmbell_subscribe(r.g, 4, 0));
	for (int rank = 1; rank < 5; rank++)
		pids[rank] = spawn_player(rank);
	for (int kills = 0; kills < 24; kills++) {
		int victim = 1 + (int)random_below(&seed, 4);

		for (uint32_t frames = 20 + random_below(&seed, 100); frames; frames--)
			read_one(&r);
		kill_rank(pids[victim]);
		pids[victim] = spawn_player(victim);
	}
	for (int rank = 1; rank < 5; rank++)
		kill_rank(pids[rank]);
	let_go(&r, 0);
	let_go(&r, 1);
	OK(shmbell_unsubscribe(r.g));
	for (int rank = 1; rank < 3; rank++)
		OK(borrow_all(JOIN(rank, 0, .flags = SHMBELL_ATTACH), PATIENCE));
}

#define MAX_TARGETS 4096

/* Two ranks, and the offsets of the words in their region that loans are seen to use. */
struct scene {
	struct shmbell_group *g[2];
	struct mappings mappings;
	uint32_t *region;
	size_t words, targets[MAX_TARGETS];
	int target_count;
	uint64_t seed;
};

static void open_scene(struct scene *s)
{
	/* With no pool yet, the largest mapping is that of the ranks' words. */
	s->g[0] = JOIN(0, 2, .loan_bytes = has(POOLS) ? 0 : ROOM);
	list_region_mappings(&s->mappings);
	s->words = 0;
	for (int i = 0; i < s->mappings.count; i++) {
		if (s->mappings.at[i].writable && s->mappings.at[i].bytes / 4 > s->words) {
			s->region = (uint32_t *)s->mappings.at[i].start;
			s->words = s->mappings.at[i].bytes / 4;
		}
	}
	CHECK(s->words);
	s->g[1] = JOIN(1, 2, LENDING);
	list_region_mappings(&s->mappings);
}

static bool is_inside(const struct scene *s, const void *buffer, uint64_t bytes)
{
	for (int i = 0; i < s->mappings.count; i++) {
		size_t offset = (uintptr_t)buffer - (uintptr_t)s->mappings.at[i].start;

		if (offset <= s->mappings.at[i].bytes && bytes <= s->mappings.at[i].bytes - offset)
			return true;
	}
	return false;
}

/* Pools are mapped as they are needed. */
static void check_inside(struct scene *s, const void *buffer, uint64_t bytes)
{
	if (!is_inside(s, buffer, bytes))
		list_region_mappings(&s->mappings);
	if (!is_inside(s, buffer, bytes))
		FAIL("%llu bytes at %p are outside the region", (unsigned long long)bytes, buffer);
}

/* One call, whose result may be anything as long as it comes, with a buffer in the region. */
static void call_at_random(struct scene *s)
{
	struct shmbell_group *g = s->g[random_below(&s->seed, 2)];
	int64_t timeout = random_below(&s->seed, 30) ? 0 : 50 * US;
	uint32_t choice = random_below(&s->seed, 32), other = random_below(&s->seed, 6);
	size_t bytes = random_below(&s->seed, ROOM / 8);
	struct shmbell_status status;
	const void *frame;
	void *buffer;

	if (choice == 0) {
		shmbell_unsubscribe(g);
	} else if (choice < 4) {
		shmbell_subscribe(g, other, other % 2 ? DROP : 0);
	} else if (choice < 5) {
		shmbell_arm(g);
	} else if (choice < 20) {
		if (shmbell_borrow(g, bytes, &buffer, timeout))
			return;
		check_inside(s, buffer, bytes);
		if (shmbell_publish(g, other < 2 ? (int)other : ALL, choice, buffer, bytes,
				    timeout) < 0)
			shmbell_release(g, buffer);
	} else if (!shmbell_take(g, other < 2 ? (int)other : SHMBELL_ANY_RANK, &frame, &status,
				 NULL, timeout)) {
		check_inside(s, frame, status.bytes);
		CHECK(status.rank == 0 || status.rank == 1);
		if (random_below(&s->seed, 50))
			shmbell_release(g, frame);
	}
}

static void find_targets(struct scene *s)
{
	uint32_t *before = memcpy(allocate(s->words * 4), s->region, s->words * 4);

	for (int i = 0; i < 300; i++)
		call_at_random(s);
	for (size_t i = 0; i < s->words && s->target_count < MAX_TARGETS; i++)
		if (before[i] != s->region[i])
			s->targets[s->target_count++] = i;
	CHECK_GE(s->target_count, 10);
	free(before);
}

/* Values that are nearly right get further into the library than random ones. */
static void scribble(struct scene *s)
{
	uint32_t *word = &s->region[s->targets[random_below(&s->seed, s->target_count)] ^
				    !random_below(&s->seed, 4)];
	const uint32_t values[] = { 0,
				    UINT32_MAX,
				    *word + 1,
				    *word - 1,
				    *word ^ 1U << random_below(&s->seed, 32),
				    random_below(&s->seed, 600),
				    (uint32_t)random_next(&s->seed) };

	*word = values[random_below(&s->seed, ARRAY_SIZE(values))];
}

CASE(rubbish_gives_no_crash_no_hang_and_no_buffer_outside_the_region, LOANS | MEMORY)
{
	static struct scene s;

	s.seed = test_seed();
	for (int round = 0; round < 10; round++) {
		int64_t before;

		open_scene(&s);
		before = has(POOLS) ? region_memory() : 0;
		if (!round)
			find_targets(&s);
		for (int i = 0; i < 2000; i++) {
			call_at_random(&s);
			if (i > 50 && !random_below(&s.seed, 1 + round * round))
				scribble(&s);
			/* A successor has to find out from the region which buffers are out. */
			if (i % 700 == 699) {
				leave(s.g[1]);
				/* Rubbish may also say that there is no space for another pool. */
				s.g[1] = JOIN(1, 2, .loan_bytes = has(POOLS) ? 0 : ROOM);
				list_region_mappings(&s.mappings);
			}
		}
		if (has(POOLS))
			CHECK_LE(region_memory() - before, 64 * MIB);
		leave(s.g[0]);
		leave(s.g[1]);
	}
}
