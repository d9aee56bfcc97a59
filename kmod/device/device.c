// SPDX-License-Identifier: GPL-2.0
/* The devices that the drivers have found: their names, joining them, and formatting them. */
#include <linux/capability.h>
#include <linux/device.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/rwsem.h>

#include "device.h"

static_assert(sizeof(struct shmbell_header_format) == 136);
static_assert(offsetof(struct shmbell_header, epoch) == 0x1000);
static_assert(offsetof(struct shmbell_header, station) == 0x4000);
static_assert(sizeof(struct shmbell_header) == 0x8000);
static_assert(SHMBELL_HEADER_BYTES % PAGE_SIZE == 0);

static LIST_HEAD(devices);
static DECLARE_RWSEM(devices_sem); /* guards the list, and keeps its devices there */

static struct shmbell_region *device_region(struct shmbell_device *device)
{
	return rcu_dereference_protected(device->region, lockdep_is_held(&device->lock));
}

static void device_lose_region(struct shmbell_device *device, int error)
{
	struct shmbell_region *region = device_region(device);

	if (!region)
		return;
	RCU_INIT_POINTER(device->region, NULL);
	shmbell_run_lose(region, error);
	shmbell_region_put(region);
}

/* The region, if its run still lasts. */
static struct shmbell_region *device_check_region(struct shmbell_device *device)
{
	if (device_region(device) && !shmbell_run_is_current(device_region(device)))
		device_lose_region(device, -ESTALE);
	return device_region(device);
}

static void device_work(struct work_struct *work)
{
	struct shmbell_device *device = container_of(work, struct shmbell_device, work);

	mutex_lock(&device->lock);
	if (device_check_region(device))
		shmbell_run_follow(device_region(device));
	mutex_unlock(&device->lock);
}

