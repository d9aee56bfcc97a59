/* SPDX-License-Identifier: MIT */
/*
 * Keeping our descriptors off 0, 1 and 2. In a program that runs with one of those closed, the next
 * descriptor takes its number, and the program's log lines would go to our memory or sockets.
 */
#ifndef BASE_STDFD_H
#define BASE_STDFD_H

/*
 * From a reserve to its release, each closed standard descriptor is filled with a placeholder on
 * which reads and writes still give EBADF. So no descriptor that is made meanwhile, by any thread or
 * library, gets such a number. Pairs may nest and overlap. Neither changes errno.
 *
 * private_fd() does this by itself. A forked child starts with no reservation.
 */
void stdfd_reserve(void);
void stdfd_release(void);

/* For the fork handlers, in this order: before the fork, and then one of the two after it. */
void stdfd_before_fork(void);
void stdfd_in_parent(void);
void stdfd_in_child(void);

#endif
