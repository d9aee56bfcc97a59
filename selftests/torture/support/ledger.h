/* SPDX-License-Identifier: MIT */
/*
 * What really happened in a round, kept beside the region in memory that all its processes share.
 * Each rank checks what the library tells it against this. A fact is written before the call that
 * makes it true, or after the call that has, so that a kill leaves it right to within one.
 */
#ifndef SELFTESTS_TORTURE_LEDGER_H
#define SELFTESTS_TORTURE_LEDGER_H

#include <stdatomic.h>
#include <stdbool.h>

#include <shmbell/info.h>

#define MOST_RANKS 20
#define MOST_JOBS 65536 /* in a round; after that, none is dispatched */
#define LIVES 128 /* a round has fewer processes than this */

/* What passes from one life to another. Each is numbered without gaps. */
enum stream {
	BLOCKING,
	REQUESTED,
	FRAMES,
	STREAMS
};

/* One generation of a rank. Only its own process writes it. */
struct life {
	_Atomic int serial; /* of its process; 0 until it has joined */
	_Atomic bool leaving;
	_Atomic bool taking; /* it may have a job that it has yet to write down */
	_Atomic uint64_t
		entered; /* era << 32 | the number of the latest collective that it began */
	struct {
		_Atomic uint32_t generation; /* the counts are for this one of that rank */
		_Atomic uint32_t sent[STREAMS]; /* with success */
		_Atomic uint32_t rings; /* begun */
	} to[MOST_RANKS];
};

struct job {
	struct life *_Atomic publisher, *_Atomic worker; /* the latest */
	_Atomic int policy;
	_Atomic bool dispatched, refused;
	_Atomic bool finishing, finished; /* by a release, or by being published onward */
	_Atomic bool reported;
};

/* Every rank does a phase's part and counts itself in @finished, and then the next begins. */
enum phase {
	WORKING,
	GATHERING, /* nobody is killed any more; collectives must work again */
	QUIETING, /* nothing new is sent */
	DRAINING, /* all that was sent must arrive */
	REPAYING, /* every buffer must be back */
	SWEEPING, /* the pools must have no memory */
	LEAVING,
};

struct totals {
	_Atomic uint64_t kills, stops, leaves, actions, messages, frames, collectives, audits;
	_Atomic uint64_t relays, jobs, retries, reports, wraps;
};

struct ledger {
	struct shmbell_config config; /* but for the rank and its pool */
	uint64_t seed;
	bool wrapping; /* counters start just short of their wrap */
	bool lockstep; /* one rank acts at a time, and never waits */
	uint32_t first[MOST_RANKS]; /* generation */

	_Atomic int phase, finished;
	_Atomic int joined[MOST_RANKS]; /* the serial of the latest process that has */
	_Atomic int dismissed[MOST_RANKS]; /* the serial of one that is to leave */
	_Atomic bool doomed[LIVES]; /* by serial: may be killed from now on */
	struct life life[MOST_RANKS][LIVES]; /* by rank, and generation modulo LIVES */
	_Atomic uint32_t jobs;
	struct job job[MOST_JOBS];
};

extern struct ledger *ledger;
extern struct totals *totals; /* of all rounds */

static inline struct life *life_of(int rank, uint32_t generation)
{
	return &ledger->life[rank][generation % LIVES];
}

#endif /* SELFTESTS_TORTURE_LEDGER_H */
