// SPDX-License-Identifier: GPL-2.0
/*
 * Parcels: descriptors on their way from one rank to another.
 *
 * A parcel may hold any file, even its receiver's own or a socket that holds that. Such a cycle
 * needs no collector: a generation ends when its joiner's file table closes the descriptor, however
 * many references remain, and that empties its queues. No file keeps a file table alive.
 */
#include <linux/capability.h>
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/nospec.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "core.h"

struct parcel {
	struct list_head node;
	struct shmbell_quota *quota; /* the sender's, which counts @files */
	u64 key;
	u32 generation; /* the sender's */
	u32 count;
	struct file *files[];
};

/* What one rank has sent to a generation, the oldest first. */
struct shmbell_queue {
	struct list_head parcels;
	unsigned int length;
};

/* Dropping a file may run anybody's code, so no lock is held. */
static void parcel_free(struct parcel *parcel)
{
	u32 index;

	for (index = 0; index < parcel->count; index++)
		fput(parcel->files[index]);
	if (parcel->quota)
		shmbell_quota_uncharge_files(parcel->quota, parcel->count);
	kfree(parcel);
}

/* Free what a generation that has ended left in its slot. */
void shmbell_queues_free(struct shmbell_queue *queues, u32 ranks)
{
	struct parcel *parcel, *next;
	u32 index;

	for (index = 0; queues && index < ranks; index++) {
		list_for_each_entry_safe(parcel, next, &queues[index].parcels, node) {
			parcel_free(parcel);
			cond_resched();
		}
	}
	kfree(queues);
}

static int parcel_pack(struct parcel *parcel, const struct shmbell_ioc_parcel *arg)
{
	unsigned long limit = rlimit(RLIMIT_NOFILE);
	struct shmbell_quota *quota;

	for (; parcel->count < arg->count; parcel->count++) {
		parcel->files[parcel->count] = fget_raw(arg->fds[parcel->count]);
		if (!parcel->files[parcel->count])
			return -EBADF;
	}
	quota = shmbell_quota_charge_files(current_euid(), parcel->count, limit);
	if (quota == ERR_PTR(-ETOOMANYREFS) && capable(CAP_SYS_RESOURCE))
		quota = shmbell_quota_charge_files(current_euid(), parcel->count, ULONG_MAX);
	if (IS_ERR(quota))
		return PTR_ERR(quota);
	parcel->quota = quota;
	return 0;
}

static int parcel_post(struct parcel *parcel, struct shmbell_rank *sender,
		       struct shmbell_slot *slot, u32 generation)
{
	u32 index, ranks = sender->region->shape.ranks;
	struct shmbell_queue *queue;

	lockdep_assert_held(&sender->region->lock);
	/* So whoever has seen the sender's end finds all that it sent. */
	if (shmbell_rank_ended(sender))
		return -ESHUTDOWN;
	if (slot->status->holder != shmbell_holder(generation, SHMBELL_HOLDER_HELD))
		return -ESRCH;
	if (!slot->queues) {
		slot->queues = kcalloc(ranks, sizeof(*slot->queues), GFP_KERNEL_ACCOUNT);
		if (!slot->queues)
			return -ENOMEM;
		for (index = 0; index < ranks; index++)
			INIT_LIST_HEAD(&slot->queues[index].parcels);
	}
	queue = &slot->queues[sender->index];
	if (queue->length >= SHMBELL_MAX_PARCELS)
		return -EAGAIN;
	list_add_tail(&parcel->node, &queue->parcels);
	queue->length++;
	return 0;
}

/* Return the index of the other rank, or an error. */
static int parcel_peer(const struct shmbell_rank *rank, const struct shmbell_ioc_parcel *arg)
{
	if (shmbell_region_on_device(rank->region))
		return -EOPNOTSUPP;
	if (arg->pad || arg->rank >= rank->region->shape.ranks)
		return -EINVAL;
	return (int)array_index_nospec(arg->rank, rank->region->shape.ranks);
}

