// SPDX-License-Identifier: MIT
/* Leaves and deaths arrive like a last message. */
#include "suite.h"

#define ENDS (MESSAGES | BELLS | DEATHS)
#define ANY SHMBELL_ANY_RANK

static int error_of(enum ending ending)
{
	return ending == DIES ? -ECONNRESET : -EPIPE;
}

#define REPORTS(...) reports(HERE, __VA_ARGS__)

/* A receive of @tag reports how @generation of rank 1 ended. */
static void reports(const char *where, struct shmbell_group *g, shmbell_peer from, uint64_t tag,
		    enum ending ending, uint32_t generation)
{
	struct shmbell_status status;

	memset(&status, 0xff, sizeof(status));
	check_result(where, "recv", error_of(ending),
		     shmbell_recv(g, from, tag, NULL, 0, &status, PATIENCE));
	if (status.rank != 1 || status.bytes ||
	    status.flags != (ending == DIES ? SHMBELL_STATUS_DIED : SHMBELL_STATUS_LEFT) ||
	    info_of(g, status.peer).generation != generation)
		fail_at(where, "the status has rank %d, flags %#x and generation %u", status.rank,
			status.flags, info_of(g, status.peer).generation);
}

CASE(messages_come_before_the_end, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (enum ending ending = LEAVES; ending <= DIES; ending++) {
		visit(1, 2, 5, ending);
		OK(take_next(g, 1, 5, 8));
		REPORTS(g, 1, SHMBELL_ANY_TAG, ending, 1 + ending);
	}
}

CASE(calls_that_name_a_vacant_rank_keep_failing, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (enum ending ending = LEAVES; ending <= DIES; ending++) {
		visit(1, 2, 0, ending);
		for (int again = 0; again < 3; again++) {
			REPORTS(g, 1, 1, ending, 1 + ending);
			GIVES(error_of(ending), recv_nothing(g, 1, 0));
			GIVES(error_of(ending), put(g, 1, 1, 8));
			GIVES(error_of(ending), put_within(g, 1, 1, 100 * KIB, 0));
			GIVES(error_of(ending), shmbell_ring(g, 1, 1));
		}
	}
}

CASE(one_receive_reports_the_end_although_a_successor_is_there, ENDS)
{
	for (enum ending ending = LEAVES; ending <= DIES; ending++) {
		struct shmbell_group *a = JOIN(0, 2), *b;

		visit(1, 2, 5, ending);
		b = JOIN(1, 2);
		OK(put(b, 0, 5, 16));
		OK(take(a, 1, 5, 8));
		REPORTS(a, 1, 5, ending, 1);
		OK(take(a, 1, 5, 16));
		GIVES(-EAGAIN, recv_nothing(a, 1, 0));
		leave(a);
		leave(b);
	}
}

CASE(unmatched_messages_do_not_delay_the_report_and_stay, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	visit(1, 2, 5, DIES);
	REPORTS(g, ANY, 9, DIES, 1);
	OK(take(g, 1, 5, 8));
	visit(1, 2, 6, LEAVES);
	REPORTS(g, 1, 9, LEAVES, 2);
	JOIN(1, 2);
	OK(take(g, ANY, 6, 8));
}

/* Without DURABLE, what is still on its way dies with its sender. A ring travels behind it all. */
static void die_after_sending(struct shmbell_group *g)
{
	if (!has(DURABLE)) {
		OK(shmbell_ring(g, 0, 1));
		idle(g);
	}
	die(g);
}

/* Rank 1 runs @body, which ends in die_after_sending(). */
static void outlive(struct shmbell_group *g, rank_fn *body)
{
	pid_t sender = SPAWN(body, 1, shmbell_ranks(g));
	uint32_t rung = 0;

	if (has(DURABLE)) {
		reap_killed(sender);
		return;
	}
	/* A wait may first report an earlier sender's death. */
	EVENTUALLY(!shmbell_wait(g, 1, &rung, PATIENCE));
	kill_rank(sender);
}

