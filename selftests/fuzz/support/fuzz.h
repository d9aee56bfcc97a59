/* SPDX-License-Identifier: MIT */
/* What all targets share: reading the input, and saying what must hold. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <stdlib.h>

#include "base/macros.h"

/* Past its end it reads as zeroes, so every input means something. */
struct input {
	const uint8_t *data;
	size_t left;
};

/* Each target defines this. It runs for each input, and must leave no descriptor open. */
void fuzz(struct input *input);

/* A little-endian number of at most 8 @bytes. */
uint64_t take(struct input *input, size_t bytes);
void take_into(struct input *input, void *to, size_t bytes);
/* The next @bytes, or as many as are left. */
struct input take_part(struct input *input, size_t bytes);
/* Up to a NUL, in memory from malloc() that has no room to spare. */
char *take_string(struct input *input);

static inline uint32_t take_below(struct input *input, uint32_t limit)
{
	uint32_t number = (uint32_t)take(input, limit > 256 ? 4 : 1);

	return limit ? number % limit : 0;
}

static inline bool take_bool(struct input *input)
{
	return take(input, 1) & 1;
}

#define take_among(input, array) ((array)[take_below(input, ARRAY_SIZE(array))])

/* @word, or one of the values that a check is most likely to miss. */
uint64_t take_rubbish(struct input *input, uint64_t word);

/* Perhaps spoil a few words of a valid message. Gives its length, which may be less than @bytes. */
size_t take_damage(struct input *input, void *message, size_t bytes);

void finding(const char *format, ...) PRINTF(1, 2) __attribute__((noreturn));

#define EXPECT(condition) \
	((condition) ? (void)0 : finding("%s:%d: expected %s", __FILE__, __LINE__, #condition))

/* Valid UTF-8 without control characters. */
void expect_printable(const char *text);

/* Give @result. A failure must be one of the errors that follow, and have a sentence. */
#define expect_result(result, ...) check_result(result, (const int[]){ __VA_ARGS__, 0 })
int check_result(int result, const int *errors);

/* Like calloc(), but never NULL. */
void *zeroed(size_t bytes);

#endif
