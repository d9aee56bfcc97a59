/* SPDX-License-Identifier: MIT */
/* A connection to the module's netlink family. */
#ifndef REGION_NETLINK_H
#define REGION_NETLINK_H

#include <libmnl/libmnl.h>

#include "region/region.h"

struct netlink {
	int fd;
	uint16_t family;
	uint32_t sequence;
	const struct nlmsghdr *next; /* in @buffer, with @left bytes from there on */
	int left;
	/* The kernel fills no more than this unless it has seen a larger buffer. */
	char buffer[8192] __attribute__((aligned(MNL_ALIGNTO)));
};

/* A message that has all the attributes of its command, each within its range. */
struct netlink_message {
	struct region_name name;
	uint64_t params[4];
	uint64_t number[SHMBELL_A_MAX + 1];
};

/* A result other than 0 ends the request, which then gives it and leaves the link unusable. */
typedef int netlink_reply_fn(const struct netlink_message *message, void *context);

/* -ENODEV: no module. -EACCES: netlink is denied. -EPROTO, here and below: a malformed message. */
int netlink_open(struct netlink *link);
void netlink_close(struct netlink *link);

/* Dump what @command gives for the region @name, or for all if that is NULL. */
int netlink_dump(struct netlink *link, uint8_t command, const struct region_name *name,
		 netlink_reply_fn *reply, void *context);

int netlink_subscribe(struct netlink *link);

/* Never blocks. Sets no sentence for -EAGAIN and -ENOBUFS. */
int netlink_event(struct netlink *link, struct netlink_message *message);

#endif
