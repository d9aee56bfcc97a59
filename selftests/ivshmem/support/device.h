/* SPDX-License-Identifier: MIT */
/* In a guest: taking the group's device away from the module, and giving it back. */
#ifndef SELFTESTS_DEVICE_H
#define SELFTESTS_DEVICE_H

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PCI_NAME "0000:00:10.0" /* with-guests puts it there */
#define CONTROL_PCI_NAME "0000:00:11.0"
#define PCI_DEVICE "/sys/bus/pci/devices/" PCI_NAME
#define PCI_DRIVER "/sys/bus/pci/drivers/shmbell_ivshmem"
#define PCI_NODE "/dev/shmbell-0000_00_10.0"

static inline void write_sysfs(const char *path, const char *value)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || dprintf(fd, "%s", value) < 0) {
		perror(path);
		abort();
	}
	close(fd);
}

static inline void unbind_device(void)
{
	write_sysfs(PCI_DRIVER "/unbind", PCI_NAME);
}

static inline void remove_device(void)
{
	write_sysfs(PCI_DEVICE "/remove", "1");
}

/* Undoes either, if need be. */
static inline void restore_device(void)
{
	if (access(PCI_DEVICE, F_OK))
		write_sysfs("/sys/bus/pci/rescan", "1");
	if (access(PCI_DEVICE "/driver", F_OK))
		write_sysfs(PCI_DRIVER "/bind", PCI_NAME);
}

/* A descriptor lasts only as long as the binding. */
static inline int open_device_node(void)
{
	return open(PCI_NODE, O_RDWR | O_CLOEXEC);
}

#endif /* SELFTESTS_DEVICE_H */
