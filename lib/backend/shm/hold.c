// SPDX-License-Identifier: MIT
/* Waiting for bells as long as their producer lasts. */
#include "backend/shm/hold.h"

#include "backend/shm/shm.h"

struct hold_waiter {
	struct waiter waiter;
	struct hold *hold;
};

/* The pass that notices an end also collects that rank's bells. */
static int check_hold(struct shm *shm, struct waiter *waiter)
{
	struct hold *hold = container_of(waiter, struct hold_waiter, waiter)->hold;

	activity_about(&waiter->subject, ACTIVITY_BELLS, peer_rank(hold->from), hold->bells);
	return hold_check(hold, &shm->group.match.ends, &shm->bells);
}

int shm_hold(struct shmbell_group *group, struct hold *hold, int64_t timeout_ns)
{
	struct hold_waiter wait = { { .check = check_hold, .for_bells = true }, hold };

	return shm_wait(to_shm(group), &wait.waiter, timeout_ns);
}
