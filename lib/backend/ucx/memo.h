/* SPDX-License-Identifier: MIT */
/*
 * What rank 0 and the others say on their TCP connection, in little-endian memos:
 *
 *   joiner: ask       rank 0: answer, with the group's sizes
 *   joiner: record    rank 0: answer, with the rank; the record of each rank that was held; ready
 *                     rank 0: a record whenever one changes
 *   member: unreached rank 0: unreached, to the rank that the member cannot connect to
 *   either: leaving, some time before it closes. A close without it is a death.
 */
#ifndef BACKEND_UCX_MEMO_H
#define BACKEND_UCX_MEMO_H

#include "base/rankset.h"
#include "region/holder.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "memos and packets are little-endian"
#endif

#define MEMO_VERSION 5
#define ASK_MAX KIB /* in any version */
#define MEMO_MAX (128 * KIB)

enum memo_kind {
	MEMO_ASK = 0x4c4c4542, /* "BELL" */
	MEMO_ANSWER,
	MEMO_RECORD,
	MEMO_READY,
	MEMO_UNREACHED,
	MEMO_LEAVING,
};

struct memo {
	uint32_t kind, bytes; /* of all of it */
};

struct sizes {
	uint32_t ranks, lenders;
	uint64_t memory_bytes, common_bytes, loan_bytes;
};

#define ASK_ATTACH (1U << 0)
#define ASK_EXCLUSIVE (1U << 1)

struct ask {
	struct memo memo;
	uint32_t version, flags;
	int32_t rank; /* or SHMBELL_ANY_RANK */
	uint32_t unused;
	struct sizes sizes;
	uint64_t job;
};

enum verdict {
	VERDICT_YES,
	VERDICT_VERSION,
	VERDICT_KEY,
	VERDICT_EXISTS,
	VERDICT_SIZES,
	VERDICT_NO_SUCH_RANK,
	VERDICT_HELD,
	VERDICT_FULL,
	VERDICT_LATER, /* the rank's holder is leaving: send the record again */
};

struct answer {
	struct memo memo;
	uint32_t verdict;
	int32_t rank;
	struct sizes sizes;
	uint64_t pid_space;
	int32_t pid; /* of the rank's holder */
	uint32_t unused;
};

/* A rank's latest generation, and how to reach it. Rank 0 fills in @rank, @holder, @order and @receiver. */
struct record {
	struct memo memo;
	uint32_t rank;
	struct holder holder;
	uint64_t order; /* of admission; 0 for rank 0 */
	uint64_t pid_space;
	int32_t pid;
	uint32_t nonce; /* random, so that packets meant for another process are not taken */
	uint32_t eager; /* the longest message that may start without a grant */
	uint32_t address_bytes;
	uint32_t
		receiver; /* whether the reader is one of a holder that has left since its last record */
	uint32_t unused;
	char data[]; /* the worker's address; none after its end */
};

struct unreached {
	struct memo memo;
	uint32_t rank; /* the one that is not reached, or from rank 0 the one that has tried */
};

/* A receiver that gets no bye may have missed more, and so takes the leave for a death. */
struct leaving {
	struct memo memo;
	struct rankset receivers; /* of the leaver's messages, rings and collectives */
};

/* One end of a connection. It never blocks. */
struct line {
	int fd;
	struct memo head;
	struct memo *in, *out;
	uint32_t got, put;
};

void line_close(struct line *line);

/*
 * Give the next memo, which is the caller's to free. -EAGAIN: it is not whole yet. -EPROTO: it is
 * longer than @most. -ECONNRESET: the connection has ended. -ENOMEM.
 */
int line_read(struct line *line, uint32_t most, struct memo **memo);

/* Both give -EAGAIN while a part is left. Send needs a line that has none. */
int line_send(struct line *line, const struct memo *memo);
int line_flush(struct line *line);

/* @memo as a record whose lengths agree, or NULL. @held: whether it must lead to a worker. */
struct record *record_check(struct memo *memo, bool held);
struct record *record_copy(const struct record *record);

/* @memo as a whole leaving memo, or NULL. */
const struct leaving *leaving_check(const struct memo *memo);

/* The holder that follows @old, which has ended or is all zero. */
struct holder holder_next(const struct holder *old);

/* The rank that @memo names if it is a whole unreached memo, or -1. */
int unreached_check(const struct memo *memo, const struct sizes *sizes);

#endif
