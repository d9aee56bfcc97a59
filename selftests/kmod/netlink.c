// SPDX-License-Identifier: MIT
/* The netlink family: dumps, events, who sees what, and refusals. */
#include <sys/resource.h>

#include "genl.h"

#define COMMON (HAS(ID) | HAS(NAME) | HAS(OWNER))
#define OF_REGION                                                                                \
	(COMMON | HAS(GID) | HAS(MODE) | HAS(PROTOCOL) | HAS(RANKS) | HAS(BYTES) | HAS(PARAMS) | \
	 HAS(JOINS) | HAS(LEAVES) | HAS(DEATHS))
#define OF_RANK \
	(COMMON | HAS(RANK) | HAS(STATE) | HAS(GENERATION) | HAS(PID) | HAS(RINGS) | HAS(SLEEPS))

#define SAME_RANK(entry, rank, holder, pid)                                                     \
	do {                                                                                    \
		SAME(OF_RANK, (entry).has);                                                     \
		SAME(rank, OF(entry, RANK));                                                    \
		SAME(holder, OF(entry, GENERATION) << SHMBELL_HOLDER_SHIFT | OF(entry, STATE)); \
		SAME(pid, OF(entry, PID));                                                      \
	} while (0)

enum {
	OWNER = 1000,
	GUEST = 1001,
	TEAM = 2000,
	OTHERS = 2001
};

/* Programs that were built earlier rely on these. */
_Static_assert(SHMBELL_CMD_GET_REGION == 1 && SHMBELL_CMD_GET_RANK == 2 &&
		       SHMBELL_CMD_SUBSCRIBE == 3 && SHMBELL_CMD_EVENT == 4,
	       "commands are only added");
_Static_assert(SHMBELL_A_ID == 2 && SHMBELL_A_PARAMS == 10 && SHMBELL_A_SLEEPS == 19,
	       "attributes are only added");

static int create(int number, uint32_t count, uint32_t mode)
{
	struct shmbell_ioc_join arg = join_arg(0);

	snprintf(arg.name, sizeof(arg.name), "%063d", number);
	arg.shape.ranks = count;
	arg.shape.bytes = 1;
	arg.mode = mode;
	return join_with(&arg);
}

static int number_of(const struct entry *entry)
{
	return (int)strtol(entry->name, NULL, 10);
}

static void allow_descriptors(void)
{
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 4096 }))
		abort();
}

TEST(region_has_its_shape)
{
	struct nl_sock *sock = client();
	struct shmbell_ioc_join arg = join_arg(0);

	SAME(0, regions(sock));
	become(OWNER, TEAM, TEAM);
	arg.mode = 0640;
	OK(join_with(&arg));
	SAME(1, regions(sock));
	SAME(SHMBELL_CMD_GET_REGION, got.entry[0].command);
	SAME(OF_REGION, got.entry[0].has);
	SAME(0, strcmp("test", got.entry[0].name));
	SAME(OWNER, OF(got.entry[0], OWNER));
	SAME(TEAM, OF(got.entry[0], GID));
	SAME(0640, OF(got.entry[0], MODE));
	SAME(7, OF(got.entry[0], PROTOCOL));
	SAME(RANKS, OF(got.entry[0], RANKS));
	SAME(BYTES, OF(got.entry[0], BYTES));
	SAME(0, memcmp(arg.shape.params, got.entry[0].params, sizeof(arg.shape.params)));
}

