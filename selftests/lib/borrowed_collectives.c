// SPDX-License-Identifier: MIT
/* Collectives whose inputs are borrowed, so that the other ranks read them in place. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "crew.h"
#include "loans.h"

#define BORROWING (COLLECTIVES | POOLS)
#define SHORT (4 * KIB)
#define ONE_PIECE (48 * KIB) /* of a gather, or of any call between two in which both give */
#define LONG (300 * KIB + 12)
#define EVERY_RANK (~0U)
#define SCRIBBLE 0x4b

#define IN_A_TEAM board->value[0]
#define CALLS(rank) board->value[1 + (rank)]

/* A task whose buffers may have moved into borrowed ones. */
struct job {
	struct task t;
	struct shmbell_group *owner;
	char *room, *source; /* the task's own, meanwhile */
};

static struct job jobs[CREW];

static void rebase(struct task *t, const char *from, size_t bytes, char *to)
{
	char **pointers[] = { &t->in.data, &t->out.data, &t->room, &t->source };

	memcpy(to, from, bytes);
	for (size_t i = 0; i < ARRAY_SIZE(pointers); i++)
		if ((uintptr_t)*pointers[i] - (uintptr_t)from <= bytes)
			*pointers[i] = to + (*pointers[i] - from);
}

/* Borrow from @owner, the group that joined, unless it is NULL. */
static struct job prepare(struct shmbell_group *owner, struct shmbell_group *g,
			  const struct recipe *recipe)
{
	struct job j = { .t = task_prepare(g, recipe), .owner = owner };

	if (!owner)
		return j;
	j.room = j.t.room;
	j.source = j.t.source;
	rebase(&j.t, j.room, j.t.room_bytes, BORROW(owner, j.t.room_bytes, 0));
	if (j.source)
		rebase(&j.t, j.source, j.t.in.bytes, BORROW(owner, j.t.in.bytes, 0));
	return j;
}

static void move_back(struct job *j, char *borrowed, size_t bytes, char **own)
{
	if (!*own)
		return;
	rebase(&j->t, borrowed, bytes, *own);
	*own = NULL;
	memset(borrowed, SCRIBBLE, bytes);
	OK(shmbell_release(j->owner, borrowed));
}

/* Move it back, and write over what was borrowed. */
static struct task *give_back(struct job *j)
{
	move_back(j, j->t.source, j->t.in.bytes, &j->source);
	move_back(j, j->t.room, j->t.room_bytes, &j->room);
	return &j->t;
}

static const struct recipe *vary(struct recipe *r, int kind, size_t bytes, int turn, int ranks)
{
	static const enum placing placings[] = { APART, IN_PLACE, AT_START };

	*r = (struct recipe){ kind, bytes, turn % ranks, placings[turn % 3], turn / 3 % 3, turn };
	return r;
}

enum manner {
	BLOCKING,
	REQUESTED,
	RESUMED,
	MANNERS
};

static int complete(struct task *t, enum manner manner, uint64_t *state)
{
	int64_t deadline = now() + PATIENCE;
	int result;

	if (manner == BLOCKING)
		return task_call(t, PATIENCE);
	if (manner == REQUESTED)
		return task_start(t) ?: task_wait(t, PATIENCE);
	do
		result = task_call(t, 1 + random_below(state, 100 * US));
	while (result == -ETIMEDOUT && now() < deadline);
	return result;
}

/* In the first turns all ranks borrow, and in the later ones each chooses. */
static void try_all(struct shmbell_group *owner, struct shmbell_group *g)
{
	uint64_t state = shmbell_rank(g);
	struct recipe r;

	for (int turn = 0; turn < 12; turn++) {
		for (int kind = BROADCAST; kind < KINDS; kind++) {
			bool borrows = turn < 6 || random_below(&state, 2);
			size_t bytes = (turn + kind) % 4 ? LONG : ONE_PIECE;
			struct job j = prepare(borrows ? owner : NULL, g,
					       vary(&r, kind, bytes, turn, shmbell_ranks(g)));

			OK(complete(&j.t, turn < 3 ? BLOCKING : random_below(&state, MANNERS),
				    &state));
			task_finish(give_back(&j));
		}
	}
}

