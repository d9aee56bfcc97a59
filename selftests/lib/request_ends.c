// SPDX-License-Identifier: MIT
/* Requests whose peer leaves, or is killed, stopped or replaced. */
#include "requests.h"

#define REPORTS(t, result, generation) reports_at(HERE, t, result, generation)
static void reports_at(const char *where, struct transfer *t, int result, shmbell_peer generation)
{
	check_result(where, "the receive", result, collect(t, NULL));
	if (t->status.peer != generation || t->status.rank != 1 ||
	    t->status.flags != (result == -EPIPE ? SHMBELL_STATUS_LEFT : SHMBELL_STATUS_DIED))
		fail_at(where, "the status has peer %#llx, rank %d and flags %#x",
			(long long)t->status.peer, t->status.rank, t->status.flags);
}

CASE(an_ended_peer_is_the_result_and_no_refusal, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (enum ending ending = LEAVES; ending <= DIES; ending++) {
		int result = ending == DIES ? -ECONNRESET : -EPIPE;
		pid_t pid = visit(1, 2, 5, ending);
		struct transfer t;

		until_state(g, 1, ending == DIES ? SHMBELL_PEER_DIED : SHMBELL_PEER_LEFT);
		t = start_send(g, 1, 1, 8);
		GIVES(result, collect(&t, NULL));
		SAYS("rank 1");
		SAYS("%d", pid);
		t = post(g, 1, 5, 8);
		RECEIVES(&t, NULL, 1, 5, 8);
		for (int i = 0; i < 2; i++) {
			t = post(g, 1, 5, 8);
			REPORTS(&t, result, info_of(g, 1).peer);
		}
	}
}

CASE(a_death_fails_the_receives_that_need_the_rank, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 3), *c = JOIN(2, 3);
	pid_t pid = SPAWN(idle, 1, 3);
	shmbell_peer peer = info_of(a, 1).peer;
	struct transfer any[] = { post(a, SHMBELL_ANY_RANK, 1, 8),
				  post(a, SHMBELL_ANY_RANK, 1, 8) };
	struct transfer named[] = { post(a, 1, 1, 8), post_masked(a, 1, 2, 6, 8),
				    post(a, peer, SHMBELL_ANY_TAG, 8) };
	struct transfer other = post(a, 2, 2, 8);

	kill_rank(pid);
	for (size_t i = 0; i < ARRAY_SIZE(named); i++)
		REPORTS(&named[i], -ECONNRESET, peer);
	REPORTS(&any[0], -ECONNRESET, peer);
	CHECK(pending(&any[1]) && pending(&other));
	OK(put(c, 0, 1, 8));
	OK(put(c, 0, 2, 8));
	RECEIVES(&any[1], NULL, 2, 1, 8);
	RECEIVES(&other, NULL, 2, 2, 8);
}

CASE(posted_receives_get_messages_then_the_end_and_not_the_successor, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	struct transfer in[3];

	for (int i = 0; i < 3; i++)
		in[i] = post(a, 1, SHMBELL_ANY_TAG, 8);
	visit(1, 2, 5, DIES);
	b = JOIN(1, 2);
	OK(put(b, 0, 6, 8));
	RECEIVES(&in[0], NULL, 1, 5, 8);
	REPORTS(&in[2], -ECONNRESET, in[0].status.peer);
	REPORTS(&in[1], -ECONNRESET, in[0].status.peer);
	OK(take_next(a, 1, 6, 8));
}

CASE(a_receive_from_one_generation_never_gets_the_next, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2);
	pid_t pid = SPAWN(idle, 1, 2);
	shmbell_peer old = info_of(a, 1).peer;
	struct transfer in[] = { post(a, old, 1, 8), post(a, old, 1, 8) };

	kill_rank(pid);
	OK(put(JOIN(1, 2), 0, 1, 8));
	REPORTS(&in[0], -ECONNRESET, old);
	REPORTS(&in[1], -ECONNRESET, old);
	OK(take(a, 1, 1, 8));
}

static void receive_a_part(struct shmbell_group *g)
{
	struct transfer in = post(g, 0, 2, LARGE);

	await(1);
	CHECK(pending(&in));
	reach(2);
	idle(g);
}

