/* SPDX-License-Identifier: MIT */
/* A caller's eventfds that are bound to bells. They may be blocking ones, and nothing here blocks. */
#ifndef BASE_EVENTFD_H
#define BASE_EVENTFD_H

#include <stdbool.h>
#include <stdint.h>

#define BELL_COUNT 32
#define TRIGGERS 64

/* Private copies of the eventfds, or -1. The owner's lock guards them. */
struct bindings {
	uint32_t bound; /* the bells that have an eventfd */
	int bell_fds[BELL_COUNT];
	/* A trigger is an eventfd that rings. The owner keeps what it rings, under the same index. */
	int trigger_fds[TRIGGERS], callers_fds[TRIGGERS];
};

void bindings_init(struct bindings *bindings);
void bindings_close(struct bindings *bindings);

/* Signal the eventfds of those of @bells that have one. */
void bindings_signal(const struct bindings *bindings, uint32_t bells);

/* Consume the count of the trigger with @index. Whether there was one. */
bool trigger_take(const struct bindings *bindings, int index);

/* The next four give a negative errno for binding_refused(), and then have changed nothing. */

/* Whether @fd is an eventfd as @sample is. */
int binding_check(int fd, int sample);
/* Bind @bells to @fd, which is checked as above, or unbind them with -1. */
int bindings_set(struct bindings *bindings, int fd, int sample, uint32_t bells);
/* Make @fd a trigger, and give its index. @epoll reports it with @tag plus that index. */
int trigger_add(struct bindings *bindings, int fd, int epoll, uint32_t tag);
int trigger_remove(struct bindings *bindings, int fd, int epoll);

/* Word @error, with which binding @fd on @address failed, and give it. */
int binding_refused(const char *address, int fd, int error);

#endif
