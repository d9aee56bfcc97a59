// SPDX-License-Identifier: MIT
/* Rank 0 asks rank 1 by its plain rank, and no question gets another's answer across a restart. */
#include "loans.h"
#include "requests.h"

#define ASKING (MESSAGES | DEATHS)
#define ANY SHMBELL_ANY_RANK

static int error_of(enum ending ending)
{
	return ending == DIES ? -ECONNRESET : -EPIPE;
}

static void answer(struct shmbell_group *server, uint64_t question)
{
	OK(take_next(server, 0, question, 8));
	OK(put(server, 0, question, 8));
}

static void ask(struct shmbell_group *client, struct shmbell_group *server, uint64_t question)
{
	OK(put(client, 1, question, 8));
	answer(server, question);
	OK(take_next(client, 1, question, 8));
}

/* Answers the first question, and ends at step 1: by its own hand if value 0 says so. */
static void serve_once(struct shmbell_group *g)
{
	answer(g, 1);
	await(1);
	if (board->value[0] == DIES)
		die(g);
}

static pid_t first_server(struct shmbell_group *client)
{
	pid_t pid;

	board->step = 0;
	pid = SPAWN(serve_once, 1, 2);
	OK(put(client, 1, 1, 8));
	OK(take_next(client, 1, 1, 8));
	return pid;
}

/* Makes no call for the client, so that it learns nothing. */
static struct shmbell_group *replace(pid_t pid, enum ending ending)
{
	struct shmbell_group *successor;

	board->value[0] = ending;
	reach(1);
	(ending == DIES ? reap_killed : reap)(pid);
	successor = JOIN(1, 2);
	let_news_arrive();
	return successor;
}

CASE(the_first_send_after_a_restart_fails_and_later_ones_get_their_own_answers, ASKING)
{
	for (enum ending ending = LEAVES; ending <= DIES; ending++) {
		struct shmbell_group *client = JOIN(0, 2), *server;
		pid_t pid = first_server(client);

		server = replace(pid, ending);
		GIVES(error_of(ending), put(client, 1, 2, 8));
		SAYS("rank 1 (pid %d)", pid);
		/* Enough for the short paths to open. */
		for (uint64_t question = 3; question < 100; question++)
			ask(client, server, question);
		GIVES(-EAGAIN, recv_nothing(client, 1, 0));
		leave(server);
		leave(client);
	}
}

CASE(a_question_that_was_lost_fails_its_receive, ASKING)
{
	struct shmbell_group *client = JOIN(0, 2), *server;
	pid_t pid = first_server(client);

	OK(put(client, 1, 2, 8));
	server = replace(pid, DIES);
	GIVES(-ECONNRESET, put(client, 1, 3, 8));
	GIVES(-ECONNRESET, recv_nothing(client, 1, PATIENCE));
	ask(client, server, 4);
}

static int receive_named(struct shmbell_group *g)
{
	return recv_nothing(g, 1, PATIENCE);
}

static int receive_any(struct shmbell_group *g)
{
	return recv_nothing(g, ANY, PATIENCE);
}

static int probe(struct shmbell_group *g)
{
	return shmbell_probe(g, 1, SHMBELL_ANY_TAG, 0, NULL, PATIENCE);
}

static int wait_for_bell(struct shmbell_group *g)
{
	return wait_nothing(g, PATIENCE);
}

static int barrier(struct shmbell_group *g)
{
	return shmbell_barrier(g, PATIENCE);
}

CASE(no_send_fails_once_another_call_has_told_of_the_end, ASKING | ALL_CALLS)
{
	int (*const calls[])(struct shmbell_group *) = { receive_named, receive_any, probe,
							 wait_for_bell, barrier };

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		struct shmbell_group *client = JOIN(0, 2);
		struct shmbell_group *server = replace(first_server(client), DIES);

		GIVES(-ECONNRESET, calls[i](client));
		ask(client, server, 2);
		ask(client, server, 3);
		leave(server);
		leave(client);
	}
}

CASE(a_send_that_failed_while_the_rank_was_vacant_has_told_of_the_end, ASKING)
{
	struct shmbell_group *client = JOIN(0, 2);

	kill_rank(first_server(client));
	EVENTUALLY(put(client, 1, 2, 8) == -ECONNRESET);
	ask(client, JOIN(1, 2), 3);
}

CASE(a_client_that_never_asked_the_predecessor_hears_nothing_of_it, ASKING)
{
	struct shmbell_group *client = JOIN(0, 2), *server;

	visit(1, 2, 0, DIES);
	server = JOIN(1, 2);
	let_news_arrive();
	ask(client, server, 1);
	ask(client, server, 2);
}

CASE(a_receive_from_any_rank_still_reports_a_death_that_was_passed_over, ASKING)
{
	struct shmbell_group *client = JOIN(0, 2), *server;
	struct shmbell_status status;

	server = replace(first_server(client), DIES);
	GIVES(-ECONNRESET, put(client, 1, 2, 8));
	ask(client, server, 3);
	GIVES(-ECONNRESET, shmbell_recv(client, ANY, 0, NULL, 0, &status, PATIENCE));
	CHECK_EQ(info_of(client, status.peer).generation, 1);
	GIVES(-EAGAIN, recv_nothing(client, ANY, 0));
}

