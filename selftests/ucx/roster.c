// SPDX-License-Identifier: MIT
/* What comes over the connection to rank 0 is input, in both directions. */
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "support/frame.h"

struct pair {
	struct shmbell_group *a, *b;
};

static struct pair quiet_pair(void)
{
	struct pair pair = { .a = JOIN(0, 3) };

	pair.b = JOIN(1, 3);
	settle(pair.a);
	settle(pair.b);
	return pair;
}

static void is_undisturbed(struct pair pair)
{
	CHECK(!readable(shmbell_fd(pair.a), BRIEF) && !readable(shmbell_fd(pair.b), 0));
	CHECK_EQ(info_of(pair.a, 2).state, SHMBELL_PEER_NEVER_HELD);
	OK(put(JOIN(2, 3), 1, 1, 8));
	OK(take(pair.b, 2, 1, 8));
}

CASE(strays_are_shown_out, 0)
{
	static const struct control heads[] = {
		{ CONTROL_ASK, 0 },
		{ CONTROL_ASK, sizeof(struct control) },
		{ CONTROL_ASK, ASK_MAX + 1 },
		{ CONTROL_ASK, UINT32_MAX },
		{ CONTROL_READY, sizeof(struct control) },
		{ CONTROL_LEAVING, sizeof(struct control) },
		{ 0, 64 },
	};
	struct pair pair = quiet_pair();
	int fd;

	close(dial());
	fd = dial();
	say(fd, "GET / HTTP/1.0\r\n\r\n", 18);
	is_shown_out(fd);
	for (size_t i = 0; i < ARRAY_SIZE(heads); i++) {
		fd = dial();
		say(fd, &heads[i], sizeof(heads[i]));
		is_shown_out(fd);
	}
	is_undisturbed(pair);
}

static void is_refused(struct ask ask, enum verdict verdict)
{
	int fd = dial();

	say(fd, &ask, sizeof(ask));
	CHECK_EQ(((struct answer *)hear(fd, CONTROL_ANSWER))->verdict, verdict);
	is_shown_out(fd);
}

CASE(each_field_of_an_ask_is_checked, 0)
{
	struct pair pair = quiet_pair();
	struct ask ask = plain_ask(2, 3);
	int fd;

	is_refused(plain_ask(3, 3), VERDICT_NO_SUCH_RANK);
	is_refused(plain_ask(INT32_MIN, 3), VERDICT_NO_SUCH_RANK);
	is_refused(plain_ask(0, 3), VERDICT_HELD);
	is_refused(plain_ask(2, -1), VERDICT_SIZES);
	ask.version++;
	is_refused(ask, VERDICT_VERSION);
	ask.version--;
	ask.scheme = ROSTER_SMEM;
	is_refused(ask, VERDICT_SCHEME);
	ask.scheme = ROSTER_UCX;
	ask.flags = 1U << 31;
	fd = dial();
	say(fd, &ask, sizeof(ask));
	is_shown_out(fd);
	is_undisturbed(pair);
}

CASE(a_job_that_gets_in_after_anothers_ask_keeps_that_one_out, 0)
{
	struct shmbell_group *g = JOIN(0, 3);
	struct ask ask = plain_ask(2, 3);
	int fd = dial();

	ask.job = 1;
	say(fd, &ask, sizeof(ask));
	CHECK_EQ(((struct answer *)hear(fd, CONTROL_ANSWER))->verdict, VERDICT_YES);
	SYS(setenv("SHMBELL_JOB_KEY", "the faster job", 1));
	JOIN(1, 3);
	CHECK_EQ(claim(fd)->verdict, VERDICT_KEY);
	is_shown_out(fd);
	CHECK_EQ(info_of(g, 2).state, SHMBELL_PEER_NEVER_HELD);
}

