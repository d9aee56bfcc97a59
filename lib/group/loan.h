/* SPDX-License-Identifier: MIT */
/* What the calls of <shmbell/loan.h> and <shmbell/frame.h> share. Of teams, only a machine's has them. */
#ifndef GROUP_LOAN_H
#define GROUP_LOAN_H

#include "buffer/loan.h"
#include "group/check.h"

/* Only the group that joined reaches other machines. */
static ALWAYS_INLINE struct shipping *group_ship(const struct shmbell_group *group)
{
	return likely(!group->context.id) ? group->ep->loans->ship : NULL;
}

int group_subscribe(struct shmbell_group *group, int number, struct topic_request request);

/* @frame starts as zero. */
static ALWAYS_INLINE int group_take(struct shmbell_group *group, int number, int from,
				    struct shmbell_frame *frame, int64_t timeout_ns)
{
	int ret;

	from = peer_rank(group_to_endpoint(group, from));
	frame->status.peer = from;
	ret = locked(group, loan_take(group->ep->loans, group_ship(group), number, from, frame,
				      timeout_ns));
	if (unlikely(group->context.id) && frame->status.peer >= 0)
		frame->status.peer =
			context_rank(&group->context, peer_rank(frame->status.peer)) < 0 ?
				SHMBELL_ANY_RANK :
				group_from_endpoint(group, frame->status.peer);
	frame->status.rank = peer_rank(frame->status.peer);
	frame->status.flags = status_flags(ret);
	return ret;
}

#endif