CASE(a_server_may_answer_each_new_client_by_its_plain_rank, ASKING)
{
	struct shmbell_group *server = JOIN(0, 2);

	for (uint64_t question = 1; question <= 3; question++) {
		struct shmbell_group *client = JOIN(1, 2);

		OK(put(client, 0, question, 8));
		OK(take_next(server, ANY, question, 8));
		OK(put(server, 1, question, 8));
		OK(take_next(client, 0, question, 8));
		leave(client);
	}
}

CASE(requests_to_send_fail_until_one_is_collected, ASKING)
{
	struct shmbell_group *client = JOIN(0, 2);
	struct shmbell_group *server = replace(first_server(client), DIES);
	struct transfer out[] = { start_send(client, 1, 2, 8), start_send(client, 1, 3, 8) };

	GIVES(-ECONNRESET, collect(&out[0], NULL));
	GIVES(-ECONNRESET, collect(&out[1], NULL));
	ask(client, server, 4);
}

/* The receive comes before its question, which is the client's first: early, or after the restart. */
CASE(a_question_fails_if_the_receive_that_was_posted_for_it_does, ASKING)
{
	for (int early = 0; early <= 1; early++) {
		struct shmbell_group *client = JOIN(0, 2), *server;
		pid_t pid = SPAWN(idle, 1, 2);
		struct transfer in;

		if (early)
			in = post(client, 1, SHMBELL_ANY_TAG, 8);
		kill_rank(pid);
		server = JOIN(1, 2);
		let_news_arrive();
		if (!early) {
			progress(client);
			in = post(client, 1, SHMBELL_ANY_TAG, 8);
		}
		GIVES(-ECONNRESET, put(client, 1, 1, 8));
		ask(client, server, 2);
		GIVES(-ECONNRESET, collect(&in, NULL));
		leave(server);
		leave(client);
	}
}

static int receive_from_1(struct shmbell_group *g, int64_t timeout)
{
	return recv_nothing(g, 1, timeout);
}

static int probe_1(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_probe(g, 1, SHMBELL_ANY_TAG, 0, NULL, timeout);
}

static int take_from_1(struct shmbell_group *g, int64_t timeout)
{
	return try_take(g, 1, timeout);
}

static void wait_on_many_threads(struct shmbell_group *g)
{
	call_fn *const calls[] = { receive_from_1, receive_from_1, probe_1, take_from_1,
				   take_from_1 };
	size_t count = has(LOANS) ? ARRAY_SIZE(calls) : 3;
	struct background jobs[ARRAY_SIZE(calls)];

	until_state(g, 1, SHMBELL_PEER_HELD);
	for (size_t i = 0; i < count; i++)
		block(&jobs[i], calls[i], g);
	reach(1);
	for (size_t i = 0; i < count; i++)
		FINISHES(-ECONNRESET, &jobs[i]);
}

/* The waiter is stopped, so that the successor is there by the time that it looks. */
CASE(every_call_that_waits_for_the_rank_reports_its_end, ASKING)
{
	uint64_t room = has(LOANS) ? ROOM : 0;
	pid_t server, client;

	JOIN(0, 3, .loan_bytes = room);
	server = SPAWN(idle, 1, 3, .loan_bytes = room);
	client = SPAWN(wait_on_many_threads, 2, 3, .loan_bytes = room);
	await(1);
	stop_rank(client);
	kill_rank(server);
	JOIN(1, 3, .loan_bytes = room);
	continue_rank(client);
	reap(client);
}

static void ask_by_frame(struct shmbell_group *client, struct shmbell_group *server,
			 uint64_t question)
{
	GIVES(1, emit(client, 1, question, SMALL));
	CONSUME(server, 0, question, SMALL, 0);
	GIVES(1, emit(server, 0, question, SMALL));
	OK(put(server, 0, question, 8));
	CONSUME(client, 1, question, SMALL, 0);
	OK(take_next(client, 1, question, 8));
}

CASE(frames_as_questions_and_answers_follow_the_same_rule, LOANS | DEATHS)
{
	struct shmbell_group *client = JOIN(0, 2, LENDING), *server = JOIN(1, 2, LENDING);

	ask_by_frame(client, server, 1);
	leave(server);
	server = JOIN(1, 2, LENDING);
	GIVES(-EPIPE, emit(client, 1, 2, SMALL));
	ask_by_frame(client, server, 3);
	ask_by_frame(client, server, 4);
}

CASE(a_take_reports_the_end_of_a_server_that_never_published, LOANS | DEATHS)
{
	struct shmbell_group *client = JOIN(0, 2, LENDING), *server = JOIN(1, 2, LENDING);

	GIVES(1, emit(client, 1, 1, SMALL));
	leave(server);
	server = JOIN(1, 2, LENDING);
	GIVES(-EPIPE, try_take(client, 1, PATIENCE));
	ask_by_frame(client, server, 2);
}