static void fill_and_die(struct shmbell_group *g)
{
	board->value[0] = fill_queue(g, 0, KIB);
	die_after_sending(g);
}

CASE(a_full_store_does_not_delay_the_report, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2, .store_bytes = 2 * KIB);

	outlive(g, fill_and_die);
	until_state(g, 1, SHMBELL_PEER_DIED);
	REPORTS(g, 1, 1ULL << 40, DIES, 1);
	for (int tag = 0; tag < board->value[0]; tag++)
		OK(take_next(g, 1, tag, KIB));
}

CASE(a_wildcard_reports_a_death_once_and_then_waits, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	visit(1, 2, 5, DIES);
	OK(take_next(g, ANY, 5, 8));
	REPORTS(g, ANY, SHMBELL_ANY_TAG, DIES, 1);
	GIVES(-ETIMEDOUT, recv_nothing(g, ANY, BRIEF));
}

CASE(a_wildcard_passes_over_a_leave, ENDS)
{
	struct shmbell_group *a = JOIN(0, 2), *b;

	visit(1, 2, 0, LEAVES);
	GIVES(-ETIMEDOUT, recv_nothing(a, ANY, BRIEF));
	b = JOIN(1, 2);
	GIVES(-EAGAIN, recv_nothing(a, ANY, 0));
	REPORTS(a, 1, 1, LEAVES, 1);
	leave(b);
	/* Taking a successor's message uses the report up. */
	OK(put(JOIN(1, 2), 0, 5, 8));
	OK(take(a, ANY, 5, 8));
	GIVES(-EAGAIN, recv_nothing(a, 1, 0));
}

CASE(all_receives_share_one_report, ENDS)
{
	struct shmbell_group *a = JOIN(0, 2), *b;

	visit(1, 2, 0, DIES);
	REPORTS(a, 1, 1, DIES, 1);
	GIVES(-EAGAIN, recv_nothing(a, ANY, 0));
	visit(1, 2, 0, DIES);
	REPORTS(a, ANY, 2, DIES, 2);
	b = JOIN(1, 2);
	OK(put(b, 0, 5, 8));
	OK(take_next(a, 1, 5, 8));
}

CASE(wait_has_its_own_report_of_deaths_only, ENDS)
{
	struct shmbell_group *g = JOIN(0, 4);

	visit(1, 4, 0, DIES);
	visit(2, 4, 0, LEAVES);
	visit(3, 4, 0, DIES);
	REPORTS(g, 1, 1, DIES, 1);
	GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));
	GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));
	GIVES(-ETIMEDOUT, wait_nothing(g, BRIEF));
	GIVES(-ECONNRESET, recv_nothing(g, ANY, 0));
	SAYS("rank 3");
}

CASE(wait_gives_pending_bells_before_a_death, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	visit(1, 2, 0, DIES);
	until_state(g, 1, SHMBELL_PEER_DIED);
	OK(shmbell_ring(JOIN(1, 2), 0, 2));
	let_news_settle();
	CHECK_EQ(bells_rung(g), 2);
	GIVES(-ECONNRESET, wait_nothing(g, 0));
	GIVES(-EAGAIN, wait_nothing(g, 0));
}

CASE(ends_with_messages_between_them_do_not_merge, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (int generation = 1; generation <= 6; generation++)
		visit(1, 2, generation, generation % 3 ? DIES : LEAVES);
	for (int generation = 1; generation <= 6; generation++) {
		OK(take_next(g, 1, generation, 8));
		REPORTS(g, 1, SHMBELL_ANY_TAG, generation % 3 ? DIES : LEAVES, generation);
	}
}

