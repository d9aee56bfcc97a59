/* SPDX-License-Identifier: MIT */
/* The packets of Arm NN's profiling protocol, in this machine's byte order. */
#ifndef TELEMETRY_WIRE_H
#define TELEMETRY_WIRE_H

#include <string.h>

#include "base/macros.h"

#define WIRE_METADATA 0x00000000U
#define WIRE_ACK 0x00010000U
#define WIRE_DIRECTORY 0x00020000U
#define WIRE_REQUEST_DIRECTORY 0x00030000U
#define WIRE_SELECTION 0x00040000U
#define WIRE_START_TIMELINE 0x00060000U
#define WIRE_STOP_TIMELINE 0x00070000U
#define WIRE_CAPTURE 0x0c000000U

#define WIRE_HEADER_BYTES 8
#define WIRE_PAIR_BYTES 6 /* a capture's uid and value */
#define WIRE_UIDS 65536
#define WIRE_LARGEST_BODY (2 * MIB)

/* Writes at @at, which grows. With @data NULL it only measures. */
struct wire {
	unsigned char *data;
	size_t at;
};

/* A counter, as a directory lists it. */
struct wire_event {
	const char *name, *description;
	const char *units; /* or "" */
	uint16_t uid;
	bool level;
};

static inline void wire_put(struct wire *wire, const void *data, size_t bytes)
{
	if (wire->data)
		memcpy(wire->data + wire->at, data, bytes);
	wire->at += bytes;
}

static inline void wire_u16(struct wire *wire, uint16_t value)
{
	wire_put(wire, &value, sizeof(value));
}

static inline void wire_u32(struct wire *wire, uint32_t value)
{
	wire_put(wire, &value, sizeof(value));
}

static inline uint32_t wire_read_u32(const unsigned char *data)
{
	uint32_t value;

	memcpy(&value, data, sizeof(value));
	return value;
}

/* A packet starts at byte 0. End fills in its length, and gives its whole size. */
void wire_begin(struct wire *wire, uint32_t type);
size_t wire_end(struct wire *wire);

void wire_metadata(struct wire *wire);

/* Follow these with the categories, and each category with its events, numbered from 0. */
size_t wire_directory(struct wire *wire, uint32_t categories);
size_t wire_category(struct wire *wire, size_t directory, uint32_t number, const char *name,
		     uint32_t events);
void wire_event(struct wire *wire, size_t category, uint32_t number,
		const struct wire_event *event);

/* Copy @from, cut to fit, with all but printable ASCII written as \xNN. */
void wire_ascii(char *to, size_t capacity, const char *from);

#endif