CASE(pending_sends_fail_and_never_reach_a_successor, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b;
	pid_t pid = SPAWN(receive_a_part, 1, 2, SMALL_STORE, STEPWISE);
	struct transfer out[4];

	out[0] = start_send(a, 1, 1, OVERSIZE);
	out[1] = start_send(a, 1, 2, LARGE);
	reach(1);
	await(2);
	progress(a);
	fill_queue(a, 1, 8);
	out[2] = start_send(a, 1, 3, 8);
	out[3] = start_send(a, info_of(a, 1).peer, 4, 8);
	kill_rank(pid);
	b = JOIN(1, 2);
	for (size_t i = 0; i < ARRAY_SIZE(out); i++)
		GIVES(-ECONNRESET, collect(&out[i], b));
	out[0] = start_send(a, 1, 5, LARGE);
	NEXT_IS(b, a, 5, LARGE);
	OK(collect(&out[0], b));
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
}

CASE(a_send_to_a_successor_does_not_share_the_fate_of_earlier_ones, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct transfer old = start_send(a, 1, 1, OVERSIZE), new;

	exchange(a, b);
	leave(b);
	b = JOIN(1, 2);
	new = start_send(a, info_of(b, 1).peer, 2, OVERSIZE);
	NEXT_IS(b, a, 2, OVERSIZE);
	OK(collect(&new, b));
	GIVES(-EPIPE, collect(&old, NULL));
}

/* Sends 8 bytes, a part of a long message, and 8 bytes; the rest only after step 4. */
static void send_a_part(struct shmbell_group *g)
{
	struct transfer out;

	OK(put(g, 0, 1, 8));
	out = start_send(g, 0, 2, LARGE);
	OK(put(g, 0, 3, 8));
	reach(1);
	await(2);
	CHECK(pending(&out));
	reach(3);
	await(4);
	OK(collect(&out, NULL));
}

static pid_t spawn_half_way(struct shmbell_group *g)
{
	pid_t pid = SPAWN(send_a_part, 1, shmbell_ranks(g), STEPWISE);

	await(1);
	progress(g);
	reach(2);
	await(3);
	progress(g);
	return pid;
}

CASE(a_sender_killed_half_way_delivers_only_its_whole_messages, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b;
	struct transfer in = post(a, 1, 2, LARGE), out;
	pid_t pid = spawn_half_way(a);
	shmbell_peer peer = info_of(a, 1).peer;

	kill_rank(pid);
	b = JOIN(1, 2);
	out = start_send(b, 0, 2, OVERSIZE);
	REPORTS(&in, -ECONNRESET, peer);
	OK(take_next(a, 1, 1, 8));
	OK(take_next(a, 1, 3, 8));
	NEXT_IS(a, b, 2, OVERSIZE);
	OK(collect(&out, a));
}

CASE(a_receive_whose_message_dies_takes_the_next_before_the_end, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, STEPWISE);
	struct transfer in = post_masked(g, 1, 2, 2, LARGE);

	kill_rank(spawn_half_way(g));
	RECEIVES(&in, NULL, 1, 3, 8);
	OK(take_next(g, 1, 1, 8));
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
}

CASE(a_receive_from_any_passes_over_a_sender_that_leaves_half_way, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3, STEPWISE), *b = JOIN(1, 3, STEPWISE), *c = JOIN(2, 3);
	struct transfer in = post(a, SHMBELL_ANY_RANK, 1, LARGE), out = start_send(b, 0, 1, LARGE);

	for (int i = 0; i < 3; i++)
		progress(i % 2 ? b : a);
	leave(b);
	free(out.data);
	until_state(a, 1, SHMBELL_PEER_LEFT);
	CHECK(pending(&in));
	OK(put(c, 0, 1, 8));
	RECEIVES(&in, NULL, 2, 1, 8);
}

