/* SPDX-License-Identifier: MIT */
/* A rank under torture: it does things at random, and checks all that it sees. */
#ifndef SELFTESTS_TORTURE_WORKER_H
#define SELFTESTS_TORTURE_WORKER_H

#include <shmbell/request.h>

#include "../../lib/support/check.h"
#include "../../lib/support/traffic.h"
#include "inside.h"
#include "ledger.h"

#define LONGEST (300 * KIB)
#define HELD_FRAMES 2

/* A message's or a frame's tag. Its length and its contents follow from that. */
union label {
	uint64_t tag;
	struct {
		uint64_t stream : 2, number : 16;
		uint64_t
			order : 16; /* among all messages to that life, or all frames of the lender */
		uint64_t from : 15, to : 15; /* the low bits of the generations */
	};
};

#define FOR_ALL STREAMS /* in a label's stream */
#define LOW_BITS(generation) ((generation)&0x7fff)

/* What a worker has had from one life. */
struct account {
	uint32_t got[STREAMS];
	uint16_t message_order, frame_order; /* the latest */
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

	uint16_t frame_order;
	struct {
		const void *data;
		union label label;
	} held[HELD_FRAMES];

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

/* loans.c */
void subscribe(struct worker *w);
void publish(struct worker *w);
void take_frame(struct worker *w);
void drain_frames(struct worker *w);
void borrow_all(struct worker *w);

/* collectives.c */
void collective(struct worker *w);

#endif /* SELFTESTS_TORTURE_WORKER_H */
