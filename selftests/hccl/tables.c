// SPDX-License-Identifier: MIT
/* Rank tables as editors save them, and joins that cannot work. */
#include <iconv.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "transport/hccl/table.h"
#undef KIB /* the suite has its own */
#undef MIB
#include "support/hccd.h"

/* The reader's own errors are checked through joins. */
void error_set(const char *format, ...)
{
}

void error_add_memlock(void)
{
}

void error_prefix(const char *format, ...)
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
		end = stpcpy(mempcpy(end, at, 1), *at == ',' ? line_end : "");
	left = stpcpy(end, line_end) - lines;
	CHECK_EQ(iconv(converter, &from, &left, &to, &room), 0);
	iconv_close(converter);
	return saved("encoded", encoded, to - encoded);
}

CASE(ranks_meet_however_their_tables_were_saved, 0)
{
	static const char *const forms[][3] = {
		{ "UTF-8", "", "\r\n" },
		{ "UTF-8", "", "\r" },
		{ "UTF-8", "\n", " \n\n\t" },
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

CASE(the_order_of_keys_and_the_spelling_of_strings_do_not_count, 0)
{
	const char *plain = table_with(FOREIGN), *other;
	struct shmbell_group *a = JOIN_AT(saved("plain", plain, strlen(plain)), 0, 2), *b;
	char table[1024];

	snprintf(
		table, sizeof(table),
		"{\"node_list\":[{\"ranks\":[{\"rank\\u005fid\":\"0\"}],\"node_addr\":\"127.0.0.1\"},"
		"{\"ranks\":[{\"rank_id\":\"1\"}],\"node_addr\":\"127.0.0.2\"}],"
		"\"note\":\"\\u00e9\\u6607\\ud83d\\udd14\",\"collective_id\":\"%s\","
		"\"status\":\"completed\",\"version\":\"1.1\"}",
		region_name);
	other = saved("other", table, strlen(table));
	b = JOIN_AT(other, 1, 2);
	OK(put(a, 1, 1, 8));
	OK(take(b, 0, 1, 8));
}

CASE(the_device_is_that_of_the_ranks_own_entry, 0)
{
	const char *table = table_of(
		"{\"device_id\": \"6\", \"rank_id\": \"2\", \"rank_ip\": \"127.0.0.2\","
		" \"more\": {\"rank_id\": \"0\", \"device_id\": \"9\"}},"
		"{\"rank_id\": \"0\", \"device_id\": \"5\"}, {\"rank_id\": \"1\", \"port\": \"9\"}");
	struct rank_table got;

	CHECK_EQ(rank_table_read(saved("devices", table, strlen(table)) + strlen("hccl:"), &got),
		 0);
	CHECK_EQ(got.ranks, 3);
	CHECK_EQ(got.entries[0].device, 5);
	CHECK_EQ(got.entries[1].device, -1);
	CHECK_EQ(got.entries[2].device, 6);
	free(got.text);
}

static void tick(int number)
{
	counter_add(&board->step);
}

/* Each of the joiner's waits, to open the pipe and to read from it, is interrupted. */
static void write_slowly(int unused)
{
	const char *table = table_with("");
	int fd;

	await(10);
	fd = SYS(open(scratch_path(region_name), O_WRONLY));
	SYS(write(fd, table, 1));
	await(board->step + 10);
	SYS(write(fd, table + 1, strlen(table + 1)));
}

CASE(a_table_comes_through_a_pipe_under_a_fast_timer, 0)
{
	const struct timeval period = { .tv_usec = 500 };
	pid_t writer;

	SYS(mkfifo(scratch_path(region_name), 0600));
	writer = start(write_slowly, 0);
	SYS(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick }, NULL));
	SYS(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
	JOIN_AT(text("%s", address), 0, 2, .timeout_ns = PATIENCE);
	SYS(setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));
	reap(writer);
}

static int join_file(const void *table, size_t bytes)
{
	return try_join(saved("bad", table, bytes), CONFIG(0, 1));
}

