// SPDX-License-Identifier: MIT
/* The ivshmem server: its socket, its greeting, and clients that come and go. */
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "serving.h"

#define NOBODY 65534

CASE(the_defaults_fit_the_sizes, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 3, .memory_bytes = 5 * MIB), NULL);
	const struct shmbell_server_options *options = shmbell_server_inspect(server);
	struct station vm = plug_in();
	uint64_t used = SHMBELL_HEADER_BYTES + vm.header->format.shape.bytes;

	CHECK_EQ(options->clients, 19);
	CHECK_EQ(options->bytes, vm.bytes);
	CHECK_EQ(vm.bytes & (vm.bytes - 1), 0);
	CHECK(used <= vm.bytes && used > vm.bytes / 2);
	CHECK(!strcmp(options->label, region_name));
	CHECK(!strcmp(vm.header->format.label, region_name));
	CHECK_EQ(ftruncate(vm.memory, 0), -1);
	shmbell_server_stop(server);
}

CASE(the_greeting_has_every_doorbell_and_our_own_last, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 400));
	struct station first = plug_in(), second = plug_in();
	bool heard[400] = { false };
	int64_t number = -1;
	int fd;

	CHECK_NE(first.number, second.number);
	for (int i = 0; i < 400; i++) {
		number = hear(second.connection, &fd);
		CHECK(number >= 0 && number < 400 && !heard[number]);
		heard[number] = true;
		SYS(close(fd));
	}
	CHECK_EQ(number, second.number);
	shmbell_server_stop(server);
}

/* Read the rest of the greeting, and give the client's own doorbell. */
static int own_doorbell(const struct station *station)
{
	int fd;

	while (hear(station->connection, &fd) != station->number)
		SYS(close(fd));
	return fd;
}

/* QEMU cannot take a number again once it has heard that it went. */
CASE(a_disconnection_is_announced_and_its_number_never_comes_back, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 2));
	struct station vm = plug_in(), peer = plug_in();
	int64_t next;
	int fd;

	own_doorbell(&vm);
	for (int round = 0; round < 3; round++) {
		SYS(close(peer.connection));
		CHECK_EQ(hear(vm.connection, &fd), peer.number);
		CHECK_EQ(fd, -1);
		next = hear(vm.connection, &fd);
		CHECK_GE(next, peer.number + 1);
		peer = plug_in();
		CHECK_EQ(peer.number, next);
		SYS(eventfd_write(fd, 1));
		SYS(eventfd_read(own_doorbell(&peer), &(eventfd_t){ 0 }));
	}
	SYS(close(peer.connection));
	SYS(close(vm.connection));
	CHECK_EQ(plug_in().number, 0);
	shmbell_server_stop(server);
}

CASE(a_ring_that_a_slow_client_could_not_make_is_made_up_for, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 2));
	struct station slow = plug_in(), peer;
	int doorbell, fd;

	own_doorbell(&slow);
	SYS(close(plug_in().connection));
	peer = plug_in();
	doorbell = own_doorbell(&peer);
	CHECK(!readable(doorbell, BRIEF));
	while (hear(slow.connection, &fd) != peer.number)
		;
	CHECK(readable(doorbell, PATIENCE));
	shmbell_server_stop(server);
}

static void ring_back(int unused)
{
	struct shmbell_group *g = MEMBER(1, 2);

	OK(shmbell_ring(g, 0, 1));
	CHECK_EQ(bells_rung(g), 2);
	die(g);
}

CASE(members_work_under_the_last_numbers_which_then_stay, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = SEATS));
	struct shmbell_group *g;
	struct station vm;

	use_up_numbers(2);
	vm = plug_in();
	SYS(close(vm.connection));
	g = MEMBER(0, 2);
	for (int round = 0; round < 3; round++) {
		pid_t peer = start(ring_back, 0);

		CHECK_EQ(bells_rung(g), 1);
		OK(shmbell_ring(g, 1, 2));
		reap_killed(peer);
		GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));
	}
	for (int rank = 0; rank < 2; rank++)
		CHECK_EQ(vm.header->station[rank] / 64, 65535 / 64);
	shmbell_server_stop(server);
}

CASE(a_client_that_does_not_read_holds_up_nobody, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 400));

	for (int i = 0; i < 2; i++)
		SYS(write(own_socket(connect), "rubbish", 7));
	OK(TRY_MEMBER(1, 2));
	shmbell_server_stop(server);
}

CASE(a_full_server_says_so, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 2));
	struct shmbell_group *g = MEMBER(0, 2);
	struct station vm = plug_in();

	GIVES(-EUSERS, TRY_MEMBER(1, 2));
	SAYS("clients");
	SYS(close(vm.connection));
	OK(shmbell_ring(MEMBER(1, 2), 0, 4));
	CHECK_EQ(bells_rung(g), 4);
	shmbell_server_stop(server);
}

