// SPDX-License-Identifier: GPL-2.0
/* /dev/shmbell, which hands out ranks. */
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "core.h"

#define JOIN_FLAGS                                                              \
	(SHMBELL_JOIN_ATTACH | SHMBELL_JOIN_EXCLUSIVE | SHMBELL_JOIN_ANY_RANK | \
	 SHMBELL_JOIN_OWNER | SHMBELL_JOIN_GID | SHMBELL_JOIN_DEVICE)
/* The shortest argument, and all that is written back. */
#define JOIN_LEAST offsetofend(struct shmbell_ioc_join, pid)

static int node_info(void __user *user)
{
	struct shmbell_ioc_info arg;
	int err = shmbell_copy_arg(&arg, sizeof(arg), user, 0);

	if (err)
		return err;
	arg.features = SHMBELL_INFO_RAM | SHMBELL_INFO_POOLS | SHMBELL_INFO_PARCELS |
		       (IS_ENABLED(CONFIG_DMA_SHARED_BUFFER) ? SHMBELL_INFO_DMABUF : 0) |
		       (IS_ENABLED(CONFIG_PCI_MSI) ? SHMBELL_INFO_IVSHMEM : 0) |
		       (IS_ENABLED(CONFIG_OF_RESERVED_MEM) ? SHMBELL_INFO_DEVICE_TREE : 0);
	shmbell_quota_report(current_euid(), &arg);
	return copy_to_user(user, &arg, sizeof(arg)) ? -EFAULT : 0;
}

bool shmbell_name_is_valid(const char name[SHMBELL_NAME_BYTES])
{
	size_t length = strnlen(name, SHMBELL_NAME_BYTES);

	return length && length < SHMBELL_NAME_BYTES &&
	       !memchr_inv(name + length, 0, SHMBELL_NAME_BYTES - length);
}
EXPORT_SYMBOL_GPL(shmbell_name_is_valid);

static bool join_is_valid(const struct shmbell_ioc_join *arg)
{
	if (!shmbell_name_is_valid(arg->name) || (arg->mode & ~0666))
		return false;
	if (arg->rank && (arg->flags & SHMBELL_JOIN_ANY_RANK))
		return false;
	if (arg->owner && !(arg->flags & SHMBELL_JOIN_OWNER))
		return false;
	if (arg->gid && !(arg->flags & SHMBELL_JOIN_GID))
		return false;
	if (arg->flags & SHMBELL_JOIN_ATTACH)
		return !(arg->flags & SHMBELL_JOIN_EXCLUSIVE);
	return shmbell_shape_is_valid(&arg->shape);
}

/*
 * SHMBELL_IOC_JOIN on @node, whose @enter finds the region and enters it with the rank's file. The
 * others would see a failure after that as a death, so all that can fail comes first.
 */
int shmbell_join(struct file *node, void __user *user, shmbell_enter_fn *enter)
{
	struct shmbell_ioc_join arg;
	struct file *file;
	int err, fd;

	err = shmbell_copy_grown_arg(&arg, JOIN_LEAST, sizeof(arg), user, JOIN_FLAGS);
	if (err)
		return err;
	if (!join_is_valid(&arg))
		return -EINVAL;
	arg.generation = 0;
	arg.pid = 0;
	if (copy_to_user(user, &arg, JOIN_LEAST))
		return -EFAULT;

	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		return fd;
	file = shmbell_rank_file();
	if (IS_ERR(file)) {
		err = PTR_ERR(file);
		goto put_fd;
	}

	err = enter(node, file, &arg);
	if (copy_to_user(user, &arg, JOIN_LEAST)) {
		/* Another thread took the argument away. No table will flush this file. */
		if (!err)
			shmbell_region_end(file->private_data, SHMBELL_HOLDER_DIED);
		err = -EFAULT;
	}
	if (err)
		goto put_file;
	fd_install(fd, file);
	return fd;

put_file:
	fput(file);
put_fd:
	put_unused_fd(fd);
	return err;
}
EXPORT_SYMBOL_GPL(shmbell_join);

static long node_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	void __user *user = (void __user *)arg;

	switch (command) {
	case SHMBELL_IOC_INFO:
		return node_info(user);
	case SHMBELL_IOC_JOIN:
		return shmbell_join(file, user, shmbell_region_join);
	case SHMBELL_IOC_OBSERVE:
		return shmbell_observe(user);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations node_fops = {
	.owner = THIS_MODULE,
	.open = nonseekable_open,
	.unlocked_ioctl = node_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice shmbell_node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "shmbell",
	.fops = &node_fops,
	.mode = 0660,
};

static int __init shmbell_init(void)
{
	int err;

	shmbell_quota_init();
	err = shmbell_netlink_init();
	if (err)
		return err;
	shmbell_ram_init();
	err = misc_register(&shmbell_node);
	if (err) {
		shmbell_ram_exit();
		shmbell_netlink_exit();
	}
	return err;
}
module_init(shmbell_init);

/* Everything else hangs off a file, and each file holds the module. */
static void __exit shmbell_exit(void)
{
	misc_deregister(&shmbell_node);
	shmbell_ram_exit();
	shmbell_netlink_exit();
}
module_exit(shmbell_exit);

MODULE_DESCRIPTION("Shared-memory regions with doorbells");
MODULE_LICENSE("GPL");
