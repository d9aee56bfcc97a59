/* SPDX-License-Identifier: MIT */
/* Samples as Chrome JSON or CSV. Names are quoted once, when a producer gives them. */
#ifndef SHMBELL_TRACE_H
#define SHMBELL_TRACE_H

#include "collect.h"
#include "directory.h"
#include "output.h"

struct trace {
	bool csv;
	uint64_t processes;
	struct output output;
};

/* Returns false, having said why, if the file cannot be created. */
bool trace_open(struct trace *trace, const struct collect_config *config);

/* Write the start of the file. @stop is for struct output. */
void trace_begin(struct trace *trace, int stop);

/* @text as a JSON string or a CSV field, from malloc(); NULL without memory. */
char *trace_quote(const struct trace *trace, const char *text);

/* The units to write for a counter called @name: @units, or "" for none. */
const char *trace_units(const struct trace *trace, const char *name, const char *units);

struct trace_process {
	uint32_t pid;
	char *name; /* quoted */
};

void trace_add_process(struct trace *trace, const struct trace_process *process);
void trace_add_sample(struct trace *trace, const struct trace_process *process,
		      const struct counter *counter, uint64_t time_ns, uint32_t value);

#endif /* SHMBELL_TRACE_H */