void shmbell_device_interrupt(struct shmbell_device *device)
{
	struct shmbell_region *region;
	u32 epoch;

	/* Pairs with the grace period in shmbell_run_lose(). */
	rcu_read_lock();
	region = rcu_dereference(device->region);
	if (region) {
		/* Pairs with the ringer's barrier before the doorbell. */
		rmb();
		shmbell_run_answer(region, device->header);
		epoch = READ_ONCE(device->header->epoch);
		if (xchg(&device->epoch, epoch) != epoch)
			queue_work(system_highpri_wq, &device->work);
	}
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(shmbell_device_interrupt);

/* The header's label comes last, since any station can write it. */
static struct shmbell_device *device_find(const char *name)
{
	struct shmbell_device *device;
	struct shmbell_header_format format;

	list_for_each_entry(device, &devices, node)
		if (!strcmp(dev_name(device->dev), name) || !strcmp(device->label ?: "", name))
			return device;
	list_for_each_entry(device, &devices, node)
		if (!shmbell_header_read(device, &format) && !strcmp(format.label, name))
			return device;
	return NULL;
}

/* Return the device, locked, or an error. */
static struct shmbell_device *device_open(const char *name)
{
	struct shmbell_device *device;
	int err = down_read_killable(&devices_sem);

	if (err)
		return ERR_PTR(err);
	device = device_find(name);
	err = device ? mutex_lock_killable(&device->lock) : -ENODEV;
	if (err) {
		up_read(&devices_sem);
		return ERR_PTR(err);
	}
	device->pauses = 0;
	return device;
}

static void device_close(struct shmbell_device *device)
{
	mutex_unlock(&device->lock);
	up_read(&devices_sem);
}

static int device_enter(struct shmbell_device *device, struct file *file,
			struct shmbell_ioc_join *arg)
{
	struct shmbell_region *region = device_check_region(device);
	struct shmbell_header_format format;
	int err;

	err = shmbell_header_read(device, &format);
	if (err)
		return err;
	if (!region) {
		region = shmbell_run_create(device, &format);
		if (!region)
			return -ENOMEM;
		rcu_assign_pointer(device->region, region);
	}
	kref_get(&region->ref);
	err = shmbell_region_enter(region, file->private_data, arg);
	if (err)
		return err;
	file->f_mapping = shmbell_run_mapping(region);
	/* Nobody rings a station that holds no rank, so it has some catching up to do. */
	WRITE_ONCE(device->epoch, ~0U);
	shmbell_run_follow(region);
	return 0;
}

int shmbell_device_join(struct file *file, struct shmbell_ioc_join *arg)
{
	struct shmbell_device *device = device_open(arg->name);
	int err;

	if (IS_ERR(device))
		return PTR_ERR(device);
	err = device_enter(device, file, arg);
	device_close(device);
	return err;
}

static int device_format(struct shmbell_device *device, struct shmbell_ioc_format *arg)
{
	struct shmbell_header_format format;
	int err;

	arg->capacity = device->bytes - SHMBELL_HEADER_BYTES;
	if (arg->shape.bytes > arg->capacity)
		return -ENOSPC;
	if (shmbell_header_read(device, &format))
		memset(&format, 0, sizeof(format));
	err = shmbell_header_seize(device, arg->flags & SHMBELL_FORMAT_FORCE, &arg->rank);
	if (err)
		return err;
	device_lose_region(device, -ESTALE);
	format.shape = arg->shape;
	shmbell_header_write(device, &format);
	return 0;
}

int shmbell_device_format(struct shmbell_ioc_format __user *user)
{
	struct shmbell_ioc_format arg;
	struct shmbell_device *device;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, SHMBELL_FORMAT_FORCE);
	if (err)
		return err;
	if (arg.pad || !shmbell_name_is_valid(arg.name) || !shmbell_shape_is_valid(&arg.shape))
		return -EINVAL;
	if ((arg.flags & SHMBELL_FORMAT_FORCE) && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	device = device_open(arg.name);
	if (IS_ERR(device))
		return PTR_ERR(device);
	err = device_format(device, &arg);
	device_close(device);
	return copy_to_user(user, &arg, sizeof(arg)) ? -EFAULT : err;
}

static void device_unlist(void *data)
{
	struct shmbell_device *device = data;

	down_write(&devices_sem);
	list_del(&device->node);
	up_write(&devices_sem);

	mutex_lock(&device->lock);
	device_lose_region(device, -ENODEV);
	mutex_unlock(&device->lock);
	cancel_work_sync(&device->work);
	mutex_destroy(&device->lock);
}

int devm_shmbell_device_add(struct shmbell_device *device)
{
	struct device *dev = device->dev;
	struct shmbell_header_format format;
	int err;

	if (IS_ENABLED(CONFIG_CPU_BIG_ENDIAN))
		return dev_err_probe(dev, -ENODEV, "the layout is little-endian\n");
	if (!PAGE_ALIGNED(device->base) || !PAGE_ALIGNED(device->bytes) ||
	    device->bytes <= SHMBELL_HEADER_BYTES)
		return dev_err_probe(dev, -EINVAL, "the memory must be whole pages, over 64 KiB\n");
	if (device->station >= SHMBELL_MAX_STATIONS)
		return dev_err_probe(dev, -EINVAL, "station %u is not below %u\n", device->station,
				     SHMBELL_MAX_STATIONS);
	device->header = devm_memremap(dev, device->base, device->bytes, MEMREMAP_WB);
	if (IS_ERR(device->header))
		return dev_err_probe(dev, PTR_ERR(device->header), "cannot map the memory\n");
	mutex_init(&device->lock);
	INIT_WORK(&device->work, device_work);

	err = shmbell_header_read(device, &format);
	if (!err)
		shmbell_header_restart(device, format.shape.ranks);
	dev_info(dev, "station %u, %llu KiB, %s\n", device->station, (u64)device->bytes >> 10,
		 err ? "not formatted" : "formatted");

	down_write(&devices_sem);
	list_add_tail(&device->node, &devices);
	up_write(&devices_sem);
	return devm_add_action_or_reset(dev, device_unlist, device);
}
EXPORT_SYMBOL_GPL(devm_shmbell_device_add);

MODULE_DESCRIPTION("shmbell regions on devices");
MODULE_LICENSE("GPL");
