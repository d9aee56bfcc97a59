/* SPDX-License-Identifier: MIT */
/* A group's place in a loop. Its watches only activate its hook, which does all the work. */
#ifndef GROUP_ATTACH_H
#define GROUP_ATTACH_H

#include <shmbell/attach.h>

#include "group/group.h"
#include "loop/loop.h"

#define BELLS 32

/* An eventfd cannot tell which bell signalled it, so each has its own. */
struct attached_bell {
	struct attachment *attachment;
	int fd;
	bool bound;
	shmbell_watch watch;
};

struct attachment {
	struct shmbell_loop *loop;
	struct shmbell_group *group;
	struct shmbell_callbacks callbacks;
	struct loop_tenant tenant;
	struct listener listener;
	shmbell_hook hook;
	shmbell_watch watch;
	struct attached_bell bells[BELLS];
	bool ready; /* attaching has finished */

	/* The loop's alone, until the hook and the watches are destroyed. */
	bool serving; /* the hook is running */
	bool detached; /* by a callback: the group may be gone, and the hook frees this */
	bool lost; /* the group is, and the callbacks have been told */
	uint32_t rung;
	struct shmbell_message *message; /* claimed, and not yet taken by on_message */
	struct shmbell_status status;
};

/* Whether its bells go through eventfds. If not, the hook takes them from the group. */
static inline bool attachment_binds(const struct attachment *a)
{
	return a->group->ep->features & SHMBELL_FEATURE_EVENTFD;
}

/* Detach @group. Whether it was attached. */
bool attachment_end(struct shmbell_group *group);

/* callbacks.c */
void attachment_take_bell(struct attached_bell *bell);
shmbell_hook_fn attachment_serve;

#endif
