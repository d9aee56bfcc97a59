/* SPDX-License-Identifier: MIT */
/* The transport for ranks that share a region. The endpoint's lock guards all private state. */
#ifndef TRANSPORT_SHM_SHM_H
#define TRANSPORT_SHM_SHM_H

#include "transport/fill.h"
#include "transport/shm/join.h"
#include "transport/shm/layout.h"
#include "transport/shm/parcel.h"

#define HOT_LINKS 8

_Static_assert(WHOLE_BYTES == EAGER_LEAST, "published layout");

/* Our queue to a rank. */
struct outbound {
	struct shm_record *slots;
	uint32_t tail;
	uint32_t short_until; /* the short path may fill the slots before this position */
	bool dirty; /* a slot ahead may hold data that looks like a stamp */
	bool greeted; /* the present holder has had a hello */
	bool broken;
	uint32_t dirty_until;
	uint32_t head; /* as last read */
	uint32_t cts; /* as last read */
	uint64_t reclaimed; /* the slots that it has passed since our join; does not wrap */
	struct filler filler;
	uint64_t blocks; /* the blocks of our pool that its records name */
	uint32_t block_ends[MAX_BLOCKS]; /* the head at which each comes back */
};

/* A rank's queue to us. */
struct inbound {
	const struct shm_record *slots;
	uint32_t head;
	uint32_t credited; /* the head that we published */
	bool mine; /* the records are for our generation */
	bool hot; /* we poll it, so its sender sets no news flag */
	shmbell_peer peer; /* the generation that sends them */
	uint32_t heat; /* arrivals since pause number @heat_pause */
	uint32_t heat_pause;
};

/* Part of our spool that an entry names. */
struct extent_in_use {
	struct list node;
	struct link *link;
	uint32_t position, offset;
	uint32_t bytes; /* 0 while it is not in use */
};

struct link_bypass {
	uint32_t tail;
	uint32_t spooled; /* the bytes of its extents */
	uint32_t woken; /* the watch word for which we last woke it */
	struct extent_in_use extents[BYPASS_ENTRIES];
};

struct link {
	struct shm_pair *ours; /* what we write for the rank */
	const struct shm_pair *theirs;
	struct shm_rank *shared;
	int rank; /* the endpoint's; -1 while no holder has shown which that is */
	int local; /* the region's */
	struct holder holder; /* in the region, as of the latest refresh */
	uint32_t woken; /* the sleep word for which we last woke it */
	uint32_t ring; /* its ring word as last read */
	bool parcels_due; /* shm_parcels_look() may have something to do */
	struct inbound in;
	struct outbound out;
	struct link_parcels parcels;
	struct link_bypass bypass;
} LINE_ALIGNED;

struct shm {
	struct transport transport;
	struct region *region;
	const uint32_t *epoch_word;
	uint32_t epoch; /* as of the latest refresh */
	int lost; /* 0, or why the device is ours no more; the epoch then never matches again */
	bool mixed; /* the region has only this machine's ranks, and another transport sleeps */
	uint32_t slot_mask;
	uint32_t unfenced; /* the poll word that lets us skip a fence, or an impossible one */
	struct shm_rank *shared;
	struct link *links; /* by local rank */

	struct link *hot[HOT_LINKS];
	unsigned int hot_count;
	struct rankset hot_ranks;
	struct rankset unsure; /* ranks that may still believe that we poll them */
	struct rankset asked; /* ranks that are to wake us when they give credit */
	bool inherited; /* an earlier holder of our rank has written to the region */
	bool inherited_polls; /* some that are unsure heard it from that one */
	struct link *last_read;

	uint32_t sleep; /* our sleep word */
	bool armed; /* the program's descriptor is, and may still be quiet */
	bool armed_blocked; /* a queue was blocked at the latest arm */
	bool crowded; /* we have found another's note on our CPU */
	uint32_t bound; /* bells that go to eventfds */

