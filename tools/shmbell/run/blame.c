// SPDX-License-Identifier: MIT
/*
 * Which failure caused the others. A rank's peers learn of its end before its parent does, so they
 * can fail and be reaped first, and the order of failures that are close together says little.
 */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "../cli.h"
#include "job.h"

struct failure_text failure_describe(const struct failure *failure)
{
	int how = failure->how;
	const char *name = WIFSIGNALED(how) ? sigabbrev_np(WTERMSIG(how)) : NULL;
	struct failure_text out;
	char fate[48];

	if (WIFEXITED(how))
		snprintf(fate, sizeof(fate), "exited with status %d", WEXITSTATUS(how));
	else if (name)
		snprintf(fate, sizeof(fate), "was killed by SIG%s%s", name,
			 WCOREDUMP(how) ? " (core dumped)" : "");
	else
		snprintf(fate, sizeof(fate), "was killed by signal %d", WTERMSIG(how));
	snprintf(out.text, sizeof(out.text), "rank %d (pid %d) %s", failure->rank, failure->pid,
		 fate);
	return out;
}

int failure_status(const struct failure *failure)
{
	int how = failure->how;

	return WIFSIGNALED(how) ? EXIT_SIGNAL(WTERMSIG(how)) : WEXITSTATUS(how);
}

static int count_alike(const struct failure *failures, int count, const struct failure *model)
{
	int alike = 0;

	for (int i = 0; i < count; i++)
		alike += failure_status(&failures[i]) == failure_status(model);
	return alike;
}

/*
 * Higher for a likelier cause. Programs answer a peer's end all in the same way, and mostly with
 * status 1 or abort(). A shell that wraps a rank gives a signal as a status, so statuses are used.
 */
static int suspicion(const struct failure *failures, int count, const struct failure *failure)
{
	int status = failure_status(failure);
	bool usual = status == EXIT_FAILURE || status == EXIT_SIGNAL(SIGABRT) ||
		     status == EXIT_SIGNAL(SIGPIPE);
	bool struck = !usual && status > EXIT_SIGNAL(0) && status < EXIT_SIGNAL(NSIG);
	int rarity = MAX_RANKS - count_alike(failures, count, failure);

	return (struck * MAX_RANKS + rarity) * 2 + !usual;
}

static void report(const char *prefix, const struct failure *failure, int alike)
{
	if (alike > 1)
		cli_error("%s%s, like %d more", prefix, failure_describe(failure).text, alike - 1);
	else
		cli_error("%s%s", prefix, failure_describe(failure).text);
}

int failure_blame(const struct failure *failures, int count)
{
	const struct failure *cause = failures;

	for (int i = 1; i < count; i++)
		if (suspicion(failures, count, &failures[i]) > suspicion(failures, count, cause))
			cause = &failures[i];
	report("", cause, count_alike(failures, count, cause));

	/* The choice can be wrong, so each other status gets a line too. */
	for (int i = 0; i < count; i++)
		if (&failures[i] != cause && !count_alike(failures, i, &failures[i]))
			report("at about the same time, ", &failures[i],
			       count_alike(failures, count, &failures[i]));
	return failure_status(cause);
}
