// SPDX-License-Identifier: MIT
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

struct text text_bytes(uint64_t bytes)
{
	static const char *const units[] = { "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double scaled = (double)bytes / 1024;
	struct text text;
	size_t unit = 0;

	for (; scaled >= 1024; unit++)
		scaled /= 1024;
	if (bytes < KIB)
		snprintf(text.s, sizeof(text.s), "%" PRIu64 " bytes", bytes);
	else
		snprintf(text.s, sizeof(text.s), "%" PRIu64 " bytes (%.4g %s)", bytes, scaled,
			 units[unit]);
	return text;
}

struct text text_time(int64_t ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	double scaled = (double)ns;
	struct text text;
	size_t unit = 0;

	for (; scaled >= 1000 && unit + 1 < ARRAY_SIZE(units); unit++)
		scaled /= 1000;
	snprintf(text.s, sizeof(text.s), "%.6g %s", scaled, units[unit]);
	return text;
}

struct text text_errno(int error)
{
	struct text text;
	char buffer[sizeof(text.s)];

	snprintf(text.s, sizeof(text.s), "%s", strerror_r(error, buffer, sizeof(buffer)));
	return text;
}

struct text text_rank(int rank, int pid)
{
	struct text text;

	if (pid > 0)
		snprintf(text.s, sizeof(text.s), "rank %d (pid %d)", rank, pid);
	else
		snprintf(text.s, sizeof(text.s), "rank %d", rank);
	return text;
}

/* The length of the printable character at @s, or 0. */
static size_t printable(const unsigned char *s)
{
	static const uint32_t lowest[] = { 0, 0, 0xa0, 0x800, 0x10000 };
	size_t length = s[0] >= 0xf0 ? 4 : s[0] >= 0xe0 ? 3 : 2;
	uint32_t code = s[0] & (0x7f >> length);

	if (s[0] < 0xc0 || s[0] >= 0xf8)
		return s[0] >= ' ' && s[0] < 0x7f;
	for (size_t i = 1; i < length; i++) {
		if ((s[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (s[i] & 0x3f);
	}
	if (code < lowest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	/* These break the line, or reorder what follows. */
	if ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069))
		return 0;
	return length;
}

void text_escape(char *to, size_t capacity, const char *from)
{
	const unsigned char *s = (const unsigned char *)from;
	size_t used = 0;

	while (*s && used + 4 < capacity) {
		size_t length = printable(s);

		if (length) {
			memcpy(to + used, s, length);
			used += length;
			s += length;
		} else {
			used += (size_t)snprintf(to + used, 5, "\\x%02x", *s++);
		}
	}
	to[used] = '\0';
}

bool text_to_number(const char *text, uint64_t max, uint64_t *number)
{
	*number = 0;
	do {
		if (*text < '0' || *text > '9' || __builtin_mul_overflow(*number, 10, number) ||
		    __builtin_add_overflow(*number, *text - '0', number))
			return false;
	} while (*++text);
	return *number <= max;
}