CASE(a_complete_send_outlives_its_sender, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2);

	for (size_t bytes = 8; bytes <= 4 * MIB; bytes *= 8) {
		struct shmbell_group *b = JOIN(1, 2);
		struct transfer out = start_send(b, 0, 1, bytes);

		OK(collect(&out, a));
		leave(b);
		b = JOIN(1, 2);
		out = start_send(b, 0, 2, OVERSIZE);
		OK(take(a, 1, 1, bytes));
		GIVES(-EPIPE, recv_nothing(a, 1, PATIENCE));
		NEXT_IS(a, b, 2, OVERSIZE);
		OK(collect(&out, a));
		leave(b);
		GIVES(-EPIPE, recv_nothing(a, 1, PATIENCE));
	}
}

CASE(a_stopped_sender_holds_up_only_its_own_message, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3, SMALL_STORE, STEPWISE), *c = JOIN(2, 3);
	struct transfer in = post(a, 1, 2, LARGE), out;
	pid_t pid = spawn_half_way(a);

	stop_rank(pid);
	GIVES(-ETIMEDOUT, shmbell_request_wait(a, &in.request, NULL, BRIEF));
	OK(take(a, 1, 3, 8));
	out = start_send(c, 0, 4, OVERSIZE);
	NEXT_IS(a, c, 4, OVERSIZE);
	OK(collect(&out, a));
	abandon(&in);
	reach(4);
	continue_rank(pid);
	OK(take_next(a, 1, 1, 8));
	OK(take_next(a, 1, 2, LARGE));
	reap(pid);
}

static void take_two(struct shmbell_group *g)
{
	struct transfer in = post(g, 0, SHMBELL_ANY_TAG, LARGE);

	await(1);
	CHECK(pending(&in));
	reach(2);
	await(3);
	RECEIVES(&in, NULL, 0, 2, OVERSIZE);
	OK(take_next(g, 0, 3, 8));
}

CASE(a_stopped_receiver_holds_up_only_sends_to_itself, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3, STEPWISE), *c = JOIN(2, 3);
	pid_t pid = SPAWN(take_two, 1, 3, SMALL_STORE, STEPWISE);
	struct transfer out[] = { start_send(a, 1, 1, LARGE), start_send(a, 1, 2, OVERSIZE), {} };

	reach(1);
	await(2);
	stop_rank(pid);
	GIVES(-ETIMEDOUT, shmbell_request_wait(a, &out[0].request, NULL, BRIEF));
	out[2] = start_send(a, 2, 4, OVERSIZE);
	NEXT_IS(c, a, 4, OVERSIZE);
	OK(collect(&out[2], c));
	abandon(&out[0]);
	reach(3);
	continue_rank(pid);
	OK(collect(&out[1], NULL));
	OK(put(a, 1, 3, 8));
	reap(pid);
}

static struct transfer awaited[2];

static int collect_first(struct shmbell_group *g, int64_t timeout)
{
	return collect(&awaited[0], NULL);
}

static int collect_second(struct shmbell_group *g, int64_t timeout)
{
	return collect(&awaited[1], NULL);
}

CASE(a_death_wakes_the_threads_that_wait, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(idle, 1, 2);
	struct background jobs[2];

	awaited[0] = start_send(g, 1, 1, LARGE);
	awaited[1] = post(g, 1, 1, 8);
	block(&jobs[0], collect_first, g);
	block(&jobs[1], collect_second, g);
	kill_rank(pid);
	for (int i = 0; i < 2; i++) {
		FINISHES(-ECONNRESET, &jobs[i]);
		CHECK(mentions(jobs[i].error, text("%d", pid)));
	}
}

CASE(a_death_wakes_an_event_loop_with_a_completion, MESSAGES | DEATHS | POLL)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(idle, 1, 2);
	struct transfer out = start_send(g, 1, 1, LARGE);
	struct shmbell_completion done;
	int found = 0;

	settle(g);
	kill_rank(pid);
	while (!found) {
		CHECK(readable(shmbell_fd(g), PATIENCE));
		while (!found && shmbell_arm(g) == -EBUSY)
			found = shmbell_request_test_some(g, &out.request, 1, &done, 1);
	}
	GIVES(1, found);
	CHECK_EQ(done.result, -ECONNRESET);
	free(out.data);
}
