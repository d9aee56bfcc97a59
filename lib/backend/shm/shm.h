/* SPDX-License-Identifier: MIT */
/* The backend for groups whose ranks share a region. The group's lock guards all private state. */
#ifndef BACKEND_SHM_SHM_H
#define BACKEND_SHM_SHM_H

#include <string.h>

#include "backend/backend.h"
#include "backend/rut.h"
#include "backend/shm/fill.h"
#include "backend/shm/layout.h"
#include "region/region.h"

#define HOT_LINKS 8

/* Our queue to a rank. */
struct outbound {
	struct shm_record *slots;
	uint32_t tail;
	uint32_t short_until; /* the short path may fill the slots before this position */
	bool dirty; /* a slot ahead may hold data that looks like a stamp */
	bool greeted; /* the present holder has had a hello */
	bool broken;
	bool hungry; /* a send gave -EAGAIN, so room is an event */
	bool wants_room;
	shmbell_peer peer; /* the generation that was greeted */
	uint32_t dirty_until;
	uint32_t head; /* as last read */
	uint64_t reclaimed; /* the slots that it has passed since our join; does not wrap */
	uint32_t grant; /* as last read */
	uint32_t last_offer;
	struct list queued; /* sends that have not begun */
	struct list offered;
	struct shmbell_request *granted; /* in @offered */
	uint32_t *withdrawn; /* ids yet to be withdrawn; has room for every offer's */
	size_t withdrawals, offers, withdrawn_room;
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
	bool greeted;
	shmbell_peer peer; /* the generation that sends them */
	uint32_t heat; /* arrivals since sleep number @heat_sleep */
	uint32_t heat_sleep;
};

struct link {
	struct shm_pair *ours; /* what we write for the rank */
	const struct shm_pair *theirs;
	struct shm_rank *shared;
	int rank;
	uint32_t woken; /* the sleep word for which we last woke it */
	uint32_t ring; /* its ring word as last read */
	uint32_t member; /* its generation in the collectives' roster */
	struct inbound in;
	struct outbound out;
} LINE_ALIGNED;

struct collectives {
	uint64_t *steps; /* each rank's era << 32 | step << 4 | kind */
	uint32_t roster; /* the sum of the members' generations */
	uint32_t round; /* regroups with this roster */
	uint32_t era; /* a hash of those two */
	uint32_t step;
	uint64_t published; /* our step or regroup word while we wait for the others', else 0 */
	struct collective entered;
	size_t offset; /* how much of its data is done */
	int missing; /* no rank below this is awaited */
	bool reduced; /* an allreduce has done the first of its two steps for this part */
	bool running; /* a thread is in a collective */
	bool newcomer; /* we joined after some end, and have not regrouped */
	bool disturbed; /* a member of the roster has ended */
	bool announced; /* arming has reported that the step is complete */
	int error; /* collectives fail with this until a regroup */
	shmbell_peer culprit;
};

struct shm {
	struct region *region;
	const uint32_t *epoch_word;
	uint32_t epoch; /* as of the latest refresh */
	int lost; /* 0, or why the device is ours no more; the epoch then never matches again */
	uint32_t slot_mask;
	uint32_t unfenced; /* the poll word that lets us skip a fence, or an impossible one */
	uint32_t short_spins; /* how long a short path may spin */
	struct shm_rank *shared;
	struct link *links;

	struct link *hot[HOT_LINKS];
	unsigned int hot_count, hot_next;
	struct rankset pending; /* ranks whose queue, bells or end need a look */
	struct rankset unsure; /* ranks that may still believe that we poll them */
	bool inherited_polls; /* some of those heard it from our predecessor */
	struct rankset sending; /* ranks for which a send waits */
	struct link *last_read;
	int next_rank; /* where the next pass starts, so that all get their turn */

	uint32_t sleep; /* our sleep word */
	int64_t spin_ns;
	int64_t no_yield_until;
	struct rut rut;
	unsigned int crowded; /* above 0 while other waiters share our CPU */
	bool woke_peer; /* so its answer will take longer than usual */
	bool armed_jammed; /* a queue was jammed at the latest arm */
	uint32_t armed_events, armed_interrupts; /* as of the latest arm */

