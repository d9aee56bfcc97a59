// SPDX-License-Identifier: MIT
/* The signals that stop a server. */
#include "cli.h"

sigset_t cli_block_stop_signals(void)
{
	struct sigaction hang_up;
	sigset_t stop, blocked;

	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGTERM);
	if (!sigaction(SIGHUP, NULL, &hang_up) && hang_up.sa_handler != SIG_IGN)
		sigaddset(&stop, SIGHUP);
	blocked = stop;
	sigaddset(&blocked, SIGPIPE);
	sigaddset(&blocked, SIGXFSZ);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	return stop;
}
