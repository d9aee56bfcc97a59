/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A region has one slot for each rank. A struct shmbell_rank is one generation's hold on a slot,
 * and the private data of its file.
 *
 * Locks nest in this order:
 *
 *   region->lock
 *     slot->outputs_lock
 *       the wait queue locks of eventfds and of slot->pollers
 *         slot->sleepers.lock, "the slot lock"
 *
 * Waking an eventfd or a poller runs other people's callbacks, which may signal an eventfd that
 * rings a bell. So neither is done under the slot lock, and a ring that comes from an eventfd
 * takes only the slot lock and leaves the rest to slot->work.
 *
 * None of them is held while user memory is touched, since a user can stall a page fault for ever.
 * rank->receive_lock is, and comes before them all; it holds up only that generation's receives.
 */
#ifndef SHMBELL_CORE_H
#define SHMBELL_CORE_H

#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/mutex.h>
#include <linux/poll.h>
#include <linux/shmbell.h>
#include <linux/seq_file.h>
#include <linux/uaccess.h>
#include <linux/uidgid.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "compat.h"

#define SHMBELL_GENERATION_MASK (U32_MAX >> SHMBELL_HOLDER_SHIFT)
/* Reclaim, but fail where the OOM killer would be woken, in the cgroup or outside. */
#define SHMBELL_GFP_MAY_FAIL (__GFP_RETRY_MAYFAIL | __GFP_NOWARN)

struct shmbell_region;
struct shmbell_queue;
struct shmbell_quota;

/* Where a region's memory comes from. RAM has only @destroy and @mmap. */
struct shmbell_kind {
	struct module *owner; /* each region holds it */
	/* The last descriptor is gone. Mappings may remain, and must stay safe. */
	void (*destroy)(struct shmbell_region *region);
	/* Map a range of the memory, counting vm_pgoff from its start; or a device's header. */
	int (*mmap)(struct shmbell_region *region, struct vm_area_struct *vma);
	int (*mmap_header)(struct shmbell_region *region, struct vm_area_struct *vma);
	/* If another station holds the rank or nobody does, wake it there and return true. */
	bool (*forward)(struct shmbell_region *region, u32 index);
	/* The rest is under region->lock. Whether any station holds a rank for another job. */
	bool (*has_other_job)(struct shmbell_region *region, u64 job);
	/* Take a rank from the other stations, and bring its slot up to date. */
	int (*claim)(struct shmbell_region *region, u32 index, u64 job);
	/* Tell them that the rank has ended as its slot says. */
	void (*vacate)(struct shmbell_region *region, u32 index);
};

/* The state of a rank that outlasts its generations. */
struct shmbell_slot {
	wait_queue_head_t sleepers; /* in SHMBELL_IOC_WAIT. Its lock guards the next four */
	struct shmbell_rank_status *status; /* its holder word also needs region->lock */
	u64 rings, sleeps; /* counted in the cache line that taking the lock has dirtied */
	u32 bound; /* bells that go to eventfds; changing it also needs @outputs_lock */
	atomic_t due; /* those of @bound that were rung and not yet signalled */
	wait_queue_head_t pollers; /* of any generation */
	struct mutex outputs_lock; /* guards @outputs */
	struct list_head outputs; /* the eventfds behind @bound */
	struct work_struct work; /* signals @due and wakes @pollers for a ringer that may not */
	/* Under region->lock: the last two holders in this kernel, by their generation's parity. */
	struct pid *pid[2];
	u32 pid_generation[2];
	u64 job; /* of the latest of them */
	struct shmbell_queue *queues; /* under region->lock: the holder's, by sender, or NULL */
} ____cacheline_aligned_in_smp;

/* Named memory and its ranks. All before @ref is fixed by the creator. */
struct shmbell_region {
	struct shmbell_slot *slots; /* one for each rank */
	struct shmbell_shape shape;
	char name[SHMBELL_NAME_BYTES]; /* padded with NULs */
	kuid_t owner; /* of the name */
	kgid_t gid;
	u32 mode; /* who else may join */
	const struct shmbell_kind *kind;
	void *memory; /* belongs to @kind */
	struct shmbell_status_page *status;
	u64 id; /* grows with each region */
	struct kref ref; /* one for each file and each joiner */
	struct file *pools; /* the pools' space, or NULL until it is used; set once */
	struct hlist_node node; /* in the table of names */
	struct mutex lock; /* serialises creation, joins, ends and bindings, and guards the rest */
	unsigned int holders; /* in this kernel. In RAM, 0 means that it has lost its name */
	bool ready; /* it was created, and has had a holder */
	u64 changes[SHMBELL_HOLDER_STATE_MASK + 1]; /* joins and ends, by the state they led to */
};

