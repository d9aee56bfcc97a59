// SPDX-License-Identifier: MIT
/* In a guest: finding a device's node, as containers with more or less of /dev and /sys would. */
#include <shmbell/device.h>

#include "../lib/suite.h"
#include "support/device.h"

#define NOBODY 65534
#define BY_NAME "device:" PCI_NAME

/* Formatting, as JOIN() does at the case's own address, takes root. */
#define TRY(at) try_join(at, CONFIG(0, 1))

static void in_a_container(void (*run)(int))
{
	restore_device();
	prepare_group(CONFIG(0, 1));
	for (int with_sys = 0; with_sys < 2; with_sys++)
		reap(start(run, with_sys));
}

static void become_nobody(int with_sys)
{
	if (!with_sys)
		mount_empty("/sys");
	become(NOBODY, NOBODY, NOBODY);
}

static void has_its_device(int with_sys)
{
	mount_only_node(PCI_NODE, "/dev/shmbell-renamed", 0666);
	become_nobody(with_sys);
	OK(TRY(BY_NAME));
	OK(TRY("device:group"));
	OK(shmbell_format("device:group", CONFIG(0, 1), 0));
	GIVES(-ENODEV, TRY("device:control"));
	GIVES(-ENODEV, shmbell_format("device:control", CONFIG(0, 1), 0));
}

CASE(a_node_is_all_that_a_container_needs_and_grants_no_other_device, 0)
{
	in_a_container(has_its_device);
}

static void has_no_device(int with_sys)
{
	mount_only_node(DEVICE_NODE, DEVICE_NODE, 0666);
	become_nobody(with_sys);
	GIVES(-ENODEV, TRY("device:group"));
	SAYS("%s", with_sys ? PCI_NODE " is missing" : "no node /dev/shmbell-*");
	GIVES(-ENODEV, shmbell_format(BY_NAME, CONFIG(0, 1), 0));
}

CASE(the_modules_node_grants_none, 0)
{
	in_a_container(has_no_device);
}

static void is_denied(int with_sys)
{
	mount_only_node(PCI_NODE, PCI_NODE, 0660);
	become_nobody(with_sys);
	GIVES(-EACCES, TRY("device:group"));
	SAYS(PCI_NODE);
	GIVES(with_sys ? -ENODEV : -EACCES, TRY("device:other"));
}

CASE(a_node_that_is_denied_is_named, 0)
{
	in_a_container(is_denied);
}

static void has_another_node(int unused)
{
	mount_only_node("/dev/null", PCI_NODE, 0666);
	GIVES(-ENODEV, TRY(BY_NAME));
	SAYS(PCI_NODE " is not the device's node");
}

CASE(so_is_one_that_is_something_else, 0)
{
	reap(start(has_another_node, 0));
}
