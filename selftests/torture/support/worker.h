/* SPDX-License-Identifier: MIT */
/* A rank under torture: it does things at random, and checks all that it sees. */
#ifndef SELFTESTS_TORTURE_WORKER_H
#define SELFTESTS_TORTURE_WORKER_H

#include <shmbell/frame.h>
#include <shmbell/request.h>

#include "../../lib/support/check.h"
#include "../../lib/support/traffic.h"
#include "inside.h"
#include "ledger.h"

#define LONGEST (300 * KIB)
#define HELD_FRAMES 4

/* A message's tag. Its length and its contents follow from that. */
union label {
	uint64_t tag;
	struct {
		uint64_t stream : 2, number : 16;
		uint64_t order : 16; /* among all messages to that life */
		uint64_t from : 15, to : 15; /* the low bits of the generations */
	};
};

#define LOW_BITS(generation) ((generation)&0x7fff)

#define TOPICS 4
#define NUMBER_BITS 13
#define CONTENT_BITS 18

/* A frame's tag. Its length and its contents follow from @content, which a job's tag has too. */
union frame_label {
	uint64_t tag;
	struct {
		uint64_t topic : 2, for_all : 1;
		uint64_t number : NUMBER_BITS; /* in its topic, or among those for that life */
		uint64_t order : 16; /* among all frames of the publisher */
		uint64_t from : 7, to : 7; /* the low bits of the generations */
		uint64_t content : CONTENT_BITS;
	};
};

#define RETAINED ((union frame_label){ .topic = 1 }) /* the topics with this bit may be */

struct latest {
	bool begun;
	union frame_label label;
};

struct held {
	struct shmbell_frame frame; /* its data is NULL if there is none */
	struct job *job; /* if we are its worker */
	bool spoilt; /* a lost job that its worker may have written to */
};

/* What a worker has had from one life. */
struct account {
	uint32_t got[STREAMS];
	uint16_t message_order; /* the latest */
	struct latest unretained, for_all, of_topic; /* the first two in subscription 0 */
	bool closed;
};

struct worker {
	struct shmbell_group *g;
	int rank, ranks;
	uint32_t generation;
	struct life *life;
	uint64_t random;
	bool picky; /* receives one stream at a time, so the store fills */
	bool drops; /* subscribes with SHMBELL_DROP_OLDEST */

	struct {
		uint16_t order;
		struct shmbell_request *request;
		uint32_t request_generation;
		char *buffer;
		uint32_t unaudited; /* the rank's first generation whose account is open */
		struct account account[LIVES];
	} with[MOST_RANKS];
	struct shmbell_request *receiving;
	char *inbox, *outbox;
	uint32_t rings_seen[MOST_RANKS];

	uint64_t loan_bytes;
	uint16_t frame_order;
	uint32_t published[TOPICS];
	struct {
		int subscription;
		uint32_t topic;
		bool drops;
	} topic;
	int serving; /* the subscription */
	uint64_t served_kind, served_mask;
	struct held held[HELD_FRAMES];

	enum {
		UNAGREED,
		NAMING,
		COUNTING
	} era_state;
	uint32_t era, collectives; /* finished in this era */
	uint32_t member[MOST_RANKS]; /* generations */
	uint64_t nonce;
	uint64_t *mine, *all;
};

static inline struct account *account_of(struct worker *w, shmbell_peer peer)
{
	return &w->with[(uint32_t)peer].account[generation_of(peer) % LIVES];
}

/* worker.c. In lockstep, @turns gives a byte for each action, and gets one back. */
void worker_run(const char *at, int rank, int serial, int turns);
uint32_t below(struct worker *w, uint32_t limit);
int64_t some_timeout(struct worker *w);
size_t length_of(union label label, size_t longest);
/* A random rank's holder, or -1. Restarts the ledger's counts if that is a new one. */
shmbell_peer some_peer(struct worker *w);
/* How much of @stream the life @peer has sent to ours with success. */
uint32_t sent_to_us(struct worker *w, shmbell_peer peer, enum stream stream);
/* @result must be 0, a timeout or an end; or @also. Gives whether it is 0. */
#define SUCCEEDS(result, also) succeeds(HERE, result, also)
bool succeeds(const char *where, int result, int also);
void check_end(int rank, uint32_t generation, int result);

/* messages.c */
void send_blocking(struct worker *w);
void send_requested(struct worker *w);
void receive(struct worker *w);
void audit_ends(struct worker *w);
void stop_sending(struct worker *w);
void drain_messages(struct worker *w);

/* bells.c */
void ring(struct worker *w);
void answer(struct worker *w);
void drain_bells(struct worker *w);

/* held.c */
void lend(struct worker *w);
void pass_on(struct worker *w);
void take_frame(struct worker *w);
void drain_frames(struct worker *w);
void empty_pool(struct worker *w);

/* loans.c. Publishing gives whether the buffer is no longer ours, and so does dispatching. */
void subscribe(struct worker *w);
void choose_topic(struct worker *w);
void retain(struct worker *w);
bool publish(struct worker *w, void *data, size_t bytes, uint32_t content);
void check_frame(struct worker *w, const struct shmbell_frame *frame);
void audit_frames(struct worker *w);

/* jobs.c. With @mask 1 it serves one kind of job, and with 0 both. A @job may be NULL. */
void serve(struct worker *w, uint64_t mask);
bool dispatch(struct worker *w, void *data, size_t bytes, uint32_t content);
void check_job(struct worker *w, struct held *held);
void check_lost_job(struct worker *w, struct held *held);
void job_finishing(struct job *job, bool finishing);
void job_finished(struct job *job);
void audit_jobs(void);

/* collectives.c */
void collective(struct worker *w);

#endif /* SELFTESTS_TORTURE_WORKER_H */
