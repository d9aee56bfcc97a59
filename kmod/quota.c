// SPDX-License-Identifier: GPL-2.0
/* Caps on what one user may take. */
#include <linux/moduleparam.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "core.h"

static unsigned long long max_user_bytes;
module_param(max_user_bytes, ullong, 0644);
MODULE_PARM_DESC(max_user_bytes,
		 "Memory of a user's regions, pools and exports (default: half of RAM)");

static unsigned int max_user_regions = 4096;
module_param(max_user_regions, uint, 0644);
MODULE_PARM_DESC(max_user_regions, "Regions that one user created (default: 4096)");

/* Exists while its user is charged for anything. */
struct shmbell_quota {
	kuid_t uid;
	unsigned int regions;
	u64 pages;
	u64 files; /* in parcels that the user has sent */
	u64 next_turn; /* in jiffies */
};

static DEFINE_XARRAY(quotas); /* by uid */
static DEFINE_MUTEX(quotas_lock); /* guards it and its entries; nests in all other mutexes */

void shmbell_quota_init(void)
{
	if (!max_user_bytes)
		max_user_bytes = (u64)(totalram_pages() / 2) << PAGE_SHIFT;
}

/* The sum cannot overflow: no count of pages is above 2^52. */
static bool quota_has_room(const struct shmbell_quota *quota, u64 pages)
{
	return (quota ? quota->pages : 0) + pages <= READ_ONCE(max_user_bytes) >> PAGE_SHIFT;
}

bool shmbell_quota_has_room(kuid_t uid, u64 pages)
{
	bool room;

	mutex_lock(&quotas_lock);
	room = quota_has_room(xa_load(&quotas, __kuid_val(uid)), pages);
	mutex_unlock(&quotas_lock);
	return room;
}

/* Add @more to the entry of its user, if that passes no cap. */
static struct shmbell_quota *quota_add(const struct shmbell_quota *more, unsigned long max_files)
{
	struct shmbell_quota *quota, *spare;
	int err;

	spare = kzalloc(sizeof(*spare), GFP_KERNEL_ACCOUNT | SHMBELL_GFP_MAY_FAIL);
	if (!spare)
		return ERR_PTR(-ENOMEM);
	spare->uid = more->uid;
	mutex_lock(&quotas_lock);
	quota = xa_load(&quotas, __kuid_val(more->uid)) ?: spare;
	if ((more->regions && quota->regions >= READ_ONCE(max_user_regions)) ||
	    (more->pages && !quota_has_room(quota, more->pages)))
		err = -EDQUOT;
	else if (more->files && quota->files + more->files > max_files)
		err = -ETOOMANYREFS;
	else
		err = xa_err(xa_store(&quotas, __kuid_val(more->uid), quota, GFP_KERNEL));
	if (!err) {
		quota->regions += more->regions;
		quota->pages += more->pages;
		quota->files += more->files;
	}
	mutex_unlock(&quotas_lock);

	if (err || quota != spare)
		kfree(spare);
	return err ? ERR_PTR(err) : quota;
}

static void quota_subtract(struct shmbell_quota *quota, unsigned int regions, u64 pages, u32 files)
{
	mutex_lock(&quotas_lock);
	quota->regions -= regions;
	quota->pages -= pages;
	quota->files -= files;
	if (!quota->pages && !quota->files)
		kfree(xa_erase(&quotas, __kuid_val(quota->uid)));
	mutex_unlock(&quotas_lock);
}

struct shmbell_quota *shmbell_quota_charge(kuid_t uid, unsigned int regions, u64 pages)
{
	struct shmbell_quota more = { .uid = uid, .regions = regions, .pages = pages };

	return quota_add(&more, 0);
}

void shmbell_quota_uncharge(struct shmbell_quota *quota, unsigned int regions, u64 pages)
{
	quota_subtract(quota, regions, pages, 0);
}

struct shmbell_quota *shmbell_quota_charge_files(kuid_t uid, u32 files, unsigned long limit)
{
	struct shmbell_quota more = { .uid = uid, .files = files };

	return quota_add(&more, limit);
}

void shmbell_quota_uncharge_files(struct shmbell_quota *quota, u32 files)
{
	quota_subtract(quota, 0, 0, files);
}

/* Book a turn of @ms after the others of @uid, who has a region. Return the jiffies until then. */
unsigned long shmbell_quota_turn(kuid_t uid, unsigned int ms)
{
	u64 now = get_jiffies_64(), turn;
	struct shmbell_quota *quota;

	mutex_lock(&quotas_lock);
	quota = xa_load(&quotas, __kuid_val(uid));
	turn = max(now, quota->next_turn);
	quota->next_turn = turn + msecs_to_jiffies(ms);
	mutex_unlock(&quotas_lock);
	return turn - now;
}

void shmbell_quota_report(kuid_t uid, struct shmbell_ioc_info *info)
{
	struct shmbell_quota *quota;

	info->max_bytes = READ_ONCE(max_user_bytes);
	info->max_regions = READ_ONCE(max_user_regions);

	mutex_lock(&quotas_lock);
	quota = xa_load(&quotas, __kuid_val(uid));
	info->used_bytes = quota ? quota->pages << PAGE_SHIFT : 0;
	info->used_regions = quota ? quota->regions : 0;
	mutex_unlock(&quotas_lock);
}
