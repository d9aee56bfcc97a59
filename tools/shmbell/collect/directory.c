// SPDX-License-Identifier: MIT
/* Decoding a counter directory, naming its counters, and choosing among them. */
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trace.h"

/* Records can share strings, and one record can stand for 65,536 cores. */
#define NAMES_MAX (8 << 20)

/* Offsets within the body, and within each kind of record. */
enum {
	BODY_DEVICES = 0,
	BODY_SETS = 8,
	BODY_CATEGORIES = 16,
	OWNER_UID = 0, /* an owner is a device or a counter set */
	OWNER_NAME = 4,
	CATEGORY_EVENTS = 0,
	CATEGORY_NAME = 8,
	EVENT_UIDS = 0,
	EVENT_OWNERS = 4,
	EVENT_CLASS = 8,
	EVENT_SCALE = 12,
	EVENT_NAME = 20,
	EVENT_UNITS = 28,
};

#define DROPS_NAME "shmbell/dropped packets"
#define CLASS_ABSOLUTE 1
#define UIDS (UINT16_MAX + 1)

struct reader {
	struct wire *wire;
	struct chooser *chooser;
	const struct trace *trace;
	struct directory *directory;
	size_t room; /* for counters */
	size_t name_bytes;
	uint8_t taken[UIDS / 8];
	const char **devices, **sets; /* names by uid; NULL if there are none */
};

struct table {
	uint64_t at;
	uint32_t count;
};

/* At @field of @record are a count, and the offset of a table from that record. */
static struct table table_at(struct wire *wire, uint64_t record, uint64_t field)
{
	return (struct table){ .count = wire_u32(wire, record + field) >> 16,
			       .at = record + wire_u32(wire, record + field + 4) };
}

/* Entries count from the start of their table. */
static uint64_t table_entry(struct wire *wire, struct table table, uint32_t index)
{
	return table.at + wire_u32(wire, table.at + 4ULL * index);
}

static const char *string_at(struct wire *wire, uint64_t record, uint64_t field)
{
	return wire_counted_string(wire, record + wire_u32(wire, record + field));
}

static const char **read_owners(struct wire *wire, uint64_t field)
{
	struct table table = table_at(wire, 0, field);
	const char **names = table.count ? calloc(UIDS, sizeof(*names)) : NULL;

	if (table.count && !names)
		wire_fault(wire, "there is no memory for it");
	for (uint32_t i = 0; names && i < table.count; i++) {
		uint64_t record = table_entry(wire, table, i);

		names[wire_u32(wire, record + OWNER_UID) >> 16] =
			string_at(wire, record, OWNER_NAME);
	}
	return names;
}

static const char *owner_name(struct wire *wire, const char **names, uint16_t uid)
{
	if (!uid)
		return "";
	if (names && names[uid])
		return names[uid];
	wire_fault(wire, "a counter's device or set does not exist");
	return "";
}

/* Drops are always taken: without them, a trace that lacks counts would look whole. */
static bool choose(struct chooser *chooser, const char *name, struct counter *counter)
{
	bool chosen = !chooser->config->pattern_count;

	for (size_t i = 0; i < chooser->config->pattern_count; i++)
		if (!fnmatch(chooser->config->patterns[i], name, 0))
			chosen = chooser->matched[i] = true;
	counter->is_drops = !strcmp(name, DROPS_NAME);
	counter->hidden = !chosen;
	return chosen || counter->is_drops;
}

static bool keep(struct reader *reader, struct counter counter, const char *name, const char *units)
{
	struct directory *directory = reader->directory;

	if (directory->count == reader->room) {
		size_t room = 2 * reader->room + 16;
		struct counter *more = reallocarray(directory->counters, room, sizeof(*more));

		if (!more)
			return false;
		directory->counters = more;
		reader->room = room;
	}
	counter.name = trace_quote(reader->trace, name);
	counter.units = *units ? trace_quote(reader->trace, units) : NULL;
	directory->counters[directory->count++] = counter;
	return counter.name && (counter.units || !*units);
}

