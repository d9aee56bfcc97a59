/* SPDX-License-Identifier: MIT */
/*
 * What a group keeps in its region; docs/reference/layout.md describes it. All zero is the initial state.
 * Every word has one writer unless it says otherwise, so a kill at any instruction tears nothing.
 */
#ifndef TRANSPORT_SHM_LAYOUT_H
#define TRANSPORT_SHM_LAYOUT_H

#include <linux/shmbell.h>

#include "transport/access.h"
#include "transport/activity.h"
#include "transport/packet.h"
#include "base/rankset.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the layout is little-endian"
#endif

#define SHM_PROTOCOL 0x53420001 /* "SB", version 1: a device's, which never changes */
#define SHM_PROTOCOL_RAM 0x53420002

#define LINE 64
#define LINE_ALIGNED __attribute__((aligned(LINE)))

/* Indexes into the shape's parameters. */
enum shm_param {
	PARAM_MEMORY_BYTES,
	PARAM_COMMON_BYTES,
	PARAM_LOAN_BYTES,
	PARAM_LENDERS,
	PARAM_SPOOL_BYTES = PARAM_LOAN_BYTES, /* in RAM; 0 unless the group is mixed */
};

#define SLEEP_WAITING 1 /* a thread sleeps in the region */
#define SLEEP_POLLING 2 /* the descriptor is armed */
#define SLEEP_FLAGS 3
#define SLEEP_SERIAL 4 /* the bits above count the sleeps, so that a peer wakes each one once */

#define SUBSCRIPTION_DEPTH 0x1ff /* 0 when it is not subscribed */
#define SUBSCRIPTION_DROPS 0x200
#define SUBSCRIPTION_SERIAL 0x400 /* the bits from here up count the changes */

struct shm_rank {
	uint32_t used; /* some holder has written to the region */
	uint32_t bound; /* bells that go to eventfds, and so must be rung through the region */
	uint32_t eager_bytes; /* the longest message that may be sent without an offer */
	uint32_t storeless; /* the holder word, if the holder can set no message aside */
	uint64_t regroup; /* roster << 32 | round */
	uint64_t subscription; /* the subscriber's holder word << 32 | SUBSCRIPTION_* */
	struct awaited awaited;
	uint32_t written; /* set by whoever changes a word of its memory; its arm clears it */

	uint32_t sleep LINE_ALIGNED;
	/* Senders set these to 1, and the holder clears them before it looks. */
	uint32_t any_news;
	uint32_t news[MAX_RANKS];

	struct activity activity;
} __attribute__((aligned(2 * LINE)));

/* How a rank learns of what its peer writes. */
#define POLL_NONE 0 /* from the news flags */
#define POLL_FENCED 1 /* it looks by itself */
#define POLL_UNFENCED 2 /* and it fences on the peer's behalf before it stops looking */

/* What one rank writes for another. The queue of its messages to that rank follows. */
struct shm_pair {
	/* As the receiver of the opposite queue. */
	uint32_t poll;
	uint32_t head; /* the slots before this position may be reused */
	uint32_t grant; /* the offer whose data it wants */
	/* As the sender. */
	uint32_t wants_room;
	/* Only in RAM; see parcel.c. These two are the receiver's holder word << 32 | a count. */
	uint64_t parcels_posted; /* as the sender */
	uint64_t parcels_settled; /* as the receiver: claimed or closed */
	uint32_t parcels_asked; /* as the sender: it waits for room while the answer differs */
	uint32_t parcels_answered;
	/* Only in RAM, as the receiver. The sender changes the state too; see msg/direct.c. */
	struct direct_words direct;

	/* The pending bells are @ring XOR the opposite pair's @ack. */
	uint32_t ring LINE_ALIGNED;
	uint32_t ring_holder; /* the holder word for which @ring is meant */
	uint32_t ack;
	uint32_t last_offer;
};

enum record_kind {
	RECORD_WHOLE, /* a message, with its data */
	RECORD_HELLO, /* who sends the records that follow, and to whom */
	RECORD_START, /* a message whose data follows at once, under id 0 */
	RECORD_OFFER, /* a message whose data follows once its id is granted */
	RECORD_WITHDRAW, /* the rest of an offer will not come */
	RECORD_DATA, /* part of a message, in the queue */
	RECORD_BLOCK, /* part of a message, in one of the sender's blocks */
};

#define RECORD_FDS_SHIFT 27 /* only in RAM: how many descriptors go with a message */
#define RECORD_KIND_SHIFT 24
#define RECORD_CONTEXT_SHIFT 16 /* the 8 bits between are 0 for the group that joined */
#define RECORD_DATA_BYTES 48 /* in the first slot; more runs on into the next ones */
#define WHOLE_BYTES 1024 /* the least that a whole record carries in any layout */
#define OFFER_BLOCKING 1
#define OFFER_WITHDRAWN 2 /* set afterwards, so that a receiver that comes late never sees it */
#define OFFER_DIRECT 4 /* only in RAM: the record names the sender's buffer */

/* The first slot of a record. It is complete once @stamp is its position plus 1. */
struct shm_record {
	uint32_t stamp;
	uint32_t meta; /* kind << RECORD_KIND_SHIFT | the bytes of data that it carries */
	uint64_t tag; /* the id, in the records that follow a start or an offer */
	union {
		char data[RECORD_DATA_BYTES];
		struct {
			uint32_t from, to; /* generations */
			uint32_t died; /* as on the status page when @from joined */
		} hello;
		struct {
			uint64_t bytes;
			uint32_t id, flags;
			struct rts_offer offer;
		} message;
		uint32_t block;
	};
} LINE_ALIGNED;

