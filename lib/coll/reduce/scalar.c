// SPDX-License-Identifier: MIT
/* The reference for every variant. It also does their last bytes, and serves CPUs that have none. */
#include "coll/reduce/scalar.h"

#include <string.h>

#include "coll/reduce/short_float.h"
#include "coll/reduce/types.h"

/* The x87 would round a double twice. clang leaves it alone once it has SSE2. */
#if defined(__i386__) && defined(__clang__)
#define TARGET __attribute__((target("sse2")))
#elif defined(__i386__)
#define TARGET __attribute__((target("sse2,fpmath=sse")))
#else
#define TARGET
#endif

#define HELPER static TARGET ALWAYS_INLINE

union float32 {
	uint32_t bits;
	float value;
};

union float64 {
	uint64_t bits;
	double value;
};

struct total {
	uint64_t bits; /* an integer, extended by its sign, or a float32 or float64 */
	int64_t high; /* in an integer average, the sum of the upper 32 bits; @bits has the lower */
};

HELPER uint64_t load(const void *from, size_t bytes)
{
	union {
		uint8_t u8;
		uint16_t u16;
		uint32_t u32;
		uint64_t u64;
	} item;

	memcpy(&item, from, bytes);
	return bytes == 1 ? item.u8 : bytes == 2 ? item.u16 : bytes == 4 ? item.u32 : item.u64;
}

HELPER void store(void *to, uint64_t bits, size_t bytes)
{
	bool big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

	memcpy(to, (char *)&bits + (big_endian ? sizeof(bits) - bytes : 0), bytes);
}

HELPER struct total widen(int type, int operation, const void *from)
{
	uint64_t bits = load(from, type_bytes(type));
	int spare = 64 - 8 * (int)type_bytes(type);

	if (type == SHMBELL_BOOL)
		bits = bits != 0;
	else if (type == SHMBELL_FLOAT16)
		bits = widen_float16(bits);
	else if (type == SHMBELL_BFLOAT16)
		bits <<= 16;
	else if (is_signed(type))
		bits = (int64_t)(bits << spare) >> spare;

	if (operation != SHMBELL_AVERAGE || is_float(type))
		return (struct total){ bits, 0 };
	return (struct total){ (uint32_t)bits,
			       is_signed(type) ? (int64_t)bits >> 32 : (int64_t)(bits >> 32) };
}

/* Only a NaN differs from itself. */
#define COMBINE_FLOATS(operation, a, b)                                            \
	((operation) == SHMBELL_MIN	? ((a) <= (b) || (a) != (a) ? (a) : (b)) : \
	 (operation) == SHMBELL_MAX	? ((a) >= (b) || (a) != (a) ? (a) : (b)) : \
	 (operation) == SHMBELL_PRODUCT ? (a) * (b) :                              \
					  (a) + (b))

HELPER uint64_t combine(int type, int operation, uint64_t a, uint64_t b)
{
	if (type == SHMBELL_FLOAT64) {
		union float64 x = { a }, y = { b };

		x.value = COMBINE_FLOATS(operation, x.value, y.value);
		return x.bits;
	}
	if (is_float(type)) {
		union float32 x = { a }, y = { b };

		x.value = COMBINE_FLOATS(operation, x.value, y.value);
		return x.bits;
	}
	switch (operation) {
	case SHMBELL_MIN:
		return (is_signed(type) ? (int64_t)a <= (int64_t)b : a <= b) ? a : b;
	case SHMBELL_MAX:
		return (is_signed(type) ? (int64_t)a >= (int64_t)b : a >= b) ? a : b;
	case SHMBELL_PRODUCT:
		return a * b;
	case SHMBELL_AND:
		return a & b;
	case SHMBELL_OR:
		return a | b;
	case SHMBELL_XOR:
		return a ^ b;
	default:
		return a + b;
	}
}

/* Long division of the magnitude, since the sum may have 76 bits. */
static uint64_t integer_mean(struct total sum, unsigned int count)
{
	int64_t signed_high = (int64_t)((uint64_t)sum.high + (sum.bits >> 32));
	uint64_t high = signed_high, mean;
	uint32_t low = sum.bits;

	if (signed_high < 0) {
		high = ~high + !low;
		low = -low;
	}
	if (high >> 32)
		mean = (high / count << 32) + (high % count << 32 | low) / count;
	else
		mean = (high << 32 | low) / count;
	return signed_high < 0 ? -mean : mean;
}

