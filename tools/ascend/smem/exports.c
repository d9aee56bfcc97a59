// SPDX-License-Identifier: MIT
/* The exports are indirect functions, so that a switch can make dlsym() give NULL for any. */
#include <stdlib.h>
#include <string.h>

#include "edition.h"

/* For a program that is linked to us, this may run before a sanitizer has started. */
#define EARLY __attribute__((used, no_sanitize("address", "thread")))

static bool lists(const char *list, const char *name)
{
	for (const char *item = list; *item; item += strspn(item, ",")) {
		size_t length = strcspn(item, ",");

		if (length == strlen(name) && !memcmp(item, name, length))
			return true;
		item += length;
	}
	return false;
}

static EARLY bool lacks(const char *name)
{
	static const char later[] =
		"smem_shm_get_symmetric_size,smem_get_abi_version,smem_get_last_err_code";

	/* Until the C library has started, there is no environment, and nothing else may be called. */
	if (!getenv("SHMBELL_CPU_SMEM_MISSING") && !getenv("SHMBELL_CPU_SMEM_VERSION"))
		return false;
	return lists(secure_getenv("SHMBELL_CPU_SMEM_MISSING") ?: "", name) ||
	       (is_first_release() && lists(later, name));
}

#define EXPORT(name)                                     \
	static EARLY typeof(name) *resolve_##name(void)  \
	{                                                \
		return lacks(#name) ? NULL : cpu_##name; \
	}                                                \
	typeof(name)(name) __attribute__((ifunc("resolve_" #name)))

EACH_SYMBOL(EXPORT);
