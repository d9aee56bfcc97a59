// SPDX-License-Identifier: MIT
/* Loans on the team of a machine, whose ranks differ from the group's. */
#include <shmbell/collective.h>
#include <shmbell/team.h>

#include "pools.h"

/* Gives a team of this machine's ranks in which they stand backwards. */
static struct shmbell_group *backwards(struct shmbell_group *g)
{
	struct shmbell_group *reversed, *team;

	OK(shmbell_split(g, 0, -shmbell_rank(g), &reversed, PATIENCE));
	OK(shmbell_split_machine(reversed, &team, PATIENCE));
	shmbell_leave(reversed);
	return team;
}

static void pass_frames_round(struct shmbell_group *g)
{
	struct shmbell_group *team = backwards(g);
	int rank = shmbell_rank(team), ranks = shmbell_ranks(team);
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	struct shmbell_status status;
	const void *frame;

	OK(shmbell_subscribe(team, 0, 0));
	OK(shmbell_barrier(g, PATIENCE));
	/* Enough for the short paths to begin. The pool is the joined group's too. */
	for (int tag = 0; tag < 100; tag++) {
		void *buffer;

		OK(shmbell_borrow(tag % 2 ? g : team, SMALL, &buffer, PATIENCE));
		pattern_fill(buffer, SMALL, rank);
		GIVES(1, shmbell_publish(team, next, tag, buffer, SMALL, PATIENCE));
		OK(shmbell_take(team, tag % 3 ? previous : ANY, &frame, &status, NULL, PATIENCE));
		CHECK(status.rank == previous && status.peer == info_of(team, previous).peer);
		CHECK(status.tag == (uint64_t)tag && pattern_holds(frame, SMALL, previous));
		OK(shmbell_release(tag % 2 ? team : g, frame));
	}
	GIVES(-EINVAL, try_take(team, ranks, 0));
	OK(shmbell_barrier(g, PATIENCE));
	GIVES(ranks - 1, emit_within(team, ALL, 100 + rank, SMALL, PATIENCE));
	OK(shmbell_barrier(g, PATIENCE));
	for (int other = 0; other < ranks; other++)
		if (other != rank)
			CONSUME(team, other, 100 + other, SMALL, 0);
	GIVES(-EAGAIN, take_any(g, 0));
	OK(shmbell_barrier(g, PATIENCE));
	shmbell_leave(team);
}

CASE(frames_go_by_the_teams_ranks, LOANS | TEAMS)
{
	ON_ALL_RANKS(pass_frames_round, 4, LENDING);
}

static void gather_borrowed(struct shmbell_group *g)
{
	const size_t bytes = 100 * KIB;
	struct shmbell_group *team = backwards(g);
	char *all = allocate(bytes * shmbell_ranks(team));
	void *mine;

	OK(shmbell_borrow(team, bytes, &mine, PATIENCE));
	pattern_fill(mine, bytes, shmbell_rank(team));
	OK(shmbell_allgather(team, mine, bytes, all, PATIENCE));
	for (int rank = 0; rank < shmbell_ranks(team); rank++)
		CHECK(pattern_holds(all + rank * bytes, bytes, rank));
	OK(shmbell_release(team, mine));
	OK(shmbell_barrier(g, PATIENCE));
	shmbell_leave(team);
	free(all);
}

CASE(so_do_borrowed_inputs_of_collectives, LOANS | TEAMS)
{
	ON_ALL_RANKS(gather_borrowed, 4, LENDING);
}

static void lose_a_job(struct shmbell_group *g)
{
	struct shmbell_group *team = backwards(g);
	struct shmbell_frame frame;

	if (shmbell_rank(team) == 0) {
		OK(shmbell_retain(team, VIDEO, KIND, 1));
		GIVES(0, emit(team, ALL, VIDEO, SMALL));
		OK(shmbell_dispatch(team, BOXES, BORROW(team, SMALL, BOXES), SMALL, SHMBELL_REPORT,
				    0));
		OK(shmbell_barrier(team, PATIENCE));
		OK(shmbell_take_frame(team, SHMBELL_LOST_JOBS, 0, &frame, PATIENCE));
		CHECK(frame.status.rank == 1 && frame.status.tag == BOXES);
	} else {
		OK(shmbell_barrier(team, PATIENCE));
		frame = NEXT_WITHIN(team, TOPIC(team, VIDEO, 0, 0), VIDEO, SMALL, 0, PATIENCE);
		CHECK_EQ(frame.status.rank, 0);
		frame = NEXT_WITHIN(team, SERVE(team, BOXES), BOXES, SMALL, 0, PATIENCE);
		CHECK_EQ(frame.status.rank, 0);
	}
	shmbell_leave(team);
}

CASE(so_do_topics_retained_frames_and_jobs, LOANS | TEAMS)
{
	REQUIRE(has_pools(), "a device has no topics");
	ONLY_ON_ONE_MACHINE("it needs both ranks in one team");
	ON_ALL_RANKS(lose_a_job, 2);
}

static void hear_a_stranger(struct shmbell_group *g)
{
	struct shmbell_group *alone, *team;
	struct shmbell_status status;
	const void *frame;

	OK(shmbell_split(g, shmbell_rank(g), 0, &alone, PATIENCE));
	OK(shmbell_split_machine(alone, &team, PATIENCE));
	GIVES(1, emit_within(g, !shmbell_rank(g), 1, SMALL, PATIENCE));
	OK(shmbell_take(team, ANY, &frame, &status, NULL, PATIENCE));
	CHECK(status.rank == ANY && status.peer == ANY && status.tag == 1);
	OK(shmbell_barrier(g, PATIENCE));
	shmbell_leave(team);
	shmbell_leave(alone);
}

CASE(a_publisher_that_is_no_member_has_no_rank, LOANS | TEAMS)
{
	ONLY_ON_ONE_MACHINE("a team takes no frames from other machines");
	ON_ALL_RANKS(hear_a_stranger, 2, LENDING);
}
