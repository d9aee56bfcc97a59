// SPDX-License-Identifier: MIT
/* The library's netlink client, also with the module's messages spoilt on their way to it. */
#include <linux/genetlink.h>
#include <sys/socket.h>

#include <shmbell/inspect.h>

#include "raw.h"

enum damage {
	NONE,
	VALUE, /* the attribute gets @value */
	LENGTH, /* it claims to have @value bytes */
	MISSING, /* it becomes one that the library does not know */
	MESSAGE_LENGTH,
	SENDER,
};

static struct {
	enum damage damage;
	int command, type;
	uint32_t value;
} plan;

static struct shmbell_region_info seen;

static void spoil(struct nlmsghdr *header)
{
	char *end = (char *)header + header->nlmsg_len;
	struct nlattr *attribute = (struct nlattr *)((char *)NLMSG_DATA(header) + GENL_HDRLEN);

	if (plan.damage == MESSAGE_LENGTH) {
		header->nlmsg_len = plan.value;
		return;
	}
	while (attribute->nla_type != plan.type) {
		attribute = (struct nlattr *)((char *)attribute + NLA_ALIGN(attribute->nla_len));
		if ((char *)attribute >= end)
			abort();
	}
	if (plan.damage == VALUE)
		memcpy(attribute + 1, &plan.value, sizeof(plan.value));
	else if (plan.damage == LENGTH)
		attribute->nla_len = NLA_HDRLEN + plan.value;
	else
		attribute->nla_type = 1000;
}

/* The linker sends the library's calls of recvfrom() here. */
ssize_t tampering_recvfrom(int fd, void *data, size_t capacity, int flags, struct sockaddr_nl *from,
			   socklen_t *length) __asm__("__wrap_recvfrom");
ssize_t real_recvfrom(int fd, void *data, size_t capacity, int flags, struct sockaddr_nl *from,
		      socklen_t *length) __asm__("__real_recvfrom");

ssize_t tampering_recvfrom(int fd, void *data, size_t capacity, int flags, struct sockaddr_nl *from,
			   socklen_t *length)
{
	ssize_t bytes = real_recvfrom(fd, data, capacity, flags, from, length);
	struct nlmsghdr *header = data;

	if (bytes <= 0 || !plan.damage || !from || from->nl_family != AF_NETLINK ||
	    header->nlmsg_type <= GENL_ID_CTRL ||
	    ((struct genlmsghdr *)NLMSG_DATA(header))->cmd != plan.command)
		return bytes;
	if (plan.damage == SENDER)
		from->nl_pid = 1;
	else
		spoil(header);
	return bytes;
}

static void damage(int command, enum damage how, int type, uint32_t value)
{
	plan = (typeof(plan)){ how, command, type, value };
}

static int inspect(int command, enum damage how, int type, uint32_t value)
{
	damage(command, how, type, value);
	return shmbell_inspect("kernel:test", &seen);
}

static struct shmbell_group *member(int rank)
{
	struct shmbell_config config = { .size = sizeof(config), .rank = rank, .ranks = RANKS };
	struct shmbell_group *group;

	if (shmbell_join("kernel:test", &config, &group))
		abort();
	return group;
}

