// SPDX-License-Identifier: MIT
/* Which regions a command looks at, and its copies of what it saw. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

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

static void sort(struct samples *samples)
{
	if (samples->count)
		qsort(samples->at, samples->count, sizeof(struct sample *), by_address);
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
	sort(samples);
}

/* Like a listing, it passes over what is no region, or none that the user may see. */
static void try_directory(struct samples *samples, const char *parent, const char *name)
{
	struct shmbell_region_info info;
	char address[PATH_MAX + NAME_MAX + 16];
	int error;

	snprintf(address, sizeof(address), "unix:%s%s%s", parent,
		 *name && strrchr(parent, '/')[1] ? "/" : "", name);
	if (strchr(strrchr(address, '/'), '@'))
		memcpy(address + strlen(address), "/", sizeof("/"));
	error = shmbell_inspect(address, &info);
	if (!error && !samples_find(samples, info.address))
		keep(samples, &info);
	if (error && error != -ENOENT && error != -ENOTDIR && error != -EACCES &&
	    error != -EPROTO && strlen(address) < SHMBELL_ADDRESS_BYTES)
		cli_fail("%s", shmbell_last_error());
}

void samples_search(struct samples *samples, const char *path)
{
	/* Links stay, since one in /proc may be the only way into a container. */
	char *parent = NULL, *cwd = *path == '/' ? NULL : getcwd(NULL, 0);
	const struct dirent *entry;
	DIR *directory = opendir(path);

	if (!directory || (*path != '/' && !cwd) ||
	    asprintf(&parent, "%s%s%s", cwd ?: "", cwd && cwd[1] ? "/" : "", path) < 0)
		cli_fail("cannot search %s: %s", path, strerror(errno));
	try_directory(samples, parent, "");
	while ((entry = readdir(directory)))
		if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
		    strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			try_directory(samples, parent, entry->d_name);
	closedir(directory);
	free(parent);
	free(cwd);
	sort(samples);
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
