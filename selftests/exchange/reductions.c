// SPDX-License-Identifier: MIT
/* The bits of reductions whose partial results travel, against those of one pass over all inputs. */
#include <stdlib.h>

#include <shmbell/collective.h>

#include "support/net.h"
#include "coll/reduce.h"
#include "coll/reduce/short_float.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define MOST_RANKS 300
#define SHORT_BYTES 200
#define LONG_BYTES 66008 /* streamed, even among two ranks */

enum kind {
	ALLREDUCE,
	SCAN,
	EXSCAN,
	KINDS,
};

static char inputs[MOST_RANKS][LONG_BYTES], results[MOST_RANKS][LONG_BYTES];

/* Random bytes, which as floats have NaNs. The first few are often zeros of either sign. */
static void draw_any(size_t bytes)
{
	for (int rank = 0; rank < ranks; rank++)
		for (size_t i = 0; i < bytes; i++)
			inputs[rank][i] = (char)(i < 64 ? below(2) << 7 : below(256));
}

/* Floats that add up exactly in 32 bits in any order, but not in 16. Products stay powers of two. */
static void draw_exact(struct reduction reduction, size_t bytes)
{
	size_t unit = reduce_type_bytes(reduction.type);

	for (int rank = 0; rank < ranks; rank++) {
		for (size_t at = 0; at < bytes; at += unit) {
			float single = reduction.operation == SHMBELL_PRODUCT ?
					       (float)(1 << below(13)) / 64 :
					       (float)((1 + below(127)) << below(7));
			double wide = single;
			uint32_t bits;
			uint16_t half;

			memcpy(&bits, &single, sizeof(bits));
			half = reduction.type == SHMBELL_FLOAT16 ? narrow_float16(bits) :
								   narrow_bfloat16(bits);
			memcpy(inputs[rank] + at,
			       unit == 2 ? (void *)&half :
			       unit == 4 ? (void *)&single :
					   &wide,
			       unit);
		}
	}
}

static void take_turn(enum kind kind, struct reduction reduction, size_t bytes)
{
	static typeof(shmbell_scan) *const calls[] = { shmbell_allreduce, shmbell_scan,
						       shmbell_exscan };
	struct node *node = nodes[below(ranks)];
	char *data = results[node->rank];

	stir();
	if (node->error)
		node->error =
			calls[kind](node->group, data, bytes / reduce_type_bytes(reduction.type),
				    reduction.type, reduction.operation, data, 0);
	MUST(!node->error || node->error == -EAGAIN);
}

/* In place. */
static void run(enum kind kind, struct reduction reduction, size_t bytes)
{
	for (int rank = 0; rank < ranks; rank++) {
		memcpy(results[rank], inputs[rank], bytes);
		nodes[rank]->error = -EAGAIN;
	}
	UNTIL_EACH(node, !node->error, take_turn(kind, reduction, bytes));
}

static void check(enum kind kind, struct reduction reduction, size_t bytes)
{
	static char expected[LONG_BYTES];
	const void *operands[MOST_RANKS];

	run(kind, reduction, bytes);
	for (int rank = 0; rank < ranks; rank++)
		operands[rank] = inputs[rank];
	for (int rank = kind == EXSCAN; rank < ranks; rank++) {
		if (kind != ALLREDUCE || !rank)
			reduce(reduction, expected, operands,
			       kind == ALLREDUCE ? ranks : rank + (kind == SCAN), bytes);
		MUST(!memcmp(results[rank], expected, bytes));
	}
}

/* With @in_rank_order, an allreduce of floats must be right for any input. A scan always must. */
static void check_all(bool in_rank_order)
{
	bool drawn = false;

	for (int i = 0; i < TYPES_END * OPERATIONS_END; i++) {
		struct reduction reduction = { (uint8_t)(i / OPERATIONS_END),
					       (uint8_t)(i % OPERATIONS_END) };

		if (!reduce_type_bytes(reduction.type) ||
		    !reduce_allowed(reduction.type, reduction.operation))
			continue;
		if (!drawn)
			draw_any(LONG_BYTES);
		drawn = in_rank_order || !is_float(reduction.type);
		for (int kind = KINDS - 1; kind >= 0; kind--) {
			if (kind == ALLREDUCE && is_float(reduction.type) && !in_rank_order)
				draw_exact(reduction, LONG_BYTES);
			check(kind, reduction, SHORT_BYTES);
			check(kind, reduction, LONG_BYTES);
		}
	}
}

TEST(on_one_machine_or_between_two_ranks_floats_are_added_in_rank_order)
{
	net_begin_placed(5, 0, (struct placement){ PLACED_IN_TURN, 1 });
	check_all(true);
	net_begin_placed(2, 0, (struct placement){ PLACED_IN_TURN, 2 });
	check_all(true);
}

TEST(partial_results_are_neither_rounded_nor_divided)
{
	net_begin_placed(7, 0, (struct placement){ PLACED_IN_TURN, 3 });
	check_all(false);
	net_begin_placed(4, 0, (struct placement){ PLACED_NOWHERE, 0 });
	check_all(false);
}

/* The sum of so many is more than a float holds. */
TEST(an_average_of_more_than_256_integers_is_exact)
{
	const struct reduction average = { SHMBELL_UINT16, SHMBELL_AVERAGE };
	const uint16_t most = UINT16_MAX, less = UINT16_MAX - 1;

	net_begin_placed(MOST_RANKS, 0, (struct placement){ PLACED_IN_BLOCKS, 100 });
	memset(inputs, 0xff, sizeof(inputs));
	memcpy(inputs[1], &less, sizeof(less));
	for (int kind = 0; kind < KINDS; kind++) {
		check(kind, average, 64);
		MUST(!memcmp(results[ranks - 1], (uint16_t[]){ less, most }, 2 * sizeof(most)));
	}
}

/* The runs differ in their timing, and in the numbers that the machines have. */
TEST(every_rank_and_every_run_gets_the_same_bits)
{
	static const size_t sizes[] = { SHORT_BYTES, LONG_BYTES };
	static char first[LONG_BYTES];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (int variation = 0; variation < 10; variation++) {
			net_begin_placed(14, variation, (struct placement){ PLACED_IN_TURN, 5 });
			if (!variation)
				draw_any(sizes[i]);
			run(ALLREDUCE, (struct reduction){ SHMBELL_FLOAT32, SHMBELL_SUM },
			    sizes[i]);
			if (!variation)
				memcpy(first, results[0], sizes[i]);
			for (int rank = 0; rank < ranks; rank++)
				MUST(!memcmp(results[rank], first, sizes[i]));
		}
	}
}

TEST_HARNESS_MAIN
