// SPDX-License-Identifier: MIT
#include "compare.h"

#include <stdio.h>
#include <string.h>

#include "values.h"

#define GUARD 64
#define GUARD_BYTE 0xa5
/* More than a tile, and then two of the widest vectors, one, each narrower one, and a rest. */
#define LONG_BYTES (4096 + 128 + 64 + 32 + 16 + 8)
#define SHORT_BYTES (128 + 64 + 32 + 16 + 8)
#define ROW_BYTES (LONG_BYTES + 4 * GUARD)

static uint8_t input_rows[MAX_INPUTS][ROW_BYTES], result_rows[MAX_INPUTS][ROW_BYTES];
static uint8_t *inputs[MAX_INPUTS], expected[LONG_BYTES];
static void *results[MAX_INPUTS];

/* Step @reduction, which starts as zeros, to the next. A new type gets new inputs. */
static bool next(struct reduction *reduction, int count, size_t bytes)
{
	while (reduction->type && ++reduction->operation < OPERATIONS_END) {
		if (reduce_allowed(reduction->type, reduction->operation))
			return true;
	}
	if (++reduction->type == TYPES_END)
		return false;
	reduction->operation = SHMBELL_SUM;
	for (int i = 0; i < count; i++)
		inputs[i] = input_rows[i] + random_bits() % GUARD;
	fill_inputs(reduction->type, inputs, count, bytes);
	return true;
}

static void run(const struct variant *variant, struct reduction reduction, bool prefixes, int count,
		void *const *to, size_t bytes)
{
	struct job job = { reduction, prefixes, count, (const void *const *)inputs, to };

	/* The entry points have short cuts of their own. */
	if (variant != reduce_variant())
		reduce_with(variant, &job, bytes);
	else if (prefixes)
		reduce_prefixes(reduction, to, job.inputs, count, bytes);
	else
		reduce(reduction, to[0], job.inputs, count, bytes);
}

static void expect(struct reduction reduction, int count, size_t bytes)
{
	run(NULL, reduction, false, count, (void *[]){ expected }, bytes);
}

static void place_result(int index, size_t bytes)
{
	uint8_t *start = result_rows[index] + random_bits() % GUARD;

	memset(start, GUARD_BYTE, GUARD + bytes + GUARD);
	results[index] = start + GUARD;
}

static bool guarded(const uint8_t *result, size_t bytes)
{
	for (int i = 0; i < GUARD; i++) {
		if (result[-1 - i] != GUARD_BYTE || result[bytes + i] != GUARD_BYTE) {
			printf("# a result of %zu bytes has lost a guard byte\n", bytes);
			return false;
		}
	}
	return true;
}

static bool as_expected(const uint8_t *result, struct reduction reduction, int count, size_t bytes)
{
	size_t at = 0;

	if (!memcmp(result, expected, bytes))
		return true;
	while (result[at] == expected[at])
		at++;
	printf("# type %d, operation %d, %d inputs: byte %zu of %zu is %#x, not %#x\n",
	       reduction.type, reduction.operation, count, at, bytes, result[at], expected[at]);
	return false;
}

/* Any start of what is expected will do for a shorter length. */
static bool matches(const struct variant *variant, struct reduction reduction, int count,
		    size_t bytes)
{
	place_result(0, bytes);
	run(variant, reduction, false, count, results, bytes);
	return as_expected(results[0], reduction, count, bytes) && guarded(results[0], bytes);
}

bool same_at_short_lengths(const struct variant *variant)
{
	static const int counts[] = { 1, 2, 3, 9 };

	for (struct reduction r = { 0 }; next(&r, 9, SHORT_BYTES);) {
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			expect(r, counts[i], SHORT_BYTES);
			for (size_t bytes = 0; bytes <= SHORT_BYTES; bytes += type_bytes(r.type)) {
				if (!matches(variant, r, counts[i], bytes))
					return false;
			}
		}
	}
	return true;
}

static bool same_for(const struct variant *variant, const int counts[4], size_t bytes)
{
	for (struct reduction r = { 0 }; next(&r, counts[3], bytes);) {
		for (int i = 0; i < 4; i++) {
			expect(r, counts[i], bytes);
			if (!matches(variant, r, counts[i], bytes))
				return false;
		}
	}
	return true;
}

