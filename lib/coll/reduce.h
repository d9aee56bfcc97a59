/* SPDX-License-Identifier: MIT */
/* The arithmetic of a reduction. */
#ifndef COLL_REDUCE_H
#define COLL_REDUCE_H

#include "base/macros.h"

/* A reduction's detail is its type, shifted by this, and its operation. */
#define REDUCE_TYPE_SHIFT 8

/* 0 if there is no such type. */
size_t reduce_type_bytes(int type);

/* Combine the elements at @next into those at @total. */
void reduce(uint32_t detail, void *total, const void *next, size_t bytes);

#endif
