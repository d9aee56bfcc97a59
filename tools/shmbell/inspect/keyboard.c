// SPDX-License-Identifier: MIT
/*
 * Single keys from the terminal, for top. Its modes are ours only while we run in the foreground: an
 * exit, and each signal that ends or stops us, puts them back.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "inspect.h"

static bool in_use;

/* Touched only with all signals blocked. That also keeps SIGTTIN and SIGTTOU from stopping us. */
static struct termios ours, theirs;

static bool are_ours(const struct termios *modes)
{
	return modes->c_iflag == ours.c_iflag && modes->c_lflag == ours.c_lflag &&
	       !memcmp(modes->c_cc, ours.c_cc, sizeof(ours.c_cc));
}

/* Returns whether the keys are ours to read. */
static bool take_terminal(void)
{
	pid_t foreground =
		tcgetpgrp(STDIN_FILENO); /* fails on a terminal that does not control us */
	struct termios modes = { 0 };

	if ((foreground >= 0 && foreground != getpgrp()) || tcgetattr(STDIN_FILENO, &modes))
		return false;
	if (are_ours(&modes))
		return true;
	ours = theirs = modes;
	ours.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	ours.c_cc[VMIN] = ours.c_cc[VTIME] = 0; /* a read never waits */
	return !tcsetattr(STDIN_FILENO, TCSANOW, &ours);
}

/* A shell may have the terminal back already. If it has set modes of its own, they stay. */
static void restore_terminal(void)
{
	struct termios modes = { 0 };

	if (!tcgetattr(STDIN_FILENO, &modes) && are_ours(&modes))
		tcsetattr(STDIN_FILENO, TCSANOW, &theirs);
}

static sigset_t block_signals(void)
{
	sigset_t all, old;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &old);
	return old;
}

static void restore_at_exit(void)
{
	block_signals();
	restore_terminal();
}

/* Let the signal do what it would have done, with the terminal restored meanwhile. */
static void on_signal(int number)
{
	const struct sigaction by_default = { .sa_handler = SIG_DFL };
	struct sigaction action;
	int error = errno;
	sigset_t set;

	restore_terminal();
	sigaction(number, &by_default, &action);
	raise(number);
	sigemptyset(&set);
	sigaddset(&set, number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);

	sigprocmask(SIG_BLOCK, &set, NULL);
	sigaction(number, &action, NULL);
	take_terminal();
	errno = error;
}

void keyboard_open(void)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART }, old;

	/* In a pipeline, the keys may be a pager's. */
	in_use = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && !atexit(restore_at_exit);
	sigfillset(&action.sa_mask);
	for (int number = 1; in_use && number < NSIG; number++)
		if (!sigaction(number, NULL, &old) && old.sa_handler == SIG_DFL)
			sigaction(number, &action, NULL);
}

int keyboard_read(int64_t deadline)
{
	struct pollfd input = { .events = POLLIN };
	unsigned char key;
	bool typed;

	do {
		sigset_t mask = block_signals();

		input.fd = in_use && take_terminal() ? STDIN_FILENO : -1;
		typed = input.fd >= 0 && read(input.fd, &key, 1) == 1;
		sigprocmask(SIG_SETMASK, &mask, NULL);
	} while (!typed && poll(&input, 1, cli_poll_ms(deadline)) && cli_poll_ms(deadline));
	return typed ? key : EOF;
}
