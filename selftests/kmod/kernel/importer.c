// SPDX-License-Identifier: GPL-2.0
/* A dma-buf importer for one caller at a time. vgem imports too, but lets nobody read the result. */
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/io.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/slab.h>

#include "importer.h"

/* Linux 5.10 passes the bare address. */
#ifndef __IOSYS_MAP_H__
struct iosys_map {
	void *vaddr;
};

#define dma_buf_vmap(dmabuf, map) (((map)->vaddr = dma_buf_vmap(dmabuf)) ? 0 : -ENOMEM)
#define dma_buf_vunmap(dmabuf, map) dma_buf_vunmap(dmabuf, (map)->vaddr)
#endif

struct import {
	struct dma_buf *dmabuf;
	struct dma_buf_attachment *attachment;
	struct sg_table *table;
	struct iosys_map map;
};

static struct platform_device *reader;

static int import_attach(struct import *import)
{
	struct dma_buf_attachment *attachment = dma_buf_attach(import->dmabuf, &reader->dev);
	struct sg_table *table;

	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	import->attachment = attachment;
	dma_resv_lock(import->dmabuf->resv, NULL);
	table = dma_buf_map_attachment(attachment, DMA_TO_DEVICE);
	dma_resv_unlock(import->dmabuf->resv);
	if (IS_ERR(table))
		return PTR_ERR(table);
	import->table = table;
	return 0;
}

static long importer_ioctl(struct file *file, unsigned int command, unsigned long fd)
{
	struct import *import = file->private_data;
	struct dma_buf *dmabuf;
	int err;

	if (import->dmabuf)
		return -EBUSY;
	dmabuf = dma_buf_get(fd);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	import->dmabuf = dmabuf;
	if (command == IMPORTER_ATTACH)
		return import_attach(import);
	dma_resv_lock(dmabuf->resv, NULL);
	err = dma_buf_vmap(dmabuf, &import->map);
	dma_resv_unlock(dmabuf->resv);
	return err;
}

/* Gives at most one page. The guests have no IOMMU, so a bus address is a physical one. */
static ssize_t importer_read(struct file *file, char __user *to, size_t bytes, loff_t *position)
{
	struct import *import = file->private_data;
	struct scatterlist *segment;
	loff_t within = *position;
	ssize_t done;
	int i;

	if (import->map.vaddr)
		return simple_read_from_buffer(to, bytes, position, import->map.vaddr,
					       import->dmabuf->size);
	if (!import->table)
		return -EINVAL;
	/* Hardened usercopy refuses a copy that spans two folios. */
	bytes = min_t(size_t, bytes, PAGE_SIZE - offset_in_page(*position));
	for_each_sgtable_dma_sg(import->table, segment, i)
	{
		if (within >= sg_dma_len(segment)) {
			within -= sg_dma_len(segment);
			continue;
		}
		done = simple_read_from_buffer(to, bytes, &within,
					       phys_to_virt(sg_dma_address(segment)),
					       sg_dma_len(segment));
		*position += max_t(ssize_t, done, 0);
		return done;
	}
	return 0;
}

static int importer_open(struct inode *inode, struct file *file)
{
	file->private_data = kzalloc(sizeof(struct import), GFP_KERNEL);
	return file->private_data ? 0 : -ENOMEM;
}

static int importer_release(struct inode *inode, struct file *file)
{
	struct import *import = file->private_data;

	if (import->dmabuf) {
		dma_resv_lock(import->dmabuf->resv, NULL);
		if (import->table)
			dma_buf_unmap_attachment(import->attachment, import->table, DMA_TO_DEVICE);
		if (import->map.vaddr)
			dma_buf_vunmap(import->dmabuf, &import->map);
		dma_resv_unlock(import->dmabuf->resv);
		if (import->attachment)
			dma_buf_detach(import->dmabuf, import->attachment);
		dma_buf_put(import->dmabuf);
	}
	kfree(import);
	return 0;
}

static const struct file_operations importer_fops = {
	.owner = THIS_MODULE,
	.open = importer_open,
	.read = importer_read,
	.unlocked_ioctl = importer_ioctl,
	.compat_ioctl = importer_ioctl,
	.release = importer_release,
};

static struct miscdevice importer_node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &importer_fops,
};

static int __init importer_init(void)
{
	const struct platform_device_info info = {
		.name = KBUILD_MODNAME,
		.id = PLATFORM_DEVID_NONE,
		.dma_mask = DMA_BIT_MASK(64),
	};
	int err;

	reader = platform_device_register_full(&info);
	if (IS_ERR(reader))
		return PTR_ERR(reader);
	err = misc_register(&importer_node);
	if (err)
		platform_device_unregister(reader);
	return err;
}
module_init(importer_init);

MODULE_DESCRIPTION("Imports a dma-buf and reads it");
MODULE_INFO(import_ns, "DMA_BUF");
MODULE_LICENSE("GPL");