TEST(spoilt_dumps_are_refused)
{
	const int region = SHMBELL_CMD_GET_REGION, rank = SHMBELL_CMD_GET_RANK;

	member(1);
	/* The attributes that every reply of its kind has. */
	for (int type = SHMBELL_A_ID; type <= SHMBELL_A_SLEEPS; type++) {
		int command = type < SHMBELL_A_RANK ? region : rank;

		SAME(-EPROTO, inspect(command, MISSING, type, 0));
		SAME(-EPROTO, inspect(command, LENGTH, type, 3));
		SAME(-EPROTO, inspect(command, LENGTH, type, 60000));
	}
	SAME(-EPROTO, inspect(region, VALUE, SHMBELL_A_NAME, 0));
	SAME(-EPROTO, inspect(region, VALUE, SHMBELL_A_RANKS, SHMBELL_MAX_RANKS + 1));
	SAME(-EPROTO, inspect(region, VALUE, SHMBELL_A_RANKS, RANKS - 1));
	SAME(-EPROTO, inspect(rank, VALUE, SHMBELL_A_RANK, 1));
	SAME(-EPROTO, inspect(rank, VALUE, SHMBELL_A_RANK, UINT32_MAX));
	SAME(-EPROTO, inspect(rank, VALUE, SHMBELL_A_STATE, 4));
	SAME(-EPROTO, inspect(rank, VALUE, SHMBELL_A_PID, UINT32_MAX));
	SAME(-EPROTO, inspect(rank, MESSAGE_LENGTH, 0, 0));
	SAME(-EPROTO, inspect(rank, MESSAGE_LENGTH, 0, NLMSG_HDRLEN));
	SAME(-EPROTO, inspect(rank, MESSAGE_LENGTH, 0, 8000));
	SAME(-EPROTO, inspect(rank, MESSAGE_LENGTH, 0, UINT32_MAX));
	ASSERT_NE(NULL, strstr(shmbell_last_error(), "malformed netlink message"));

	SAME(0, inspect(0, NONE, 0, 0));
	SAME(RANKS, seen.ranks);
	SAME(getpid(), seen.rank[1].pid);
}

TEST(a_spoilt_or_forged_event_costs_only_itself)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;

	SAME(0, shmbell_monitor_open(&monitor));
	member(0);
	damage(SHMBELL_CMD_EVENT, VALUE, SHMBELL_A_STATE, SHMBELL_HOLDER_NEVER_HELD);
	SAME(-EPROTO, shmbell_monitor_read(monitor, &event));
	member(1);
	damage(SHMBELL_CMD_EVENT, SENDER, 0, 0);
	SAME(-EAGAIN, shmbell_monitor_read(monitor, &event));
	member(2);
	damage(0, NONE, 0, 0);
	SAME(0, shmbell_monitor_read(monitor, &event));
	SAME(2, event.rank);
}

TEST(a_monitor_that_fell_behind_is_told_and_goes_on)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;
	int count = 0;

	OK(join(0));
	SAME(0, shmbell_monitor_open(&monitor));
	for (int i = 0; i < 2000; i++)
		close(join(1));
	SAME(-ENOBUFS, shmbell_monitor_read(monitor, &event));
	for (; !shmbell_monitor_read(monitor, &event); count++) {
		SAME(count / 2 + 1, event.generation);
	}
	ASSERT_LE(SHMBELL_MAX_RANKS, count);
	OK(join(2));
	SAME(0, shmbell_monitor_read(monitor, &event));
	SAME(2, event.rank);
}

TEST(without_the_node_only_the_memory_is_out_of_reach)
{
	become(1000, 1000, 1000);
	OK(join(1));
	SAME(-1, open("/dev/shmbell", O_RDWR | O_CLOEXEC));
	SAME(0, shmbell_inspect("kernel:test", &seen));
	SAME(RANKS, seen.ranks);
	SAME(getpid(), seen.rank[1].pid);
	become(1001, 1001, 1001);
	SAME(-ENOENT, shmbell_inspect("kernel:test@1000", &seen));
}

TEST(counters_arrive)
{
	static const char *const names[] = { "joins", "leaves", "deaths", "rings", "sleeps", "" };
	static const int values[] = { 6, 3, 2, 4, 1, 0 };
	int fd = join(0);

	for (int i = 0; i < 3; i++)
		OK(leave(join(1)));
	close(join(1));
	close(join(1));
	for (int i = 0; i < 4; i++)
		OK(ring(fd, 2 + i % 2, 1));
	SAME(-ETIMEDOUT, take(fd, 1, now_ns() + MS));
	SAME(0, shmbell_inspect("kernel:test", &seen));
	for (int i = 0; i < 6; i++) {
		SAME(0, strcmp(names[i], seen.counters[i].name));
		SAME(values[i], seen.counters[i].value);
	}
}

TEST_HARNESS_MAIN
