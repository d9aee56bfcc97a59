// SPDX-License-Identifier: MIT
/* A loop nested in libuv's. */
#include <uv.h>

#include <shmbell/attach.h>

#include "loops.h"

static struct shmbell_loop *loop;
static shmbell_hook hook;
static _Atomic int expiries;
static int passes, polls, messages, ends;
static uint32_t bells;

static void make_pass(uv_poll_t *poll, int status, int events)
{
	CHECK_EQ(status, 0);
	CHECK_GE(shmbell_loop_progress(loop), 0);
	passes++;
}

static void tick(uv_timer_t *timer)
{
	uv_stop(timer->loop);
}

static void nest(uv_loop_t *uv, uv_poll_t *poll)
{
	loop = new_loop();
	CHECK(!uv_loop_init(uv));
	CHECK(!uv_poll_init(uv, poll, shmbell_loop_fd(loop)));
	CHECK(!uv_poll_start(poll, UV_READABLE, make_pass));
}

/* Once the loop has come to rest, libuv goes on to a timer of its own with no pass. */
static void rest_and_close(uv_loop_t *uv, uv_poll_t *poll)
{
	uv_timer_t timer;

	while (due(loop, BRIEF))
		uv_run(uv, UV_RUN_ONCE);
	passes = 0;
	CHECK(!uv_timer_init(uv, &timer));
	uv_update_time(uv);
	CHECK(!uv_timer_start(&timer, tick, 20, 0));
	uv_run(uv, UV_RUN_DEFAULT);
	CHECK_EQ(passes, 0);
	uv_close((uv_handle_t *)&timer, NULL);
	uv_close((uv_handle_t *)poll, NULL);
	uv_run(uv, UV_RUN_DEFAULT);
	CHECK(!uv_loop_close(uv));
	OK(shmbell_loop_destroy(loop));
}

static int poll_five_times(void *unused)
{
	return ++polls == 5 ? shmbell_hook_deactivate(loop, hook) : 0;
}

static void *activate_later(void *unused)
{
	until_asleep(getpid());
	OK(shmbell_hook_activate(loop, hook));
	return NULL;
}

CASE(timers_and_hooks_wake_libuv, 0)
{
	pthread_t other;
	uv_poll_t poll;
	uv_loop_t uv;

	nest(&uv, &poll);
	OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &expiries), MS, 0));
	while (!expiries)
		uv_run(&uv, UV_RUN_ONCE);
	hook = new_hook(loop, poll_five_times, NULL);
	CHECK(!pthread_create(&other, NULL, activate_later, NULL));
	while (polls < 5)
		uv_run(&uv, UV_RUN_ONCE);
	pthread_join(other, NULL);
	CHECK_EQ(passes, 6);
	rest_and_close(&uv, &poll);
}

static void on_bells(void *g, uint32_t rung)
{
	bells |= rung;
}

static void on_message(void *g, struct shmbell_message **message,
		       const struct shmbell_status *status)
{
	OK(shmbell_recv_claimed(g, message, NULL, 0, NULL, 0));
	messages++;
}

static void on_end(void *g, const struct shmbell_status *status)
{
	CHECK_EQ(status->flags, SHMBELL_STATUS_DIED);
	ends++;
}

static void ring_send_and_die(struct shmbell_group *g)
{
	await(1);
	nap(BRIEF);
	OK(shmbell_ring(g, 0, 4));
	nap(BRIEF);
	OK(shmbell_send(g, 0, 1, NULL, 0, PATIENCE));
	nap(BRIEF);
	die(g);
}

CASE(an_attached_group_wakes_libuv, BELLS | MESSAGES | POLL | EVENTFD | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	struct shmbell_callbacks callbacks = {
		.size = sizeof(callbacks),
		.bells = 4,
		.context = g,
		.on_bells = on_bells,
		.on_message = on_message,
		.on_end = on_end,
	};
	pid_t peer = SPAWN(ring_send_and_die, 1, 2);
	uv_poll_t poll;
	uv_loop_t uv;

	nest(&uv, &poll);
	OK(shmbell_loop_attach(loop, g, &callbacks));
	reach(1);
	while (!ends)
		uv_run(&uv, UV_RUN_ONCE);
	CHECK_EQ(bells, 4);
	CHECK_EQ(messages, 1);
	reap_killed(peer);
	rest_and_close(&uv, &poll);
}
