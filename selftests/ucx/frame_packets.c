// SPDX-License-Identifier: MIT
/* A rank that says nonsense about frames. Ranks 0 and 1 are one machine, and 2 and 3 another. */
#include "buffer/ship/party.h"
#include "group/group.h"

#include "support/frame.h"

#include <shmbell/loan.h>

__attribute__((constructor)) static void choose_machines(void)
{
	setenv("SHMBELL_MACHINE_RANKS", "2", 1);
}

static void tell(struct shmbell_group *g, int to, struct ship_header header, void *data,
		 size_t bytes)
{
	struct shipping *ship = g->ep->loans->ship;
	shmbell_peer peer = info_of(g, to).peer;
	struct iovec iov = { data, bytes };
	bool sent;

	EVENTUALLY((endpoint_lock(g->ep),
		    sent = party_emit(ship, party_get(ship, peer), &header, &iov, bytes),
		    endpoint_unlock(g->ep), sent));
}

/* Rank @from sends this to rank 0, which must break with it and have no frame. */
static void is_refused(int from, struct ship_header header, void *data, size_t bytes)
{
	struct shmbell_group *g = JOIN(0, 4), *liar = JOIN(from, 4);
	const void *frame;

	tell(liar, 0, header, data, bytes);
	GIVES(-EPROTO, recv_nothing(g, SHMBELL_ANY_RANK, PATIENCE));
	GIVES(-EAGAIN, shmbell_take(g, SHMBELL_ANY_RANK, &frame, NULL, NULL, 0));
}

#define HEADER(...) ((struct ship_header){ __VA_ARGS__ })

CASE(a_packet_of_no_known_type, LOANS)
{
	is_refused(2, HEADER(.type = 99), NULL, 0);
}

CASE(a_piece_of_no_frame, LOANS)
{
	is_refused(2, HEADER(.type = SHIP_PIECE), "piece", 5);
}

CASE(more_data_than_the_frame_has, LOANS)
{
	is_refused(2, HEADER(.type = SHIP_BEGIN, .bytes = 4), "piece", 5);
}

CASE(a_frame_beyond_the_limit, LOANS)
{
	is_refused(2, HEADER(.type = SHIP_BEGIN, .bytes = SHMBELL_POOL_LIMIT + 1), NULL, 0);
}

CASE(more_stops_than_the_packet_has, LOANS)
{
	struct stop stop = { .taker = peer_make(0, 1), .number = 1 };

	is_refused(2, HEADER(.type = SHIP_BEGIN, .stops = 2), &stop, sizeof(stop));
}

CASE(a_taker_outside_the_group, LOANS)
{
	struct stop stop = { .taker = peer_make(4, 1), .number = 1 };

	is_refused(2, HEADER(.type = SHIP_BEGIN, .stops = 1), &stop, sizeof(stop));
}

CASE(a_listed_rank_outside_the_group, LOANS)
{
	struct listed listed = { .peer = peer_make(4, 1) };

	is_refused(2, HEADER(.type = SHIP_LIST), &listed, sizeof(listed));
}

CASE(the_landing_of_a_frame_that_was_never_sent, LOANS)
{
	is_refused(2, HEADER(.type = SHIP_STATE, .landed = 1), NULL, 0);
}

CASE(a_share_that_lies_in_no_bank, LOANS)
{
	struct handover handover = { .publisher = peer_make(2, 1),
				     .stop.number = 1,
				     .share.link = ref_link(1, 1, 0) };

	is_refused(1, HEADER(.type = SHIP_HANDOVER), &handover, sizeof(handover));
}
