// SPDX-License-Identifier: GPL-2.0
/*
 * The pools' space of a region in RAM: a sparse shmem file, made on first use.
 *
 * A granule has all of its pages and is charged to somebody, or it has none. So pages come only
 * from pool_fill(), and mappings never get shmem's own fault handler.
 */
#include <linux/bitmap.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/rcupdate.h>
#include <linux/sched/signal.h>
#include <linux/shmem_fs.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "core.h"

#define GRANULE_PAGES ((pgoff_t)SHMBELL_POOL_GRANULE >> PAGE_SHIFT)
/* On a 32-bit kernel, the offsets for mmap() run out first. */
#define SPACE_BYTES min_t(u64, SHMBELL_POOL_SPACE, MAX_LFS_FILESIZE - SHMBELL_OFFSET_POOLS)
#define SPACE_GRANULES ((unsigned long)(SPACE_BYTES / SHMBELL_POOL_GRANULE))
#if defined(CONFIG_TRANSPARENT_HUGEPAGE) && !COMPAT_COLLAPSES_ANY_SHMEM
#define HUGE_GRANULES (HPAGE_PMD_SIZE / SHMBELL_POOL_GRANULE)
#else
#define HUGE_GRANULES 1UL
#endif

/* The file's private data. Below, ranges are in granules, and exclude their end. */
struct pool_space {
	struct mutex lock; /* held to change @charges or the file's pages; nests in mmap_lock */
	struct xarray charges; /* by granule, the quota that it counts against */
};

static loff_t granule_offset(unsigned long granule)
{
	return (loff_t)granule * SHMBELL_POOL_GRANULE;
}

static bool has_entry(struct xarray *array, unsigned long first, unsigned long count)
{
	return xa_find(array, &first, first + count - 1, XA_PRESENT);
}

/* Move @granule on to one that has memory, and return who pays for it, or NULL. */
static struct shmbell_quota *pool_next(struct pool_space *space, unsigned long *granule,
				       unsigned long end)
{
	return *granule < end ? xa_find(&space->charges, granule, end - 1, XA_PRESENT) : NULL;
}

/* The pages go first, so that nobody ever has more than the cap. */
static void pool_drop(struct file *file, unsigned long first, unsigned long end)
{
	loff_t from = granule_offset(first), bytes = granule_offset(end - first);
	struct pool_space *space = file->private_data;
	unsigned long granule = first;
	struct shmbell_quota *quota;

	lockdep_assert_held(&space->lock);
	unmap_mapping_range(file->f_mapping, from, bytes, 0);
	shmem_truncate_range(file_inode(file), from, from + bytes - 1);
	for (; (quota = pool_next(space, &granule, end)); granule++) {
		/* A huge page that is pinned cannot be split, so a part of it is only zeroed. */
		if (!has_entry(&file->f_mapping->i_pages, granule * GRANULE_PAGES, GRANULE_PAGES)) {
			xa_erase(&space->charges, granule);
			shmbell_quota_uncharge(quota, 0, GRANULE_PAGES);
		}
		cond_resched();
	}
}

static void pool_free(struct file *file, unsigned long first, unsigned long end)
{
	struct pool_space *space = file->private_data;

	mutex_lock(&space->lock);
	pool_drop(file, first, end);
	mutex_unlock(&space->lock);
}

/*
 * Try for a huge page at @index. On our mount, shmem gives one only to a fault in a mapping that
 * asks for it. No real mapping may reach that handler, so this describes one.
 */
static void pool_try_huge_page(struct file *file, pgoff_t index)
{
	const struct vm_operations_struct *shmem = compat_shmem_vm_ops(file);
	struct vm_area_struct vma = {
		.vm_end = HUGE_GRANULES * SHMBELL_POOL_GRANULE,
		.vm_mm = current->mm,
		.vm_flags = VM_SHARED | VM_HUGEPAGE,
		.vm_pgoff = index,
		.vm_file = file,
	};
	struct vm_fault vmf = { .vma = &vma, .pgoff = index };

	if (!shmem || shmem->fault(&vmf) & VM_FAULT_ERROR)
		return;
	set_page_dirty(vmf.page);
	unlock_page(vmf.page);
	put_page(vmf.page);
}