static void add_counter(struct reader *reader, struct counter counter, const char *name,
			const char *units)
{
	uint8_t *taken = &reader->taken[counter.uid / 8], bit = 1 << counter.uid % 8;

	reader->name_bytes += strlen(name) + strlen(units);
	if (*taken & bit)
		wire_fault(reader->wire, "two counters have the same uid");
	else if (reader->name_bytes > NAMES_MAX)
		wire_fault(reader->wire, "its names come to more than 8 MiB");
	else if (choose(reader->chooser, name, &counter) && !keep(reader, counter, name, units))
		wire_fault(reader->wire, "there is no memory for it");
	*taken |= bit;
}

static void read_event(struct reader *reader, uint64_t record, const char *category)
{
	struct wire *wire = reader->wire;
	uint32_t uids = wire_u32(wire, record + EVENT_UIDS);
	uint32_t first = uids & UINT16_MAX, last = uids >> 16;
	uint32_t owners = wire_u32(wire, record + EVENT_OWNERS);
	const char *device = owner_name(wire, reader->devices, owners >> 16);
	const char *set = owner_name(wire, reader->sets, owners & UINT16_MAX);
	const char *name = string_at(wire, record, EVENT_NAME);
	bool has_units = wire_u32(wire, record + EVENT_UNITS);
	const char *units = has_units ? string_at(wire, record, EVENT_UNITS) : "";
	uint64_t scale = wire_u64(wire, record + EVENT_SCALE);
	struct counter counter = { 0 };
	char full[4 * WIRE_STRING_MAX + 32];
	int length;

	counter.absolute = wire_u32(wire, record + EVENT_CLASS) >> 16 == CLASS_ABSOLUTE;
	memcpy(&counter.scale, &scale, sizeof(scale));
	/* JSON has no infinity, and no value may be rounded up to one. */
	if (counter.scale == 0 || !isfinite(counter.scale * 0x1p33))
		wire_fault(wire, "a counter's scale is zero, too large or not a number");
	if (last < first)
		wire_fault(wire, "a counter's uids run backwards");

	units = trace_units(reader->trace, name, units);
	length = snprintf(full, sizeof(full), "%s/%s%s%s%s%s", category, device, *device ? "/" : "",
			  set, *set ? "/" : "", name);
	for (uint32_t uid = first; uid <= last && !wire->fault; uid++) {
		if (first != last)
			snprintf(full + length, sizeof(full) - length, "/%u", uid - first);
		counter.uid = uid;
		add_counter(reader, counter, full, units);
	}
}

static void read_category(struct reader *reader, uint64_t record)
{
	struct wire *wire = reader->wire;
	struct table events = table_at(wire, record, CATEGORY_EVENTS);
	const char *name = string_at(wire, record, CATEGORY_NAME);

	for (uint32_t i = 0; i < events.count && !wire->fault; i++)
		read_event(reader, table_entry(wire, events, i), name);
}

static int compare_uids(const void *a, const void *b)
{
	return ((const struct counter *)a)->uid - ((const struct counter *)b)->uid;
}

void directory_read(struct directory *directory, struct wire *wire, struct chooser *chooser,
		    const struct trace *trace)
{
	struct reader reader = {
		.wire = wire, .chooser = chooser, .trace = trace, .directory = directory
	};
	struct table categories = table_at(wire, 0, BODY_CATEGORIES);

	directory_clear(directory);
	reader.devices = read_owners(wire, BODY_DEVICES);
	reader.sets = read_owners(wire, BODY_SETS);
	for (uint32_t i = 0; i < categories.count && !wire->fault; i++)
		read_category(&reader, table_entry(wire, categories, i));
	free(reader.devices);
	free(reader.sets);
	if (directory->count)
		qsort(directory->counters, directory->count, sizeof(struct counter), compare_uids);
}

const struct counter *directory_find(const struct directory *directory, uint16_t uid)
{
	const struct counter key = { .uid = uid };

	if (!directory->count)
		return NULL;
	return bsearch(&key, directory->counters, directory->count, sizeof(key), compare_uids);
}

void directory_clear(struct directory *directory)
{
	for (size_t i = 0; i < directory->count; i++) {
		free(directory->counters[i].name);
		free(directory->counters[i].units);
	}
	free(directory->counters);
	*directory = (struct directory){ 0 };
}