CASE(a_claim_that_is_cut_short_takes_no_rank, 0)
{
	static const char zeros[sizeof(struct record)];
	struct pair pair = quiet_pair();

	for (uint32_t bytes = sizeof(struct control); bytes < sizeof(zeros); bytes += 4) {
		int fd = dial_and_ask(2, 3);

		say(fd, &(struct control){ CONTROL_CLAIM, bytes }, sizeof(struct control));
		say(fd, zeros, bytes - sizeof(struct control));
		is_shown_out(fd);
	}
	close(dial_and_ask(2, 3));
	is_undisturbed(pair);
}

CASE(a_record_that_is_cut_short_ends_the_claim, 0)
{
	static const char zeros[sizeof(struct record) + sizeof(struct contact)];
	struct pair pair = quiet_pair();

	for (uint32_t bytes = sizeof(struct control); bytes <= sizeof(zeros); bytes += 4) {
		int fd = dial_and_ask(2, 3);

		CHECK_EQ(claim(fd)->verdict, VERDICT_YES);
		say(fd, &(struct control){ CONTROL_RECORD, bytes }, sizeof(struct control));
		say(fd, zeros, bytes - sizeof(struct control));
		is_shown_out(fd);
	}
	until_state(pair.b, 2, SHMBELL_PEER_DIED);
}

CASE(a_claim_holds_the_rank_and_only_its_end_is_told, 0)
{
	const struct leaving leaving = { .control = { CONTROL_LEAVING, sizeof(leaving) } };
	struct pair pair = quiet_pair();
	int fd = dial_and_ask(2, 3);
	struct answer first = *claim(fd), second;

	CHECK_EQ(first.holder.word, holder_word(1, SHMBELL_HOLDER_HELD));
	GIVES(-EBUSY, TRY_JOIN(2, 3));
	GIVES(-EUSERS, TRY_JOIN(SHMBELL_ANY_RANK, 3));
	CHECK_EQ(info_of(pair.a, 2).state, SHMBELL_PEER_NEVER_HELD);
	CHECK_EQ(info_of(pair.b, 2).state, SHMBELL_PEER_NEVER_HELD);
	close(fd);
	until_state(pair.b, 2, SHMBELL_PEER_DIED);

	fd = dial_and_ask(2, 3);
	second = *claim(fd);
	CHECK_EQ(second.holder.word, holder_word(2, SHMBELL_HOLDER_HELD));
	CHECK_EQ(second.holder.died, holder_word(1, SHMBELL_HOLDER_DIED));
	CHECK(first.nonce && second.nonce == first.nonce);
	say(fd, &leaving, sizeof(leaving));
	close(fd);
	until_state(pair.b, 2, SHMBELL_PEER_LEFT);
	CHECK_EQ(info_of(JOIN(2, 3), 2).generation, 3);
}

CASE(an_ask_may_come_a_byte_at_a_time, 0)
{
	struct ask ask = plain_ask(1, 2);
	int fd;

	JOIN(0, 2);
	fd = dial();
	for (size_t i = 0; i < sizeof(ask); i++) {
		say(fd, (char *)&ask + i, 1);
		nap(100 * US);
	}
	CHECK_EQ(((struct answer *)hear(fd, CONTROL_ANSWER))->verdict, VERDICT_YES);
}

CASE(silent_connections_keep_no_rank_out, 0)
{
	struct pair pair = quiet_pair();
	int first = dial();

	for (int i = 0; i < 200; i++)
		say(dial(), "B", i % 2);
	is_shown_out(first);
	is_undisturbed(pair);
}

static void run_out_of_descriptors(struct shmbell_group *g)
{
	struct rlimit limit, none;

	SYS(getrlimit(RLIMIT_NOFILE, &limit));
	none = (struct rlimit){ 0, limit.rlim_max };
	SYS(setrlimit(RLIMIT_NOFILE, &none));
	reach(1);
	await(2);
	SYS(setrlimit(RLIMIT_NOFILE, &limit));
	idle(g);
}

