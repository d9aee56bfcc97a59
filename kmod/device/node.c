// SPDX-License-Identifier: GPL-2.0
/* The node of each device, and its folder in sysfs. Arguments are copied and checked here. */
#include <linux/capability.h>
#include <linux/device.h>
#include <linux/module.h>
#include <linux/rwsem.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "device.h"

#define MAX_NODES 4096

static_assert(sizeof(struct shmbell_ioc_names) == 200);

/**
 * struct shmbell_node - a minor number, and the device that has it
 * @name: of that device
 * @minor: the number
 * @lock: keeps @device while it is read-locked; guards it and @binding
 * @device: NULL while it is not bound
 * @binding: counts the times that it was bound. A file keeps the count of its opening
 *
 * It lasts as long as the module. A container holds a device by its number, which therefore must
 * come back with that device, and never pass to another.
 */
struct shmbell_node {
	char name[SHMBELL_NAME_BYTES];
	u32 minor;
	struct rw_semaphore lock;
	struct shmbell_device *device;
	unsigned long binding;
};

static DEFINE_XARRAY_ALLOC(nodes); /* by minor number, from 0 and without gaps */
static DEFINE_MUTEX(nodes_lock); /* makes looking for a name and adding it one step */
static int major;

static struct shmbell_node *file_node(struct file *file)
{
	return xa_load(&nodes, iminor(file_inode(file)));
}

/* The device that @file was opened for, which stays until node_put(); or an error. */
static struct shmbell_device *node_get(struct file *file)
{
	struct shmbell_node *node = file_node(file);
	int err = down_read_killable(&node->lock);

	if (err)
		return ERR_PTR(err);
	if (node->device && node->binding == (unsigned long)file->private_data)
		return node->device;
	up_read(&node->lock);
	return ERR_PTR(-ENODEV);
}

static void node_put(struct shmbell_device *device)
{
	up_read(&device->node->lock);
}

static void read_names(struct shmbell_device *device, struct shmbell_ioc_names *names)
{
	struct shmbell_header_format format;

	memset(names->name, 0, sizeof(names->name));
	strscpy(names->name[SHMBELL_DEVICE_NAME], device->node->name, SHMBELL_NAME_BYTES);
	strscpy(names->name[SHMBELL_DEVICE_LABEL], device->label ?: "", SHMBELL_NAME_BYTES);
	if (shmbell_header_recall(device, &format))
		strscpy(names->name[SHMBELL_DEVICE_HEADER_LABEL], format.label, SHMBELL_NAME_BYTES);
}

/* As node_get(), if the device goes by @name. */
static struct shmbell_device *node_get_named(struct file *file, const char *name)
{
	struct shmbell_device *device = node_get(file);
	struct shmbell_ioc_names names;
	int i;

	if (IS_ERR(device))
		return device;
	read_names(device, &names);
	for (i = 0; i < SHMBELL_DEVICE_NAMES; i++)
		if (!strcmp(names.name[i], name))
			return device;
	node_put(device);
	return ERR_PTR(-ENODEV);
}

static int node_names(struct file *file, void __user *user)
{
	struct shmbell_device *device;
	struct shmbell_ioc_names arg;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, 0);
	if (err)
		return err;
	device = node_get(file);
	if (IS_ERR(device))
		return PTR_ERR(device);
	read_names(device, &arg);
	node_put(device);
	return copy_to_user(user, &arg, sizeof(arg)) ? -EFAULT : 0;
}

static int node_enter(struct file *file, struct file *rank_file, struct shmbell_ioc_join *arg)
{
	struct shmbell_device *device;
	int err;

	if (!(arg->flags & SHMBELL_JOIN_DEVICE) || arg->mode ||
	    (arg->flags & (SHMBELL_JOIN_OWNER | SHMBELL_JOIN_GID)))
		return -EINVAL;
	device = node_get_named(file, arg->name);
	if (IS_ERR(device))
		return PTR_ERR(device);
	err = shmbell_device_join(device, rank_file, arg);
	node_put(device);
	return err;
}

static int node_format(struct file *file, void __user *user)
{
	struct shmbell_device *device;
	struct shmbell_ioc_format arg;
	int err;

	err = shmbell_copy_arg(&arg, sizeof(arg), user, SHMBELL_FORMAT_FORCE);
	if (err)
		return err;
	if (arg.pad || !shmbell_name_is_valid(arg.name) || !shmbell_shape_is_valid(&arg.shape))
		return -EINVAL;
	if ((arg.flags & SHMBELL_FORMAT_FORCE) && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	device = node_get_named(file, arg.name);
	if (IS_ERR(device))
		return PTR_ERR(device);
	err = shmbell_device_format(device, &arg);
	node_put(device);
	return copy_to_user(user, &arg, sizeof(arg)) ? -EFAULT : err;
}

static long node_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	void __user *user = (void __user *)arg;

	switch (command) {
	case SHMBELL_IOC_NAMES:
		return node_names(file, user);
	case SHMBELL_IOC_JOIN:
		return shmbell_join(file, user, node_enter);
	case SHMBELL_IOC_FORMAT:
		return node_format(file, user);
	default:
		return -ENOTTY;
	}
}

