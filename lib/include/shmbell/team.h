/* SPDX-License-Identifier: MIT */
/*
 * A team is a group of some of another group's ranks, with its own ranks, tags and collectives. It
 * takes no region, thread or descriptor. Its members are generations, so a successor is never one,
 * and only a member's end is reported in it. Needs SHMBELL_FEATURE_TEAMS.
 *
 * shmbell_leave() frees a team without waiting, and to the other members that rank has then left it.
 * A team and the group that it came from may be left in either order: the rank in the region is given
 * up with the last of them.
 *
 * Memory, bells, the store, the descriptor and interrupts are shared with the group that joined.
 * Eventfds, accelerators and attaching to a loop work only on that group; loans work there and on a
 * team of shmbell_split_machine().
 */
#ifndef SHMBELL_TEAM_H
#define SHMBELL_TEAM_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_NO_TEAM (-1) /* a color */

/*
 * Make a team of the ranks that give the same @color, from 0 up, in the order of their @key and then
 * of their rank. SHMBELL_NO_TEAM gives NULL. It is a collective of @group, under the rules that
 * shmbell_barrier() gives.
 *
 * -ENOSPC: a member is in 32 teams already; or in 12, in a job of more than 128 ranks. All of that
 * color get it, and @group goes on.
 */
SHMBELL_API int shmbell_split(struct shmbell_group *group, int color, int key,
			      struct shmbell_group **team, int64_t timeout_ns);

/*
 * Make a team of the ranks of @group that share memory with the caller, in their order. On ucx: those
 * are the ranks on its machine, in its network namespace and of its user. Where all ranks share memory
 * it has them all, and on hccl: only the caller. Otherwise as shmbell_split().
 *
 * Wherever there is shared memory, the team has SHMBELL_FEATURE_MEMORY, and loans and pools work on it,
 * with the team's ranks.
 */
SHMBELL_API int shmbell_split_machine(struct shmbell_group *group, struct shmbell_group **team,
				      int64_t timeout_ns);

/*
 * Make a team of those members of @group that have not ended, in their order. All of them call it,
 * whatever state their collectives are in, and all get the same team. One that ends meanwhile may
 * still be in it: its collectives then fail, so shrink that team. After a timeout, repeat the call.
 *
 * The members of the group that joined are the ranks' first holders, or those of its latest regroup.
 * A successor is among them only if one of the earlier members has finished that regroup; if none
 * has, its call times out.
 *
 * -EINVAL: the caller is a successor that has not finished a regroup. It should leave, since others may
 * have, and then wait for it. -ENOSPC: as for shmbell_split().
 * -ENOBUFS: unmatched messages fill the store; receive some, and repeat the call.
 */
SHMBELL_API int shmbell_shrink(struct shmbell_group *group, struct shmbell_group **survivors,
			       int64_t timeout_ns);

/*
 * The rank in @other of whoever is @rank of @group. Both must have come from one join.
 * -ENOENT: @other does not have it.
 */
SHMBELL_API int shmbell_translate(const struct shmbell_group *group, int rank,
				  const struct shmbell_group *other);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_TEAM_H */
