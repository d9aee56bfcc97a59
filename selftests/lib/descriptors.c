// SPDX-License-Identifier: MIT
/* Programs that run without standard descriptors, or that close the library's. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <shmbell/attach.h>
#include <shmbell/eventfd.h>
#include <shmbell/telemetry.h>

#include "observing.h"
#include "support/collector.h"

#define STANDARD 3

static int saved[STANDARD];

static void close_standard(void)
{
	for (int fd = 0; fd < STANDARD; fd++)
		saved[fd] = SYS(fcntl(fd, F_DUPFD_CLOEXEC, STANDARD));
	SYS(close_range(0, STANDARD - 1, 0));
}

/* A thread of the library may hold the number for a moment, with a file that takes no writes. */
static void check_still_closed(void)
{
	int64_t deadline = now() + PATIENCE;

	for (int fd = 0; fd < STANDARD; fd++) {
		bool written = write(fd, "a log line\n", 11) >= 0 || errno != EBADF;
		char file[128] = "";

		/* UCX may accept a connection at any time, so there the placeholders last. */
		if (!written && scheme_is("ucx:") && (fcntl(fd, F_GETFL) & O_PATH))
			continue;
		while (!written && fcntl(fd, F_GETFD) >= 0 && now() < deadline)
			nap(MS);
		if (!written && now() < deadline)
			continue;
		SYS(readlink(text("/proc/self/fd/%d", fd), file, sizeof(file) - 1));
		dup2(saved[STDOUT_FILENO], STDOUT_FILENO);
		FAIL("descriptor %d is %s", fd, file);
	}
}

static void work_without_standard(int rank)
{
	struct shmbell_group *g;

	scheme_place_rank(rank);
	close_standard();
	OK(shmbell_join(address, CONFIG(rank, 3, .memory_bytes = has(MEMORY) ? MIB : 0), &g));
	for (int round = 0; round < 2; round++) {
		workout(g);
		check_still_closed();
	}
	OK(shmbell_barrier(g, PATIENCE));
	shmbell_leave(g);
	check_still_closed();
}

CASE(a_group_takes_no_standard_descriptor, COLLECTIVES)
{
	pid_t pids[3];

	prepare_group(CONFIG(0, 3, .memory_bytes = has(MEMORY) ? MIB : 0));
	for (int rank = 0; rank < 3; rank++)
		pids[rank] = start(work_without_standard, rank);
	for (int rank = 0; rank < 3; rank++)
		reap(pids[rank]);
}

static void count_bells(void *context, uint32_t rung)
{
	counter_add(&board->step);
}

static void attach_without_standard(int unused)
{
	struct shmbell_callbacks callbacks = { sizeof(callbacks), 1, .on_bells = count_bells };
	int trigger = SYS(eventfd(0, EFD_CLOEXEC));
	struct shmbell_group *g;
	struct shmbell_loop *loop;

	close_standard();
	g = JOIN(0, 1);
	OK(shmbell_loop_create(&loop));
	OK(shmbell_loop_attach(loop, g, &callbacks));
	if (has(EVENTFD))
		OK(shmbell_eventfd_in(g, trigger, 0, 2));
	OK(shmbell_loop_start(loop));
	check_still_closed();
	OK(shmbell_ring(g, 0, 1));
	await(1);
	OK(shmbell_loop_destroy(loop));
	leave(g);
}

CASE(nor_does_a_loop_or_a_binding, BELLS | POLL)
{
	prepare_group(CONFIG(0, 1));
	reap(start(attach_without_standard, 0));
}

static void observe_without_standard(int unused)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;
	struct shmbell_group *g;

	close_standard();
	OK(shmbell_monitor_open(&monitor));
	g = JOIN(0, 2);
	EVENTUALLY(!shmbell_monitor_read(monitor, &event));
	check_still_closed();
	shmbell_monitor_close(monitor);
	leave(g);
}

CASE(nor_a_monitor, NAMES)
{
	NEEDS_MONITOR();
	reap(start(observe_without_standard, 0));
}

static void count_without_standard(int unused)
{
	close_standard();
	OK(shmbell_telemetry_start(text("@%s", region_name)));
	EVENTUALLY(shmbell_telemetry_state() == SHMBELL_TELEMETRY_ACTIVE);
	check_still_closed();
}