bool same_across_tiles(const struct variant *variant)
{
	return same_for(variant, (int[]){ 1, 2, 8, 9 }, LONG_BYTES);
}

bool same_with_many_inputs(const struct variant *variant)
{
	const int counts[] = { 4, 10 + random_bits() % 245, 255, MAX_INPUTS };

	return same_for(variant, counts, 64) && same_for(variant, counts, 128 + 32 + 16 + 8);
}

/* The result starts @below bytes under one input, and the rest of that input must stay. */
static bool matches_over_input(const struct variant *variant, struct reduction reduction, int count,
			       size_t bytes, size_t below)
{
	int which = random_bits() % count;
	uint8_t *original = inputs[which], *result;
	bool same;

	place_result(0, below + bytes);
	result = results[0];
	inputs[which] = memcpy(result + below, original, bytes);
	run(variant, reduction, false, count, results, bytes);
	inputs[which] = original;

	same = as_expected(result, reduction, count, bytes) && guarded(result, below + bytes);
	return same && !memcmp(result + bytes, original + bytes - below, below);
}

bool same_when_overlapping(const struct variant *variant)
{
	for (struct reduction r = { 0 }; next(&r, 9, LONG_BYTES);) {
		for (int count = 2; count <= 9; count += 7) {
			size_t bytes = r.operation == SHMBELL_SUM ? LONG_BYTES : SHORT_BYTES;

			expect(r, count, bytes);
			if (!matches_over_input(variant, r, count, bytes, 0) ||
			    !matches_over_input(variant, r, count, bytes, 1) ||
			    !matches_over_input(variant, r, count, bytes,
						1 + random_bits() % GUARD))
				return false;
		}
	}
	return true;
}

/* The reference is quadratic, so it checks only every @stride-th prefix. */
static bool prefixes_match(const struct variant *variant, int count, size_t bytes, int stride)
{
	for (struct reduction r = { 0 }; next(&r, count, bytes);) {
		for (int i = 0; i < count; i++)
			place_result(i, bytes);
		run(variant, r, true, count, results, bytes);
		for (int i = count - 1; i >= 0; i -= stride) {
			expect(r, i + 1, bytes);
			if (!as_expected(results[i], r, i + 1, bytes) ||
			    !guarded(results[i], bytes))
				return false;
		}
	}
	return true;
}

bool same_for_each_prefix(const struct variant *variant)
{
	return prefixes_match(variant, 1, 8, 1) && prefixes_match(variant, 2, 48, 1) &&
	       prefixes_match(variant, 10, SHORT_BYTES, 1) &&
	       prefixes_match(variant, 3, LONG_BYTES, 1) &&
	       prefixes_match(variant, MAX_INPUTS, 72, 85);
}

/* Each pattern alone, and averaged with its neighbour, which is always a tie. */
bool same_for_each_short_float(const struct variant *variant)
{
	uint16_t patterns[2049];

	inputs[0] = (uint8_t *)patterns;
	inputs[1] = (uint8_t *)(patterns + 1);
	for (int first = 0; first < 65536; first += 2048) {
		for (int i = 0; i <= 2048; i++)
			patterns[i] = first + i;
		for (int way = 0; way < 4; way++) {
			struct reduction r = { way & 1 ? SHMBELL_FLOAT16 : SHMBELL_BFLOAT16,
					       SHMBELL_AVERAGE };

			expect(r, 1 + way / 2, 4096);
			if (!matches(variant, r, 1 + way / 2, 4096))
				return false;
		}
	}
	return true;
}

uint64_t digest(const struct variant *variant)
{
	static const int counts[] = { 1, 2, 3, 11 };
	uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */

	seed_values(1);
	for (struct reduction r = { 0 }; next(&r, 11, 256 + SHORT_BYTES);) {
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			/* Whole vectors take a short cut. */
			size_t bytes = 256 + (counts[i] == 2 ? 0 : SHORT_BYTES);

			run(variant, r, false, counts[i], (void *[]){ expected }, bytes);
			for (size_t at = 0; at < bytes; at++)
				hash = (hash ^ expected[at]) * 0x100000001b3;
		}
	}
	return hash;
}