TEST(ranks_have_their_holders_and_counters)
{
	struct nl_sock *sock = client();
	int fd = join(0);
	pid_t child;

	OK(leave(join(1)));
	OK(leave(join(1)));
	IN_CHILD(child)
	{
		OK(join(2));
	}
	SAME(0, reap(child));
	for (int i = 0; i < 3; i++)
		OK(ring(fd, 0, 1));
	OK(ring(fd, 0, 0));
	OK(ring(fd, 1, 1));
	SAME(1, take(fd, 1, FOREVER));
	SAME(-ETIMEDOUT, take(fd, 1, 0));
	SAME(-ETIMEDOUT, take(fd, 1, now_ns() + MS));

	SAME(RANKS, ranks(sock));
	SAME(SHMBELL_CMD_GET_RANK, got.entry[0].command);
	SAME_RANK(got.entry[0], 0, HELD(1), getpid());
	SAME_RANK(got.entry[1], 1, LEFT(2), getpid());
	SAME_RANK(got.entry[2], 2, DIED(1), child);
	SAME_RANK(got.entry[3], 3, 0, 0);
	SAME(4, OF(got.entry[0], RINGS));
	SAME(1, OF(got.entry[0], SLEEPS));
	SAME(0, OF(got.entry[1], RINGS));
	SAME(1, regions(sock));
	SAME(4, OF(got.entry[0], JOINS));
	SAME(2, OF(got.entry[0], LEAVES));
	SAME(1, OF(got.entry[0], DEATHS));
}

static int filtered(struct nl_sock *sock, const char *name, int owner)
{
	struct nl_msg *message = request(SHMBELL_CMD_GET_REGION, NLM_F_DUMP);

	if (name)
		nla_put_string(message, SHMBELL_A_NAME, name);
	if (owner >= 0)
		nla_put_u32(message, SHMBELL_A_OWNER, owner);
	return ask(sock, message);
}

TEST(name_and_owner_filter_a_dump)
{
	struct nl_sock *sock = client();

	OK(join(0));
	become(OWNER, TEAM, TEAM);
	OK(join(0));
	OK(create(1, 1, 0));
	SAME(3, filtered(sock, NULL, -1));
	SAME(2, filtered(sock, "test", -1));
	SAME(2, filtered(sock, NULL, OWNER));
	SAME(1, filtered(sock, "test", OWNER));
	SAME(OWNER, OF(got.entry[0], OWNER));
	SAME(0, filtered(sock, "tes", -1));
	SAME(0, filtered(sock, "test", GUEST));
}

/* Enough regions that many share a bucket of the module's table. */
TEST(long_dump_has_each_lasting_region_once)
{
	enum {
		LASTING = 600,
		PASSING = 300
	};
	struct nl_sock *sock = client();
	int passing[PASSING], seen[LASTING] = { 0 }, next = LASTING, turn = 0;

	for (int i = 0; i < LASTING; i++) {
		OK(create(i, 1, 0));
		if (i < PASSING)
			OK(passing[i] = create(next++, 1, 0));
	}
	send_request(sock, request(SHMBELL_CMD_GET_REGION, NLM_F_DUMP));
	while (receive_one(sock)) {
		for (int i = 0; i < 20; i++, turn = (turn + 1) % PASSING) {
			close(passing[turn]);
			OK(passing[turn] = create(next++, 1, 0));
		}
	}
	SAME(0, got.error);
	ASSERT_LT(10, got.packets);
	for (int i = 0; i < got.count; i++) {
		if (number_of(&got.entry[i]) < LASTING)
			seen[number_of(&got.entry[i])]++;
		for (int j = 0; j < i; j++)
			ASSERT_NE(OF(got.entry[j], ID), OF(got.entry[i], ID));
	}
	for (int i = 0; i < LASTING; i++)
		SAME(1, seen[i]);
}

TEST(ranks_of_a_region_span_messages)
{
	struct nl_sock *sock = client();

	for (int i = 0; i < 3; i++)
		OK(create(i, SHMBELL_MAX_RANKS, 0));
	SAME(3 * SHMBELL_MAX_RANKS, ranks(sock));
	ASSERT_LT(10, got.packets);
	for (int i = 0; i < got.count; i++) {
		SAME(i % SHMBELL_MAX_RANKS, OF(got.entry[i], RANK));
		SAME(OF(got.entry[i - i % SHMBELL_MAX_RANKS], ID), OF(got.entry[i], ID));
	}
}

TEST(successor_of_a_half_dumped_region_starts_at_rank_0)
{
	struct nl_sock *sock = client();
	int fd = create(1, SHMBELL_MAX_RANKS, 0), first;

	send_request(sock, request(SHMBELL_CMD_GET_RANK, NLM_F_DUMP));
	close(fd);
	SAME(0, info().used_regions);
	OK(create(1, SHMBELL_MAX_RANKS, 0));
	first = receive_rest(sock) - SHMBELL_MAX_RANKS;
	ASSERT_LT(0, first);
	ASSERT_GT(SHMBELL_MAX_RANKS, first);
	ASSERT_NE(OF(got.entry[0], ID), OF(got.entry[first], ID));
	SAME(0, OF(got.entry[first], RANK));
}

