// SPDX-License-Identifier: MIT
/* A forked child keeps the frames that its parent held, whatever the parent does next. */
#include <sys/mman.h>

#include "pools.h"

/* Whatever the child maps must not turn up at a frame's address. */
static void map_other_memory(void)
{
	for (int i = 0; i < 16; i++) {
		void *other =
			mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		CHECK(other != MAP_FAILED);
		memset(other, 'Z', MIB);
	}
}

/* A child that checks the frame once somebody has reached @step. */
static pid_t fork_reader(const void *frame, size_t bytes, uint64_t tag, int step)
{
	pid_t child = SYS(fork());

	if (child)
		return child;
	await(step);
	map_other_memory();
	CHECK(pattern_holds(frame, bytes, tag));
	_exit(0);
}

CASE(a_frame_stays_in_the_child_through_release_reuse_and_leave, LOANS | FORK)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	const void *frame;
	pid_t children[3];

	OK(shmbell_subscribe(b, 0, 0));
	GIVES(1, emit(a, ALL, 1, ROOM));
	frame = FRAME(b, 0, 1, ROOM, 0);
	for (int step = 0; step < 3; step++)
		children[step] = fork_reader(frame, ROOM, 1, step);
	succeeds(children[0]);
	OK(shmbell_release(b, frame));
	GIVES(1, emit(a, ALL, 2, ROOM));
	reach(1);
	succeeds(children[1]);
	leave(b);
	leave(a);
	reach(2);
	succeeds(children[2]);
}

CASE(a_childs_writes_and_its_leave_are_its_own_and_a_grandchild_inherits, LOANS | FORK)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	const void *frames[2];
	pid_t child;

	for (int tag = 0; tag < 2; tag++) {
		GIVES(1, emit(a, 1, tag, 5001));
		frames[tag] = FRAME(b, 0, tag, 5001, 0);
	}
	child = SYS(fork());
	if (!child) {
		pattern_fill((void *)frames[0], 5001, 7);
		shmbell_leave(a);
		shmbell_leave(b);
		succeeds(fork_reader(frames[0], 5001, 7, 0));
		succeeds(fork_reader(frames[1], 5001, 1, 0));
		_exit(0);
	}
	succeeds(child);
	CHECK(pattern_holds(frames[0], 5001, 0));
	GIVES(-EAGAIN, borrow_all(a, 0));
}

CASE(a_child_keeps_none_of_the_regions_memory, POOLS | FORK)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int64_t before = region_memory();
	struct mappings mappings;
	const void *frame;
	pid_t child;

	GIVES(1, emit(a, 1, 1, 4 * MIB));
	leave(a);
	frame = FRAME(b, 0, 1, 4 * MIB, 0);
	child = SYS(fork());
	if (!child) {
		list_region_mappings(&mappings);
		CHECK_EQ(mappings.count, 0);
		await(1);
		CHECK(pattern_holds(frame, 4 * MIB, 1));
		_exit(0);
	}
	OK(shmbell_release(b, frame));
	CHECK_LE(region_memory() - before, SLACK);
	reach(1);
	succeeds(child);
}

static int64_t private_memory(void)
{
	return strtoll(thread_field(getpid(), "RssAnon"), NULL, 10) * (int64_t)KIB;
}

/* So much that the children of one burst share their copy. */
CASE(each_of_several_children_has_the_frames_as_they_were_at_its_fork, POOLS | FORK)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int64_t before = private_memory();
	const void *large, *small;
	pid_t children[3];

	GIVES(1, emit(a, 1, 1, 64 * MIB));
	GIVES(1, emit(a, 1, 2, MIB));
	large = FRAME(b, 0, 1, 64 * MIB, 0);
	small = FRAME(b, 0, 2, MIB, 0);
	children[0] = fork_reader(small, MIB, 2, 1);
	pattern_fill((void *)small, MIB, 3);
	children[1] = fork_reader(small, MIB, 3, 1);
	children[2] = fork_reader(large, 64 * MIB, 1, 1);
	reach(1);
	for (int i = 0; i < 3; i++)
		succeeds(children[i]);
	if (!SANITIZED)
		EVENTUALLY(private_memory() - before <= (int64_t)(16 * MIB));
}

static struct shmbell_group *taker;
static _Atomic bool forks_done;

static int stream_until_done(struct shmbell_group *g, int64_t timeout)
{
	uint64_t seed = test_seed();

	for (int tag = 0; !forks_done; tag++) {
		size_t bytes = random_below(&seed, ROOM / 2);

		GIVES(1, emit(g, 1, tag, bytes));
		CONSUME(taker, 0, tag, bytes, 0);
		reach(1);
	}
	return 0;
}

CASE(a_fork_is_safe_while_another_thread_takes_and_releases, LOANS | FORK)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING);
	struct background job;
	const void *kept;

	taker = JOIN(1, 2, LENDING);
	GIVES(1, emit(a, 1, 1, 5001));
	kept = FRAME(taker, 0, 1, 5001, 0);
	background(&job, stream_until_done, a);
	await(1);
	for (int forks = 0; forks < 50; forks++) {
		pid_t child = SYS(fork());

		if (!child)
			_exit(!pattern_holds(kept, 5001, 1));
		succeeds(child);
	}
	forks_done = true;
	FINISHES(0, &job);
}
