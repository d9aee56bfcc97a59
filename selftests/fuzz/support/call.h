/* SPDX-License-Identifier: MIT */
/* What the files that make a rank's calls share. */
#ifndef FUZZ_CALL_H
#define FUZZ_CALL_H

#include "support/calls.h"

/* All calls take the same from the input, so that a mutation changes one thing. */
struct call {
	struct member *member;
	struct shmbell_group *group;
	struct slot *slot;
	shmbell_peer to, from;
	int rank;
	uint32_t ranks;
	uint64_t tag, wanted_tag;
	size_t bytes;
	uint32_t choice;
	int64_t timeout_ns;
};

/* calls.c. Gives @result, which must be a documented one. */
int check(int result);
void check_status(const struct call *call, const struct shmbell_status *status, size_t capacity);

/* frames.c */
void lend(const struct call *call);
void take_frame(const struct call *call);
void subscribe(const struct call *call);

/* collectives.c. The first may also make or leave a team. The second uses the call's slot. */
void collective(const struct call *call);
void start_collective(const struct call *call);
void leave_team(struct member *member);

#endif
