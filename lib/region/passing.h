/* SPDX-License-Identifier: MIT */
/* One message on a Unix socket, with at most one descriptor. */
#ifndef REGION_PASSING_H
#define REGION_PASSING_H

#include <sys/types.h>

/* With @fd, unless that is -1. Raises no SIGPIPE. Gives 0 or a negative errno. */
int pass_send(int connection, const void *data, size_t bytes, int fd);

/*
 * Gives the descriptor that came, close-on-exec, or -1. *@bytes becomes the length or a negative
 * errno, which is -EMFILE if a descriptor came and found no room.
 */
int pass_receive(int connection, void *data, size_t capacity, ssize_t *bytes);

#endif
