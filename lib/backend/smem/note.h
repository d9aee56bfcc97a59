/* SPDX-License-Identifier: MIT */
/* What a rank and the hub tell each other. On the wire it is little-endian. */
#ifndef BACKEND_SMEM_NOTE_H
#define BACKEND_SMEM_NOTE_H

#include "base/macros.h"

#define SMEM_VERSION 1

enum smem_note_type {
	/*
	 * To the hub: version, rank, ranks, pid, place, the memory's sizes in bytes and common, and
	 * the halves of the job key in kind and detail.
	 */
	SMEM_HELLO = 1,
	/* Kind is an errno. The rest is the holder's hello if that is EBUSY, and else rank 0's. */
	SMEM_REFUSAL,
	/* Once all have come: each one's hello, in rank order. */
	SMEM_MEMBER,
	/* To the hub: the call that the rank is at, in kind, detail and bytes. */
	SMEM_VOTE,
	/* Once all have voted: a vote that differs from the receiver's, if there is one. */
	SMEM_VERDICT,
	/* The first rank whose hello or vote is missing. */
	SMEM_WAITING,
	/* Kind is the fault, detail the vendor's code, and ranks how many others are connected. */
	SMEM_FAULT,
};

enum smem_fault {
	SMEM_LEFT = 1,
	SMEM_DIED,
	SMEM_FAILED, /* its vendor library did */
	SMEM_NONSENSE,
};

struct smem_note {
	uint32_t magic;
	uint16_t type, rank;
	uint16_t ranks, version;
	uint32_t pid;
	uint32_t kind, detail;
	uint64_t place; /* pid_space() */
	uint64_t bytes, common;
};

/* One end of a connection. If the program closes the private descriptor, that reads as a reset. */
struct smem_wire {
	int fd;
	uint32_t got; /* bytes of @part */
	struct smem_note part;
};

/* If they do not fit, the connection is shut down, which both readers then notice. */
void smem_note_send(const struct smem_wire *wire, const struct smem_note *notes, size_t count);

/* Never waits. Gives 0, -EAGAIN, -ECONNRESET or -EPROTO, unworded. The rank is below @ranks. */
int smem_note_read(struct smem_wire *wire, int ranks, struct smem_note *note);

static inline uint64_t smem_hello_job(const struct smem_note *hello)
{
	return (uint64_t)hello->kind << 32 | hello->detail;
}

static inline bool smem_votes_agree(const struct smem_note *a, const struct smem_note *b)
{
	return a->kind == b->kind && a->detail == b->detail && a->bytes == b->bytes;
}

#endif