HELPER uint64_t finish(int type, int operation, struct total total, int count)
{
	union float32 single = { total.bits };

	if (type == SHMBELL_BOOL)
		return total.bits != 0;
	if (!is_float(type))
		return operation == SHMBELL_AVERAGE ? integer_mean(total, count) : total.bits;
	if (type == SHMBELL_FLOAT64) {
		union float64 wide = { total.bits };

		if (operation == SHMBELL_AVERAGE)
			wide.value /= count;
		return __builtin_isnan(wide.value) ? FLOAT64_NAN : wide.bits;
	}
	if (operation == SHMBELL_AVERAGE)
		single.value /= (float)count;
	if (type == SHMBELL_FLOAT16)
		return narrow_float16(single.bits);
	if (type == SHMBELL_BFLOAT16)
		return narrow_bfloat16(single.bits);
	return __builtin_isnan(single.value) ? FLOAT32_NAN : single.bits;
}

HELPER void each_element(int type, int operation, const struct job *given, size_t from, size_t to)
{
	/* A copy, which the stores cannot be taken to change. */
	const struct job job = *given;

	for (size_t at = from; at < to; at += type_bytes(type)) {
		struct total total = { 0 };

		for (int i = 0; i < job.count; i++) {
			struct total next =
				widen(type, operation, (const char *)job.inputs[i] + at);
			void *result = job_result(&job, i, at);

			total.bits =
				i ? combine(type, operation, total.bits, next.bits) : next.bits;
			total.high += next.high;
			if (result)
				store(result, finish(type, operation, total, i + 1),
				      type_bytes(type));
		}
	}
}

/* The sum of 64-bit integers is both halves of a total. That of narrower ones is one signed number. */
HELPER void widen_each(int type, int operation, char *partial, const char *input, size_t from,
		       size_t to)
{
	size_t unit = type_bytes(type), growth = partial_growth(type, operation);

	for (size_t at = from; at < to; at += unit) {
		struct total total = widen(type, operation, input + at);

		if (unit * growth == sizeof(total))
			memcpy(partial + at * growth, &total, sizeof(total));
		else
			store(partial + at * growth, ((uint64_t)total.high << 32) + total.bits,
			      unit * growth);
	}
}

HELPER void finish_each(int type, int operation, char *result, const char *partial, int count,
			size_t from, size_t to)
{
	size_t unit = type_bytes(type), growth = partial_growth(type, operation);

	for (size_t at = from; at < to; at += unit) {
		struct total total = { 0 };

		if (unit * growth == sizeof(total))
			memcpy(&total, partial + at * growth, sizeof(total));
		else if (is_float(type))
			total.bits = load(partial + at * growth, unit * growth);
		else
			total = widen(unit == 4 ? SHMBELL_INT64 : SHMBELL_INT32, SHMBELL_AVERAGE,
				      partial + at * growth);
		store(result + at, finish(type, operation, total, count), unit);
	}
}

#define TYPE(type, loop, ...)            \
	case type:                       \
		loop(type, __VA_ARGS__); \
		break

/* Give each type a loop of its own. After @type come that function and its other arguments. */
#define BY_TYPE(type, ...)                           \
	switch (type) {                              \
		TYPE(SHMBELL_INT8, __VA_ARGS__);     \
		TYPE(SHMBELL_UINT8, __VA_ARGS__);    \
		TYPE(SHMBELL_INT16, __VA_ARGS__);    \
		TYPE(SHMBELL_UINT16, __VA_ARGS__);   \
		TYPE(SHMBELL_INT32, __VA_ARGS__);    \
		TYPE(SHMBELL_UINT32, __VA_ARGS__);   \
		TYPE(SHMBELL_INT64, __VA_ARGS__);    \
		TYPE(SHMBELL_UINT64, __VA_ARGS__);   \
		TYPE(SHMBELL_FLOAT16, __VA_ARGS__);  \
		TYPE(SHMBELL_BFLOAT16, __VA_ARGS__); \
		TYPE(SHMBELL_FLOAT32, __VA_ARGS__);  \
		TYPE(SHMBELL_FLOAT64, __VA_ARGS__);  \
		TYPE(SHMBELL_BOOL, __VA_ARGS__);     \
	}

TARGET void reduce_scalar(const struct job *job, size_t from, size_t to){
	BY_TYPE(job->reduction.type, each_element, job->reduction.operation, job, from, to)
}

TARGET void widen_scalar(struct reduction reduction, void *partial, const void *input, size_t from,
			 size_t to){ BY_TYPE(reduction.type, widen_each, reduction.operation,
					     partial, input, from, to) }

TARGET void finish_scalar(struct reduction reduction, void *result, const void *partial, int count,
			  size_t from, size_t to)
{
	BY_TYPE(reduction.type, finish_each, reduction.operation, result, partial, count, from, to)
}
