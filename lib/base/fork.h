/* SPDX-License-Identifier: MIT */
/*
 * Keeping ranks out of forked children. A child that held on to a rank's descriptors or mappings
 * would hide its parent's death and keep the region's memory. So the library records its
 * descriptors, which also tells them from the program's.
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

/* fork() waits from a hold to its release, so nothing between them may wait for a peer. */
void fork_hold(void);
void fork_release(void);

/*
 * Wrap a call that makes a descriptor, so that it is above 2 and forked children close it. The call
 * runs under fork_hold(). Gives the descriptor, or -1 and errno.
 */
#define private_fd(call) (private_begin(), private_end(call))
void private_begin(void);
int private_end(int fd);

/*
 * Whether the number still is that private descriptor. The program may have closed it, as with
 * closefrom(), and opened a file of its own there. One system call; async-signal-safe.
 */
bool private_intact(int fd);

/* Whether the number is recorded as ours. If a new descriptor gets it, private_fd() moves that. */
bool private_recorded(int fd);

/* Close a private descriptor, unless it is -1 or not intact, and set it to -1. */
void private_close(int *fd);

/*
 * For a descriptor on its way to the program, whose open file is not ours to tag: forked children
 * close it until it is handed over or closed. Make it between private_begin() and private_end(-1),
 * and keep it there too. Without memory, only an exec closes it.
 */
void private_keep(int fd);
void private_hand_over(int fd);

/* For a private eventfd. Add 1 to it, and give whether it is intact. Async-signal-safe. */
bool private_signal(int fd);
/* Reset its count, and give whether there was one. */
bool private_drain(int fd);

/*
 * A mapping that neither children nor core dumps get, or NULL and errno. It is shared, or anonymous
 * if @fd is -1. A large one is aligned for huge pages.
 */
void *private_map(int fd, off_t offset, size_t bytes, int protection);
/* Make a mapping that was made under fork_hold() such a one. */
void private_advise(void *memory, size_t bytes);

#endif