static void try_all_in_the_group(struct shmbell_group *g)
{
	try_all(g, g);
}

static void try_all_in_teams(struct shmbell_group *g)
{
	struct shmbell_group *team = split(g, shmbell_rank(g) % 2, -shmbell_rank(g));

	try_all(g, team);
	shmbell_leave(team);
}

CASE(two_ranks_get_what_private_buffers_would_give, BORROWING)
{
	ON_ALL_RANKS(try_all_in_the_group, 2);
}

CASE(four_ranks_get_what_private_buffers_would_give, BORROWING)
{
	ON_ALL_RANKS(try_all_in_the_group, 4);
}

CASE(teams_use_the_pools_of_their_groups, BORROWING | TEAMS)
{
	ON_ALL_RANKS(try_all_in_teams, 5);
}

/* Whether the region has a run of @mark. The pools are mapped apart from it. */
static bool staged(struct shmbell_group *g, int mark)
{
	const char *memory = shmbell_memory(g, 0, NULL);
	struct mappings mappings;
	char run[256];

	memset(run, mark, sizeof(run));
	list_region_mappings(&mappings);
	for (int i = 0; i < mappings.count; i++)
		if ((uintptr_t)memory - (uintptr_t)mappings.at[i].start < mappings.at[i].bytes)
			return memmem(mappings.at[i].start, mappings.at[i].bytes, run, sizeof(run));
	FAIL("the region is not mapped");
}

/* Whether the last rank's input was staged. Each call gives it a mark of its own. */
static bool stages(const struct crew *all, unsigned int borrowers, struct recipe r)
{
	static int mark = 0x60;
	int last = shmbell_ranks(all->at[0]) - 1;

	r.root = r.kind == GATHER || r.kind == GATHERV || r.kind == REDUCE ? 0 : last;
	r.shape = LEVEL;
	for_each_in(i, all)
		jobs[i] = prepare(borrowers >> i & 1 ? all->at[i] : NULL, all->at[i], &r);
	memset(jobs[last].t.in.data, ++mark, jobs[last].t.in.bytes);
	/* So that no sum equals the mark. */
	for (size_t at = 0; r.kind >= ALLREDUCE && at < jobs[0].t.in.bytes; at++)
		jobs[0].t.in.data[at] = (char)mark ^ (at % 4 == 1);
	for_each_in(i, all)
		OK(task_start(&jobs[i].t));
	IN_TURN(all, 0, task_wait(&jobs[i].t, 0));
	for_each_in(i, all)
		task_free(give_back(&jobs[i]));
	return staged(all->at[0], mark);
}

static void check_staging(int ranks)
{
	struct crew all = JOIN_CREW(ranks, ranks, STEPWISE, .memory_bytes = 64);

	for (int kind = BROADCAST; kind < KINDS; kind++) {
		CHECK(!stages(&all, EVERY_RANK, *RECIPE(kind, LONG)));
		CHECK(!stages(&all, 1U << (ranks - 1), *RECIPE(kind, LONG)));
		CHECK(stages(&all, 1, *RECIPE(kind, 256 * KIB)));
		CHECK(stages(&all, EVERY_RANK, *RECIPE(kind, SHORT)));
	}
	for (int kind = BROADCAST; kind < KINDS; kind++) {
		bool replaces = kind == ALLTOALL || kind == ALLTOALLV ||
				(ranks == 2 && (kind == ALLREDUCE || kind >= SCAN));

		CHECK_EQ(stages(&all, EVERY_RANK, *RECIPE(kind, 256 * KIB, .placing = IN_PLACE)),
			 replaces);
	}
}

CASE(a_long_borrowed_input_is_not_staged_between_two, BORROWING)
{
	check_staging(2);
}

