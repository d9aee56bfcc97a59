// SPDX-License-Identifier: MIT
#include "backend/hccl/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define LARGEST_FILE MIB
#define DEEPEST 16
#define BLANKS " \t\n"

static int load(const char *path, unsigned char *raw, size_t *bytes)
{
	FILE *file = fopen(path, "re");
	int ret = 0;

	if (!file)
		return fail_errno("open the rank table");
	*bytes = fread(raw, 1, LARGEST_FILE + 1, file);
	if (ferror(file))
		ret = fail_errno("read the rank table");
	else if (*bytes > LARGEST_FILE)
		ret = fail(EFBIG, "the rank table is larger than %s", text_bytes(LARGEST_FILE).s);
	fclose(file);
	return ret;
}

static char *put_utf8(char *to, uint32_t code)
{
	int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	*to++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
	while (more--)
		*to++ = (char)(0x80 | (code >> 6 * more & 0x3f));
	return to;
}

/* @raw begins with the mark. Gives the end of the result, or NULL if that is not UTF-16. */
static char *from_utf16(char *to, const unsigned char *raw, size_t bytes)
{
	int high = raw[0] == 0xff;
	uint32_t lead = 0;

	for (size_t i = 2; i + 1 < bytes; i += 2) {
		uint32_t unit = (uint32_t)raw[i + high] << 8 | raw[i + !high];

		if (!!lead != (unit >> 10 == 0x37))
			return NULL;
		if (lead)
			unit = 0x10000 + ((lead & 0x3ff) << 10 | (unit & 0x3ff));
		lead = unit >> 10 == 0x36 ? unit : 0;
		if (!lead)
			to = put_utf8(to, unit);
	}
	return lead || bytes % 2 ? NULL : to;
}

/* Make it UTF-8 without a byte-order mark, carriage returns or blanks at the end. */
static int normalise(char *text, const unsigned char *raw, size_t bytes)
{
	size_t mark = bytes >= 3 && !memcmp(raw, "\xef\xbb\xbf", 3) ? 3 : 0;
	char *end, *to = text;

	if (bytes >= 2 && (!memcmp(raw, "\xff\xfe", 2) || !memcmp(raw, "\xfe\xff", 2)))
		end = from_utf16(text, raw, bytes);
	else
		end = mempcpy(text, raw + mark, bytes - mark);
	if (!end || memchr(text, '\0', (size_t)(end - text)))
		return fail(EINVAL, "the rank table is not text");
	for (const char *from = text; from < end; from++)
		if (*from != '\r')
			*to++ = *from;
	while (to > text && strchr(BLANKS, to[-1]))
		to--;
	*to = '\0';
	return 0;
}

/* @at is a string's opening quote. Gives its last character. */
static const char *string_end(const char *at)
{
	while (at[1] && *++at != '"')
		at += *at == '\\' && at[1];
	return at;
}

/* Whether the string at @at is the quoted @key of a member. If so, reads the number after it. */
static bool member(const char *at, const char *key, long *number)
{
	if (strncmp(at, key, strlen(key)) != 0)
		return false;
	at += strlen(key);
	at += strspn(at, BLANKS);
	if (*at++ != ':')
		return false;
	*number = strtol(at + strspn(at, BLANKS "\""), NULL, 10);
	return true;
}

static void scan(struct rank_table *table, int rank)
{
	struct object {
		long rank, device;
	} open[DEEPEST] = { { -1, -1 } };
	size_t depth = 0;

	for (const char *at = table->text; *at; at++) {
		struct object *object = &open[min_u64(depth, DEEPEST - 1)];

		if (*at == '{') {
			open[min_u64(++depth, DEEPEST - 1)] = (struct object){ -1, -1 };
		} else if (*at == '}' && depth) {
			if (object->rank == rank)
				table->device = (int32_t)object->device;
			depth--;
		} else if (*at == '"') {
			table->ranks += member(at, "\"rank_id\"", &object->rank);
			member(at, "\"device_id\"", &object->device);
			at = string_end(at);
		}
	}
}

int rank_table_read(const char *path, int rank, struct rank_table *table)
{
	unsigned char *raw = malloc(LARGEST_FILE + 1);
	size_t bytes = 0;
	int ret = raw ? load(path, raw, &bytes) : fail(ENOMEM, "out of memory");

	*table = (struct rank_table){ .device = -1 };
	if (ret)
		goto free_raw;
	/* Two bytes of UTF-16 become at most three. */
	table->text = malloc(bytes + bytes / 2 + 1);
	ret = table->text ? normalise(table->text, raw, bytes) : fail(ENOMEM, "out of memory");
	if (ret)
		goto free_raw;
	scan(table, rank);
	if (!table->ranks)
		ret = fail(EINVAL, "the rank table has no \"rank_id\"");
free_raw:
	free(raw);
	return ret;
}
