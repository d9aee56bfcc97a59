/* SPDX-License-Identifier: MIT */
/* What put and get share with the calls on words. All set the error text. */
#ifndef GROUP_ACCESS_H
#define GROUP_ACCESS_H

#include "group/check.h"

/* That @offset is that of an aligned word within a rank's memory. */
int check_word(const struct shmbell_group *group, const char *call, uint64_t offset);

/* Check @access and the other arguments, and carry it out on the memory of the group's @peer. */
int group_access(struct shmbell_group *group, const char *call, shmbell_peer peer,
		 struct access *access, int64_t timeout_ns);

#endif
