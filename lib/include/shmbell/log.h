/* SPDX-License-Identifier: MIT */
/* The library never prints. It tells a callback, if there is one. */
#ifndef SHMBELL_LOG_H
#define SHMBELL_LOG_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_LOG_ERROR 0 /* nonsense in shared memory; a fault in a library thread */
#define SHMBELL_LOG_WARNING 1 /* a rank died; a joiner was refused */
#define SHMBELL_LOG_INFO 2 /* joins and leaves */
#define SHMBELL_LOG_DEBUG 3

/*
 * Runs on any thread, the library's too, one call at a time. @text is one printable line without a
 * newline. It must not call the library, and must return: no exception or longjmp() may leave it.
 */
typedef void shmbell_log_fn(void *context, int level, const char *text);

/*
 * Send the whole process's messages of @level and more severe ones to @log, or nowhere if it is
 * NULL. On return the previous callback is not running and never runs again.
 */
SHMBELL_API void shmbell_set_log(shmbell_log_fn *log, void *context, int level);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_LOG_H */
