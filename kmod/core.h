/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A region has one slot for each rank. A struct shmbell_rank is one generation's hold on a slot,
 * and the private data of its file.
 *
 * Locks nest in this order:
 *
 *   region->lock
 *     slot->signal_lock
 *       the wait queue locks of eventfds and of slot->pollers
 *         slot->sleepers.lock, "the slot lock"
 *
 * Waking an eventfd or a poller runs other people's callbacks, which may signal an eventfd that
 * rings a bell. So neither is done under the slot lock, and a ring that comes from an eventfd
 * takes only the slot lock and leaves the rest to slot->work.
 *
 * No lock is held while user memory is touched, since a user can stall a page fault for ever.
 */
#ifndef SHMBELL_CORE_H
#define SHMBELL_CORE_H

#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/mutex.h>
#include <linux/poll.h>
#include <linux/shmbell.h>
#include <linux/uaccess.h>
#include <linux/uidgid.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "compat.h"

#define SHMBELL_GENERATION_MASK (U32_MAX >> SHMBELL_HOLDER_SHIFT)

struct shmbell_region;
struct shmbell_quota;

/**
 * struct shmbell_kind - where a region's memory comes from
 * @owner: the module, which each region holds
 * @create: reserve shape.bytes and set @memory; may take long, holding only the region's own lock
 * @destroy: the last descriptor is gone; mappings may remain, and must stay safe
 * @mmap: map a range that lies within the memory; vm_pgoff counts from its start
 * @mmap_header: likewise a device's header. This and the rest are NULL for RAM
 * @has_other_job: whether any station holds a rank under a key that conflicts; under region->lock
 * @claim: take a rank from the other stations, and bring its slot up to date; under region->lock
 * @vacate: tell them that the rank has ended as its slot says; under region->lock
 * @forward: if another station holds the rank or nobody does, wake it there and return true
 */
struct shmbell_kind {
	struct module *owner;
	int (*create)(struct shmbell_region *region);
	void (*destroy)(struct shmbell_region *region);
	int (*mmap)(struct shmbell_region *region, struct vm_area_struct *vma);
	int (*mmap_header)(struct shmbell_region *region, struct vm_area_struct *vma);
	bool (*has_other_job)(struct shmbell_region *region, u64 job);
	int (*claim)(struct shmbell_region *region, u32 index, u64 job);
	void (*vacate)(struct shmbell_region *region, u32 index);
	bool (*forward)(struct shmbell_region *region, u32 index);
};

/**
 * struct shmbell_slot - the state of a rank that outlasts its generations
 * @sleepers: threads in SHMBELL_IOC_WAIT; its lock is the slot lock
 * @status: on the status page. The slot lock guards it, and @holder also needs region->lock
 * @bound: bells that go to eventfds; written under both @signal_lock and the slot lock
 * @due: those of @bound that were rung and not yet signalled; under the slot lock
 * @rings: counted under the slot lock, in the cache line that taking it has dirtied
 * @sleeps: likewise
 * @pollers: poll() on any generation
 * @signal_lock: guards @outputs
 * @outputs: the eventfds behind @bound
 * @work: signals @due and wakes @pollers for a ringer that may not
 * @pid: the last two holders in this kernel, by the parity of their generation; under region->lock
 * @pid_generation: which generations those are
 * @job: the key of the latest holder in this kernel; under region->lock
 */
struct shmbell_slot {
	wait_queue_head_t sleepers;
	struct shmbell_rank_status *status;
	u32 bound;
	u32 due;
	u64 rings;
	u64 sleeps;
	wait_queue_head_t pollers;
	spinlock_t signal_lock; /* see above */
	struct list_head outputs;
	struct delayed_work work;
	struct pid *pid[2];
	u32 pid_generation[2];
	u64 job;
} ____cacheline_aligned_in_smp;

/**
 * struct shmbell_region - named memory and its ranks
 * @slots: one for each rank
 * @shape: fixed by the creator, like @name, @owner, @gid, @mode and @kind
 * @name: padded with NULs
 * @owner: the user to whom the name belongs
 * @gid: the group that @mode speaks of
 * @mode: who else may join
 * @kind: supplies @memory
 * @memory: belongs to @kind
 * @status: the status page
 * @ref: one for each rank file and each joiner
 * @node: in the table of names
 * @id: grows with each region that gets a name
 * @lock: serialises creation, joins, ends and eventfd inputs, and guards @holders
 * @holders: ranks held here. Whoever takes @lock and finds 0 in RAM has one that lost its name
 * @ready: it was created, and has had a holder
 * @changes: joins, leaves and deaths, by the state that they led to; under @lock
 */
