/* SPDX-License-Identifier: MIT */
/* What ranks send each other through UCX. MEMO_VERSION covers it too. */
#ifndef BACKEND_UCX_PACKET_H
#define BACKEND_UCX_PACKET_H

#include "base/macros.h"

/* The comments give the header's value. */
enum packet_kind {
	/* These five are the stream of messages, which waits for the receiver's calls. */
	PACKET_WHOLE, /* the tag */
	PACKET_START, /* the tag. An envelope and the first part; the others follow at once */
	PACKET_OFFER, /* the tag. An envelope; the parts follow a grant */
	PACKET_PART, /* the offer's id, or 0 after a start */
	PACKET_WITHDRAW, /* the same */

	PACKET_HELLO, /* whether the sender has heard the receiver. Its number counts dials */
	PACKET_CREDIT, /* the longest message that may start << 32 | the cost of all consumed */
	PACKET_GRANT, /* the offer's id */
	PACKET_RING, /* the bells */
	PACKET_RING_LATER, /* a rank that was never held << 32 | bells; from a leaver to rank 0 */
	PACKET_NOTE, /* none. The collectives' header follows ours */
	PACKET_PUT, /* the offset in the receiver's memory */
	PACKET_PUT_LAST, /* the same. It gets an answer without data */
	PACKET_GET, /* the same. An envelope, with the length */
	PACKET_ANSWER, /* none. The next part of what the oldest of those two asked for */
	PACKET_FLUSH, /* as for a bye. From a process that exits */
	PACKET_BYE, /* whether the link is broken, so that the sender may have dropped something */
	PACKET_CONFIRM, /* which of those two has arrived */
};

/* The kinds that carry what a call has reported as sent. */
#define PACKETS_OF_CALLERS                                                                 \
	(1U << PACKET_WHOLE | 1U << PACKET_START | 1U << PACKET_PART | 1U << PACKET_RING | \
	 1U << PACKET_RING_LATER | 1U << PACKET_NOTE)

/* With 8 bytes of data, a packet fits one cache line of UCX's shared-memory queue. */
struct packet {
	uint8_t kind, from;
	uint16_t number; /* UCX promises no order */
	uint32_t stamp; /* the sender's generation plus the receiver's nonce */
	uint64_t value;
};

#define ENVELOPE_BLOCKING (1U << 0)

struct envelope {
	struct packet packet;
	uint64_t bytes;
	uint32_t id, flags;
};

#define SMALL_BYTES KIB /* a message this long needs only room in the window */

#define PIECES 8 /* gets and last parts of puts that may await their answers */

/* What a packet of the stream takes of the window. A withdrawal takes nothing. */
static inline uint32_t packet_cost(size_t bytes)
{
	return (uint32_t)bytes + 256;
}

/* How much of one rank's stream may be unconsumed at another. */
static inline uint32_t window_bytes(int ranks)
{
	return (uint32_t)(ranks <= 16 ? 4 * MIB : MIB);
}

#endif