	uint64_t busy_blocks;
	uint16_t block_users[MAX_BLOCKS];
	unsigned int next_block;

	/* NULL without loans. The second is part of reading a rank, and gives how much has changed. */
	struct loans *loans;
	uint32_t (*look_at_frames)(struct shm *shm, int local);
	struct shm_layout layout;

	/* If it is mixed. */
	uint64_t machine;
	struct shm_bypass_words *bypass_words; /* by local rank */
	struct list spool; /* the extents in use, by offset */
	uint32_t spool_reserved;
};

static inline struct shm *to_shm(struct transport *t)
{
	return container_of(t, struct shm, transport);
}

/* NULL if @t is of another kind. */
struct shm *shm_of(struct transport *t);

/* The link to the endpoint's @rank, which has been in the region. */
static inline struct link *shm_link(const struct shm *shm, int rank)
{
	/* A branch costs the short paths less than two more loads. */
	return &shm->links[unlikely(shm->mixed) ? shm->transport.ep->peers[rank].local : rank];
}

static inline void *shm_at(const struct shm *shm, uint64_t offset)
{
	return (char *)shm->region->memory + offset;
}

static inline char *shm_block(const struct shm *shm, int local, uint32_t block)
{
	return shm_at(shm, shm->layout.pools +
				   ((uint64_t)local * shm->layout.blocks + block) * BLOCK_BYTES);
}

/* Watch for the record or frame at @position to be complete. */
static inline void watch_stamp(struct watch *watch, const uint32_t *stamp, uint32_t position)
{
	uint32_t value = load_once(stamp);

	watch_word(watch, stamp, value);
	watch->incomplete |= value == position + 1;
}

/* Whether a short path that polls the hot links leaves no other rank waiting. */
static ALWAYS_INLINE bool shm_only_hot_readable(const struct shm *shm)
{
	return rankset_within(&shm->transport.ep->readable, &shm->hot_ranks);
}

/* Copy at most RECORD_DATA_BYTES, without a call. */
static ALWAYS_INLINE void copy_short(char *to, const char *from, size_t bytes)
{
	if (likely(bytes - 8 <= 8)) {
		memcpy(to, from, 8);
		memcpy(to + bytes - 8, from + bytes - 8, 8);
	} else if (bytes > 16) {
		size_t middle = (bytes - 16) / 2;

		memcpy(to, from, 16);
		memcpy(to + middle, from + middle, 16);
		memcpy(to + bytes - 16, from + bytes - 16, 16);
	} else if (bytes >= 4) {
		memcpy(to, from, 4);
		memcpy(to + bytes - 4, from + bytes - 4, 4);
	} else if (bytes) {
		to[0] = from[0];
		to[bytes / 2] = from[bytes / 2];
		to[bytes - 1] = from[bytes - 1];
	}
}

/* join.c. Setting up needs the region, and makes it ep->shared. */
struct shm *shm_create(struct endpoint *ep);
int shm_set_up(struct shm *shm);
void shm_close(struct transport *t);

/* machine.c. Reserving sets the error text. */
int shm_reserve(const struct shm *shm, uint64_t offset, uint64_t bytes);
int shm_start(struct transport *t, int64_t deadline);
/* The region's holder of @link; or its predecessor, while it is still joining a mixed group. */
struct holder shm_holder(const struct shm *shm, const struct link *link);
/* Learn the rank of a link that has had a holder. False if the region has nonsense for it. */
bool shm_identify(struct shm *shm, struct link *link);
/* Tell the endpoint of link->holder. */
void shm_adopt(struct shm *shm, struct link *link);
uint32_t shm_retire(struct transport *t, int rank, const struct holder *next);

/* bypass.c. After -EAGAIN, a poll counts work once there may be room. */
int bypass_emit(struct shm *shm, struct link *link, const struct packet *packet,
		struct payload *payload);