CASE(rank_zero_gets_over_a_lack_of_descriptors, 0)
{
	struct ask ask = plain_ask(1, 2);
	struct numbers threads;
	pid_t leader = SPAWN(run_out_of_descriptors, 0, 2);
	int fd;

	await(1);
	fd = dial();
	say(fd, &ask, sizeof(ask));
	CHECK(!readable(fd, BRIEF));
	list_threads(leader, &threads);
	for (int i = 0; i < threads.count; i++)
		until_asleep(threads.at[i]);
	reach(2);
	CHECK_EQ(((struct answer *)hear(fd, CONTROL_ANSWER))->verdict, VERDICT_YES);
}

static void ignore_record(struct roster *roster, const struct record *record)
{
}

/* No transport sends that much, so the case keeps a roster of its own. */
CASE(what_a_member_leaves_unread_is_bounded, 0)
{
	static const struct roster_ops ops = { .changed = ignore_record };
	const struct record record = { .control = { CONTROL_RECORD, sizeof(record) } };
	struct roster roster = { .ops = &ops, .address = address, .scheme = ROSTER_UCX };
	uint64_t message[ROSTER_MESSAGE_MAX / sizeof(uint64_t)] = { 0 };
	struct ask ask = plain_ask(1, 2);
	struct socket_address where;
	struct fork_mark mark;
	int fd, ret;

	OK(fork_mark_init(&mark));
	OK(socket_address_parse("ucx", strchr(address, ':') + 1, &where));
	OK(roster_open(&roster, &where, &(struct shmbell_config){ .ranks = 2 }, 0));
	OK(roster_claim(&roster, 0));
	OK(roster_enter(&roster, NULL, 0, 0));
	fd = dial();
	say(fd, &ask, sizeof(ask));
	say(fd, &(struct record){ .control = { CONTROL_CLAIM, sizeof(record) } }, sizeof(record));
	say(fd, &record, sizeof(record));
	EVENTUALLY(!roster_serve(&roster) && roster.records[1]);
	for (int i = 0; i < 5; i++)
		hear(fd, i < 2 ? CONTROL_ANSWER : i < 4 ? CONTROL_RECORD : CONTROL_READY);

	/* The sockets fill first, with a few MiB. */
	while (!(ret = roster_send(&roster, 1, message, sizeof(message))))
		CHECK(++message[0] < 1000000);
	CHECK_EQ(ret, -ENOBUFS);
	CHECK(message[0] * (sizeof(struct control) + sizeof(message)) >= 65536);

	/* All that was accepted arrives, and the refused one can follow. */
	for (uint64_t i = 0; i < message[0]; i++) {
		OK(roster_serve(&roster));
		CHECK_EQ(((uint64_t *)hear(fd, CONTROL_MESSAGE))[1], i);
	}
	OK(roster_send(&roster, 1, message, sizeof(message)));
	CHECK_EQ(((uint64_t *)hear(fd, CONTROL_MESSAGE))[1], message[0]);
	roster_close(&roster);
}

enum lie {
	NO_CONTROL,
	UNKNOWN_VERDICT,
	OTHER_SCHEME,
	NO_RANKS,
	TOO_MANY_RANKS,
	RANK_OUT_OF_RANGE,
	RECORD_OUT_OF_RANGE,
	RECORD_WITHOUT_ADDRESS,
	EMPTY_ROSTER,
	LIES
};

static int join_the_liar(struct shmbell_group *unused, int64_t timeout)
{
	return TRY_JOIN(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH, .timeout_ns = timeout);
}

