/* SPDX-License-Identifier: MIT */
/* The ends that no receive has reported yet. */
#ifndef MSG_ENDS_H
#define MSG_ENDS_H

#include "transport/peer.h"
#include "base/list.h"
#include "base/rankset.h"

/* One end, or several with no message between them. */
struct end {
	struct list from;
	struct list death; /* among all ranks' deaths, if it is one */
	uint64_t order; /* compares with the orders of messages */
	shmbell_peer peer; /* the latest of them that died, else the latest */
	uint32_t last;
	bool died;
};

struct rank_ends {
	struct list ends;
	struct list overtaken; /* at most one death, which only a receive from any rank reports */
	shmbell_peer addressed; /* the generation of the latest send, until it is closed; or 0 */
	shmbell_peer untold; /* one whose end the caller must hear of before it sends on; or 0 */
	uint32_t open; /* the first generation whose messages may not all have arrived */
	uint32_t floor; /* the first generation whose end is announced */
	uint32_t uncalled; /* the first generation whose end no loop has called back */
	bool spoke; /* a message may have come since the latest end */
};

struct ends {
	struct list deaths;
	struct rankset uncalled; /* ranks that may have an end which no loop has called back */
	struct rank_ends *rank;
	int ranks;
};

/* False without memory. Destroy it even then. */
bool ends_init(struct ends *ends, int ranks);
void ends_destroy(struct ends *ends);

/* @word is the rank's holder at our own join, before which nothing is announced. */
void ends_begin(struct ends *ends, int rank, uint32_t word);

/* Close all generations up to @last, of which @death is the latest death. Fails without memory. */
bool ends_close(struct ends *ends, int rank, uint32_t last, uint32_t death, uint64_t order);

/* Announce no end of a generation before @floor. */
void ends_forget(struct ends *ends, int rank, uint32_t floor);

/* Drop @rank's leaves that come before @order. That counts as telling the caller of them. */
void ends_pass_over(struct ends *ends, int rank, uint64_t order);

/* A call has told the caller that the generation @peer ended. */
void ends_tell(struct ends *ends, shmbell_peer peer);

/* A send goes to the generation @to, so receives that name its rank pass over earlier ends. */
void ends_address(struct ends *ends, shmbell_peer to);

/* Whether a send has gone to a successor of the generation @peer. */
static inline bool ends_overtaken(const struct ends *ends, shmbell_peer peer)
{
	shmbell_peer addressed = ends->rank[peer_rank(peer)].addressed;

	return addressed && peer_after(addressed, peer);
}

/* The first end that a receive from @from would report. */
struct end *ends_find(struct ends *ends, shmbell_peer from);
void end_free(struct end *end);

#endif