#define JOIN_TEXT(literal) join_file(literal, sizeof(literal) - 1)

CASE(a_file_that_is_no_table_is_refused_with_the_cause, 0)
{
	char *large = memset(allocate(MIB + 1), ' ', MIB + 1);
	const char *table;

	GIVES(-EINVAL, try_join("hccl:", CONFIG(0, 1)));
	SAYS("names no rank table");
	GIVES(-ENOENT, try_join(text("hccl:%s", scratch_path("absent")), CONFIG(0, 1)));
	SAYS("absent: cannot open the rank table");
	GIVES(-EISDIR, try_join(text("hccl:%s", scratch_path("")), CONFIG(0, 1)));
	GIVES(-EFBIG, join_file(large, MIB + 1));
	GIVES(-EINVAL, JOIN_TEXT(""));
	SAYS("not JSON");
	GIVES(-EINVAL, JOIN_TEXT("{\n\"a\": \"1\",\n}"));
	SAYS("line 3");
	GIVES(-EINVAL, JOIN_TEXT("{\"a\": \"1\", \"a\": \"2\"}"));
	SAYS("duplicate");
	GIVES(-EINVAL, JOIN_TEXT("{\0}"));
	GIVES(-EINVAL, JOIN_TEXT("{\033[2J}"));
	GIVES(-EINVAL, JOIN_TEXT("{\"note\": \"caf\xe9\"}"));
	SAYS("UTF-8");
	GIVES(-EINVAL, JOIN_TEXT("\xff\xfe{"));
	SAYS("UTF-16");
	GIVES(-EINVAL, JOIN_TEXT("\xff\xfe\x00\xd8{\0"));
	SAYS("UTF-16");
	GIVES(-EINVAL, JOIN_TEXT("{\"version\": \"1.0\", \"server_list\": []}"));
	SAYS("\"version\" must be");
	GIVES(-EINVAL, JOIN_TEXT("{\"version\": \"1.1\", \"status\": \"Completed\"}"));
	SAYS("\"status\" must be");
	GIVES(-EINVAL, JOIN_TEXT("{\"version\": \"1.1\", \"status\": \"completed\"}"));
	SAYS("\"collective_id\" must be");
	table = table_of("");
	GIVES(-EINVAL, join_file(table, strlen(table)));
	SAYS("no \"node_list\" with \"ranks\"");
	table = table_of("{\"rank_id\": \"0\", \"port\": \"65536\"}");
	GIVES(-EINVAL, join_file(table, strlen(table)));
	SAYS("libhccd.so refuses the rank table");
	SAYS("HCCL_E_INTERNAL");
	free(large);
}

CASE(a_faulty_entry_is_named, 0)
{
	static const char *const faults[][2] = {
		{ "\"rank_id\": 1", "rank_id" },
		{ "\"rank_id\": \"0\"", "rank_id" },
		{ "\"rank_id\": \"2\"", "rank_id" },
		{ "\"rank_id\": \"1\", \"device_id\": 3", "device_id" },
		{ "\"rank_id\": \"1\", \"rank_ip\": \"localhost\"", "rank_ip" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		const char *table = table_of(text("{\"rank_id\": \"0\"}, {%s}", faults[i][0]));

		GIVES(-EINVAL, join_file(table, strlen(table)));
		SAYS("node_list[0].ranks[1], \"%s\"", faults[i][1]);
	}
}

CASE(a_jansson_that_does_not_load_is_named, 0)
{
	const char *folder = scratch_path(text("%s-libraries", region_name));

	SYS(mkdir(folder, 0700));
	SYS(setenv("SHMBELL_VENDOR_PATH", folder, 1));
	close(SYS(creat(text("%s/libjansson.so.4", folder), 0600)));
	GIVES(-ELIBBAD, TRY_JOIN(0, 1));
	SAYS("needs Jansson");
	SAYS("libjansson.so.4");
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