CASE(a_station_that_disconnects_has_died, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 4), NULL);
	struct station vm = plug_in();
	struct shmbell_group *g;

	for (int rank = 1; rank <= 2; rank++) {
		vm.header->station[rank] = vm.number;
		vm.header->rank[rank].holder = 1 << SHMBELL_HOLDER_SHIFT | SHMBELL_HOLDER_HELD;
	}
	vm.header->claim[vm.number] = 3 + 1;
	g = MEMBER(0, 4);
	GIVES(-EBUSY, TRY_MEMBER(1, 4));
	GIVES(-EBUSY, TRY_MEMBER(3, 4));
	SYS(shutdown(vm.connection, SHUT_WR));
	GIVES(-ETIMEDOUT, recv_nothing(g, 1, BRIEF));

	SYS(close(vm.connection));
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	GIVES(-ECONNRESET, recv_nothing(g, 2, PATIENCE));
	OK(TRY_MEMBER(3, 4));
	shmbell_server_stop(server);
}

CASE(so_has_one_that_was_cut_off_before_its_announcement, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), NULL);
	struct station vm = plug_in();
	struct shmbell_group *g;

	vm.header->station[1] = vm.number;
	vm.header->rank[1].holder = 1 << SHMBELL_HOLDER_SHIFT | SHMBELL_HOLDER_HELD;
	g = MEMBER(0, 2);
	vm.header->rank[1].holder = 1 << SHMBELL_HOLDER_SHIFT | SHMBELL_HOLDER_DIED;
	SYS(close(vm.connection));
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	shmbell_server_stop(server);
}

CASE(a_member_that_leaves_is_announced_once, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 2));
	struct station vm = plug_in();
	int fd;

	own_doorbell(&vm);
	OK(TRY_MEMBER(1, 2));
	CHECK_EQ(hear(vm.connection, &fd), vm.header->station[1]);
	CHECK_EQ(vm.header->epoch, SHMBELL_EPOCH(1, vm.header->rank[1].holder));
	shmbell_server_stop(server);
}

CASE(a_stop_leaves_nothing, 0)
{
	int before = count_descriptors();
	struct shmbell_server *server = serve(CONFIG(0, 2), NULL);
	struct mappings mappings;

	OK(TRY_MEMBER(0, 2));
	GIVES(-EINVAL, TRY_MEMBER(0, 3));
	shmbell_server_stop(server);
	CHECK_EQ(access(own_path(), F_OK), -1);
	CHECK_EQ(count_descriptors(), before);
	list_region_mappings(&mappings);
	CHECK_EQ(mappings.count, 0);
	GIVES(-ENOENT, TRY_MEMBER(0, 2));
	SAYS("shmbell serve");
	shmbell_server_stop(NULL);
}

CASE(only_a_dead_servers_socket_is_replaced, 0)
{
	struct shmbell_server *server, *second;
	int file = SYS(creat(own_path(), 0600));

	GIVES(-EADDRINUSE, shmbell_server_start(own_address(), CONFIG(0, 2), NULL, &second));
	SAYS("no socket");
	SYS(unlink(own_path()));
	SYS(close(file));

	SYS(close(own_socket(bind)));
	server = serve(CONFIG(0, 2), NULL);
	GIVES(-EADDRINUSE, shmbell_server_start(own_address(), CONFIG(0, 2), NULL, &second));
	OK(TRY_MEMBER(0, 2));

	/* Nor does a stop remove another's. */
	SYS(rename(own_path(), text("%s.old", own_path())));
	second = serve(CONFIG(0, 3), NULL);
	shmbell_server_stop(server);
	OK(TRY_MEMBER(0, 3));
	shmbell_server_stop(second);
}

static int refusal(const struct shmbell_config *config,
		   const struct shmbell_server_options *options)
{
	struct shmbell_server *server;
	int ret = shmbell_server_start(own_address(), config, options, &server);

	CHECK(!server);
	CHECK_EQ(access(own_path(), F_OK), -1);
	return ret;
}

