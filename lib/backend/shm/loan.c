// SPDX-License-Identifier: MIT
/* What the rest of the backend sees of loans: a rank's two roles as one. */
#include "backend/shm/loan.h"

#include <stdlib.h>

#include "base/error.h"

int shm_loans_init(struct shm *shm, bool inherited)
{
	bool lender = shm->group.rank < shm->group.lenders;
	struct loans *loans = calloc(1, sizeof(*loans));

	shm->loans = loans;
	if (loans) {
		loans->takings = calloc((size_t)shm->group.lenders, sizeof(*loans->takings));
		if (lender)
			loans->lendings =
				calloc((size_t)shm->group.ranks, sizeof(*loans->lendings));
	}
	if (!loans || !loans->takings || (lender && !loans->lendings))
		return fail(ENOMEM, "out of memory");
	loans->changes = shm_at(shm, shm->layout.subscriptions);
	loans->frame_mask = shm->layout.frame_slots - 1;
	take_init(shm, inherited);
	if (lender)
		lending_init(shm, inherited);
	return 0;
}

void shm_loans_destroy(struct shm *shm)
{
	if (!shm->loans)
		return;
	free(shm->loans->takings);
	free(shm->loans->lendings);
	free(shm->loans);
}

/* Part of a pass. Gives how much has changed on @link. */
int shm_loans_look(struct shm *shm, struct link *link)
{
	int work = link->rank < shm->group.lenders ? take_look(shm, link->rank) : 0;

	if (shm->loans->lendings)
		work += lending_look(shm, link->rank);
	if (work)
		match_event(&shm->group.match);
	return work;
}

/* The holder of @rank has changed. */
void shm_loans_refresh(struct shm *shm, int rank)
{
	if (rank < shm->group.lenders)
		rankset_add(&shm->loans->ready, rank);
	if (shm->loans->lendings)
		lending_refresh(shm, rank);
}

int shm_release(struct shmbell_group *group, const void *buffer)
{
	struct shm *shm = to_shm(group);

	if (take_give_back(shm, buffer) || lend_give_back(shm, buffer))
		return 0;
	return fail(EINVAL, "release on %s: %p is neither taken nor borrowed", group->address,
		    buffer);
}
