// SPDX-License-Identifier: MIT
/* Finding a device's node, and formatting the device through it. */
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "region/region.h"

int device_check_name(const char *label)
{
	size_t length = strlen(label);

	if (!length)
		return fail(EINVAL, "the label is empty");
	if (length >= SHMBELL_NAME_BYTES)
		return fail(EINVAL, "the label has %zu bytes, and the limit is %d", length,
			    SHMBELL_NAME_BYTES - 1);
	return 0;
}

int device_missing(void)
{
	return fail(ENODEV,
		    "no device has that name or label; /sys/module/shmbell/drivers/*/ lists "
		    "the names, and the kernel's log says why any was refused");
}

int device_open_node(const char *label UNUSED)
{
	return device_missing();
}

int device_format(const char *label, struct shmbell_ioc_format *request)
{
	int node = device_open_node(label), error;

	if (node < 0)
		return node;
	memcpy(request->name, label, strlen(label));
	error = ioctl(node, SHMBELL_IOC_FORMAT, request) ? errno : 0;
	close(node);
	if (error == ENODEV)
		return device_missing();
	return error ? region_format_refused(request, error) : 0;
}
