// SPDX-License-Identifier: GPL-2.0
/* Caps on what one user may create. */
#include <linux/hashtable.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>

#include "core.h"

static unsigned long long max_user_bytes;
module_param(max_user_bytes, ullong, 0644);
MODULE_PARM_DESC(max_user_bytes,
		 "Memory in the regions that one user created (default: half of RAM)");

static unsigned int max_user_regions = 4096;
module_param(max_user_regions, uint, 0644);
MODULE_PARM_DESC(max_user_regions, "Regions that one user created (default: 4096)");

/* Exists while its user has a region. */
struct shmbell_quota {
	struct hlist_node node;
	kuid_t uid;
	unsigned int regions;
	u64 pages;
};

static DEFINE_HASHTABLE(quotas, 6);
static DEFINE_SPINLOCK(quotas_lock); /* guards the table and its entries */

void shmbell_quota_init(void)
{
	if (!max_user_bytes)
		max_user_bytes = (u64)(totalram_pages() / 2) << PAGE_SHIFT;
}

static struct shmbell_quota *quota_find(kuid_t uid)
{
	struct shmbell_quota *quota;

	lockdep_assert_held(&quotas_lock);
	hash_for_each_possible(quotas, quota, node, __kuid_val(uid))
		if (uid_eq(quota->uid, uid))
			return quota;
	return NULL;
}

/* Charge one region. The sum cannot overflow: no count of pages is above 2^52. */
struct shmbell_quota *shmbell_quota_charge(kuid_t uid, u64 pages)
{
	struct shmbell_quota *quota, *spare;

	spare = kzalloc(sizeof(*spare), GFP_KERNEL_ACCOUNT);
	if (!spare)
		return ERR_PTR(-ENOMEM);
	spare->uid = uid;

	spin_lock(&quotas_lock);
	quota = quota_find(uid) ?: spare;
	if (quota->regions >= READ_ONCE(max_user_regions) ||
	    quota->pages + pages > READ_ONCE(max_user_bytes) >> PAGE_SHIFT) {
		quota = ERR_PTR(-EDQUOT);
	} else {
		quota->pages += pages;
		if (!quota->regions++)
			hash_add(quotas, &quota->node, __kuid_val(uid));
	}
	spin_unlock(&quotas_lock);

	if (quota != spare)
		kfree(spare);
	return quota;
}

void shmbell_quota_uncharge(struct shmbell_quota *quota, u64 pages)
{
	spin_lock(&quotas_lock);
	quota->pages -= pages;
	if (!--quota->regions) {
		hash_del(&quota->node);
		kfree(quota);
	}
	spin_unlock(&quotas_lock);
}

void shmbell_quota_report(kuid_t uid, struct shmbell_ioc_info *info)
{
	struct shmbell_quota *quota;

	info->max_bytes = READ_ONCE(max_user_bytes);
	info->max_regions = READ_ONCE(max_user_regions);

	spin_lock(&quotas_lock);
	quota = quota_find(uid);
	info->used_bytes = quota ? quota->pages << PAGE_SHIFT : 0;
	info->used_regions = quota ? quota->regions : 0;
	spin_unlock(&quotas_lock);
}
