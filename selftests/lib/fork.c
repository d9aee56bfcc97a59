// SPDX-License-Identifier: MIT
/* A rank belongs to the process that joined. */
#include <shmbell/eventfd.h>

#include "suite.h"

static void in_a_child(rank_fn *body, struct shmbell_group *g)
{
	pid_t child = SYS(fork());
	int status;

	if (!child) {
		body(g);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
}

static void try_every_call(struct shmbell_group *g)
{
	size_t bytes = 1;

	for (const struct waiting_call *each = waiting_calls; each->name; each++) {
		GIVES(-ECHILD, each->call(g, 0));
		GIVES(-ECHILD, each->call(g, PATIENCE));
	}
	GIVES(-ECHILD, put(g, 1, 1, 8));
	GIVES(-ECHILD, shmbell_ring(g, 1, 1));
	GIVES(-ECHILD, shmbell_fd(g));
	GIVES(-ECHILD, shmbell_arm(g));
	GIVES(-ECHILD, shmbell_progress(g));
	GIVES(-ECHILD, shmbell_peer_inspect(g, 1, NULL));
	GIVES(-ECHILD, shmbell_eventfd_out(g, -1, 1));
	GIVES(-ECHILD, shmbell_eventfd_in(g, 0, 1, 1));
	CHECK(!shmbell_memory(g, 0, &bytes) && !bytes);
	shmbell_interrupt(g);
	shmbell_leave(g);
}

static void is_undisturbed(struct shmbell_group *a, struct shmbell_group *b)
{
	GIVES(-ETIMEDOUT, recv_nothing(b, 0, BRIEF));
	GIVES(-EAGAIN, wait_nothing(b, 0));
	CHECK_EQ(info_of(b, 0).state, SHMBELL_PEER_HELD);
	OK(put(a, 1, 1, 8));
	OK(take_next(b, 0, 1, 8));
	GIVES(-EBUSY, TRY_JOIN(0, 0, .flags = SHMBELL_ATTACH));
}

CASE(a_childs_calls_fail_and_its_leave_changes_nothing, ALL_CALLS)
{
	struct shmbell_group *a = JOIN(0, 2, .memory_bytes = 1), *b = JOIN(1, 2, .memory_bytes = 1);
	struct background job;

	OK(put(b, 0, 1, 8));
	block(&job, wait_nothing, a);
	in_a_child(try_every_call, a);
	is_undisturbed(a, b);
	OK(take_next(a, 1, 1, 8));
	OK(shmbell_ring(b, 0, 1));
	FINISHES(0, &job);
}

static void exec_true(struct shmbell_group *g)
{
	SYS(execlp("true", "true", NULL));
}

CASE(a_child_that_execs_is_no_death, ALL_CALLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	in_a_child(exec_true, a);
	/* NOLINTNEXTLINE(cert-env33-c): it uses vfork, which runs no fork handlers */
	CHECK_EQ(system("true"), 0);
	is_undisturbed(a, b);
}

static void has_nothing_of_the_region(struct shmbell_group *g)
{
	struct mappings mappings;

	list_region_mappings(&mappings);
	CHECK_EQ(mappings.count, 0);
	CHECK_EQ(count_descriptors(), board->value[0]);
}

CASE(a_child_inherits_no_mapping_and_no_descriptor, POLL | FORK)
{
	struct shmbell_group *g;

	board->value[0] = count_descriptors();
	g = JOIN(0, 3, .memory_bytes = 1);
	SPAWN(idle, 1, 3, .memory_bytes = 1);
	CHECK_GE(shmbell_fd(g), 0);
	in_a_child(has_nothing_of_the_region, g);
}

static void reuse_descriptors_then_leave(struct shmbell_group *g)
{
	int before;

	for (int i = 0; i < 30; i++)
		SYS(dup(STDOUT_FILENO));
	before = count_descriptors();
	shmbell_leave(g);
	CHECK_EQ(count_descriptors(), before);
}

CASE(a_childs_leave_closes_none_of_its_own_descriptors, 0)
{
	in_a_child(reuse_descriptors_then_leave, JOIN(0, 2));
}

CASE(descriptors_are_close_on_exec, POLL | FORK)
{
	struct numbers before, after;
	struct shmbell_group *g;

	SPAWN(idle, 1, 3);
	list_descriptors(&before);
	g = JOIN(0, 3);
	SPAWN(idle, 2, 3);
	CHECK_GE(shmbell_fd(g), 0);
	list_descriptors(&after);
	CHECK_GE(after.count, before.count + 1);
	for (int i = 0; i < after.count; i++)
		if (!listed(&before, after.at[i]))
			CHECK(fcntl(after.at[i], F_GETFD) & FD_CLOEXEC);
}

static void join_anew(struct shmbell_group *inherited)
{
	struct shmbell_group *g = JOIN(1, 2);

	GIVES(-EBUSY, TRY_JOIN(0, 2));
	shmbell_leave(inherited);
	OK(put(g, 0, 1, 8));
}

CASE(a_child_can_join_as_a_rank_of_its_own, MESSAGES | DEATHS | FORK)
{
	struct shmbell_group *g;

	REQUIRE(!SANITIZED, "sanitizers cannot start threads after a fork with threads running");
	g = JOIN(0, 2);
	in_a_child(join_anew, g);
	OK(take(g, 1, 1, 8));
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
}
