// SPDX-License-Identifier: MIT
/* on GUEST COMMAND: run a shell command in that guest, print its output and exit as it does. */
#include <stdlib.h>

#include "../../lib/support/check.h"
#include "guests.h"

int main(int argc, char **argv)
{
	if (argc != 3)
		FAIL("usage: on GUEST COMMAND");
	return job_status(start_command((int)strtol(argv[1], NULL, 10), argv[2]));
}
