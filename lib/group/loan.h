/* SPDX-License-Identifier: MIT */
/* What the calls of <shmbell/loan.h> and <shmbell/frame.h> share. No team has them, so ranks need no map. */
#ifndef GROUP_LOAN_H
#define GROUP_LOAN_H

#include "buffer/loan.h"
#include "group/check.h"

int group_subscribe(struct shmbell_group *group, int number, struct topic_request request);

/* @frame starts as zero. */
static ALWAYS_INLINE int group_take(struct shmbell_group *group, int number, int from,
				    struct shmbell_frame *frame, int64_t timeout_ns)
{
	int ret;

	frame->status.peer = from;
	ret = locked(group, loan_take(group->ep->loans, number, from, frame, timeout_ns));
	frame->status.rank = peer_rank(frame->status.peer);
	frame->status.flags = status_flags(ret);
	return ret;
}

#endif
