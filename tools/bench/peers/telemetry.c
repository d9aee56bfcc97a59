// SPDX-License-Identifier: MIT
/* What telemetry costs. Each member is its own collector, so that work is counted too. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <shmbell/telemetry.h>

#include "../group.h"
#include "extra.h"

#define ACK 0x00010000U
#define DIRECTORY 0x00020000U
#define SELECTION 0x00040000U
#define CAPTURE 0x0c000000U

#define UIDS 512 /* a new process numbers its counters from 0 */
#define GROUP_CAPTURE_BYTES (8 + 6 * 9) /* the time, the drops and a group's eight counters */
#define PATIENCE_NS (30 * NS_PER_S)

struct collector {
	int fd;
	int64_t period_ns;
	uint64_t captures; /* of a group's counters */
};

static void put(const struct collector *collector, const void *packet, size_t bytes)
{
	/* A producer that has stopped needs no answer. */
	send(collector->fd, packet, bytes, MSG_NOSIGNAL);
}

static void select_all(const struct collector *collector)
{
	struct {
		uint32_t type, bytes, period_us;
		uint16_t uids[UIDS];
	} packet = { SELECTION, sizeof(packet) - 8, collector->period_ns / 1000, { 0 } };

	for (int uid = 0; uid < UIDS; uid++)
		packet.uids[uid] = uid;
	put(collector, &packet, sizeof(packet));
}

/* Start telemetry, and accept its connection. */
static struct collector meet(int64_t period_ns)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	struct collector collector = { .period_ns = period_ns };
	int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char address[1 + GROUP_NAME_BYTES] = "@";
	size_t length;

	group_fresh_name(address + 1);
	length = strlen(address);
	memcpy(name.sun_path + 1, address + 1, length - 1);
	if (listener < 0 ||
	    bind(listener, (void *)&name, offsetof(struct sockaddr_un, sun_path) + length) ||
	    listen(listener, 1))
		member_fail("cannot listen at %s: %m", address);
	group_check(shmbell_telemetry_start(address));
	collector.fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (collector.fd < 0)
		member_fail("cannot accept telemetry: %m");
	close(listener);
	put(&collector, (uint32_t[]){ ACK, 0 }, 8);
	return collector;
}

static void *collect(void *argument)
{
	struct collector *collector = argument;
	FILE *stream = fdopen(collector->fd, "r");
	uint32_t header[2];
	char body[4096];

	if (!stream)
		member_fail("cannot read telemetry: %m");
	while (fread(header, sizeof(header), 1, stream) && header[1] <= sizeof(body) &&
	       fread(body, header[1], 1, stream)) {
		if (header[0] == DIRECTORY)
			select_all(collector);
		collector->captures += header[0] == CAPTURE && header[1] == GROUP_CAPTURE_BYTES;
	}
	fclose(stream);
	return NULL;
}

double telemetry_rate(const struct member *member)
{
	const struct job *job = member->job;
	struct collector collector = meet(job->silence_ns);
	uint64_t due = job->time_ns / job->silence_ns;
	pthread_t thread;
	double rate;

	if (pthread_create(&thread, NULL, collect, &collector))
		member_fail("cannot start the collector's thread");
	rate = group_rate(member);
	group_check(shmbell_telemetry_stop(PATIENCE_NS));
	pthread_join(thread, NULL);
	/* A cost that was not paid must not pass for a low one. */
	if (collector.captures < due / 2)
		member_fail("only %" PRIu64 " of %" PRIu64
			    " samples were taken; is the machine busy?",
			    collector.captures, due);
	return rate;
}

static double private_kib(void)
{
	static const char key[] = "Anonymous:";
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[256];
	double kib = 0;

	if (!file)
		member_fail("cannot open /proc/self/smaps_rollup: %m");
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, key, strlen(key)))
			kib = strtod(line + strlen(key), NULL);
	fclose(file);
	return kib;
}

/* The memory in use once a collector that never reads has cost @drops samples. */
static double stall(const struct member *member, uint64_t drops)
{
	struct shmbell_group *group = group_join(member, 0);
	const struct job *job = member->job;
	struct shmbell_counter *counters[UIDS - 1];
	int64_t deadline = timing_clock(CLOCK_MONOTONIC) + PATIENCE_NS + 10 * job->time_ns;
	struct collector collector;
	double kib;

	for (int i = 0; i < UIDS - 1; i++) {
		char name[16];

		snprintf(name, sizeof(name), "%d", i);
		group_check(shmbell_counter_create(name, NULL, 0, &counters[i]));
	}
	collector = meet(job->silence_ns);
	select_all(&collector);
	while (shmbell_telemetry_drops() < drops) {
		if (timing_clock(CLOCK_MONOTONIC) > deadline)
			member_fail("a stalled collector cost too few samples");
		timing_sleep(NS_PER_MS);
	}
	kib = private_kib();
	shmbell_telemetry_stop(0);
	close(collector.fd);
	for (int i = 0; i < UIDS - 1; i++)
		shmbell_counter_destroy(counters[i]);
	group_leave(group);
	return kib;
}

double telemetry_first_drop(const struct member *member)
{
	return stall(member, 1);
}

double telemetry_stalled(const struct member *member)
{
	return stall(member, 2 + member->job->time_ns / member->job->silence_ns);
}