/* A place in the table of names that stays good while regions come and go. It starts as zero. */
struct shmbell_cursor {
	u64 id;
	u32 bucket;
	u32 rank;
};

/* One generation. */
struct shmbell_rank {
	struct shmbell_region *region; /* NULL until the join succeeds */
	struct shmbell_slot *slot;
	/*
	 * The joiner's file table, only ever compared, or NULL once the generation has ended;
	 * written under both region->lock and the slot lock. The table cannot be freed without
	 * flushing this file, which clears the pointer, so a new table there never matches.
	 */
	fl_owner_t table;
	u32 index, generation;
	u32 seen; /* the event count at the latest SHMBELL_WAIT_CLEAR; under the slot lock */
	struct list_head inputs; /* eventfds that ring on its behalf; under region->lock */
	struct mutex receive_lock; /* keeps parcels in order while one may yet be put back */
};

enum shmbell_ring_mode {
	SHMBELL_RING_PLAIN,
	SHMBELL_RING_OWN, /* the module's own, which is not counted */
	SHMBELL_RING_SYNC, /* the ringer is about to sleep */
	SHMBELL_RING_NESTED, /* the ringer is a wait queue callback, in any context */
};

static inline bool shmbell_rank_ended(const struct shmbell_rank *rank)
{
	return !READ_ONCE(rank->table);
}

/* Why the rank can no longer be used, or 0. */
static inline int shmbell_rank_error(const struct shmbell_rank *rank)
{
	return shmbell_rank_ended(rank) ? -ESHUTDOWN : -(int)READ_ONCE(rank->region->status->lost);
}

static inline bool shmbell_region_on_device(const struct shmbell_region *region)
{
	return region->kind->claim;
}

static inline u32 shmbell_holder(u32 generation, u32 state)
{
	return generation << SHMBELL_HOLDER_SHIFT | state;
}

static inline u32 shmbell_holder_generation(u32 holder)
{
	return holder >> SHMBELL_HOLDER_SHIFT;
}

static inline u32 shmbell_holder_state(u32 holder)
{
	return holder & SHMBELL_HOLDER_STATE_MASK;
}

/* Note how the last generation ended, and return the next one's holder word. */
static inline u32 shmbell_status_succeed(struct shmbell_rank_status *status)
{
	u32 last = shmbell_holder_generation(status->holder);

	if (shmbell_holder_state(status->holder) == SHMBELL_HOLDER_DIED) {
		WRITE_ONCE(status->died, status->holder);
		WRITE_ONCE(status->history, status->history | BIT(last % 32));
	} else {
		WRITE_ONCE(status->history, status->history & ~BIT(last % 32));
	}
	return shmbell_holder(last + 1, SHMBELL_HOLDER_HELD);
}

static inline bool shmbell_shape_is_valid(const struct shmbell_shape *shape)
{
	return shape->bytes && shape->ranks && shape->ranks <= SHMBELL_MAX_RANKS;
}

static inline bool shmbell_jobs_conflict(u64 one, u64 other)
{
	return one && other && one != other;
}

/* The user that @cred means by @uid. Its own number means itself, even if that is not mapped. */
static inline kuid_t shmbell_user(const struct cred *cred, u32 uid)
{
	if (uid == from_kuid_munged(cred->user_ns, cred->euid))
		return cred->euid;
	return make_kuid(cred->user_ns, uid);
}

/*
 * Copy in an argument that starts with its size and its flags, and refuse flags outside @known. It
 * may end after @least bytes. Inlined so that the usual copy has a constant size, which spares it
 * the usercopy checks.
 */
static __always_inline int shmbell_copy_grown_arg(void *arg, size_t least, size_t size,
						  const void __user *user, u32 known)
{
	u32 user_size;
	int err;

	if (get_user(user_size, (const u32 __user *)user))
		return -EFAULT;
	if (likely(user_size == size))
		err = copy_from_user(arg, user, size) ? -EFAULT : 0;
	else if (user_size < least)
		err = -EINVAL;
	else if (user_size > PAGE_SIZE)
		err = -E2BIG;
	else
		err = copy_struct_from_user(arg, size, user, user_size);
	return err ?: ((u32 *)arg)[1] & ~known ? -EOPNOTSUPP : 0;
}

static __always_inline int shmbell_copy_arg(void *arg, size_t size, const void __user *user,
					    u32 known)
{
	return shmbell_copy_grown_arg(arg, size, size, user, known);
}

/* bell.c */
void shmbell_slot_init(struct shmbell_slot *slot, struct shmbell_rank_status *status);
void shmbell_slot_hold(struct shmbell_slot *slot, struct shmbell_rank *rank);
void shmbell_slot_vacate(struct shmbell_rank *rank, u32 state);
void shmbell_slot_ring(struct shmbell_slot *slot, const struct shmbell_target *target,
		       enum shmbell_ring_mode mode);
