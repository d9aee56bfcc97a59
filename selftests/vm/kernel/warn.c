// SPDX-License-Identifier: GPL-2.0
/* A module that loads well but warns, which the guest runner must notice. */
#include <linux/module.h>

static int __init warn_init(void)
{
	WARN(true, "a warning on purpose\n");
	return 0;
}
module_init(warn_init);

MODULE_DESCRIPTION("Warns when loaded");
MODULE_LICENSE("GPL");
