// SPDX-License-Identifier: GPL-2.0
/* The file that is a rank. */
#include <linux/anon_inodes.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "core.h"

#define WAIT_FLAGS (SHMBELL_WAIT_EVENTS | SHMBELL_WAIT_RING | SHMBELL_WAIT_CLEAR)
#define EXPORT_FLAGS (SHMBELL_EXPORT_READ_ONLY | SHMBELL_EXPORT_POOLS)
#define HEADER_PAGE (SHMBELL_OFFSET_HEADER >> PAGE_SHIFT)
#define MEMORY_PAGE (SHMBELL_OFFSET_MEMORY >> PAGE_SHIFT)
#define POOLS_PAGE ((unsigned long)(SHMBELL_OFFSET_POOLS >> PAGE_SHIFT))

union rank_arg {
	struct shmbell_ioc_leave leave;
	struct shmbell_ioc_ring ring;
	struct shmbell_ioc_wait wait;
	struct shmbell_ioc_eventfd_out out;
	struct shmbell_ioc_eventfd_in in;
	struct shmbell_ioc_pid pid;
	struct shmbell_ioc_export export;
	struct shmbell_ioc_pool pool;
	struct shmbell_ioc_parcel parcel;
};

static int rank_leave(struct shmbell_rank *rank)
{
	fl_owner_t table = READ_ONCE(rank->table);

	if (table && table != current->files)
		return -ECHILD;
	return shmbell_region_end(rank, SHMBELL_HOLDER_LEFT);
}

/* A ringer that @will_sleep offers its CPU to the rank that it wakes, if that is only one. */
static int rank_ring(struct shmbell_rank *rank, const struct shmbell_target *target,
		     bool will_sleep)
{
	int count = shmbell_target_check(rank->region, target);
	int err = count < 0 ? count : shmbell_rank_error(rank);

	if (!err)
		shmbell_target_ring(rank->region, target,
				    will_sleep && count == 1 ? SHMBELL_RING_SYNC :
							       SHMBELL_RING_PLAIN);
	return err;
}

static int rank_wait(struct shmbell_rank *rank, struct shmbell_ioc_wait *arg,
		     struct shmbell_ioc_wait __user *user)
{
	bool rings = arg->flags & SHMBELL_WAIT_RING;
	int err;

	if (arg->pad || (!rings && memchr_inv(&arg->target, 0, sizeof(arg->target))))
		return -EINVAL;
	/* Before any bells are taken, which a failure to report them would lose. */
	if (put_user(0, &user->rung))
		return -EFAULT;
	err = rings ? rank_ring(rank, &arg->target, arg->deadline_ns) : 0;
	err = err ?: shmbell_rank_wait(rank, arg);
	if ((err == -ERESTARTSYS || err == -ERESTARTNOHAND) && rings)
		return -EINTR; /* a restart would ring again */
	if (err && err != -ETIMEDOUT)
		return err;
	return put_user(arg->rung, &user->rung) ?: put_user(arg->events, &user->events) ?: err;
}

static int rank_eventfd_in(struct shmbell_rank *rank, const struct shmbell_ioc_eventfd_in *arg)
{
	int count = shmbell_target_check(rank->region, &arg->target);
	bool unbinds = arg->flags & SHMBELL_EVENTFD_UNBIND;

	if (arg->pad || (unbinds && memchr_inv(&arg->target, 0, sizeof(arg->target))))
		return -EINVAL;
	if (unbinds)
		return shmbell_input_unbind(rank, arg->fd);
	return count < 0 ? count : shmbell_input_bind(rank, arg->fd, &arg->target, count);
}