/* Give memory to @count granules that have none: one, or those of a huge page. */
static int pool_fill(struct file *file, kuid_t uid, unsigned long first, unsigned long count)
{
	struct shmbell_quota *quota = shmbell_quota_charge(uid, 0, count * GRANULE_PAGES);
	struct pool_space *space = file->private_data;
	unsigned long done = 0;
	int err;

	if (IS_ERR(quota))
		return PTR_ERR(quota);
	if (count > 1)
		pool_try_huge_page(file, first * GRANULE_PAGES);
	err = shmbell_ram_fill(file->f_mapping, first * GRANULE_PAGES, count * GRANULE_PAGES);
	while (!err && done < count) {
		err = xa_insert(&space->charges, first + done, quota,
				GFP_KERNEL | SHMBELL_GFP_MAY_FAIL);
		done += !err;
	}
	if (err) {
		pool_drop(file, first, first + count);
		shmbell_quota_uncharge(quota, 0, (count - done) * GRANULE_PAGES);
	}
	return err;
}

/* Fill the holes, and mark them in @fresh. Others get the lock between the steps. */
static int pool_fill_holes(struct file *file, kuid_t uid, unsigned long first, unsigned long end,
			   unsigned long *fresh)
{
	struct pool_space *space = file->private_data;
	unsigned long at, count;
	int err = 0;

	for (at = first; !err && at < end; at += count) {
		if (mutex_lock_killable(&space->lock))
			return -EINTR;
		count = HUGE_GRANULES;
		if (!IS_ALIGNED(at, count) || end - at < count ||
		    has_entry(&space->charges, at, count))
			count = 1;
		if (!xa_load(&space->charges, at)) {
			err = pool_fill(file, uid, at, count);
			if (!err)
				bitmap_set(fresh, at - first, count);
		}
		mutex_unlock(&space->lock);
		cond_resched();
	}
	return err;
}

/* Fill all the holes or none. */
static int pool_try_reserve(struct file *file, kuid_t uid, unsigned long first, unsigned long end)
{
	unsigned long count = end - first, from, to = 0, *fresh;
	int err;

	fresh = kvcalloc(BITS_TO_LONGS(count), sizeof(*fresh),
			 GFP_KERNEL_ACCOUNT | SHMBELL_GFP_MAY_FAIL);
	if (!fresh)
		return -ENOMEM;
	err = pool_fill_holes(file, uid, first, end, fresh);
	while (err && (from = find_next_bit(fresh, count, to)) < count) {
		to = find_next_zero_bit(fresh, count, from);
		pool_free(file, first + from, first + to);
	}
	kvfree(fresh);
	return err;
}

static int pool_reserve(struct file *file, kuid_t uid, unsigned long first, unsigned long end)
{
	struct pool_space *space = file->private_data;
	u64 pages = (u64)(end - first) * GRANULE_PAGES;
	unsigned long granule;
	int err;

	/* Refuse what is hopeless before taking anything. This count may be out of date. */
	for (granule = first; pool_next(space, &granule, end); granule++) {
		pages -= GRANULE_PAGES;
		cond_resched();
	}
	if (!pages)
		return 0;
	if (!shmbell_quota_has_room(uid, pages))
		return -EDQUOT;
	if (pages > (u64)si_mem_available())
		return -ENOMEM;

	err = pool_try_reserve(file, uid, first, end);
	if (err != -ENOMEM)
		return err;
	/* As in shmbell_ram_create(), what was reclaimed for us may still be charged. */
	rcu_barrier();
	return pool_try_reserve(file, uid, first, end);
}

/* The page is returned locked, so a pool_drop() that comes later finds it mapped. */
static vm_fault_t pool_fault(struct vm_fault *vmf)
{
	kuid_t mapper = KUIDT_INIT((unsigned long)vmf->vma->vm_private_data);
	unsigned long granule = vmf->pgoff / GRANULE_PAGES;
	struct file *file = vmf->vma->vm_file;
	struct pool_space *space = file->private_data;
	vm_fault_t ret = VM_FAULT_LOCKED;

	vmf->page = find_lock_page(file->f_mapping, vmf->pgoff);
	if (vmf->page)
		return ret;
	if (granule >= SPACE_GRANULES || pool_reserve(file, mapper, granule, granule + 1) ||
	    mutex_lock_killable(&space->lock))
		return VM_FAULT_SIGBUS;
	vmf->page = find_lock_page(file->f_mapping, vmf->pgoff);
	/* Either a memory error took the page, or it was freed again and the access is repeated. */
	if (!vmf->page)
		ret = xa_load(&space->charges, granule) ? VM_FAULT_SIGBUS : VM_FAULT_NOPAGE;
	mutex_unlock(&space->lock);
	return ret;
}

