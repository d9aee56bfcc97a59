// SPDX-License-Identifier: MIT
#include "base/stdfd.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

/* Guards the two below, and is held across fork(). */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int reservations;
static bool filled[STDERR_FILENO + 1];

/* An open takes the lowest free number. If none is left, nothing else can be opened either. */
static void fill_closed(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		int placeholder;

		if (fcntl(fd, F_GETFD) >= 0)
			continue;
		placeholder = open("/", O_PATH | O_CLOEXEC);
		if (placeholder > STDERR_FILENO)
			close(placeholder);
		else if (placeholder >= 0)
			filled[placeholder] = true;
	}
}

/* The program may have put a file of its own in a placeholder's stead. */
static void close_placeholders(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		int flags = filled[fd] ? fcntl(fd, F_GETFL) : -1;

		if (flags >= 0 && (flags & O_PATH))
			close(fd);
		filled[fd] = false;
	}
}

void stdfd_reserve(void)
{
	int error = errno;

	pthread_mutex_lock(&lock);
	reservations++;
	fill_closed();
	pthread_mutex_unlock(&lock);
	errno = error;
}

void stdfd_release(void)
{
	int error = errno;

	pthread_mutex_lock(&lock);
	if (!--reservations)
		close_placeholders();
	pthread_mutex_unlock(&lock);
	errno = error;
}

void stdfd_before_fork(void)
{
	pthread_mutex_lock(&lock);
}

void stdfd_in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

void stdfd_in_child(void)
{
	reservations = 0;
	close_placeholders();
	pthread_mutex_unlock(&lock);
}
