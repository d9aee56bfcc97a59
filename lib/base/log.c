// SPDX-License-Identifier: MIT
/* The log callback. */
#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/atomic.h"
#include "base/error.h"

/* Guards the three below, and is held while the callback runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static shmbell_log_fn *callback;
static void *callback_context;
static int threshold = -1; /* also read without the lock, as a hint */

/* The thread that held the lock does not exist in a forked child. */
static void reset_lock(void)
{
	pthread_mutex_init(&lock, NULL);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock);
}

void shmbell_set_log(shmbell_log_fn *log, void *context, int level)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&lock);
	callback = log;
	callback_context = context;
	store_once(&threshold, log ? level : -1);
	pthread_mutex_unlock(&lock);
}

bool log_wanted(int level)
{
	return level <= load_once(&threshold);
}

void log_write(int level, const char *format, ...)
{
	char raw[SENTENCE_BYTES], line[SENTENCE_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	text_escape(line, sizeof(line), raw);

	pthread_mutex_lock(&lock);
	if (log_wanted(level))
		callback(callback_context, level, line);
	pthread_mutex_unlock(&lock);
}
