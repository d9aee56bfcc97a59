// SPDX-License-Identifier: GPL-2.0
/*
 * Regions in RAM.
 *
 * The memory is a shmem file, so futexes, pinning and migration work as they do on a memfd. No
 * descriptor ever refers to that file. The region and the mappings hold it, and it is given our
 * operations: they cannot punch holes, and tell us when the last mapping has gone.
 */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/pagemap.h>
#include <linux/rcupdate.h>
#include <linux/sched/signal.h>
#include <linux/shmem_fs.h>

#include "core.h"

#define HUGE_FROM_BYTES (16 << 20) /* below, too many ranks' areas would share one huge page */

/*
 * A tmpfs of our own has huge pages whatever shmem_enabled says, short of "deny" and "force": the
 * first wherever they fit, and the second only on request.
 */
static struct vfsmount *huge_mount, *sparse_mount;

static struct vfsmount *__init ram_mount(const char *huge)
{
	char options[32];

	snprintf(options, sizeof(options), "huge=%s", huge);
	if (IS_ENABLED(CONFIG_TRANSPARENT_HUGEPAGE) && IS_ENABLED(CONFIG_TMPFS))
		return vfs_kern_mount(get_fs_type("tmpfs"), SB_KERNMOUNT, "tmpfs", options);
	return NULL;
}

void __init shmbell_ram_init(void)
{
	huge_mount = ram_mount("within_size");
	sparse_mount = ram_mount(COMPAT_COLLAPSES_ANY_SHMEM ? "never" : "advise");
}

void shmbell_ram_exit(void)
{
	kern_unmount(sparse_mount);
	kern_unmount(huge_mount);
}

static vm_fault_t ram_fault(struct vm_fault *vmf)
{
	struct page *page = shmem_read_mapping_page(vmf->vma->vm_file->f_mapping, vmf->pgoff);

	if (IS_ERR(page))
		return vmf_error(PTR_ERR(page));
	vmf->page = page;
	return 0;
}

static const struct vm_operations_struct ram_vm_ops = {
	.fault = ram_fault,
	.map_pages = filemap_map_pages,
};

/* Also reached through remap_file_pages(). */
static int ram_file_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (COMPAT_NEEDS_SHMEM_VM_OPS)
		return file_inode(file)->i_fop->mmap(file, vma);
	vma->vm_ops = &ram_vm_ops;
	return 0;
}

/* The pages go first, so that the user never has more than the cap. */
static void ram_empty(struct file *file)
{
	struct inode *inode = file_inode(file);

	shmem_truncate_range(inode, 0, -1);
	shmbell_quota_uncharge(file->private_data, 1, i_size_read(inode) >> PAGE_SHIFT);
	file->private_data = NULL;
}

static int ram_file_release(struct inode *inode, struct file *file)
{
	if (file->private_data)
		ram_empty(file);
	return 0;
}

static const struct file_operations ram_fops = {
	.owner = THIS_MODULE,
	.mmap = ram_file_mmap,
	.fsync = noop_fsync,
	.release = ram_file_release,
};

static struct file *ram_file_setup(const struct shmbell_region *region, struct vfsmount *mount,
				   loff_t bytes, const struct file_operations *fops)
{
	char name[sizeof("shmbell:") + SHMBELL_NAME_BYTES];
	struct file *file;

	snprintf(name, sizeof(name), "shmbell:%s", region->name);
	if (!IS_ERR_OR_NULL(mount))
		file = shmem_file_setup_with_mnt(mount, name, bytes,
						 mk_vma_flags(VMA_NORESERVE_BIT));
	else
		file = shmem_file_setup(name, bytes, mk_vma_flags(VMA_NORESERVE_BIT));
	/* That is how shmem says that it could not allocate the inode. */
	if (file == ERR_PTR(-ENOSPC))
		return ERR_PTR(-ENOMEM);
	if (IS_ERR(file))
		return file;

	mapping_set_unevictable(file->f_mapping);
	/* A privileged peer can reopen the inode through /proc/PID/map_files. */
	inode_set_flags(file_inode(file), S_IMMUTABLE, S_IMMUTABLE);
	__module_get(THIS_MODULE);
	replace_fops(file, fops);
	return file;
}

static struct file *ram_file(const struct shmbell_region *region, u64 pages)
{
	u64 bytes = pages << PAGE_SHIFT;

	if (pages > (u64)si_mem_available() || bytes > SHMBELL_OFFSET_POOLS - SHMBELL_OFFSET_MEMORY)
		return ERR_PTR(-ENOMEM);
	return ram_file_setup(region, bytes >= HUGE_FROM_BYTES ? huge_mount : NULL, (loff_t)bytes,
			      &ram_fops);
}

/* For the pools' space. Its huge pages come from shmem's fault handler, which takes no flags. */
struct file *shmbell_ram_sparse_file(const struct shmbell_region *region, loff_t bytes,
				     const struct file_operations *fops)
{
	struct file *file = ram_file_setup(region, sparse_mount, bytes, fops);

	if (!IS_ERR(file))
		mapping_set_gfp_mask(file->f_mapping,
				     mapping_gfp_mask(file->f_mapping) | SHMBELL_GFP_MAY_FAIL);
	return file;
}

int shmbell_ram_fill(struct address_space *mapping, pgoff_t first, pgoff_t pages)
{
	gfp_t gfp = mapping_gfp_mask(mapping) | SHMBELL_GFP_MAY_FAIL;
	pgoff_t index;

	for (index = first; index < first + pages; index++) {
		struct page *page;

		if (fatal_signal_pending(current))
			return -EINTR;
		page = shmem_read_mapping_page_gfp(mapping, index, gfp);
		if (IS_ERR(page))
			return -ENOMEM;
		/* A clean page counts as a hole that may be dropped. */
		set_page_dirty(page);
		put_page(page);
		cond_resched();
	}
	return 0;
}

/* May take long, and holds only the region's own lock. */
int shmbell_ram_create(struct shmbell_region *region)
{
	u64 pages = ((region->shape.bytes - 1) >> PAGE_SHIFT) + 1;
	struct shmbell_quota *quota = shmbell_quota_charge(region->owner, 1, pages);
	struct file *file;
	int err;

	if (IS_ERR(quota))
		return PTR_ERR(quota);
	file = ram_file(region, pages);
	if (IS_ERR(file)) {
		shmbell_quota_uncharge(quota, 1, pages);
		return PTR_ERR(file);
	}
	file->private_data = quota; /* from here on, the file's release uncharges */

	err = shmbell_ram_fill(file->f_mapping, 0, pages);
	if (err == -ENOMEM) {
		/*
		 * Dentries and inodes that were reclaimed for us stay charged for a grace period.
		 * Do not keep the cgroup full meanwhile: its other tasks would be OOM-killed.
		 */
		shmem_truncate_range(file_inode(file), 0, -1);
		rcu_barrier();
		err = shmbell_ram_fill(file->f_mapping, 0, pages);
	}
	if (err) {
		/* The release is deferred, and the name's next creator may be waiting for room. */
		ram_empty(file);
		fput(file);
		return err;
	}
	region->memory = file;
	return 0;
}

static void ram_destroy(struct shmbell_region *region)
{
	if (region->pools)
		fput(region->pools);
	fput(region->memory);
}

static int ram_mmap(struct shmbell_region *region, struct vm_area_struct *vma)
{
	vma_set_file(vma, region->memory);
	return ram_file_mmap(region->memory, vma);
}

const struct shmbell_kind shmbell_ram_kind = {
	.destroy = ram_destroy,
	.mmap = ram_mmap,
};
