/* SPDX-License-Identifier: MIT */
/* The sender's producer: directories, selections and captures of the counters. */
#ifndef TELEMETRY_SAMPLER_H
#define TELEMETRY_SAMPLER_H

#include "telemetry/sender.h"

extern const struct sender_ops sampler_ops;

#endif
