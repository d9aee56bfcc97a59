// SPDX-License-Identifier: MIT
/* Which regions a command looks at, and its copies of what it saw. */
#include <errno.h>
#include <string.h>

#include "inspect.h"

static int keep(void *context, const struct shmbell_region_info *info)
{
	struct samples *samples = context;
	struct sample *sample = malloc(sizeof(*sample));

	samples->at = reallocarray(samples->at, samples->count + 1, sizeof(struct sample *));
	if (!sample || !samples->at)
		cli_fail("out of memory");
	sample->time_ns = cli_now_ns();
	sample->info = *info;
	samples->at[samples->count++] = sample;
	return 0;
}

static int by_address(const void *a, const void *b)
{
	const struct sample *const *first = a, *const *second = b;

	return strcmp((*first)->info.address, (*second)->info.address);
}

void samples_take(struct samples *samples, const char *address)
{
	struct shmbell_region_info info;
	int error;

	if (address)
		error = shmbell_inspect(address, &info) ?: keep(samples, &info);
	else
		error = shmbell_list(keep, samples);
	if (error && error != -ENOENT)
		cli_fail("%s", shmbell_last_error());
	if (samples->count)
		qsort(samples->at, samples->count, sizeof(struct sample *), by_address);
}

const struct sample *samples_find(const struct samples *samples, const char *address)
{
	for (size_t i = 0; i < samples->count; i++)
		if (!strcmp(samples->at[i]->info.address, address))
			return samples->at[i];
	return NULL;
}

void samples_free(struct samples *samples)
{
	while (samples->count)
		free(samples->at[--samples->count]);
	free(samples->at);
	samples->at = NULL;
}
