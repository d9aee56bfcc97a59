// SPDX-License-Identifier: MIT
/* Numbers and strings on the wire. */
#include <string.h>

#include "wire.h"

void wire_fault(struct wire *wire, const char *fault)
{
	if (!wire->fault)
		wire->fault = fault;
}

static bool holds(struct wire *wire, uint64_t at, uint64_t size)
{
	if (at <= wire->size && size <= wire->size - at)
		return true;
	wire_fault(wire, "a field lies beyond its end");
	return false;
}

static uint64_t number(struct wire *wire, uint64_t at, size_t size)
{
	uint64_t value = 0;

	if (!holds(wire, at, size))
		return 0;
	for (size_t i = 0; i < size; i++)
		value = value << 8 | wire->bytes[at + (wire->big_endian ? i : size - 1 - i)];
	return value;
}

uint16_t wire_u16(struct wire *wire, uint64_t at)
{
	return number(wire, at, sizeof(uint16_t));
}

uint32_t wire_u32(struct wire *wire, uint64_t at)
{
	return number(wire, at, sizeof(uint32_t));
}

uint64_t wire_u64(struct wire *wire, uint64_t at)
{
	return number(wire, at, sizeof(uint64_t));
}

static const char *string_within(struct wire *wire, uint64_t at, uint64_t size)
{
	if (!holds(wire, at, size))
		return "";
	if (memchr(wire->bytes + at, '\0', size <= WIRE_STRING_MAX ? size : WIRE_STRING_MAX + 1))
		return (const char *)wire->bytes + at;
	wire_fault(wire,
		   size <= WIRE_STRING_MAX ? "a name has no end" : "a name is longer than 1 KiB");
	return "";
}

const char *wire_string(struct wire *wire, uint64_t at)
{
	return string_within(wire, at, wire->size - at);
}

const char *wire_counted_string(struct wire *wire, uint64_t at)
{
	return string_within(wire, at + sizeof(uint32_t), wire_u32(wire, at));
}

uint8_t *wire_put(uint8_t *to, uint32_t value, size_t size, bool big_endian)
{
	for (size_t i = 0; i < size; i++, value >>= 8)
		to[big_endian ? size - 1 - i : i] = (uint8_t)value;
	return to + size;
}
