/* SPDX-License-Identifier: MIT */
/* What the cases on loops share. */
#ifndef SELFTESTS_LOOPS_H
#define SELFTESTS_LOOPS_H

#include <poll.h>

#include <shmbell/loop.h>

#include "suite.h"

#define HOUR (3600 * SECOND)
#define PERIODIC SHMBELL_TIMER_PERIODIC

static inline struct shmbell_loop *new_loop(void)
{
	struct shmbell_loop *loop;

	OK(shmbell_loop_create(&loop));
	return loop;
}

static inline shmbell_hook new_hook(struct shmbell_loop *loop, shmbell_hook_fn *callback,
				    void *context)
{
	shmbell_hook hook;

	OK(shmbell_hook_create(loop, callback, context, &hook));
	return hook;
}

static inline shmbell_hook active_hook(struct shmbell_loop *loop, shmbell_hook_fn *callback,
				       void *context)
{
	shmbell_hook hook = new_hook(loop, callback, context);

	OK(shmbell_hook_activate(loop, hook));
	return hook;
}

static inline shmbell_timer new_timer(struct shmbell_loop *loop, shmbell_timer_fn *callback,
				      void *context)
{
	shmbell_timer timer;

	OK(shmbell_timer_create(loop, callback, context, &timer));
	return timer;
}

/* Callbacks whose context is an _Atomic int. */
static inline int count_hook(void *counter)
{
	counter_add(counter);
	return 0;
}

static inline void count_timer(void *counter, uint64_t missed)
{
	counter_add(counter);
}

static inline bool due(struct shmbell_loop *loop, int64_t timeout)
{
	return readable(shmbell_loop_fd(loop), timeout);
}

/* Make passes, but only when the descriptor asks for them, until @condition holds. */
#define RUN_UNTIL(loop, condition)                                \
	({                                                        \
		int64_t give_up_ = now() + PATIENCE;              \
		while (!(condition)) {                            \
			CHECK(due(loop, PATIENCE));               \
			CHECK_GE(shmbell_loop_progress(loop), 0); \
			CHECK_LE(now(), give_up_);                \
		}                                                 \
	})

#define RUN_DRY(loop) RUN_UNTIL(loop, !due(loop, 0))

static inline pid_t loop_thread(void)
{
	return thread_named("shmbell-loop");
}

/* The loop's thread comes to sleep for @time on end. */
static inline bool rests(int64_t time)
{
	pid_t tid = loop_thread();
	long before;

	until_asleep(tid);
	before = switches(tid);
	nap(time);
	return switches(tid) == before && is_asleep(tid);
}

/* A callback that stays until the main thread sleeps, as it does in a call that waits for it. */
struct slow {
	struct shmbell_loop *loop;
	uint64_t handle;
	_Atomic int entered, awaited, returned;
};

static inline void stay(struct slow *slow)
{
	counter_add(&slow->entered);
	counter_await(&slow->awaited, 1);
	until_asleep(getpid());
	slow->returned++;
}

/* Start the loop's thread, and return while it is in stay(). The next call is to wait for it. */
static inline void catch_staying(struct slow *slow)
{
	OK(shmbell_loop_start(slow->loop));
	counter_await(&slow->entered, 1);
	counter_add(&slow->awaited);
}

#endif /* SELFTESTS_LOOPS_H */
