// SPDX-License-Identifier: GPL-2.0
/* Regions: their names, who may join them, and who holds which rank. */
#include <linux/capability.h>
#include <linux/hashtable.h>
#include <linux/jhash.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "core.h"
#include "trace.h"

/* Regions that are held or being created. Their holders or creator keep them alive. */
static DEFINE_HASHTABLE(names, 10);
static DEFINE_SPINLOCK(names_lock); /* guards the table; nests in region->lock */
static atomic64_t last_id;

static void region_free(struct kref *ref)
{
	struct shmbell_region *region = container_of(ref, struct shmbell_region, ref);
	u32 index;

	for (index = 0; region->slots && index < region->shape.ranks; index++) {
		cancel_work_sync(&region->slots[index].work);
		put_pid(region->slots[index].pid[0]);
		put_pid(region->slots[index].pid[1]);
	}
	if (region->memory)
		region->kind->destroy(region);
	module_put(region->kind->owner);
	kvfree(region->slots);
	vfree(region->status);
	mutex_destroy(&region->lock);
	kfree(region);
}

void shmbell_region_put(struct shmbell_region *region)
{
	kref_put(&region->ref, region_free);
}
EXPORT_SYMBOL_GPL(shmbell_region_put);

/* Return the region of that name with a reference. If there is none, give the name to @fresh. */
static struct shmbell_region *name_claim(kuid_t owner, const char *name,
					 struct shmbell_region *fresh)
{
	u32 hash = jhash(name, SHMBELL_NAME_BYTES, __kuid_val(owner));
	struct shmbell_region *region;

	spin_lock(&names_lock);
	hash_for_each_possible(names, region, node, hash)
		if (uid_eq(region->owner, owner) && !strcmp(region->name, name))
			break;
	if (region)
		kref_get(&region->ref);
	else if (fresh)
		hash_add(names, &fresh->node, hash);
	spin_unlock(&names_lock);
	return region;
}

/* Whoever only looks passes over a region that is being created, which may take long. */
static bool region_is_ready(const struct shmbell_region *region)
{
	/* Pairs with the release in region_announce(), the first of which follows the creation. */
	return smp_load_acquire(&region->ready);
}

/* Return the region with a reference, or NULL. */
struct shmbell_region *shmbell_region_find(kuid_t owner, const char *name)
{
	struct shmbell_region *region = name_claim(owner, name, NULL);

	if (!region || region_is_ready(region))
		return region;
	shmbell_region_put(region);
	return NULL;
}

/* Likewise the first one at or after @at, in the order of buckets and then of ids. */
struct shmbell_region *shmbell_region_seek(struct shmbell_cursor *at)
{
	struct shmbell_region *region, *found = NULL;

	spin_lock(&names_lock);
	for (; at->bucket < HASH_SIZE(names); at->bucket++, at->id = 0) {
		hlist_for_each_entry(region, &names[at->bucket], node)
			if (region->id >= at->id && (!found || region->id < found->id) &&
			    region_is_ready(region))
				found = region;
		if (found) {
			if (found->id != at->id)
				at->rank = 0;
			at->id = found->id;
			kref_get(&found->ref);
			break;
		}
	}
	spin_unlock(&names_lock);
	return found;
}

static void name_release(struct shmbell_region *region)
{
	lockdep_assert_held(&region->lock);
	spin_lock(&names_lock);
	hash_del(&region->node);
	spin_unlock(&names_lock);
}

/* Tell all but @except that the status page has changed. */
void shmbell_region_tell(struct shmbell_region *region, const struct shmbell_slot *except)
{
	static const struct shmbell_target event;
	u32 index;

	lockdep_assert_held(&region->lock);
	/* Pairs with the acquire with which user space reads the epoch before the holder words. */
	smp_store_release(&region->status->epoch, region->status->epoch + 1);
	for (index = 0; index < region->shape.ranks; index++)
		if (&region->slots[index] != except)
			shmbell_slot_ring(&region->slots[index], &event, SHMBELL_RING_OWN);
}
EXPORT_SYMBOL_GPL(shmbell_region_tell);

static void region_announce(struct shmbell_region *region, const struct shmbell_slot *slot)
{
	shmbell_region_tell(region, slot);
	if (shmbell_region_on_device(region))
		return;
	region->changes[shmbell_holder_state(slot->status->holder)]++;
	/* Pairs with region_is_ready(). Whoever hears of a region can then find it. */
	smp_store_release(&region->ready, true);
	shmbell_netlink_event(region, slot - region->slots);
}

static bool slot_is_held(const struct shmbell_slot *slot)
{
	return shmbell_holder_state(slot->status->holder) == SHMBELL_HOLDER_HELD;
}

static int region_claim(struct shmbell_region *region, u32 index, u64 job)
{
	if (shmbell_region_on_device(region))
		return region->kind->claim(region, index, job);
	return slot_is_held(&region->slots[index]) ? -EBUSY : 0;
}

