// SPDX-License-Identifier: MIT
/* Passes, and the three ways to make them: one by one, until stopped, and on a thread. */
#include "loop/loop.h"

#include <sched.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#define READY_PER_PASS 64

/* Its address stands for the thread. */
static __thread char this_thread;

bool loop_is_runner(const struct shmbell_loop *loop)
{
	return load_once(&loop->runner) == &this_thread;
}

static int become_runner(struct shmbell_loop *loop, const void *runner, const char *call)
{
	const void *nobody = NULL;

	/* Pairs with resign(), and so hands over what is the runner's alone. */
	if (compare_exchange(&loop->runner, &nobody, runner))
		return 0;
	return fail(EBUSY, "%s: it is being run already", call);
}

static void resign(struct shmbell_loop *loop)
{
	store_release(&loop->runner, NULL);
}

static int descriptors_closed(void)
{
	return fail(EBADF, "the program has closed a loop's descriptors");
}

/* Going on could only spin. */
static int give_up(struct shmbell_loop *loop)
{
	store_once(&loop->stopping, true);
	return descriptors_closed();
}

/* Takes the lock only if a watch or a timer is ready. */
static int pass(struct shmbell_loop *loop, int timeout_ms)
{
	struct epoll_event ready[READY_PER_PASS];
	int count = epoll_wait(loop->epoll_fd, ready, READY_PER_PASS, timeout_ms), work = 0, ret;
	bool woken = false, expired = count == READY_PER_PASS;

	if (count < 0 && errno != EINTR)
		return give_up(loop);
	for (int i = 0; i < count; i++) {
		if (ready[i].data.u64 == READY_WAKE)
			woken = true;
		else if (ready[i].data.u64 == READY_TIMERS)
			expired = true;
		else
			work += watch_call(loop, ready[i].data.u64, ready[i].events);
	}
	if (expired)
		work += timers_expire(loop);
	ret = hooks_run(loop, woken);
	/* The events may be those of the program's own epoll, which has taken our number. */
	if (count > 0 && !work && !ret && list_empty(&loop->hooks.active) &&
	    !private_intact(loop->epoll_fd))
		return give_up(loop);
	return ret < 0 ? ret : work + ret;
}

int shmbell_loop_progress(struct shmbell_loop *loop)
{
	const char *call = "running a loop";
	int ret = loop_check(loop, call) ?: become_runner(loop, &this_thread, call);

	if (ret)
		return ret;
	ret = pass(loop, 0);
	resign(loop);
	return ret;
}

/* Rounded up, so that a wait does not end early. */
static int milliseconds_until(int64_t deadline)
{
	int64_t left;

	if (deadline == NEVER)
		return -1;
	left = deadline - clock_now();
	return left > 0 ? (int)min_u64(divide_up(left, MILLISECOND), INT32_MAX) : 0;
}

static int make_passes(struct shmbell_loop *loop, int64_t deadline)
{
	int timeout_ms = milliseconds_until(deadline);

	do {
		int ret = pass(loop, timeout_ms);

		if (ret < 0)
			return ret;
		if (load_once(&loop->stopping))
			return 0;
		/* What the hooks poll for may need this CPU. */
		if (!ret && !list_empty(&loop->hooks.active))
			sched_yield();
	} while ((timeout_ms = milliseconds_until(deadline)));
	return 1;
}

static void await_end(struct shmbell_loop *loop)
{
	uint32_t runs = loop->runs;

	while (loop->runs == runs)
		pthread_cond_wait(&loop->changed, &loop->lock);
}

static void unlock_and_join(struct shmbell_loop *loop)
{
	pthread_t thread = loop->thread;
	bool joinable = loop->joinable;

	loop->joinable = false;
	pthread_mutex_unlock(&loop->lock);
	if (joinable)
		pthread_join(thread, NULL);
}

static int begin_looping(struct shmbell_loop *loop, const void *runner, const char *call)
{
	int ret;

	pthread_mutex_lock(&loop->lock);
	/* A callback that stops its own thread cannot wait for the end. */
	if (loop->looping && load_once(&loop->stopping) && !loop_is_runner(loop))
		await_end(loop);
	ret = become_runner(loop, runner, call);
	if (!ret) {
		loop->looping = true;
		store_once(&loop->stopping, false);
	}
	unlock_and_join(loop);
	return ret;
}

static void end_looping(struct shmbell_loop *loop, bool own_thread)
{
	pthread_mutex_lock(&loop->lock);
	loop->thread = pthread_self();
	loop->joinable = own_thread;
	loop->looping = false;
	loop->runs++;
	resign(loop);
	pthread_cond_broadcast(&loop->changed);
	pthread_mutex_unlock(&loop->lock);
}

int shmbell_loop_run(struct shmbell_loop *loop, int64_t timeout_ns)
{
	const char *call = "running a loop";
	int ret = loop_check(loop, call);

	if (!ret && timeout_ns < 0)
		ret = fail(EINVAL, "%s: the timeout is negative; use SHMBELL_FOREVER", call);
	ret = ret ?: begin_looping(loop, &this_thread, call);
	if (ret)
		return ret;
	ret = make_passes(loop, clock_deadline(clock_now(), timeout_ns));
	end_looping(loop, false);
	if (ret <= 0)
		return ret;
	return fail(timeout_ns ? ETIMEDOUT : EAGAIN, "%s: it was not stopped within %s", call,
		    text_time(timeout_ns).s);
}

static void keep_error(struct shmbell_loop *loop, int error)
{
	pthread_mutex_lock(&loop->lock);
	if (!loop->thread_error) {
		loop->thread_error = error;
		snprintf(loop->thread_sentence, SENTENCE_BYTES, "%s", shmbell_last_error());
	}
	pthread_mutex_unlock(&loop->lock);
	log_at(SHMBELL_LOG_ERROR, "%s", shmbell_last_error());
}

static void *loop_thread(void *argument)
{
	struct shmbell_loop *loop = argument;

	store_once(&loop->runner, &this_thread);
	do {
		int ret = make_passes(loop, NEVER);

		if (ret)
			keep_error(loop, ret);
	} while (!load_once(&loop->stopping));
	end_looping(loop, true);
	return NULL;
}

int shmbell_loop_start(struct shmbell_loop *loop)
{
	const char *call = "starting a loop";
	pthread_t thread;
	/* The loop's address keeps the runner's place for the thread. */
	int ret = loop_check(loop, call) ?: begin_looping(loop, loop, call);

	if (ret)
		return ret;
	ret = thread_start(&thread, "shmbell-loop", loop_thread, loop);
	if (ret)
		end_looping(loop, false);
	return ret;
}

int shmbell_loop_stop(struct shmbell_loop *loop)
{
	int ret = loop_check(loop, "stopping a loop");

	if (ret)
		return ret;
	pthread_mutex_lock(&loop->lock);
	if (loop->looping) {
		store_once(&loop->stopping, true);
		if (!loop_is_runner(loop) && loop_wake(loop))
			await_end(loop);
		else if (!loop_is_runner(loop))
			ret = descriptors_closed();
	}
	if (!ret && loop->thread_error) {
		ret = fail(-loop->thread_error, "%s", loop->thread_sentence);
		loop->thread_error = 0;
	}
	unlock_and_join(loop);
	return ret;
}
