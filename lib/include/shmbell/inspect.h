/* SPDX-License-Identifier: MIT */
/*
 * Seeing what groups are doing, from outside. These calls take no rank, write nothing to a region,
 * and keep neither its name nor its memory alive. They show the regions that the caller may join.
 */
#ifndef SHMBELL_INSPECT_H
#define SHMBELL_INSPECT_H

#include <shmbell/info.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_RANK_STOPPED (1U << 0) /* by a signal or a debugger */
#define SHMBELL_RANK_ACTIVITY (1U << 1) /* the members from @call on are known */
#define SHMBELL_RANK_TAG (1U << 2) /* @call has a @tag */

/* A rank's latest generation. One that has ended keeps its counts. */
struct shmbell_rank_info {
	uint32_t state; /* SHMBELL_PEER_* */
	uint32_t generation; /* 0 if it was never held, or is unknown */
	int32_t pid; /* in the caller's namespace, or 0 */
	uint32_t flags; /* SHMBELL_RANK_* */

	/*
	 * The longest of its threads' waits: "send", "receive", "probe", "claim", "wait", "wait_until",
	 * "borrow", "publish", "take", or a collective's name, such as "barrier" or "regroup".
	 * Otherwise "armed" if nothing has happened since shmbell_arm(), or else "".
	 */
	char call[16];
	int32_t peer; /* the first rank that the call needs, or SHMBELL_ANY_RANK */
	uint32_t bells; /* those of a "wait" */
	uint64_t tag;
	uint64_t waiting_ns; /* for how long so far */

	/* Since it joined. A frame counts as a message for each rank that gets it. */
	uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
	uint64_t sleeps;
	uint64_t waited_ns; /* while at least one thread waited */
	uint64_t queued; /* unmatched messages in its store now */
	uint64_t deaths; /* of other ranks, that it has noticed */
	uint64_t reserved[4];
};

/* Only the ranks that are held are known, and their pids. @ranks ends with the last of them. */
#define SHMBELL_REGION_PARTIAL (1U << 0)

struct shmbell_region_info {
	/* With its scheme, and "@UID" if it is another user's. */
	char address[SHMBELL_ADDRESS_BYTES];
	uint32_t flags; /* SHMBELL_REGION_* */
	int32_t ranks;
	uint32_t owner, gid, mode;
	uint32_t lenders; /* how many holders have a pool */
	uint64_t bytes; /* its shared memory, with @pool_bytes */
	uint64_t memory_bytes, common_bytes; /* as in struct shmbell_config */
	uint64_t loan_bytes; /* the greatest config.loan_bytes of a holder */
	/* Sums over what shmbell_inspect_pools() gives. The first is that of @reserved_bytes. */
	uint64_t pool_bytes, out_bytes, jobs_waiting;
	uint64_t frames_waiting, frames_held, frames_dropped;
	uint64_t reserved[2];
	/* What the module counts for the region, up to the first empty name. */
	struct {
		char name[24];
		uint64_t value;
	} counters[16];
	struct shmbell_rank_info rank[256];
};

/*
 * Describe the region at @address (NULL means $SHMBELL_ADDRESS). The ranks go on meanwhile, so the
 * values are not all of one instant. Waits for up to a second if no member answers. Thread-safe.
 *
 * -EINVAL: a bad address. -ENOENT: no such region. -EACCES: the caller may not see it.
 * -ENODEV: the module is not loaded.
 */
SHMBELL_API int shmbell_inspect(const char *address, struct shmbell_region_info *info);

#define SHMBELL_SUBSCRIPTION_DROPS (1U << 0) /* SHMBELL_DROP_OLDEST; else it holds up publishers */
#define SHMBELL_SUBSCRIPTION_SERVES (1U << 1) /* it takes jobs, which wait at their publishers */
/* It has ended or never began, but has frames: held ones, or in number 0 those for the rank alone. */
#define SHMBELL_SUBSCRIPTION_INACTIVE (1U << 2)

struct shmbell_subscription_info {
	int32_t number;
	uint32_t flags; /* SHMBELL_SUBSCRIPTION_* */
	uint64_t tag, mask; /* its topic */
	uint32_t depth; /* 0 if it serves or is inactive */
	uint32_t waiting; /* frames in its queues, from all publishers */
	uint32_t held; /* taken, and not yet released or published onward */
	uint32_t unused;
	uint64_t dropped; /* since it began */
	uint64_t reserved[2];
};

/* The rank is held, so all members are known. Jobs outlive a holder, and are always known. */
#define SHMBELL_POOL_HELD (1U << 0)

/* What a rank lends, and what it takes. */
struct shmbell_pool_info {
	uint32_t flags; /* SHMBELL_POOL_* */
	uint32_t jobs_waiting; /* that it dispatched, and no worker has taken yet */
	uint64_t limit; /* on @out_bytes. 0 until it has a pool: it set loan_bytes, or has lent */
	uint64_t reserved_bytes; /* the memory that the pool has now */
	/* Borrowed or in use. The rank counts one that has come back only when it next looks. */
	uint64_t out_bytes;
	uint32_t out_buffers;
	uint32_t retained; /* frames that it keeps for late subscribers */
	uint32_t
		subscriptions; /* how many of @subscription are filled, in the order of their numbers */
	uint32_t unused;
	uint64_t reserved[4];
	struct shmbell_subscription_info subscription[64];
};

/*
 * As shmbell_inspect(), and describe the pools and subscriptions of the first @count ranks in @pools.
 * Those of a rank that the region lacks, or that cannot be read, are zero.
 */
SHMBELL_API int shmbell_inspect_pools(const char *address, struct shmbell_region_info *info,
				      struct shmbell_pool_info *pools, size_t count);

/* @info lasts until it returns. A result other than 0 ends the listing, which then gives it. */
typedef int shmbell_list_fn(void *context, const struct shmbell_region_info *info);

/* Call @found with each region, in no order, as shmbell_inspect() describes it. Thread-safe. */
SHMBELL_API int shmbell_list(shmbell_list_fn *found, void *context);

struct shmbell_event {
	char address[SHMBELL_ADDRESS_BYTES];
	int32_t rank;
	uint32_t state; /* SHMBELL_PEER_HELD for a join, SHMBELL_PEER_LEFT or SHMBELL_PEER_DIED */
	uint32_t generation; /* 0 if it is unknown */
	int32_t pid; /* in the caller's namespace, or 0 */
	uint64_t reserved[4];
};

struct shmbell_monitor;

/*
 * A monitor reports every join and end from now on, in order for each rank. Opening waits as
 * shmbell_list() does, and takes a descriptor for each rank of a memfd: region. One thread at a time
 * may use it. In a forked child, calls on it give -ECHILD.
 *
 * -EBUSY: the network namespace has 16 monitors. -EMFILE: too few descriptors.
 */
SHMBELL_API int shmbell_monitor_open(struct shmbell_monitor **monitor);
SHMBELL_API void shmbell_monitor_close(struct shmbell_monitor *monitor);

/* A descriptor to poll for reading after shmbell_monitor_read() gave -EAGAIN. */
SHMBELL_API int shmbell_monitor_fd(const struct shmbell_monitor *monitor);

/*
 * Take the next event, without waiting for one. -EAGAIN: there is none. -ENOBUFS: the monitor fell
 * behind, and events may have been lost; it goes on, after looking at all regions again.
 */
SHMBELL_API int shmbell_monitor_read(struct shmbell_monitor *monitor, struct shmbell_event *event);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_INSPECT_H */
