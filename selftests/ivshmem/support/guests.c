// SPDX-License-Identifier: MIT
#include "guests.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../lib/support/case.h"
#include "../../lib/support/check.h"

#define MAX_JOBS 256
#define BOOT_PATIENCE (10 * PATIENCE)
#define CALL "--call"

static struct shmbell_group *control;
static shmbell_peer takers[MAX_JOBS];
static int started;

/* The program is loaded at another address in the guest, so a function is named by its distance. */
static __attribute__((constructor)) void answer_call(int argc, char **argv)
{
	void (*run)(int);

	if (argc != 4 || strcmp(argv[1], CALL) != 0)
		return;
	run = (void (*)(int))((char *)start_in + strtol(argv[2], NULL, 10));
	scheme_select();
	scheme_choose_address();
	backend_features = UINT64_MAX;
	run((int)strtol(argv[3], NULL, 10));
	_exit(0);
}

/* From the top, since the lowest ranks are the suite's agents', also while those are absent. */
static void join_control(void)
{
	const char *at = getenv("SHMBELL_TEST_CONTROL");
	int result = -EBUSY;

	if (!at)
		FAIL("this needs guests; run it by 'make test ONLY=ivshmem'");
	for (int rank = JOBS_RANK(0) - 1; rank >= GUESTS && result == -EBUSY; rank--)
		result = shmbell_join(at, CONFIG(rank, 0, .flags = SHMBELL_ATTACH), &control);
	OK(result);
}

static bool is_held(int rank)
{
	return info_of(control, rank).state == SHMBELL_PEER_HELD;
}

static void until_booted(int guest)
{
	int64_t deadline = now() + BOOT_PATIENCE;

	while (!is_held(JOBS_RANK(guest)) || !is_held(guest)) {
		if (now() > deadline || !access(guest_file(guest, "status"), F_OK))
			FAIL("guest %d is not running", guest);
		nap(20 * MS);
	}
}

const char *guest_file(int guest, const char *suffix)
{
	return text("%s/%d.%s", getenv("SHMBELL_TEST_GUESTS"), guest, suffix);
}

int start_command(int guest, const char *command)
{
	if (!control)
		join_control();
	until_booted(guest);
	CHECK_LE(started + 1, MAX_JOBS);
	takers[started] = info_of(control, JOBS_RANK(guest)).peer;
	OK(shmbell_send(control, takers[started], started, command, strlen(command) + 1, PATIENCE));
	return started++;
}

int start_in(int guest, void (*run)(int), int argument)
{
	char command[256];

	snprintf(command, sizeof(command), "exec \"$O/selftests/ivshmem/%s\" " CALL " %td %d",
		 program_invocation_short_name, (char *)run - (char *)start_in, argument);
	return start_command(guest, command);
}

int job_status(int job)
{
	static struct job_answer answer;
	struct shmbell_status status;
	int result = shmbell_recv(control, takers[job], job, &answer, sizeof(answer), &status,
				  SHMBELL_FOREVER);

	if (result == -ECONNRESET)
		return GUEST_DIED;
	OK(result);
	SYS(write(STDOUT_FILENO, answer.output, status.bytes - sizeof(answer.status)));
	return (int)answer.status;
}
