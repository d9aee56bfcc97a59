// SPDX-License-Identifier: MIT
/* An event loop rests while a long message stands still at its sender. */
#include <shmbell/attach.h>

#include "loops.h"
#include "requests.h"

#define FEW 100 /* turns of a loop; one that spins makes any number */
#define QUIET_TIME (100 * MS)

static struct shmbell_group *g;
static struct shmbell_loop *loop;
static void *buffer;
static bool received;

static void check_attempt(int result)
{
	if (result == -EAGAIN)
		return;
	OK(result);
	CHECK(!received && pattern_holds(buffer, LARGE, 1));
	received = true;
}

static void try_receive(void *unused)
{
	check_attempt(shmbell_recv(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, buffer, LARGE, NULL, 0));
}

static void try_claimed(void *unused, struct shmbell_message **message,
			const struct shmbell_status *status)
{
	check_attempt(shmbell_recv_claimed(g, message, buffer, LARGE, NULL, 0));
}

/* One turn of either kind of loop. False if nothing happened within @timeout. */
static bool turn(int64_t timeout)
{
	int result;

	if (loop)
		return due(loop, timeout) && (CHECK_GE(shmbell_loop_progress(loop), 0), true);
	try_receive(NULL);
	if (received)
		return true;
	result = shmbell_arm(g);
	if (result == -EBUSY)
		return true;
	OK(result);
	return readable(shmbell_fd(g), timeout);
}

static void comes_to_rest(void)
{
	for (int turns = 0; turn(QUIET_TIME); turns++)
		CHECK_LE(turns, FEW);
	CHECK(!received);
}

/* The message stands still before its first byte, and again after a part. */
static void send_by_fits(struct shmbell_group *sender)
{
	struct transfer out = start_send(sender, 0, 1, LARGE);

	reach(1);
	await(2);
	CHECK(pending(&out));
	reach(3);
	await(4);
	OK(collect(&out, NULL));
	idle(sender);
}

static void rests_and_then_receives(const struct shmbell_callbacks *callbacks, size_t store_bytes)
{
	pid_t sender;

	reach(0);
	received = false;
	g = JOIN(0, 2, .store_bytes = store_bytes);
	if (callbacks) {
		loop = new_loop();
		OK(shmbell_loop_attach(loop, g, callbacks));
	}
	sender = SPAWN(send_by_fits, 1, 2, STEPWISE);
	for (int step = 1; step <= 3; step += 2) {
		await(step);
		stop_rank(sender);
		comes_to_rest();
		continue_rank(sender);
		reach(step + 1);
	}
	while (!received)
		CHECK(turn(PATIENCE));
	if (loop)
		OK(shmbell_loop_destroy(loop));
	leave(g);
	kill_rank(sender);
}

static void with_either_store(const struct shmbell_callbacks *callbacks)
{
	buffer = allocate(LARGE);
	rests_and_then_receives(callbacks, 0);
	rests_and_then_receives(callbacks, 64 * KIB);
	free(buffer);
}

#define CALLBACKS(...) \
	(&(struct shmbell_callbacks){ .size = sizeof(struct shmbell_callbacks), __VA_ARGS__ })

CASE(a_loop_that_receives_and_arms_rests, MESSAGES | POLL)
{
	with_either_store(NULL);
}

CASE(an_attached_loop_that_receives_on_activity_rests, MESSAGES | POLL)
{
	with_either_store(CALLBACKS(.on_activity = try_receive));
}

CASE(an_attached_loop_that_receives_claims_rests, MESSAGES | POLL)
{
	with_either_store(CALLBACKS(.on_message = try_claimed));
}