static void tell(int fd, enum lie lie)
{
	static const struct control ready = { CONTROL_READY, sizeof(ready) };
	struct answer answer = { { CONTROL_ANSWER, sizeof(answer) }, .sizes.ranks = 2 };
	struct record record = { .control = { CONTROL_RECORD, sizeof(record) } };

	hear(fd, CONTROL_ASK);
	if (lie == NO_CONTROL) {
		say(fd, "HTTP/1.0 400\r\n", 14);
		return;
	}
	answer.verdict = lie == OTHER_SCHEME ? VERDICT_SCHEME : VERDICT_YES;
	if (lie == UNKNOWN_VERDICT)
		answer.verdict = 99;
	answer.sizes.ranks = lie == NO_RANKS ? 0 : lie == TOO_MANY_RANKS ? MAX_GROUP_RANKS + 1 : 2;
	say(fd, &answer, sizeof(answer));
	if (lie < RANK_OUT_OF_RANGE)
		return;
	hear(fd, CONTROL_CLAIM);
	answer.holder.word = holder_word(1, SHMBELL_HOLDER_HELD);
	answer.rank = lie == RANK_OUT_OF_RANGE ? 2 : 1;
	say(fd, &answer, sizeof(answer));
	if (lie == RANK_OUT_OF_RANGE)
		return;
	hear(fd, CONTROL_RECORD);
	record.rank = lie == RECORD_OUT_OF_RANGE ? 2 : 0;
	record.holder.word =
		holder_word(1, record.rank ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_HELD);
	if (lie == EMPTY_ROSTER)
		say(fd, &ready, sizeof(ready));
	else
		say(fd, &record, sizeof(record));
}

CASE(a_joiner_checks_what_rank_zero_says, 0)
{
	int listener = listen_as_rank_zero();

	for (enum lie lie = 0; lie < LIES; lie++) {
		struct background job;
		int fd;

		background(&job, join_the_liar, NULL);
		fd = SYS(accept(listener, NULL, NULL));
		tell(fd, lie);
		FINISHES(-EPROTO, &job);
		close(fd);
	}
}

static struct roster follower;
static int changes;

static void count_record(struct roster *roster, const struct record *record)
{
	changes++;
}

static int follow(struct shmbell_group *unused, int64_t timeout)
{
	static const struct roster_ops ops = { .changed = count_record };
	const struct shmbell_config *config = CONFIG(1, 3);
	int64_t deadline = now() + timeout;
	struct socket_address where;
	struct fork_mark mark;

	follower = (struct roster){ .ops = &ops, .address = address, .scheme = ROSTER_UCX };
	OK(fork_mark_init(&mark));
	OK(socket_address_parse("ucx", strchr(address, ':') + 1, &where));
	OK(roster_open(&follower, &where, config, deadline));
	OK(roster_claim(&follower, deadline));
	return roster_enter(&follower, NULL, 0, deadline);
}

CASE(news_that_comes_with_the_end_of_the_join_is_reported, 0)
{
	const struct holder first = { .word = holder_word(1, SHMBELL_HOLDER_HELD) };
	struct record record = { { CONTROL_RECORD, sizeof(record) }, .holder = first };
	struct answer answer = {
		{ CONTROL_ANSWER, sizeof(answer) }, .rank = 1, .sizes.ranks = 3, .holder = first
	};
	const struct control ready = { CONTROL_READY, sizeof(ready) };
	char all[3 * sizeof(record) + sizeof(ready)], *end = all;
	int listener = listen_as_rank_zero(), fd;
	struct background job;

	background(&job, follow, NULL);
	fd = SYS(accept(listener, NULL, NULL));
	for (uint32_t kind = 0; kind < 2; kind++) {
		hear(fd, kind ? CONTROL_CLAIM : CONTROL_ASK);
		say(fd, &answer, sizeof(answer));
	}
	hear(fd, CONTROL_RECORD);
	for (record.rank = 0; record.rank < 3; record.rank++) {
		end = mempcpy(end, &record, sizeof(record));
		if (record.rank == 1)
			end = mempcpy(end, &ready, sizeof(ready));
	}
	say(fd, all, sizeof(all));
	FINISHES(0, &job);
	CHECK(!follower.records[2] && readable(follower.fd, PATIENCE));
	OK(roster_serve(&follower));
	CHECK(follower.records[2] && changes == 1 && !readable(follower.fd, 0));
	roster_close(&follower);
}
