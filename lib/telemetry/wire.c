// SPDX-License-Identifier: MIT
#include "telemetry/wire.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include <shmbell/shmbell.h>

#define MAGIC 0x45495434U
#define VERSION_1_0_0 0x00400000U
#define HIGH(value) ((uint32_t)(value) << 16)

/* Leave room for @count offsets, and give its place. */
static size_t leave_room(struct wire *wire, uint32_t count)
{
	size_t place = wire->at;

	while (count--)
		wire_u32(wire, 0);
	return place;
}

/* Let entry @number of @table point here, counting from @base. */
static void point_here(const struct wire *wire, size_t table, uint32_t number, size_t base)
{
	struct wire entry = { wire->data, table + number * sizeof(uint32_t) };

	wire_u32(&entry, wire->at - base);
}

static void put_counted(struct wire *wire, const char *text)
{
	size_t bytes = strlen(text) + 1;

	wire_u32(wire, bytes);
	wire_put(wire, text, bytes);
	wire_put(wire, "\0\0", align_up(bytes, 4) - bytes);
}

void wire_begin(struct wire *wire, uint32_t type)
{
	wire->at = 0;
	wire_u32(wire, type);
	leave_room(wire, 1);
}

size_t wire_end(struct wire *wire)
{
	point_here(wire, 0, 1, WIRE_HEADER_BYTES);
	return wire->at;
}

void wire_metadata(struct wire *wire)
{
	static const uint32_t types[] = { WIRE_METADATA,	  WIRE_ACK,	  WIRE_DIRECTORY,
					  WIRE_REQUEST_DIRECTORY, WIRE_SELECTION, WIRE_CAPTURE };
	char process[256];
	const char *strings[] = { "shmbell", "", SHMBELL_VERSION, process };
	size_t offsets;

	wire_ascii(process, sizeof(process), program_invocation_short_name);
	wire_begin(wire, WIRE_METADATA);
	wire_u32(wire, MAGIC);
	wire_u32(wire, VERSION_1_0_0);
	wire_u32(wire, WIRE_LARGEST_BODY);
	wire_u32(wire, getpid());
	offsets = leave_room(wire, ARRAY_SIZE(strings) + 1);
	wire_u32(wire, 0);
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
		point_here(wire, offsets, i, WIRE_HEADER_BYTES);
		wire_put(wire, strings[i], strlen(strings[i]) + 1);
	}
	point_here(wire, offsets, ARRAY_SIZE(strings), WIRE_HEADER_BYTES);
	wire_u32(wire, HIGH(ARRAY_SIZE(types)));
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		wire_u32(wire, types[i]);
		wire_u32(wire, VERSION_1_0_0);
	}
}

size_t wire_directory(struct wire *wire, uint32_t categories)
{
	const uint32_t counts[] = { 0, 0, categories }; /* no devices, no counter sets */

	wire_begin(wire, WIRE_DIRECTORY);
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		wire_u32(wire, HIGH(counts[i]));
		wire_u32(wire, 2 * sizeof(counts));
	}
	return leave_room(wire, categories);
}

size_t wire_category(struct wire *wire, size_t directory, uint32_t number, const char *name,
		     uint32_t events)
{
	size_t record = wire->at, offsets, table;

	point_here(wire, directory, number, directory);
	wire_u32(wire, HIGH(events));
	offsets = leave_room(wire, 2);
	point_here(wire, offsets, 0, record);
	table = leave_room(wire, events);
	point_here(wire, offsets, 1, record);
	put_counted(wire, name);
	return table;
}

void wire_event(struct wire *wire, size_t category, uint32_t number, const struct wire_event *event)
{
	const char *strings[] = { event->name, event->description, event->units };
	size_t record = wire->at, offsets;
	const double scale = 1;

	point_here(wire, category, number, category);
	wire_u32(wire, HIGH(event->uid) | event->uid);
	wire_u32(wire, 0);
	wire_u32(wire, HIGH(event->level) | event->level); /* absolute in steps, or linear deltas */
	wire_put(wire, &scale, sizeof(scale));
	offsets = leave_room(wire, ARRAY_SIZE(strings));
	for (size_t i = 0; i < ARRAY_SIZE(strings) && *strings[i]; i++) {
		point_here(wire, offsets, i, record);
		put_counted(wire, strings[i]);
	}
}

void wire_ascii(char *to, size_t capacity, const char *from)
{
	size_t used = 0;

	for (const unsigned char *s = (const void *)from; *s && used + 4 < capacity; s++)
		used += snprintf(to + used, 5, *s >= ' ' && *s < 0x7f ? "%c" : "\\x%02x", *s);
	to[used] = '\0';
}
