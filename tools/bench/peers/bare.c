// SPDX-License-Identifier: MIT
/* Collectives of two ranks through shared memory, with no checks and no handling of failures. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "extra.h"

#define PIECE_BYTES ((size_t)64 * 1024)

/* A rank's shared memory. A slot is free again once the other rank has met over the next one. */
struct side {
	_Alignas(4096) atomic_uint step; /* release and acquire order the accesses to the slots */
	_Alignas(4096) char slots[2][PIECE_BYTES];
};

struct pair {
	struct side *mine, *theirs;
	unsigned int step, piece;
};

static void meet(struct pair *pair)
{
	unsigned int last = pair->step++;

	atomic_store_explicit(&pair->mine->step, pair->step, memory_order_release);
	while (atomic_load_explicit(&pair->theirs->step, memory_order_acquire) == last)
		;
}

/* Put @bytes in the next slot, and return the other rank's. */
static void *swap(struct pair *pair, const void *piece, size_t bytes)
{
	pair->piece ^= 1;
	memcpy(pair->mine->slots[pair->piece], piece, bytes);
	meet(pair);
	return pair->theirs->slots[pair->piece];
}

VECTORISED static void add(void *result, const void *mine, const void *theirs, size_t bytes)
{
	const float *restrict a = mine, *restrict b = theirs;
	float *restrict sum = result;

	for (size_t i = 0; i < bytes / sizeof(float); i++)
		sum[i] = a[i] + b[i];
}

VECTORISED static void add_to_both(void *result, const void *mine, void *theirs, size_t bytes)
{
	float *restrict sum = result, *restrict b = theirs;
	const float *restrict a = mine;

	for (size_t i = 0; i < bytes / sizeof(float); i++)
		sum[i] = b[i] = a[i] + b[i];
}

/* Give the other rank @give, and add what it gives to @keep. */
static void swap_and_add(struct pair *pair, const char *give, const char *keep, char *sum,
			 size_t bytes)
{
	for (size_t at = 0, n; at < bytes; at += n) {
		n = MIN(bytes - at, PIECE_BYTES);
		add(sum + at, keep + at, swap(pair, give + at, n), n);
	}
}

/* Give the other rank @give, and fill the halves of the result with its gift and with @keep. */
static void swap_and_copy(const struct operands *op, const char *give, const char *keep)
{
	char *own = (char *)op->in + op->rank * op->bytes_each;
	char *other = (char *)op->in + !op->rank * op->bytes_each;

	for (size_t at = 0, n; at < op->bytes_each; at += n) {
		n = MIN(op->bytes_each - at, PIECE_BYTES);
		memcpy(own + at, keep + at, n);
		memcpy(other + at, swap(op->carrier, give + at, n), n);
	}
}

static const char *half_for(const struct operands *op, int rank)
{
	return (const char *)op->out + rank * op->bytes_each;
}

static void allreduce(const struct operands *op)
{
	swap_and_add(op->carrier, op->out, op->out, op->in, op->bytes);
}

/* Each rank sums one half, and returns it in the slot that the other's operand came in. */
static void allreduce_by_halves(const struct operands *op)
{
	const char *give = half_for(op, !op->rank), *keep = half_for(op, op->rank);
	char *own = (char *)op->in + op->rank * op->bytes_each;
	char *other = (char *)op->in + !op->rank * op->bytes_each;
	struct pair *pair = op->carrier;

	for (size_t at = 0, n; at < op->bytes_each; at += n) {
		n = MIN(op->bytes_each - at, PIECE_BYTES);
		add_to_both(own + at, keep + at, swap(pair, give + at, n), n);
		meet(pair);
		memcpy(other + at, pair->mine->slots[pair->piece], n);
	}
}

static void allgather(const struct operands *op)
{
	swap_and_copy(op, op->out, op->out);
}

static void broadcast(const struct operands *op)
{
	char *data = op->in;

	for (size_t at = 0, n; at < op->bytes; at += n) {
		n = MIN(op->bytes - at, PIECE_BYTES);
		if (op->rank == 1)
			swap(op->carrier, data + at, n);
		else
			memcpy(data + at, swap(op->carrier, data, 0), n);
	}
}

static void reduce_scatter(const struct operands *op)
{
	swap_and_add(op->carrier, half_for(op, !op->rank), half_for(op, op->rank), op->in,
		     op->bytes_each);
}

static void alltoall(const struct operands *op)
{
	swap_and_copy(op, half_for(op, !op->rank), half_for(op, op->rank));
}

int bare_open_memory(int fds[1])
{
	fds[0] = memfd_create("bare", MFD_CLOEXEC);
	return fds[0] < 0 ? -errno : 0;
}

void *bare_map(const struct member *member, size_t bytes)
{
	void *memory;

	if (ftruncate(member->fds[0], (off_t)bytes))
		member_fail("cannot have %zu bytes of shared memory: %s", bytes, strerror(errno));
	memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, member->fds[0], 0);
	if (memory == MAP_FAILED)
		member_fail("cannot map shared memory: %s", strerror(errno));
	return memory;
}

static double time_call(const struct member *member, collective_fn *call)
{
	struct side *sides = bare_map(member, 2 * sizeof(*sides));
	struct pair pair;
	struct operands op = collectives_operands(member, &pair);

	if (op.ranks != 2)
		member_fail("the bare loops take two ranks");
	pair = (struct pair){ .mine = &sides[op.rank], .theirs = &sides[!op.rank] };
	return operands_time(&op, call, member->job->time_ns);
}

double bare_collective(const struct member *member)
{
	static collective_fn *const calls[COLLECTIVES] = {
		[ALLREDUCE] = allreduce,	   [ALLGATHER] = allgather, [BROADCAST] = broadcast,
		[REDUCE_SCATTER] = reduce_scatter, [ALLTOALL] = alltoall,
	};

	return time_call(member, calls[member->job->collective]);
}

double bare_allreduce_by_halves(const struct member *member)
{
	return time_call(member, allreduce_by_halves);
}
