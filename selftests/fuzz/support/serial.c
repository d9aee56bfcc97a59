// SPDX-License-Identifier: MIT
#include "support/serial.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READING_NS (10 * MICROSECOND)

int64_t serial_now;

static void *(*thread_function)(void *argument);
static void *thread_argument;

void serial_reset(void)
{
	serial_now = SECOND;
	thread_function = NULL;
}

int __wrap_clock_gettime(clockid_t clock UNUSED, struct timespec *time)
{
	serial_now += READING_NS;
	*time = clock_timespec(serial_now);
	return 0;
}

int __wrap_nanosleep(const struct timespec *time, struct timespec *left UNUSED)
{
	serial_now += time->tv_sec * SECOND + time->tv_nsec;
	return 0;
}

int __wrap_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		 const sigset_t *mask UNUSED)
{
	int ready = poll(fds, count, 0);

	EXPECT(timeout);
	return ready ?: __wrap_nanosleep(timeout, NULL);
}

int __wrap_sched_yield(void)
{
	return 0;
}

ssize_t __wrap_getrandom(void *data, size_t bytes, unsigned int flags UNUSED)
{
	memset(data, 0, bytes);
	return (ssize_t)bytes;
}

int __wrap_thread_start(pthread_t *thread, const char *name UNUSED, void *(*run)(void *),
			void *argument)
{
	*thread = 0;
	thread_function = run;
	thread_argument = argument;
	return 0;
}

int __wrap_pthread_join(pthread_t thread UNUSED, void **result UNUSED)
{
	return 0;
}

int __wrap_pthread_detach(pthread_t thread UNUSED)
{
	return 0;
}

void serial_run_thread(void)
{
	void *(*run)(void *argument) = thread_function;

	thread_function = NULL;
	if (run)
		run(thread_argument);
}

int serial_pair(int *ours)
{
	int fds[2];

	EXPECT(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds));
	*ours = fds[1];
	return fds[0];
}

void serial_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}
