/* SPDX-License-Identifier: MIT */
/*
 * A transport on libmf_smem.so.
 *
 * That library's calls cannot be interrupted or resumed, may ignore their timeout, and hang if the
 * ranks disagree or if one tears down while another is still inside. So a worker thread makes them,
 * in buffers of its own, while the caller waits with a deadline. And the ranks vote through the
 * roster: before a call, that all are at the same one, and after it, that all have come out. The
 * background thread serves the roster, since the worker may be stuck.
 *
 * Both threads may outlive the endpoint, so neither touches it. They count an event, and the
 * endpoint's next pass takes the news.
 */
#ifndef TRANSPORT_SMEM_SMEM_H
#define TRANSPORT_SMEM_SMEM_H

#include "transport/smem/object.h"
#include "transport/smem/step.h"
#include "transport/wakeup.h"
#include "bootstrap/roster.h"
#include "base/error.h"
#include "base/futex.h"
#include "loop/service.h"
#include "vendor/user.h"

enum smem_message_type {
	SMEM_START = 1, /* from rank 0: all ranks have come, and the port is free */
	SMEM_VOTE, /* to rank 0: the call that @rank is at */
	SMEM_VERDICT, /* all have voted: one vote that differs from the receiver's, if any does */
	SMEM_WAITING, /* from rank 0: the first rank whose vote is missing */
	/* The faults of @rank. Rank 0 passes them on. */
	SMEM_LEFT,
	SMEM_FAILED, /* its vendor library did, with the code in call.detail */
	SMEM_NONSENSE,
	SMEM_DIED, /* never sent, since the roster tells of it */
};

/* A control message of the roster. */
struct smem_message {
	uint32_t type, rank;
	struct smem_call call;
};

struct smem {
	struct transport transport;

	/* Constant once the join has succeeded, apart from the worker's use of the object. */
	int rank, ranks;
	int64_t timeout_ns; /* the join's */
	struct shmbell_vendor *vendor;
	struct smem_object object;
	uint64_t memory_bytes, common_bytes;
	size_t piece_bytes;
	char *mine, *all;
	pthread_t worker;
	struct service service;
	int pids[MAX_RANKS]; /* in our namespace, or 0 */
	char address[sizeof(((struct endpoint *)0)->address)];

	/* Under the endpoint's lock. */
	bool unannounced; /* the latest post's result has raised no event yet */
	bool context_taken; /* by a thread that sets it */

	/* Guards the rest. It is taken after the endpoint's, and never held during a vendor call. */
	pthread_mutex_t lock;
	struct wakeup wakeup; /* counts changes; all threads sleep on it */
	struct roster roster;
	bool started;
	int unlinked; /* why the roster is of no more use, or 0 */

	/* The worker's jobs. While one is posted, its other fields are the worker's. */
	struct smem_job {
		bool posted, last;
		struct smem_call call;
		size_t bytes;
	} step, regroup, context;
	int result; /* of the latest step or regroup, as smem_test() gives it */
	bool in_library; /* the worker is, for a step */
	int context_error;
	char context_why[SENTENCE_BYTES];
	char context_data[SMEM_MAX_PIECE];

	/* Our vote. */
	bool voting;
	int64_t voted_at;
	int awaited; /* as far as rank 0 has said, or -1 */
	struct smem_message verdict;

	/* Rank 0's count. */
	struct rankset voted;
	struct smem_message votes[MAX_RANKS];
	int told[MAX_RANKS]; /* the rank that each voter knows to be awaited, or -1 */
	int64_t tell_at;

	/* The first fault, after which no collective works. Its type is 0 if there is none. */
	struct smem_message fault;
	int own_error; /* if it is ours */
	char own_why[SENTENCE_BYTES];
	uint8_t ends[MAX_RANKS]; /* 0, SHMBELL_HOLDER_LEFT or SHMBELL_HOLDER_DIED */

	bool leaving, destroyed, finished;
	bool abandoned; /* the worker frees all this */
};

/* Needs the lock, and drops it until the next event. */
static inline void smem_sleep(struct smem *s, int64_t deadline)
{
	uint32_t seen = load_once(&s->wakeup.count);

	pthread_mutex_unlock(&s->lock);
	futex_sleep(&s->wakeup.count, seen, deadline);
	pthread_mutex_lock(&s->lock);
}

/* Needs the lock. News is an event that the descriptor shows too. */
static inline void smem_news(struct smem *s)
{
	wakeup_signal(&s->wakeup);
	futex_count(&s->wakeup.count);
}

static inline bool smem_calls_agree(const struct smem_call *a, const struct smem_call *b)
{
	return a->kind == b->kind && a->detail == b->detail && a->bytes == b->bytes;
}

/* meet.c. Wait until all ranks have come. Whatever it gives, smem_unlink() undoes it. */
int smem_meet(struct smem *s, const struct socket_address *where, struct join_request *request);

/* link.c. Linking and unlinking must not have the lock, and the rest need it. */
extern const struct roster_ops smem_roster_ops;
int smem_link(struct smem *s);
void smem_unlink(struct smem *s);
void smem_serve(struct smem *s);
/* From any rank to rank 0, and from rank 0 to any. Rank 0 is one of those. */
void smem_submit(struct smem *s, const struct smem_message *message);
void smem_answer(struct smem *s, int to, const struct smem_message *message);
/* How many ranks besides 0 have a connection. */
int smem_connected(const struct smem *s);
void smem_record_fault(struct smem *s, const struct smem_message *fault);

/* tally.c, for rank 0 and under the lock. The first gives whether @vote may come now. */
bool smem_tally(struct smem *s, const struct smem_message *vote);
void smem_tell_awaited(struct smem *s);

/* worker.c */
extern struct vendor_user smem_user;
void *smem_work(void *argument);

/* ops.c */
extern const struct transport_ops smem_ops;
void smem_free(struct smem *s);

#endif
