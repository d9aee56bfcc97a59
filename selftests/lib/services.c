// SPDX-License-Identifier: MIT
/* The background thread alone, with services of this program's. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "suite.h"

#undef ARRAY_SIZE
#undef KIB
#undef MIB
#include "base/fork.h"
#include "loop/service.h"

#define THREAD "shmbell-work"

struct probe {
	struct service service;
	int fd;
	_Atomic int runs;
	_Atomic uint32_t events;
	_Atomic int64_t ran_at;
	_Atomic bool held; /* a run does not return while this is set */
};

static void serve(struct service *service, uint32_t events)
{
	struct probe *probe = container_of(service, struct probe, service);

	probe->events = events;
	probe->ran_at = now();
	probe->runs++;
	EVENTUALLY(!probe->held);
}

static void begin(struct probe *probe, uint32_t events)
{
	*probe = (struct probe){};
	OK(service_start(&probe->service, serve));
	probe->fd = SYS(private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
	OK(service_watch(&probe->service, probe->fd, events));
}

static void end(struct probe *probe)
{
	service_stop(&probe->service);
	CHECK(!service_started(&probe->service));
	private_close(&probe->fd);
}

static void run_once_more(struct probe *probe)
{
	int runs = probe->runs;

	service_schedule(&probe->service, now() + MS);
	EVENTUALLY(probe->runs > runs);
}

static void check_resting(pid_t thread)
{
	long before;

	until_asleep(thread);
	before = switches(thread);
	nap(100 * MS);
	CHECK_EQ(switches(thread), before);
}

CASE(one_thread_serves_all_and_goes_with_the_last, 0)
{
	int descriptors = count_descriptors();
	struct probe a, b;
	pid_t thread;

	begin(&a, EPOLLIN);
	thread = thread_named(THREAD);
	begin(&b, EPOLLIN);
	CHECK_EQ(count_descriptors(), descriptors + 4);
	run_once_more(&a);
	end(&a);
	run_once_more(&b);
	CHECK_EQ(thread_named(THREAD), thread);
	check_resting(thread);
	end(&b);
	end(&b);
	CHECK_EQ(count_descriptors(), descriptors);
	EVENTUALLY(!thread_named(THREAD));
}

CASE(a_service_runs_once_at_its_earliest_time, 0)
{
	int64_t least = SECOND, when;
	struct probe probe;

	begin(&probe, EPOLLIN);
	for (int runs = 0; runs < 200; runs++) {
		service_schedule(&probe.service, now() + PATIENCE);
		when = now() + 100 * US;
		service_schedule(&probe.service, when);
		EVENTUALLY(probe.runs > runs);
		CHECK_EQ(probe.events, 0);
		CHECK_GE(probe.ran_at, when);
		least = probe.ran_at - when < least ? probe.ran_at - when : least;
	}
	CHECK(SANITIZED || least < 800 * US);
	check_resting(thread_named(THREAD));
	CHECK_EQ(probe.runs, 200);
	end(&probe);
}

CASE(a_level_is_reported_while_it_lasts_and_an_edge_once, 0)
{
	struct probe level, edge;

	begin(&level, EPOLLIN);
	begin(&edge, EPOLLIN | EPOLLET);
	private_signal(level.fd);
	private_signal(edge.fd);
	EVENTUALLY(level.runs > 10 && edge.runs);
	CHECK_EQ(level.events, EPOLLIN);
	OK(service_watch(&level.service, -1, 0));
	OK(service_watch(&edge.service, edge.fd, EPOLLIN | EPOLLET));
	check_resting(thread_named(THREAD));
	CHECK_EQ(edge.runs, 1);
	private_signal(edge.fd);
	EVENTUALLY(edge.runs == 2);
	end(&level);
	end(&edge);
}

/* The first two are reported together, and the second is replaced while the first runs. */
CASE(a_stopped_service_gets_no_event_that_was_reported_before, 0)
{
	struct probe first, second, gate;

	begin(&first, EPOLLIN | EPOLLET);
	begin(&second, EPOLLIN);
	begin(&gate, EPOLLIN);
	gate.held = first.held = true;
	run_once_more(&gate);
	private_signal(first.fd);
	private_signal(second.fd);
	gate.held = false;
	EVENTUALLY(first.runs);
	end(&second);
	begin(&second, EPOLLIN);
	first.held = false;
	run_once_more(&gate);
	CHECK_EQ(second.runs, 0);
	end(&first);
	end(&second);
	end(&gate);
}

static void *stop_probe(void *probe)
{
	end(probe);
	reach(1);
	return NULL;
}

CASE(a_stop_waits_for_the_run_and_allows_no_other, 0)
{
	struct probe probe;
	pthread_t thread;

	begin(&probe, EPOLLIN);
	probe.held = true;
	run_once_more(&probe);
	CHECK_EQ(pthread_create(&thread, NULL, stop_probe, &probe), 0);
	nap(BRIEF);
	CHECK_EQ(board->step, 0);
	probe.held = false;
	CHECK_EQ(pthread_join(thread, NULL), 0);
	service_schedule(&probe.service, 0);
	nap(BRIEF);
	CHECK_EQ(probe.runs, 1);
}

static struct probe parents;

static void serve_in_child(int unused)
{
	struct probe probe;

	service_schedule(&parents.service, 0);
	service_stop(&parents.service);
	begin(&probe, EPOLLIN);
	run_once_more(&probe);
	end(&probe);
}

CASE(a_forked_child_has_a_thread_of_its_own, 0)
{
	REQUIRE(!SANITIZED, "TSan allows no new thread after a fork with threads");
	begin(&parents, EPOLLIN);
	parents.held = true;
	run_once_more(&parents);
	reap(start(serve_in_child, 0));
	parents.held = false;
	private_signal(parents.fd);
	EVENTUALLY(parents.runs > 1);
	end(&parents);
}

CASE(a_watched_file_that_the_program_closed_causes_no_spin, 0)
{
	struct probe probe;
	int copy;

	REQUIRE(!SANITIZED, "TSan rightly reports the next file that gets a closed number");
	begin(&probe, EPOLLIN);
	copy = SYS(dup(probe.fd));
	SYS(close(probe.fd));
	SYS(eventfd_write(copy, 1));
	EVENTUALLY(probe.runs);
	check_resting(thread_named(THREAD));
	end(&probe);
}

static void lose_descriptors(int woken)
{
	struct numbers before, all;
	struct probe old, new;
	pid_t thread;
	int ends[2];
	char bytes[16];

	SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	SYS(write(ends[1], "x", 1));
	list_descriptors(&before);
	begin(&old, EPOLLIN);
	thread = thread_named(THREAD);
	until_asleep(thread);
	list_descriptors(&all);
	for (int i = 0; i < all.count; i++)
		if (!listed(&before, all.at[i]))
			SYS(syscall(SYS_dup3, ends[0], all.at[i], 0));
	if (woken) {
		board->value[0] = 1;
		EVENTUALLY(!board->value[0]);
		check_resting(thread);
		run_once_more(&old);
	}
	CHECK_EQ(service_watch(&old.service, old.fd, EPOLLOUT), -EBADF);
	begin(&new, EPOLLIN | EPOLLET);
	end(&old);
	private_signal(new.fd);
	EVENTUALLY(new.runs);
	end(&new);
	EVENTUALLY(!thread_named(THREAD));
	CHECK_EQ(count_descriptors(), all.count);
	CHECK(read(ends[1], bytes, sizeof(bytes)) < 0 && errno == EAGAIN);
	CHECK_EQ(read(ends[0], bytes, sizeof(bytes)), 1);
}

CASE(closed_descriptors_keep_no_service_from_stopping_or_starting, 0)
{
	pid_t pid;

	REQUIRE(!SANITIZED, "sanitizers mishandle the stack of a cancelled thread");
	reap(start(lose_descriptors, false));
	pid = start(lose_descriptors, true);
	/* Being stopped and continued makes the thread look at its descriptors again. */
	EVENTUALLY(board->value[0]);
	stop_rank(pid);
	continue_rank(pid);
	board->value[0] = 0;
	reap(pid);
}
