// SPDX-License-Identifier: MIT
/*
 * Telling a rank that a word of its memory has changed. A thread that waits reads the word itself, so
 * it only has to be woken. An event loop reads its words first and arms afterwards, so a flag keeps
 * what comes in between. Only an arm clears the flag, so writers mostly just read it.
 */
#include "transport/shm/shm.h"

struct awaited *shm_awaited(struct transport *t, int rank)
{
	return &shm_link(to_shm(t), rank)->shared->awaited;
}

void shm_written(struct transport *t, int rank, bool awaited)
{
	struct shm *shm = to_shm(t);
	struct link *link = shm_link(shm, rank);

	if (!load_once(&link->shared->written)) {
		store_once(&link->shared->written, 1);
		/* Pairs with shm_announce(): the arm sees the flag, or we see that it polls. */
		full_fence();
	}
	if (awaited || (load_once(&link->shared->sleep) & SLEEP_POLLING))
		shm_wake_peer(shm, link);
}

/* Follows the announcement of an arm. */
void shm_collect_written(struct shm *shm)
{
	if (!load_once(&shm->shared->written))
		return;
	store_once(&shm->shared->written, 0);
	/* Pairs with the fence before shm_written(): it sets the flag anew, or we see its word. */
	full_fence();
	endpoint_event(shm->transport.ep);
}
