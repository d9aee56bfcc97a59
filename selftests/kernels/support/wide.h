/* SPDX-License-Identifier: MIT */
#ifndef KERNELS_WIDE_H
#define KERNELS_WIDE_H

#include "coll/reduce/variant.h"

extern const struct variant wide_on_avx2;

#endif