CASE(nor_telemetry, 0)
{
	pid_t pid;

	collector_listen(text("@%s", region_name));
	pid = start(count_without_standard, 0);
	collector_greet();
	reap(pid);
}

/* What becomes of the library's descriptors. */
enum fate {
	CLOSED,
	SOCKETS, /* the numbers go to a socket of the program's */
	EPOLLS, /* or to an epoll in which that socket is ready */
	FATES
};

static struct numbers before, taken;
static int ends[2], epoll;

/* One byte waits to be read at the first end. */
static void make_own_descriptors(void)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u64 = UINT64_MAX };

	SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	SYS(write(ends[1], "x", 1));
	epoll = SYS(epoll_create1(0));
	SYS(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event));
	list_descriptors(&before);
}

static void until_others_sleep(void)
{
	struct numbers threads;

	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++)
		if (threads.at[i] != gettid())
			EVENTUALLY(!*thread_field(threads.at[i], "State") ||
				   is_asleep(threads.at[i]));
}

/* This races with the library on purpose, so the calls go round TSan. */
static void take_descriptors(enum fate fate)
{
	struct numbers all;

	until_others_sleep();
	list_descriptors(&all);
	for (int i = 0; i < all.count; i++) {
		if (listed(&before, all.at[i]))
			continue;
		if (fate == CLOSED) {
			SYS(syscall(SYS_close, all.at[i]));
		} else {
			SYS(syscall(SYS_dup3, fate == SOCKETS ? ends[0] : epoll, all.at[i], 0));
			taken.at[taken.count++] = all.at[i];
		}
	}
}

static void check_own_descriptors(void)
{
	char bytes[16];

	for (int i = 0; i < taken.count; i++)
		SYS(fcntl(taken.at[i], F_GETFD));
	CHECK(read(ends[1], bytes, sizeof(bytes)) < 0 && errno == EAGAIN);
	CHECK_EQ(read(ends[0], bytes, sizeof(bytes)), 1);
}

/* Being stopped and continued makes each thread look at its descriptors again. */
static void be_stirred(void)
{
	board->value[0] = getpid();
	EVENTUALLY(!board->value[0]);
	until_others_sleep();
}

static void stir(pid_t pid)
{
	EVENTUALLY(board->value[0] == pid);
	stop_rank(pid);
	continue_rank(pid);
	board->value[0] = 0;
}

static void lose_rank(enum fate fate, bool stirred)
{
	struct shmbell_group *g;

	make_own_descriptors();
	g = JOIN(1, 3);
	take_descriptors(fate);
	if (stirred)
		be_stirred();
	shmbell_ring(g, 0, 1);
	while (!stirred && shmbell_arm(g) == -EBUSY)
		;
	GIVES(-EBADF, wait_nothing(g, stirred ? PATIENCE : 0));
	SAYS("closed the rank's descriptors");
	shmbell_interrupt(g);
	GIVES(-EBADF, recv_nothing(g, 0, 0));
	leave(g);
	check_own_descriptors();
}

static void lose_rank_asleep(int fate)
{
	lose_rank(fate, false);
}

static void lose_rank_stirred(int fate)
{
	lose_rank(fate, true);
}

CASE(a_rank_whose_descriptors_were_closed_fails_and_touches_none, ALL_CALLS | POLL | DEATHS)
{
	struct shmbell_group *g;

	REQUIRE(has(MEMORY | DURABLE), "a vendor library does not survive losing its descriptors");
	REQUIRE(!SANITIZED, "sanitizers mishandle the stack of a cancelled thread");
	g = JOIN(0, 3);
	for (int fate = 0; fate < FATES; fate++) {
		pid_t pid = start(lose_rank_stirred, fate);
		struct shmbell_group *successor;

		EVENTUALLY(board->value[0] == pid);
		/* On ivshmem: its thread's poll keeps the connection open until something happens. */
		OK(TRY_JOIN(2, 3));
		until_state(g, 1, SHMBELL_PEER_DIED);
		successor = JOIN(1, 3);
		stir(pid);
		reap(pid);
		CHECK_EQ(info_of(g, 1).state, SHMBELL_PEER_HELD);
		leave(successor);
		reap(start(lose_rank_asleep, fate));
	}
}

