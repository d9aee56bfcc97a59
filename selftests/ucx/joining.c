// SPDX-License-Identifier: MIT
/* Addresses, the order of starting, job keys, and what UCX is kept from doing to the process. */
#include <dlfcn.h>
#include <limits.h>
#include <netinet/in.h>

#include "support/frame.h"

static void talk(struct shmbell_group *a, struct shmbell_group *b)
{
	OK(put(a, shmbell_rank(b), 1, 100 * KIB));
	OK(take(b, shmbell_rank(a), 1, 100 * KIB));
}

static void works_at(const char *host)
{
	const char *at = text("ucx:%s:%d", host, case_port());
	struct shmbell_group *a = JOIN_AT(at, 0, 2), *b = JOIN_AT(at, 1, 2);

	talk(a, b);
	leave(a);
	leave(b);
}

CASE(the_host_may_be_a_name_and_the_port_is_free_again_at_once, 0)
{
	works_at("localhost");
	works_at("127.0.0.1");
}

CASE(the_host_may_be_ipv6, 0)
{
	struct sockaddr_in6 loopback = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	int fd = socket(AF_INET6, SOCK_STREAM, 0);

	REQUIRE(fd >= 0 && !bind(fd, (void *)&loopback, sizeof(loopback)), "there is no ::1");
	works_at("[::1]");
	works_at("::1");
}

