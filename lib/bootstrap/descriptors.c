// SPDX-License-Identifier: MIT
/* Counting the descriptors that are free. */
#include "bootstrap/descriptors.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"

int descriptors_limit(void)
{
	return getdtablesize();
}

/* The highest numbers are taken last. */
bool descriptors_free(int count)
{
	for (int fd = descriptors_limit() - 1; count && fd > STDERR_FILENO; fd--)
		count -= fcntl(fd, F_GETFD) < 0;
	return !count;
}

int descriptors_refused(const char *purpose)
{
	return fail(EMFILE, DESCRIPTORS_LIMIT " leaves too few for %s", descriptors_limit(),
		    purpose);
}
