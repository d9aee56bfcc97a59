// SPDX-License-Identifier: GPL-2.0
/* The file that is a rank. */
#include <linux/anon_inodes.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "core.h"

#define WAIT_FLAGS (SHMBELL_WAIT_EVENTS | SHMBELL_WAIT_RING | SHMBELL_WAIT_CLEAR)

static bool target_is_zero(const struct shmbell_target *target)
{
	static const struct shmbell_target zero;

	return !memcmp(target, &zero, sizeof(zero));
}

static int rank_leave(struct shmbell_rank *rank, void __user *user)
{
	fl_owner_t table = READ_ONCE(rank->table);
	struct shmbell_ioc_leave arg;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, 0);
	if (err)
		return err;
	if (table && table != current->files)
		return -ECHILD;
	return shmbell_region_end(rank, SHMBELL_HOLDER_LEFT);
}

static int rank_ring(struct shmbell_rank *rank, void __user *user)
{
	struct shmbell_ioc_ring arg;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, 0);
	if (err)
		return err;
	err = shmbell_target_check(rank->region, &arg.target);
	if (err < 0)
		return err;
	err = shmbell_rank_error(rank);
	if (!err)
		shmbell_target_ring(rank->region, &arg.target, SHMBELL_RING_PLAIN);
	return err;
}

static int rank_wait(struct shmbell_rank *rank, struct shmbell_ioc_wait __user *user)
{
	struct shmbell_ioc_wait arg;
	u64 reply;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, WAIT_FLAGS);
	if (err)
		return err;
	if (arg.pad || (!(arg.flags & SHMBELL_WAIT_RING) && !target_is_zero(&arg.target)))
		return -EINVAL;
	err = shmbell_rank_wait(rank, &arg);
	if (err && err != -ETIMEDOUT)
		return err;

	/* The two results are neighbours, and leave in one store. */
	memcpy(&reply, (char *)&arg + offsetof(typeof(arg), rung), sizeof(reply));
	if (put_user(reply, (u64 __user *)&user->rung)) {
		shmbell_rank_untake(rank, arg.rung);
		return -EFAULT;
	}
	return err;
}

static int rank_eventfd_out(struct shmbell_rank *rank, void __user *user)
{
	struct shmbell_ioc_eventfd_out arg;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, 0);
	if (err)
		return err;
	if (shmbell_region_on_device(rank->region))
		return -EOPNOTSUPP;
	return arg.bells ? shmbell_output_bind(rank, arg.fd, arg.bells) : -EINVAL;
}

static int rank_eventfd_in(struct shmbell_rank *rank, void __user *user)
{
	struct shmbell_ioc_eventfd_in arg;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, SHMBELL_EVENTFD_UNBIND);
	if (err)
		return err;
	if (arg.pad)
		return -EINVAL;
	if (shmbell_region_on_device(rank->region))
		return -EOPNOTSUPP;
	if (arg.flags & SHMBELL_EVENTFD_UNBIND)
		return target_is_zero(&arg.target) ? shmbell_input_unbind(rank, arg.fd) : -EINVAL;
	err = shmbell_target_check(rank->region, &arg.target);
	return err < 0 ? err : shmbell_input_bind(rank, arg.fd, &arg.target);
}

static int rank_pid(struct shmbell_rank *rank, struct shmbell_ioc_pid __user *user)
{
	struct shmbell_ioc_pid arg;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, 0);
	if (err)
		return err;
	if (arg.pad || arg.rank >= rank->region->shape.ranks)
		return -EINVAL;
	if (shmbell_rank_ended(rank))
		return -ESHUTDOWN;
	arg.pid = shmbell_region_pid(rank->region, arg.rank, arg.generation);
	return put_user(arg.pid, &user->pid);
}

static int rank_export(struct shmbell_rank *rank, void __user *user)
{
	struct shmbell_ioc_export arg;
	int err;

	if (!IS_ENABLED(CONFIG_DMA_SHARED_BUFFER))
		return -EOPNOTSUPP;
	err = shmbell_copy_arg(&arg, sizeof(arg), user, SHMBELL_EXPORT_READ_ONLY);
	err = err ?: shmbell_rank_error(rank);
	return err ?: shmbell_export(rank->region, &arg);
}

static long rank_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	struct shmbell_rank *rank = file->private_data;
	void __user *user = (void __user *)arg;

	switch (command) {
	case SHMBELL_IOC_WAIT:
		return rank_wait(rank, user);
	case SHMBELL_IOC_RING:
		return rank_ring(rank, user);
	case SHMBELL_IOC_LEAVE:
		return rank_leave(rank, user);
	case SHMBELL_IOC_EVENTFD_OUT:
		return rank_eventfd_out(rank, user);
	case SHMBELL_IOC_EVENTFD_IN:
		return rank_eventfd_in(rank, user);
	case SHMBELL_IOC_PID:
		return rank_pid(rank, user);
	case SHMBELL_IOC_EXPORT:
		return rank_export(rank, user);
	default:
		return -ENOTTY;
	}
}

int shmbell_region_mmap(struct shmbell_region *region, struct vm_area_struct *vma)
{
	const unsigned long first = SHMBELL_OFFSET_MEMORY >> PAGE_SHIFT;
	const unsigned long header = SHMBELL_OFFSET_HEADER >> PAGE_SHIFT;

	if (vma->vm_pgoff < first) {
		if (vma->vm_flags & VM_WRITE)
			return -EACCES;
		/* Stops mprotect() and ptrace() too. The kernel relies on what the page holds. */
		vm_flags_clear(vma, VM_MAYWRITE);
		if (vma->vm_pgoff != header || !region->kind->mmap_header)
			return remap_vmalloc_range(vma, region->status, vma->vm_pgoff);
		if (vma->vm_end - vma->vm_start > SHMBELL_HEADER_BYTES)
			return -EINVAL;
		vma->vm_pgoff = 0;
		return region->kind->mmap_header(region, vma);
	}

	/* The caller has checked that the offset and the length do not overflow. */
	if (vma->vm_pgoff - first + vma_pages(vma) > PAGE_ALIGN(region->shape.bytes) >> PAGE_SHIFT)
		return -EINVAL;
	vma->vm_pgoff -= first;
	return region->kind->mmap(region, vma);
}

static int rank_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct shmbell_rank *rank = file->private_data;

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	return shmbell_rank_error(rank) ?: shmbell_region_mmap(rank->region, vma);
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
	kfree(rank);
	return 0;
}

static const struct file_operations rank_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = rank_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.poll = shmbell_rank_poll,
	.mmap = rank_mmap,
	.flush = rank_flush,
	.release = rank_release,
};

/* A file whose private data is a rank that has yet to join. */
struct file *shmbell_rank_file(void)
{
	struct shmbell_rank *rank;
	struct file *file;

	rank = kzalloc(sizeof(*rank), GFP_KERNEL_ACCOUNT);
	if (!rank)
		return ERR_PTR(-ENOMEM);
	INIT_LIST_HEAD(&rank->inputs);
	file = anon_inode_getfile("[shmbell]", &rank_fops, rank, O_RDWR);
	if (IS_ERR(file))
		kfree(rank);
	return file;
}