CASE(bad_addresses_are_refused_with_the_reason, 0)
{
	static const char *const bad[][2] = {
		{ "ucx:", "HOST:PORT" },	  { "ucx:node", "HOST:PORT" },
		{ "ucx::7000", "HOST:PORT" },	  { "ucx:node:", "port" },
		{ "ucx:node:0", "port" },	  { "ucx:node:65536", "port" },
		{ "ucx:node:http", "port" },	  { "ucx:[::1]", "port" },
		{ "ucx:[]:7000", "IPv6" },	  { "ucx:[node]:7000", "IPv6" },
		{ "ucx:a:b:7000", "IPv6" },	  { "ucx:[::1:7000", "IPv6" },
		{ "ucx:two words:7000", "name" }, { "ucx:\033[0m:7000", "name" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		GIVES(-EINVAL, shmbell_resolve(bad[i][0], NULL, 0));
		SAYS("%s", bad[i][1]);
	}
	OK(shmbell_resolve("ucx:node-7.example:65535", NULL, 0));
	OK(shmbell_resolve("ucx:[fe80::1%lo]:1", NULL, 0));
}

static void join_early(int rank)
{
	struct shmbell_group *g;

	counter_add(&board->step);
	g = JOIN(rank, 4, .timeout_ns = PATIENCE);
	workout(g);
	leave(g);
}

CASE(rank_zero_may_start_last, 0)
{
	pid_t early[] = { start(join_early, 3), start(join_early, 1), start(join_early, 2) };

	await(3);
	nap(10 * BRIEF);
	workout(JOIN(0, 4));
	for (size_t i = 0; i < ARRAY_SIZE(early); i++)
		reap(early[i]);
}

CASE(without_rank_zero_a_join_times_out_and_says_so, 0)
{
	struct shmbell_group *g;
	int64_t began = now();
	pid_t leader;

	GIVES(-ETIMEDOUT, shmbell_join(address, CONFIG(1, 2, .timeout_ns = 10 * BRIEF), &g));
	SAYS("waiting for rank 0");
	CHECK_GE(now() - began, 10 * BRIEF);

	leader = SPAWN(idle, 0, 2);
	stop_rank(leader);
	GIVES(-ETIMEDOUT, TRY_JOIN(1, 2, .timeout_ns = 10 * BRIEF));
	SAYS("waiting for rank 0");
	continue_rank(leader);
	CHECK_EQ(info_of(JOIN(1, 2), 1).generation, 1);
}

CASE(a_port_that_another_program_has_is_named, 0)
{
	listen_as_rank_zero();
	GIVES(-EBUSY, TRY_JOIN(0, 2));
	SAYS("port %d is in use", case_port());
}

static void join_with_key(int which)
{
	static const char *const keys[] = { "job 2", "job 1 ", "job" };

	SYS(setenv("SHMBELL_JOB_KEY", keys[which], 1));
	GIVES(-EACCES, TRY_JOIN(2, 3));
	SAYS("SHMBELL_JOB_KEY");
	/* It learns nothing else of the group. */
	GIVES(-EACCES, TRY_JOIN(1, 7));
	GIVES(-EACCES, TRY_JOIN(0, 0, .flags = SHMBELL_ATTACH));
}

CASE(a_rank_of_another_job_is_refused_and_disturbs_nobody, 0)
{
	struct shmbell_group *a, *b;

	SYS(setenv("SHMBELL_JOB_KEY", "job 1", 1));
	a = JOIN(0, 3);
	b = JOIN(1, 3);
	settle(a);
	settle(b);
	for (int which = 0; which < 3; which++)
		reap(start(join_with_key, which));
	CHECK(!readable(shmbell_fd(a), BRIEF) && !readable(shmbell_fd(b), 0));
	CHECK_EQ(info_of(JOIN(2, 3), 2).generation, 1);
	talk(a, b);
}

CASE(any_held_rank_keeps_another_job_out_and_none_a_joiner_without_a_key, 0)
{
	struct shmbell_group *keyed;

	JOIN(0, 3);
	SYS(setenv("SHMBELL_JOB_KEY", "job 1", 1));
	keyed = JOIN(1, 3);
	SYS(unsetenv("SHMBELL_JOB_KEY"));
	OK(TRY_JOIN(2, 3));
	SYS(setenv("SHMBELL_JOB_KEY", "job 2", 1));
	GIVES(-EACCES, TRY_JOIN(2, 3));
	leave(keyed);
	OK(TRY_JOIN(2, 3));
}

CASE(sizes_come_from_rank_zero, 0)
{
	size_t bytes;

	GIVES(-ENOENT, TRY_JOIN(1, 0, .flags = SHMBELL_ATTACH));
	JOIN(0, 3, .flags = SHMBELL_EXCLUSIVE, .memory_bytes = 7001);
	GIVES(-EEXIST, TRY_JOIN(0, 3, .flags = SHMBELL_EXCLUSIVE, .memory_bytes = 7001));
	GIVES(-EEXIST, TRY_JOIN(1, 3, .flags = SHMBELL_EXCLUSIVE, .memory_bytes = 7001));
	GIVES(-EINVAL, TRY_JOIN(1, 3, .memory_bytes = 7003));
	SAYS("memory_bytes 7001");
	SAYS("7003");
	GIVES(-EINVAL, TRY_JOIN(3, 0, .flags = SHMBELL_ATTACH));
	CHECK(shmbell_memory(JOIN(2, 0, .flags = SHMBELL_ATTACH), 2, &bytes));
	CHECK_EQ(bytes, 7001);
	CHECK_EQ(shmbell_rank(JOIN(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH)), 1);
	GIVES(-EUSERS, TRY_JOIN(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH));
}

CASE(memory_that_cannot_be_had_fails_the_join, 0)
{
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .memory_bytes = 1ULL << 50));
	SAYS("limit");
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .memory_bytes = UINT64_MAX));
	OK(TRY_JOIN(0, 2));
}

static void join_without_ucx(int unused)
{
	void *library = dlopen("libm.so.6", RTLD_LAZY);
	char folder[PATH_MAX];

	/* UCX lies beside the C library, which is loaded already. */
	CHECK(library && !dlinfo(library, RTLD_DI_ORIGIN, folder));
	mount_empty(folder);
	SYS(unsetenv("SHMBELL_VENDOR_PATH"));
	GIVES(-ENOENT, TRY_JOIN(0, 1));
	SAYS("UCX is not installed");
	SAYS("libucp.so.0");
	workout(JOIN_AT(text("memfd:%s", region_name), 0, 1));
}

CASE(without_ucx_a_join_says_so_and_the_rest_works, 0)
{
	REQUIRE(can_unshare(CLONE_NEWNS), "cannot make a mount namespace");
	REQUIRE(!SANITIZED, "a sanitizer needs the hidden folder");
	reap(start(join_without_ucx, 0));
}

