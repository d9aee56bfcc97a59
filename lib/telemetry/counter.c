// SPDX-License-Identifier: MIT
#include "telemetry/counter.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/atomic.h"
#include "base/error.h"
#include "telemetry/sender.h"

struct counters counters = { .lock = PTHREAD_MUTEX_INITIALIZER };

static uint64_t read_drops(const void *source UNUSED)
{
	return load_once(&sender_drops);
}

static struct shmbell_counter drops = {
	.event = { "dropped packets", "Telemetry packets that this process lost", "packets",
		   .uid = 0 },
	.read = read_drops,
};

void counters_init(void)
{
	pthread_mutex_lock(&counters.lock);
	list_init(&counters.all);
	list_add_tail(&drops.node, &counters.all);
	counters.count = 1;
	pthread_mutex_unlock(&counters.lock);
}

void counter_read(struct shmbell_counter *counter)
{
	uint64_t now = counter->read ? counter->read(counter->source) : load_once(&counter->value);

	if (counter->event.level)
		counter->owed |= now != counter->seen;
	else if ((int64_t)(now - counter->seen) > 0)
		counter->owed += now - counter->seen;
	/* An application may reset its counter. The library's only jitter, as time waited does. */
	else if (counter->read)
		return;
	counter->seen = now;
}

void counter_free(struct shmbell_counter *counter)
{
	counters.changed = true;
	counters.count--;
	list_del(&counter->node);
	free(counter);
}

/* Free a removed counter without its last sample. */
static void evict(struct shmbell_counter *counter)
{
	fetch_add(&sender_drops, counter->owed != 0);
	counter_free(counter);
}

/* One with nothing to report, or else the latest: the collector may be choosing among the others. */
static struct shmbell_counter *cheapest_removed(void)
{
	struct shmbell_counter *counter, *latest = NULL;

	list_for_each_entry(counter, &counters.all, node) {
		if (!counter->removed)
			continue;
		if (!counter->owed)
			return counter;
		if (!latest || counter->directory >= latest->directory)
			latest = counter;
	}
	return latest;
}

/* Uids go round, so that a selection which is on its way does not name a newcomer. */
static void link_with_uid(struct shmbell_counter *counter)
{
	struct shmbell_counter *place = &drops;

	do {
		if (!++counters.last_uid)
			place = &drops;
		while (place && place->event.uid < counters.last_uid)
			place = list_next(place, &counters.all, node);
	} while (place && place->event.uid == counters.last_uid);
	counter->event.uid = counters.last_uid;
	list_add_tail(&counter->node, place ? &place->node : &counters.all);
	counters.count++;
	counters.changed = true;
	counters.newest = counters.directories + 1;
	counter->directory = counters.newest;
}

static struct shmbell_counter *find(enum category category, const char *name)
{
	struct shmbell_counter *counter;

	list_for_each_entry(counter, &counters.all, node)
		if (counter->category == category && !strcmp(counter->event.name, name))
			return counter;
	return NULL;
}

/* A directory may hold a name only once, so a removed counter of that name is taken over. */
static int obtain(const struct counter_spec *spec, struct shmbell_counter **result)
{
	enum category category = spec->read ? CATEGORY_LIBRARY : CATEGORY_APPLICATION;
	struct shmbell_counter *counter, *old = find(category, spec->name);

	if (old && !old->removed)
		return fail(EEXIST, "a counter named '%s' exists", spec->name);
	if (old && old->event.level == spec->level && !strcmp(old->units, spec->units)) {
		*result = old;
		return 0;
	}
	if (!old && counters.count == MAX_COUNTERS) {
		old = cheapest_removed();
		if (!old)
			return fail(ENOSPC, "the process has %d counters already", MAX_COUNTERS);
	}
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return fail(ENOMEM, "no memory for the counter '%s'", spec->name);
	snprintf(counter->name, sizeof(counter->name), "%s", spec->name);
	snprintf(counter->units, sizeof(counter->units), "%s", spec->units);
	counter->event = (struct wire_event){ counter->name, spec->description, counter->units,
					      .level = spec->level };
	counter->category = category;
	link_with_uid(counter);
	if (old)
		evict(old);
	*result = counter;
	return 0;
}

int counter_insert(const struct counter_spec *spec, const void *source,
		   struct shmbell_counter **result)
{
	struct shmbell_counter *counter = NULL;
	int ret;

	pthread_mutex_lock(&counters.lock);
	ret = obtain(spec, &counter);
	if (!ret) {
		counter->removed = false;
		counter->read = spec->read;
		counter->source = source;
		counter->value = 0;
		counter->owed |= spec->level && counter->seen;
		counter->seen = 0;
	}
	pthread_mutex_unlock(&counters.lock);
	*result = counter;
	return ret;
}

static void remove_locked(struct shmbell_counter *counter)
{
	if (sender_state() == SHMBELL_TELEMETRY_OFF) {
		counter_free(counter);
		return;
	}
	counter_read(counter);
	counter->value = counter->seen;
	counter->read = NULL;
	counter->source = NULL;
	counter->removed = true;
	counters.departures = true;
	sender_wake(SEND_NOW);
}

void counter_remove(struct shmbell_counter *counter)
{
	pthread_mutex_lock(&counters.lock);
	remove_locked(counter);
	pthread_mutex_unlock(&counters.lock);
}

void counters_remove_source(const void *source)
{
	struct shmbell_counter *counter, *following;

	pthread_mutex_lock(&counters.lock);
	list_for_each_entry_safe(counter, following, &counters.all, node)
		if (counter->source == source)
			remove_locked(counter);
	pthread_mutex_unlock(&counters.lock);
}

void counters_free_removed(void)
{
	struct shmbell_counter *counter, *following;

	pthread_mutex_lock(&counters.lock);
	list_for_each_entry_safe(counter, following, &counters.all, node)
		if (counter->removed)
			evict(counter);
	pthread_mutex_unlock(&counters.lock);
}

void counters_forget(void)
{
	struct shmbell_counter *counter, *following;

	pthread_mutex_init(&counters.lock, NULL);
	list_for_each_entry_safe(counter, following, &counters.all, node) {
		if (counter->source || counter->removed) {
			counter_free(counter);
		} else {
			counter->seen = load_once(&counter->value);
			counter->owed = 0;
		}
	}
}

void shmbell_counter_add(struct shmbell_counter *counter, int64_t amount)
{
	if (counter)
		__atomic_fetch_add(&counter->value, amount, __ATOMIC_RELAXED);
}

void shmbell_counter_set(struct shmbell_counter *counter, int64_t value)
{
	if (counter)
		store_once(&counter->value, value);
}
