// SPDX-License-Identifier: MIT
/* A real group of two ranks in this process, with a message and a ring between them. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "doctor.h"

#define TIMEOUT_NS (10 * NS_PER_S)

static int try_pair(const char *address, struct shmbell_group *group[2])
{
	struct shmbell_config config = { .size = sizeof(config), .ranks = 2 };
	char byte = 0;
	int error = 0;

	for (; config.rank < 2 && !error; config.rank++) {
		config.flags = config.rank ? 0 : SHMBELL_EXCLUSIVE;
		error = shmbell_join(address, &config, &group[config.rank]);
	}
	error = error ?: shmbell_send(group[0], 1, 0, &byte, 1, TIMEOUT_NS);
	error = error ?: shmbell_recv(group[1], 0, 0, &byte, 1, NULL, TIMEOUT_NS);
	error = error ?: shmbell_ring(group[1], 0, 1);
	return error ?: shmbell_wait(group[0], 1, NULL, TIMEOUT_NS);
}

static const char *remedy(int error)
{
	switch (error) {
	case ENOMEM:
		return "raise the limit that a note above names; for a thread, ulimit -u or pids.max";
	case EMFILE:
		return "raise the limit on descriptors, as the note above says";
	case EINVAL:
		return "correct or unset the setting that is named";
	default:
		return "look for a seccomp filter or a security policy that denies this";
	}
}

void check_join(const char *scheme)
{
	struct shmbell_group *group[2] = { NULL, NULL };
	char address[SHMBELL_ADDRESS_BYTES];
	int error;

	/* Containers share names and repeat pids. */
	snprintf(address, sizeof(address), "%s:doctor-%d-%llx", scheme, getpid(),
		 (unsigned long long)cli_now_ns());
	error = try_pair(address, group);
	if (error) {
		finding(scheme, VERDICT_FAULT, "%s", shmbell_last_error());
		fix("%s", remedy(-error));
	} else {
		finding(scheme, VERDICT_OK, "two ranks joined, and passed a message and a ring");
	}
	shmbell_leave(group[1]);
	shmbell_leave(group[0]);
}
