/* SPDX-License-Identifier: MIT */
/* The process's counters. One that is removed while telemetry is on stays for its last sample. */
#ifndef TELEMETRY_COUNTER_H
#define TELEMETRY_COUNTER_H

#include <pthread.h>

#include "base/list.h"
#include "telemetry/wire.h"

#define MAX_COUNTERS 4096
#define COUNTER_NAME_BYTES 256
#define COUNTER_UNITS_BYTES 32

enum category {
	CATEGORY_LIBRARY,
	CATEGORY_APPLICATION,
	CATEGORIES
};

/* Gives the present value of one of the library's counters. Runs under the counters' lock. */
typedef uint64_t counter_read_fn(const void *source);

struct counter_spec {
	const char *name, *units; /* these two are copied; no units is "" */
	const char *description;
	counter_read_fn *read; /* NULL for an application's counter */
	bool level;
};

struct shmbell_counter {
	struct list node; /* first, so that a leak checker sees the list hold the counter */
	_Alignas(8) uint64_t value; /* changed without the lock */
	struct wire_event event;
	enum category category;
	counter_read_fn *read; /* or NULL, for @value */
	const void *source;
	uint64_t seen; /* at the latest reading */
	uint64_t owed; /* growth up to then that no capture holds; for a level, 1 if it changed */
	uint64_t directory; /* the first that lists it on this connection */
	bool selected, removed;
	char units[COUNTER_UNITS_BYTES], name[COUNTER_NAME_BYTES];
};

struct counters {
	pthread_mutex_t lock; /* guards all this and each counter. Taken before the sender's */
	struct list all; /* by uid */
	unsigned int count;
	uint16_t last_uid;
	uint64_t directories; /* sent on this connection */
	uint64_t newest; /* the directory of the latest counter */
	bool changed; /* since the latest directory */
	bool departures; /* a removed counter may be ready for its last sample */
};

extern struct counters counters;

/* These take the lock. */
void counters_init(void);
int counter_insert(const struct counter_spec *spec, const void *source,
		   struct shmbell_counter **counter);
void counter_remove(struct shmbell_counter *counter);
void counters_remove_source(const void *source);
void counters_free_removed(void);

/* These need it. */
void counter_read(struct shmbell_counter *counter);
void counter_free(struct shmbell_counter *counter);

/* In a forked child: make the lock anew, and keep only the application's counters. */
void counters_forget(void);

#endif
