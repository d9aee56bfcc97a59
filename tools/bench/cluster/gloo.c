// SPDX-License-Identifier: MIT
/* Lets gloo.py write, read, check and time an allreduce with the code of the other subjects. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "../member.h"
#include "../peers/operands.h"

typedef uint64_t agree_fn(uint64_t value);

double gloo_time(int rank, int ranks, void *tensor, size_t bytes, int64_t time_ns,
		 collective_fn *allreduce, agree_fn *agree);

static agree_fn *agree_in_python;

uint64_t member_agree(uint64_t value)
{
	return agree_in_python(value);
}

void member_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	_exit(EXIT_FAILURE);
}

/* Gloo reduces in place. */
double gloo_time(int rank, int ranks, void *tensor, size_t bytes, int64_t time_ns,
		 collective_fn *allreduce, agree_fn *agree)
{
	struct operands op = { ALLREDUCE,      .rank = rank,  .ranks = ranks,
			       .bytes = bytes, .out = tensor, .in = tensor };

	agree_in_python = agree;
	return operands_time(&op, allreduce, time_ns);
}
