// SPDX-License-Identifier: GPL-2.0
/* The devices that the drivers have found: joining them, and formatting them. */
#include <linux/device.h>
#include <linux/io.h>
#include <linux/module.h>

#include "device.h"

static_assert(sizeof(struct shmbell_header_format) == 136);
static_assert(offsetof(struct shmbell_header, epoch) == 0x1000);
static_assert(offsetof(struct shmbell_header, station) == 0x4000);
static_assert(sizeof(struct shmbell_header) == 0x8000);
static_assert(SHMBELL_HEADER_BYTES % PAGE_SIZE == 0);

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

/* Take the lock for a join or a format. */
static int device_begin(struct shmbell_device *device)
{
	int err = mutex_lock_killable(&device->lock);

	if (!err)
		device->pauses = 0;
	return err;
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

int shmbell_device_join(struct shmbell_device *device, struct file *file,
			struct shmbell_ioc_join *arg)
{
	int err = device_begin(device);

	if (err)
		return err;
	err = device_enter(device, file, arg);
	mutex_unlock(&device->lock);
	return err;
}

/*
 * Only force overwrites what is neither zero nor within the last run. Without a header of ours,
 * data anywhere in the memory shows that it is somebody else's.
 */
static int device_format(struct shmbell_device *device, struct shmbell_ioc_format *arg)
{
	size_t wanted = SHMBELL_HEADER_BYTES + arg->shape.bytes, ours = 0;
	bool force = arg->flags & SHMBELL_FORMAT_FORCE;
	struct shmbell_header_format format;
	int err;

	if (shmbell_header_recall(device, &format))
		ours = SHMBELL_HEADER_BYTES + format.shape.bytes;
	else
		memset(&format, 0, sizeof(format));
	err = force ? 0 : shmbell_header_check_blank(device, ours, ours ? wanted : device->bytes);
	err = err ?: shmbell_header_seize(device, force, &arg->rank);
	if (err)
		return err;
	device_lose_region(device, -ESTALE);
	format.shape = arg->shape;
	/* All of the last run, or a later and larger one would find data that it does not know. */
	shmbell_header_write(device, &format, max(wanted, ours));
	return 0;
}

int shmbell_device_format(struct shmbell_device *device, struct shmbell_ioc_format *arg)
{
	int err;

	arg->capacity = device->bytes - SHMBELL_HEADER_BYTES;
	if (arg->shape.bytes > arg->capacity)
		return -ENOSPC;
	err = device_begin(device);
	if (err)
		return err;
	err = device_format(device, arg);
	mutex_unlock(&device->lock);
	return err;
}

static void device_stop(void *data)
{
	struct shmbell_device *device = data;

	mutex_lock(&device->lock);
	device_lose_region(device, -ENODEV);
	mutex_unlock(&device->lock);
	cancel_work_sync(&device->work);
	mutex_destroy(&device->lock);
}

static void device_hide(void *device)
{
	shmbell_node_remove(device);
}

int devm_shmbell_device_add(struct shmbell_device *device)
{
	struct device *dev = device->dev;
	struct shmbell_header_format format;
	const char *state;
	int err;

	if (IS_ENABLED(CONFIG_CPU_BIG_ENDIAN))
		return dev_err_probe(dev, -ENODEV, "the layout is little-endian\n");
	if (!PAGE_ALIGNED(device->base) || !PAGE_ALIGNED(device->bytes) ||
	    device->bytes <= SHMBELL_HEADER_BYTES)
		return dev_err_probe(dev, -EINVAL, "the memory must be whole pages, over 64 KiB\n");
	if (!devm_request_mem_region(dev, device->base, device->bytes, dev_name(dev)))
		return dev_err_probe(dev, -EBUSY, "the memory is in use\n");
	device->header = devm_memremap(dev, device->base, device->bytes, MEMREMAP_WB);
	if (IS_ERR(device->header))
		return dev_err_probe(dev, PTR_ERR(device->header), "cannot map the memory\n");
	mutex_init(&device->lock);
	INIT_WORK(&device->work, device_work);

	err = shmbell_header_read(device, &format);
	if (!err)
		shmbell_header_restart(device, format.shape.ranks);
	state = err ? "not formatted" : "formatted";

	err = devm_add_action_or_reset(dev, device_stop, device);
	if (err)
		return err;
	err = shmbell_node_add(device);
	if (err)
		return dev_err_probe(dev, err, "cannot make its node\n");
	dev_info(dev, "station %u, %llu KiB, %s\n", device->station, (u64)device->bytes >> 10,
		 state);
	return devm_add_action_or_reset(dev, device_hide, device);
}
EXPORT_SYMBOL_GPL(devm_shmbell_device_add);
