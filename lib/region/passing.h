/* SPDX-License-Identifier: MIT */
/* One message on a Unix socket, with descriptors. */
#ifndef REGION_PASSING_H
#define REGION_PASSING_H

#include <sys/types.h>

#define PASS_FDS 16 /* the most in one message */

/* These raise no SIGPIPE, and give 0 or a negative errno. The second sends @fd unless that is -1. */
int pass_send_many(int connection, const void *data, size_t bytes, const int *fds,
		   unsigned int count);
int pass_send(int connection, const void *data, size_t bytes, int fd);

/*
 * Gives the descriptor that came, close-on-exec, or -1. *@bytes becomes the length or a negative
 * errno, which is -EMFILE if a descriptor came and found no room.
 */
int pass_receive(int connection, void *data, size_t capacity, ssize_t *bytes);

/*
 * Without waiting, copy what comes next, which stays in the socket, and give its length or a negative errno. *@count
 * is the room at @fds, and becomes the number of descriptors, which are close-on-exec. -EMFILE: not
 * all found room, and none is open.
 */
ssize_t pass_peek(int connection, void *data, size_t capacity, int *fds, unsigned int *count);

#endif
