// SPDX-License-Identifier: MIT
/*
 * Every subject is linked with --wrap=timing_mean and --wrap=timing_run, so that the bytes are
 * counted over exactly the steps that are timed. Member 0, on the first machine, prints
 * 'LINK LOOPBACK': the bytes for each step on its link, in both directions, and on its loopback.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../member.h"
#include "../timing.h"
#include "machine.h"

#define RECEIVED_COLUMN 0 /* of /proc/net/dev, after the name */
#define SENT_COLUMN 8

struct counted {
	loop_fn *loop;
	void *context;
	uint64_t steps;
};

/* The linker's names for a wrapped function and for its wrapper. */
double uncounted_mean(loop_fn *loop, void *context, int64_t time_ns) __asm__("__real_timing_mean");
double counted_mean(loop_fn *loop, void *context, int64_t time_ns) __asm__("__wrap_timing_mean");
double counted_run(loop_fn *loop, void *context, int64_t time_ns) __asm__("__wrap_timing_run");

void machine_enter(int machine)
{
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/run/netns/machine%d", machine);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || setns(fd, CLONE_NEWNET))
		member_fail("cannot enter %s: %s", path, strerror(errno));
	close(fd);
}

static uint64_t read_counter(const char *interface, int column)
{
	FILE *file = fopen("/proc/self/net/dev", "re");
	char line[512], *rest;

	if (!file)
		member_fail("cannot open /proc/self/net/dev: %s", strerror(errno));
	while (fgets(line, sizeof(line), file)) {
		if (strcmp(strtok_r(line, " :", &rest), interface) != 0)
			continue;
		fclose(file);
		while (column--)
			strtoull(rest, &rest, 10);
		return strtoull(rest, NULL, 10);
	}
	member_fail("this machine has no %s", interface);
}

static uint64_t link_bytes(void)
{
	return read_counter("net0", RECEIVED_COLUMN) + read_counter("net0", SENT_COLUMN);
}

static void count_steps(void *context, uint64_t count)
{
	struct counted *counted = context;

	counted->steps += count;
	counted->loop(counted->context, count);
}

double counted_mean(loop_fn *loop, void *context, int64_t time_ns)
{
	struct counted counted = { .loop = loop, .context = context };
	bool first = member_agree(getpid()) == (uint64_t)getpid();
	uint64_t link = link_bytes(), loopback = read_counter("lo", SENT_COLUMN);
	double ns = uncounted_mean(count_steps, &counted, time_ns);

	if (first) {
		printf("%.0f %.0f\n", (double)(link_bytes() - link) / (double)counted.steps,
		       (double)(read_counter("lo", SENT_COLUMN) - loopback) /
			       (double)counted.steps);
		fflush(stdout);
	}
	return ns;
}

double counted_run(loop_fn *loop, void *context, int64_t time_ns)
{
	timing_warm_up(loop, context, time_ns);
	return counted_mean(loop, context, time_ns);
}
