// SPDX-License-Identifier: MIT
/* Deaths that the library hides, or reports on another rank's request. */
#include <shmbell/access.h>

#include "support/services.h"

/* Rank 1 makes no call, so what was sent to it has arrived and is never fetched. */
static struct shmbell_group *with_a_stopped_peer(pid_t *peer)
{
	struct shmbell_group *g = JOIN(0, 2);

	*peer = SPAWN(idle, 1, 2);
	until_state(g, 1, SHMBELL_PEER_HELD);
	stop_rank(*peer);
	return g;
}

static int receive_from_rank_1(struct shmbell_group *g, int64_t timeout)
{
	return recv_nothing(g, 1, timeout);
}

CASE(a_death_shows_behind_sends_that_are_under_way, 0)
{
	pid_t peer;
	struct shmbell_group *g = with_a_stopped_peer(&peer);
	struct background job;

	CHECK_GE(fill_queue(g, 1, 8), 1);
	block(&job, receive_from_rank_1, g);
	kill_rank(peer);
	FINISHES(-ECONNRESET, &job);
}

CASE(a_caller_that_only_polls_learns_of_a_death, 0)
{
	pid_t peer;
	struct shmbell_group *g = with_a_stopped_peer(&peer);
	int result;

	kill_rank(peer);
	EVENTUALLY((result = recv_nothing(g, 1, 0)) != -EAGAIN);
	GIVES(-ECONNRESET, result);
}

CASE(a_leave_stops_waiting_for_a_receiver_that_has_died, 0)
{
	int descriptors = count_descriptors();
	pid_t peer;
	struct shmbell_group *g = with_a_stopped_peer(&peer);

	OK(put(g, 1, 1, 8));
	leave(g);
	kill_rank(peer);
	EVENTUALLY(count_descriptors() == descriptors);
}

static void send_and_stay(int unused)
{
	struct shmbell_group *g;

	OK(shmbell_join(address, CONFIG(2, 3), &g));
	await(1);
	OK(put(g, 0, 1, 8));
	reach(2);
	idle(g);
}

/* Ranks 0 and 1 are the case's. Gives the process of rank 2. */
static pid_t meet_at_one_ip(struct shmbell_group **g)
{
	const char *table = table_at_one_ip();
	FILE *file = fopen(address + strlen(scheme), "we");
	pid_t pid;

	CHECK(file && fputs(table, file) >= 0 && !fclose(file));
	pid = start(send_and_stay, 0);
	for (int rank = 0; rank < 2; rank++)
		g[rank] = JOIN(rank, 3, STEPWISE);
	for (int rank = 0; rank < 2; rank++) {
		until_state(g[rank], !rank, SHMBELL_PEER_HELD);
		until_state(g[rank], 2, SHMBELL_PEER_HELD);
	}
	return pid;
}

static void still_talk(struct shmbell_group **g)
{
	for (int rank = 0; rank < 2; rank++) {
		OK(put(g[rank], !rank, 2, 8));
		OK(take(g[!rank], rank, 2, 8));
	}
}

/* Rank 0 always has a send to rank 1 to test, and tests it before any to rank 2. */
CASE(a_failed_send_is_not_blamed_on_a_rank_with_the_same_ip, 0)
{
	struct shmbell_group *g[2];
	pid_t victim = meet_at_one_ip(g);

	EVENTUALLY(services_rest());
	OK(put(g[0], 1, 1, 8));
	kill_rank(victim);
	GIVES(-ECONNRESET, recv_nothing(g[0], 2, PATIENCE));
	SAYS("rank 2");
	OK(take(g[1], 0, 1, 8));
	still_talk(g);
}

/* The error of the fetch from rank 2 goes to one from rank 1, which a delay keeps under way. */
CASE(a_fetch_whose_error_went_to_another_rank_still_ends, 0)
{
	struct shmbell_group *g[2];
	pid_t victim;

	set_switch("DELAY", "3");
	victim = meet_at_one_ip(g);
	EVENTUALLY(services_rest());
	reach(1);
	await(2);
	for (int i = 0; i < 2; i++)
		OK(put(g[1], 0, 1, 8));
	kill_rank(victim);
	until_state(g[1], 2, SHMBELL_PEER_DIED);
	GIVES(-ECONNRESET, take(g[0], 2, 1, 8));
	for (int i = 0; i < 2; i++)
		OK(take(g[0], 1, 1, 8));
	still_talk(g);
}

/* Two hellos and the offer come first, so the fetch that fails is into the caller's buffer. */
CASE(a_cancel_outlasts_a_fetch_that_never_ends, 0)
{
	struct shmbell_group *g[2];
	struct transfer out, in;

	set_switch("FAIL_RECEIVE", "4");
	meet_at_one_ip(g);
	EVENTUALLY(services_rest());
	in = post(g[0], 1, 1, LARGE);
	OK(shmbell_register(g[0], in.data, LARGE));
	out = start_send(g[1], 0, 1, LARGE);
	exchange(g[0], g[1]);
	shmbell_request_cancel(g[0], in.request);
	OK(shmbell_unregister(g[0], in.data));
	CHECK_NE(collect(&in, NULL), 0);
	GIVES(-ECONNRESET, collect(&out, NULL));
	OK(put(g[0], 2, 1, 8));
}
