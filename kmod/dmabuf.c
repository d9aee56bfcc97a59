// SPDX-License-Identifier: GPL-2.0
/*
 * A range of a region in RAM as a dma-buf. It holds the memory's file, and not the region. In the
 * pools' space, which can be freed under it, it holds only its pages and is charged for them.
 */
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/file.h>
#include <linux/mman.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "core.h"

MODULE_INFO(import_ns, "DMA_BUF");

struct range_export {
	struct file *memory; /* NULL in the pools' space */
	struct shmbell_quota *quota;
	u64 charged; /* pages */
	struct mutex lock; /* guards @mapped */
	struct list_head mapped;
	pgoff_t count, pinned;
	struct page *pages[];
};

/* The pages as one device sees them. */
struct export_map {
	struct sg_table table;
	struct list_head node;
	struct device *dev;
	enum dma_data_direction direction;
};

static struct sg_table *export_map(struct dma_buf_attachment *attachment,
				   enum dma_data_direction direction)
{
	struct range_export *range = attachment->dmabuf->priv;
	struct export_map *map = kzalloc(sizeof(*map), GFP_KERNEL_ACCOUNT);
	unsigned int segment;
	int err;

	if (!map)
		return ERR_PTR(-ENOMEM);
	map->dev = attachment->dev;
	map->direction = direction;
	segment = min_t(size_t, dma_max_mapping_size(map->dev), dma_get_max_seg_size(map->dev));
	err = sg_alloc_table_from_pages_segment(&map->table, range->pages, range->count, 0,
						attachment->dmabuf->size, segment,
						GFP_KERNEL_ACCOUNT);
	err = err ?: dma_map_sgtable(map->dev, &map->table, direction, 0);
	if (err) {
		sg_free_table(&map->table);
		kfree(map);
		return ERR_PTR(err);
	}

	mutex_lock(&range->lock);
	list_add(&map->node, &range->mapped);
	mutex_unlock(&range->lock);
	return &map->table;
}

static void export_unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
			 enum dma_data_direction direction)
{
	struct export_map *map = container_of(table, struct export_map, table);
	struct range_export *range = attachment->dmabuf->priv;

	mutex_lock(&range->lock);
	list_del(&map->node);
	mutex_unlock(&range->lock);
	dma_unmap_sgtable(map->dev, table, direction, 0);
	sg_free_table(table);
	kfree(map);
}

static int export_sync(struct range_export *range, bool for_cpu)
{
	struct export_map *map;

	mutex_lock(&range->lock);
	list_for_each_entry(map, &range->mapped, node) {
		if (for_cpu)
			dma_sync_sgtable_for_cpu(map->dev, &map->table, map->direction);
		else
			dma_sync_sgtable_for_device(map->dev, &map->table, map->direction);
	}
	mutex_unlock(&range->lock);
	return 0;
}

static int export_begin_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	return export_sync(dmabuf->priv, true);
}

static int export_end_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	return export_sync(dmabuf->priv, false);
}

static vm_fault_t export_fault(struct vm_fault *vmf)
{
	struct range_export *range = vmf->vma->vm_private_data;

	if (vmf->pgoff >= range->count)
		return VM_FAULT_SIGBUS;
	return vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(range->pages[vmf->pgoff]));
}

static const struct vm_operations_struct export_vm_ops = {
	.fault = export_fault,
};

static int export_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	/* An importer may call this for a file of its own, which is open for writing. */
	if (!(dmabuf->file->f_mode & FMODE_WRITE)) {
		if (vma->vm_flags & VM_WRITE)
			return -EACCES;
		vm_flags_clear(vma, VM_MAYWRITE);
	}
	vm_flags_set(vma, VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_ops = &export_vm_ops;
	vma->vm_private_data = dmabuf->priv;
	return 0;
}

#ifdef COMPAT_VMAP_BY_ADDRESS
static void *export_vmap(struct dma_buf *dmabuf)
{
	struct range_export *range = dmabuf->priv;

	return vmap(range->pages, range->count, VM_MAP, PAGE_KERNEL);
}

static void export_vunmap(struct dma_buf *dmabuf, void *address)
{
	vunmap(address);
}
#else
static int export_vmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	struct range_export *range = dmabuf->priv;

	iosys_map_set_vaddr(map, vmap(range->pages, range->count, VM_MAP, PAGE_KERNEL));
	return map->vaddr ? 0 : -ENOMEM;
}

static void export_vunmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	vunmap(map->vaddr);
}
#endif

/* What an export itself takes of its maker's cap: the list of pages, and a page for the rest. */
static u64 export_cost(pgoff_t count)
{
	return DIV_ROUND_UP(count, PAGE_SIZE / sizeof(struct page *)) + 1;
}

static void export_free(struct range_export *range)
{
	unpin_user_pages(range->pages, range->pinned);
	if (range->memory)
		fput(range->memory);
	mutex_destroy(&range->lock);
	shmbell_quota_uncharge(range->quota, 0, range->charged);
	kvfree(range);
}

static void export_release(struct dma_buf *dmabuf)
{
	export_free(dmabuf->priv);
}

static const struct dma_buf_ops export_ops = {
	.map_dma_buf = export_map,
	.unmap_dma_buf = export_unmap,
	.begin_cpu_access = export_begin_cpu_access,
	.end_cpu_access = export_end_cpu_access,
	.mmap = export_mmap,
	.vmap = export_vmap,
	.vunmap = export_vunmap,
	.release = export_release,
};

