// SPDX-License-Identifier: MIT
/* jobs CONTROL GUEST: run the jobs of guests.h, until the control group's server stops. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../lib/support/case.h"
#include "../../lib/support/check.h"
#include "guests.h"

#define AT_ONCE 16

static struct job {
	pid_t pid;
	int output;
	shmbell_peer client;
	uint64_t tag;
} jobs[AT_ONCE];

/* A descriptor for each job's process, and lastly the group's. */
static struct pollfd fds[AT_ONCE + 1];
static struct shmbell_group *control;

static void start_job(const char *command, const struct shmbell_status *status)
{
	struct job *job = jobs;

	while (job->pid)
		CHECK(++job < jobs + AT_ONCE);
	job->client = status->peer;
	job->tag = status->tag;
	job->output = SYS(memfd_create("output", MFD_CLOEXEC));
	SYS(fcntl(job->output, F_SETFL, O_APPEND));
	job->pid = SYS(fork());
	if (!job->pid) {
		SYS(setsid());
		SYS(dup2(job->output, STDOUT_FILENO));
		SYS(dup2(job->output, STDERR_FILENO));
		SYS(execl("/bin/sh", "sh", "-c", command, NULL));
	}
	fds[job - jobs].fd = SYS(pidfd_open(job->pid, 0));
}

static void end_job(struct job *job)
{
	static struct job_answer answer;
	ssize_t bytes;
	int status;

	kill(job->pid, SIGKILL);
	kill(-job->pid, SIGKILL);
	SYS(waitpid(job->pid, &status, 0));
	answer.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	bytes = SYS(pread(job->output, answer.output, sizeof(answer.output), 0));
	/* The client may have gone. */
	shmbell_send(control, job->client, job->tag, &answer, sizeof(answer.status) + bytes,
		     PATIENCE);
	close(job->output);
	close(fds[job - jobs].fd);
	fds[job - jobs].fd = -1;
	job->pid = 0;
}

static bool has_gone(shmbell_peer client)
{
	struct shmbell_peer_info info;

	return shmbell_peer_inspect(control, client, &info) || info.state != SHMBELL_PEER_HELD;
}

/* Gives false once the server has stopped. */
static bool take_orders(void)
{
	static char command[1 << 16];
	struct shmbell_status status;
	int result;

	while ((result = shmbell_recv(control, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, command,
				      sizeof(command), &status, 0)) != -EAGAIN) {
		if (result == -ESTALE)
			return false;
		if (result == -ECONNRESET)
			continue;
		OK(result);
		start_job(command, &status);
	}
	return true;
}

int main(int argc, char **argv)
{
	bool serving = true;

	if (argc != 3)
		FAIL("usage: jobs CONTROL GUEST");
	OK(shmbell_join(
		argv[1],
		CONFIG(JOBS_RANK((int)strtol(argv[2], NULL, 10)), 0, .flags = SHMBELL_ATTACH),
		&control));
	for (int i = 0; i <= AT_ONCE; i++)
		fds[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
	fds[AT_ONCE].fd = shmbell_fd(control);
	while (serving) {
		SYS(poll(fds, AT_ONCE + 1, shmbell_arm(control) ? 0 : -1));
		serving = take_orders();
		for (int i = 0; i < AT_ONCE; i++)
			if (jobs[i].pid && (fds[i].revents || has_gone(jobs[i].client)))
				end_job(&jobs[i]);
	}
	return 0;
}
