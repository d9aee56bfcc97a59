// SPDX-License-Identifier: MIT
/*
 * The wires of this process. A packet lies at its sender until the receiver fetches it, so a wire
 * stays after its group has left, and exit() waits for the receivers.
 */
#include "transport/hccl/wire.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/futex.h"

/* How long a wire may take after its deadline. With its descriptors closed, it may never wake. */
#define THREAD_GRACE SECOND

/* Guards the list, and keeps its wires from being freed. Taken outside a wire's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list wires = { &wires, &wires };
static uint32_t changes; /* a futex: some wire has gone, or is nearer to it */
static int hook_error;

struct vendor_user hccl_user = { .spec = &hccd_spec };
__thread volatile sig_atomic_t wire_entered;

void linger_notify(void)
{
	futex_count(&changes);
}

void linger_add(struct wire *wire)
{
	pthread_mutex_lock(&lock);
	list_add_tail(&wire->node, &wires);
	pthread_mutex_unlock(&lock);
}

void linger_remove(struct wire *wire)
{
	pthread_mutex_lock(&lock);
	list_del(&wire->node);
	pthread_mutex_unlock(&lock);
	linger_notify();
}

typedef bool wire_fn(struct wire *wire, const struct wire *other);

/* Call @visit on every wire, under its lock. Whether any gave true. */
static bool any_wire(wire_fn *visit, const struct wire *other)
{
	struct wire *wire;
	bool any = false;

	pthread_mutex_lock(&lock);
	list_for_each_entry(wire, &wires, node)
		any |= wire_locked(wire, visit(wire, other));
	pthread_mutex_unlock(&lock);
	return any;
}

static bool await_none(wire_fn *test, const struct wire *other, int64_t deadline)
{
	for (;;) {
		/* Pairs with the addition, which follows the change. */
		uint32_t seen = load_acquire(&changes);

		if (!any_wire(test, other))
			return true;
		if (clock_now() >= deadline)
			return false;
		futex_sleep(&changes, seen, deadline);
	}
}

/* One that owes nothing goes by itself in a moment. Until then a newcomer might connect to it. */
static bool in_the_way(struct wire *wire, const struct wire *joiner)
{
	return wire->leaving && !strcmp(wire->table, joiner->table) &&
	       (wire->rank == joiner->rank || !wire_owes(wire));
}

int linger_await(const struct wire *wire, int64_t deadline)
{
	if (await_none(in_the_way, wire, deadline))
		return 0;
	return fail(EBUSY,
		    "this process has left that group, whose ranks have not fetched all that it "
		    "sent within %s",
		    text_time(wire->patience_ns).s);
}

static bool begin_exit(struct wire *wire, const struct wire *unused UNUSED)
{
	wire->exiting = true;
	wire->deadline = clock_deadline(clock_now(), wire->patience_ns);
	drive_hurry(wire);
	return false;
}

static bool busy(struct wire *wire, const struct wire *unused UNUSED)
{
	if (wire->leaving)
		return clock_now() - THREAD_GRACE < wire->deadline;
	return wire_owes(wire) && clock_now() < wire->deadline;
}

static bool end_exit(struct wire *wire, const struct wire *unused UNUSED)
{
	wire->deadline = 0;
	return false;
}

/* Every wire's service notifies us, and gives up at its deadline. */
void linger_flush(void)
{
	if (wire_entered)
		return;
	any_wire(begin_exit, NULL);
	while (!await_none(busy, NULL, clock_now() + THREAD_GRACE))
		;
	any_wire(end_exit, NULL);
	vendor_user_at_exit(&hccl_user, 0);
}

/* The wires stay with the parent, one of whose threads may have held the lock. */
static void in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	list_init(&wires);
}

static void hook_process(void)
{
	hook_error = pthread_atfork(NULL, NULL, in_child) || atexit(linger_flush);
}

int linger_watch_exit(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, hook_process);
	return hook_error ? fail(ENOMEM, "no memory to watch for fork and exit") : 0;
}
