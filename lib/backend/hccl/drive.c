// SPDX-License-Identifier: MIT
/*
 * The progress hook, and sleeping on it. The library has nothing to wait on, so the hook polls:
 * in every pass while things move, then from a timer ever more seldom, and hardly at all once
 * nothing is pending.
 */
#include "backend/hccl/channel.h"

#include <sys/eventfd.h>

#include "base/await.h"
#include "base/error.h"
#include "base/futex.h"
#include "base/log.h"
#include "base/thread.h"

#define SHORTEST_PAUSE (50 * MICROSECOND)
#define LONGEST_PAUSE (5 * MILLISECOND)
#define PAUSE_SHARE 4 /* a pause is this part of the time for which nothing has moved */

/* How long a control packet is worth polling for. A peer that makes no call never fetches it. */
#define GRACE (100 * MILLISECOND)

/* With nothing pending, the hook still fetches the peers' pings, so that they can send more. */
#define IDLE_PAUSE (10 * SECOND)

static bool watched(const struct wire *wire)
{
	return wire->sleepers || wire->armed;
}

static bool channel_pending(const struct wire *wire, const struct channel *channel, bool fresh)
{
	if (channel->rank == wire->rank)
		return false;
	if (channel->precious || (fresh && !list_empty(&channel->sent)))
		return true;
	if (wire->leaving || wire->exiting)
		return fresh && !list_empty(&channel->queued);
	/* A peer cannot send before it has our hello, for which the library needs calls on both sides. */
	return !list_empty(&channel->queued) || !list_empty(&channel->fetching) ||
	       (!channel->closed && (!channel->heard || channel->end.call));
}

static bool pending(const struct wire *wire, int64_t now)
{
	if (now >= wire->deadline)
		return watched(wire);
	for (int rank = 0; rank < wire->ranks; rank++)
		if (channel_pending(wire, &wire->channels[rank], now - wire->moved_at < GRACE))
			return true;
	return watched(wire);
}

static int64_t pause_ns(const struct wire *wire, int64_t now)
{
	return (int64_t)min_u64(max_u64((now - wire->moved_at) / PAUSE_SHARE, SHORTEST_PAUSE),
				LONGEST_PAUSE);
}

static int drive(void *context)
{
	struct wire *wire = context;
	int64_t now = clock_now();
	bool calling, moved, exiting;
	uint32_t before;

	wire_lock(wire);
	before = wire->moves;
	/* After the deadline, exit() may be taking the library apart. */
	calling = now < wire->deadline || watched(wire);
	if (calling)
		for_each_channel(channel, wire) channel_move(wire, channel);
	moved = wire->moves != before;
	if (wire->moves != wire->seen_moves)
		wire->moved_at = now;
	if (calling)
		failure_ping(wire, now, watched(wire));
	if (!moved) {
		shmbell_hook_deactivate(wire->loop, wire->hook);
		/* While callers keep the wire moving, the timer saves them from waking this thread. */
		wire->driven = pending(wire, now) || (!wire->leaving && wire->moved_at == now);
		wire->over = !wire->driven && wire->leaving && wire->deadline;
		if (wire->over)
			shmbell_loop_stop(wire->loop);
		else
			shmbell_timer_start(wire->loop, wire->timer,
					    wire->driven ? pause_ns(wire, now) : IDLE_PAUSE, 0);
	}
	wire->seen_moves = wire->moves;
	exiting = wire->exiting;
	wire_unlock(wire);
	if (exiting)
		linger_notify();
	return moved;
}

static void pause_over(void *context, uint64_t missed UNUSED)
{
	struct wire *wire = context;

	shmbell_hook_activate(wire->loop, wire->hook);
}

static void *run(void *context)
{
	struct wire *wire = context;

	/* It fails if the program has closed the loop's descriptor. Then nothing can wake us. */
	if (shmbell_loop_run(wire->loop, SHMBELL_FOREVER)) {
		log_at(SHMBELL_LOG_ERROR, "hccl: %s", shmbell_last_error());
		while (!wire_locked(wire, wire->over))
			if (!drive(wire))
				fd_await(-1, 0, clock_now() + LONGEST_PAUSE);
	}
	if (wire_locked(wire, wire_owes(wire)))
		log_at(SHMBELL_LOG_WARNING,
		       "hccl: rank %d exits, though some of its messages were not fetched within %s",
		       wire->rank, text_time(wire->patience_ns).s);
	if (wire->is_user)
		vendor_user_retire_thread(&hccl_user);
	else
		pthread_detach(pthread_self());
	wire_destroy(wire);
	return NULL;
}

int drive_start(struct wire *wire)
{
	pthread_t thread;
	int ret;

	wire->fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (wire->fd < 0)
		return fail_errno("make an eventfd");
	ret = shmbell_loop_create(&wire->loop);
	ret = ret ?: shmbell_hook_create(wire->loop, drive, wire, &wire->hook);
	ret = ret ?: shmbell_timer_create(wire->loop, pause_over, wire, &wire->timer);
	return ret ?: thread_start(&thread, "shmbell-hccl", run, wire);
}

void drive_hurry(struct wire *wire)
{
	wire->driven = true;
	shmbell_hook_activate(wire->loop, wire->hook);
}

void drive_ensure(struct wire *wire)
{
	if (!wire->driven)
		drive_hurry(wire);
}

void drive_announce(struct wire *wire)
{
	if (wire->sleepers)
		futex_count(&wire->wakes);
	else
		fetch_add(&wire->wakes, 1);
	if (wire->armed)
		private_signal(wire->fd);
	wire->armed = false;
}

uint32_t wire_wakes(const struct wire *wire)
{
	/* Pairs with the additions, which follow what a waiter is to see. */
	return load_acquire(&wire->wakes);
}

void wire_wake(struct wire *wire, bool pollers_too)
{
	futex_count(&wire->wakes);
	if (pollers_too)
		private_signal(wire->fd);
}

void wire_sleep(struct wire *wire, uint32_t wakes, int64_t deadline)
{
	wire_lock(wire);
	wire->sleepers++;
	drive_hurry(wire);
	wire_unlock(wire);

	futex_sleep(&wire->wakes, wakes, deadline);

	wire_lock(wire);
	wire->sleepers--;
	wire_unlock(wire);
}

int wire_fd(const struct wire *wire)
{
	return wire->fd;
}

void wire_arm(struct wire *wire, bool armed)
{
	wire_lock(wire);
	wire->armed = armed;
	if (armed) {
		private_drain(wire->fd);
		drive_hurry(wire);
	}
	wire_unlock(wire);
}