int shmbell_parcel_send(struct shmbell_rank *rank, const struct shmbell_ioc_parcel *arg)
{
	struct shmbell_region *region = rank->region;
	int err, peer = parcel_peer(rank, arg);
	struct parcel *parcel;

	if (peer < 0)
		return peer;
	if (!arg->count || arg->count > SHMBELL_PARCEL_FDS ||
	    arg->generation > SHMBELL_GENERATION_MASK)
		return -EINVAL;
	parcel = kzalloc(struct_size(parcel, files, arg->count), GFP_KERNEL_ACCOUNT);
	if (!parcel)
		return -ENOMEM;
	parcel->key = arg->key;
	parcel->generation = rank->generation;

	err = parcel_pack(parcel, arg);
	if (!err) {
		mutex_lock(&region->lock);
		err = parcel_post(parcel, rank, &region->slots[peer], arg->generation);
		mutex_unlock(&region->lock);
	}
	if (err)
		parcel_free(parcel);
	return err;
}

static struct parcel *parcel_take(struct shmbell_rank *rank, u32 peer)
{
	struct parcel *parcel = ERR_PTR(-EAGAIN);
	struct shmbell_queue *queues;

	mutex_lock(&rank->region->lock);
	queues = rank->slot->queues;
	if (shmbell_rank_ended(rank)) {
		parcel = ERR_PTR(-ESHUTDOWN);
	} else if (queues && queues[peer].length) {
		parcel = list_first_entry(&queues[peer].parcels, struct parcel, node);
		list_del(&parcel->node);
		queues[peer].length--;
	}
	mutex_unlock(&rank->region->lock);
	return parcel;
}

/* Undo parcel_take(), unless the generation has ended since. */
static bool parcel_put_back(struct parcel *parcel, struct shmbell_rank *rank, u32 peer)
{
	bool lasts;

	mutex_lock(&rank->region->lock);
	lasts = !shmbell_rank_ended(rank);
	if (lasts) {
		list_add(&parcel->node, &rank->slot->queues[peer].parcels);
		rank->slot->queues[peer].length++;
	}
	mutex_unlock(&rank->region->lock);
	return lasts;
}

static int check_room(u32 count)
{
	int fds[SHMBELL_PARCEL_FDS], err = 0;
	u32 taken;

	for (taken = 0; taken < count; taken++) {
		fds[taken] = get_unused_fd_flags(O_CLOEXEC);
		if (fds[taken] < 0) {
			err = fds[taken];
			break;
		}
	}
	while (taken)
		put_unused_fd(fds[--taken]);
	return err;
}

/*
 * Install all of the files or none. A module can ask the security modules only by installing one,
 * and closing it again has effects, such as on record locks. So whatever else can fail is tried
 * first, and only a refusal or a race with another thread leads to that.
 */
static int parcel_unpack(const struct parcel *parcel, struct shmbell_ioc_parcel *arg,
			 struct shmbell_ioc_parcel __user *user)
{
	u32 done = 0;
	int err;

	arg->key = parcel->key;
	arg->generation = parcel->generation;
	arg->count = parcel->count;
	memset(arg->fds, -1, sizeof(arg->fds));
	err = copy_to_user(user, arg, sizeof(*arg)) ? -EFAULT : check_room(parcel->count);

	while (!err && done < parcel->count) {
		int fd = compat_receive_fd(parcel->files[done], user->fds);

		if (fd < 0)
			err = fd;
		else
			arg->fds[done++] = fd;
	}
	if (!err && copy_to_user(user->fds, arg->fds, sizeof(arg->fds)))
		err = -EFAULT;
	while (err && done)
		close_fd(arg->fds[--done]);
	return err;
}

int shmbell_parcel_receive(struct shmbell_rank *rank, struct shmbell_ioc_parcel *arg,
			   struct shmbell_ioc_parcel __user *user)
{
	int err, peer = parcel_peer(rank, arg);
	struct parcel *parcel;

	if (peer < 0)
		return peer;
	if (mutex_lock_killable(&rank->receive_lock))
		return -EINTR;
	parcel = parcel_take(rank, peer);
	err = IS_ERR(parcel) ? (int)PTR_ERR(parcel) : parcel_unpack(parcel, arg, user);
	/* One that a security module refused would block the queue for ever, so it goes. */
	if (!IS_ERR(parcel) && (err == -EMFILE || err == -ENOMEM || err == -EFAULT) &&
	    parcel_put_back(parcel, rank, peer))
		parcel = NULL;
	mutex_unlock(&rank->receive_lock);

	if (!IS_ERR_OR_NULL(parcel))
		parcel_free(parcel);
	return err;
}