int shmbell_target_check(const struct shmbell_region *region, const struct shmbell_target *target);
void shmbell_target_ring(struct shmbell_region *region, const struct shmbell_target *target,
			 enum shmbell_ring_mode mode);
int shmbell_rank_wait(struct shmbell_rank *rank, struct shmbell_ioc_wait *arg);
__poll_t shmbell_rank_poll(struct file *file, poll_table *table);

/* dmabuf.c */
int shmbell_export(struct shmbell_region *region, const struct shmbell_ioc_export *arg);

/* eventfd.c. All but the first need region->lock. */
void shmbell_output_signal(struct shmbell_slot *slot, bool in_worker);
int shmbell_output_bind(struct shmbell_rank *rank, int fd, u32 bells);
int shmbell_input_bind(struct shmbell_rank *rank, int fd, const struct shmbell_target *target,
		       int rings);
int shmbell_input_unbind(struct shmbell_rank *rank, int fd);
void shmbell_eventfds_unbind(struct shmbell_rank *rank);

/* main.c */
typedef int shmbell_enter_fn(struct file *node, struct file *file, struct shmbell_ioc_join *arg);
int shmbell_join(struct file *node, void __user *user, shmbell_enter_fn *enter);
bool shmbell_name_is_valid(const char name[SHMBELL_NAME_BYTES]);

/* netlink.c */
int shmbell_netlink_init(void);
void shmbell_netlink_exit(void);
void shmbell_netlink_event(struct shmbell_region *region, u32 rank);

/* observer.c */
int shmbell_observe(struct shmbell_ioc_observe __user *user);

/* parcel.c */
int shmbell_parcel_send(struct shmbell_rank *rank, const struct shmbell_ioc_parcel *arg);
int shmbell_parcel_receive(struct shmbell_rank *rank, struct shmbell_ioc_parcel *arg,
			   struct shmbell_ioc_parcel __user *user);
void shmbell_queues_free(struct shmbell_queue *queues, u32 ranks);

/* pool.c */
struct file *shmbell_pool_reserve(struct shmbell_region *region, u64 offset, u64 bytes);
int shmbell_pool_change(struct shmbell_region *region, const struct shmbell_ioc_pool *arg);
int shmbell_pool_mmap(struct shmbell_region *region, struct vm_area_struct *vma);

/* quota.c */
void shmbell_quota_init(void);
struct shmbell_quota *shmbell_quota_charge(kuid_t uid, unsigned int regions, u64 pages);
void shmbell_quota_uncharge(struct shmbell_quota *quota, unsigned int regions, u64 pages);
struct shmbell_quota *shmbell_quota_charge_files(kuid_t uid, u32 files, unsigned long limit);
void shmbell_quota_uncharge_files(struct shmbell_quota *quota, u32 files);
bool shmbell_quota_has_room(kuid_t uid, u64 pages);
unsigned long shmbell_quota_turn(kuid_t uid, unsigned int ms);
void shmbell_quota_report(kuid_t uid, struct shmbell_ioc_info *info);

/* ram.c */
extern const struct shmbell_kind shmbell_ram_kind;
void shmbell_ram_init(void);
void shmbell_ram_exit(void);
struct file *shmbell_ram_sparse_file(const struct shmbell_region *region, loff_t bytes,
				     const struct file_operations *fops);
int shmbell_ram_fill(struct address_space *mapping, pgoff_t first, pgoff_t pages);
int shmbell_ram_create(struct shmbell_region *region);

/* rank.c */
struct file *shmbell_rank_file(void);
int shmbell_region_mmap(struct shmbell_region *region, struct vm_area_struct *vma);

/* region.c */
struct shmbell_region *shmbell_region_find(kuid_t owner, const char *name);
struct shmbell_region *shmbell_region_seek(struct shmbell_cursor *at);
bool shmbell_region_admits(const struct shmbell_region *region);
struct shmbell_region *shmbell_region_alloc(const struct shmbell_shape *shape,
					    const struct shmbell_kind *kind);
void shmbell_region_tell(struct shmbell_region *region, const struct shmbell_slot *except);
int shmbell_region_enter(struct shmbell_region *region, struct shmbell_rank *rank,
			 struct shmbell_ioc_join *arg);
shmbell_enter_fn shmbell_region_join;
int shmbell_region_end(struct shmbell_rank *rank, u32 state);
pid_t shmbell_slot_pid(const struct shmbell_slot *slot, u32 generation);
void shmbell_region_show(struct seq_file *out, const struct shmbell_region *region);
void shmbell_region_put(struct shmbell_region *region);

#endif /* SHMBELL_CORE_H */
