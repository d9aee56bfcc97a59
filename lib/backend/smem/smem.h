/* SPDX-License-Identifier: MIT */
/*
 * A group on libmf_smem.so.
 *
 * That library's calls cannot be interrupted or resumed, may ignore their timeout, and hang if the
 * ranks disagree or if one tears down while another is still inside. So a worker thread makes them,
 * in buffers of its own, while the caller waits with a deadline. And the ranks vote through a hub
 * in rank 0's process: before a call, that all are at the same one, and after it, that all have
 * come out. A link thread listens to the hub, since the worker may be stuck.
 */
#ifndef BACKEND_SMEM_SMEM_H
#define BACKEND_SMEM_SMEM_H

#include "backend/backend.h"
#include "backend/smem/note.h"
#include "backend/smem/object.h"
#include "base/clock.h"
#include "base/error.h"

/* A job's other fields are the worker's while it is posted, and else the caller's. */
enum job_state {
	JOB_IDLE,
	JOB_POSTED,
	JOB_DONE,
};

/* One piece of a collective. The first step of all is the join's. */
struct smem_step {
	enum job_state state;
	enum collective_kind kind;
	uint32_t detail;
	size_t total, bytes; /* of one rank's part, and of this piece of it */
	bool last;
	int error; /* -EINVAL if the ranks disagree, or else -EIO for the group's fault */
	struct smem_note odd; /* a vote that disagrees */
	char *mine, *all;
};

struct smem_member {
	int pid; /* in our namespace, or 0 */
	uint32_t state; /* SHMBELL_HOLDER_* */
};

struct smem {
	struct activity activity; /* first, since it has the strictest alignment */
	struct shmbell_group group;

	/* Constant once the join has succeeded, apart from the worker's use of the object. */
	struct shmbell_vendor *vendor;
	struct smem_object object;
	uint64_t memory_bytes, common_bytes;
	size_t piece_bytes;
	struct smem_wire wire; /* the link reads it; others send under the lock */
	pthread_t worker;
	bool linked;
	int poll_fd;

	/* Under the group's lock. */
	struct collective entered;
	size_t offset; /* how much of it is done */
	bool running, disagreed;
	uint32_t armed_events, armed_interrupts;

	/* Guards the rest. It is taken after the group's, and never held during a vendor call. */
	pthread_mutex_t lock;
	uint32_t events; /* counts changes; all threads sleep on it */
	struct smem_step step;
	enum job_state regroup;
	bool regrouped; /* or else it failed */
	struct {
		enum job_state state;
		bool taken;
		uint32_t bytes;
		int error;
		char *data;
		char why[SENTENCE_BYTES];
	} context;
	bool announced; /* arm has reported the job that is done */
	bool armed;
	bool in_library; /* the worker is, for a step */

	bool voting;
	int64_t voted_at;
	int awaited; /* as far as the hub has said, or -1 */
	struct smem_note verdict;

	/* The first fault, after which no collective works. Its kind is 0 if there is none. */
	struct smem_note fault;
	int own_error; /* if it is our vendor library's */
	char own_why[SENTENCE_BYTES];
	struct smem_member members[MAX_RANKS];

	bool unlinked; /* the hub has gone, and the link thread is done */
	bool outlived; /* others were connected when rank 0, which we are, left */
	bool leaving, destroyed, finished;
	bool abandoned; /* the worker frees all this */
};

static inline struct smem *to_smem(struct shmbell_group *group)
{
	return container_of(group, struct smem, group);
}

/* meet.c */
int smem_meet(struct smem *s, union smem_endpoint *where, const struct shmbell_config *config,
	      uint64_t job, int64_t deadline);

/* link.c. Stopping undoes the meeting too. A fault is recorded under the lock. */
int smem_link_start(struct smem *s);
void smem_link_leave(struct smem *s);
void smem_link_stop(struct smem *s);
void smem_record_fault(struct smem *s, const struct smem_note *fault);

/* worker.c */
void *smem_work(void *argument);

/* collective.c */
int smem_collective(struct shmbell_group *group, const struct collective *call, int64_t timeout_ns);

/* wait.c. Call this after a change, with or without the lock. Async-signal-safe. */
void smem_changed(struct smem *s);

/* These two need the lock. News is a change that the descriptor shows too. */
void smem_news(struct smem *s);
void smem_sleep(struct smem *s, int64_t deadline);

/* 0 for a timeout of 0. */
static inline int64_t smem_deadline(int64_t timeout_ns)
{
	return timeout_ns ? clock_deadline(clock_now(), timeout_ns) : 0;
}

/*
 * The others take the lock, and need the group's. Waiting drops that until @ready(), which runs
 * under both. It gives 0, or -EAGAIN, -ETIMEDOUT or -ECANCELED unworded.
 */
void smem_post(struct smem *s, enum job_state *state);
int smem_wait(struct smem *s, bool (*ready)(struct smem *s), int64_t deadline);
struct text smem_awaited(struct smem *s);

/* What to wait for after posting a step, and then its error. */
bool smem_step_over(struct smem *s);
int smem_step_collect(struct smem *s);

/* Word the fault without naming the call, and give its error; 0 if there is none. */
int smem_word_fault(struct smem *s);

/* group.c */
extern const struct backend_ops smem_ops;
void smem_free(struct smem *s);

#endif