TEST(joins_leaves_and_deaths_are_events)
{
	struct nl_sock *sock = client(), *other = client();
	int fd = join(0);
	pid_t child;

	SAME(0, subscribe(sock));
	SAME(-EBUSY, join(0));
	SAME(0, events(sock));
	IN_CHILD(child)
	{
		OK(join(2));
		raise(SIGKILL);
	}
	SAME(SIGKILL, reap(child));
	OK(leave(join(2)));
	close(fd);
	OK(join(3));

	SAME(POLLIN, poll_in(nl_socket_get_fd(sock), 0));
	SAME(6, events(sock));
	SAME_RANK(got.entry[0], 2, HELD(1), child);
	SAME_RANK(got.entry[1], 2, DIED(1), child);
	SAME_RANK(got.entry[2], 2, HELD(2), getpid());
	SAME_RANK(got.entry[3], 2, LEFT(2), getpid());
	SAME_RANK(got.entry[4], 0, DIED(1), getpid());
	SAME_RANK(got.entry[5], 3, HELD(1), getpid());
	for (int i = 0; i < 6; i++) {
		SAME(SHMBELL_CMD_EVENT, got.entry[i].command);
		SAME(0, strcmp("test", got.entry[i].name));
		SAME(i < 5, OF(got.entry[0], ID) == OF(got.entry[i], ID));
	}
	SAME(0, events(other));
}

TEST(overflow_is_reported_and_passes)
{
	struct nl_sock *slow = client(), *roomy = client();

	OK(nl_socket_set_buffer_size(slow, 4096, 0));
	OK(nl_socket_set_buffer_size(roomy, 200000, 0));
	SAME(0, subscribe(slow));
	SAME(0, subscribe(roomy));
	for (int i = 0; i < 100; i++)
		OK(create(i, 1, 0));
	SAME(100, events(roomy));
	SAME(-ENOBUFS, events(slow));
	ASSERT_LT(0, events(slow));
	ASSERT_GT(100, got.count);
	for (int i = 0; i < got.count; i++) {
		SAME(i, number_of(&got.entry[i]));
	}
	OK(create(100, 1, 0));
	SAME(1, events(slow));
	SAME(100, number_of(&got.entry[0]));
}

/* The guest's slab checks judge this too. */
TEST(sockets_come_and_go_while_regions_do)
{
	volatile int *turns = map_scratch();
	pid_t child;

	OK(create(0, 1, 0));
	IN_CHILD(child)
	{
		for (;; ++*turns)
			close(create(1, 64, 0));
	}
	for (int round = 0; round < 30 || *turns < 30; round++) {
		struct nl_sock *listener = client(), *dumper = client();
		int lasting = 0;

		/* Its answer may be among events, and is left unread. */
		send_request(listener, request(SHMBELL_CMD_SUBSCRIBE, 0));
		OK(ranks(dumper));
		for (int i = 0; i < got.count; i++)
			lasting += !number_of(&got.entry[i]);
		SAME(1, lasting);
		nl_socket_free(listener);
		nl_socket_free(dumper);
	}
	SAME(SIGKILL, kill_and_reap(child));
}

FIXTURE(sight)
{
	struct nl_sock *sock;
};

FIXTURE_VARIANT(sight)
{
	uint32_t mode, uid, gid, supplementary;
	int sees;
};

#define SIGHT(name, ...)                 \
	FIXTURE_VARIANT_ADD(sight, name) \
	{                                \
		__VA_ARGS__              \
	}