static int node_open(struct inode *inode, struct file *file)
{
	struct shmbell_node *node = file_node(file);
	int err = node ? down_read_killable(&node->lock) : -ENODEV;

	if (err)
		return err;
	file->private_data = (void *)node->binding;
	err = node->device ? nonseekable_open(inode, file) : -ENODEV;
	up_read(&node->lock);
	return err;
}

static const struct file_operations node_fops = {
	.owner = THIS_MODULE,
	.open = node_open,
	.unlocked_ioctl = node_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

/* Takes no lock: removing the folder waits for its readers, and comes before the device goes. */
static ssize_t show_name(struct device *dev, enum shmbell_device_name which, char *buffer)
{
	struct shmbell_ioc_names names;

	read_names(dev_get_drvdata(dev), &names);
	return sysfs_emit(buffer, "%s\n", names.name[which]);
}

static ssize_t name_show(struct device *dev, struct device_attribute *attr, char *buffer)
{
	return show_name(dev, SHMBELL_DEVICE_NAME, buffer);
}
static DEVICE_ATTR_RO(name);

static ssize_t label_show(struct device *dev, struct device_attribute *attr, char *buffer)
{
	return show_name(dev, SHMBELL_DEVICE_LABEL, buffer);
}
static DEVICE_ATTR_RO(label);

static ssize_t header_label_show(struct device *dev, struct device_attribute *attr, char *buffer)
{
	return show_name(dev, SHMBELL_DEVICE_HEADER_LABEL, buffer);
}
static DEVICE_ATTR_RO(header_label);

static struct attribute *node_attrs[] = {
	&dev_attr_name.attr,
	&dev_attr_label.attr,
	&dev_attr_header_label.attr,
	NULL,
};
ATTRIBUTE_GROUPS(node);

static struct class node_class = {
	.name = "shmbell",
	.dev_groups = node_groups,
};

/* The node that @name has had before, or a new one. */
static struct shmbell_node *node_find(const char *name)
{
	struct shmbell_node *node;
	unsigned long minor;
	int err;

	lockdep_assert_held(&nodes_lock);
	for (minor = 0; (node = xa_load(&nodes, minor)); minor++)
		if (!strcmp(node->name, name))
			return node;
	node = kzalloc(sizeof(*node), GFP_KERNEL);
	if (!node)
		return ERR_PTR(-ENOMEM);
	init_rwsem(&node->lock);
	if (strscpy(node->name, name, sizeof(node->name)) < 0)
		err = -ENAMETOOLONG;
	else
		err = xa_alloc(&nodes, &node->minor, node, XA_LIMIT(0, MAX_NODES - 1), GFP_KERNEL);
	if (!err)
		return node;
	kfree(node);
	return ERR_PTR(err);
}

static void node_bind(struct shmbell_node *node, struct shmbell_device *device)
{
	down_write(&node->lock);
	node->device = device;
	node->binding++;
	up_write(&node->lock);
}

int shmbell_node_add(struct shmbell_device *device)
{
	char name[SHMBELL_NAME_BYTES];
	struct shmbell_node *node;
	struct device *dev;

	mutex_lock(&nodes_lock);
	node = node_find(dev_name(device->dev));
	mutex_unlock(&nodes_lock);
	if (IS_ERR(node))
		return PTR_ERR(node);
	device->node = node;
	node_bind(node, device);
	/* Container engines split the argument of --device at each ':'. */
	strscpy(name, node->name, sizeof(name));
	strreplace(name, ':', '_');
	dev = device_create(&node_class, device->dev, MKDEV(major, node->minor), device,
			    "shmbell-%s", name);
	if (IS_ERR(dev))
		node_bind(node, NULL);
	return PTR_ERR_OR_ZERO(dev);
}

void shmbell_node_remove(struct shmbell_device *device)
{
	device_destroy(&node_class, MKDEV(major, device->node->minor));
	node_bind(device->node, NULL);
}

static int __init node_init(void)
{
	int err;

	major = __register_chrdev(0, 0, MAX_NODES, KBUILD_MODNAME, &node_fops);
	if (major < 0)
		return major;
	err = class_register(&node_class);
	if (err)
		__unregister_chrdev(major, 0, MAX_NODES, KBUILD_MODNAME);
	return err;
}
module_init(node_init);

/* Each driver and each open node holds the module. */
static void __exit node_exit(void)
{
	struct shmbell_node *node;
	unsigned long minor;

	class_unregister(&node_class);
	__unregister_chrdev(major, 0, MAX_NODES, KBUILD_MODNAME);
	for (minor = 0; (node = xa_load(&nodes, minor)); minor++)
		kfree(node);
	xa_destroy(&nodes);
}
module_exit(node_exit);

MODULE_DESCRIPTION("shmbell regions on devices");
MODULE_LICENSE("GPL");
