/* SPDX-License-Identifier: MIT */
/*
 * A loop: hooks, timers and watched descriptors behind one descriptor. Run it, nest it in another
 * event loop, or give it a thread.
 *
 * A pass calls back the ready watches, then the due timers, then the active hooks. Callbacks run one
 * at a time, with no lock held, on the thread that runs the loop, and may make any call here unless
 * it says otherwise. Every call but shmbell_loop_destroy() is thread-safe. Everywhere:
 *
 *   -ENOENT  the handle was destroyed, or is of another kind or loop
 *   -ECHILD  the loop was inherited through fork()
 *   -EINVAL  a bad argument
 *   -EBADF   the program has closed the loop's own descriptors
 *
 * A callback must return. No C++ exception, longjmp() or pthread_exit() may leave it: the loop would
 * stay busy for ever. Catch the exception inside the callback, and stop the loop there.
 *
 * Once a destroy or shmbell_timer_stop() has returned, the callback is not running and does not run
 * again. They wait for a running one, unless they are called from it: hold no lock that it takes.
 */
#ifndef SHMBELL_LOOP_H
#define SHMBELL_LOOP_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shmbell_loop;

/* Handles. A loop never gives the same one twice, and never 0. */
typedef uint64_t shmbell_hook;
typedef uint64_t shmbell_timer;
typedef uint64_t shmbell_watch;

/* Make an empty loop, which is not running. */
SHMBELL_API int shmbell_loop_create(struct shmbell_loop **loop);

/*
 * Stop the loop's thread, detach its groups, and free it with all its handles. No other thread may
 * be making a call on it. NULL is fine. -EDEADLK: called from one of its callbacks.
 * -EBADF: its thread cannot be woken, and nothing is freed.
 */
SHMBELL_API int shmbell_loop_destroy(struct shmbell_loop *loop);

/* A descriptor that is readable while a pass is due. The loop owns it: do not read or close. */
SHMBELL_API int shmbell_loop_fd(struct shmbell_loop *loop);

/*
 * Make one pass, without waiting. Gives how many watches and timers it called plus how many hooks
 * made progress, or a hook's error. -EBUSY: the loop is being run already.
 */
SHMBELL_API int shmbell_loop_progress(struct shmbell_loop *loop);

/*
 * Make passes, and sleep while none is due, until shmbell_loop_stop() (0), the timeout (-ETIMEDOUT;
 * -EAGAIN after one pass if it is 0) or a hook's error. -EBUSY: the loop is being run already.
 */
SHMBELL_API int shmbell_loop_run(struct shmbell_loop *loop, int64_t timeout_ns);

/*
 * Run the loop on a new thread, "shmbell-loop", which blocks all signals. It logs a hook's error and
 * goes on. -EBUSY: the loop is being run already.
 */
SHMBELL_API int shmbell_loop_start(struct shmbell_loop *loop);

/*
 * End the loop's thread or shmbell_loop_run() after the present pass, and wait for that, unless
 * called from a callback. Gives, once, the first error of a hook on the thread. Does nothing to a
 * loop that is not running. Hooks, timers and watches stay as they are, for the next start.
 */
SHMBELL_API int shmbell_loop_stop(struct shmbell_loop *loop);

/*
 * Gives more than 0 if it made progress, 0 if not, or a negative errno, which deactivates the hook
 * and ends the pass.
 */
typedef int shmbell_hook_fn(void *context);

/*
 * Make and free a hook. It is inactive at first, and then costs nothing. Active hooks run once in
 * every pass, in the order of their creation, and the loop does not sleep while there is one.
 */
SHMBELL_API int shmbell_hook_create(struct shmbell_loop *loop, shmbell_hook_fn *callback,
				    void *context, shmbell_hook *hook);
SHMBELL_API int shmbell_hook_destroy(struct shmbell_loop *loop, shmbell_hook hook);

/*
 * Turn a hook on and off. These take no lock, never wait, do not count, and with a valid handle are
 * async-signal-safe. Activating wakes the loop, and the hook sees what the caller wrote before. A
 * hook that ends its own activity misses no work if it deactivates itself first and then looks for
 * work once more.
 */
SHMBELL_API int shmbell_hook_activate(struct shmbell_loop *loop, shmbell_hook hook);
SHMBELL_API int shmbell_hook_deactivate(struct shmbell_loop *loop, shmbell_hook hook);

/* @missed is how many whole periods this call is late by. They get no calls of their own. */
typedef void shmbell_timer_fn(void *context, uint64_t missed);

#define SHMBELL_TIMER_PERIODIC (1U << 0) /* expire at every multiple of the period, not once */

/* Make and free a timer. It is stopped at first. */
SHMBELL_API int shmbell_timer_create(struct shmbell_loop *loop, shmbell_timer_fn *callback,
				     void *context, shmbell_timer *timer);
SHMBELL_API int shmbell_timer_destroy(struct shmbell_loop *loop, shmbell_timer timer);

/*
 * Start or restart @timer, to expire @period_ns from now and never earlier. Does not wait.
 * -EINVAL: the period is not above 0. -EOPNOTSUPP: an unknown flag.
 */
SHMBELL_API int shmbell_timer_start(struct shmbell_loop *loop, shmbell_timer timer,
				    int64_t period_ns, uint32_t flags);

/* Stop @timer, even if the callback that this waits for restarts it. A stopped one is fine. */
SHMBELL_API int shmbell_timer_stop(struct shmbell_loop *loop, shmbell_timer timer);

/* @events are those of poll(). */
typedef void shmbell_watch_fn(void *context, uint32_t events);

/*
 * Call back for as long as @fd has one of @events (POLLIN, POLLPRI, POLLOUT, POLLRDHUP), an
 * error or a hang-up. A change replaces @events. Destroy the watch before closing @fd.
 *
 * -EBADF: @fd is not open. -EPERM: it cannot be polled. -EEXIST: the loop watches it already.
 */
SHMBELL_API int shmbell_watch_create(struct shmbell_loop *loop, int fd, uint32_t events,
				     shmbell_watch_fn *callback, void *context,
				     shmbell_watch *watch);
SHMBELL_API int shmbell_watch_change(struct shmbell_loop *loop, shmbell_watch watch,
				     uint32_t events);
SHMBELL_API int shmbell_watch_destroy(struct shmbell_loop *loop, shmbell_watch watch);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_LOOP_H */
