/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * A device's node: /dev/shmbell-NAME, with '_' for each ':' in the device's name. It grants that
 * device and nothing else. It takes SHMBELL_IOC_NAMES, SHMBELL_IOC_FORMAT, and SHMBELL_IOC_JOIN
 * with SHMBELL_JOIN_DEVICE. The last two give ENODEV unless their name is one of the device's.
 *
 * Once the device is unbound, a node that was open gives ENODEV for good. Its number is kept for
 * the next device of the same name, for as long as shmbell_device.ko is loaded.
 */
#ifndef _UAPI_LINUX_SHMBELL_DEVICE_H
#define _UAPI_LINUX_SHMBELL_DEVICE_H

#include <linux/shmbell.h>

/* The most trusted first. Each is also a file in /sys/class/shmbell/shmbell-NAME. */
enum shmbell_device_name {
	SHMBELL_DEVICE_NAME, /* "name": the one that the bus gave it */
	SHMBELL_DEVICE_LABEL, /* "label": from the device tree */
	SHMBELL_DEVICE_HEADER_LABEL, /* "header_label": any station can write it */
};

#define SHMBELL_DEVICE_NAMES 3

/**
 * struct shmbell_ioc_names - which device a node grants
 * @size: sizeof(struct shmbell_ioc_names)
 * @flags: none yet
 * @name: out: by enum shmbell_device_name, padded with at least one NUL; a label may be empty
 */
struct shmbell_ioc_names {
	__u32 size;
	__u32 flags;
	char name[SHMBELL_DEVICE_NAMES][SHMBELL_NAME_BYTES];
};

#define SHMBELL_IOC_NAMES _IO(SHMBELL_IOC_TYPE, 0x4f)

/* As ivshmem numbers its peers. Station s has the header's claim s % SHMBELL_MAX_STATIONS. */
#define SHMBELL_LAST_STATION 65535

#endif /* _UAPI_LINUX_SHMBELL_DEVICE_H */
