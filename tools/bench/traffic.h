/* SPDX-License-Identifier: MIT */
/* Message traffic between members 0 and 1, the same for every carrier. */
#ifndef BENCH_TRAFFIC_H
#define BENCH_TRAFFIC_H

#include <stdbool.h>
#include <stddef.h>

#include "timing.h"

/* One member's end. */
struct link {
	int member;
	int peer; /* the member whose payload arrives here */
	size_t bytes;
	void *carrier;
	unsigned char *out, *in; /* private memory, unless the carrier sets its own */
};

static inline struct link traffic_link(int member, size_t bytes, void *carrier)
{
	return (struct link){
		.member = member, .peer = !member, .bytes = bytes, .carrier = carrier
	};
}

/* Send @link->out, or receive into @link->in. */
typedef void move_fn(const struct link *link);

/* The loops are inlined so that they call @send and @receive directly, as a program would. */
static inline __attribute__((always_inline)) void
traffic_ping_pong(const struct link *link, uint64_t count, move_fn *send, move_fn *receive)
{
	if (link->member == 0) {
		while (count--) {
			send(link);
			receive(link);
		}
	} else {
		while (count--) {
			receive(link);
			send(link);
		}
	}
}

/* The one reply keeps the clock running until the last message has been received. */
static inline __attribute__((always_inline)) void
traffic_stream(const struct link *link, uint64_t count, move_fn *send, move_fn *receive)
{
	if (link->member == 0) {
		while (count--)
			send(link);
		receive(link);
	} else {
		while (count--)
			receive(link);
		send(link);
	}
}

/* Give @link private buffers, unless it has some. Returns whether it did. */
bool traffic_allocate(struct link *link);
void traffic_free(struct link *link);

/* Give @link buffers, time @loop on it and check what arrived. Returns nanoseconds a step. */
double traffic_time(struct link *link, loop_fn *loop, int64_t time_ns);

/* Half the round trip of a ping-pong, in nanoseconds. */
static inline double traffic_latency(struct link *link, loop_fn *ping_pong, int64_t time_ns)
{
	return traffic_time(link, ping_pong, time_ns) / 2;
}

/* The messages a second of a stream. */
static inline double traffic_rate(struct link *link, loop_fn *stream, int64_t time_ns)
{
	return NS_PER_S / traffic_time(link, stream, time_ns);
}

#endif /* BENCH_TRAFFIC_H */
