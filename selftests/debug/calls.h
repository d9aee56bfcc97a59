/* SPDX-License-Identifier: MIT */
/* What the programs for the debug kernel share. That guest has an ivshmem device, too. */
#ifndef SELFTESTS_DEBUG_CALLS_H
#define SELFTESTS_DEBUG_CALLS_H

#include <sys/eventfd.h>

#include "../ivshmem/support/device.h"
#include "../kmod/raw.h"
#include "../lib/support/setting.h"

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 900

static inline struct shmbell_ioc_export export_arg(uint64_t bytes)
{
	return (struct shmbell_ioc_export){ .size = sizeof(struct shmbell_ioc_export),
					    .bytes = bytes };
}

static inline struct shmbell_ioc_observe observe_arg(void)
{
	return (struct shmbell_ioc_observe){ .size = sizeof(struct shmbell_ioc_observe),
					     .name = "test" };
}

static inline struct shmbell_ioc_format format_arg(uint32_t flags)
{
	return (struct shmbell_ioc_format){ .size = sizeof(struct shmbell_ioc_format),
					    .flags = flags,
					    .name = PCI_NAME,
					    .shape = join_arg(0).shape };
}

static inline struct shmbell_ioc_join device_join_arg(uint32_t rank)
{
	struct shmbell_ioc_join arg = join_arg(rank);

	strcpy(arg.name, PCI_NAME);
	arg.flags = SHMBELL_JOIN_DEVICE;
	return arg;
}

/* The kernel may put off the last of a file's release. */
#define NOTHING_IS_LEFT() UNTIL(!info().used_regions && !info().used_bytes)

#endif