CASE(a_long_borrowed_input_is_not_staged_among_three, BORROWING)
{
	check_staging(3);
}

CASE(a_taken_frame_is_not_staged, BORROWING)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE, .memory_bytes = 64);
	struct shmbell_request *requests[2];
	char *results[2], *mine = memset(allocate(LONG), 1, LONG);
	const void *frame;
	void *buffer;

	OK(shmbell_subscribe(all.at[1], 0, 0));
	OK(shmbell_borrow(all.at[0], LONG, &buffer, 0));
	GIVES(1, shmbell_publish(all.at[0], ALL, 1, memset(buffer, SCRIBBLE, LONG), LONG, 0));
	OK(shmbell_take(all.at[1], 0, &frame, NULL, NULL, 0));
	for_each_in(i, &all) {
		results[i] = allocate(2 * LONG);
		OK(shmbell_iallgather(all.at[i], i ? frame : mine, LONG, results[i], &requests[i]));
	}
	IN_TURN(&all, 0, shmbell_request_wait(all.at[i], &requests[i], NULL, 0));
	CHECK(!staged(all.at[0], SCRIBBLE));
	for_each_in(i, &all) {
		CHECK(!memcmp(results[i], mine, LONG) && !memcmp(results[i] + LONG, frame, LONG));
		free(results[i]);
	}
	free(mine);
}

CASE(a_rank_that_joins_late_gets_the_data, BORROWING)
{
	struct crew all = JOIN_CREW(2, 3, STEPWISE);

	for (int i = 0; i < 3; i++) {
		all.at[i] = all.at[i] ?: JOIN(i, 3, STEPWISE);
		jobs[i] = prepare(all.at[i], all.at[i], RECIPE(ALLGATHER, LONG));
		OK(task_start(&jobs[i].t));
	}
	IN_TURN(&all, 0, task_wait(&jobs[i].t, 0));
	for_each_in(i, &all)
		task_finish(give_back(&jobs[i]));
}

CASE(the_buffer_is_free_once_the_call_is_complete, BORROWING)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE, .loan_bytes = ONE_PIECE);
	struct shmbell_group *b = JOIN(1, 2, STEPWISE);
	struct task taker = task_prepare(b, RECIPE(GATHER, ONE_PIECE, 1));
	void *buffer = BORROW(a, ONE_PIECE, 5);
	struct shmbell_request *request;

	OK(shmbell_igather(a, 1, buffer, ONE_PIECE, NULL, &request));
	/* It has read the buffer, and is away for the rest. */
	GIVES(-EAGAIN, task_call(&taker, 0));
	OK(shmbell_request_wait(a, &request, NULL, 0));
	OK(shmbell_release(a, buffer));
	BORROW(a, ONE_PIECE, 6);
	OK(task_call(&taker, 0));
	CHECK(pattern_holds(taker.out.data, ONE_PIECE, 5));
	task_free(&taker);
}

/* So that a rank has done all its part once it has begun the step after the first. */
static bool takes_one_piece(int kind)
{
	return !is_uneven(kind) && kind != BROADCAST && kind != SCATTER;
}

/* Rank 0 has begun, and has yet to read when rank 1 gets its buffers back and writes over them. */
static void desert(bool cancels)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE);
	struct shmbell_group *a = all.at[0], *b = all.at[1];
	struct recipe r;

	for (int turn = 0; turn < 6; turn++) {
		for (int kind = BROADCAST; kind < KINDS; kind++) {
			struct job late, early;

			if (!takes_one_piece(kind))
				continue;
			late = prepare(turn % 2 ? a : NULL, a, vary(&r, kind, ONE_PIECE, turn, 2));
			early = prepare(b, b, &r);
			OK(task_start(&late.t));
			if (cancels) {
				OK(task_start(&early.t));
				GIVES(-EAGAIN, shmbell_regroup(b, 0));
				CHECK_NE(task_wait(&early.t, 0), -EAGAIN);
			} else {
				int result = task_call(&early.t, MS);

				CHECK(!result || result == -ETIMEDOUT);
			}
			give_back(&early);
			OK(task_wait(&late.t, PATIENCE));
			task_finish(give_back(&late));
			task_free(&early.t);
			ALL_GIVE(0, shmbell_regroup, &all);
		}
	}
}

