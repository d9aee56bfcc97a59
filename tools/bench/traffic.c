// SPDX-License-Identifier: MIT
/* Buffers and payloads. Nothing here runs while the clock does. */
#include <stdlib.h>
#include <unistd.h>

#include "member.h"
#include "traffic.h"

enum phase {
	WARM_UP,
	TIMED,
};

/* Differs at every byte between members and phases, and does not repeat from chunk to chunk. */
static unsigned char pattern(int member, enum phase phase, size_t offset)
{
	uint32_t scrambled = (uint32_t)offset * 0x9e3779b1U;

	return (unsigned char)((scrambled >> 24) + 1 + 2 * member + phase);
}

static unsigned char *allocate(size_t bytes)
{
	void *buffer;

	if (posix_memalign(&buffer, sysconf(_SC_PAGESIZE), bytes))
		member_fail("no memory for a buffer of %zu bytes", bytes);
	return buffer;
}

static void fill(const struct link *link, enum phase phase)
{
	for (size_t i = 0; i < link->bytes; i++) {
		link->out[i] = pattern(link->member, phase, i);
		link->in[i] = ~pattern(link->peer, phase, i);
	}
}

static void check(const struct link *link, enum phase phase)
{
	for (size_t i = 0; i < link->bytes; i++) {
		if (link->in[i] != pattern(link->peer, phase, i))
			member_fail("byte %zu of a message of %zu arrived as %#x, not %#x", i,
				    link->bytes, link->in[i], pattern(link->peer, phase, i));
	}
}

bool traffic_allocate(struct link *link)
{
	if (link->out)
		return false;
	link->out = allocate(link->bytes);
	link->in = allocate(link->bytes);
	return true;
}

void traffic_free(struct link *link)
{
	free(link->out);
	free(link->in);
	link->out = link->in = NULL;
}

double traffic_time(struct link *link, loop_fn *loop, int64_t time_ns)
{
	bool allocated = traffic_allocate(link);
	double step_ns;

	fill(link, WARM_UP);
	timing_warm_up(loop, link, time_ns);
	check(link, WARM_UP);

	fill(link, TIMED);
	step_ns = timing_mean(loop, link, time_ns);
	check(link, TIMED);

	if (allocated)
		traffic_free(link);
	return step_ns;
}
