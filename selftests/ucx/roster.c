// SPDX-License-Identifier: MIT
/* What comes over the connection to rank 0 is input, in both directions. */
#include <sys/resource.h>
#include <sys/socket.h>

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
	static const struct memo heads[] = {
		{ MEMO_ASK, 0 },
		{ MEMO_ASK, sizeof(struct memo) },
		{ MEMO_ASK, ASK_MAX + 1 },
		{ MEMO_ASK, UINT32_MAX },
		{ MEMO_READY, sizeof(struct memo) },
		{ MEMO_LEAVING, sizeof(struct memo) },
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
	CHECK_EQ(((struct answer *)hear(fd, MEMO_ANSWER))->verdict, verdict);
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
	ask.flags = 1U << 31;
	fd = dial();
	say(fd, &ask, sizeof(ask));
	is_shown_out(fd);
	is_undisturbed(pair);
}

CASE(a_job_that_gets_in_after_anothers_ask_keeps_that_one_out, 0)
{
	struct record record = { .memo = { MEMO_RECORD, sizeof(record) + 1 }, .address_bytes = 1 };
	struct shmbell_group *g = JOIN(0, 3);
	struct ask ask = plain_ask(2, 3);
	int fd = dial();

	ask.job = 1;
	say(fd, &ask, sizeof(ask));
	CHECK_EQ(((struct answer *)hear(fd, MEMO_ANSWER))->verdict, VERDICT_YES);
	SYS(setenv("SHMBELL_JOB_KEY", "the faster job", 1));
	JOIN(1, 3);
	say(fd, &record, sizeof(record));
	say(fd, "", 1);
	CHECK_EQ(((struct answer *)hear(fd, MEMO_ANSWER))->verdict, VERDICT_KEY);
	is_shown_out(fd);
	CHECK_EQ(info_of(g, 2).state, SHMBELL_PEER_NEVER_HELD);
}

CASE(a_record_whose_lengths_disagree_takes_no_rank, 0)
{
	static const uint32_t lengths[] = { 0, 0, 7, 9, UINT32_MAX };
	struct pair pair = quiet_pair();

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct record record = {
			.memo = { MEMO_RECORD, sizeof(record) + (i ? 8 : 0) },
			.address_bytes = lengths[i],
		};
		int fd = dial_and_ask(2, 3);

		say(fd, &record, sizeof(record));
		say(fd, "12345678", record.memo.bytes - sizeof(record));
		is_shown_out(fd);
	}
	close(dial_and_ask(2, 3));
	is_undisturbed(pair);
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
	CHECK_EQ(((struct answer *)hear(fd, MEMO_ANSWER))->verdict, VERDICT_YES);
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
	CHECK_EQ(((struct answer *)hear(fd, MEMO_ANSWER))->verdict, VERDICT_YES);
}

enum lie {
	NO_MEMO,
	UNKNOWN_VERDICT,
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
	static const struct memo ready = { MEMO_READY, sizeof(ready) };
	struct answer answer = { { MEMO_ANSWER, sizeof(answer) }, .sizes.ranks = 2 };
	struct record record = { .memo = { MEMO_RECORD, sizeof(record) } };

	hear(fd, MEMO_ASK);
	if (lie == NO_MEMO) {
		say(fd, "HTTP/1.0 400\r\n", 14);
		return;
	}
	answer.verdict = lie == UNKNOWN_VERDICT ? 99 : VERDICT_YES;
	answer.sizes.ranks = lie == NO_RANKS ? 0 : lie == TOO_MANY_RANKS ? 257 : 2;
	say(fd, &answer, sizeof(answer));
	if (lie < RANK_OUT_OF_RANGE)
		return;
	hear(fd, MEMO_RECORD);
	answer.rank = lie == RANK_OUT_OF_RANGE ? 2 : 1;
	say(fd, &answer, sizeof(answer));
	record.rank = lie == RECORD_OUT_OF_RANGE ? 2 : 0;
	record.holder.word =
		holder_word(1, record.rank ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_HELD);
	if (lie == EMPTY_ROSTER)
		say(fd, &ready, sizeof(ready));
	else if (lie != RANK_OUT_OF_RANGE)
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
