// SPDX-License-Identifier: MIT
/*
 * The wire's service, and sleeping on it. The library has nothing to wait on, so the service polls:
 * without a pause while things move, then ever more seldom, and hardly at all once nothing is
 * pending.
 */
#include "transport/hccl/wire.h"

#include <sys/eventfd.h>

#include "base/error.h"
#include "base/futex.h"
#include "base/log.h"
#include "base/thread.h"

#define SHORTEST_PAUSE (50 * MICROSECOND)
#define LONGEST_PAUSE (5 * MILLISECOND)
#define PAUSE_SHARE 4 /* a pause is this part of the time for which nothing has moved */

/* How long a control packet is worth polling for. A peer that makes no call never fetches it. */
#define GRACE (100 * MILLISECOND)

/* With nothing pending, the service still fetches the peers' pings, so that they can send more. */
#define IDLE_PAUSE (10 * SECOND)

/* The core does not say when it stops watching, so it has to ask for news again this often. */
#define BACKGROUND_PERIOD (100 * MILLISECOND)

static bool watched(const struct wire *wire)
{
	return wire->sleepers || load_once(&wire->wakeup.armed) || wire->background_due;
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

static void signal_background(struct wire *wire)
{
	if (wire->background_due)
		private_signal(wire->transport.background_fd);
	wire->background_due = 0;
}

/* Gives when to do so again, or NEVER if the wire has left and has no more to do. */
static int64_t drive(struct wire *wire, int64_t now)
{
	/* After the deadline, exit() may be taking the library apart. */
	bool calling = now < wire->deadline || watched(wire), moved;
	uint32_t before = wire->moves;

	if (calling)
		for_each_channel(channel, wire)
			channel_move(wire, channel);
	moved = wire->moves != before;
	if (wire->moves != wire->seen_moves)
		wire->moved_at = now;
	if (calling)
		failure_ping(wire, now, watched(wire));
	wire->seen_moves = wire->moves;
	/* While callers keep the wire moving, a short pause saves them from waking this thread. */
	wire->driven = moved || pending(wire, now) || (!wire->leaving && wire->moved_at == now);
	if (now >= wire->background_due)
		signal_background(wire);
	if (wire->driven)
		return moved ? now : now + pause_ns(wire, now);
	return wire->leaving && wire->deadline ? NEVER : now + IDLE_PAUSE;
}

/* A thread of its own, since the library may block in these calls. */
static void *tear_down(void *context)
{
	struct wire *wire = context;

	service_stop(&wire->service);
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

static void serve(struct service *service, uint32_t events UNUSED)
{
	struct wire *wire = container_of(service, struct wire, service);
	int64_t now = clock_now(), next = NEVER;
	pthread_t thread;
	bool exiting;

	/* A caller has the library, and may keep it for long. */
	if (pthread_mutex_trylock(&wire->lock)) {
		service_schedule(service, now + SHORTEST_PAUSE);
		return;
	}
	if (!wire->over)
		next = drive(wire, now);
	if (next == NEVER && !wire->over)
		wire->over = !thread_start(&thread, "shmbell-hccl", tear_down, wire);
	if (!wire->over)
		service_schedule(service, next == NEVER ? now + GRACE : next);
	exiting = wire->exiting;
	pthread_mutex_unlock(&wire->lock);
	if (exiting)
		linger_notify();
}

int drive_start(struct wire *wire)
{
	wire->transport.background_fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (wire->transport.background_fd < 0)
		return fail_errno("make an eventfd");
	return wakeup_open(&wire->wakeup) ?: service_start(&wire->service, serve);
}

void drive_hurry(struct wire *wire)
{
	wire->driven = true;
	service_schedule(&wire->service, 0);
}

void drive_ensure(struct wire *wire)
{
	if (!wire->driven)
		drive_hurry(wire);
}

void drive_announce(struct wire *wire)
{
	/* Either addition follows the arrival, and pairs with the core's acquire before a pass. */
	if (wire->sleepers)
		futex_count(&wire->wakeup.count);
	else
		fetch_add(&wire->wakeup.count, 1);
	wakeup_signal(&wire->wakeup);
	signal_background(wire);
}

int drive_sleep(struct transport *t, uint32_t wakes, int64_t deadline)
{
	struct wire *wire = wire_of(t);
	int ret;

	wire_lock(wire);
	wire->sleepers++;
	wire_unlock(wire);
	service_schedule(&wire->service, 0);
	ret = wakeup_sleep(t, wakes, deadline);
	wire_lock(wire);
	wire->sleepers--;
	wire_unlock(wire);
	return ret;
}

int drive_arm(struct transport *t)
{
	int ret = wakeup_arm(t);

	if (!ret)
		service_schedule(&wire_of(t)->service, 0);
	return ret;
}

void drive_disarm(struct transport *t)
{
	store_once(&wire_of(t)->wakeup.armed, false);
}

void drive_notify(struct transport *t)
{
	drive_disarm(t);
	private_signal(wakeup_fd(t));
}

bool drive_arm_background(struct transport *t)
{
	struct wire *wire = wire_of(t);

	wire_lock(wire);
	wire->background_due = clock_now() + BACKGROUND_PERIOD;
	drive_hurry(wire);
	wire_unlock(wire);
	return true;
}
