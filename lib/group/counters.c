// SPDX-License-Identifier: MIT
#include "group/counters.h"

#include <stdio.h>

#include "base/clock.h"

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

void group_add_counters(struct shmbell_group *group)
{
	char prefix[sizeof(group->address) + 32];

	snprintf(prefix, sizeof(prefix), "%s rank %d", group->address, group->rank);
	telemetry_add(group->activity, prefix, specs, ARRAY_SIZE(specs));
}
