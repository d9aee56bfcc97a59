// SPDX-License-Identifier: MIT
/* No ring is lost, or reaches a successor: each generation is rung with a bell of its own. */
#include "worker.h"

static uint32_t bell_of(uint32_t generation)
{
	return 1U << generation % 32;
}

void ring(struct worker *w)
{
	shmbell_peer to = some_peer(w);

	if (to < 0)
		return;
	w->life->to[(uint32_t)to].rings++;
	SUCCEEDS(shmbell_ring(w->g, to, bell_of(generation_of(to))), 0);
}

/* By the latest generation that has not been audited. */
static uint32_t rings_from(struct worker *w, int rank)
{
	struct life *ringer = life_of(rank, w->with[rank].unaudited);

	return ringer->serial && ringer->to[w->rank].generation == w->generation ?
		       ringer->to[w->rank].rings :
		       0;
}

static int wait_for_bell(struct worker *w, int64_t timeout)
{
	uint32_t rung;
	int result = shmbell_wait(w->g, UINT32_MAX, &rung, timeout);

	if (!SUCCEEDS(result, 0))
		return result;
	CHECK_EQ(rung, bell_of(w->generation));
	audit_ends(w);
	for (int rank = 0; rank < w->ranks; rank++)
		w->rings_seen[rank] = rings_from(w, rank);
	return 0;
}

void answer(struct worker *w)
{
	wait_for_bell(w, some_timeout(w));
}

/* Whoever has rung since our latest answer has left the bell pending. */
void drain_bells(struct worker *w)
{
	while (wait_for_bell(w, 0) != -EAGAIN)
		;
	for (int rank = 0; rank < w->ranks; rank++)
		if (rings_from(w, rank))
			CHECK_EQ(w->rings_seen[rank], rings_from(w, rank));
}
