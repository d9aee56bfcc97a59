// SPDX-License-Identifier: MIT
/* What the module shows of itself: fdinfo and tracepoints. */
#include "raw.h"

#define TRACING "/sys/kernel/tracing/"

static const char *read_all(const char *path)
{
	static char text[16384];
	FILE *file = fopen(path, "re");

	if (!file)
		abort();
	text[fread(text, 1, sizeof(text) - 1, file)] = 0;
	fclose(file);
	return text;
}

/* Our lines, which come last. */
static const char *fdinfo(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
	return strstr(read_all(path), "shmbell-") ?: "";
}

static int observe(unsigned long long *id)
{
	struct shmbell_ioc_observe arg = { .size = sizeof(arg), .name = "test" };
	int fd = call(device, SHMBELL_IOC_OBSERVE, &arg);

	*id = arg.id;
	return fd;
}

TEST(fdinfo_names_the_region_and_the_rank)
{
	const char *format = "shmbell-region:\ttest\nshmbell-id:\t%llu\nshmbell-rank:\t2\n"
			     "shmbell-generation:\t%d\nshmbell-ended:\t%d\n";
	int old = join(2), fd, observer;
	unsigned long long id;
	char expected[160];

	OK(join(0));
	OK(leave(old));
	OK(fd = join(2));
	OK(observer = observe(&id));
	snprintf(expected, sizeof(expected), format, id, 1, 1);
	ASSERT_STREQ(expected, fdinfo(old));
	snprintf(expected, sizeof(expected), format, id, 2, 0);
	ASSERT_STREQ(expected, fdinfo(fd));
	*strstr(expected, "shmbell-rank") = 0;
	ASSERT_STREQ(expected, fdinfo(observer));
}

TEST(a_name_adds_no_line_to_fdinfo)
{
	const char expected[] = "shmbell-region:\ta\\nshmbell-rank:\\t9\\e[2J\nshmbell-id:";
	struct shmbell_ioc_join arg = join_arg(0);

	snprintf(arg.name, sizeof(arg.name), "a\nshmbell-rank:\t9\033[2J");
	SAME(0, strncmp(expected, fdinfo(join_with(&arg)), strlen(expected)));
}

FIXTURE(tracepoints){};

FIXTURE_SETUP(tracepoints)
{
	if (access(TRACING "trace", F_OK))
		SKIP(return, "needs tracefs; use tools/vm/run --tracing");
	OK(write_text(TRACING "buffer_size_kb", "16"));
	OK(write_text(TRACING "trace_clock", "global"));
	/* Recording names patches the scheduler while it runs, which QEMU may not survive. */
	OK(write_text(TRACING "options/record-cmd", "0"));
	OK(write_text(TRACING "events/shmbell/enable", "1"));
}

FIXTURE_TEARDOWN(tracepoints)
{
	write_text(TRACING "events/shmbell/enable", "0");
}

TEST_F(tracepoints, tell_of_joins_rings_wakes_and_ends_in_order)
{
	static const char *const events[] = {
		"join: region=%llu rank=0 generation=1 state=held bells=0x0\n",
		"join: region=%llu rank=3 generation=1 state=held bells=0x0\n",
		"ring: region=%llu rank=3 generation=1 state=held bells=0x14\n",
		"wake: region=%llu rank=3 generation=1 state=held bells=0x14\n",
		"end: region=%llu rank=3 generation=1 state=died bells=0x0\n",
		"end: region=%llu rank=0 generation=1 state=left bells=0x0\n",
	};
	int fd = join(0);
	const volatile struct shmbell_status_page *status = map_status(fd);
	unsigned long long id;
	const char *trace;
	char line[80];
	pid_t pid;

	OK(observe(&id));
	IN_CHILD(pid)
	SAME(4, take(join(3), 4, FOREVER));
	UNTIL(status->rank[3].holder && task_state(pid) == 'S');
	OK(ring(fd, 3, 0x14));
	SAME(0, reap(pid));
	OK(leave(fd));

	trace = read_all(TRACING "trace");
	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		snprintf(line, sizeof(line), events[i], id);
		trace = strstr(trace, " shmbell_");
		ASSERT_NE(NULL, trace) TH_LOG("no %s", line);
		trace += strlen(" shmbell_");
		ASSERT_EQ(0, strncmp(line, trace, strlen(line))) TH_LOG("not %s: %s", line, trace);
	}
	ASSERT_EQ(NULL, strstr(trace, " shmbell_"));
}

TEST_HARNESS_MAIN
