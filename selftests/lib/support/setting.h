/* SPDX-License-Identifier: MIT */
/* The numbers that a test takes from its environment. */
#ifndef SELFTESTS_SETTING_H
#define SELFTESTS_SETTING_H

#include <stdint.h>
#include <stdlib.h>

/* $@name, or else @fallback. */
static inline uint64_t setting(const char *name, uint64_t fallback)
{
	const char *value = getenv(name);

	return value && *value ? strtoull(value, NULL, 0) : fallback;
}

static inline uint64_t test_seed(void)
{
	return setting("SHMBELL_TEST_SEED", 1);
}

#endif /* SELFTESTS_SETTING_H */