static const struct vm_operations_struct pool_vm_ops = {
	.fault = pool_fault,
	.map_pages = filemap_map_pages,
};

/* Also reached through remap_file_pages(), and by exports. */
static int pool_file_mmap(struct file *file, struct vm_area_struct *vma)
{
	/* Or khugepaged and MADV_COLLAPSE would fill holes, and so would a core dump. */
	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	/* The mapper pays for holes, since whoever touches one may be a kernel thread. */
	vma->vm_private_data = (void *)(unsigned long)__kuid_val(current_euid());
	vma->vm_ops = &pool_vm_ops;
	return 0;
}

static int pool_file_release(struct inode *inode, struct file *file)
{
	struct pool_space *space = file->private_data;

	pool_free(file, 0, SPACE_GRANULES);
	xa_destroy(&space->charges);
	mutex_destroy(&space->lock);
	kfree(space);
	return 0;
}

static const struct file_operations pool_fops = {
	.owner = THIS_MODULE,
	.mmap = pool_file_mmap,
	.fsync = noop_fsync,
	.release = pool_file_release,
};

/* The region's file, which lasts as long as the region. */
static struct file *pool_file(struct shmbell_region *region)
{
	/* Pairs with the exchange below: whoever sees the file sees it complete. */
	struct file *file = smp_load_acquire(&region->pools), *rival;
	struct pool_space *space;

	if (file)
		return file;
	space = kzalloc(sizeof(*space), GFP_KERNEL_ACCOUNT);
	if (!space)
		return ERR_PTR(-ENOMEM);
	file = shmbell_ram_sparse_file(region, granule_offset(SPACE_GRANULES), &pool_fops);
	if (IS_ERR(file)) {
		kfree(space);
		return file;
	}
	mutex_init(&space->lock);
	xa_init_flags(&space->charges, XA_FLAGS_ACCOUNT);
	file->private_data = space;

	rival = cmpxchg(&region->pools, NULL, file);
	if (rival)
		fput(file);
	return rival ?: file;
}

static bool range_is_valid(u64 offset, u64 bytes)
{
	return bytes && offset < SHMBELL_POOL_SPACE && bytes <= SHMBELL_POOL_SPACE - offset;
}

/* Reserve the granules that a range touches. Return the file, which @region holds. */
struct file *shmbell_pool_reserve(struct shmbell_region *region, u64 offset, u64 bytes)
{
	u64 end = (offset + bytes - 1) / SHMBELL_POOL_GRANULE + 1;
	struct file *file;
	int err;

	if (!range_is_valid(offset, bytes))
		return ERR_PTR(-EINVAL);
	if (end > SPACE_GRANULES)
		return ERR_PTR(-EFBIG);
	file = pool_file(region);
	if (IS_ERR(file))
		return file;
	err = pool_reserve(file, current_euid(), offset / SHMBELL_POOL_GRANULE, end);
	return err ? ERR_PTR(err) : file;
}

int shmbell_pool_change(struct shmbell_region *region, const struct shmbell_ioc_pool *arg)
{
	u64 end = min_t(u64, (arg->offset + arg->bytes) / SHMBELL_POOL_GRANULE, SPACE_GRANULES);
	u64 first = arg->offset / SHMBELL_POOL_GRANULE;
	/* Pairs with the exchange in pool_file(). */
	struct file *file = smp_load_acquire(&region->pools);

	if (shmbell_region_on_device(region))
		return -EOPNOTSUPP;
	if (!range_is_valid(arg->offset, arg->bytes) ||
	    !IS_ALIGNED(arg->offset | arg->bytes, SHMBELL_POOL_GRANULE))
		return -EINVAL;
	if (!(arg->flags & SHMBELL_POOL_FREE))
		return PTR_ERR_OR_ZERO(shmbell_pool_reserve(region, arg->offset, arg->bytes));
	if (file && first < end)
		pool_free(file, first, end);
	return 0;
}

/* @vma counts vm_pgoff from the start of the space. */
int shmbell_pool_mmap(struct shmbell_region *region, struct vm_area_struct *vma)
{
	struct file *file;

	if (vma->vm_pgoff + vma_pages(vma) > SPACE_GRANULES * GRANULE_PAGES)
		return -EINVAL;
	file = pool_file(region);
	if (IS_ERR(file))
		return PTR_ERR(file);
	vma_set_file(vma, file);
	return pool_file_mmap(file, vma);
}
