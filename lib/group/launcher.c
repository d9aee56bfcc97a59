// SPDX-License-Identifier: MIT
#include "group/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define KEY_BYTES 256

/* FNV-1a, which every machine and build computes alike. */
static uint64_t hash_text(uint64_t hash, const char *text)
{
	do
		hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
	while (*text++);
	return hash;
}

int job_key(uint64_t *key)
{
	const char *text = secure_getenv("SHMBELL_JOB_KEY") ?: "";

	if (strlen(text) > KEY_BYTES)
		return fail(EINVAL, "SHMBELL_JOB_KEY is longer than %d bytes", KEY_BYTES);
	*key = *text ? hash_text(0xcbf29ce484222325, text) ?: 1 : 0;
	return 0;
}
