// SPDX-License-Identifier: MIT
/*
 * Which ranks have joined, at an address that cannot be inspected. Each connects to the keeper's socket
 * and writes its rank as two bytes, the low one first; an older library writes only that. The
 * connections wait in the backlog until the keeper has a question.
 */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <shmbell/inspect.h>

#include "../cli.h"
#include "job.h"

#define RANK_PATIENCE_MS 1000

void roll_open(struct roll *roll)
{
	struct shmbell_region_info region;

	unsetenv("SHMBELL_RUN_SOCKET");
	if (shmbell_inspect(NULL, &region) != -EOPNOTSUPP)
		return;
	snprintf(roll->address, sizeof(roll->address), "@shmbell-roll-%d-%" PRIx64, getpid(),
		 (uint64_t)cli_now_ns());
	roll->config.address = roll->address;
	listener_open(&roll->listener, &roll->config);
	if (setenv("SHMBELL_RUN_SOCKET", roll->address, 1))
		cli_fail("cannot set the environment: %s", strerror(errno));
}

void roll_read(struct roll *roll)
{
	struct pollfd caller = { .events = POLLIN };
	pid_t pid;

	while ((caller.fd = listener_accept(&roll->listener, &pid)) >= 0) {
		uint8_t bytes[2] = { 0 };

		if (poll(&caller, 1, RANK_PATIENCE_MS) > 0 &&
		    read(caller.fd, bytes, sizeof(bytes)) > 0)
			roll->joined[(bytes[0] | bytes[1] << 8) % MAX_JOB_RANKS] = true;
		close(caller.fd);
	}
}
