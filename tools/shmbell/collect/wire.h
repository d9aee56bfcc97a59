/* SPDX-License-Identifier: MIT */
/* Reading Arm NN profiling packets, in either byte order, from a producer that we do not trust. */
#ifndef SHMBELL_WIRE_H
#define SHMBELL_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PACKET_HEADER_BYTES 8 /* the type, and the length of the body */
#define PACKET_BODY_MAX (2 << 20)
#define WIRE_STRING_MAX 1024

enum packet_type {
	PACKET_METADATA = 0x00000000,
	PACKET_ACK = 0x00010000,
	PACKET_DIRECTORY = 0x00020000,
	PACKET_SELECTION = 0x00040000,
	PACKET_JOB_SELECTION = 0x00050000,
	PACKET_TIMELINE_DIRECTORY = 0x04000000,
	PACKET_TIMELINE = 0x04010000,
	PACKET_CAPTURE = 0x0c000000,
	PACKET_BEFORE_JOB = 0x0c080000,
	PACKET_AFTER_JOB = 0x0c090000,
};

/*
 * A read outside the bytes gives 0 or "" and sets @fault, so a decoder checks once for each record.
 * Offsets have 64 bits, so that sums of a few 32-bit ones cannot wrap.
 */
struct wire {
	const uint8_t *bytes;
	size_t size;
	bool big_endian;
	const char *fault; /* the first thing that was wrong */
};

void wire_fault(struct wire *wire, const char *fault);

uint16_t wire_u16(struct wire *wire, uint64_t at);
uint32_t wire_u32(struct wire *wire, uint64_t at);
uint64_t wire_u64(struct wire *wire, uint64_t at);

/* A plain string, and one after its length. Both point into the bytes. */
const char *wire_string(struct wire *wire, uint64_t at);
const char *wire_counted_string(struct wire *wire, uint64_t at);

/* Write @value into @size bytes at @to, and return their end. */
uint8_t *wire_put(uint8_t *to, uint32_t value, size_t size, bool big_endian);

#endif /* SHMBELL_WIRE_H */
