// SPDX-License-Identifier: MIT
/* shmbell run, when a rank ends without joining. This program is also the ranks that do join. */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kselftest_harness.h>
#include <shmbell/shmbell.h>

#define PATIENCE_NS 20000000000LL

/* A script for the ranks, in which "$0" is this program and $R the rank. */
#define SCRIPT(text) "R=$SHMBELL_RANK; " text

static void end_well(int signal)
{
	_exit(EXIT_SUCCESS);
}

/* Make @call, which needs rank @peer. A SIGUSR1 stands for the end of the rank's work. */
static int be_rank(const char *call, int peer)
{
	const int64_t timeout_ns = PATIENCE_NS;
	struct shmbell_group *group;
	int ret = 0;

	signal(SIGUSR1, end_well);
	if (shmbell_join(NULL, NULL, &group))
		return EXIT_FAILURE;
	if (!strcmp(call, "barrier"))
		ret = shmbell_barrier(group, timeout_ns);
	else if (!strcmp(call, "send"))
		ret = shmbell_send(group, peer, 0, NULL, 0, timeout_ns);
	else if (!strcmp(call, "receive"))
		ret = shmbell_recv(group, peer, 0, NULL, 0, NULL, timeout_ns);
	else if (!strcmp(call, "wait"))
		ret = shmbell_wait(group, 1, NULL, timeout_ns);
	else if (!strcmp(call, "compute"))
		pause();
	shmbell_leave(group);
	return ret ? EXIT_FAILURE : EXIT_SUCCESS;
}

struct job {
	pid_t launcher;
	FILE *messages;
	char line[256];
};

static bool launch(struct job *job, const char *ranks, const char *script)
{
	char address[64], *self = realpath("/proc/self/exe", NULL);
	int ends[2];

	snprintf(address, sizeof(address), "%sabsent-%d",
		 getenv("SHMBELL_TEST_SCHEME") ?: "memfd:", getpid());
	job->launcher = self && !pipe(ends) ? fork() : -1;
	if (!job->launcher) {
		dup2(ends[1], STDERR_FILENO);
		execl("/bin/sh", "sh", "-c", "exec \"${O:?}/shmbell\" run \"$@\"", "sh", "-n",
		      ranks, "--address", address, "sh", "-c", script, self, NULL);
		_exit(127);
	}
	free(self);
	if (job->launcher < 0)
		return false;
	close(ends[1]);
	job->messages = fdopen(ends[0], "r");
	return job->messages;
}

/* Whether the next message has both texts. */
static bool says(struct job *job, const char *first, const char *second)
{
	job->line[0] = '\0';
	if (fgets(job->line, sizeof(job->line), job->messages) && strstr(job->line, first) &&
	    strstr(job->line, second))
		return true;
	printf("# the launcher said '%s'\n", job->line);
	return false;
}

/* The exit status, if no other message comes. */
static int status_after_silence(struct job *job)
{
	int how = -1;

	if (fgets(job->line, sizeof(job->line), job->messages)) {
		printf("# the launcher said '%s'\n", job->line);
		return -1;
	}
	waitpid(job->launcher, &how, 0);
	job->launcher = 0;
	return WIFEXITED(how) ? WEXITSTATUS(how) : -1;
}

FIXTURE(absent)
{
	struct job job;
};

FIXTURE_VARIANT(absent)
{
	const char *ranks, *script, *who, *what;
};

#define JOB(name, ...)                    \
	FIXTURE_VARIANT_ADD(absent, name) \
	{                                 \
		__VA_ARGS__               \
	}

JOB(from_a_barrier, "2", SCRIPT("[ $R = 1 ] || exec \"$0\" barrier"), "rank 1 (pid",
    "exited with status 0 and never joined the others; rank 0 is waiting for it (barrier)");
JOB(with_another, "3", SCRIPT("[ $R != 2 ] || exec \"$0\" send 0"), "rank 0 (pid",
    "never joined the others, like 1 more; rank 2 is waiting for it (send)");
JOB(while_a_third_computes, "3",
    SCRIPT("case $R in 0) exec \"$0\" compute ;; 1) exec \"$0\" receive 2 ;; esac"), "rank 2 (pid",
    "rank 1 is waiting for it (receive)");
/* The pause outlasts the launcher's first look, which finds no region. */
JOB(before_the_others_join, "2", SCRIPT("[ $R = 1 ] || { sleep 0.5; exec \"$0\" receive 1; }"),
    "rank 1 (pid", "rank 0 is waiting for it (receive)");
JOB(from_a_receive_from_any, "2", SCRIPT("[ $R = 1 ] || exec \"$0\" receive -1"), "rank 1 (pid",
    "rank 0 is waiting for any rank (receive)");
JOB(from_a_wait_for_bells, "2", SCRIPT("[ $R = 1 ] || exec \"$0\" wait"), "rank 1 (pid",
    "rank 0 is waiting for any rank (wait)");

FIXTURE_SETUP(absent)
{
}

FIXTURE_TEARDOWN(absent)
{
	if (self->job.launcher > 0)
		kill(self->job.launcher, SIGKILL);
}

TEST_F(absent, is_named_once_and_the_job_goes_on)
{
	ASSERT_TRUE(launch(&self->job, variant->ranks, variant->script));
	ASSERT_TRUE(says(&self->job, variant->who, variant->what));
	ASSERT_EQ(0, kill(self->job.launcher, SIGUSR1));
	ASSERT_EQ(0, status_after_silence(&self->job));
}

TEST(a_failed_rank_is_named_too)
{
	struct job job;

	ASSERT_TRUE(launch(&job, "2",
			   SCRIPT("[ $R = 1 ] || exec \"$0\" barrier;"
				  "until \"$O/shmbell\" show 2>&1 | grep -q barrier; do :; done;"
				  "exit 3")));
	ASSERT_TRUE(says(&job, "rank 1 (pid", "exited with status 3\n"));
	ASSERT_TRUE(says(&job, "rank 1 (pid", "exited with status 3 and never joined"));
	ASSERT_TRUE(says(&job, "sending SIGTERM", "1 remaining rank"));
	ASSERT_EQ(3, status_after_silence(&job));
}

/* Rank 1 waits for rank 2 for as long as the launcher takes to look twice. */
TEST(nothing_is_said_of_a_rank_that_nobody_needs)
{
	struct job job;

	ASSERT_TRUE(launch(&job, "3",
			   SCRIPT("case $R in 1) exec \"$0\" receive 2 ;;"
				  "2) sleep 1; exec \"$0\" send 1 ;; esac")));
	ASSERT_EQ(0, status_after_silence(&job));
}

int main(int argc, char **argv)
{
	if (getenv("SHMBELL_RANK") && argc > 1)
		return be_rank(argv[1], argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0);
	return test_harness_run(argc, argv);
}