CASE(a_rank_that_has_timed_out_may_change_its_buffer, BORROWING)
{
	desert(false);
}

CASE(a_rank_that_has_cancelled_may_change_its_buffer, BORROWING)
{
	desert(true);
}

CASE(all_get_the_same_from_a_rank_that_resumes_with_other_data, BORROWING)
{
	struct crew all = JOIN_CREW(3, 3, STEPWISE);

	for_each_in(i, &all)
		jobs[i] = prepare(all.at[i], all.at[i], RECIPE(ALLGATHER, LONG));
	OK(task_start(&jobs[0].t));
	OK(task_start(&jobs[1].t));
	GIVES(-ETIMEDOUT, task_call(&jobs[2].t, MS));
	GIVES(-EAGAIN, task_wait(&jobs[0].t, 0));
	memset(jobs[2].t.in.data, SCRIBBLE, LONG);
	IN_TURN(&all, 0, i == 2 ? task_call(&jobs[i].t, 0) : task_wait(&jobs[i].t, 0));
	CHECK(jobs[0].t.out.data[3 * LONG - 1] == SCRIBBLE);
	for_each_in(i, &all)
		CHECK(!memcmp(jobs[i].t.out.data, jobs[0].t.out.data, 3 * LONG));
	for_each_in(i, &all)
		task_free(give_back(&jobs[i]));
}

CASE(disagreement_is_found_and_leaves_nothing_behind, BORROWING)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE, .loan_bytes = 4 * MIB);

	for_each_in(i, &all) {
		jobs[i] = prepare(all.at[i], all.at[i], RECIPE(ALLREDUCE, LONG + 4 * i));
		OK(task_start(&jobs[i].t));
	}
	IN_TURN(&all, -EINVAL, task_wait(&jobs[i].t, 0));
	for_each_in(i, &all) {
		task_free(give_back(&jobs[i]));
		OK(try_borrow(all.at[i], 4 * MIB, 0));
	}
	ALL_GIVE(0, shmbell_regroup, &all);
	all_perform(&all, RECIPE(ALLREDUCE, LONG));
}

/* Halting a reader in the middle of a piece, at a page of its result that it cannot write. */
static char *trap;
static int ends[2]; /* between the reader and the thread that acts meanwhile */
static void (*while_halted)(void);
static struct crew crew;

static void halt(int signal)
{
	char byte = 0;

	CHECK(write(ends[0], &byte, 1) == 1 && read(ends[0], &byte, 1) == 1);
	SYS(mprotect(trap, getpagesize(), PROT_READ | PROT_WRITE));
}

static void *act(void *unused)
{
	char byte;

	if (read(ends[1], &byte, 1) != 1)
		FAIL("the reader never halted");
	while_halted();
	SYS(write(ends[1], &byte, 1));
	return NULL;
}

/* Wait for the request of @reader, which halts for @action. */
static int wait_with_a_halt(struct task *reader, void (*action)(void))
{
	size_t page = getpagesize();
	pthread_t thread;
	int result;

	if (page > ONE_PIECE / 3)
		skip_case("needs pages of at most 16 KiB");
	trap = reader->out.data + ONE_PIECE / 2;
	trap -= (uintptr_t)trap % page;
	while_halted = action;
	SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	CHECK(!pthread_create(&thread, NULL, act, NULL));
	SYS(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = halt }, NULL));
	SYS(mprotect(trap, page, PROT_READ));
	result = task_wait(reader, PATIENCE);
	SYS(shutdown(ends[0], SHUT_WR));
	CHECK(!pthread_join(thread, NULL));
	close(ends[0]);
	close(ends[1]);
	return result;
}

