// SPDX-License-Identifier: MIT
/*
 * Which ranks have joined, at an address that cannot be inspected. Each connects to the keeper's socket
 * and writes its rank as one byte. The connections wait in the backlog until the keeper has a question.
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

#define BYTE_PATIENCE_MS 1000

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
	uint8_t rank;
	pid_t pid;

	while ((caller.fd = listener_accept(&roll->listener, &pid)) >= 0) {
		if (poll(&caller, 1, BYTE_PATIENCE_MS) > 0 && read(caller.fd, &rank, 1) == 1)
			roll->joined[rank] = true;
		close(caller.fd);
	}
}