pid_t shmbell_slot_pid(const struct shmbell_slot *slot, u32 generation)
{
	if (slot->pid_generation[generation & 1] != generation)
		return 0;
	return pid_vnr(slot->pid[generation & 1]);
}

/* Find the rank that @arg asks for, and leave it in arg->rank. On a device, that takes it. */
static int region_choose(struct shmbell_region *region, struct shmbell_ioc_join *arg)
{
	struct shmbell_slot *slot;
	u32 index = arg->rank;
	int err;

	if (arg->flags & SHMBELL_JOIN_ANY_RANK) {
		for (index = 1; index < region->shape.ranks; index++) {
			err = region_claim(region, index, arg->job);
			if (!err)
				arg->rank = index;
			if (err != -EBUSY)
				return err;
		}
		return -EUSERS;
	}
	if (index >= region->shape.ranks)
		return -ERANGE;
	index = array_index_nospec(index, region->shape.ranks);
	arg->rank = index;
	slot = &region->slots[index];
	err = region_claim(region, index, arg->job);
	if (err == -EBUSY && slot_is_held(slot))
		arg->pid = shmbell_slot_pid(slot, shmbell_holder_generation(slot->status->holder));
	return err;
}

/* Cannot fail. The caller's reference to @region passes to @rank. */
static void region_hold(struct shmbell_region *region, struct shmbell_rank *rank,
			struct shmbell_ioc_join *arg)
{
	struct shmbell_slot *slot = &region->slots[arg->rank];

	rank->region = region;
	rank->index = arg->rank;
	region->holders++;
	shmbell_slot_hold(slot, rank);
	arg->generation = rank->generation;
	put_pid(slot->pid[arg->generation & 1]);
	slot->pid[arg->generation & 1] = get_pid(task_tgid(current));
	slot->pid_generation[arg->generation & 1] = arg->generation;
	slot->job = arg->job;
	trace_shmbell_join(region, rank->index, 0);
	region_announce(region, slot);
}

/* As for a file, the first class that the caller is in decides; but root is nobody special. */
bool shmbell_region_admits(const struct shmbell_region *region)
{
	u32 needed = in_egroup_p(region->gid) ? 0060 : 0006;

	return uid_eq(region->owner, current_euid()) || (region->mode & needed) == needed;
}

static bool may_create(const struct shmbell_ioc_join *arg, kuid_t owner)
{
	return !(arg->flags & SHMBELL_JOIN_ATTACH) && uid_eq(owner, current_euid());
}

/* The classes that have both of their bits. */
static u32 mode_granted(u32 mode)
{
	return ((mode & 0060) == 0060 ? 0060 : 0) | ((mode & 0006) == 0006 ? 0006 : 0);
}

/* Whether the region admits somebody whom the joiner asks to keep out. */
static bool region_is_wider(const struct shmbell_region *region, const struct shmbell_ioc_join *arg)
{
	u32 has = mode_granted(region->mode), asked = arg->mode ? mode_granted(arg->mode) : has;
	kgid_t gid = region->gid;

	if (arg->flags & SHMBELL_JOIN_GID)
		gid = make_kgid(current_user_ns(), arg->gid);
	else if (arg->mode && may_create(arg, region->owner))
		gid = current_egid();
	/* With another group, a user of either class may be in the other. */
	if (has && !gid_eq(gid, region->gid))
		has = 0066;
	return has & ~asked;
}

static bool region_has_other_job(struct shmbell_region *region, u64 job)
{
	const struct shmbell_slot *slot;

	if (shmbell_region_on_device(region))
		return region->kind->has_other_job(region, job);
	for (slot = region->slots; slot < region->slots + region->shape.ranks; slot++)
		if (slot_is_held(slot) && shmbell_jobs_conflict(job, slot->job))
			return true;
	return false;
}

static int region_check(struct shmbell_region *region, struct shmbell_ioc_join *arg)
{
	struct shmbell_shape asked = arg->shape;

	if (!shmbell_region_admits(region))
		return -EACCES;
	if (arg->flags & SHMBELL_JOIN_EXCLUSIVE)
		return -EEXIST;
	arg->shape = region->shape;
	if (asked.protocol != region->shape.protocol)
		return -EPROTO;
	if (region_has_other_job(region, arg->job))
		return -EKEYREJECTED;
	if (region_is_wider(region, arg)) {
		arg->mode = region->mode;
		arg->gid = from_kgid_munged(current_user_ns(), region->gid);
		return -EBADE;
	}
	if (!(arg->flags & SHMBELL_JOIN_ATTACH) &&
	    memcmp(&asked, &region->shape, sizeof(asked)) != 0)
		return -EBADFD;
	return region_choose(region, arg);
}

/* Consumes the reference. -EAGAIN: the region lost its name meanwhile. */
int shmbell_region_enter(struct shmbell_region *region, struct shmbell_rank *rank,
			 struct shmbell_ioc_join *arg)
{
	/* This is where joiners wait for a creator. */
	int err = mutex_lock_killable(&region->lock);

