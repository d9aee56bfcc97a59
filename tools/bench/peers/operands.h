/* SPDX-License-Identifier: MIT */
/* What a collective is given and what it must return, the same for every carrier. */
#ifndef BENCH_PEERS_OPERANDS_H
#define BENCH_PEERS_OPERANDS_H

#include <stdbool.h>
#include <stddef.h>

#include "../timing.h"

/* For a loop that is to use wide vectors where the CPU has them. Its file needs -O3. */
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum collective {
	ALLREDUCE,
	ALLGATHER,
	BROADCAST, /* from the last rank, so that member 0's clock covers the arrival */
	REDUCE_SCATTER,
	ALLTOALL,
	COLLECTIVES,
};

/* One rank's part in a collective. Reductions are sums. */
struct operands {
	enum collective collective;
	bool bfloat16; /* or else float32 */
	int rank, ranks;
	size_t bytes; /* of the larger of @out and @in */
	void *carrier;
	void *out, *in; /* private memory, unless the carrier sets its own. A broadcast has one */
	size_t bytes_each; /* one rank's share of @bytes; set by operands_time() */
};

/* Do the collective once. */
typedef void collective_fn(const struct operands *operands);

/* The enum collective that a row of this name measures, or -1. */
int operands_collective(const char *name);

/* The nanoseconds to write @out, make the @call and read @in. Fails on a wrong result. */
double operands_time(struct operands *operands, collective_fn *call, int64_t time_ns);

#endif /* BENCH_PEERS_OPERANDS_H */