/* The lock keeps the rank from ending meanwhile. */
static int rank_eventfd(struct shmbell_rank *rank, bool in, const union rank_arg *arg)
{
	int err = -EINVAL;

	if (shmbell_region_on_device(rank->region))
		return -EOPNOTSUPP;
	mutex_lock(&rank->region->lock);
	if (shmbell_rank_ended(rank))
		err = -ESHUTDOWN;
	else if (in)
		err = rank_eventfd_in(rank, &arg->in);
	else if (arg->out.bells)
		err = shmbell_output_bind(rank, arg->out.fd, arg->out.bells);
	mutex_unlock(&rank->region->lock);
	return err;
}

static int rank_pid(struct shmbell_rank *rank, struct shmbell_ioc_pid *arg,
		    struct shmbell_ioc_pid __user *user)
{
	struct shmbell_region *region = rank->region;
	u32 index = array_index_nospec(arg->rank, region->shape.ranks);

	if (arg->pad || arg->rank >= region->shape.ranks)
		return -EINVAL;
	if (shmbell_rank_ended(rank))
		return -ESHUTDOWN;
	mutex_lock(&region->lock);
	arg->pid = shmbell_slot_pid(&region->slots[index], arg->generation);
	mutex_unlock(&region->lock);
	return put_user(arg->pid, &user->pid);
}

static long rank_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	struct shmbell_rank *rank = file->private_data;
	void __user *user = (void __user *)address;
	union rank_arg arg;
	int err;

	switch (command) {
	case SHMBELL_IOC_WAIT:
		err = shmbell_copy_arg(&arg, sizeof(arg.wait), user, WAIT_FLAGS);
		return err ?: rank_wait(rank, &arg.wait, user);
	case SHMBELL_IOC_RING:
		err = shmbell_copy_arg(&arg, sizeof(arg.ring), user, 0);
		return err ?: rank_ring(rank, &arg.ring.target, false);
	case SHMBELL_IOC_LEAVE:
		return shmbell_copy_arg(&arg, sizeof(arg.leave), user, 0) ?: rank_leave(rank);
	case SHMBELL_IOC_EVENTFD_OUT:
		err = shmbell_copy_arg(&arg, sizeof(arg.out), user, 0);
		return err ?: rank_eventfd(rank, false, &arg);
	case SHMBELL_IOC_EVENTFD_IN:
		err = shmbell_copy_arg(&arg, sizeof(arg.in), user, SHMBELL_EVENTFD_UNBIND);
		return err ?: rank_eventfd(rank, true, &arg);
	case SHMBELL_IOC_PID:
		err = shmbell_copy_arg(&arg, sizeof(arg.pid), user, 0);
		return err ?: rank_pid(rank, &arg.pid, user);
	case SHMBELL_IOC_EXPORT:
		if (!IS_ENABLED(CONFIG_DMA_SHARED_BUFFER))
			return -EOPNOTSUPP;
		err = shmbell_copy_arg(&arg, sizeof(arg.export), user, EXPORT_FLAGS);
		return err ?: shmbell_rank_error(rank) ?: shmbell_export(rank->region, &arg.export);
	case SHMBELL_IOC_POOL:
		err = shmbell_copy_arg(&arg, sizeof(arg.pool), user, SHMBELL_POOL_FREE);
		err = err ?: shmbell_rank_error(rank);
		return err ?: shmbell_pool_change(rank->region, &arg.pool);
	case SHMBELL_IOC_SEND_PARCEL:
		err = shmbell_copy_arg(&arg, sizeof(arg.parcel), user, 0);
		return err ?: shmbell_parcel_send(rank, &arg.parcel);
	case SHMBELL_IOC_RECEIVE_PARCEL:
		err = shmbell_copy_arg(&arg, sizeof(arg.parcel), user, 0);
		return err ?: shmbell_parcel_receive(rank, &arg.parcel, user);
	default:
		return -ENOTTY;
	}
}

