// SPDX-License-Identifier: MIT
/*
 * In an uneven call, no rank need know all the sizes. So it begins with a step that finds the longest
 * block, and checks that givers and takers agree: each adds a hash of every size that it gives and
 * subtracts one of every size that it takes, and the sum over all ranks must be 0.
 */
#include "coll/step.h"

struct summary {
	uint64_t longest, balance;
};

static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 32) * 0x9e3779b97f4a7c15;
	value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
	return value ^ value >> 32;
}

/* For one pair no two sizes have the same hash, so a single mismatch is always found. */
static uint64_t hash(int giver, int taker, uint64_t bytes)
{
	return mix(mix((uint64_t)giver << 32 | (uint64_t)(taker + 1)) + bytes);
}

void uneven_load(struct steps *steps, const struct collective *call)
{
	struct summary summary = { 0 };
	int self = steps->rank;

	for (int rank = 0; rank < steps->ranks; rank++) {
		if (takes_in(call->giver, self) && takes_in(call->taker, rank)) {
			summary.longest = max_u64(summary.longest, block_bytes(&call->in, rank));
			summary.balance += hash(self, rank, block_bytes(&call->in, rank));
		}
		if (takes_in(call->giver, rank) && takes_in(call->taker, self))
			summary.balance -= hash(rank, self, block_bytes(&call->out, rank));
	}
	steps->next = (struct step){ EVERYBODY, EVERYBODY, .common = sizeof(summary) };
	memcpy(steps->outbox(steps, self), &summary, sizeof(summary));
}

bool uneven_store(struct steps *steps)
{
	struct summary all = { 0 }, one;

	for (int rank = 0; rank < steps->ranks; rank++) {
		memcpy(&one, steps->inbox(steps, rank, rank), sizeof(one));
		all.longest = max_u64(all.longest, one.longest);
		all.balance += one.balance;
	}
	if (all.balance || all.longest > PTRDIFF_MAX)
		return false;
	steps->bytes = (size_t)all.longest;
	return true;
}
