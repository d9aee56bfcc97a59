// SPDX-License-Identifier: MIT
#include "transport/hccl/table.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "vendor/jansson.h"

#define LARGEST_FILE MIB
#define LARGEST_TEXT (LARGEST_FILE / 2 * 3) /* two bytes of UTF-16 become at most three */
#define UTF8_MARK "\xef\xbb\xbf"

struct bytes {
	char *data;
	size_t length;
};

struct reader {
	const struct jansson_calls *json;
	struct rank_table *table;
	struct rankset seen;
};

static int load(const char *path, struct bytes *file)
{
	int fd = TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC)), ret = 0;
	ssize_t got;

	if (fd < 0)
		return fail_errno("open the rank table");
	while ((got = TEMP_FAILURE_RETRY(
			read(fd, file->data + file->length, LARGEST_FILE + 1 - file->length))) > 0)
		file->length += (size_t)got;
	if (got < 0)
		ret = fail_errno("read the rank table");
	else if (file->length > LARGEST_FILE)
		ret = fail(EFBIG, "the rank table is larger than %s", text_bytes(LARGEST_FILE).s);
	close(fd);
	return ret;
}

static bool begins(const struct bytes *text, const char *mark)
{
	return text->length >= strlen(mark) && !memcmp(text->data, mark, strlen(mark));
}

/* Make @text UTF-8 without a byte-order mark. The result may lie in @room. */
static int decode(struct bytes *text, char room[LARGEST_TEXT])
{
	size_t left = LARGEST_TEXT;
	iconv_t converter;
	char *end = room;

	if (begins(text, UTF8_MARK))
		*text = (struct bytes){ text->data + 3, text->length - 3 };
	if (!begins(text, "\xff\xfe") && !begins(text, "\xfe\xff"))
		return 0;
	converter = iconv_open("UTF-8", "UTF-16");
	if ((intptr_t)converter == -1)
		return fail_errno("convert the rank table from UTF-16");
	iconv(converter, &text->data, &text->length, &end, &left);
	iconv_close(converter);
	if (text->length)
		return fail(EINVAL, "the rank table is marked as UTF-16, and is not");
	*text = (struct bytes){ room, (size_t)(end - room) };
	return 0;
}

/* Gives @absent if @object lacks @key, and "" if its value is no string. */
static const char *string_at(const struct reader *r, const struct json *object, const char *key,
			     const char *absent)
{
	const struct json *value = r->json->json_object_get(object, key);

	return value ? r->json->json_string_value(value) ?: "" : absent;
}

static int read_rank(struct reader *r, const struct json *node, const struct json *rank)
{
	const char *id = string_at(r, rank, "rank_id", "");
	const char *device = string_at(r, rank, "device_id", "-1");
	const char *ip = string_at(r, rank, "rank_ip", string_at(r, node, "node_addr", ""));
	struct table_entry *entry;
	uint64_t number;

	if (!text_to_number(id, (uint64_t)r->table->ranks - 1, &number) ||
	    rankset_has(&r->seen, (int)number))
		return fail(EINVAL,
			    "\"rank_id\" must be one of the strings \"0\" to \"%d\", each once",
			    r->table->ranks - 1);
	rankset_add(&r->seen, (int)number);
	entry = &r->table->entries[number];
	if (!strcmp(device, "-1"))
		entry->device = -1;
	else if (text_to_number(device, INT32_MAX, &number))
		entry->device = (int32_t)number;
	else
		return fail(EINVAL, "\"device_id\" must be a string that holds a number");
	if (inet_pton(strchr(ip, ':') ? AF_INET6 : AF_INET, ip, &entry->ip) != 1)
		return fail(EINVAL, "\"rank_ip\", or else \"node_addr\", must be an IP address");
	return 0;
}

static int read_nodes(struct reader *r, const struct json *nodes)
{
	const struct jansson_calls *json = r->json;
	const struct json *node, *rank;
	size_t count = 0;

	for (size_t i = 0; (node = json->json_array_get(nodes, i)); i++)
		count += json->json_array_size(json->json_object_get(node, "ranks"));
	if (!count)
		return fail(EINVAL, "the rank table has no \"node_list\" with \"ranks\"");
	if (count > MAX_RANKS)
		return fail(EINVAL, "the rank table has %zu ranks, and a group at most %d", count,
			    MAX_RANKS);
	r->table->ranks = (int)count;
	for (size_t i = 0; (node = json->json_array_get(nodes, i)); i++) {
		const struct json *ranks = json->json_object_get(node, "ranks");

		for (size_t j = 0; (rank = json->json_array_get(ranks, j)); j++) {
			if (read_rank(r, node, rank)) {
				error_prefix("in the rank table's node_list[%zu].ranks[%zu], ", i,
					     j);
				return -EINVAL;
			}
		}
	}
	return 0;
}

/* The library would refuse these too, but gives one code for every fault. */
static int check_top(const struct reader *r, const struct json *top)
{
	if (strcmp(string_at(r, top, "version", ""), "1.1") != 0)
		return fail(EINVAL, "the rank table's \"version\" must be the string \"1.1\"");
	if (strcmp(string_at(r, top, "status", ""), "completed") != 0)
		return fail(EINVAL, "the rank table's \"status\" must be \"completed\"");
	if (!r->json->json_string_value(r->json->json_object_get(top, "collective_id")))
		return fail(EINVAL, "the rank table's \"collective_id\" must be a string");
	return 0;
}

static int write_text(const struct reader *r, const struct json *top)
{
	const size_t flags = JANSSON_COMPACT | JANSSON_SORT_KEYS;
	size_t length = r->json->json_dumpb(top, NULL, 0, flags);

	r->table->text = calloc(1, length + 1);
	if (!length || !r->table->text || !r->json->json_dumpb(top, r->table->text, length, flags))
		return fail(ENOMEM, "out of memory");
	return 0;
}

static int parse(const struct bytes *text, struct rank_table *table)
{
	struct reader r = { .table = table };
	struct shmbell_vendor *vendor;
	struct jansson_error error;
	struct json *top;
	int ret = shmbell_vendor_open(&jansson_spec, NULL, &vendor);

	if (ret) {
		error_prefix("reading a rank table needs Jansson (Debian: libjansson4): ");
		return ret;
	}
	r.json = shmbell_vendor_table(vendor);
	top = r.json->json_loadb(text->data, text->length, JANSSON_REJECT_DUPLICATES, &error);
	if (top) {
		ret = check_top(&r, top) ?:
					   read_nodes(&r, r.json->json_object_get(top, "node_list"));
		ret = ret ?: write_text(&r, top);
		r.json->json_delete(top);
	} else {
		ret = fail(EINVAL, "the rank table is not JSON in UTF-8: line %d, column %d: %s",
			   error.line, error.column, error.text);
	}
	shmbell_vendor_close(vendor);
	return ret;
}

int rank_table_read(const char *path, struct rank_table *table)
{
	char *room = malloc(LARGEST_TEXT + LARGEST_FILE + 1);
	struct bytes text;
	int ret;

	*table = (struct rank_table){ 0 };
	if (!room)
		return fail(ENOMEM, "out of memory");
	text = (struct bytes){ .data = room + LARGEST_TEXT };
	ret = load(path, &text) ?: decode(&text, room) ?: parse(&text, table);
	free(room);
	return ret;
}
