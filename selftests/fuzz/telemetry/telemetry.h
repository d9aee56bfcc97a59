/* SPDX-License-Identifier: MIT */
/* Telemetry's packets, in both directions. */
#ifndef FUZZ_TELEMETRY_H
#define FUZZ_TELEMETRY_H

#include "support/serial.h"

/* collector.c: what a producer sends, read by `shmbell collect`. */
void fuzz_collector(struct input *input);
void fuzz_directory(struct input *input);

/* A collector with one connection. Closing checks its trace. */
void collector_begin(uint32_t choices);
bool collector_feed(const void *data, size_t bytes); /* false once it has dropped the producer */
void collector_end(void);

/* library.c: what a collector sends, read by the send thread. */
void fuzz_library(struct input *input);

#endif
