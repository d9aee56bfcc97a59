/* SPDX-License-Identifier: MIT */
#ifndef BENCH_WORKS_H
#define BENCH_WORKS_H

#include "team.h"

/* The work of `shmbell bench`. Ends with an empty entry. */
extern const struct work bench_works[];

/* NULL if @subject does not do @row. */
const struct work *work_find(const struct work *works, const char *row, const char *subject);

#endif /* BENCH_WORKS_H */
