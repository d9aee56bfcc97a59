/* SPDX-License-Identifier: MIT */
/* The sentence behind shmbell_last_error(). */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <errno.h>

#include "base/text.h"

/* Room for a path and every symbol that a vendor library lacks. */
#define SENTENCE_BYTES 4096

/* The peer that the sentence says has ended, by its rank in the region. For the Python package. */
extern __thread int64_t error_peer;

void error_set(const char *format, ...) PRINTF(1, 2);

/* Put words in front of the present sentence. */
void error_prefix(const char *format, ...) PRINTF(1, 2);

/* Join printable @parts, up to a NULL. For -EAGAIN, which polling loops cannot afford to format. */
void error_join(const char *const *parts);

/* After mlockall() any allocation can fail for that reason. If so, add it to the sentence. */
void error_add_memlock(void);

/* Set the sentence, and give the negative errno. */
#define fail(error, ...) \
	(error_set(__VA_ARGS__), (error) == ENOMEM ? error_add_memlock() : (void)0, -(error))

/* The same for a system call that has just failed: "cannot @action: the reason". */
static inline int fail_errno(const char *action)
{
	int error = errno > 0 ? errno : EIO;

	return fail(error, "cannot %s: %s", action, text_errno(error).s);
}

#endif