static void rank_0_cancels(void)
{
	GIVES(-EAGAIN, shmbell_regroup(crew.at[0], 0));
	GIVES(-ECANCELED, task_wait(&jobs[0].t, 0));
	task_free(give_back(&jobs[0]));
}

CASE(a_reader_that_halts_in_a_piece_reads_it_again, BORROWING)
{
	crew = JOIN_CREW(2, 2, STEPWISE);
	for (int placing = APART; placing < PLACINGS; placing++) {
		for (int kind = BROADCAST; kind < KINDS; kind++) {
			int root = kind == GATHER || kind == REDUCE;

			if (!takes_one_piece(kind))
				continue;
			jobs[0] = prepare(crew.at[0], crew.at[0], RECIPE(kind, ONE_PIECE, root));
			jobs[1] = prepare(NULL, crew.at[1], RECIPE(kind, ONE_PIECE, root, placing));
			OK(task_start(&jobs[1].t));
			OK(task_start(&jobs[0].t));
			OK(wait_with_a_halt(&jobs[1].t, rank_0_cancels));
			task_finish(&jobs[1].t);
			ALL_GIVE(0, shmbell_regroup, &crew);
		}
	}
}

/* Both have done their parts, so the reader finds all steps complete. */
static void rank_2_leaves_and_rank_0_fails(void)
{
	if (IN_A_TEAM)
		shmbell_leave(crew.at[2]);
	else
		leave(crew.at[2]);
	GIVES(-EPIPE, task_wait(&jobs[0].t, PATIENCE));
	task_free(give_back(&jobs[0]));
}

static void fail_under_a_reader(int result)
{
	for_each_in(i, &crew)
		jobs[i] =
			prepare(i ? NULL : jobs[0].owner, crew.at[i], RECIPE(GATHER, ONE_PIECE, 1));
	OK(task_start(&jobs[1].t));
	OK(task_start(&jobs[0].t));
	OK(task_start(&jobs[2].t));
	GIVES(-EAGAIN, task_wait(&jobs[0].t, 0));
	GIVES(result, wait_with_a_halt(&jobs[1].t, rank_2_leaves_and_rank_0_fails));
	CHECK_EQ(task_is_right(&jobs[1].t), !result);
	task_free(&jobs[1].t);
	task_free(&jobs[2].t);
}

CASE(a_rank_that_has_failed_may_change_its_buffer, BORROWING)
{
	crew = JOIN_CREW(3, 3, STEPWISE);
	jobs[0].owner = crew.at[0];
	fail_under_a_reader(0);
}

/* Its outboxes may lie in the seat of the member that has left, so it cannot stage its input. */
CASE(in_a_team_its_reader_fails_too, BORROWING | TEAMS)
{
	struct crew all = JOIN_CREW(3, 3, STEPWISE);

	crew = duplicate(&all);
	jobs[0].owner = all.at[0];
	IN_A_TEAM = true;
	fail_under_a_reader(-EPIPE);
	crew.at[2] = NULL;
	leave_teams(&crew);
}

static void give_and_idle(struct shmbell_group *g)
{
	struct job j;

	await(1);
	j = prepare(g, g, RECIPE(GATHER, ONE_PIECE));
	OK(task_start(&j.t));
	reach(2);
	idle(g);
}

static pid_t giver;

static void kill_the_giver(void)
{
	kill_rank(giver);
	/* It frees all of the dead rank's pool that nobody uses. */
	until_state(crew.at[2], 1, SHMBELL_PEER_DIED);
	shmbell_progress(crew.at[2]);
}

static void begin_with_a_giver(void)
{
	crew.at[0] = JOIN(0, 3, STEPWISE);
	crew.at[2] = JOIN(2, 3, STEPWISE);
	giver = SPAWN(give_and_idle, 1, 3, STEPWISE);
	for_each_in(i, &crew) {
		jobs[i] = prepare(NULL, crew.at[i], RECIPE(GATHER, ONE_PIECE));
		OK(task_start(&jobs[i].t));
	}
	reach(1);
	await(2);
	GIVES(-EAGAIN, task_wait(&jobs[2].t, 0));
}

