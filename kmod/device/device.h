/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Devices: memory that other stations share, and a doorbell to reach them.
 *
 * Locks nest in this order: node->lock, device->lock, region->lock. A page fault takes
 * the last of them under the mmap lock.
 */
#ifndef SHMBELL_DEVICE_H
#define SHMBELL_DEVICE_H

#include <linux/shmbell_device.h>

#include "core.h"

/**
 * struct shmbell_device - what a driver hands to the core; the rest starts as zero
 * @dev: gives the device its name
 * @label: a second name, or NULL
 * @base: of memory that is cache-coherent with the other stations'
 * @bytes: its size
 * @station: this kernel's number
 * @ring: interrupt @station, which is at most SHMBELL_LAST_STATION. Must not sleep, and may run on
 *	several CPUs at once. The caller has ordered its stores to the memory before the call
 * @header: the memory, mapped
 * @node: grants the device
 * @lock: serialises joins, formatting and changes of @region
 * @pauses: how often the holder of @lock has waited for a rival's claim
 * @region: that of the header's present run, or NULL; holds a reference
 * @epoch: the header's, when @work was last queued
 * @work: follows a change of the epoch
 */
struct shmbell_device {
	struct device *dev;
	const char *label;
	phys_addr_t base;
	resource_size_t bytes;
	u32 station;
	void (*ring)(struct shmbell_device *device, u32 station);

	struct shmbell_header *header;
	struct shmbell_node *node;
	struct mutex lock; /* see above */
	unsigned int pauses;
	struct shmbell_region __rcu *region;
	u32 epoch;
	struct work_struct work;
};

/*
 * device.c. Adding logs why it fails. The device is removed again before anything that the driver
 * got earlier through devres, and @ring is not called after that. The interrupt may be reported
 * from any context, also before and after.
 */
int devm_shmbell_device_add(struct shmbell_device *device);
void shmbell_device_interrupt(struct shmbell_device *device);
int shmbell_device_join(struct shmbell_device *device, struct file *file,
			struct shmbell_ioc_join *arg);
int shmbell_device_format(struct shmbell_device *device, struct shmbell_ioc_format *arg);

/* header.c. The caller holds device->lock or region->lock; recalling and waking need neither. */
bool shmbell_header_recall(const struct shmbell_device *device,
			   struct shmbell_header_format *format);
int shmbell_header_read(const struct shmbell_device *device, struct shmbell_header_format *format);
bool shmbell_header_has_run(const struct shmbell_device *device, const u32 run[2]);
void shmbell_header_holder(const struct shmbell_device *device, u32 index,
			   struct shmbell_rank_status *holder);
bool shmbell_header_has_other_job(const struct shmbell_device *device, u32 ranks, u64 job);
int shmbell_header_claim(struct shmbell_device *device, const struct shmbell_header_format *format,
			 u32 index, u64 job, struct shmbell_rank_status *before);
void shmbell_header_set(struct shmbell_device *device, u32 ranks, u32 index, u32 holder);
void shmbell_header_restart(struct shmbell_device *device, u32 ranks);
void shmbell_header_wake(struct shmbell_device *device, u32 index);
int shmbell_header_seize(struct shmbell_device *device, bool force, u32 *held);
int shmbell_header_check_blank(const struct shmbell_device *device, size_t from, size_t to);
void shmbell_header_write(struct shmbell_device *device, struct shmbell_header_format *format,
			  size_t clear);

/* node.c. Once the node is removed, no call that came through it is running. */
int shmbell_node_add(struct shmbell_device *device);
void shmbell_node_remove(struct shmbell_device *device);

/* run.c */
struct shmbell_region *shmbell_run_create(struct shmbell_device *device,
					  const struct shmbell_header_format *format);
bool shmbell_run_is_current(struct shmbell_region *region);
void shmbell_run_answer(struct shmbell_region *region, struct shmbell_header *header);
void shmbell_run_follow(struct shmbell_region *region);
void shmbell_run_lose(struct shmbell_region *region, int error);
struct address_space *shmbell_run_mapping(struct shmbell_region *region);

#endif /* SHMBELL_DEVICE_H */
