// SPDX-License-Identifier: MIT
/* Finding regions by the names of their members' sockets, and the table of memfd_observer. */
#include "region/memfd/observe.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

#define SOCKETS "/proc/net/unix"
#define LISTENING " 00010000 0001 01 " /* the flags, type and state of a member's listener */

/* @at is an '@' in the table that begins at @table. Gives the rank that listens there, or -1. */
static int parse_socket(const char *table, const char *at, struct region_name *name)
{
	const char *line = at, *number;
	unsigned long rank;
	char *end;

	while (line > table && line[-1] != '\n')
		line--;
	if (!memmem(line, (size_t)(at - line), LISTENING, strlen(LISTENING)))
		return -1;
	number = memfd_parse_name(at + 1, name);
	if (!number)
		return -1;
	rank = strtoul(number, &end, 10);
	return end != number && *end == '\n' && rank < MAX_RANKS ? (int)rank : -1;
}

/* A name may hold a line break but no '@', so the table cannot be read line by line. */
static int parse_table(const char *table, struct memfd_sighting **sightings)
{
	int count = 0;

	for (const char *at = table; (at = strchr(at, '@')); at++) {
		struct region_name name;
		int rank = parse_socket(table, at, &name), i = 0;

		if (rank < 0)
			continue;
		while (i < count && !same_name(&(*sightings)[i].name, &name))
			i++;
		if (i == count) {
			struct memfd_sighting *grown =
				reallocarray(*sightings, (size_t)++count, sizeof(*grown));

			if (!grown)
				return fail(ENOMEM, "out of memory");
			grown[i] = (struct memfd_sighting){ .name = name };
			*sightings = grown;
		}
		rankset_add(&(*sightings)[i].bound, rank);
	}
	return count;
}

int memfd_scan(struct memfd_sighting **sightings)
{
	FILE *file = fopen(SOCKETS, "re");
	char *table = NULL;
	size_t room = 0;
	int ret;

	*sightings = NULL;
	/* Not its own errno: -ENOENT and -EACCES would be taken to be about a region. */
	if (!file || getdelim(&table, &room, '\0', file) < 0)
		ret = fail(EIO, "cannot read " SOCKETS ": %s", text_errno(errno).s);
	else
		ret = parse_table(table, sightings);
	if (file)
		fclose(file);
	free(table);
	return ret;
}

static int list_regions(region_found_fn *found, void *context)
{
	struct memfd_sighting *sightings;
	int count = memfd_scan(&sightings), ret = count < 0 ? count : 0;

	for (int i = 0; !ret && sightings && i < count; i++)
		ret = found(&sightings[i].name, context);
	free(sightings);
	return ret;
}

static int open_region(const struct region_name *name, size_t bytes, struct region_view *view)
{
	struct memfd_sighting *sightings, wanted = { .name = *name };
	int count = memfd_scan(&sightings);

	for (int i = 0; sightings && i < count; i++)
		if (same_name(&sightings[i].name, name))
			wanted = sightings[i];
	free(sightings);
	return count < 0 ? count : memfd_view_open(&wanted, bytes, view);
}

const struct observer memfd_observer = {
	.scheme = "memfd:",
	.list = list_regions,
	.open = open_region,
	.close = memfd_view_close,
	.subscribe = memfd_subscribe,
	.next = memfd_next,
	.unsubscribe = memfd_unsubscribe,
};