int shmbell_region_mmap(struct shmbell_region *region, struct vm_area_struct *vma)
{
	if (vma->vm_pgoff < MEMORY_PAGE) {
		if (vma->vm_flags & VM_WRITE)
			return -EACCES;
		/* Stops mprotect() and ptrace() too. The kernel relies on what the page holds. */
		vm_flags_clear(vma, VM_MAYWRITE);
		if (vma->vm_pgoff == HEADER_PAGE && region->kind->mmap_header)
			return region->kind->mmap_header(region, vma);
		return remap_vmalloc_range(vma, region->status, vma->vm_pgoff);
	}

	/* The caller has checked that the offset and the length do not overflow. */
	vma->vm_pgoff -= MEMORY_PAGE;
	if (vma->vm_pgoff + vma_pages(vma) > PAGE_ALIGN(region->shape.bytes) >> PAGE_SHIFT)
		return -EINVAL;
	return region->kind->mmap(region, vma);
}

static int rank_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct shmbell_rank *rank = file->private_data;
	int err = vma->vm_flags & VM_SHARED ? shmbell_rank_error(rank) : -EINVAL;

	if (err)
		return err;
	if (vma->vm_pgoff < POOLS_PAGE || shmbell_region_on_device(rank->region))
		return shmbell_region_mmap(rank->region, vma);
	vma->vm_pgoff -= POOLS_PAGE;
	return shmbell_pool_mmap(rank->region, vma);
}

#ifdef CONFIG_TRANSPARENT_HUGEPAGE
/* Huge pages are aligned within the memory or the pools' space, and not within this file. */
static unsigned long rank_get_unmapped_area(struct file *file, unsigned long address,
					    unsigned long bytes, unsigned long page,
					    unsigned long flags)
{
	page -= page < POOLS_PAGE ? MEMORY_PAGE : POOLS_PAGE;
	return thp_get_unmapped_area(file, address, bytes, page, flags);
}
#else
#define rank_get_unmapped_area NULL
#endif

static void rank_show_fdinfo(struct seq_file *out, struct file *file)
{
	const struct shmbell_rank *rank = file->private_data;

	shmbell_region_show(out, rank->region);
	seq_printf(out, "shmbell-rank:\t%u\nshmbell-generation:\t%u\nshmbell-ended:\t%d\n",
		   rank->index, rank->generation, shmbell_rank_ended(rank));
}

/* Forked children and mappings put off the release, so a rank dies here. */
static int rank_flush(struct file *file, fl_owner_t table)
{
	struct shmbell_rank *rank = file->private_data;

	if (table && table == READ_ONCE(rank->table))
		shmbell_region_end(rank, SHMBELL_HOLDER_DIED);
	return 0;
}

static int rank_release(struct inode *inode, struct file *file)
{
	struct shmbell_rank *rank = file->private_data;

	if (rank->region) {
		shmbell_region_end(rank, SHMBELL_HOLDER_DIED);
		shmbell_region_put(rank->region);
	}
	mutex_destroy(&rank->receive_lock);
	kfree(rank);
	return 0;
}

static const struct file_operations rank_fops = {
	.owner = THIS_MODULE,
#ifdef FOP_UNSIGNED_OFFSET
	.fop_flags = FOP_UNSIGNED_OFFSET, /* or a 32-bit kernel would map only the first 4 GiB */
#endif
	.unlocked_ioctl = rank_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.poll = shmbell_rank_poll,
	.mmap = rank_mmap,
	.get_unmapped_area = rank_get_unmapped_area,
	.show_fdinfo = rank_show_fdinfo,
	.flush = rank_flush,
	.release = rank_release,
};

/* A file whose private data is a rank that has yet to join. */
struct file *shmbell_rank_file(void)
{
	struct shmbell_rank *rank = kzalloc(sizeof(*rank), GFP_KERNEL_ACCOUNT);
	struct file *file;

	if (!rank)
		return ERR_PTR(-ENOMEM);
	INIT_LIST_HEAD(&rank->inputs);
	mutex_init(&rank->receive_lock);
	file = anon_inode_getfile("[shmbell]", &rank_fops, rank, O_RDWR);
	if (IS_ERR(file))
		kfree(rank);
	else
		compat_allow_any_offset(file);
	return file;
}
