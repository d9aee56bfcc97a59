/* SPDX-License-Identifier: MIT */
/*
 * What the core and a transport hand each other. Each transport has its own encoding for these.
 *
 * A message travels in one of four ways:
 *
 *   eager        EAGER
 *   unasked      FIRST, FRAGMENT...               the fragments have id 0
 *   rendezvous   RTS, (CTS back,) FRAGMENT...     until the last one, a CANCEL can take it back
 *   direct       RTS with an offer                both sides copy; see msg/direct.h
 *
 * A rank sends another at most one unasked and one rendezvous message's fragments at a time.
 */
#ifndef TRANSPORT_PACKET_H
#define TRANSPORT_PACKET_H

#include <string.h>
#include <sys/uio.h>

#include "transport/peer.h"

#define EAGER_LEAST KIB /* a message this long is always eager, and needs only credit */

/* What a collective's packet carries: a header that means nothing to a transport, and data. */
#define COLLECTIVE_HEADER_BYTES 48
#define COLLECTIVE_DATA_BYTES (512 * KIB) /* at most */

enum packet_kind {
	/*
	 * Never emitted. A transport delivers it before a generation's first message. @id is the
	 * holder word of the rank's latest death before that generation, or 0.
	 */
	PACKET_HELLO,

	/* These three keep their order, and wait at the transport while the store is full. */
	PACKET_EAGER, /* @tag, and all the data */
	PACKET_FIRST, /* @tag, @total, and as much data as the transport likes, if any */
	PACKET_RTS, /* @tag, @total, @id, @blocking; @header is NULL or a struct rts_offer */

	/* These two follow their FIRST or RTS, and may overtake other messages. */
	PACKET_FRAGMENT, /* @id, and data */
	PACKET_CANCEL, /* @id; 0 for an unasked message */

	/* These two may overtake a message. None overtakes them, since a team's leave is one. */
	PACKET_CTS, /* @id */
	PACKET_COLLECTIVE, /* @header, and data. It must still arrive if its sender leaves next */
};

/*
 * The descriptors that go with a message. A transport hands them over with its last packet, so a send
 * that fails leaves none behind.
 */
struct descriptors {
	uint64_t key; /* the transport's name for them; it sets that with the first packet */
	unsigned int count;
	unsigned int room; /* of a receive */
	bool taken; /* a receive has got them */
	int *fds; /* NULL when delivered: see transport_ops.claim_fds */
};

/* Part of a buffer that one peer may map. It means nothing to a transport. */
struct shared_range {
	uint64_t key; /* never 0 */
	uint64_t offset;
};

/* Only for a transport that has direct_words(). */
struct rts_offer {
	struct shared_range source;
	uint32_t known; /* the id of the latest direct copy that the sender knows to be complete */
	uint32_t whole; /* not 0: it had better copy all, since it writes past the cache */
};

/* What a receiver and a sender share for one direct copy at a time. */
struct direct_words {
	uint64_t state;
	struct shared_range target;
};

/* Whether a message can go without fragments: see transport_ops.release. */
enum in_place {
	IN_PLACE_NEVER,
	IN_PLACE_POSSIBLE,
	IN_PLACE_WANTED, /* its buffer is borrowed or registered */
};

struct packet {
	enum packet_kind kind;
	uint8_t context; /* of an EAGER, FIRST, RTS or COLLECTIVE */
	bool blocking; /* its sender sends nothing else until this message has gone */
	bool at_once; /* emit this FIRST only if all its fragments can follow now */
	uint8_t in_place; /* of a FIRST, RTS or CTS */
	uint32_t id;
	shmbell_peer peer; /* one generation: the receiver's when emitted, else the sender's */
	uint64_t tag;
	uint64_t total; /* the message's length; set in all that is emitted of it, and in its CTS */
	const void *header;
	const void *data; /* when delivered. In a CTS that is emitted, see transport_ops.recall */
	size_t bytes; /* of the data; when emitted, of all that is left to send */
	uint64_t cookie; /* a transport may set it when it emits an RTS; see transport_ops.revoke */
	struct descriptors *descriptors; /* or NULL; in all that is emitted of a message */
};

/* Data that is being sent, from one or more pieces. */
struct payload {
	const struct iovec *iov; /* the piece to send next */
	size_t offset; /* within that piece */
	size_t sent;
};

/* Copy the next @bytes, with mempcpy() or its like. */
void payload_gather(struct payload *payload, void *to, size_t bytes,
		    void *(*copy)(void *to, const void *from, size_t bytes));

static inline void payload_copy(struct payload *payload, void *to, size_t bytes)
{
	payload_gather(payload, to, bytes, mempcpy);
}

/* The next @bytes in one place: where they are, or else gathered in @scratch. */
const void *payload_take(struct payload *payload, void *scratch, size_t bytes);

#endif
