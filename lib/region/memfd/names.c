// SPDX-License-Identifier: MIT
/* Finding regions by the names of their members' sockets, and the table of memfd_observer. */
#include "region/memfd/observe.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

#define SOCKETS "/proc/thread-self/net/unix"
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
static int parse_table(const struct ids *ids, const char *table, struct memfd_sighting **sightings)
{
	int count = 0;

	for (const char *at = table; (at = strchr(at, '@')); at++) {
		char prefix[MEMFD_PREFIX_BYTES];
		struct region_name name;
		int rank = parse_socket(table, at, &name), i = 0;

		if (rank < 0)
			continue;
		memfd_name(prefix, name.owner, name.text);
		while (i < count && strcmp((*sightings)[i].prefix, prefix) != 0)
			i++;
		if (i == count) {
			struct memfd_sighting *grown =
				reallocarray(*sightings, (size_t)++count, sizeof(*grown));

			if (!grown)
				return fail(ENOMEM, "out of memory");
			grown[i] = (struct memfd_sighting){ .name = name };
			memfd_name(grown[i].prefix, name.owner, name.text);
			grown[i].name.owner = id_inward(&ids->users, name.owner);
			*sightings = grown;
		}
		rankset_add(&(*sightings)[i].bound, rank);
	}
	return count;
}

static int table_unread(int error)
{
	/* Not these: they would be taken to be about a region. */
	bool hidden = error == ENOENT || error == EACCES || error == EPERM;

	return fail(hidden ? EIO : error, "cannot read " SOCKETS ": %s", text_errno(error).s);
}

int memfd_scan(const struct ids *ids, struct memfd_sighting **sightings)
{
	FILE *file = fopen(SOCKETS, "re");
	char *table = NULL;
	size_t room = 0;
	int ret;

	*sightings = NULL;
	if (!file || getdelim(&table, &room, '\0', file) < 0)
		ret = table_unread(errno);
	else
		ret = parse_table(ids, table, sightings);
	if (file)
		fclose(file);
	free(table);
	return ret;
}

static int list_regions(region_found_fn *found, void *context)
{
	struct memfd_sighting *sightings = NULL;
	struct ids ids;
	int count = ids_read(&ids) ?: memfd_scan(&ids, &sightings), ret = count < 0 ? count : 0;

	for (int i = 0; !ret && sightings && i < count; i++)
		if (sightings[i].name.owner != NO_ID)
			ret = found(&sightings[i].name, context);
	free(sightings);
	return ret;
}

static int open_region(const struct region_name *name, size_t bytes, struct region_view *view)
{
	struct memfd_sighting *sightings = NULL, wanted = { .name = *name };
	struct ids ids;
	int count = ids_read(&ids) ?: memfd_scan(&ids, &sightings);

	for (int i = 0; sightings && i < count; i++)
		if (same_name(&sightings[i].name, name))
			wanted = sightings[i];
	free(sightings);
	if (count < 0)
		return count;
	if (id_outward(&ids.users, name->owner) == NO_ID)
		return region_owner_unmapped(name);
	return memfd_view_open(&ids, &wanted, bytes, view);
}

const struct observer memfd_observer = {
	.scheme = "memfd:",
	.parse = region_name_parse,
	.list = list_regions,
	.open = open_region,
	.close = memfd_view_close,
	.subscribe = memfd_subscribe,
	.next = memfd_next,
	.unsubscribe = memfd_unsubscribe,
};