SIGHT(owner, 0, OWNER, OTHERS, OTHERS, 1);
SIGHT(root, 0, 0, 0, 0, 1);
SIGHT(another_user, 0, GUEST, TEAM, TEAM, 0);
SIGHT(group, 0060, GUEST, TEAM, OTHERS, 1);
SIGHT(supplementary_group, 0060, GUEST, OTHERS, TEAM, 1);
SIGHT(outside_the_group, 0060, GUEST, OTHERS, OTHERS, 0);
SIGHT(group_may_only_read, 0040, GUEST, TEAM, TEAM, 0);
SIGHT(others, 0006, GUEST, OTHERS, OTHERS, 1);

FIXTURE_SETUP(sight)
{
	become(variant->uid, variant->gid, variant->supplementary);
	self->sock = client();
}

FIXTURE_TEARDOWN(sight)
{
	nl_socket_free(self->sock);
}

/* Root makes the requests, and the socket's opener still decides. */
TEST_F(sight, dumps_and_events)
{
	become(0, 0, 0);
	SAME(0, subscribe(self->sock));
	become(OWNER, TEAM, TEAM);
	OK(create(1, 1, variant->mode));
	become(0, 0, 0);
	SAME(variant->sees, events(self->sock));
	SAME(variant->sees, regions(self->sock));
	SAME(variant->sees, ranks(self->sock));
	SAME(variant->sees, filtered(self->sock, NULL, OWNER));
}

TEST(works_in_another_network_namespace)
{
	struct nl_sock *sock;

	OK(unshare(CLONE_NEWNET));
	sock = client();
	SAME(0, subscribe(sock));
	OK(join(0));
	SAME(1, events(sock));
	SAME(1, regions(sock));
}

TEST(pids_are_in_the_requesters_namespace)
{
	struct nl_sock *outside = client();
	pid_t child;

	OK(join(0));
	SAME(0, subscribe(outside));
	OK(unshare(CLONE_NEWPID));
	IN_CHILD(child)
	{
		struct nl_sock *inside = client();

		SAME(0, subscribe(inside));
		OK(join(1));
		SAME(1, events(inside));
		SAME_RANK(got.entry[0], 1, HELD(1), 1);
		SAME(RANKS, ranks(inside));
		SAME_RANK(got.entry[0], 0, HELD(1), 0);
		SAME_RANK(got.entry[1], 1, HELD(1), 1);
	}
	SAME(0, reap(child));
	SAME(2, events(outside));
	SAME_RANK(got.entry[0], 1, HELD(1), child);
	SAME_RANK(got.entry[1], 1, DIED(1), child);
}

TEST(root_of_a_user_namespace_is_an_ordinary_user)
{
	struct nl_sock *sock;

	OK(create(1, 1, 0));
	OK(create(2, 1, 0666));
	OK(setgroups(0, NULL));
	OK(setresgid(TEAM, TEAM, TEAM));
	OK(setresuid(OWNER, OWNER, OWNER));
	OK(join(0));
	OK(prctl(PR_SET_DUMPABLE, 1));
	OK(unshare(CLONE_NEWUSER));
	OK(write_text("/proc/self/uid_map", "0 1000 1"));
	OK(write_text("/proc/self/setgroups", "deny"));
	OK(write_text("/proc/self/gid_map", "5 2000 1"));
	sock = client();

	SAME(2, regions(sock));
	for (int i = 0; i < 2; i++) {
		bool own = !strcmp(got.entry[i].name, "test");

		SAME(own ? 0 : 2, number_of(&got.entry[i]));
		SAME(own ? 0 : 65534, OF(got.entry[i], OWNER));
		SAME(!own, got.entry[i].has >> SHMBELL_A_UNMAPPED & 1);
		SAME(own ? 5 : 65534, OF(got.entry[i], GID));
	}
	SAME(1, filtered(sock, NULL, 0));
	SAME(0, strcmp("test", got.entry[0].name));
	SAME(0, filtered(sock, NULL, OWNER));
}

static int with_attribute(struct nl_sock *sock, int command, int type, int bytes, char last)
{
	struct nl_msg *message =
		request(command, command == SHMBELL_CMD_SUBSCRIBE ? 0 : NLM_F_DUMP);
	char data[128];

	memset(data, 'x', sizeof(data));
	data[bytes - 1] = last;
	nla_put(message, type, bytes, data);
	return ask(sock, message);
}

