// SPDX-License-Identifier: MIT
/*
 * mpi WORK BYTES MILLISECONDS: shmbell's loops and timing, over MPI. WORK is latency, used, rate,
 * window, barrier, or a collective that operands.c names.
 * Rank 0 prints the figure. MPI's default handler ends the job on any error.
 */
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../member.h"
#include "operands.h"
#include "payload.h"

#define TAG 1
#define WINDOW 64

uint64_t member_agree(uint64_t value)
{
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Bcast(&value, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
	return value;
}

void member_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

static inline void send_one(const struct link *link)
{
	MPI_Send(link->out, (int)link->bytes, MPI_BYTE, link->peer, TAG, MPI_COMM_WORLD);
}

static inline void receive_one(const struct link *link)
{
	MPI_Recv(link->in, (int)link->bytes, MPI_BYTE, link->peer, TAG, MPI_COMM_WORLD,
		 MPI_STATUS_IGNORE);
}

static void ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, send_one, receive_one);
}

static void stream(void *link, uint64_t count)
{
	traffic_stream(link, count, send_one, receive_one);
}

/* A stream with many requests in flight, which is how MPI's message rate is usually measured. */
static void windows(void *context, uint64_t count)
{
	const struct link *link = context;
	/* Volatile, or GCC takes MPICH's constant for an array that is too small. */
	MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;
	MPI_Request requests[WINDOW];
	int n;

	while (count) {
		for (n = 0; n < WINDOW && count; n++, count--) {
			if (link->member == 0)
				MPI_Isend(link->out, (int)link->bytes, MPI_BYTE, link->peer, TAG,
					  MPI_COMM_WORLD, &requests[n]);
			else
				MPI_Irecv(link->in, (int)link->bytes, MPI_BYTE, link->peer, TAG,
					  MPI_COMM_WORLD, &requests[n]);
		}
		/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it does not heed the count */
		MPI_Waitall(n, requests, no_statuses);
	}
	if (link->member == 0)
		receive_one(link);
	else
		send_one(link);
}

static void barriers(void *context __attribute__((unused)), uint64_t count)
{
	while (count--)
		MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(const struct operands *op)
{
	MPI_Allreduce(op->out, op->in, (int)(op->bytes / sizeof(float)), MPI_FLOAT, MPI_SUM,
		      MPI_COMM_WORLD);
}

static void allgather(const struct operands *op)
{
	MPI_Allgather(op->out, (int)op->bytes_each, MPI_BYTE, op->in, (int)op->bytes_each, MPI_BYTE,
		      MPI_COMM_WORLD);
}

static void broadcast(const struct operands *op)
{
	MPI_Bcast(op->in, (int)op->bytes, MPI_BYTE, op->ranks - 1, MPI_COMM_WORLD);
}

static void reduce_scatter(const struct operands *op)
{
	MPI_Reduce_scatter_block(op->out, op->in, (int)(op->bytes_each / sizeof(float)), MPI_FLOAT,
				 MPI_SUM, MPI_COMM_WORLD);
}

static void alltoall(const struct operands *op)
{
	MPI_Alltoall(op->out, (int)op->bytes_each, MPI_BYTE, op->in, (int)op->bytes_each, MPI_BYTE,
		     MPI_COMM_WORLD);
}

static collective_fn *const calls[COLLECTIVES] = {
	[ALLREDUCE] = allreduce,	   [ALLGATHER] = allgather, [BROADCAST] = broadcast,
	[REDUCE_SCATTER] = reduce_scatter, [ALLTOALL] = alltoall,
};

static long parse_number(const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (*end || number < 1 || number > INT32_MAX)
		member_fail("bad number '%s'", text);
	return number;
}

static double measure_pair(const char *work, struct link *link, int64_t time_ns)
{
	if (!strcmp(work, "latency"))
		return traffic_latency(link, ping_pong, time_ns);
	if (!strcmp(work, "used"))
		return payload_latency(link, send_one, receive_one, time_ns);
	if (!strcmp(work, "rate"))
		return traffic_rate(link, stream, time_ns);
	if (!strcmp(work, "window"))
		return traffic_rate(link, windows, time_ns);
	member_fail("unknown work '%s'", work);
}

static double measure(const char *work, int rank, int ranks, size_t bytes, int64_t time_ns)
{
	struct link link = traffic_link(rank, bytes, NULL);
	int collective = operands_collective(work);

	if (collective >= 0) {
		struct operands op = { collective, .rank = rank, .ranks = ranks, .bytes = bytes };

		return operands_time(&op, calls[collective], time_ns);
	}
	if (!strcmp(work, "barrier"))
		return timing_run(barriers, NULL, time_ns);
	if (ranks != 2)
		member_fail("%s takes two ranks", work);
	return measure_pair(work, &link, time_ns);
}

int main(int argc, char **argv)
{
	int rank, ranks;
	double figure;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 4)
		member_fail("usage: %s WORK BYTES MILLISECONDS", argv[0]);

	figure = measure(argv[1], rank, ranks, parse_number(argv[2]),
			 parse_number(argv[3]) * NS_PER_MS);
	if (rank == 0)
		printf("%.3f\n", figure);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