void bypass_collect(struct shm *shm, struct link *link);
void bypass_poll(struct shm *shm);
/* Have the next packet make the region's descriptor readable. */
void bypass_watch(struct shm *shm);
/* The holder of @link will read no more. */
void bypass_forget(struct link *link);
void bypass_inherit(struct shm *shm, struct link *link);

/* poll.c */
void shm_forget_holder(struct shm *shm, struct link *link);
void shm_absorb(struct transport *t);
void shm_refresh_changed(struct shm *shm);
int shm_lost(struct endpoint *ep);
void shm_poll(struct transport *t, enum poll_mode mode);
void shm_watch(struct transport *t, struct watch *watch);
void shm_begin_sleep(struct transport *t);
void shm_end_sleep(struct transport *t);
int shm_sleep(struct transport *t, uint32_t wakes, int64_t deadline);
int shm_arm(struct transport *t);
void shm_disarm(struct transport *t);
bool shm_arm_background(struct transport *t);

/* Whether nobody has joined or ended since the latest refresh. */
static inline bool shm_current(const struct shm *shm)
{
	return load_once(shm->epoch_word) == shm->epoch;
}

static inline void shm_refresh(struct shm *shm)
{
	if (unlikely(!shm_current(shm)))
		shm_refresh_changed(shm);
}

/* attention.c */
void shm_register_fences(struct shm *shm);
void shm_attention_init(struct shm *shm);
bool shm_crowded(struct transport *t);
void shm_post_news(struct shm *shm, struct link *link);
void shm_flag(struct shm *shm, struct link *link);
void shm_wake_peer(struct shm *shm, struct link *link);
void shm_wake_now(struct shm *shm, struct link *link);
void shm_wake_peers(struct shm *shm, const struct context *context);
void shm_collect_news(struct shm *shm);
void shm_heat(struct shm *shm, struct link *link, uint32_t arrivals);
void shm_announce(struct shm *shm, uint32_t flag);
void shm_retract(struct shm *shm, uint32_t flag);

/* Make sure that @link's rank sees the record or ring that we have just written. */
static ALWAYS_INLINE void shm_notify(struct shm *shm, struct link *link)
{
	/* Pairs with the membarrier in shm_announce(), which makes this a full fence. */
	compiler_fence();
	if (unlikely(load_once(&link->theirs->poll) != shm->unfenced))
		shm_flag(shm, link);
}

/* send.c */
struct limits shm_limits(struct transport *t, int rank);
bool shm_send_now(struct transport *t, int rank, uint64_t tag, const void *data, size_t bytes);
int shm_emit(struct transport *t, struct packet *packet, struct payload *payload);
void shm_revoke(struct transport *t, int rank, uint64_t cookie);
struct direct_words *shm_direct_words(struct transport *t, int rank, bool incoming);
void shm_direct_changed(struct transport *t, int rank);
void shm_poll_receivers(struct shm *shm);

/* receive.c and receive_now.c */
void shm_credit(struct shm *shm, struct link *link);
void shm_advertise(struct transport *t);
void shm_skip_stale(struct shm *shm, struct link *link);
uint32_t shm_next_sender(struct transport *t, int rank);
int shm_read(struct transport *t, int rank);
int shm_recv_now(struct transport *t, struct short_recv *recv);

/* written.c */
struct awaited *shm_awaited(struct transport *t, int rank);
void shm_written(struct transport *t, int rank, bool awaited);
void shm_collect_written(struct shm *shm);

/* bell.c. Collecting gives whether there were any. */
void shm_ring(struct transport *t, shmbell_peer to, uint32_t bells);
int shm_eventfd_out(struct transport *t, int fd, uint32_t bells);
int shm_eventfd_in(struct transport *t, int fd, shmbell_peer to, uint32_t bells);
bool shm_collect_bells(struct shm *shm, struct link *link);
bool shm_collect_region_bells(struct shm *shm);

#endif
