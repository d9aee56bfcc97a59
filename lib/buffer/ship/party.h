/* SPDX-License-Identifier: MIT */
/* What two ranks say to each other about frames, and what each keeps of that. */
#ifndef BUFFER_SHIP_PARTY_H
#define BUFFER_SHIP_PARTY_H

#include "buffer/share.h"
#include "buffer/ship/ship.h"

#define CONTEXT_FRAMES 0xfe /* no group has this id */

enum ship_type {
	SHIP_ENROL, /* to the registrar */
	SHIP_LIST, /* its answer. The data is an array of struct listed */
	SHIP_STATE, /* between a publisher and a taker, in both directions */
	SHIP_BEGIN, /* to a receiver. The data is an array of struct stop, and a short frame */
	SHIP_PIECE, /* the next part of a longer one */
	SHIP_HANDOVER, /* to a taker. The data is a struct handover */
	SHIP_SUMMONS, /* from a new registrar: enrol, be it as neither kind */
};

/* All counts wrap. */
struct ship_header {
	uint8_t type;
	uint8_t publishes; /* ENROL, STATE: its sender does, to all */
	uint16_t stops; /* BEGIN */
	uint32_t word; /* ENROL, STATE: its sender's subscription */
	uint32_t serial; /* ENROL, and the LIST that answers it */

	/* STATE. */
	uint32_t heard; /* the addressee's subscription, as its sender knows it */
	uint32_t arrived; /* the number of the latest frame in its queue */
	uint32_t landed, passed; /* the owed frames that have entered its queue, and left it */
	uint32_t credit; /* the cost of the packets that it has had as a receiver */

	/* BEGIN. */
	uint64_t tag, bytes;
};

_Static_assert(sizeof(struct ship_header) == COLLECTIVE_HEADER_BYTES, "it has no padding");

struct listed {
	shmbell_peer peer;
	uint32_t word, publishes;
};

#define STOP_OWED 1 /* beside FRAME_FOR_ALL */

/* A frame's place among all that its publisher has for one taker. */
struct stop {
	shmbell_peer taker;
	uint32_t number; /* from 1 on */
	uint32_t owed_before; /* it may enter the queue once that many have landed */
	uint32_t subscription, for_all, for_one; /* as in struct shm_frame */
	uint32_t flags;
};

struct handover {
	shmbell_peer publisher;
	struct stop stop;
	uint64_t tag, bytes;
	struct share share; /* with link 0, the receiver had no memory for the frame */
};

/* One generation of a rank. A successor begins afresh, but for the last part. */
struct party {
	shmbell_peer peer;
	bool ended;
	bool state_due;
	bool told; /* it has had a state, and so must hear of each change of our subscription */

	/* If we are its registrar. */
	struct listed enrolled;
	uint32_t enrolment;
	bool list_due, summons_due;
	bool enrolment_due; /* we owe it ours */

	/* As a taker of our frames. */
	uint32_t word;
	uint64_t order; /* among the subscribers: by machine, and then by rank */
	struct stop next;
	uint32_t sent, arrived; /* numbers of frames */
	uint32_t their_passed;
	uint32_t unsent; /* frames that it is not owed, and that have yet to set out */

	/* As a receiver of them. */
	uint32_t spent, credited;

	/* As a publisher whose frames we receive, and take. */
	bool publishes; /* to all, so it has to hear of our subscription */
	bool published; /* or it has to us alone */
	bool closed; /* its end has been reported, so nothing may follow */
	struct landing *landing; /* the frame that is coming in, or NULL */
	uint32_t credit, heard, latest, landed, passed;

	struct {
		struct list node, due, subscriber, ready; /* in the lists of struct shipping */
		struct list stops; /* our frames that it is owed, or that have yet to set out */
		struct list hauls; /* consignments that it is to receive, and has not had whole */
		struct list handovers; /* of the frames that we have received for it */
		struct list early, queue; /* its frames for us */
		uint32_t queued;
		shmbell_peer counted; /* the generation that the inlet's counts are about */
		struct inlet inlet;
	} rank;
};

/* What a packet takes of a receiver's window. The least keeps their number down. */
static inline uint32_t ship_cost(size_t bytes)
{
	return (uint32_t)max_u64(bytes, 16 * KIB);
}

/* Whether the endpoint has heard of it, and not yet of its end. */
static inline bool party_held(const struct shipping *ship, const struct party *party)
{
	return !party->ended &&
	       endpoint_holder(ship->ep, peer_rank(party->peer)) ==
		       holder_word(peer_generation(party->peer), SHMBELL_HOLDER_HELD);
}

/* party.c. NULL for a generation that has a successor, or without memory, which breaks the rank. */
struct party *party_get(struct shipping *ship, shmbell_peer peer);
/* Have a pass send what there is for it. */
void party_stir(struct shipping *ship, struct party *party);
void party_send_state(struct shipping *ship, struct party *party);
/* It says that it has the subscription @word, and perhaps that it @publishes to all. */
void party_learn(struct shipping *ship, struct party *party, uint32_t word, bool publishes);
/* Only to one that is held; to ourselves, from one piece. Whether it has gone. */
bool party_emit(struct shipping *ship, struct party *party, const struct ship_header *header,
		const struct iovec *iov, size_t bytes);
void party_lacks_memory(struct shipping *ship, shmbell_peer peer);
/* Something has come that a call may be waiting for. */
void ship_answered(struct shipping *ship);

/*
 * The other files' parts for a party. Delivering gives false for nonsense, and flushing if it has to be
 * tried again in the next pass.
 */

/* registry.c */
void registry_enrol(struct shipping *ship);
void registry_changed(struct shipping *ship, int rank);
bool registry_deliver(struct shipping *ship, struct party *party, const struct ship_header *header,
		      const struct packet *packet);
bool registry_flush(struct shipping *ship, struct party *party);

/* consign.c */
bool consign_deliver(struct shipping *ship, struct party *party, const struct ship_header *state);
bool consign_flush(struct shipping *ship, struct party *party);
void consign_end(struct shipping *ship, struct party *party);

/* landing.c */
bool landing_deliver(struct shipping *ship, struct party *party, const struct ship_header *header,
		     const struct packet *packet);
bool landing_flush(struct shipping *ship, struct party *party);
void landing_end(struct shipping *ship, struct party *party);
void landing_destroy(struct party *party);

/* dock.c. Clearing gives up the frames that wait for earlier ones. */
bool dock_deliver(struct shipping *ship, const struct party *receiver, const struct packet *packet);
void dock_resubscribed(struct shipping *ship, struct party *party);
void dock_changed(struct shipping *ship, struct party *party);
void dock_end(struct shipping *ship, struct party *party);
void dock_clear(struct shipping *ship, struct party *party);

#endif
