/* SPDX-License-Identifier: MIT */
/* A rank's calls, which are all proper, and what their results must be like whatever it has read. */
#ifndef FUZZ_CALLS_H
#define FUZZ_CALLS_H

#include <shmbell/frame.h>
#include <shmbell/request.h>

#include "support/fuzz.h"

#define MEMBERS 12 /* the ranks that calls name: more than a rank has hot links */
#define SLOTS 4

/* A holder, and what it has under way. */
struct member {
	struct shmbell_group *group; /* without one, calls only pass over their input */
	struct shmbell_group *team;
	shmbell_peer peer; /* from the latest status */
	struct shmbell_message *claim;
	struct slot {
		struct shmbell_request *request;
		struct shmbell_group *group; /* the request's */
		void *buffer;
		void *given; /* a collective's other one */
		size_t capacity; /* SIZE_MAX unless it is a receive */
		void *borrowed;
		size_t borrowed_bytes;
		struct shmbell_frame taken; /* its id is 0 if shmbell_take() gave it */
	} slot[SLOTS];
	void *collected; /* a collective resumes only with the same buffer */
	size_t collected_bytes;
};

void member_call(struct input *input, struct member *member);
void member_collective(struct input *input, struct member *member);
void member_loan(struct input *input, struct member *member);
void member_transfer(struct input *input, struct member *member, bool sending);
void member_leave(struct member *member);

/* The target defines these three. The first comes before each call, and gives @timeout_ns. */
int64_t call_begins(int64_t timeout_ns);
void call_failed(int error);
void check_loan(const void *buffer, uint64_t bytes, int lender, bool writable);

#endif
