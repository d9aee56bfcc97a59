// SPDX-License-Identifier: MIT
#include "group/counters.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

#define PLAIN_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz:@._-"
#define LONGEST_PLAIN 128
#define REMEMBERED 256

#define READER(field)                                                          \
	static uint64_t field(const void *activity)                            \
	{                                                                      \
		return load_once(&((const struct activity *)activity)->field); \
	}

READER(messages_sent)
READER(bytes_sent)
READER(messages_received)
READER(bytes_received)
READER(sleeps)
READER(queued)
READER(deaths)

static uint64_t waited_us(const void *activity)
{
	return activity_waited_ns(activity, clock_now()) / MICROSECOND;
}

static const struct counter_spec specs[] = {
	{ "messages sent", "messages", "Messages and frames sent", .read = messages_sent },
	{ "bytes sent", "bytes", "Payload sent", .read = bytes_sent },
	{ "messages received", "messages", "Messages and frames taken", .read = messages_received },
	{ "bytes received", "bytes", "Payload received", .read = bytes_received },
	{ "sleeps", "sleeps", "Times a call went to sleep", .read = sleeps },
	{ "time waited", "us", "Time in which a call waited", .read = waited_us },
	{ "queue depth", "messages", "Unmatched messages stored", .read = queued, .level = true },
	{ "deaths", "ranks", "Deaths of ranks noticed", .read = deaths },
};

/* Addresses are numbered from 1 as the process first joins them. The latest ones are remembered. */
static uint64_t number_of(const char *address)
{
	/* The counters' lock guards these, since it is safe across fork(). */
	static struct {
		char *address;
		uint64_t number;
	} seen[REMEMBERED];
	static uint64_t latest;
	uint64_t number = 0;

	pthread_mutex_lock(&counters.lock);
	for (size_t i = 0; i < REMEMBERED && !number; i++)
		if (seen[i].address && !strcmp(seen[i].address, address))
			number = seen[i].number;
	if (!number) {
		number = ++latest;
		free(seen[number % REMEMBERED].address);
		seen[number % REMEMBERED].address = strdup(address);
		seen[number % REMEMBERED].number = number;
	}
	pthread_mutex_unlock(&counters.lock);
	return number;
}

/*
 * Collectors choose counters by name, so a name must be the same in every run. An address with a
 * pid, a job id, a port or a path in it is not.
 */
void counters_add(struct endpoint *ep)
{
	const char *address = ep->address;
	size_t plain = strspn(address, PLAIN_LETTERS);
	char prefix[LONGEST_PLAIN + 32];

	if (!address[plain] && plain <= LONGEST_PLAIN) {
		snprintf(prefix, sizeof(prefix), "%.*s rank %d", (int)plain, address, ep->rank);
	} else {
		snprintf(prefix, sizeof(prefix), "group %llu rank %d",
			 (unsigned long long)number_of(address), ep->rank);
		log_at(SHMBELL_LOG_DEBUG, "%s: its counters are named '%s'", address, prefix);
	}
	telemetry_add(ep->activity, prefix, specs, ARRAY_SIZE(specs));
}
