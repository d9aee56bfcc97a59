// SPDX-License-Identifier: MIT
/* Waiting for a queue's lock, for an item, and for room. */
#include "python/queue.h"

#include <sched.h>

#include "transport/endpoint.h"

#define LOCK_SPINS 8 /* of a microsecond each */
#define LOCK_NAP (10 * MILLISECOND) /* between two looks at whether the holder lives */
#define LOCK_PATIENCE SECOND /* even with no timeout left: the holder may only lack a CPU */

#define SPIN_WORTH (30 * MICROSECOND) /* about what a sleep and a wake-up cost */
#define SPIN_WAKE_UP (200 * MICROSECOND) /* how long a peer that we woke may take */
#define SLOW_YIELD (500 * MICROSECOND) /* the CPU went to somebody who does not yield it back */
#define MOST_LOSSES 10

/* A wake-up is lost if its ringer or the sleeper that it woke is killed just then. */
#define LONGEST_SLEEP (500 * MILLISECOND)

static void sleep_on(struct queue_bell *bell, uint32_t seen, int64_t until)
{
	PyThreadState *thread = PyEval_SaveThread();

	queue_bell_sleep(bell, seen, until);
	PyEval_RestoreThread(thread);
}

static int lock(struct queue *queue, int64_t deadline, int64_t patience, bool interruptible)
{
	struct queue_bell *bell = &queue->file.header->unlocked;
	int ret = queue_trylock(&queue->file, false);

	for (unsigned int tries = 0; ret == -EBUSY; tries++) {
		uint32_t seen = load_acquire(&bell->rings);
		int64_t now = clock_now();

		if (!tries && deadline < now + patience)
			deadline = now + patience;
		ret = queue_trylock(&queue->file, tries >= LOCK_SPINS);
		if (ret != -EBUSY)
			break;
		if (tries < LOCK_SPINS) {
			while (load_once(&bell->rings) == seen && clock_now() < now + MICROSECOND)
				cpu_relax();
			continue;
		}
		if (now >= deadline)
			return -ETIMEDOUT;
		sleep_on(bell, seen, now + LOCK_NAP);
		if (interruptible && PyErr_CheckSignals())
			return RAISED;
	}
	return ret;
}

int queue_lock(struct queue *queue, int64_t deadline)
{
	return lock(queue, deadline, LOCK_PATIENCE, true);
}

int queue_lock_briefly(struct queue *queue)
{
	return lock(queue, 0, LOCK_NAP, false);
}

/* The longer spin gets two processes out of waking each other in turn, as in progress/spin.c. */
static void spin(struct queue_backoff backoffs[2], const struct queue_bell *bell, uint32_t seen,
		 int64_t start, int64_t deadline)
{
	struct queue_backoff *backoff = &backoffs[thread_woke_peer];
	int64_t limit = thread_woke_peer ? SPIN_WAKE_UP : SPIN_WORTH;
	int64_t now, until = (int64_t)min_u64(start + limit, deadline);
	PyThreadState *thread;

	thread_woke_peer = false;
	if (backoff->skips) {
		backoff->skips--;
		return;
	}
	thread = PyEval_SaveThread();
	/* The peer may need this CPU, and where it does not a yield is short. */
	for (now = start; now < until && load_once(&bell->rings) == seen; now = clock_now())
		sched_yield();
	PyEval_RestoreThread(thread);
	if (now - start < SPIN_WORTH) {
		backoff->losses -= !!backoff->losses;
		return;
	}
	backoff->losses += now - start > SLOW_YIELD ? 4 : 1;
	backoff->losses = (unsigned int)min_u64(backoff->losses, MOST_LOSSES);
	backoff->skips = (1U << backoff->losses) - 1;
}

/* Without the lock, this is a hint. */
bool queue_is_ready(const struct queue *queue, bool for_room)
{
	uint64_t items = load_once(&queue->file.header->items);

	return for_room ? !queue->maxsize || items < queue->maxsize : items;
}

static struct queue_bell *bell_of(struct queue *queue, const struct queue_wait *wait)
{
	return wait->for_room ? &queue->file.header->removed : &queue->file.header->added;
}

int queue_lock_ready(struct queue *queue, struct queue_wait *wait)
{
	struct queue_bell *bell = bell_of(queue, wait);

	for (bool first = true;; first = false) {
		int ret = queue_lock(queue, wait->deadline);
		uint32_t seen;
		int64_t now;

		if (ret || queue_is_ready(queue, wait->for_room))
			return ret;
		/* Whoever makes it ready takes the lock after this, and then rings. */
		seen = load_once(&bell->rings);
		queue_unlock(&queue->file, 0);
		now = clock_now();
		queue_tidy(queue, now);
		if (now >= wait->deadline)
			return -ETIMEDOUT;
		if (first)
			spin(queue->backoffs[wait->for_room], bell, seen, now, wait->deadline);
		if (PyErr_CheckSignals())
			return RAISED;
		if (load_once(&bell->rings) != seen)
			continue;
		sleep_on(bell, seen, (int64_t)min_u64(now + LONGEST_SLEEP, wait->deadline));
		wait->slept = true;
		if (PyErr_CheckSignals())
			return RAISED;
	}
}

void queue_wait_end(struct queue *queue, const struct queue_wait *wait)
{
	if (wait->slept && queue_is_ready(queue, wait->for_room))
		queue_bell_ring(bell_of(queue, wait));
}
