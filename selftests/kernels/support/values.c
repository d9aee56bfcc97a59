// SPDX-License-Identifier: MIT
#include "values.h"

#include <string.h>

enum kind {
	ANY,
	SPECIAL,
	NEAR_ONE,
	TIE,
	TINY,
	VAST,
	ZERO,
	KINDS
};

static uint64_t state;

void seed_values(uint64_t seed)
{
	state = seed;
}

/* The upper halves of two steps of a linear congruential generator. */
uint64_t random_bits(void)
{
	uint64_t first = state * 6364136223846793005 + 1;

	state = first * 6364136223846793005 + 1;
	return first >> 32 << 32 | state >> 32;
}

static uint64_t some_float(int type, enum kind kind)
{
	int bits = 8 * (int)type_bytes(type);
	int digits = type == SHMBELL_BFLOAT16 ? 7 : bits == 16 ? 10 : bits == 32 ? 23 : 52;
	uint64_t unit = 1ULL << digits, top = 1ULL << (bits - 1), infinity = top - unit;
	uint64_t one = infinity / 2 & -unit, fraction = random_bits() & (unit - 1);
	uint32_t choice = random_bits();
	uint64_t sign = choice >> 31 ? top : 0;
	const uint64_t special[] = {
		0,
		1,
		unit - 1,
		unit,
		one,
		infinity - 1,
		infinity,
		infinity,
		infinity | unit / 2 | fraction, /* a quiet NaN */
		infinity | fraction / 2 | 1, /* a signalling one */
		top - 1,
	};

	switch (kind) {
	case SPECIAL:
		return sign | special[choice % ARRAY_SIZE(special)];
	case NEAR_ONE:
		return sign | (one - unit / 2 + fraction);
	case TIE:
		/* Half of the last place of the other choice. */
		return sign | (choice & 1 ? one | fraction : one - (digits + 1) * unit);
	case TINY:
		return sign | (choice & unit) | fraction >> (choice & 7);
	case VAST:
		return sign | (infinity - unit * (1 + (choice & 3)) + fraction);
	case ZERO:
		return sign;
	default:
		return random_bits();
	}
}

static uint64_t some_integer(int type, enum kind kind)
{
	uint64_t top = 1ULL << (8 * type_bytes(type) - 1), any = random_bits();
	const uint64_t special[] = { 0, 1, -1, top - 1, top, top + 1 };

	switch (kind) {
	case SPECIAL:
		return special[any % ARRAY_SIZE(special)];
	case NEAR_ONE:
		return any | 1; /* a product of these never becomes 0 */
	case TIE:
		return top + !(any & 63);
	case TINY:
		return (any & 7) - 4;
	case VAST:
		return -1 - !(any & 63);
	case ZERO:
		return any & 63 ? 0 : any >> 6;
	default:
		return any;
	}
}

void fill_inputs(int type, uint8_t *const *inputs, int count, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += type_bytes(type)) {
		enum kind kind = random_bits() % KINDS;

		for (int i = 0; i < count; i++) {
			uint64_t bits =
				is_float(type) ? some_float(type, kind) : some_integer(type, kind);

			memcpy(inputs[i] + at, &bits, type_bytes(type));
		}
	}
}