/* Take the reports up to the next message, and give the generation of the last death among them. */
static uint32_t last_death_reported(struct shmbell_group *g, int at_most)
{
	struct shmbell_status status;
	int result, reports = 0;
	uint32_t died = 0;

	while ((result = shmbell_recv(g, 1, SHMBELL_ANY_TAG, NULL, 0, &status, PATIENCE)) !=
	       -EMSGSIZE) {
		CHECK_LE(++reports, at_most);
		if (result == -ECONNRESET)
			died = info_of(g, status.peer).generation;
		else
			GIVES(-EPIPE, result);
	}
	CHECK_GE(reports, 1);
	return died;
}

CASE(merged_ends_are_a_death_if_any_was, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	visit(1, 2, 0, DIES);
	visit(1, 2, 0, DIES);
	visit(1, 2, 0, LEAVES);
	OK(put(JOIN(1, 2), 0, 5, 8));
	CHECK_EQ(last_death_reported(g, 3), 2);
	OK(take_next(g, 1, 5, 8));
	GIVES(-ECONNRESET, wait_nothing(g, 0));
}

CASE(many_generations_pass_while_the_receiver_looks_away, ENDS)
{
	/* Of each run of generations the first sends a message, and at most one dies. */
	static const int deaths[] = { 11, 30, 45, 86 };
	const int run = 10, runs = 10;
	struct shmbell_group *g = JOIN(0, 2);

	for (int generation = 1; generation <= run * runs + 1; generation++) {
		bool sends = generation % run == 1, dies = false;
		struct shmbell_group *visitor;

		for (size_t i = 0; i < ARRAY_SIZE(deaths); i++)
			dies |= generation == deaths[i];
		if (dies) {
			visit(1, 2, sends ? generation : 0, DIES);
			continue;
		}
		visitor = JOIN(1, 2);
		if (sends)
			OK(put(visitor, 0, generation, 8));
		leave(visitor);
	}
	for (int first = 1; first < run * runs; first += run) {
		int died = 0;

		for (size_t i = 0; i < ARRAY_SIZE(deaths); i++)
			if (deaths[i] >= first && deaths[i] < first + run)
				died = deaths[i];
		OK(take_next(g, 1, first, 8));
		CHECK_EQ(last_death_reported(g, run), died);
	}
}

CASE(many_leaves_never_add_up_to_a_death, ENDS)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (int generation = 1; generation <= 70; generation++)
		OK(TRY_JOIN(1, 2));
	GIVES(-EAGAIN, recv_nothing(g, ANY, 0));
	GIVES(-EAGAIN, wait_nothing(g, 0));
	GIVES(-EPIPE, recv_nothing(g, 1, 0));
}

CASE(ends_from_before_a_join_are_not_announced, ENDS)
{
	struct shmbell_group *first = JOIN(0, 3), *g;

	visit(1, 3, 0, DIES);
	if (!has(LEADERLESS))
		until_state(first, 1, SHMBELL_PEER_DIED);
	g = JOIN(2, 3);
	GIVES(-ETIMEDOUT, recv_nothing(g, ANY, BRIEF));
	GIVES(-EAGAIN, wait_nothing(g, 0));
	GIVES(-ECONNRESET, recv_nothing(g, 1, 0));
	GIVES(-ECONNRESET, put(g, 1, 1, 8));
	OK(put(JOIN(1, 3), 2, 5, 8));
	OK(take_next(g, 1, 5, 8));
}

CASE(ends_from_before_a_regroup_are_not_announced, ENDS | COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	struct background job;

	visit(1, 2, 5, DIES);
	b = JOIN(1, 2);
	background(&job, shmbell_regroup, b);
	OK(shmbell_regroup(a, PATIENCE));
	FINISHES(0, &job);
	OK(take_next(a, 1, 5, 8));
	GIVES(-EAGAIN, recv_nothing(a, 1, 0));
	GIVES(-EAGAIN, recv_nothing(a, ANY, 0));
	GIVES(-EAGAIN, wait_nothing(a, 0));
}

