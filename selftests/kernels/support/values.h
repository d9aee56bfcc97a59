/* SPDX-License-Identifier: MIT */
/* Seeded inputs. They are made with integers alone, and so are the same on every machine. */
#ifndef KERNELS_VALUES_H
#define KERNELS_VALUES_H

#include "coll/reduce/types.h"

#define MAX_INPUTS 256

void seed_values(uint64_t seed);
uint64_t random_bits(void);

/* Fill @count inputs of @bytes. The elements that meet are of a kind, so that not all end as NaN. */
void fill_inputs(int type, uint8_t *const *inputs, int count, size_t bytes);

#endif
