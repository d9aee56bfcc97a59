// SPDX-License-Identifier: MIT
/*
 * Buffers are handled as words of one float32 or two bfloat16. Each value is in [1, 2) and has at
 * most 16 significant bits, so the float32 sum of up to 256 ranks is exact in any order.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../member.h"
#include "operands.h"

#define WORD_BYTES sizeof(uint32_t)
#define STRIDE 0x9e3779b1U /* from one word's counter to the next one's */

struct format {
	uint32_t one, fraction;
};

static const struct format float32 = { 0x3f800000, 0x007fff00 };
static const struct format bfloat16_pair = { 0x3f803f80, 0x007f007f };

struct run {
	const struct operands *operands;
	collective_fn *call;
	struct format format;
	size_t out_words, in_words; /* how many this rank writes and reads */
	uint32_t step;
	volatile uint32_t total; /* keeps the reading from being optimised away */
};

int operands_collective(const char *name)
{
	static const char *const names[COLLECTIVES] = {
		[ALLREDUCE] = "allreduce", [ALLGATHER] = "allgather",
		[BROADCAST] = "broadcast", [REDUCE_SCATTER] = "reduce-scatter",
		[ALLTOALL] = "alltoall",
	};

	for (int i = 0; i < COLLECTIVES; i++) {
		if (!strcmp(name, names[i]))
			return i;
	}
	return -1;
}

/* Differs between ranks and between steps, so that a stale or misplaced result is noticed. */
static uint32_t first_counter(const struct run *run, int rank)
{
	return run->step * 0x85ebca6bU + (uint32_t)rank * 0xc2b2ae35U;
}

static inline uint32_t word_of(struct format format, uint32_t counter)
{
	return format.one | (counter & format.fraction);
}

VECTORISED static void write_words(uint32_t *words, size_t count, struct format format,
				   uint32_t counter)
{
	for (size_t i = 0; i < count; i++, counter += STRIDE)
		words[i] = word_of(format, counter);
}

VECTORISED static uint32_t read_words(const uint32_t *words, size_t count)
{
	uint32_t total = 0;

	for (size_t i = 0; i < count; i++)
		total += words[i];
	return total;
}

static void steps(void *context, uint64_t count)
{
	struct run *run = context;
	const struct operands *operands = run->operands;

	while (count--) {
		run->step++;
		write_words(operands->out, run->out_words, run->format,
			    first_counter(run, operands->rank));
		run->call(operands);
		run->total = read_words(operands->in, run->in_words);
	}
}

/* What @rank wrote at @index in the latest step. */
static uint32_t given(const struct run *run, int rank, size_t index)
{
	return word_of(run->format, first_counter(run, rank) + (uint32_t)index * STRIDE);
}

/* The bits of the float32 sum of the ranks' words at @index, each shifted up and then masked. */
static uint32_t sum_of(const struct run *run, size_t index, int shift, uint32_t mask)
{
	union {
		uint32_t bits;
		float value;
	} term, sum = { 0 };

	for (int rank = 0; rank < run->operands->ranks; rank++) {
		term.bits = (given(run, rank, index) << shift) & mask;
		sum.value += term.value;
	}
	return sum.bits;
}

/* To nearest even. */
static uint32_t round_to_bfloat16(uint32_t bits)
{
	return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static uint32_t reduced(const struct run *run, size_t index)
{
	if (!run->operands->bfloat16)
		return sum_of(run, index, 0, UINT32_MAX);
	return round_to_bfloat16(sum_of(run, index, 0, 0xffff0000)) << 16 |
	       round_to_bfloat16(sum_of(run, index, 16, 0xffff0000));
}

static uint32_t expected(const struct run *run, size_t index)
{
	const struct operands *operands = run->operands;
	size_t each = operands->bytes_each / WORD_BYTES;

	switch (operands->collective) {
	case ALLGATHER:
		return given(run, (int)(index / each), index % each);
	case BROADCAST:
		return given(run, operands->ranks - 1, index);
	case REDUCE_SCATTER:
		return reduced(run, operands->rank * each + index);
	case ALLTOALL:
		return given(run, (int)(index / each), operands->rank * each + index % each);
	default:
		return reduced(run, index);
	}
}

static void check(const struct run *run)
{
	const uint32_t *in = run->operands->in;

	for (size_t i = 0; i < run->in_words; i++) {
		if (in[i] != expected(run, i))
			member_fail("word %zu of rank %d's result is %#x, not %#x", i,
				    run->operands->rank, in[i], expected(run, i));
	}
}

static void *allocate(size_t bytes)
{
	void *buffer;

	if (posix_memalign(&buffer, sysconf(_SC_PAGESIZE), bytes))
		member_fail("no memory for a buffer of %zu bytes", bytes);
	return memset(buffer, 0, bytes);
}

static void count_words(struct run *run)
{
	const struct operands *operands = run->operands;

	run->out_words = run->in_words = operands->bytes / WORD_BYTES;
	if (operands->collective == ALLGATHER)
		run->out_words /= operands->ranks;
	else if (operands->collective == REDUCE_SCATTER)
		run->in_words /= operands->ranks;
	else if (operands->collective == BROADCAST && operands->rank == operands->ranks - 1)
		run->in_words = 0;
	else if (operands->collective == BROADCAST)
		run->out_words = 0;
}

double operands_time(struct operands *operands, collective_fn *call, int64_t time_ns)
{
	struct run run = { operands, call, .format = operands->bfloat16 ? bfloat16_pair : float32 };
	void *out = NULL, *in = NULL;
	double ns;

	if (operands->bytes % (WORD_BYTES * operands->ranks))
		member_fail("the size must be a multiple of %zu", WORD_BYTES * operands->ranks);
	operands->bytes_each = operands->bytes / operands->ranks;
	if (!operands->out)
		operands->out = out = allocate(operands->bytes);
	if (operands->collective == BROADCAST)
		operands->in = operands->out;
	else if (!operands->in)
		operands->in = in = allocate(operands->bytes);
	count_words(&run);

	timing_warm_up(steps, &run, time_ns);
	check(&run);
	ns = timing_mean(steps, &run, time_ns);
	check(&run);

	free(in);
	free(out);
	return ns;
}
