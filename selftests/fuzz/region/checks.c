// SPDX-License-Identifier: MIT
/* What must hold of a group on a region, beyond what holds of any. */
#include "region.h"

#include <errno.h>
#include <string.h>

#include <shmbell/inspect.h>

int64_t call_begins(int64_t timeout_ns)
{
	stopwatch_start(timeout_ns);
	return timeout_ns;
}

void call_failed(int error)
{
	EXPECT(error != EIO);
	EXPECT(error != ENOMEM || (!world.device && (world.spoilt || world.stingy)));
	EXPECT(world.spoilt || (error != EPROTO && error != ESTALE));
	EXPECT(world.device || (error != ESTALE && error != EOPNOTSUPP));
}

void check_loan(const void *buffer, uint64_t bytes, int lender, bool writable)
{
	const struct shm_layout *layout = &world.layout;
	uint64_t offset = (uintptr_t)buffer - (uintptr_t)world.memory - layout->arenas -
			  (uint64_t)lender * layout->arena_stride;

	if (world.device)
		EXPECT(offset < layout->arena_stride && bytes <= layout->arena_stride - offset);
	else
		EXPECT(pools_have(buffer, bytes, writable));
}

void check_inspection(void)
{
	static struct shmbell_region_info info;

	stopwatch_start(0);
	EXPECT(!shmbell_inspect("kernel:fuzz", &info));
	EXPECT(info.ranks >= 0 && info.ranks <= MAX_RANKS && info.lenders <= (uint32_t)info.ranks);
	for (int rank = 0; rank < info.ranks; rank++) {
		const struct shmbell_rank_info *holder = &info.rank[rank];

		EXPECT(holder->state <= SHMBELL_PEER_DIED);
		EXPECT(holder->peer >= SHMBELL_ANY_RANK && holder->peer < info.ranks);
		EXPECT(memchr(holder->call, '\0', sizeof(holder->call)));
		expect_printable(holder->call);
	}
}
