// SPDX-License-Identifier: MIT
/* Rank tables as editors save them, and joins that cannot work. */
#include <iconv.h>

#include "backend/hccl/table.h"
#include "support/hccd.h"

/* The reader's own errors are checked through joins. */
void error_set(const char *format, ...)
{
}

/* Not ASCII, in two, three and four bytes of UTF-8. */
#define FOREIGN "\"note\": \"\xc3\xa9\xe6\x98\x87\xf0\x9f\x94\x94\","

static const char *saved_as(const char *encoding, const char *mark, const char *line_end)
{
	char lines[2048], encoded[4096], *from = lines, *to = encoded, *end = stpcpy(lines, mark);
	iconv_t converter = iconv_open(encoding, "UTF-8");
	size_t left, room = sizeof(encoded);

	for (const char *at = table_with(FOREIGN); *at; at++)
		end = *at == '\n' ? stpcpy(end, line_end) : mempcpy(end, at, 1);
	left = stpcpy(end, line_end) - lines;
	CHECK_EQ(iconv(converter, &from, &left, &to, &room), 0);
	iconv_close(converter);
	return saved("encoded", encoded, to - encoded);
}

CASE(ranks_meet_however_their_tables_were_saved, 0)
{
	static const char *const forms[][3] = {
		{ "UTF-8", "", "\r\n" },
		{ "UTF-8", "\xef\xbb\xbf", "\n" },
		{ "UTF-8", "\xef\xbb\xbf", "\r\n" },
		{ "UTF-16LE", "\xef\xbb\xbf", "\r\n" },
		{ "UTF-16BE", "\xef\xbb\xbf", "\n" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		const char *plain = table_with(FOREIGN);
		struct shmbell_group *a = JOIN_AT(saved("plain", plain, strlen(plain)), 0, 2);
		struct shmbell_group *b =
			JOIN_AT(saved_as(forms[i][0], forms[i][1], forms[i][2]), 1, 2);

		OK(put(a, 1, i, 8));
		OK(take(b, 0, i, 8));
		leave(a);
		leave(b);
	}
}

CASE(the_device_is_that_of_the_ranks_own_entry, 0)
{
	static const char table[] =
		"{\"id\": \"rank_id\", \"odd\": \"\\\"rank_id\\\": {\\\\\", \"ranks\": ["
		"{\"device_id\": \"6\", \"more\": {\"device_id\": \"9\"}, \"rank_id\" : \"2\"},"
		"{\"rank_id\": \"0\", \"device_id\":\n\"5\"}, {\"rank_id\": \"1\"}]}";
	static const int devices[] = { 5, -1, 6 };
	const char *path = saved("devices", table, strlen(table)) + strlen("hccl:");

	for (int rank = 0; rank < 3; rank++) {
		struct rank_table got;

		CHECK_EQ(rank_table_read(path, rank, &got), 0);
		CHECK_EQ(got.ranks, 3);
		CHECK_EQ(got.device, devices[rank]);
		free(got.text);
	}
}

static int join_file(const void *table, size_t bytes)
{
	return try_join(saved("bad", table, bytes), CONFIG(0, 1));
}

#define JOIN_TEXT(literal) join_file(literal, sizeof(literal) - 1)

CASE(a_file_that_is_no_table_is_refused_with_the_cause, 0)
{
	char *large = memset(allocate(MIB + 1), ' ', MIB + 1);

	GIVES(-EINVAL, try_join("hccl:", CONFIG(0, 1)));
	SAYS("names no rank table");
	GIVES(-ENOENT, try_join(text("hccl:%s", scratch_path("absent")), CONFIG(0, 1)));
	SAYS("absent: cannot open the rank table");
	GIVES(-EISDIR, try_join(text("hccl:%s", scratch_path("")), CONFIG(0, 1)));
	GIVES(-EFBIG, join_file(large, MIB + 1));
	GIVES(-EINVAL, JOIN_TEXT(""));
	SAYS("has no \"rank_id\"");
	GIVES(-EINVAL, JOIN_TEXT("}}{{{{{{{{{{{{{{{{{{{{{{{{{{{{{{\"rank_id\\"));
	SAYS("has no \"rank_id\"");
	GIVES(-EINVAL, JOIN_TEXT("{\0}"));
	SAYS("not text");
	GIVES(-EINVAL, JOIN_TEXT("\xff\xfe{"));
	SAYS("not text");
	GIVES(-EINVAL, JOIN_TEXT("\xff\xfe\x00\xd8{\0"));
	SAYS("not text");
	GIVES(-EINVAL, JOIN_TEXT("{\"rank_id\": \"0\"}"));
	SAYS("libhccd.so refuses the rank table");
	SAYS("HCCL_E_INTERNAL");
	free(large);
}

CASE(the_table_fixes_the_number_of_ranks, 0)
{
	struct shmbell_group *g = JOIN(0, 13);

	GIVES(-EINVAL, TRY_JOIN(1, 17));
	SAYS("has 13 ranks, and this rank asked for 17");
	GIVES(-EINVAL, TRY_JOIN(13, 0, .flags = SHMBELL_ATTACH));
	GIVES(-EBUSY, TRY_JOIN(0, 13));
	SAYS("rank 0");
	CHECK_EQ(shmbell_ranks(JOIN(12, 0, .flags = SHMBELL_ATTACH)), 13);
	OK(put(g, 12, 1, 8));
}

CASE(what_needs_a_region_is_refused, 0)
{
	GIVES(-EOPNOTSUPP, TRY_JOIN(0, 2, .memory_bytes = 1));
	SAYS("memory_bytes");
	GIVES(-EOPNOTSUPP, TRY_JOIN(0, 2, .common_bytes = 1));
	GIVES(-EOPNOTSUPP, TRY_JOIN(0, 2, .loan_bytes = MIB));
	GIVES(-EOPNOTSUPP, TRY_JOIN(0, 2, .mode = 0600));
	GIVES(-EOPNOTSUPP, TRY_JOIN(0, 2, .flags = SHMBELL_EXCLUSIVE));
	GIVES(-EOPNOTSUPP, TRY_JOIN(SHMBELL_ANY_RANK, 2));
	GIVES(-EOPNOTSUPP, shmbell_ring(JOIN(0, 2), 0, 1));
}
