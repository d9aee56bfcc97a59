// SPDX-License-Identifier: GPL-2.0
/*
 * Regions on a device. One lasts for a run: from a format until the next, or until the device goes.
 * Files and mappings may outlast it, and then find two spare pages where the device was.
 */
#include <linux/device.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/shmem_fs.h>
#include <linux/slab.h>

#include "device.h"

#define HEADER_PAGES (SHMBELL_HEADER_BYTES >> PAGE_SHIFT)
/* Where the device starts in the file's address space: past the status page, which stays mapped. */
#define FIRST_PAGE (SHMBELL_OFFSET_HEADER >> PAGE_SHIFT)

/**
 * struct run - a device region's memory
 * @device: NULL once it is lost; changed under region->lock
 * @format: as it was read
 * @local: the ranks that this kernel holds; changed under region->lock
 * @anchor: an empty file, whose address space lists the mappings
 * @blank: stands in for the header
 * @scratch: stands in for the rest
 */
struct run {
	struct shmbell_device __rcu *device;
	struct shmbell_header_format format;
	DECLARE_BITMAP(local, SHMBELL_MAX_RANKS);
	struct file *anchor;
	struct page *blank;
	struct page *scratch;
};

static struct shmbell_device *run_device(struct shmbell_region *region)
{
	struct run *run = region->memory;

	return rcu_dereference_protected(run->device, lockdep_is_held(&region->lock));
}

/* The device, unless it is lost or has been formatted since. */
static struct shmbell_device *run_device_current(struct shmbell_region *region)
{
	struct shmbell_device *device = run_device(region);
	struct run *run = region->memory;

	return device && shmbell_header_has_run(device, run->format.run) ? device : NULL;
}

bool shmbell_run_is_current(struct shmbell_region *region)
{
	bool same;

	mutex_lock(&region->lock);
	same = run_device_current(region);
	mutex_unlock(&region->lock);
	return same;
}

static vm_fault_t run_fault(struct vm_fault *vmf)
{
	struct shmbell_region *region = vmf->vma->vm_private_data;
	struct run *run = region->memory;
	pgoff_t page = vmf->pgoff - FIRST_PAGE;
	struct shmbell_device *device;
	unsigned long pfn;
	vm_fault_t ret;

	/* Whoever loses the device takes the lock, and then unmaps what was inserted here. */
	mutex_lock(&region->lock);
	device = run_device(region);
	if (device)
		pfn = PHYS_PFN(device->base) + page;
	else
		pfn = page_to_pfn(page < HEADER_PAGES ? run->blank : run->scratch);
	ret = vmf_insert_pfn(vmf->vma, vmf->address, pfn);
	mutex_unlock(&region->lock);
	return ret;
}

static const struct vm_operations_struct run_vm_ops = {
	.fault = run_fault,
};