	if (!err) {
		bool named = region->holders || shmbell_region_on_device(region);

		err = named ? region_check(region, arg) : -EAGAIN;
		if (!err)
			region_hold(region, rank, arg);
		mutex_unlock(&region->lock);
	}
	if (err)
		shmbell_region_put(region);
	return err;
}
EXPORT_SYMBOL_GPL(shmbell_region_enter);

/* A region without memory or a name. */
struct shmbell_region *shmbell_region_alloc(const struct shmbell_shape *shape,
					    const struct shmbell_kind *kind)
{
	struct shmbell_region *region = kzalloc(sizeof(*region), GFP_KERNEL_ACCOUNT);
	u32 index;

	if (!region)
		return NULL;
	region->shape = *shape;
	region->id = atomic64_inc_return(&last_id);
	region->kind = kind;
	__module_get(kind->owner);
	kref_init(&region->ref);
	mutex_init(&region->lock);
	region->status = vmalloc_user(struct_size(region->status, rank, shape->ranks));
	if (region->status)
		region->slots = kvcalloc(shape->ranks, sizeof(*region->slots), GFP_KERNEL_ACCOUNT);
	if (!region->slots) {
		shmbell_region_put(region);
		return NULL;
	}
	for (index = 0; index < shape->ranks; index++)
		shmbell_slot_init(&region->slots[index], &region->status->rank[index]);
	return region;
}
EXPORT_SYMBOL_GPL(shmbell_region_alloc);

/* The name is claimed before the memory, so of many joiners only one allocates. -EAGAIN: not us. */
static int region_create(struct shmbell_rank *rank, struct shmbell_ioc_join *arg, kgid_t gid)
{
	struct shmbell_region *region, *rival;
	int err = -EAGAIN;

	region = shmbell_region_alloc(&arg->shape, &shmbell_ram_kind);
	if (!region)
		return -ENOMEM;
	memcpy(region->name, arg->name, sizeof(region->name));
	region->owner = current_euid();
	region->gid = gid;
	region->mode = arg->mode;

	mutex_lock(&region->lock);
	rival = name_claim(region->owner, region->name, region);
	if (!rival) {
		err = region_choose(region, arg) ?: shmbell_ram_create(region);
		if (err)
			name_release(region);
		else
			region_hold(region, rank, arg);
	}
	mutex_unlock(&region->lock);

	if (rival)
		shmbell_region_put(rival);
	if (err)
		shmbell_region_put(region);
	return err;
}

int shmbell_region_join(struct file *node, struct file *file, struct shmbell_ioc_join *arg)
{
	struct shmbell_rank *rank = file->private_data;
	kuid_t owner = current_euid();
	kgid_t gid = current_egid();
	int err;

	if (arg->flags & SHMBELL_JOIN_DEVICE)
		return -ENODEV;
	if (arg->flags & SHMBELL_JOIN_OWNER)
		owner = shmbell_user(current_cred(), arg->owner);
	if (arg->flags & SHMBELL_JOIN_GID)
		gid = make_kgid(current_user_ns(), arg->gid);
	if (!uid_valid(owner) || !gid_valid(gid))
		return -EINVAL;
	if (may_create(arg, owner) && !in_egroup_p(gid) && !capable(CAP_CHOWN))
		return -EPERM;

	do {
		struct shmbell_region *region = name_claim(owner, arg->name, NULL);

		if (region)
			err = shmbell_region_enter(region, rank, arg);
		else
			err = may_create(arg, owner) ? region_create(rank, arg, gid) : -ENOENT;
	} while (err == -EAGAIN);
	return err;
}

int shmbell_region_end(struct shmbell_rank *rank, u32 state)
{
	struct shmbell_region *region = rank->region;
	struct shmbell_queue *queues = NULL;
	int err = -ESHUTDOWN;

	mutex_lock(&region->lock);
	if (!shmbell_rank_ended(rank)) {
		/* First, so that nothing rings on behalf of a rank that is known to have ended. */
		shmbell_eventfds_unbind(rank);
		shmbell_slot_vacate(rank, state);
		swap(queues, rank->slot->queues);
		if (region->kind->vacate)
			region->kind->vacate(region, rank->index);
		trace_shmbell_end(region, rank->index, 0);
		region_announce(region, rank->slot);
		/* Last, so that this end is reported before the name's next join. */
		if (!--region->holders)
			name_release(region);
		err = 0;
	}
	mutex_unlock(&region->lock);
	shmbell_queues_free(queues, region->shape.ranks);
	return err;
}

/* For fdinfo. The name is the user's text, so it is escaped. */
void shmbell_region_show(struct seq_file *out, const struct shmbell_region *region)
{
	seq_printf(out, "shmbell-region:\t%*pE\nshmbell-id:\t%llu\n", (int)strlen(region->name),
		   region->name, region->id);
}
