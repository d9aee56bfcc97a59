// SPDX-License-Identifier: MIT
/* shmbell's collectives. */
#include <shmbell/collective.h>
#include <shmbell/team.h>

#include "../group.h"
#include "extra.h"

static void allreduce(const struct operands *op)
{
	group_check(shmbell_allreduce(op->carrier, op->out, op->bytes / sizeof(float),
				      SHMBELL_FLOAT32, SHMBELL_SUM, op->in, SHMBELL_FOREVER));
}

static void allreduce_bfloat16(const struct operands *op)
{
	group_check(shmbell_allreduce(op->carrier, op->out, op->bytes / sizeof(uint16_t),
				      SHMBELL_BFLOAT16, SHMBELL_SUM, op->in, SHMBELL_FOREVER));
}

static void allgather(const struct operands *op)
{
	group_check(
		shmbell_allgather(op->carrier, op->out, op->bytes_each, op->in, SHMBELL_FOREVER));
}

static void broadcast(const struct operands *op)
{
	group_check(
		shmbell_broadcast(op->carrier, op->ranks - 1, op->in, op->bytes, SHMBELL_FOREVER));
}

static void reduce_scatter(const struct operands *op)
{
	group_check(shmbell_reduce_scatter(op->carrier, op->out, op->bytes_each / sizeof(float),
					   SHMBELL_FLOAT32, SHMBELL_SUM, op->in, SHMBELL_FOREVER));
}

static void alltoall(const struct operands *op)
{
	group_check(
		shmbell_alltoall(op->carrier, op->out, op->bytes_each, op->in, SHMBELL_FOREVER));
}

static collective_fn *const calls[COLLECTIVES] = {
	[ALLREDUCE] = allreduce,	   [ALLGATHER] = allgather, [BROADCAST] = broadcast,
	[REDUCE_SCATTER] = reduce_scatter, [ALLTOALL] = alltoall,
};

struct operands collectives_operands(const struct member *member, void *carrier)
{
	return (struct operands){
		.collective = member->job->collective,
		.rank = member->number,
		.ranks = member->job->members,
		.bytes = member->job->bytes,
		.carrier = carrier,
	};
}

double collectives_group(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	struct operands op = collectives_operands(member, group);
	double ns = operands_time(&op, calls[op.collective], member->job->time_ns);

	group_leave(group);
	return ns;
}

double collectives_borrowed(const struct member *member)
{
	struct shmbell_group *group = loan_join(member);
	struct operands op = collectives_operands(member, group);
	double ns;

	op.out = loan_borrow(group, op.bytes);
	op.in = loan_borrow(group, op.bytes);
	ns = operands_time(&op, calls[op.collective], member->job->time_ns);
	group_leave(group);
	return ns;
}

double collectives_bfloat16(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	struct operands op = collectives_operands(member, group);
	double ns;

	op.bfloat16 = true;
	ns = operands_time(&op, allreduce_bfloat16, member->job->time_ns);
	group_leave(group);
	return ns;
}

double collectives_team(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	struct shmbell_group *team = NULL;
	struct operands op;
	double ns;

	group_check(shmbell_split(group, 0, member->number, &team, SHMBELL_FOREVER));
	op = collectives_operands(member, team);
	ns = operands_time(&op, calls[op.collective], member->job->time_ns);
	group_leave(team);
	group_leave(group);
	return ns;
}
