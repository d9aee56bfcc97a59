/* SPDX-License-Identifier: MIT */
/*
 * A group on libhccd.so: messages, in the packets of a wire. A short message is one packet. A long
 * one is offered, and its parts follow when the receiver grants it; until the last one it can be
 * withdrawn. Each rank has one generation. The group's lock guards all of this.
 */
#ifndef BACKEND_HCCL_HCCL_H
#define BACKEND_HCCL_HCCL_H

#include "backend/hccl/wire.h"

#define GENERATION 1

struct hccl_link {
	int rank, pid;

	struct list queued, offered; /* sends */
	struct shmbell_request *granted;
	uint64_t whole_bytes; /* the longest message that goes as one packet */
	uint32_t last_offer;
	bool hungry; /* a send gave -EAGAIN */

	struct list backlog; /* messages and offers that matching has yet to see */
};

struct hccl {
	struct shmbell_group group;
	struct activity activity;
	struct wire *wire;
	struct exchange *exchange;
	uint64_t pid_space, job;
	int lost; /* 0, or the error of all calls, once @stranger has proved not to belong here */
	int stranger;
	struct rankset sending, backlogged;
	int next_rank; /* whose backlog comes first */
	uint32_t armed_events, armed_interrupts;
	struct hccl_link links[];
};

static inline struct hccl *to_hccl(struct shmbell_group *group)
{
	return container_of(group, struct hccl, group);
}

static inline uint32_t hccl_holder(const struct hccl *hccl, int rank)
{
	return hccl->group.match.ends.rank[rank].holder.word;
}

/* send.c. Advancing gives the work done. */
void hccl_send_limit(struct hccl_link *link, uint64_t store_bytes);
void hccl_send_start(struct hccl *hccl, struct shmbell_request *request);
void hccl_send_cancel(struct hccl *hccl, struct shmbell_request *request);
void hccl_send_granted(struct hccl_link *link, uint32_t id);
void hccl_send_fail(struct hccl *hccl, struct hccl_link *link, int error);
int hccl_send_advance(struct hccl *hccl, struct hccl_link *link);
int hccl_send_note(struct shmbell_group *group, shmbell_peer to, const void *header,
		   const void *data, size_t bytes);

/* receive.c. Collecting from @rank, or SHMBELL_ALL_RANKS, deals with all but the backlog. */
int hccl_collect(struct hccl *hccl, int rank);
int hccl_lost(struct shmbell_group *group);
int hccl_feed(struct hccl *hccl, struct hccl_link *link, const struct shmbell_request *until);
int hccl_grant(struct hccl *hccl, struct hccl_link *link);
void hccl_recv_start(struct hccl *hccl, struct shmbell_request *request);
void hccl_recv_cancel(struct hccl *hccl, struct shmbell_request *request);

/* progress.c. A wait without a request is for the collective. */
int hccl_wait(struct hccl *hccl, struct shmbell_request *request, int64_t timeout_ns);
int hccl_progress(struct shmbell_group *group);
int hccl_arm(struct shmbell_group *group);

#endif
