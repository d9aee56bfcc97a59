// SPDX-License-Identifier: MIT
/* The program: the group's sizes, and then steps until the input ends. */
#include "region.h"

#include <string.h>

#include "base/error.h"

#define MOST_STEPS 1000
#define MOST_LOADS 100000 /* after which no further step begins */
#define MOST_DEPTH 4

static struct input *program;
static struct shmbell_config config;
static struct member members[MEMBERS];
static bool busy[MEMBERS]; /* its call is further up the stack */
static uint32_t member_count, steps, depth;

static void step(struct member *chosen);

static void join(struct input *input UNUSED, struct member *member)
{
	int ret;

	if (member->group)
		return;
	config.rank = (int)(member - members);
	stopwatch_start(0);
	ret = shmbell_join(world.device ? "device:fuzz" : "kernel:fuzz", &config, &member->group);
	EXPECT(!ret || world.spoilt || (ret == -ENOMEM && world.stingy));
	expect_result(ret, EBUSY, EINVAL, ENOMEDIUM, ENOMEM, EPROTO, ESTALE);
}

static void run_as(struct member *member, void (*run)(struct input *input, struct member *member))
{
	if (busy[member - members])
		return;
	busy[member - members] = true;
	run(program, member);
	busy[member - members] = false;
}

static void join_and_call(struct input *input, struct member *member)
{
	join(input, member);
	member_call(input, member);
	vandal_rest();
}

static void call(struct member *member)
{
	run_as(member, join_and_call);
}

static void leave_or_die(struct input *input, struct member *member)
{
	world.dying = take_bool(input);
	stopwatch_start(0);
	member_leave(member);
}

static void end(struct member *member)
{
	run_as(member, leave_or_die);
}

/* The next few steps, many times: enough to fill a queue, or to make a link hot. */
static void repeat(struct member *member)
{
	static const uint32_t counts[] = { 2, 3, 5, 18, 18, 40, 270 };
	uint32_t count = take_among(program, counts), length = take_below(program, 3) + 1;
	struct input start = *program;

	while (count-- && steps < MOST_STEPS) {
		*program = start;
		for (uint32_t i = 0; i < length; i++)
			step(i ? NULL : member);
	}
}

/* The next step for each member in turn. */
static void all(struct member *member UNUSED)
{
	uint32_t rounds = take_below(program, 3) + 1;
	struct input start = *program;

	for (uint32_t i = 0; i < rounds * member_count; i++) {
		*program = start;
		step(&members[i % member_count]);
	}
}

static void regroup(struct input *input, struct member *member)
{
	join(input, member);
	stopwatch_start(0);
	if (member->group)
		shmbell_regroup(member->group, 0);
}

static void forge(struct member *member);

/* One collective, repeated by each member until it can be complete. One may cheat on the way. */
static void together(struct member *member UNUSED)
{
	bool afresh = take_bool(program);
	uint32_t rounds = take_below(program, 5) + 1, cheats_at = take_below(program, 16);
	struct input start;

	for (uint32_t i = 0; afresh && i < 3 * member_count - 1; i++)
		run_as(&members[i % member_count], i < member_count ? join : regroup);
	start = *program;
	for (uint32_t i = 0; i < rounds * member_count; i++) {
		*program = start;
		run_as(&members[i % member_count], member_collective);
		if (i == cheats_at)
			forge(&members[i % member_count]);
	}
	vandal_rest();
}

static void join_and_lend(struct input *input, struct member *member)
{
	join(input, member);
	member_loan(input, member);
	vandal_rest();
}

/* A run of calls on loans, since it takes several before a frame has been passed on. */
static void trade(struct member *member UNUSED)
{
	for (uint32_t count = take_below(program, 12) + 1; count; count--) {
		uint32_t choice = take_below(program, 256);

		if (choice >= 240)
			vandal_relink(program);
		else if (choice >= 228)
			end(&members[choice % member_count]);
		else
			run_as(&members[choice % member_count], join_and_lend);
	}
}

static void inspect(struct member *member UNUSED)
{
	check_inspection();
}

static void scribble(struct member *member UNUSED)
{
	vandal_scribble(program);
}

static void wipe(struct member *member UNUSED)
{
	vandal_wipe(program);
}

static void ambush(struct member *member UNUSED)
{
	vandal_ambush(program);
}

static void flood(struct member *member UNUSED)
{
	vandal_flood(program);
}

static void forge_as(struct input *input, struct member *member)
{
	static void (*const tricks[])(struct input * input, struct shmbell_group * sender) = {
		vandal_forge, vandal_campaign, vandal_upstage
	};
	bool in_team = take_bool(input) && member->team;

	if (member->group)
		take_among(input, tricks)(input, in_team ? member->team : member->group);
}

static void forge(struct member *member)
{
	run_as(member, forge_as);
}

/* The input chooses the member, unless the caller has. */
static void step(struct member *chosen)
{
	static void (*const kinds[])(struct member * member) = {
		call,	  call,	    call,   call,   call,   call,     call,  call,
		call,	  call,	    call,   call,   call,   call,     call,  call,
		trade,	  trade,    repeat, repeat, all,    together, end,   inspect,
		scribble, scribble, wipe,   ambush, ambush, ambush,   flood, forge,
	};
	void (*run)(struct member * member) = take_among(program, kinds);
	struct member *member = &members[take_below(program, member_count)];

	member = chosen ?: member;
	if (++steps > MOST_STEPS || total_loads > MOST_LOADS || depth == MOST_DEPTH)
		return;
	depth++;
	run(member);
	depth--;
}

void interlude(void)
{
	struct stopwatch paused = stopwatch_pause();
	char *sentence = strdup(shmbell_last_error()); /* other ranks would have their own */
	bool dying = world.dying;

	if (program->left)
		step(NULL);
	error_join((const char *const[]){ sentence, NULL });
	free(sentence);
	world.dying = dying;
	stopwatch_resume(&paused);
}

static void choose_sizes(struct input *input)
{
	/* Queues shrink as groups grow, and then long messages go through the pool. */
	static const int ranks[] = { 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 1, 4, 5, 12, 33, 129 };
	static const uint64_t stores[] = { 1, 4 * KIB, 64 * KIB, MIB };
	static const uint64_t loans[] = { 0, 256, 10 * KIB, 300 * KIB };
	uint32_t flags = take_below(input, 256);

	config = (struct shmbell_config){ .size = sizeof(config) };
	config.ranks = take_among(input, ranks);
	config.store_bytes = take_among(input, stores);
	config.loan_bytes = take_among(input, loans);
	if (config.loan_bytes)
		config.lenders = flags & 1 ? 1 : (uint32_t)config.ranks;
	config.memory_bytes = flags & 2 ? 4 * KIB : 0;
	config.flags = flags & 4 ? SHMBELL_ONE_THREAD : 0;
	world.device = flags & 8;
	world.membarrier = flags & 16;
	world.crowded = flags & 32;
	world.stingy = flags & 128;
	member_count = (uint32_t)min_u64(config.ranks, flags & 64 ? MEMBERS : 3);
}

void fuzz(struct input *input)
{
	program = input;
	steps = 0;
	choose_sizes(input);
	stopwatch_reset();
	world_create(&config);
	while (input->left)
		step(NULL);
	for (uint32_t i = 0; i < member_count; i++)
		end(&members[i]);
	/* It points into the region, and would strike when the library runs again at exit. */
	vandal_reset();
	world_destroy();
}
