/* SPDX-License-Identifier: MIT */
/* Values as they appear in messages. Each result lasts to the end of the calling expression. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/macros.h"

struct text {
	char s[48];
};

struct text text_bytes(uint64_t bytes);
struct text text_time(int64_t ns);
struct text text_errno(int error);
struct text text_rank(int rank, int pid);

/* Copy @from, cut to fit, with control characters and bad UTF-8 written as \xNN. */
void text_escape(char *to, size_t capacity, const char *from);

/* Read a decimal number of at most @max that is all of @text. */
bool text_to_number(const char *text, uint64_t max, uint64_t *number);

#endif
