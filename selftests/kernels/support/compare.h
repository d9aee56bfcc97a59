/* SPDX-License-Identifier: MIT */
/* Checks of a variant, on every type and operation. They print the first difference. */
#ifndef KERNELS_COMPARE_H
#define KERNELS_COMPARE_H

#include "coll/reduce/variant.h"

/* These hold it against the scalar code's plain reduction, guard bytes included. */
bool same_at_short_lengths(const struct variant *variant);
bool same_across_tiles(const struct variant *variant);
bool same_with_many_inputs(const struct variant *variant);
bool same_when_overlapping(const struct variant *variant);
bool same_for_each_prefix(const struct variant *variant);
bool same_for_each_short_float(const struct variant *variant);

/* Of its results for a fixed set of inputs. */
uint64_t digest(const struct variant *variant);

#endif
