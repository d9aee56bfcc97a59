// SPDX-License-Identifier: MIT
/* Ranks that do not belong together. A join talks to nobody, so a later call finds that out. */
#include "support/hccd.h"

static struct shmbell_group *join_with_key(const char *key, int rank, int ranks)
{
	SYS(key ? setenv("SHMBELL_JOB_KEY", key, 1) : unsetenv("SHMBELL_JOB_KEY"));
	return JOIN(rank, ranks);
}

CASE(a_call_that_waits_fails_when_another_job_takes_a_rank, 0)
{
	for (const struct waiting_call *each = waiting_calls; each->name; each++) {
		struct shmbell_group *ours = join_with_key("ours", 0, 2), *theirs;
		struct background job;

		block(&job, each->call, ours);
		theirs = join_with_key("theirs", 1, 2);
		FINISHES(-EACCES, &job);
		CHECK(mentions(job.error, "rank 1") && mentions(job.error, "SHMBELL_JOB_KEY"));
		GIVES(-EACCES, each->call(theirs, PATIENCE));
		SAYS("rank 0");
		leave(ours);
		leave(theirs);
	}
}

CASE(no_message_passes_between_two_jobs, 0)
{
	struct shmbell_group *ours = join_with_key("ours", 0, 2), *theirs;

	settle(ours);
	theirs = join_with_key("theirs", 1, 2);
	GIVES(-EACCES, put(theirs, 0, 1, 8));
	CHECK(readable(shmbell_fd(ours), PATIENCE));
	GIVES(-EACCES, recv_nothing(ours, SHMBELL_ANY_RANK, PATIENCE));
	GIVES(-EACCES, put(ours, 1, 1, 8));
	GIVES(-EACCES, shmbell_arm(ours));
}

CASE(a_keyless_rank_does_not_link_two_jobs, 0)
{
	struct shmbell_group *keyless = join_with_key(NULL, 0, 3);
	struct shmbell_group *ours = join_with_key("ours", 1, 3), *theirs;
	struct background jobs[3];

	OK(put(ours, 0, 1, 8));
	OK(take(keyless, 1, 1, 8));
	block(&jobs[0], shmbell_barrier, keyless);
	block(&jobs[1], shmbell_barrier, ours);
	theirs = join_with_key("theirs", 2, 3);
	background(&jobs[2], shmbell_barrier, theirs);
	FINISHES(-EACCES, &jobs[1]);
	FINISHES(-EACCES, &jobs[2]);
	until_state(keyless, 2, SHMBELL_PEER_HELD);
	leave(ours);
	leave(theirs);
	FINISHES(-EPIPE, &jobs[0]);
}

CASE(a_rank_with_another_table_is_not_called_dead, 0)
{
	const char *table = table_with("");
	struct shmbell_group *a = JOIN_AT(saved("one", table, strlen(table)), 0, 2), *b;
	struct background job;

	block(&job, shmbell_barrier, a);
	table = table_with("\"note\": \"newer\",");
	b = JOIN_AT(saved("other", table, strlen(table)), 1, 2);
	FINISHES(-EINVAL, &job);
	CHECK(mentions(job.error, "rank 1") && mentions(job.error, "tables differ"));
	GIVES(-EINVAL, put(b, 0, 1, 8));
	SAYS("tables differ");
}
