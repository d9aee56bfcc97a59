// SPDX-License-Identifier: MIT
/*
 * limit SECONDS PROGRAM [ARG...]
 *
 * Runs a test with default signal handling, and afterwards kills whatever it started, also in other
 * process groups and sessions, which timeout(1) does not reach. Exits as a shell would report the
 * program, or with 124 when the time ran out.
 */
#include <dirent.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMED_OUT 124
#define OWN_FAILURE 125
#define GRACE_SECONDS 2

static pid_t parent_of(const char *pid)
{
	char path[300], line[512] = "";
	const char *name_end;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%s/stat", pid);
	file = fopen(path, "re");
	if (!file)
		return 0;
	name_end = fread(line, 1, sizeof(line) - 1, file) ? strrchr(line, ')') : NULL;
	fclose(file);
	return name_end ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10) : 0;
}

/* As a subreaper we inherit each child's children, and so get to all in turn. */
static void kill_descendants(void)
{
	while (waitpid(-1, NULL, WNOHANG) >= 0) {
		DIR *proc = opendir("/proc");
		struct dirent *entry;

		if (!proc)
			err(OWN_FAILURE, "/proc");
		while ((entry = readdir(proc))) {
			pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

			if (pid > 0 && parent_of(entry->d_name) == getpid())
				kill(pid, SIGKILL);
		}
		closedir(proc);
		usleep(1000);
	}
}

static pid_t start(char **argv)
{
	pid_t child = fork();
	sigset_t none;

	if (child < 0)
		err(OWN_FAILURE, "fork");
	if (child)
		return child;
	setsid();
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	execvp(argv[0], argv);
	err(127, "%s", argv[0]);
}

/* Gives the signal that cut the wait short, or 0. */
static int wait_for(pid_t child, const sigset_t *signals, int *status)
{
	for (;;) {
		int number = sigwaitinfo(signals, NULL);
		pid_t ended;

		if (number > 0 && number != SIGCHLD)
			return number;
		while ((ended = waitpid(-1, status, WNOHANG)) > 0)
			if (ended == child)
				return 0;
	}
}

int main(int argc, char **argv)
{
	static const int handled[] = { SIGCHLD, SIGALRM, SIGHUP, SIGINT, SIGTERM };
	long seconds = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
	int status = 0, cause;
	sigset_t signals;
	pid_t child;

	if (seconds <= 0)
		errx(OWN_FAILURE, "usage: limit SECONDS PROGRAM [ARG...]");
	sigemptyset(&signals);
	for (size_t i = 0; i < sizeof(handled) / sizeof(handled[0]); i++)
		sigaddset(&signals, handled[i]);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) || prctl(PR_SET_PDEATHSIG, SIGTERM))
		err(OWN_FAILURE, "prctl");
	child = start(argv + 2);
	alarm(seconds);
	cause = wait_for(child, &signals, &status);
	if (cause) {
		/* A script gets the chance to remove its files. */
		kill(-child, SIGTERM);
		alarm(GRACE_SECONDS);
		wait_for(child, &signals, &status);
	}
	kill_descendants();
	if (cause)
		return cause == SIGALRM ? TIMED_OUT : 128 + cause;
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
