// SPDX-License-Identifier: MIT
/* A host's name that gives several addresses. Each case has its own hosts file and network. */
#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include "support/frame.h"

#define SILENT 12 /* at 3 s for each, they would outlast PATIENCE */

static void write_file(const char *path, const char *contents)
{
	FILE *file = fopen(path, "we");

	CHECK(file && fputs(contents, file) >= 0 && !fclose(file));
}

/* From now on the name "leader" gives @addresses, which have spaces between them. */
static void name_gives(const char *addresses)
{
	char copy[512], *rest = copy;
	FILE *file = fopen("/etc/hosts", "we");

	CHECK(file);
	snprintf(copy, sizeof(copy), "%s", addresses);
	while (rest)
		fprintf(file, "%s leader\n", strsep(&rest, " "));
	CHECK(!fclose(file));
}

/* Loopback is all that there is afterwards. */
static void isolate(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	SYS(unshare(CLONE_NEWNET));
	fd = SYS(socket(AF_INET, SOCK_DGRAM, 0));
	SYS(ioctl(fd, SIOCSIFFLAGS, &request));
	close(fd);
	mount_empty("/etc");
	write_file("/etc/nsswitch.conf", "hosts: files\n");
	write_file("/etc/host.conf", "multi on\n");
	SYS(setenv("UCX_NET_DEVICES", "lo", 1));
}

#define RUN_ISOLATED(body)                                                                  \
	do {                                                                                \
		REQUIRE(can_unshare(CLONE_NEWNS | CLONE_NEWNET), "cannot make namespaces"); \
		reap(start(body, 0));                                                       \
	} while (0)

static const char *at(const char *host)
{
	return text("ucx:%s:%d", host, case_port());
}

static int try_at(const char *host, int rank)
{
	return try_join(at(host), CONFIG(rank, 2, .timeout_ns = PATIENCE));
}

/* A listener whose queue is full drops what comes, as a filter does. */
static int listen_silently(const char *ip)
{
	struct sockaddr_in where = { .sin_family = AF_INET,
				     .sin_port = htons((uint16_t)case_port()) };
	int fd = SYS(socket(AF_INET, SOCK_STREAM, 0));

	CHECK(inet_aton(ip, &where.sin_addr));
	SYS(bind(fd, (void *)&where, sizeof(where)));
	SYS(listen(fd, 0));
	SYS(connect(SYS(socket(AF_INET, SOCK_STREAM, 0)), (void *)&where, sizeof(where)));
	CHECK(readable(fd, PATIENCE));
	return fd;
}

static void nobody_listens_at(const char *host)
{
	GIVES(-ENOENT, try_join(at(host), CONFIG(1, 0, .flags = SHMBELL_ATTACH)));
}

static void listen_on_all(int unused)
{
	struct shmbell_group *g;

	isolate();
	name_gives("192.0.2.1 127.0.0.2 2001:db8::1 127.0.0.3 fe80::1 127.0.0.2");
	g = JOIN_AT(at("leader"), 0, 2);
	OK(try_at("127.0.0.2", 1));
	OK(try_at("127.0.0.3", 1));
	OK(try_at("leader", 1));
	nobody_listens_at("127.0.0.4");
	leave(g);
	nobody_listens_at("127.0.0.2");
	nobody_listens_at("127.0.0.3");

	name_gives("192.0.2.1 2001:db8::1");
	GIVES(-EADDRNOTAVAIL, try_at("leader", 0));
	SAYS("rank 0 must run on leader");
}

CASE(rank_zero_listens_on_each_address_that_is_its_own, 0)
{
	RUN_ISOLATED(listen_on_all);
}

static void use_both_families(int unused)
{
	struct shmbell_group *g;

	isolate();
	name_gives("::1 127.0.0.2");
	g = JOIN_AT(at("leader"), 0, 2);
	OK(try_at("::1", 1));
	OK(try_at("127.0.0.2", 1));
	leave(g);
	for (int v6 = 0; v6 < 2; v6++) {
		g = JOIN_AT(at(v6 ? "::1" : "127.0.0.2"), 0, 2);
		OK(try_at("leader", 1));
		leave(g);
	}
}

CASE(a_name_may_give_both_families, 0)
{
	struct sockaddr_in6 loopback = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	int fd = socket(AF_INET6, SOCK_STREAM, 0);

	REQUIRE(fd >= 0 && !bind(fd, (void *)&loopback, sizeof(loopback)), "there is no ::1");
	RUN_ISOLATED(use_both_families);
}

static void use_debians_address(int unused)
{
	struct shmbell_group *g;

	isolate();
	name_gives("127.0.0.2 127.0.1.1 127.0.0.3 127.0.1.1");
	g = JOIN_AT(at("leader"), 0, 2);
	OK(try_at("127.0.0.4", 1));
	leave(g);
	g = JOIN_AT(at("127.0.1.1"), 0, 2);
	nobody_listens_at("127.0.0.4");
	leave(g);
}

CASE(a_name_that_gives_127_0_1_1_stands_for_all_of_ipv4, 0)
{
	RUN_ISOLATED(use_debians_address);
}

static void find_one_address_taken(int unused)
{
	isolate();
	name_gives("127.0.0.2 127.0.0.3 127.0.0.4");
	listen_silently("127.0.0.3");
	GIVES(-EBUSY, try_at("leader", 0));
	SAYS("port %d is in use", case_port());
	nobody_listens_at("127.0.0.2");
	nobody_listens_at("127.0.0.4");
}

CASE(a_port_that_is_taken_on_one_address_is_taken, 0)
{
	RUN_ISOLATED(find_one_address_taken);
}

static int join_the_leader(struct shmbell_group *unused, int64_t timeout)
{
	return try_at("leader", 1);
}

/* The resolver puts the addresses first that are most like 127.0.0.1. */
static void pass_dead_addresses(int unused)
{
	char addresses[512] = "192.0.2.1 2001:db8::1 127.0.0.2", *end = strchr(addresses, 0);
	struct background job;
	struct shmbell_group *g;
	int descriptors;

	isolate();
	for (int i = 0; i < SILENT; i++) {
		listen_silently(text("127.0.0.%d", 10 + i));
		end += sprintf(end, " 127.0.0.%d", 10 + i);
	}
	name_gives(text("%s 127.128.0.1", addresses));
	background(&job, join_the_leader, NULL);
	nap(SECOND);
	g = JOIN_AT(at("127.128.0.1"), 0, 2);
	FINISHES(0, &job);
	leave(g);

	name_gives("127.0.0.10 127.0.0.11");
	descriptors = count_descriptors();
	GIVES(-ETIMEDOUT, try_join(at("leader"), CONFIG(1, 2, .timeout_ns = 10 * BRIEF)));
	SAYS("waiting for rank 0");
	CHECK_LE(count_descriptors(), descriptors);
}

CASE(dead_and_silent_addresses_hide_no_other, 0)
{
	RUN_ISOLATED(pass_dead_addresses);
}
