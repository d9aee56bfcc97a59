/* SPDX-License-Identifier: MIT */
/* The counters that we take from a producer's directory. */
#ifndef SHMBELL_DIRECTORY_H
#define SHMBELL_DIRECTORY_H

#include "collect.h"
#include "wire.h"

struct trace;

struct counter {
	uint16_t uid;
	bool absolute;
	bool is_drops; /* libshmbell's count of them */
	bool hidden; /* taken although no pattern chose it */
	double scale;
	char *name, *units; /* quoted for the trace; @units may be NULL */
};

struct directory {
	struct counter *counters; /* by uid */
	size_t count;
};

/* What all producers share. */
struct chooser {
	const struct collect_config *config;
	bool matched[MAX_PATTERNS];
};

/* Replace @directory with the chosen counters of the packet in @wire, or set the wire's fault. */
void directory_read(struct directory *directory, struct wire *wire, struct chooser *chooser,
		    const struct trace *trace);

/* NULL if @uid is unknown or was not chosen. */
const struct counter *directory_find(const struct directory *directory, uint16_t uid);

void directory_clear(struct directory *directory);

#endif /* SHMBELL_DIRECTORY_H */