TEST(bad_attributes_are_refused)
{
	struct nl_sock *sock = client();

	for (int command = SHMBELL_CMD_GET_REGION; command <= SHMBELL_CMD_GET_RANK; command++) {
		SAME(0, with_attribute(sock, command, SHMBELL_A_NAME, SHMBELL_NAME_BYTES, 0));
		SAME(-EINVAL,
		     with_attribute(sock, command, SHMBELL_A_NAME, SHMBELL_NAME_BYTES + 1, 0));
		SAME(-EINVAL, with_attribute(sock, command, SHMBELL_A_NAME, 4, 'x'));
		SAME(0, with_attribute(sock, command, SHMBELL_A_OWNER, 4, 0));
		SAME(-EINVAL, with_attribute(sock, command, SHMBELL_A_OWNER, 2, 0));
		SAME(-EINVAL, with_attribute(sock, command, SHMBELL_A_OWNER, 8, 0));
		SAME(-EINVAL, with_attribute(sock, command, SHMBELL_A_ID, 8, 0));
		SAME(true, strlen(got.why) > 0);
		SAME(-EINVAL, with_attribute(sock, command, SHMBELL_A_RANK, 4, 0));
		SAME(-EINVAL, with_attribute(sock, command, SHMBELL_A_MAX + 1, 4, 0));
	}
	SAME(-EINVAL, with_attribute(sock, SHMBELL_CMD_SUBSCRIBE, SHMBELL_A_OWNER, 4, 0));
	SAME(-EINVAL, with_attribute(sock, SHMBELL_CMD_SUBSCRIBE, SHMBELL_A_PAD, 4, 0));
	OK(join(0));
	SAME(0, events(sock));
}

TEST(bad_headers_are_refused)
{
	struct nl_sock *sock = client();
	struct nl_msg *message = request(SHMBELL_CMD_SUBSCRIBE, 0);

	if (kernel_is_before("6.1"))
		SKIP(return, "generic netlink checks headers from Linux 6.1");
	genlmsg_hdr(nlmsg_hdr(message))->reserved = 1;
	SAME(-EINVAL, ask(sock, message));
	SAME(-EINVAL, ask(sock, request(SHMBELL_CMD_SUBSCRIBE, NLM_F_CREATE)));
}

TEST(bad_commands_are_refused)
{
	struct nl_sock *sock = client();

	SAME(-EOPNOTSUPP, ask(sock, request(SHMBELL_CMD_SUBSCRIBE, NLM_F_DUMP)));
	SAME(-EOPNOTSUPP, ask(sock, request(SHMBELL_CMD_GET_REGION, 0)));
	SAME(-EOPNOTSUPP, ask(sock, request(SHMBELL_CMD_GET_RANK, 0)));
	SAME(-EOPNOTSUPP, ask(sock, request(SHMBELL_CMD_EVENT, 0)));
	SAME(-EOPNOTSUPP, ask(sock, request(0, 0)));
	SAME(0, subscribe(sock));
	SAME(-EEXIST, subscribe(sock));
	ASSERT_STREQ("shmbell: this socket has subscribed already", got.why);
	OK(join(0));
	SAME(1, events(sock));
}

TEST(subscribers_are_bounded_and_go_with_their_socket)
{
	struct nl_sock *last = NULL, *extra;

	allow_descriptors();
	for (int user = 0; user < SHMBELL_MAX_SUBSCRIBERS / SHMBELL_MAX_USER_SUBSCRIBERS; user++) {
		become(OWNER + user, TEAM, TEAM);
		for (int i = 0; i < SHMBELL_MAX_USER_SUBSCRIBERS; i++)
			SAME(0, subscribe(last = client()));
		SAME(-ENOSPC, subscribe(extra = client()));
		SAME(0, strcmp("shmbell: this user has too many subscribers", got.why));
		nl_socket_free(extra);
	}
	become(TEAM, TEAM, TEAM);
	SAME(-ENOSPC, subscribe(extra = client()));
	ASSERT_STREQ("shmbell: the machine has too many subscribers", got.why);
	nl_socket_free(last);
	SAME(0, subscribe(extra));
}

TEST_HARNESS_MAIN