CASE(a_dead_ranks_buffer_lasts_while_it_is_read, BORROWING | DEATHS)
{
	begin_with_a_giver();
	OK(wait_with_a_halt(&jobs[0].t, kill_the_giver));
	task_finish(&jobs[0].t);
	leave(crew.at[2]);
	task_free(&jobs[2].t);
}

CASE(all_fail_if_it_dies_before_one_has_begun_to_read, BORROWING | DEATHS)
{
	begin_with_a_giver();
	kill_the_giver();
	for_each_in(i, &crew) {
		GIVES(-ECONNRESET, task_wait(&jobs[i].t, PATIENCE));
		SAYS("rank 1");
		task_free(&jobs[i].t);
	}
}

static void lack_address_space(struct shmbell_group *g)
{
	struct job j;
	struct rlimit limit, none;

	OK(shmbell_barrier(g, PATIENCE));
	j = prepare(g, g, RECIPE(ALLGATHER, LONG));
	SYS(getrlimit(RLIMIT_AS, &limit));
	none = (struct rlimit){ 0, limit.rlim_max };
	if (shmbell_rank(g) == 1)
		SYS(setrlimit(RLIMIT_AS, &none));
	GIVES(-ENOMEM, task_call(&j.t, PATIENCE));
	SAYS("rank 1");
	SYS(setrlimit(RLIMIT_AS, &limit));
	OK(shmbell_regroup(g, PATIENCE));
	task_free(give_back(&j));
	j = prepare(g, g, RECIPE(ALLGATHER, LONG));
	OK(task_call(&j.t, PATIENCE));
	task_finish(give_back(&j));
}

CASE(all_hear_of_a_rank_that_cannot_map_an_input, BORROWING)
{
	REQUIRE(!SANITIZED, "a sanitizer needs address space");
	ON_ALL_RANKS(lack_address_space, 3);
}

/* After each timeout, a rank takes its input elsewhere and writes over the borrowed one. */
static int persist(struct job *j)
{
	int result;

	while ((result = task_call(&j->t, MS)) == -ETIMEDOUT)
		move_back(j, j->t.source, j->t.in.bytes, &j->source);
	return result;
}

static void work_through_kills(struct shmbell_group *g)
{
	struct recipe r;

	for (int turn = 0;; turn++) {
		int kind = BROADCAST + turn % (KINDS - BROADCAST);
		struct job j = prepare(g, g, vary(&r, kind, LONG, turn + turn / 15, 3));
		int result = persist(&j);

		if (!result) {
			task_finish(give_back(&j));
			CALLS(shmbell_rank(g))++;
			continue;
		}
		GIVES(-ECONNRESET, result);
		task_free(give_back(&j));
		counter_add(&board->step);
		OK(shmbell_regroup(g, PATIENCE));
		turn = -1;
	}
}

CASE(ranks_that_are_stopped_or_killed_at_any_point_spoil_no_result, BORROWING | DEATHS | LEADERLESS)
{
	uint64_t state = now();
	pid_t pids[3];

	for (int rank = 0; rank < 3; rank++)
		pids[rank] = SPAWN(work_through_kills, rank, 3);
	for (int round = 1; round <= 12; round++) {
		int victim = round % 3;

		for (int stops = 0; stops < 4; stops++) {
			int64_t calls = CALLS(victim);

			EVENTUALLY(CALLS(victim) > calls + 1);
			nap(random_below(&state, 2 * MS));
			stop_rank(pids[victim]);
			nap(3 * MS);
			continue_rank(pids[victim]);
		}
		nap(random_below(&state, 2 * MS));
		kill_rank(pids[victim]);
		await(2 * round);
		pids[victim] = SPAWN(work_through_kills, victim, 3);
	}
}
