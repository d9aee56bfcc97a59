// SPDX-License-Identifier: MIT
/* The promise of no wake-ups when idle, and no system calls when busy. */
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <shmbell/access.h>
#include <shmbell/atomic.h>
#include <shmbell/eventfd.h>

#include "requests.h"

/* A sanitizer's thread wakes by itself, and has the process's name; the library's have their own. */
static long wake_ups(const pid_t *pids, int count)
{
	struct numbers threads;
	char name[32];
	long sum = 0;

	for (int i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "%s", thread_field(pids[i], "Name"));
		list_threads(pids[i], &threads);
		for (int j = 0; j < threads.count; j++) {
			if (SANITIZED && threads.at[j] != pids[i] &&
			    !strcmp(name, thread_field(threads.at[j], "Name")))
				continue;
			until_asleep(threads.at[j]);
			sum += switches(threads.at[j]);
		}
	}
	return sum;
}

static void wait_in_a_region_of_ones_own(int index)
{
	const char *at = text("%s-%d", address, index);
	struct shmbell_group *g = JOIN_AT(at, 0, 3), *other = JOIN_AT(at, 1, 3);

	counter_add(&board->step);
	if (waiting_calls[index].name) {
		waiting_calls[index].call(g, SHMBELL_FOREVER);
	} else {
		OK(shmbell_eventfd_in(other, SYS(eventfd(0, 0)), 0, 1));
		OK(shmbell_eventfd_out(g, SYS(eventfd(0, 0)), 2));
		settle(g);
		readable(shmbell_fd(g), 4 * PATIENCE);
	}
	FAIL("wait %d ended", index);
}

static void outlive_a_peer(struct shmbell_group *g)
{
	GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));
	counter_add(&board->step);
	wait_nothing(g, SHMBELL_FOREVER);
}

/* A first look may catch the tail of the start. */
static void check_quiet(const pid_t *pids, int count)
{
	for (int look = 0;; look++) {
		long before = wake_ups(pids, count);

		nap(1100 * MS);
		if (wake_ups(pids, count) == before)
			return;
		CHECK_LE(look, 1);
	}
}

CASE(an_idle_group_causes_no_wake_ups, ALL_CALLS | POLL | EVENTFD | DEATHS | NAMES)
{
	pid_t pids[16];
	int count = 0;

	do
		pids[count] = start(wait_in_a_region_of_ones_own, count);
	while (waiting_calls[count++].name);
	pids[count++] = SPAWN(outlive_a_peer, 0, 2);
	visit(1, 2, 0, DIES);
	await(count);
	check_quiet(pids, count);
}

static void work_then_idle(struct shmbell_group *g)
{
	workout(g);
	counter_add(&board->step);
	idle(g);
}

CASE(nor_do_ranks_that_have_worked_and_now_make_no_call, COLLECTIVES)
{
	pid_t pids[3];

	start_all_ranks(work_then_idle, CONFIG(0, 3), pids);
	await(3);
	check_quiet(pids, 3);
}

/* Nobody sends what is posted, or receives what is started. */
static void work_then_leave_requests_pending(struct shmbell_group *g)
{
	static struct transfer pending_ones[2];

	workout(g);
	pending_ones[0] = post(g, SHMBELL_ANY_RANK, 1, 8);
	pending_ones[1] = start_send(g, !shmbell_rank(g), 2, LARGE);
	CHECK(pending(&pending_ones[0]) && pending(&pending_ones[1]));
	counter_add(&board->step);
	idle(g);
}

CASE(nor_do_those_whose_requests_stand_still, MESSAGES | COLLECTIVES)
{
	pid_t pids[2];

	REQUIRE(!scheme_is("hccl:"), "libhccd.so has to be polled while a request is pending");
	start_all_ranks(work_then_leave_requests_pending, CONFIG(0, 2, .store_bytes = 4 * MIB),
			pids);
	await(2);
	check_quiet(pids, 2);
}

/* Another rank's step into a barrier may be an event. */
static int poll_armed(struct shmbell_group *g, int64_t timeout)
{
	do
		settle(g);
	while (readable(shmbell_fd(g), timeout));
	return 0;
}

/* Each rank waits in its own way, for what never comes. */
static void work_then_wait(struct shmbell_group *g)
{
	call_fn *const calls[] = { shmbell_barrier, wait_nothing, poll_armed };
	int me = shmbell_rank(g);

	workout(g);
	counter_add(&board->step);
	if (me == ARRAY_SIZE(calls))
		recv_nothing(g, SHMBELL_ANY_RANK, 4 * PATIENCE);
	else
		calls[me](g, 4 * PATIENCE);
	FAIL("rank %d's wait ended", me);
}

CASE(nor_do_those_that_wait_in_one_group, ALL_CALLS | POLL)
{
	pid_t pids[4];

	start_all_ranks(work_then_wait, CONFIG(0, 4), pids);
	await(4);
	check_quiet(pids, 4);
}

static void use_the_data_path(struct shmbell_group *a, struct shmbell_group *b)
{
	static const size_t sizes[] = { 0, 8, 200, KIB, 4 * KIB };
	static char buffer[4 * KIB];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		OK(shmbell_send(a, 1, 1, buffer, sizes[i], PATIENCE));
		OK(shmbell_recv(b, i % 2 ? 0 : SHMBELL_ANY_RANK, 1, buffer, sizeof(buffer), NULL,
				PATIENCE));
	}
	OK(shmbell_ring(a, 1, 1));
	OK(shmbell_ring(a, SHMBELL_ALL_RANKS, 2));
	CHECK_EQ(bells_rung(b), 3);
	OK(shmbell_put(a, 1, 0, &(uint64_t){ 1 }, 8, 0));
	OK(shmbell_fetch_add(a, 1, 0, 1, NULL, 0));
	OK(shmbell_put_signal(a, 1, 8, "x", 1, 0, 1, SHMBELL_SIGNAL_ADD, 0));
	OK(shmbell_wait_until(b, 0, 0, SHMBELL_CMP_EQ, 3, NULL, PATIENCE));
	GIVES(-EAGAIN, wait_nothing(b, 0));
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
	CHECK_EQ(shmbell_progress(b), 0);
	GIVES(-EAGAIN, shmbell_barrier(a, 0));
	OK(shmbell_barrier(b, PATIENCE));
	OK(shmbell_barrier(a, PATIENCE));
}

static void work_without_the_kernel(int flags)
{
	struct shmbell_group *a = JOIN(0, 2, .flags = flags, .memory_bytes = 16);
	struct shmbell_group *b = JOIN(1, 2, .flags = flags, .memory_bytes = 16);

	/* Having slept, or been armed, earlier must not count. */
	GIVES(-ETIMEDOUT, wait_nothing(b, BRIEF));
	settle(b);
	use_the_data_path(a, b);
	forbid_system_calls();
	for (int round = 0; round < 1000; round++)
		use_the_data_path(a, b);
	syscall(SYS_exit_group, 0);
}

CASE(the_data_path_makes_no_system_call_while_the_receiver_is_awake, ALL_CALLS | POLL | MEMORY)
{
	prepare_group(CONFIG(0, 2, .memory_bytes = 16));
	reap(start(work_without_the_kernel, 0));
	prepare_group(CONFIG(0, 2, .memory_bytes = 16));
	reap(start(work_without_the_kernel, SHMBELL_ONE_THREAD));
	if (board->value[0])
		FAIL("it made system call %d", (int)board->value[0] - 1);
}