/* A caller that replaces the mapping meanwhile exports its own pages. */
static long pin_mapped(struct file *memory, loff_t at, pgoff_t count, struct page **pages)
{
	unsigned long bytes = min_t(pgoff_t, count, PTRS_PER_PTE) << PAGE_SHIFT;
	unsigned long address;
	long ret;

	/* The offset is a word, and would wrap on a 32-bit kernel. */
	if ((u64)at > ULONG_MAX - bytes)
		return -EFBIG;
	address = vm_mmap(memory, 0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, at);
	if (IS_ERR_VALUE(address))
		return (long)address;
	ret = pin_user_pages_fast(address, (int)(bytes >> PAGE_SHIFT), FOLL_WRITE | FOLL_LONGTERM,
				  pages);
	vm_munmap(address, bytes);
	return ret ?: -ENOMEM;
}

/*
 * Pin some more pages from @at on, and return how many. A long-term pin first moves a page out of
 * CMA and out of memory that can be taken offline.
 */
static long pin_some(struct range_export *range, struct file *memory, loff_t at)
{
	struct page **pages = range->pages + range->pinned;

#ifdef HAVE_MEMFD_PIN_FOLIOS
	/* This would fill a hole in the pools' space without charging anybody. */
	if (range->memory) {
		loff_t last = at + (loff_t)PAGE_SIZE - 1;
		struct folio *folio;
		pgoff_t offset;
		long ret = memfd_pin_folios(memory, at, last, &folio, 1, &offset);

		if (ret > 0)
			pages[0] = folio_page(folio, offset >> PAGE_SHIFT);
		return ret ?: -ENOMEM;
	}
#endif
	return pin_mapped(memory, at, range->count - range->pinned, pages);
}

/* Charge for what the pins from @first on keep: a pin on part of a huge page keeps all of it. */
static int export_charge_pins(struct range_export *range, pgoff_t first)
{
	struct shmbell_quota *quota;
	u64 pages = 0;
	pgoff_t index;

	for (index = first; index < range->pinned; index++) {
		struct page *head = compound_head(range->pages[index]);

		if (!index || head != compound_head(range->pages[index - 1]))
			pages += compound_nr(head);
	}
	quota = shmbell_quota_charge(current_euid(), 0, pages);
	if (!IS_ERR(quota))
		range->charged += pages;
	return PTR_ERR_OR_ZERO(quota);
}

static int export_pin(struct range_export *range, struct file *memory, loff_t offset)
{
	long pause = 1; /* in jiffies */
	int err = 0;

	while (!err && range->pinned < range->count) {
		/* Two pins of a page keep each other from moving it, so exports take turns. */
		long ret = down_write_killable(&file_inode(memory)->i_rwsem);

		if (!ret) {
			ret = pin_some(range, memory,
				       offset + ((loff_t)range->pinned << PAGE_SHIFT));
			inode_unlock(file_inode(memory));
		}
		if (ret > 0) {
			range->pinned += ret;
			if (!range->memory)
				err = export_charge_pins(range, range->pinned - ret);
			pause = 1;
			cond_resched();
		} else if (ret == -ENOMEM && pause < HZ) {
			/* A fault on the page can be in the way too, for a moment. */
			schedule_timeout_killable(pause);
			pause *= 2;
		} else {
			err = (int)ret;
		}
	}
	return err;
}

static struct range_export *export_create(struct file *memory, const struct shmbell_ioc_export *arg)
{
	pgoff_t count = arg->bytes >> PAGE_SHIFT;
	struct shmbell_quota *quota = shmbell_quota_charge(current_euid(), 0, export_cost(count));
	struct range_export *range;
	int err;

	if (IS_ERR(quota))
		return ERR_CAST(quota);
	range = kvzalloc(struct_size(range, pages, count), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!range) {
		shmbell_quota_uncharge(quota, 0, export_cost(count));
		return ERR_PTR(-ENOMEM);
	}
	if (!(arg->flags & SHMBELL_EXPORT_POOLS))
		range->memory = get_file(memory);
	range->quota = quota;
	range->charged = export_cost(count);
	range->count = count;
	mutex_init(&range->lock);
	INIT_LIST_HEAD(&range->mapped);

	err = export_pin(range, memory, (loff_t)arg->offset);
	if (err)
		export_free(range);
	return err ? ERR_PTR(err) : range;
}

/* The file that has the range. */
static struct file *export_source(struct shmbell_region *region,
				  const struct shmbell_ioc_export *arg)
{
	u64 bytes = PAGE_ALIGN(region->shape.bytes);

	if (region->kind != &shmbell_ram_kind)
		return ERR_PTR(-EOPNOTSUPP);
	if (!arg->bytes || !PAGE_ALIGNED(arg->offset | arg->bytes))
		return ERR_PTR(-EINVAL);
	if (arg->flags & SHMBELL_EXPORT_POOLS)
		return shmbell_pool_reserve(region, arg->offset, arg->bytes);
	if (arg->offset > bytes || arg->bytes > bytes - arg->offset)
		return ERR_PTR(-EINVAL);
	return region->memory;
}

int shmbell_export(struct shmbell_region *region, const struct shmbell_ioc_export *arg)
{
	struct file *memory = export_source(region, arg);
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;
	int fd;

	if (IS_ERR(memory))
		return PTR_ERR(memory);
	info.priv = export_create(memory, arg);
	if (IS_ERR(info.priv))
		return PTR_ERR(info.priv);
	info.ops = &export_ops;
	info.size = arg->bytes;
	info.flags = arg->flags & SHMBELL_EXPORT_READ_ONLY ? O_RDONLY : O_RDWR;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf)) {
		export_free(info.priv);
		return PTR_ERR(dmabuf);
	}
	fd = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dmabuf);
	return fd;
}
