// SPDX-License-Identifier: MIT
/* The log callback. */
#include <shmbell/log.h>

#include "suite.h"

struct journal {
	_Atomic int lines[SHMBELL_LOG_DEBUG + 1];
	_Atomic bool running, hold;
	char warning[512];
};

static void record(void *context, int level, const char *line)
{
	struct journal *journal = context;

	CHECK(!atomic_exchange(&journal->running, true));
	CHECK(level >= SHMBELL_LOG_ERROR && level <= SHMBELL_LOG_DEBUG);
	CHECK(printable(line));
	if (level == SHMBELL_LOG_WARNING)
		snprintf(journal->warning, sizeof(journal->warning), "%s", line);
	EVENTUALLY(!journal->hold);
	sched_yield();
	journal->lines[level]++;
	journal->running = false;
}

static struct journal journal;

CASE(joins_and_leaves_are_information, 0)
{
	struct shmbell_group *g;
	int lines;

	shmbell_set_log(record, &journal, SHMBELL_LOG_INFO);
	g = has(NAMES) ? JOIN_AT(text("%s\n\033", address), 0, 2) : JOIN(0, 1);
	lines = journal.lines[SHMBELL_LOG_INFO];
	CHECK_GE(lines, 1);
	leave(g);
	CHECK_GE(journal.lines[SHMBELL_LOG_INFO], lines + 1);
	CHECK_EQ(journal.lines[SHMBELL_LOG_ERROR] + journal.lines[SHMBELL_LOG_WARNING], 0);
	CHECK_EQ(journal.lines[SHMBELL_LOG_DEBUG], 0);
}

CASE(a_death_is_a_warning, DEATHS | BELLS)
{
	struct shmbell_group *g;
	pid_t pid;

	shmbell_set_log(record, &journal, SHMBELL_LOG_WARNING);
	g = JOIN(0, 2);
	pid = visit(1, 2, 0, DIES);
	GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));
	EVENTUALLY(journal.lines[SHMBELL_LOG_WARNING]);
	shmbell_set_log(NULL, NULL, 0);
	CHECK(mentions(journal.warning, "rank 1") && mentions(journal.warning, text("%d", pid)));
	CHECK_EQ(journal.lines[SHMBELL_LOG_INFO], 0);
}

static int join_repeatedly(struct shmbell_group *unused, int64_t timeout)
{
	for (int i = 0; i < 10; i++)
		OK(try_join(text("%s-%d", address, gettid()), CONFIG(0, 1)));
	return 0;
}

CASE(calls_come_one_at_a_time, NAMES)
{
	struct background jobs[3];

	shmbell_set_log(record, &journal, SHMBELL_LOG_DEBUG);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		background(&jobs[i], join_repeatedly, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		FINISHES(0, &jobs[i]);
	CHECK_GE(journal.lines[SHMBELL_LOG_INFO], 30);
}

static int remove_log(struct shmbell_group *unused, int64_t timeout)
{
	shmbell_set_log(NULL, NULL, SHMBELL_LOG_DEBUG);
	return journal.running;
}

CASE(a_replaced_callback_has_returned_and_never_runs_again, NAMES)
{
	struct background joiner, remover;
	int lines;

	journal.hold = true;
	shmbell_set_log(record, &journal, SHMBELL_LOG_INFO);
	background(&joiner, join_repeatedly, NULL);
	EVENTUALLY(journal.running);
	block(&remover, remove_log, NULL);
	journal.hold = false;
	FINISHES(0, &remover);
	lines = journal.lines[SHMBELL_LOG_INFO];
	FINISHES(0, &joiner);
	OK(TRY_JOIN(0, 1));
	CHECK_EQ(journal.lines[SHMBELL_LOG_INFO], lines);
}
