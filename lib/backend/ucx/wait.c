// SPDX-License-Identifier: MIT
/* The one loop in which every call waits: poll for a while, then sleep. */
#include "backend/ucx/ucx.h"

#include <poll.h>
#include <sched.h>

#include "base/futex.h"

#define SPIN_MAX (200 * MICROSECOND) /* more than a round trip within a data centre */
#define YIELD_AFTER (20 * MICROSECOND) /* the awaited rank may need this CPU */
#define SLOW_YIELD MILLISECOND /* the CPU went to somebody who does not yield it back */
#define TRIES_PER_PASS 16
#define PASSES_TO_TRY 64 /* with timeout 0 */
#define BUSY_ARMS 16
#define NAP MILLISECOND

struct wait_state {
	int64_t start, deadline, moved; /* the last is when there was last work */
	uint32_t wakes; /* read before the pass */
	unsigned int busy_arms;
	bool slept;
	struct activity_wait *activity;
};

void ucx_wait_init(struct ucx *ucx)
{
	ucx->spin_ns = SPIN_MAX;
}

void ucx_wake(struct shmbell_group *group, bool pollers_too)
{
	struct ucx *ucx = to_ucx(group);

	futex_count(&ucx->wakes);
	private_signal(ucx->wake_fd);
	if (pollers_too)
		private_signal(ucx->poll_fd);
}

static void sleep_on_worker(struct ucx *ucx, struct wait_state *state, int64_t left_ns)
{
	struct transport *t = &ucx->transport;
	struct pollfd fds[] = { { ucx->wake_fd, POLLIN, 0 }, { t->fd, POLLIN, 0 } };
	struct timespec timeout;

	if (!watch_intact(ucx))
		return;
	/* Some transports cannot be armed while a send waits for room. */
	if (!t->ucp->ucp_worker_arm(t->worker))
		state->busy_arms = 0;
	else if (++state->busy_arms < BUSY_ARMS)
		return;
	else if (left_ns > NAP)
		left_ns = NAP;
	timeout = clock_timespec(left_ns);

	watch_take(ucx);
	ucx->caller_watches = true;
	state->slept = true;
	group_lie_down(&ucx->group);
	ppoll(fds, ARRAY_SIZE(fds), state->deadline == NEVER && left_ns > NAP ? NULL : &timeout,
	      NULL);
	group_get_up(&ucx->group);
	ucx->caller_watches = false;
	if ((fds[0].revents && !private_drain(ucx->wake_fd)) || (fds[1].revents & POLLNVAL))
		watch_lose(ucx);
	else
		watch_tick(ucx);
}

static void sleep_on_futex(struct ucx *ucx, struct wait_state *state)
{
	state->slept = true;
	group_lie_down(&ucx->group);
	futex_sleep(&ucx->wakes, state->wakes, state->deadline);
	group_get_up(&ucx->group);
}

static void yield(struct ucx *ucx, int64_t now)
{
	int64_t took;

	group_unlock(&ucx->group);
	sched_yield();
	took = clock_now() - now;
	group_lock(&ucx->group);
	/* A sleeper is woken ahead of such a thread, and one that yields is not. */
	if (took > SLOW_YIELD)
		ucx->no_yield_until = now + 4 * took;
}

/* Pass the time after a pass that did @work. False once it is up. */
static bool linger(struct ucx *ucx, const struct waiter *waiter, struct wait_state *state,
		   bool work, int64_t timeout_ns)
{
	int64_t now = clock_now(), idle;
	int tries = 0;

	if (!state->start) {
		state->start = state->moved = now;
		state->deadline = clock_deadline(now, timeout_ns);
	}
	activity_waiting(ucx->group.activity, &ucx->group.waits, state->activity, waiter->request,
			 &waiter->subject, now);
	if (now >= state->deadline)
		return false;
	if (work)
		state->moved = now;
	idle = now - state->moved;

	if (idle < ucx->spin_ns && idle < YIELD_AFTER) {
		group_tell(&ucx->group);
		group_breathe(&ucx->group);
	} else if (idle < ucx->spin_ns && now >= ucx->no_yield_until) {
		yield(ucx, now);
	} else if (!group_unstall(&ucx->group, waiter->request, &tries)) {
		group_tell(&ucx->group);
		if (ucx->caller_watches || ucx->group.lost)
			sleep_on_futex(ucx, state);
		else
			sleep_on_worker(ucx, state, state->deadline - now);
		/* Spin again if that would have served, and else less and less. */
		ucx->spin_ns = clock_now() - state->moved < SPIN_MAX ?
				       SPIN_MAX :
				       (int64_t)max_u64((uint64_t)ucx->spin_ns / 4, SPIN_MIN);
	}
	return true;
}

/* Somebody has to go on watching the worker for those who stay behind. */
static NOINLINE void hand_over(struct ucx *ucx)
{
	if (ucx->group.sleepers)
		ucx_wake(&ucx->group, false);
	else
		watch_give(ucx);
}

int ucx_wait(struct ucx *ucx, struct waiter *waiter, int64_t timeout_ns)
{
	struct shmbell_group *group = &ucx->group;
	struct activity_wait activity = { .since = 0 };
	struct wait_state state = { .activity = &activity };
	int ret, tries = 0, passes = 0;

	for (;;) {
		uint32_t events = group->match.events;
		bool work;

		/* Pairs with ucx_wake(), which comes after what we are to see. */
		state.wakes = load_acquire(&ucx->wakes);
		work = ucx_pass(ucx, waiter->request,
				timeout_ns && ucx_spins(ucx) ? TRIES_PER_PASS : 1);
		ret = waiter->check(ucx, waiter);
		/* Another rank's message, which is behind nothing, may be next. */
		if (unlikely(ret == -ENOBUFS) && work && ++passes < PASSES_TO_TRY)
			continue;
		if (ret != -EINPROGRESS)
			break;
		work |= waiter->busy || events != group->match.events;
		if (unlikely(group->lost) && group->lost(group)) {
			ret = -ESHUTDOWN;
			break;
		}
		if (timeout_ns && load_once(&group->interrupts) && !ucx->leaving) {
			ret = -ECANCELED;
			break;
		}
		if (timeout_ns ? linger(ucx, waiter, &state, work, timeout_ns) :
				 work && ++passes < PASSES_TO_TRY)
			continue;
		if (!group_unstall(group, waiter->request, &tries)) {
			ret = timeout_ns ? -ETIMEDOUT : -EAGAIN;
			break;
		}
	}
	if (!state.slept && timeout_ns && ucx->spin_ns < SPIN_MAX)
		ucx->spin_ns += ucx->spin_ns / 8;
	if (state.slept && !ucx->caller_watches && (group->sleepers || ucx->armed))
		hand_over(ucx);
	activity_waited(group->activity, &group->waits, state.activity);
	return ret;
}

/* A join's or a leave's wait for the members. Whether @check gave 0 in time. */
bool ucx_await_links(struct ucx *ucx, int (*check)(struct ucx *ucx, struct waiter *waiter),
		     int64_t timeout_ns)
{
	struct waiter waiter = { .check = check };
	int ret;

	ucx->greeting = true;
	ret = ucx_wait(ucx, &waiter, timeout_ns);
	ucx->greeting = false;
	return !ret;
}
