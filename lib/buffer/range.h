/* SPDX-License-Identifier: MIT */
/* Buffers and frames as the two ends of a message's direct copy; see msg/direct.h. */
#ifndef BUFFER_RANGE_H
#define BUFFER_RANGE_H

#include "buffer/loan.h"

extern const struct range_ops loan_range_ops;

/*
 * A device is about to get at these pages, so if they are borrowed they must never be replaced.
 * Gives -EBUSY if that is too late, and sets the error text, for the caller to put its name in front.
 */
int loan_pin(struct loans *loans, const void *data, size_t bytes);

#endif
