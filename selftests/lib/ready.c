// SPDX-License-Identifier: MIT
/* shmbell_poll(): one wait for a message, a frame or a bell. */
#include "loans.h"
#include "requests.h"

#define MESSAGE SHMBELL_READY_MESSAGE
#define FRAMES SHMBELL_READY_FRAME
#define BELL SHMBELL_READY_BELL
#define OUR_BELLS 6

#define JOIN_WITH_ROOM(rank) JOIN(rank, 2, SMALL_STORE, .loan_bytes = has(LOANS) ? ROOM : 0)

static uint32_t all_kinds(void)
{
	return MESSAGE | (has(LOANS) ? FRAMES : 0) | (has(BELLS) ? BELL : 0);
}

static int poll_for(struct shmbell_group *g, uint32_t kinds, int64_t timeout)
{
	return shmbell_poll(g, kinds, kinds & BELL ? OUR_BELLS : 0, timeout);
}

static int poll_all(struct shmbell_group *g, int64_t timeout)
{
	return poll_for(g, all_kinds(), timeout);
}

static void cause(struct shmbell_group *peer, uint32_t kind)
{
	if (kind == MESSAGE)
		OK(put(peer, 0, 1, 8));
	else if (kind == FRAMES)
		GIVES(1, emit(peer, 0, 1, SMALL));
	else
		OK(shmbell_ring(peer, 0, 2));
}

static void consume(struct shmbell_group *g, uint32_t kind)
{
	char data[8];

	if (kind == MESSAGE)
		OK(shmbell_recv(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, data, 8, NULL, 0));
	else if (kind == FRAMES)
		CONSUME(g, SHMBELL_ANY_RANK, 1, SMALL, 0);
	else
		OK(shmbell_wait(g, OUR_BELLS, NULL, 0));
}

CASE(each_kind_ends_the_wait_and_is_not_consumed, MESSAGES)
{
	struct shmbell_group *a = JOIN_WITH_ROOM(0), *b = JOIN_WITH_ROOM(1);
	struct background job;

	GIVES(-ETIMEDOUT, poll_all(a, BRIEF));
	SAYS("%s", address);
	for (uint32_t kind = MESSAGE; kind <= BELL; kind <<= 1) {
		if (!(kind & all_kinds()))
			continue;
		block(&job, poll_all, a);
		cause(b, kind);
		FINISHES(kind, &job);
		GIVES(kind, poll_all(a, 0));
		GIVES(kind, poll_for(a, kind, SHMBELL_FOREVER));
		if (kind != all_kinds())
			GIVES(-ETIMEDOUT, poll_for(a, all_kinds() & ~kind, BRIEF));
		consume(a, kind);
		GIVES(-EAGAIN, poll_all(a, 0));
	}
}

CASE(it_gives_all_kinds_that_are_ready, MESSAGES | LOANS | BELLS)
{
	struct shmbell_group *a = JOIN_WITH_ROOM(0), *b = JOIN_WITH_ROOM(1);

	for (uint32_t kind = MESSAGE; kind <= BELL; kind <<= 1)
		cause(b, kind);
	GIVES(MESSAGE | BELL, poll_for(a, MESSAGE | BELL, PATIENCE));
	for (uint32_t kind = MESSAGE; kind <= BELL; kind <<= 1) {
		GIVES(all_kinds() & ~(kind - 1), poll_all(a, PATIENCE));
		consume(a, kind);
	}
}

CASE(other_bells_are_left_alone, MESSAGES | BELLS)
{
	struct shmbell_group *a = JOIN_WITH_ROOM(0), *b = JOIN_WITH_ROOM(1);

	OK(shmbell_ring(b, 0, 1));
	GIVES(-ETIMEDOUT, poll_all(a, BRIEF));
	OK(shmbell_ring(b, 0, 4));
	GIVES(BELL, poll_all(a, PATIENCE));
	CHECK_EQ(bells_rung(a), 5);
}

CASE(a_message_is_ready_at_its_sender_but_not_if_a_request_takes_it, MESSAGES)
{
	struct shmbell_group *a = JOIN_WITH_ROOM(0), *b = JOIN_WITH_ROOM(1);
	struct transfer in = post(a, 1, 1, 8), out;

	OK(put(b, 0, 1, 8));
	GIVES(-ETIMEDOUT, poll_all(a, BRIEF));
	RECEIVES(&in, NULL, 1, 1, 8);
	out = start_send(b, 0, 2, OVERSIZE);
	GIVES(MESSAGE, poll_all(a, PATIENCE));
	NEXT_IS(a, b, 2, OVERSIZE);
	OK(collect(&out, a));
}

CASE(a_death_is_ready_until_each_call_has_reported_it, MESSAGES | BELLS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t victim = SPAWN(idle, 1, 2);

	kill_rank(victim);
	GIVES(BELL, poll_for(g, BELL, PATIENCE));
	GIVES(MESSAGE, poll_for(g, MESSAGE, PATIENCE));
	GIVES(MESSAGE | BELL, poll_for(g, MESSAGE | BELL, 0));
	GIVES(-ECONNRESET, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	GIVES(BELL, poll_for(g, MESSAGE | BELL, 0));
	GIVES(-ECONNRESET, wait_nothing(g, 0));
	GIVES(-EAGAIN, poll_for(g, MESSAGE | BELL, 0));
}

static int poll_for_a_message(struct shmbell_group *g, int64_t timeout)
{
	return poll_for(g, MESSAGE, timeout);
}

CASE(a_death_ends_the_wait, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t victim = SPAWN(idle, 1, 2);
	struct background job;

	block(&job, poll_for_a_message, g);
	kill_rank(victim);
	FINISHES(MESSAGE, &job);
}

CASE(a_leave_is_ready_only_for_a_rank_that_took_its_frames, MESSAGES | LOANS)
{
	struct shmbell_group *a = JOIN_WITH_ROOM(0), *b;
	struct background job;

	leave(JOIN_WITH_ROOM(1));
	GIVES(-ETIMEDOUT, poll_all(a, BRIEF));
	b = JOIN_WITH_ROOM(1);
	cause(b, FRAMES);
	consume(a, FRAMES);
	block(&job, poll_all, a);
	leave(b);
	FINISHES(FRAMES, &job);
	GIVES(-EPIPE, take_any(a, 0));
	GIVES(-EAGAIN, poll_all(a, 0));
}

CASE(bad_arguments_are_refused, 0)
{
	struct shmbell_group *g = JOIN(0, 1);

	GIVES(-EINVAL, shmbell_poll(NULL, MESSAGE, 0, 0));
	GIVES(-EINVAL, shmbell_poll(g, 0, 0, 0));
	for (uint32_t unknown = BELL << 1; unknown; unknown <<= 1)
		GIVES(-EOPNOTSUPP, shmbell_poll(g, MESSAGE | unknown, 0, 0));
	GIVES(has(MESSAGES) ? -EAGAIN : -EOPNOTSUPP, poll_for(g, MESSAGE, 0));
	GIVES(has(BELLS) ? -EAGAIN : -EOPNOTSUPP, poll_for(g, BELL, 0));
	GIVES(has_pools() ? -EAGAIN : has(LOANS) ? -EINVAL : -EOPNOTSUPP, poll_for(g, FRAMES, 0));
	if (has(BELLS))
		GIVES(-EINVAL, shmbell_poll(g, BELL, 0, 0));
	if (has(MESSAGES)) {
		GIVES(-EINVAL, shmbell_poll(g, MESSAGE, 1, 0));
		GIVES(-EINVAL, poll_for(g, MESSAGE, -1));
	}
}
