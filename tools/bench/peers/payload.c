// SPDX-License-Identifier: MIT
/* A message is a series of words that differ by position and from the message before. */
#include <inttypes.h>

#include "../member.h"
#include "operands.h"
#include "payload.h"

#define WORD_BYTES sizeof(uint32_t)
#define STRIDE 0x9e3779b1U /* from one word to the next */

struct rally {
	const struct link *link;
	move_fn *send, *receive;
	uint64_t
		serial; /* counts the messages in both directions, so also names whose turn it is */
};

static uint32_t first_word(uint64_t serial)
{
	return (uint32_t)(serial + 1) * 0x85ebca6bU;
}

VECTORISED static void write_words(uint32_t *words, size_t count, uint32_t word)
{
	for (size_t i = 0; i < count; i++, word += STRIDE)
		words[i] = word;
}

VECTORISED static uint32_t wrong_bits(const uint32_t *words, size_t count, uint32_t word)
{
	uint32_t wrong = 0;

	for (size_t i = 0; i < count; i++, word += STRIDE)
		wrong |= words[i] ^ word;
	return wrong;
}

void payload_write(void *buffer, size_t bytes, uint64_t serial)
{
	if (bytes % WORD_BYTES)
		member_fail("the size must be a multiple of %zu", WORD_BYTES);
	write_words(buffer, bytes / WORD_BYTES, first_word(serial));
}

void payload_check(const void *buffer, size_t bytes, uint64_t serial)
{
	if (wrong_bits(buffer, bytes / WORD_BYTES, first_word(serial)))
		member_fail("message %" PRIu64 " of %zu bytes did not arrive as it was written",
			    serial, bytes);
}

static void round_trips(void *context, uint64_t count)
{
	struct rally *rally = context;
	const struct link *link = rally->link;

	for (uint64_t end = rally->serial + 2 * count; rally->serial < end; rally->serial++) {
		if ((int)(rally->serial % 2) == link->member) {
			payload_write(link->out, link->bytes, rally->serial);
			rally->send(link);
		} else {
			rally->receive(link);
			payload_check(link->in, link->bytes, rally->serial);
		}
	}
}

double payload_latency(struct link *link, move_fn *send, move_fn *receive, int64_t time_ns)
{
	struct rally rally = { link, send, receive, 0 };
	bool allocated = traffic_allocate(link);
	double ns = timing_run(round_trips, &rally, time_ns) / 2;

	if (allocated)
		traffic_free(link);
	return ns;
}