struct shmbell_region {
	struct shmbell_slot *slots;
	struct shmbell_shape shape;
	char name[SHMBELL_NAME_BYTES];
	kuid_t owner;
	kgid_t gid;
	u32 mode;
	const struct shmbell_kind *kind;
	void *memory;
	struct shmbell_status_page *status;
	struct kref ref;
	struct hlist_node node;
	u64 id;
	struct mutex lock; /* see above */
	unsigned int holders;
	bool ready;
	u64 changes[SHMBELL_HOLDER_STATE_MASK + 1];
};

/* A place in the table of names that stays good while regions come and go. It starts as zero. */
struct shmbell_cursor {
	u64 id;
	u32 bucket;
	u32 rank;
};

/**
 * struct shmbell_rank - one generation
 * @region: NULL until the join succeeds
 * @slot: in @region
 * @table: the joiner's file table, only ever compared, or NULL once the generation has ended;
 *	written under both region->lock and the slot lock. The table cannot be freed without
 *	flushing this file, which clears the pointer, so a new table at that address never matches
 * @seen: the event count at the latest SHMBELL_WAIT_CLEAR; under the slot lock
 * @spin_ns: how long a ring-and-wait spins for the answer; a hint, under no lock
 * @inputs: eventfds that ring on this rank's behalf; under region->lock
 */
struct shmbell_rank {
	struct shmbell_region *region;
	struct shmbell_slot *slot;
	fl_owner_t table;
	u32 seen;
	u32 spin_ns;
	struct list_head inputs;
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
	if (err)
		return err;
	return ((u32 *)arg)[1] & ~known ? -EOPNOTSUPP : 0;
}

static __always_inline int shmbell_copy_arg(void *arg, size_t size, const void __user *user,
					    u32 known)
{
	return shmbell_copy_grown_arg(arg, size, size, user, known);
}

/* bell.c */
void shmbell_slot_init(struct shmbell_slot *slot, struct shmbell_rank_status *status);
void shmbell_slot_destroy(struct shmbell_slot *slot);
void shmbell_slot_hold(struct shmbell_slot *slot, struct shmbell_rank *rank);
void shmbell_slot_vacate(struct shmbell_rank *rank, u32 state);
void shmbell_slot_mirror(struct shmbell_slot *slot, const struct shmbell_rank_status *holder);
void shmbell_slot_ring(struct shmbell_slot *slot, const struct shmbell_target *target,
		       enum shmbell_ring_mode mode);
int shmbell_target_check(const struct shmbell_region *region, const struct shmbell_target *target);
void shmbell_target_ring(struct shmbell_region *region, const struct shmbell_target *target,
			 enum shmbell_ring_mode mode);
int shmbell_rank_wait(struct shmbell_rank *rank, struct shmbell_ioc_wait *arg);
void shmbell_rank_untake(struct shmbell_rank *rank, u32 bells);
__poll_t shmbell_rank_poll(struct file *file, poll_table *table);

/* dmabuf.c */
int shmbell_export(struct shmbell_region *region, const struct shmbell_ioc_export *arg);

/* eventfd.c */
int shmbell_output_bind(struct shmbell_rank *rank, int fd, u32 bells);
void shmbell_output_signal(struct shmbell_slot *slot);
int shmbell_input_bind(struct shmbell_rank *rank, int fd, const struct shmbell_target *target);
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

/* quota.c */
void shmbell_quota_init(void);
struct shmbell_quota *shmbell_quota_charge(kuid_t uid, u64 pages);
void shmbell_quota_uncharge(struct shmbell_quota *quota, u64 pages);
void shmbell_quota_report(kuid_t uid, struct shmbell_ioc_info *info);

/* ram.c */
extern const struct shmbell_kind shmbell_ram_kind;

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
pid_t shmbell_region_pid(struct shmbell_region *region, u32 index, u32 generation);
void shmbell_region_put(struct shmbell_region *region);

#endif /* SHMBELL_CORE_H */
