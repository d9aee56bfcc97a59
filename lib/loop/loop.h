/* SPDX-License-Identifier: MIT */
/* The inside of a loop. "The runner" is the one thread that makes passes. */
#ifndef LOOP_LOOP_H
#define LOOP_LOOP_H

#include <pthread.h>

#include <shmbell/loop.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/list.h"
#include "loop/slots.h"

struct hooks {
	struct slots slots;
	uint64_t created;
	struct hook *incoming; /* a stack that activating pushes on, without the lock */
	struct list active; /* the runner's alone; in order */
};

struct timers {
	struct slots slots;
	struct expiry *heap; /* has room for every timer */
	uint32_t started, room;
	int fd;
	int64_t armed; /* when @fd expires */
	int64_t burst_start;
	unsigned int burst_changes;
	bool expiring; /* the runner will set @fd when it is done */
	uint64_t stopped; /* the timer that another thread stopped during this callback */
};

struct shmbell_loop {
	struct fork_mark mark;
	int epoll_fd;
	int wake_fd; /* readable while a hook is active */

	/* These are used without the lock. */
	const void *runner;
	_Alignas(8) uint64_t calling; /* the handle whose callback is running, or 0 */
	uint32_t waiters; /* threads that wait for that to return */
	bool stopping;

	/* Guards the rest. Never held during a callback. */
	pthread_mutex_t lock;
	pthread_cond_t changed; /* @returns or @runs did */
	uint32_t returns; /* callbacks that returned while somebody waited */
	uint32_t runs; /* how often @looping has ended */
	bool looping; /* the runner goes on until it is stopped */
	bool joinable; /* @thread has finished its work */
	pthread_t thread;
	int thread_error;
	char thread_sentence[SENTENCE_BYTES];
	struct list tenants;
	struct slots watches;
	struct hooks hooks;
	struct timers timers;
};

/* Something that has to go before the loop does. */
struct loop_tenant {
	struct list node;
	void (*evict)(struct loop_tenant *tenant); /* calls loop_remove_tenant() */
};

void loop_add_tenant(struct shmbell_loop *loop, struct loop_tenant *tenant);
void loop_remove_tenant(struct shmbell_loop *loop, struct loop_tenant *tenant);

int loop_refuse(const struct shmbell_loop *loop, const char *call);

static inline int loop_check(const struct shmbell_loop *loop, const char *call)
{
	if (likely(loop && !fork_mark_inherited(&loop->mark)))
		return 0;
	return loop_refuse(loop, call) == -ECHILD ? -ECHILD : -EINVAL;
}

/* The same for a call that makes a handle, which it sets to 0. */
int loop_check_create(const struct shmbell_loop *loop, const char *call, bool has_callback,
		      uint64_t *handle);

/* False if the program has closed the descriptor. Async-signal-safe. */
static inline bool loop_wake(struct shmbell_loop *loop)
{
	return private_signal(loop->wake_fd);
}

/* Whether the caller is the runner, and so, in a public call, is inside a callback. */
bool loop_is_runner(const struct shmbell_loop *loop);

/* The runner puts these round each callback. The second is called without the lock. */
void loop_call_begin(struct shmbell_loop *loop, uint64_t handle);
void loop_call_end(struct shmbell_loop *loop);

/* Wait for @handle's callback, if another thread is in it. Drops the lock meanwhile. */
void loop_await(struct shmbell_loop *loop, uint64_t handle);

/* Each of the three that run callbacks gives the work that it did. */
void hooks_init(struct hooks *hooks);
int hooks_run(struct shmbell_loop *loop, bool woken);

void timers_init(struct timers *timers);
void timers_destroy(struct timers *timers);
int timers_expire(struct shmbell_loop *loop);

void watches_init(struct slots *watches);
int watch_call(struct shmbell_loop *loop, shmbell_watch handle, uint32_t events);

/* What epoll reports for the loop's own descriptors. No handle is this low. */
enum {
	READY_WAKE,
	READY_TIMERS
};

#endif
