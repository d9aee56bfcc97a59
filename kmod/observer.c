// SPDX-License-Identifier: GPL-2.0
/* The file that maps a region for reading, and holds neither a rank nor the name. */
#include <linux/anon_inodes.h>
#include <linux/capability.h>
#include <linux/module.h>

#include "core.h"

/* The file is not open for writing, so its mappings never gain VM_MAYWRITE or VM_SHARED. */
static int observer_mmap(struct file *file, struct vm_area_struct *vma)
{
	return vma->vm_flags & VM_MAYSHARE ? shmbell_region_mmap(file->private_data, vma) : -EINVAL;
}

static int observer_release(struct inode *inode, struct file *file)
{
	shmbell_region_put(file->private_data);
	return 0;
}

static void observer_show_fdinfo(struct seq_file *out, struct file *file)
{
	shmbell_region_show(out, file->private_data);
}

static const struct file_operations observer_fops = {
	.owner = THIS_MODULE,
	.mmap = observer_mmap,
	.show_fdinfo = observer_show_fdinfo,
	.release = observer_release,
};

int shmbell_observe(struct shmbell_ioc_observe __user *user)
{
	struct shmbell_region *region;
	struct shmbell_ioc_observe arg;
	kuid_t owner;
	int ret = shmbell_copy_arg(&arg, sizeof(arg), user, 0);

	if (ret)
		return ret;
	owner = shmbell_user(current_cred(), arg.owner);
	if (arg.pad || !shmbell_name_is_valid(arg.name) || !uid_valid(owner))
		return -EINVAL;
	region = shmbell_region_find(owner, arg.name);
	if (!region)
		return -ENOENT;

	if (!shmbell_region_admits(region) && !capable(CAP_SYS_PTRACE))
		ret = -EACCES;
	else if (put_user(region->id, &user->id))
		ret = -EFAULT;
	else
		ret = anon_inode_getfd("[shmbell-observer]", &observer_fops, region,
				       O_RDONLY | O_CLOEXEC);
	if (ret < 0)
		shmbell_region_put(region);
	return ret;
}