CASE(a_reply_never_reaches_a_successor, ENDS)
{
	for (enum ending ending = LEAVES; ending <= DIES; ending++) {
		struct shmbell_group *a = JOIN(0, 2), *b;
		struct shmbell_status status;
		char request[8];

		visit(1, 2, 5, ending);
		b = JOIN(1, 2);
		OK(shmbell_recv(a, ANY, 5, request, sizeof(request), &status, PATIENCE));
		GIVES(error_of(ending), put(a, status.peer, 6, 8));
		OK(put(a, 1, 7, 8));
		OK(take_next(b, 0, 7, 8));
		leave(a);
		leave(b);
	}
}

CASE(a_receive_from_one_generation_takes_no_others_messages, ENDS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	shmbell_peer first = info_of(a, 1).peer, second;

	OK(put(b, 0, 5, 8));
	leave(b);
	b = JOIN(1, 2);
	OK(put(b, 0, 5, 16));
	OK(put(b, 0, 5, 24));
	second = info_of(b, 1).peer;
	OK(take(a, second, 5, 16));
	OK(take(a, first, 5, 8));
	for (int again = 0; again < 3; again++)
		REPORTS(a, first, 5, LEAVES, 1);
	OK(take(a, 1, 5, 24));
}

CASE(messages_never_pass_to_a_successor, ENDS)
{
	static const size_t sizes[] = { 8, KIB, 20 * KIB };
	struct shmbell_group *a = JOIN(0, 2), *b;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		pid_t holder = SPAWN(idle, 1, 2);

		OK(put(a, 1, 1, 8));
		fill_queue(a, 1, sizes[i]);
		kill_rank(holder);
		b = JOIN(1, 2);
		GIVES(-EAGAIN, recv_nothing(b, ANY, 0));
		GIVES(-ECONNRESET, put(a, 1, 1, 8));
		OK(put(a, 1, 1ULL << 40, KIB));
		OK(take_next(b, 0, 1ULL << 40, KIB));
		OK(put(b, 1, 1, 8));
		leave(b);
		until_state(a, 1, SHMBELL_PEER_LEFT);
	}
}

static void send_what_fits_and_die(struct shmbell_group *g)
{
	while (!put_within(g, 0, board->value[1], board->value[0], BRIEF))
		board->value[1]++;
	die_after_sending(g);
}

static void take_large(struct shmbell_group *g)
{
	OK(take(g, 1, 1, LARGE));
}

CASE(a_send_that_succeeded_survives_its_senders_successor, ENDS)
{
	static const size_t sizes[] = { KIB, KIB + 1, 40 * KIB };
	struct shmbell_group *a = JOIN(0, 3), *b;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		pid_t other;

		board->value[0] = sizes[i];
		board->value[1] = 0;
		outlive(a, send_what_fits_and_die);
		b = JOIN(1, 3);
		other = SPAWN(take_large, 2, 3);
		OK(put(b, 2, 1, LARGE));
		reap(other);
		put_within(b, 0, 1ULL << 40, LARGE, MS);
		for (int tag = 0; tag < board->value[1]; tag++)
			OK(take_next(a, 1, tag, sizes[i]));
		GIVES(-ECONNRESET, recv_nothing(a, 1, PATIENCE));
		leave(b);
		GIVES(-EPIPE, recv_nothing(a, 1, PATIENCE));
	}
}

CASE(a_leave_wakes_the_calls_that_need_the_rank, MESSAGES | COLLECTIVES)
{
	for (const struct waiting_call *each = waiting_calls; each->name; each++) {
		bool needs_it = each->fails_on_death && each->call != wait_nothing &&
				strcmp(each->name, "recv from any") != 0;
		struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
		struct background job;

		block(&job, each->call, a);
		leave(b);
		if (!needs_it) {
			until_state(a, 1, SHMBELL_PEER_LEFT);
			until_asleep(job.tid);
			shmbell_interrupt(a);
		}
		FINISHES(needs_it ? -EPIPE : -ECANCELED, &job);
		leave(a);
	}
}