	uint32_t bells; /* rung, and not yet taken */
	uint32_t bound;

	uint64_t busy_blocks;
	uint16_t block_users[MAX_BLOCKS];
	unsigned int next_block;

	struct loans *loans; /* NULL without loan_bytes */
	struct collectives collectives;
	struct shm_layout layout;
	struct shmbell_group group;
};

/* One thread's wait. */
struct waiter {
	/* Runs after each pass. Gives -EINPROGRESS while the wait goes on. */
	int (*check)(struct shm *shm, struct waiter *waiter);
	struct shmbell_request *request; /* a pass stops once this is complete */
	const uint32_t *word; /* check() may name a word to spin on, and the value it saw there */
	uint32_t value;
	struct activity_subject subject; /* for observers, if there is no request */
	bool for_bells;
};

static inline struct shm *to_shm(struct shmbell_group *group)
{
	return container_of(group, struct shm, group);
}

static inline void *shm_at(const struct shm *shm, uint64_t offset)
{
	return (char *)shm->region->memory + offset;
}

static inline char *shm_block(const struct shm *shm, int rank, uint32_t block)
{
	return shm_at(shm, shm->layout.pools +
				   ((uint64_t)rank * shm->layout.blocks + block) * BLOCK_BYTES);
}

static inline const struct holder *shm_holder(const struct shm *shm, int rank)
{
	return &shm->group.match.ends.rank[rank].holder;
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

/* join.c */
backend_join_fn shm_join_kernel, shm_join_memfd, shm_join_device, shm_join_ivshmem;
/* Fill in all of @request but the name. */
int shm_describe_request(struct region_request *request, const struct shmbell_config *config);

/* progress.c */
void shm_refresh_changed(struct shm *shm);
int shm_lost(struct shmbell_group *group);
/* Whether the group is lost, as when the program has closed the rank's descriptor. A system call. */
bool shm_note_closed(struct shm *shm);
int shm_pass(struct shm *shm, const struct shmbell_request *until);
int shm_progress(struct shmbell_group *group);
int shm_arm(struct shmbell_group *group);
int shm_fd(struct shmbell_group *group);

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
void shm_attention_init(struct shm *shm, bool inherited);
void shm_post_news(struct shm *shm, struct link *link);
void shm_flag(struct shm *shm, struct link *link);
void shm_wake_peer(struct shm *shm, struct link *link);
void shm_wake_peers(struct shm *shm);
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

/* wait.c. Gives what check() gave, or -EAGAIN, -ETIMEDOUT or -ECANCELED unworded. */
void shm_wait_init(struct shm *shm);
int shm_wait(struct shm *shm, struct waiter *waiter, int64_t timeout_ns);

/* send.c */
bool shm_send_now(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		  size_t bytes);
void shm_send_start(struct shm *shm, struct shmbell_request *request);
void shm_send_cancel(struct shm *shm, struct shmbell_request *request);
int shm_send_advance(struct shm *shm, struct link *link);
void shm_send_refresh(struct shm *shm, struct link *link);

/* receive_now.c */
bool shm_recv_now(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
		  size_t capacity, struct shmbell_status *status, bool may_spin);
bool shm_recv_woken(struct shm *shm, struct shmbell_request *request);

/* receive.c */
int shm_receive(struct shm *shm, struct link *link, const struct shmbell_request *until);
void shm_recv_start(struct shm *shm, struct shmbell_request *request);
void shm_limit_eager(struct shm *shm);
void shm_credit(struct shm *shm, struct link *link);
int shm_grant(struct shm *shm, struct link *link);

/* bell.c */
int shm_ring(struct shmbell_group *group, shmbell_peer to, uint32_t bells);
int shm_wait_bells(struct shmbell_group *group, uint32_t bells, uint32_t *rung, int64_t timeout_ns);
int shm_eventfd_out(struct shmbell_group *group, int fd, uint32_t bells);
int shm_eventfd_in(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells);
int shm_collect_bells(struct shm *shm, struct link *link);
int shm_collect_region_bells(struct shm *shm);

/* collective.c */
void shm_collectives_init(struct shm *shm);
int shm_collective(struct shmbell_group *group, const struct collective *call, int64_t timeout_ns);
bool shm_collective_news(struct shm *shm);

#endif
