/* SPDX-License-Identifier: MIT */
/*
 * Keeping ranks out of forked children. A child that held on to a rank's descriptors or mappings
 * would hide its parent's death and keep the region's memory.
 */
#ifndef BASE_FORK_H
#define BASE_FORK_H

#include <sys/types.h>

#include "base/atomic.h"
#include "base/macros.h"

/* Tells the process that made it from its children, without a system call. */
struct fork_mark {
	const uint32_t *word;
	uint32_t value;
};

/* Call this before anything else here. */
int fork_mark_init(struct fork_mark *mark);

static inline bool fork_mark_inherited(const struct fork_mark *mark)
{
	return load_once(mark->word) != mark->value;
}

/*
 * Wrap a call that makes a descriptor, so that forked children close it. fork() waits for the call,
 * which therefore must not wait for a peer. Gives the descriptor, or -1 and errno.
 */
#define private_fd(call) (fork_hold(), fork_release_with(call))
void fork_hold(void);
int fork_release_with(int fd);

/* Close a private descriptor, unless it is -1, and set it to -1. */
void private_close(int *fd);

/* A shared mapping that children do not inherit, or NULL and errno. */
void *private_map(int fd, off_t offset, size_t bytes, int protection);

#endif
