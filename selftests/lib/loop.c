// SPDX-License-Identifier: MIT
/* Running a loop, its thread, and its watches. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "loops.h"

static struct shmbell_loop *loop;

struct watched {
	int fd, calls;
	uint32_t events;
	shmbell_watch watch, victim;
};

static void note_events(void *context, uint32_t events)
{
	struct watched *watched = context;

	watched->calls++;
	watched->events = events;
	if (watched->victim)
		OK(shmbell_watch_destroy(loop, watched->victim));
}

static void watch(struct watched *watched, int fd, uint32_t events)
{
	*watched = (struct watched){ .fd = fd };
	OK(shmbell_watch_create(loop, fd, events, note_events, watched, &watched->watch));
}

static int signalled_eventfd(void)
{
	return SYS(eventfd(1, EFD_CLOEXEC));
}

CASE(a_watch_calls_back_while_its_events_last, 0)
{
	struct watched watched;
	int fds[2];
	char byte;

	loop = new_loop();
	SYS(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	watch(&watched, fds[0], POLLIN);
	CHECK(!due(loop, 0));
	SYS(write(fds[1], "", 1));
	GIVES(1, shmbell_loop_progress(loop));
	GIVES(1, shmbell_loop_progress(loop));
	CHECK_EQ(watched.events, POLLIN);
	SYS(read(fds[0], &byte, 1));
	CHECK(!due(loop, 0));

	OK(shmbell_watch_change(loop, watched.watch, POLLIN | POLLOUT));
	RUN_UNTIL(loop, watched.events == POLLOUT);
	OK(shmbell_watch_change(loop, watched.watch, 0));
	CHECK(!due(loop, 0));
	close(fds[1]);
	RUN_UNTIL(loop, watched.events == POLLHUP);
	OK(shmbell_watch_destroy(loop, watched.watch));
	CHECK(!due(loop, 0));
	GIVES(-ENOENT, shmbell_watch_destroy(loop, watched.watch));
	GIVES(-ENOENT, shmbell_watch_change(loop, watched.watch, POLLIN));
	OK(shmbell_loop_destroy(loop));
}

CASE(a_ready_watch_that_a_callback_destroys_does_not_run, 0)
{
	struct watched a, b;

	loop = new_loop();
	watch(&a, signalled_eventfd(), POLLIN);
	watch(&b, signalled_eventfd(), POLLIN);
	a.victim = b.watch;
	b.victim = a.watch;
	GIVES(1, shmbell_loop_progress(loop));
	a.victim = a.watch;
	b.victim = b.watch;
	GIVES(1, shmbell_loop_progress(loop));
	CHECK_EQ(a.calls * b.calls, 0);
	CHECK(!due(loop, 0));
	OK(shmbell_loop_destroy(loop));
}

CASE(many_ready_watches_starve_nothing, 0)
{
	static struct watched watched[200];
	_Atomic int expired = 0, hooked = 0;

	loop = new_loop();
	for (int i = 0; i < 200; i++)
		watch(&watched[i], signalled_eventfd(), POLLIN);
	active_hook(loop, count_hook, &hooked);
	OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &expired), 1, 0));
	nap(MS);
	CHECK_GE(shmbell_loop_progress(loop), 1);
	CHECK(expired && hooked);
	for (int i = 0; i < 200; i++)
		RUN_UNTIL(loop, watched[i].calls);
	OK(shmbell_loop_destroy(loop));
}

static void slow_watch(void *slow, uint32_t events)
{
	stay(slow);
}

CASE(destroying_a_watch_waits_for_its_callback, 0)
{
	struct slow slow = { .loop = new_loop() };

	OK(shmbell_watch_create(slow.loop, signalled_eventfd(), POLLIN, slow_watch, &slow,
				&slow.handle));
	catch_staying(&slow);
	OK(shmbell_watch_destroy(slow.loop, slow.handle));
	CHECK_EQ(slow.returned, slow.entered);
	OK(shmbell_loop_destroy(slow.loop));
}

CASE(a_descriptor_that_cannot_be_watched_is_refused, 0)
{
	int file = SYS(open("/dev/null", O_RDONLY)), fd = signalled_eventfd();
	struct watched watched;
	shmbell_watch handle;

	loop = new_loop();
	GIVES(-EBADF, shmbell_watch_create(loop, -1, POLLIN, note_events, NULL, &handle));
	GIVES(-EPERM, shmbell_watch_create(loop, file, POLLIN, note_events, NULL, &handle));
	SAYS("descriptor %d: it cannot be polled", file);
	GIVES(-EOPNOTSUPP, shmbell_watch_create(loop, fd, EPOLLET, note_events, NULL, &handle));
	watch(&watched, fd, POLLIN);
	GIVES(-EEXIST, shmbell_watch_create(loop, fd, POLLIN, note_events, NULL, &handle));
	CHECK_EQ(handle, 0);
	GIVES(1, shmbell_loop_progress(loop));
	OK(shmbell_loop_destroy(loop));
}

CASE(a_handle_of_another_kind_or_loop_is_refused, 0)
{
	struct shmbell_loop *other = new_loop();
	shmbell_timer timer;
	shmbell_hook hook;

	loop = new_loop();
	hook = new_hook(loop, count_hook, NULL);
	timer = new_timer(loop, count_timer, NULL);
	new_hook(other, count_hook, NULL);
	GIVES(-ENOENT, shmbell_hook_activate(other, hook));
	GIVES(-ENOENT, shmbell_hook_activate(loop, timer));
	GIVES(-ENOENT, shmbell_timer_stop(loop, hook));
	GIVES(-ENOENT, shmbell_watch_destroy(loop, hook));
	GIVES(-ENOENT, shmbell_hook_destroy(loop, 0));
	for (int bit = 0; bit < 64; bit++)
		GIVES(-ENOENT, shmbell_hook_activate(loop, hook ^ 1ULL << bit));
	OK(shmbell_loop_destroy(other));
	OK(shmbell_loop_destroy(loop));
}

CASE(null_arguments_are_refused, 0)
{
	uint64_t handle;

	loop = new_loop();
	GIVES(-EINVAL, shmbell_loop_create(NULL));
	GIVES(-EINVAL, shmbell_loop_progress(NULL));
	SAYS("loop is NULL");
	GIVES(-EINVAL, shmbell_hook_create(loop, NULL, NULL, &handle));
	SAYS("callback is NULL");
	GIVES(-EINVAL, shmbell_timer_create(loop, count_timer, NULL, NULL));
	GIVES(-EINVAL, shmbell_watch_create(NULL, 0, POLLIN, note_events, NULL, &handle));
	GIVES(-EINVAL, shmbell_loop_run(loop, -1));
	OK(shmbell_loop_destroy(NULL));
	OK(shmbell_loop_destroy(loop));
}

static void stop_loop(void *calls, uint64_t missed)
{
	GIVES(-EBUSY, shmbell_loop_progress(loop));
	GIVES(-EDEADLK, shmbell_loop_destroy(loop));
	OK(shmbell_loop_stop(loop));
	GIVES(-EBUSY, shmbell_loop_run(loop, 0));
	GIVES(-EBUSY, shmbell_loop_start(loop));
	counter_add(calls);
}

static void ignore(int signal)
{
}

static void *signal_and_stop(void *thread)
{
	until_asleep(getpid());
	pthread_kill(*(pthread_t *)thread, SIGUSR1);
	nap(BRIEF);
	reach(1);
	OK(shmbell_loop_stop(loop));
	return NULL;
}

static void start_stopper(void *stopper, uint64_t missed)
{
	static pthread_t self;

	self = pthread_self();
	CHECK(!pthread_create(stopper, NULL, signal_and_stop, &self));
}

CASE(run_ends_at_its_timeout_or_a_stop_but_not_at_a_signal, 0)
{
	int64_t began = now();
	_Atomic int calls = 0;
	pthread_t stopper;

	loop = new_loop();
	OK(shmbell_loop_stop(loop));
	GIVES(-ETIMEDOUT, shmbell_loop_run(loop, BRIEF));
	CHECK_GE(now() - began, BRIEF);
	OK(shmbell_timer_start(loop, new_timer(loop, stop_loop, &calls), MS, 0));
	OK(shmbell_loop_run(loop, PATIENCE));
	CHECK_EQ(calls, 1);

	signal(SIGUSR1, ignore);
	OK(shmbell_timer_start(loop, new_timer(loop, start_stopper, &stopper), 1, 0));
	OK(shmbell_loop_run(loop, SHMBELL_FOREVER));
	CHECK_EQ(board->step, 1);
	pthread_join(stopper, NULL);

	active_hook(loop, count_hook, &calls);
	GIVES(-EAGAIN, shmbell_loop_run(loop, 0));
	CHECK_EQ(calls, 2);
	GIVES(-ETIMEDOUT, shmbell_loop_run(loop, MS));
	OK(shmbell_loop_destroy(loop));
}

static void check_thread(void *calls, uint64_t missed)
{
	sigset_t blocked;

	CHECK_EQ(gettid(), loop_thread());
	pthread_sigmask(SIG_SETMASK, NULL, &blocked);
	for (int signal = 1; signal <= SIGRTMAX; signal++)
		if (signal != SIGKILL && signal != SIGSTOP && (signal < 32 || signal >= SIGRTMIN))
			CHECK(sigismember(&blocked, signal));
	counter_add(calls);
}

CASE(the_named_thread_blocks_signals_and_starts_again_and_again, 0)
{
	_Atomic int calls = 0;

	loop = new_loop();
	OK(shmbell_timer_start(loop, new_timer(loop, check_thread, &calls), MS, PERIODIC));
	for (int i = 0; i < 10; i++) {
		int before = calls;

		OK(shmbell_loop_start(loop));
		GIVES(-EBUSY, shmbell_loop_start(loop));
		GIVES(-EBUSY, shmbell_loop_progress(loop));
		counter_await(&calls, before + 1);
		OK(shmbell_loop_stop(loop));
		before = calls;
		EVENTUALLY(!loop_thread());
		OK(shmbell_loop_stop(loop));
		CHECK_EQ(calls, before);
	}
	OK(shmbell_loop_destroy(loop));
}

CASE(a_callback_may_stop_its_own_thread, 0)
{
	_Atomic int calls = 0;
	shmbell_timer timer;

	loop = new_loop();
	timer = new_timer(loop, stop_loop, &calls);
	for (int i = 1; i <= 20; i++) {
		OK(shmbell_loop_start(loop));
		OK(shmbell_timer_start(loop, timer, 1, 0));
		counter_await(&calls, i);
	}
	EVENTUALLY(!loop_thread());
	OK(shmbell_loop_destroy(loop));
}

static void *start_and_stop(void *unused)
{
	for (int i = 0; i < 50; i++) {
		int result = shmbell_loop_start(loop);

		CHECK(!result || result == -EBUSY);
		OK(shmbell_loop_stop(loop));
	}
	return NULL;
}

CASE(two_threads_may_start_and_stop_at_once, 0)
{
	pthread_t other;

	loop = new_loop();
	CHECK(!pthread_create(&other, NULL, start_and_stop, NULL));
	start_and_stop(NULL);
	pthread_join(other, NULL);
	EVENTUALLY(!loop_thread());
	OK(shmbell_loop_destroy(loop));
}

static int fail_with(void *error)
{
	return *(int *)error;
}

CASE(the_thread_outlives_an_error_and_stop_gives_it_once, 0)
{
	int first = -EIO, second = -ENOSPC;
	_Atomic int calls = 0;

	loop = new_loop();
	active_hook(loop, fail_with, &first);
	active_hook(loop, fail_with, &second);
	active_hook(loop, count_hook, &calls);
	OK(shmbell_loop_start(loop));
	counter_await(&calls, 2);
	GIVES(-EIO, shmbell_loop_stop(loop));
	SAYS("hook failed: %s", strerror(EIO));
	OK(shmbell_loop_start(loop));
	OK(shmbell_loop_stop(loop));
	OK(shmbell_loop_destroy(loop));
}

CASE(it_nests_in_epoll, 0)
{
	struct epoll_event event = { .events = EPOLLIN };
	int outer = SYS(epoll_create1(0)), fd = SYS(eventfd(0, 0));
	_Atomic int calls = 0;
	struct watched watched;
	shmbell_hook hook;

	loop = new_loop();
	SYS(epoll_ctl(outer, EPOLL_CTL_ADD, shmbell_loop_fd(loop), &event));
	watch(&watched, fd, POLLIN);
	watched.victim = watched.watch;
	hook = new_hook(loop, count_hook, &calls);
	CHECK_EQ(epoll_wait(outer, &event, 1, 20), 0);

	OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &calls), MS, 0));
	CHECK_EQ(epoll_wait(outer, &event, 1, PATIENCE / MS), 1);
	GIVES(1, shmbell_loop_progress(loop));
	SYS(eventfd_write(fd, 1));
	CHECK_EQ(epoll_wait(outer, &event, 1, 0), 1);
	GIVES(1, shmbell_loop_progress(loop));
	OK(shmbell_hook_activate(loop, hook));
	for (int i = 0; i < 3; i++) {
		CHECK_EQ(epoll_wait(outer, &event, 1, 0), 1);
		OK(shmbell_loop_progress(loop));
	}
	OK(shmbell_hook_destroy(loop, hook));
	OK(shmbell_loop_progress(loop));
	CHECK_EQ(epoll_wait(outer, &event, 1, 20), 0);
	CHECK_EQ(calls, 4);
	OK(shmbell_loop_destroy(loop));
}

CASE(a_forked_child_cannot_use_or_disturb_the_loop, 0)
{
	int descriptors = count_descriptors(), status;
	_Atomic int calls = 0;
	shmbell_timer timer;
	shmbell_hook hook;
	pid_t child;

	loop = new_loop();
	hook = new_hook(loop, count_hook, &calls);
	timer = new_timer(loop, count_timer, &calls);
	OK(shmbell_timer_start(loop, timer, MS, 0));
	child = SYS(fork());
	if (!child) {
		CHECK_EQ(count_descriptors(), descriptors);
		GIVES(-ECHILD, shmbell_timer_stop(loop, timer));
		SAYS("not its child");
		GIVES(-ECHILD, shmbell_timer_start(loop, timer, HOUR, 0));
		GIVES(-ECHILD, shmbell_hook_activate(loop, hook));
		GIVES(-ECHILD, shmbell_hook_create(loop, count_hook, NULL, &hook));
		GIVES(-ECHILD, shmbell_loop_fd(loop));
		GIVES(-ECHILD, shmbell_loop_progress(loop));
		GIVES(-ECHILD, shmbell_loop_start(loop));
		GIVES(-ECHILD, shmbell_loop_stop(loop));
		GIVES(-ECHILD, shmbell_loop_destroy(loop));
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	RUN_UNTIL(loop, calls);
	CHECK(!due(loop, 0));
	OK(shmbell_loop_destroy(loop));
}

CASE(a_forked_child_may_make_its_own_loop, 0)
{
	_Atomic int calls = 0;
	pid_t child;
	int status;

	loop = new_loop();
	child = SYS(fork());
	if (!child) {
		loop = new_loop();
		OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &calls), 1, 0));
		RUN_UNTIL(loop, calls);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	OK(shmbell_loop_destroy(loop));
}

CASE(a_loop_leaves_no_descriptor_even_if_it_cannot_be_made, 0)
{
	int descriptors = count_descriptors(), result, refusals = 0;
	struct rlimit old, limit;

	SYS(getrlimit(RLIMIT_NOFILE, &old));
	limit = old;
	for (limit.rlim_cur = 0, result = -EMFILE; result == -EMFILE; limit.rlim_cur++) {
		SYS(setrlimit(RLIMIT_NOFILE, &limit));
		result = shmbell_loop_create(&loop);
		SYS(setrlimit(RLIMIT_NOFILE, &old));
		CHECK_EQ(count_descriptors(), descriptors + (result ? 0 : 3));
		refusals += !loop;
	}
	OK(result);
	CHECK_GE(refusals, 3);
	CHECK(fcntl(shmbell_loop_fd(loop), F_GETFD) & FD_CLOEXEC);
	OK(shmbell_loop_start(loop));
	OK(shmbell_loop_destroy(loop));
	CHECK_EQ(count_descriptors(), descriptors);
	EVENTUALLY(!loop_thread());
}
