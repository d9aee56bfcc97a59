/* SPDX-License-Identifier: MIT */
/* What ranks send each other through UCX. The roster's PROTOCOL_VERSION covers it. */
#ifndef TRANSPORT_UCX_WIRE_H
#define TRANSPORT_UCX_WIRE_H

#include <string.h>

#include "base/macros.h"

/* The data of a rank's record in the roster. */
struct contact {
	uint64_t machine; /* as in struct remote */
	uint32_t nonce; /* random, so that packets meant for another process are not taken */
	uint32_t eager; /* the longest message that may start without a CTS */
	char address[]; /* of its worker */
};

/* The comments give the header's value. */
enum wire_kind {
	/* These six are the stream of messages, which takes credit and may wait in the inbox. */
	WIRE_EAGER, /* the tag. For context 0 */
	WIRE_FRAGMENT, /* the RTS's id, or 0 after a first fragment. Without data, it ends a put */
	WIRE_CANCEL, /* the same */
	WIRE_EAGER_IN_CONTEXT, /* the tag. This and the next three have an envelope */
	WIRE_FIRST, /* the tag */
	WIRE_RTS, /* the tag */

	WIRE_GET, /* the offset in the receiver's memory */
	WIRE_PUT, /* the same */
	WIRE_PUT_LAST, /* the same. It gets an answer without data */
	WIRE_ANSWER, /* none. The next part of what the oldest get, last put or atomic asked for */
	WIRE_CTS, /* the RTS's id. Any data is a wire_grant */
	WIRE_COLLECTIVE, /* the context. The collective's header follows ours */
	WIRE_HELLO, /* whether the sender has heard the receiver. Its number counts dials */
	WIRE_CREDIT, /* the longest message that may start << 32 | the cost of all consumed */
	WIRE_RING, /* the bells */
	WIRE_BYE, /* whether the link is broken, so that the sender may have dropped something */
	WIRE_FLUSH, /* as for a bye. From a process that exits */
	WIRE_CONFIRM, /* which of those two has arrived */
	WIRE_ATOMIC, /* the word's offset. The data is a wire_atomic, and the answer the old word */
	WIRE_INVITE, /* a ticket's token. The data is a sink's address and a seal, or none if it closed */
};

/* The kinds that carry what a call has reported as sent. */
#define WIRE_OF_CALLERS                                                                            \
	(1U << WIRE_EAGER | 1U << WIRE_EAGER_IN_CONTEXT | 1U << WIRE_FIRST | 1U << WIRE_FRAGMENT | \
	 1U << WIRE_RING | 1U << WIRE_COLLECTIVE)

/* A packet's header. With 8 bytes of data, it fits one cache line of UCX's shared-memory queue. */
struct wire {
	uint8_t kind;
	uint8_t from; /* the low bits of the sender's rank; see wire_stamp() for the others */
	uint16_t number; /* UCX promises no order */
	uint32_t stamp;
	uint64_t value;
};

#define STAMP_BITS 28

/* The high bits of the sender's rank, above the low ones of its generation plus the receiver's nonce. */
static inline uint32_t wire_stamp(int from, uint32_t generation, uint32_t nonce)
{
	return (uint32_t)from >> 8 << STAMP_BITS |
	       ((generation + nonce) & ((1U << STAMP_BITS) - 1));
}

static inline int wire_sender(const struct wire *wire)
{
	return (int)(wire->stamp >> STAMP_BITS << 8 | wire->from);
}

struct wire_envelope {
	struct wire wire;
	uint64_t bytes; /* of the whole message, or of the get */
	uint32_t id;
	uint8_t context, blocking;
	uint8_t in_place; /* of an RTS */
	uint8_t unused;
};

struct wire_atomic {
	uint64_t value, expected;
	uint32_t kind; /* enum atomic_kind */
	uint32_t unused;
};

/* Where a message is to be put. UCX's key follows, and then a seal. */
struct wire_grant {
	uint64_t address, bytes;
};

/* The header of the one active message that goes to a sink. */
struct wire_ticket {
	uint64_t token, rank;
};

#define PIECES 8 /* gets, atomics and last parts of puts that may await their answers */

static inline bool wire_in_stream(unsigned int kind)
{
	return kind <= WIRE_RTS;
}

static inline bool wire_has_envelope(unsigned int kind)
{
	return kind >= WIRE_EAGER_IN_CONTEXT && kind <= WIRE_GET;
}

/* @header need not be aligned. What its kind lacks of an envelope is zero. */
static ALWAYS_INLINE struct wire_envelope wire_decode(const void *header)
{
	struct wire_envelope envelope = { 0 };

	if (wire_has_envelope(*(const uint8_t *)header))
		memcpy(&envelope, header, sizeof(envelope));
	else
		memcpy(&envelope.wire, header, sizeof(envelope.wire));
	return envelope;
}

/*
 * UCX may crash on an address or a key that it has not made. So data that has one ends with a checksum,
 * the seal, which nonsense is unlikely to match.
 */
static inline uint64_t wire_seal(const void *data, size_t bytes)
{
	uint64_t seal = 0xcbf29ce484222325; /* FNV-1a */

	for (size_t i = 0; i < bytes; i++)
		seal = (seal ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
	return seal;
}

/* What a packet of the stream takes of the window. A cancel takes nothing. */
static inline uint32_t wire_cost(size_t bytes)
{
	return (uint32_t)bytes + 256;
}

/* How much of one rank's stream may be unconsumed at another. */
static inline uint32_t window_bytes(int ranks)
{
	return (uint32_t)(ranks <= 16 ? 4 * MIB : MIB);
}

#endif
