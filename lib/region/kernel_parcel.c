// SPDX-License-Identifier: MIT
/* Parcels of a region in the module. */
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/stdfd.h"
#include "region/kernel.h"

_Static_assert(PARCEL_FDS == SHMBELL_PARCEL_FDS, "the module's parcels are as large");

/* -EOPNOTSUPP: the loaded module is older than this library. */
static int call(struct region *region, unsigned long command, struct shmbell_ioc_parcel *arg)
{
	if (!(to_kernel(region)->features & SHMBELL_INFO_PARCELS))
		return -EOPNOTSUPP;
	return ioctl(region->poll_fd, command, arg) ? -errno : 0;
}

int kernel_send_parcel(struct region *region, int rank, const struct parcel *parcel)
{
	struct shmbell_ioc_parcel arg = {
		.size = sizeof(arg),
		.key = parcel->key,
		.rank = (uint32_t)rank,
		.generation = parcel->generation,
		.count = parcel->count,
	};
	int ret;

	memcpy(arg.fds, parcel->fds, sizeof(arg.fds));
	ret = call(region, SHMBELL_IOC_SEND_PARCEL, &arg);
	return ret == -ESRCH ? 0 : ret;
}

int kernel_receive_parcel(struct region *region, int rank, struct parcel *parcel)
{
	struct shmbell_ioc_parcel arg = { .size = sizeof(arg), .rank = (uint32_t)rank };
	int ret;

	stdfd_reserve();
	ret = call(region, SHMBELL_IOC_RECEIVE_PARCEL, &arg);
	stdfd_release();
	if (ret)
		return ret;
	parcel->key = arg.key;
	parcel->generation = arg.generation;
	parcel->count = arg.count;
	memcpy(parcel->fds, arg.fds, sizeof(parcel->fds));
	return 0;
}
