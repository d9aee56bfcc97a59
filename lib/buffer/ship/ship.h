/* SPDX-License-Identifier: MIT */
/*
 * Frames between machines. Unlike in the rest of lib/buffer, ranks are the endpoint's here.
 *
 *   publisher --- consignment ---> receiver --- handover ---> taker, taker ...
 *       ^             network     (its pool)     a share        |
 *       '------------------------- state -----------------------'
 *
 * A publisher sends a frame once to each machine, to one of the takers there. That *receiver* puts it
 * in its pool and shares it with the others, each of which keeps a queue of its own for the publisher.
 * Each taker tells the publisher what has landed and what it has taken.
 *
 * A frame is *owed* to a taker that holds up its publishers. The publisher keeps it until it has landed
 * there, and sends it again if the receiver ends. One for a taker that drops frames is sent at most once.
 *
 * Publishers and subscribers find each other through the lowest rank that is held, the *registrar*.
 *
 * All of it travels as PACKET_COLLECTIVE, which any pass delivers, whatever is in the store. The
 * endpoint's lock guards everything.
 */
#ifndef BUFFER_SHIP_SHIP_H
#define BUFFER_SHIP_SHIP_H

#include "buffer/loan.h"

struct shipping {
	struct loans *loans;
	struct endpoint *ep;
	struct handler handler;
	struct list all; /* this and the next are of struct party */
	struct list due; /* those for which something may have to be sent */
	bool spread; /* some holder has been on another machine */
	bool awaited; /* a call waits for an answer, which is therefore an event */

	/* See registry.c. */
	shmbell_peer registrar;
	uint32_t enrolment, answered; /* serial numbers */
	bool summoned; /* we have taken over as the registrar */
	struct rankset unenrolled; /* ranks that have yet to answer that */
	bool publishes; /* to all */
	bool introduced; /* and a registrar has said who subscribes */

	/* As a publisher. */
	struct list subscribers; /* in their order, unless @unsorted */
	bool unsorted;
	struct list consignments; /* the oldest first */

	/* As a taker. */
	uint32_t word; /* subscription 0's, as publishers elsewhere are to see it */
	struct list ready; /* parties that may have a frame or an end for us, in turn */
	bool first; /* these come before this machine's publishers in the next take */

	struct party *parties[]; /* by rank; NULL until we have dealt with it */
};

/* Whether a publish to all has to do more than reach this machine's subscribers. NULL is fine. */
static inline bool ship_concerned(const struct shipping *ship)
{
	return ship && (!ship->publishes || (ship->spread && !ship->introduced) ||
			!list_empty(&ship->subscribers));
}

/* party.c. Starting sets the error text. Destroying leaves our references to end with our rank. */
int ship_start(struct loans *loans);
void ship_destroy(struct shipping *ship);
/* Send what is due and has room. */
void ship_flush(struct shipping *ship);

/* registry.c. Subscription 0 has begun or ended. Waits for the publishers to have heard, within reason. */
void ship_subscribe(struct shipping *ship);

/*
 * consign.c. @to is one generation that is held elsewhere, or SHMBELL_ALL_RANKS. Checking gives how many
 * takers there are; or -EINPROGRESS, and a rank in the way. Loading needs as many free references, and
 * sends nothing yet. Both set the text for other errors.
 */
int consign_check(struct shipping *ship, shmbell_peer to, int *awaited);
int consign_load(struct shipping *ship, shmbell_peer to, const struct holding *hold,
		 const struct source *source);
/* Whether nobody is owed it. One that is half sent counts only with @begun_too. */
bool consign_droppable(const struct consignment *load, bool begun_too);
void consign_drop(struct shipping *ship, struct consignment *load);
/* Before a leave: wait for our frames to land, for as long as they keep doing so. */
void consign_drain(struct shipping *ship);

/*
 * dock.c. Take as inlet_take() does, from one rank or any. An end that is due from @from is one that
 * its frames or our subscription call for, or that of the generation @ended, unless that is 0.
 */
int dock_take(struct shipping *ship, int from, shmbell_peer ended, struct shmbell_frame *frame);
/* Whether a take from @from, which may be SHMBELL_ANY_RANK, would find something. */
bool dock_ready(struct shipping *ship, int from);
/* Our side of @rank's frames, or NULL. */
struct inlet *dock_inlet(const struct shipping *ship, int rank);

#endif
