/* SPDX-License-Identifier: MIT */
/* What a measuring process needs from whatever started it: team.c, or an MPI launcher. */
#ifndef BENCH_MEMBER_H
#define BENCH_MEMBER_H

#include <stdint.h>

/* Wait for all members that do timed work, and give each the @value of member 0. */
uint64_t member_agree(uint64_t value);

/* End the whole measurement with an error. */
void member_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

#endif /* BENCH_MEMBER_H */