/* Cacheable like RAM, so that arm64 allows unaligned accesses and DC ZVA. */
static int map_from(struct shmbell_region *region, struct vm_area_struct *vma, pgoff_t page)
{
	vma->vm_pgoff = FIRST_PAGE + page;
	vm_flags_set(vma, VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_ops = &run_vm_ops;
	vma->vm_private_data = region; /* which the rank's file holds */
	return 0;
}

static int run_mmap(struct shmbell_region *region, struct vm_area_struct *vma)
{
	return map_from(region, vma, HEADER_PAGES + vma->vm_pgoff);
}

static int run_mmap_header(struct shmbell_region *region, struct vm_area_struct *vma)
{
	return vma_pages(vma) > HEADER_PAGES ? -EINVAL : map_from(region, vma, 0);
}

struct address_space *shmbell_run_mapping(struct shmbell_region *region)
{
	struct run *run = region->memory;

	return run->anchor->f_mapping;
}

/* Show a holder that is not in this kernel. */
static void mirror_holder(struct shmbell_slot *slot, const struct shmbell_rank_status *holder)
{
	spin_lock_irq(&slot->sleepers.lock);
	WRITE_ONCE(slot->status->died, holder->died);
	WRITE_ONCE(slot->status->history, holder->history);
	/* Pairs with a member's acquire of the holder word, before it reads the other two. */
	smp_store_release(&slot->status->holder, holder->holder);
	spin_unlock_irq(&slot->sleepers.lock);
}

static bool run_has_other_job(struct shmbell_region *region, u64 job)
{
	return shmbell_header_has_other_job(run_device(region), region->shape.ranks, job);
}

static int run_claim(struct shmbell_region *region, u32 index, u64 job)
{
	struct shmbell_device *device = run_device(region);
	struct run *run = region->memory;
	struct shmbell_rank_status before;
	int err;

	/* Whatever a peer has written in the header. */
	if (test_bit(index, run->local))
		return -EBUSY;
	err = shmbell_header_claim(device, &run->format, index, job, &before);
	if (err)
		return err;
	mirror_holder(&region->slots[index], &before);
	set_bit(index, run->local);
	return 0;
}

static void run_vacate(struct shmbell_region *region, u32 index)
{
	struct shmbell_device *device = run_device_current(region);
	struct run *run = region->memory;

	clear_bit(index, run->local);
	if (device)
		shmbell_header_set(device, region->shape.ranks, index,
				   region->status->rank[index].holder);
}

static bool run_forward(struct shmbell_region *region, u32 index)
{
	struct run *run = region->memory;
	struct shmbell_device *device;

	if (test_bit(index, run->local))
		return false;
	/* Pairs with the grace period in shmbell_run_lose(). */
	rcu_read_lock();
	device = rcu_dereference(run->device);
	if (device)
		shmbell_header_wake(device, index);
	rcu_read_unlock();
	return true;
}

static void run_destroy(struct shmbell_region *region)
{
	struct run *run = region->memory;

	if (!IS_ERR(run->anchor))
		fput(run->anchor);
	if (run->blank)
		__free_page(run->blank);
	if (run->scratch)
		__free_page(run->scratch);
	kfree(run);
}

static const struct shmbell_kind run_kind = {
	.owner = THIS_MODULE,
	.destroy = run_destroy,
	.mmap = run_mmap,
	.mmap_header = run_mmap_header,
	.has_other_job = run_has_other_job,
	.claim = run_claim,
	.vacate = run_vacate,
	.forward = run_forward,
};

struct shmbell_region *shmbell_run_create(struct shmbell_device *device,
					  const struct shmbell_header_format *format)
{
	struct shmbell_region *region = shmbell_region_alloc(&format->shape, &run_kind);
	struct run *run;

	if (!region)
		return NULL;
	region->mode = 0666; /* the node decides */
	strscpy(region->name, dev_name(device->dev), sizeof(region->name));
	run = kzalloc(sizeof(*run), GFP_KERNEL);
	region->memory = run;
	if (run) {
		RCU_INIT_POINTER(run->device, device);
		run->format = *format;
		run->anchor = shmem_file_setup("shmbell", 0, mk_vma_flags(VMA_NORESERVE_BIT));
		run->blank = alloc_page(GFP_KERNEL | __GFP_ZERO);
		run->scratch = alloc_page(GFP_KERNEL | __GFP_ZERO);
		if (!IS_ERR(run->anchor) && run->blank && run->scratch)
			return region;
	}
	shmbell_region_put(region);
	return NULL;
}

/* Wake the ranks that other stations asked for. Runs in any context. */
void shmbell_run_answer(struct shmbell_region *region, struct shmbell_header *header)
{
	static const struct shmbell_target event;
	struct run *run = region->memory;
	unsigned int index;

	for_each_set_bit(index, run->local, region->shape.ranks) {
		if (!READ_ONCE(header->wake[index]))
			continue;
		WRITE_ONCE(header->wake[index], 0);
		/* Pairs with shmbell_header_wake(): a flag that we overwrote has its data there. */
		mb();
		shmbell_slot_ring(&region->slots[index], &event, SHMBELL_RING_PLAIN);
	}
}

/* Copy other stations' joins and ends to the status page. */
void shmbell_run_follow(struct shmbell_region *region)
{
	struct run *run = region->memory;
	struct shmbell_device *device;
	bool changed = false;
	u32 index;

	mutex_lock(&region->lock);
	device = run_device(region);
	for (index = 0; index < region->shape.ranks; index++) {
		struct shmbell_rank_status holder;

		shmbell_header_holder(device, index, &holder);
		if (test_bit(index, run->local) ||
		    holder.holder == region->status->rank[index].holder)
			continue;
		mirror_holder(&region->slots[index], &holder);
		changed = true;
	}
	if (changed)
		shmbell_region_tell(region, NULL);
	mutex_unlock(&region->lock);
}

/* Cut the region off. On return neither it nor its mappings touch the device. */
void shmbell_run_lose(struct shmbell_region *region, int error)
{
	struct run *run = region->memory;
	struct shmbell_device *device;

	mutex_lock(&region->lock);
	device = run_device_current(region);
	RCU_INIT_POINTER(run->device, NULL);
	/* Pairs with user space, which finds a blank header, fences, and reads this for why. */
	smp_store_mb(region->status->lost, -error);
	unmap_mapping_range(run->anchor->f_mapping, SHMBELL_OFFSET_HEADER, 0, 1);
	/* Only now: a rank that is known to be dead writes nothing more. */
	if (device)
		shmbell_header_restart(device, region->shape.ranks);
	shmbell_region_tell(region, NULL);
	mutex_unlock(&region->lock);
	/* Pairs with run_forward() and shmbell_device_interrupt(). */
	synchronize_rcu();
}
