/* SPDX-License-Identifier: MIT */
#ifndef GROUP_DESCRIPTOR_H
#define GROUP_DESCRIPTOR_H

#include "group/check.h"

/* Whether the @count descriptors at @fds may be sent. Sets the error text. */
int check_fds(const struct shmbell_group *group, const char *call, const int *fds,
	      unsigned int count);

/* request.c. As shmbell_recv_claimed(), with room for @descriptors unless that is NULL. */
int group_recv_claimed(struct shmbell_group *group, struct shmbell_message **message, void *data,
		       size_t capacity, struct descriptors *descriptors,
		       struct shmbell_status *status, int64_t timeout_ns);

#endif