#define BLOCK_BYTES (16 * 1024)
#define MAX_BLOCKS 48

/* What a rank contributes to one step of a collective. The data follows. */
struct shm_stage {
	uint64_t bytes;
	uint32_t detail, reserved;
};

/* A rank's words for one team. Its two stages follow, each of its data's size and one more line. */
struct shm_seat {
	uint64_t step, regroup;
	uint64_t note; /* only in RAM; see coll/sharing.h */
} __attribute__((aligned(2 * LINE)));

/* Only in a mixed group; see machine.c. Joiners write the first two in their turns. */
struct shm_machine {
	uint64_t id; /* random */
	uint32_t labels[MAX_RANKS]; /* by local rank: 1 more than the group's, or 0 */
	uint32_t entered[MAX_RANKS]; /* the latest holder word whose join rank 0 has completed */
};

/* The next three are only in a mixed group too; see bypass.c. */
struct shm_bypass_words {
	uint32_t news; /* others set it to 1, and the rank clears it before it looks */
	uint32_t
		watch; /* counts the background thread's rests, so that a peer wakes each one once */
} LINE_ALIGNED;

#define BYPASS_ENTRIES 8

struct shm_entry {
	uint32_t from, to; /* generations */
	uint32_t bytes,
		offset; /* of the data, which is in the sender's spool unless it fits here */
	char header[COLLECTIVE_HEADER_BYTES];
	char data[56];
	uint32_t context;
} LINE_ALIGNED;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each writer has its own line */
struct shm_bypass {
	struct shm_entry entries[BYPASS_ENTRIES];
	uint32_t tail;
	uint32_t wants_room; /* the sender sets it, and the receiver clears it */
	uint32_t head LINE_ALIGNED; /* by the receiver */
};

#define LOAN_BUFFERS 256
#define LOAN_PAGE 4096
#define MAX_FRAMES 256
#define FRAME_FOR_ALL 0x10000

/* A published buffer in one rank's queue. It is complete once @stamp is its position plus 1. */
struct shm_frame {
	uint32_t stamp;
	uint32_t buffer; /* its number, and FRAME_FOR_ALL */
	uint32_t from, to; /* generations */
	uint32_t subscription; /* the taker's, as the lender saw it */
	/* The frames before it, so that gaps tell of drops: for all, under that subscription. */
	uint32_t for_all;
	uint32_t for_one; /* and for this generation alone */
	uint32_t ref; /* in RAM: the index of its reference */
	uint64_t offset, bytes, tag;
} LINE_ALIGNED;

/* A lender's frames for one rank. */
struct shm_frames {
	uint32_t head; /* both move it, by compare and exchange */
	uint32_t asked; /* by the lender: it waits for a take or a release */
	uint64_t held[LOAN_BUFFERS / 64]; /* by the taker: the buffers that it has taken */
	struct shm_frame frame[] __attribute__((aligned(2 * LINE)));
};

/* Where a published buffer lies, for the lender's successor. */
struct shm_buffer {
	uint64_t offset, bytes;
};

/* A hint that any rank may write: which thread last waited, or sent news, on a CPU. */
struct shm_cpu {
	uint32_t waiter;
} LINE_ALIGNED;

#define SHM_CPUS 256

/* Sizes, and offsets in the region, that follow from its shape. */
struct shm_layout {
	uint32_t ranks;
	uint32_t slots; /* in each queue; a power of two */
	uint32_t record_bytes; /* the most data in one record */
	uint32_t blocks, quota; /* of each rank, and the most that one receiver may hold */
	uint32_t
		own_blocks; /* those that we use for messages; on a device the rest hold the seats */
	uint32_t stage_bytes, team_stage_bytes; /* the second is that of the largest seats */
	uint32_t frame_slots; /* in each queue of frames; a power of two */
	uint64_t steps, cpus, rank, pairs, stages, pools, seats, common, memory;
	uint64_t subscriptions, pool_words, buffers, frames,
		arenas; /* the last three on a device */
	uint64_t pair_stride, stage_stride, seats_stride, memory_stride, frames_stride,
		arena_stride;
	uint64_t machine, bypass_words, bypasses, spools, spool_bytes; /* in a mixed group */
	uint64_t padding; /* before the common memory; a device has none */
	uint64_t bytes;
};

/* False if the sizes are absurd. Pads to shape->bytes, if that takes less than a huge page. */
bool shm_layout_init(struct shm_layout *layout, const struct shmbell_shape *shape);

/* For the team that @rank knows as @id. Lower ids have larger stages. */
uint64_t shm_team_seat(const struct shm_layout *layout, int rank, int id);
uint32_t shm_team_stage_bytes(const struct shm_layout *layout, int id);

static inline uint32_t record_slots(uint32_t bytes)
{
	return (uint32_t)(offsetof(struct shm_record, data) + bytes + LINE - 1) / LINE;
}

static inline uint32_t meta_bytes(uint32_t meta)
{
	return meta & ((1U << RECORD_CONTEXT_SHIFT) - 1);
}

static inline uint32_t meta_kind(uint32_t meta)
{
	return (meta & ((1U << RECORD_FDS_SHIFT) - 1)) >> RECORD_KIND_SHIFT;
}

/* The slots that a record with @meta takes. */
static inline uint32_t meta_slots(uint32_t meta)
{
	uint32_t kind = meta_kind(meta);

	return kind == RECORD_WHOLE || kind == RECORD_DATA ? record_slots(meta_bytes(meta)) : 1;
}

#endif