/* Asio, Go and Python do this with a descriptor that they do not own. */
CASE(a_copy_of_the_groups_descriptor_works_and_may_be_closed, MESSAGES | POLL)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int copy = SYS(dup(shmbell_fd(a)));

	SYS(close(SYS(dup(shmbell_fd(a)))));
	settle(a);
	OK(put(b, 0, 1, 8));
	EVENTUALLY(readable(copy, 0));
	SYS(close(copy));
	OK(take(a, 1, 1, 8));
	OK(put(a, 1, 2, 8));
	OK(take(b, 0, 2, 8));
}

#define IN_THE_MODULE()                                       \
	REQUIRE(scheme_is("kernel:") || scheme_is("device:"), \
		"only the module has such descriptors")

CASE(a_rank_is_told_that_closing_a_copy_of_its_own_descriptor_ended_it, ALL_CALLS | POLL | DEATHS)
{
	struct shmbell_group *peer, *g;
	struct background job;

	IN_THE_MODULE();
	peer = JOIN(0, 2);
	for (int call = 0; call < 5; call++) {
		g = JOIN(1, 2);
		settle(g);
		if (call == 0)
			block(&job, wait_nothing, g);
		SYS(close(SYS(dup(rank_descriptor()))));
		CHECK(readable(shmbell_fd(g), 0));
		if (call == 0)
			FINISHES(-EBADF, &job);
		GIVES(-EBADF, call <= 1 ? put(g, 0, 1, 8) :
			      call == 2 ? recv_nothing(g, 0, PATIENCE) :
			      call == 3 ? shmbell_barrier(g, PATIENCE) :
					  shmbell_arm(g));
		SAYS("or a copy");
		CHECK_EQ(info_of(peer, 1).state, SHMBELL_PEER_DIED);
		leave(g);
	}
}

static void join_after_closing(int unused)
{
	struct shmbell_group *old, *new;

	make_own_descriptors();
	old = JOIN(1, 3);
	CHECK_GE(shmbell_fd(old), 0);
	take_descriptors(CLOSED);
	new = JOIN(2, 3);
	leave(old);
	OK(put(new, 0, 1, 8));
}

CASE(a_rank_that_joins_after_that_lives, MESSAGES | POLL | DEATHS)
{
	struct shmbell_group *g;

	IN_THE_MODULE();
	g = JOIN(0, 3);
	reap(start(join_after_closing, 0));
	OK(take(g, 2, 1, 8));
}

static void fork_after_closing(int unused)
{
	struct shmbell_loop *loop;
	int status;

	make_own_descriptors();
	OK(shmbell_loop_create(&loop));
	take_descriptors(SOCKETS);
	if (!SYS(fork())) {
		check_own_descriptors();
		_exit(0);
	}
	SYS(wait(&status));
	CHECK_EQ(status, 0);
	OK(shmbell_loop_destroy(loop));
}

CASE(a_forked_child_keeps_what_took_their_numbers, 0)
{
	reap(start(fork_after_closing, 0));
}

static void replace_loop(int unused)
{
	struct shmbell_loop *old, *new;

	make_own_descriptors();
	OK(shmbell_loop_create(&old));
	take_descriptors(CLOSED);
	OK(shmbell_loop_create(&new));
	GIVES(-EBADF, shmbell_loop_progress(old));
	OK(shmbell_loop_destroy(old));
	OK(shmbell_loop_start(new));
	OK(shmbell_loop_stop(new));
	OK(shmbell_loop_destroy(new));
}

CASE(what_is_made_later_is_not_taken_for_them, 0)
{
	reap(start(replace_loop, 0));
}

static void lose_loop(int fate)
{
	struct shmbell_loop *loop;

	make_own_descriptors();
	OK(shmbell_loop_create(&loop));
	OK(shmbell_loop_start(loop));
	take_descriptors(fate);
	GIVES(-EBADF, shmbell_loop_destroy(loop));
	be_stirred();
	EVENTUALLY(shmbell_loop_progress(loop) != -EBUSY);
	GIVES(-EBADF, shmbell_loop_run(loop, PATIENCE));
	OK(shmbell_loop_destroy(loop));
	check_own_descriptors();
}

CASE(a_loop_whose_descriptors_were_closed_ends_and_touches_none, 0)
{
	/* TSan rightly reports the next file that gets a closed number. */
	for (int fate = SANITIZED ? SOCKETS : CLOSED; fate < FATES; fate++) {
		pid_t pid = start(lose_loop, fate);

		stir(pid);
		reap(pid);
	}
}