CASE(bad_options_are_named, 0)
{
	struct shmbell_server *server;

	GIVES(-EINVAL, refusal(NULL, NULL));
	GIVES(-EINVAL, refusal(CONFIG(0, 0), NULL));
	SAYS("number of ranks");
	GIVES(-EINVAL, refusal(CONFIG(0, 2, .flags = SHMBELL_ATTACH), NULL));
	GIVES(-EINVAL, refusal(CONFIG(0, 2), &(struct shmbell_server_options){ 0 }));
	SAYS("size");
	GIVES(-EINVAL, refusal(CONFIG(0, 2), OPTIONS(.clients = 513)));
	SAYS("512");
	GIVES(-EINVAL, refusal(CONFIG(0, 2), OPTIONS(.bytes = 12 * MIB)));
	SAYS("power of two");
	GIVES(-ENOSPC, refusal(CONFIG(0, 2), OPTIONS(.bytes = MIB)));
	SAYS("1 MiB");
	GIVES(-ENOMEM, refusal(CONFIG(0, 2), OPTIONS(.bytes = 1ULL << 50)));
	GIVES(-EINVAL, refusal(CONFIG(0, 2), OPTIONS(.label = "")));
	GIVES(-EINVAL, refusal(CONFIG(0, 2), OPTIONS(.label = text("%064d", 0))));
	GIVES(-EOPNOTSUPP, shmbell_server_start("memfd:x", CONFIG(0, 2), NULL, &server));
	GIVES(-EINVAL,
	      shmbell_server_start(text("ivshmem:%0108d", 0), CONFIG(0, 2), NULL, &server));
	SAYS("107");
	GIVES(-EINVAL, shmbell_server_start(own_address(), CONFIG(0, 2), NULL, NULL));
}

static void join_as_nobody(int result)
{
	SYS(chdir(scratch_path(".")));
	become(NOBODY, NOBODY, NOBODY);
	GIVES(result, try_join(text("ivshmem:%s.sock", region_name), CONFIG(0, 2)));
}

CASE(the_mode_and_group_say_who_may_connect, 0)
{
	struct shmbell_server *server;

	REQUIRE(!geteuid(), "needs root, to become another user");
	SYS(chmod(scratch_path("."), 0711));
	umask(0);
	server = serve(CONFIG(0, 2), NULL);
	reap(start(join_as_nobody, -EACCES));
	shmbell_server_stop(server);

	umask(0077);
	server = serve(CONFIG(0, 2, .flags = SHMBELL_SET_GID, .mode = 0660, .gid = NOBODY), NULL);
	reap(start(join_as_nobody, 0));
	shmbell_server_stop(server);
}

static void join_with_few_descriptors(int unused)
{
	int before = count_descriptors();

	SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
	GIVES(-EMFILE, TRY_MEMBER(0, 2));
	SAYS("clients");
	CHECK_EQ(count_descriptors(), before);
}

CASE(a_member_without_descriptors_is_told_why, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 100));

	reap(start(join_with_few_descriptors, 0));
	shmbell_server_stop(server);
}

static int join_and_leave(struct shmbell_group *unused, int64_t timeout)
{
	return TRY_MEMBER(0, 2, .timeout_ns = timeout);
}

static void relay(int from, int to)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	int64_t number;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &number, sizeof(number) },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};

	CHECK_EQ(recvmsg(from, &message, 0), sizeof(number));
	CHECK_EQ(sendmsg(to, &message, 0), sizeof(number));
}

/* The case relays the server's greeting, and so would get whatever the member sent. */
CASE(a_member_sends_nothing, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.clients = 1));
	int upstream = own_socket(connect), listener, member;
	struct background job;
	char byte;

	SYS(unlink(own_path()));
	listener = own_socket(bind);
	SYS(listen(listener, 1));
	background(&job, join_and_leave, NULL);
	member = SYS(accept(listener, NULL, NULL));
	for (int i = 0; i < 4; i++)
		relay(upstream, member);
	FINISHES(0, &job);
	CHECK_EQ(read(member, &byte, 1), 0);
	shmbell_server_stop(server);
}

CASE(another_programs_socket_is_refused, 0)
{
	static const struct {
		int64_t numbers[3];
		size_t bytes;
		int result;
	} greetings[] = {
		{ { 0 }, 0, -ECONNRESET },
		{ { 0 }, 3, -EPROTO },
		{ { 1 }, 8, -EPROTO },
		{ { 0, 65536 }, 16, -EPROTO },
		{ { 0, 65535 }, 16, -ECONNRESET },
		{ { 0, -1 }, 16, -EPROTO },
		{ { 0, 0, -1 }, 24, -EPROTO },
	};
	int listener = own_socket(bind);
	struct background job;

	SYS(listen(listener, 1));
	own_address();
	for (size_t i = 0; i < ARRAY_SIZE(greetings); i++) {
		int connection;

		background(&job, join_and_leave, NULL);
		connection = SYS(accept(listener, NULL, NULL));
		SYS(write(connection, greetings[i].numbers, greetings[i].bytes));
		SYS(close(connection));
		FINISHES(greetings[i].result, &job);
	}
	GIVES(-ETIMEDOUT, join_and_leave(NULL, BRIEF));
	SAYS("pid %d", getpid());
}