static void join_with_bad_settings(int unused)
{
	SYS(setenv("UCX_TLS", "no_such_transport", 1));
	GIVES(-EIO, TRY_JOIN(0, 1));
	SAYS("UCX cannot");
}

static void join_over_shared_memory(int unused)
{
	SYS(setenv("UCX_TLS", "posix", 1));
	SYS(setenv("SHMBELL_MACHINE_RANKS", "1", 1));
	GIVES(-EHOSTUNREACH, TRY_JOIN(1, 2));
	SAYS("rank 0");
}

CASE(settings_that_cannot_work_fail_the_join, 0)
{
	struct shmbell_group *g;

	reap(start(join_with_bad_settings, 0));
	SYS(setenv("UCX_TLS", "tcp", 1));
	g = JOIN(0, 2);
	reap(start(join_over_shared_memory, 0));
	until_state(g, 1, SHMBELL_PEER_LEFT);
	talk(g, JOIN(1, 2));
}

static void on_signal(int number)
{
}

CASE(ucx_keeps_no_signal_and_its_threads_take_none, 0)
{
	struct sigaction before[NSIG] = {}, after = {};
	stack_t stack_before, stack;
	struct numbers old, threads;

	CHECK(signal(SIGHUP, on_signal) != SIG_ERR);
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &before[number]);
	SYS(sigaltstack(NULL, &stack_before));
	list_threads(getpid(), &old);
	JOIN(0, 2);
	JOIN(1, 2);
	for (int number = 1; number < NSIG; number++)
		if (!sigaction(number, NULL, &after))
			CHECK(after.sa_handler == before[number].sa_handler);
	SYS(sigaltstack(NULL, &stack));
	CHECK(stack.ss_flags == stack_before.ss_flags);

	list_threads(getpid(), &threads);
	CHECK_GE(threads.count, old.count + 2);
	for (int i = 0; i < threads.count; i++)
		if (!listed(&old, threads.at[i]))
			CHECK(strtoull(thread_field(threads.at[i], "SigBlk"), NULL, 16) &
			      1U << (SIGTERM - 1));
}

/* UCX complains of the device, and of the peer that dies. */
static void give_ucx_reason_to_complain(int verbose)
{
	int output = SYS(memfd_create("output", 0));
	struct shmbell_group *g;

	SYS(setenv("UCX_NET_DEVICES", "lo,no_such_device", 1));
	if (verbose)
		SYS(setenv("UCX_LOG_LEVEL", "warn", 1));
	SYS(dup2(output, STDOUT_FILENO));
	SYS(dup2(output, STDERR_FILENO));
	g = JOIN(0, 2);
	reach(1);
	GIVES(-ECONNRESET, put(g, 1, 1, 65 * MIB));
	leave(g);
	fflush(NULL);
	board->value[verbose] = lseek(output, 0, SEEK_CUR);
}

CASE(ucx_prints_only_if_the_user_asks_for_that, 0)
{
	for (int verbose = 0; verbose < 2; verbose++) {
		pid_t pid;

		reach(0);
		pid = start(give_ucx_reason_to_complain, verbose);
		await(1);
		visit(1, 2, 0, DIES);
		reap(pid);
	}
	CHECK_EQ(board->value[0], 0);
	CHECK_GE(board->value[1], 1);
}

static int join_in_a_child(int rank)
{
	pid_t child = SYS(fork());
	int status;

	if (!child)
		_exit(-TRY_JOIN(rank, 2));
	SYS(waitpid(child, &status, 0));
	CHECK(WIFEXITED(status));
	return -WEXITSTATUS(status);
}

CASE(a_members_child_cannot_join_but_a_former_members_can, 0)
{
	struct shmbell_group *g;

	REQUIRE(!SANITIZED, "sanitizers cannot start threads after a fork with threads running");
	SPAWN(idle, 0, 2);
	g = JOIN(1, 2);
	CHECK_EQ(join_in_a_child(1), -EOPNOTSUPP);
	leave(g);
	CHECK_EQ(join_in_a_child(1), 0);
}
