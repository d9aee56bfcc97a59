// SPDX-License-Identifier: MIT
/* Timers: a heap of deadlines, and one timerfd that is set to the first of them. */
#include "loop/loop.h"

#include <stdlib.h>
#include <sys/timerfd.h>

#include "base/clock.h"

#define STOPPED UINT32_MAX

/* Beyond this many changes of the first deadline in this time, each does not get a system call. */
#define BURST_CHANGES 16
#define BURST_TIME MILLISECOND
#define AT_ONCE 1

struct timer {
	struct slot slot;
	shmbell_timer_fn *callback;
	void *context;
	int64_t period_ns; /* 0 for a one-shot */
	uint32_t place; /* in the heap, or STOPPED */
};

struct expiry {
	int64_t deadline;
	struct timer *timer;
};

void timers_init(struct timers *timers)
{
	slots_init(&timers->slots, SLOT_TIMER, sizeof(struct timer));
	timers->fd = -1;
	timers->armed = NEVER;
}

void timers_destroy(struct timers *timers)
{
	private_close(&timers->fd);
	slots_destroy(&timers->slots);
	free(timers->heap);
}

static void put(struct timers *timers, uint32_t place, struct expiry expiry)
{
	timers->heap[place] = expiry;
	expiry.timer->place = place;
}

/* Fill the hole at @place, and move @expiry up or down to where it belongs. */
static void sift(struct timers *timers, uint32_t place, struct expiry expiry)
{
	struct expiry *heap = timers->heap;

	for (; place && heap[(place - 1) / 2].deadline > expiry.deadline; place = (place - 1) / 2)
		put(timers, place, heap[(place - 1) / 2]);
	for (uint32_t child; (child = 2 * place + 1) < timers->started; place = child) {
		child += child + 1 < timers->started &&
			 heap[child + 1].deadline < heap[child].deadline;
		if (heap[child].deadline >= expiry.deadline)
			break;
		put(timers, place, heap[child]);
	}
	put(timers, place, expiry);
}

static void unqueue(struct timers *timers, struct timer *timer)
{
	if (timer->place != --timers->started)
		sift(timers, timer->place, timers->heap[timers->started]);
	timer->place = STOPPED;
}

static int64_t first_deadline(const struct timers *timers)
{
	return timers->started ? timers->heap[0].deadline : NEVER;
}

/* This also makes a descriptor that has expired quiet again. */
static void arm(struct timers *timers, int64_t deadline)
{
	struct itimerspec when = { .it_value = clock_timespec(deadline == NEVER ? 0 : deadline) };

	timers->armed = deadline;
	timerfd_settime(timers->fd, TFD_TIMER_ABSTIME, &when, NULL);
}

/* In a burst the descriptor is left to expire early, once, and that pass sets it right. */
static void follow_first(struct timers *timers, int64_t now)
{
	int64_t deadline = first_deadline(timers);

	if (timers->expiring || deadline == timers->armed)
		return;
	if (now - timers->burst_start > BURST_TIME) {
		timers->burst_start = now;
		timers->burst_changes = 0;
	}
	if (++timers->burst_changes <= BURST_CHANGES)
		arm(timers, deadline);
	else if (deadline < timers->armed)
		arm(timers, AT_ONCE);
}

/* So that starting cannot fail. */
static bool reserve(struct timers *timers)
{
	uint32_t room = 2 * timers->room + SLOT_FIRST_CHUNK;
	struct expiry *heap;

	if (timers->slots.free || timers->slots.count < timers->room)
		return true;
	heap = reallocarray(timers->heap, room, sizeof(*heap));
	if (!heap)
		return false;
	timers->heap = heap;
	timers->room = room;
	return true;
}

int shmbell_timer_create(struct shmbell_loop *loop, shmbell_timer_fn *callback, void *context,
			 shmbell_timer *handle)
{
	const char *call = "creating a timer";
	int ret = loop_check_create(loop, call, callback, handle);
	struct timer *timer;

	if (ret)
		return ret;
	pthread_mutex_lock(&loop->lock);
	timer = reserve(&loop->timers) ? slot_take(&loop->timers.slots) : NULL;
	if (timer) {
		timer->callback = callback;
		timer->context = context;
		timer->place = STOPPED;
		*handle = slot_publish(&loop->timers.slots, &timer->slot);
	}
	pthread_mutex_unlock(&loop->lock);
	return timer ? 0 : fail(ENOMEM, "%s: out of memory", call);
}

static void start(struct timers *timers, struct timer *timer, int64_t now, int64_t period_ns)
{
	uint32_t place = timer->place == STOPPED ? timers->started++ : timer->place;

	sift(timers, place, (struct expiry){ clock_deadline(now, period_ns), timer });
	if (!place || !timer->place)
		follow_first(timers, now);
}

int shmbell_timer_start(struct shmbell_loop *loop, shmbell_timer handle, int64_t period_ns,
			uint32_t flags)
{
	const char *call = "starting a timer";
	int ret = loop_check(loop, call);
	struct timer *timer;
	int64_t now;

	if (ret)
		return ret;
	if (flags & ~SHMBELL_TIMER_PERIODIC)
		return fail(EOPNOTSUPP, "%s: unknown flags %#x", call,
			    flags & ~SHMBELL_TIMER_PERIODIC);
	if (period_ns <= 0)
		return fail(EINVAL, "%s: the period is %s, and must be above 0", call,
			    text_time(period_ns).s);
	now = clock_now();
	pthread_mutex_lock(&loop->lock);
	timer = slot_find(&loop->timers.slots, handle);
	if (timer && !(loop->timers.stopped == handle && loop_is_runner(loop))) {
		timer->period_ns = flags ? period_ns : 0;
		start(&loop->timers, timer, now, period_ns);
	}
	pthread_mutex_unlock(&loop->lock);
	return timer ? 0 : slot_unknown(&loop->timers.slots, call);
}

static int stop(struct shmbell_loop *loop, shmbell_timer handle, bool revoke, const char *call)
{
	struct timers *timers = &loop->timers;
	struct timer *timer;

	pthread_mutex_lock(&loop->lock);
	timer = slot_find(&timers->slots, handle);
	if (timer && timer->place != STOPPED) {
		bool was_first = !timer->place;

		unqueue(timers, timer);
		if (was_first)
			follow_first(timers, clock_now());
	}
	if (timer && revoke) {
		slot_revoke(&timer->slot);
		slot_give_back(&timers->slots, &timer->slot);
	}
	if (timer && load_ordered(&loop->calling) == handle && !loop_is_runner(loop)) {
		timers->stopped = handle;
		loop_await(loop, handle);
	}
	pthread_mutex_unlock(&loop->lock);
	return timer ? 0 : slot_unknown(&timers->slots, call);
}

int shmbell_timer_stop(struct shmbell_loop *loop, shmbell_timer handle)
{
	const char *call = "stopping a timer";

	return loop_check(loop, call) ?: stop(loop, handle, false, call);
}

int shmbell_timer_destroy(struct shmbell_loop *loop, shmbell_timer handle)
{
	const char *call = "destroying a timer";

	return loop_check(loop, call) ?: stop(loop, handle, true, call);
}

/* Drops the lock meanwhile. */
static void call_first(struct shmbell_loop *loop, int64_t now)
{
	struct timers *timers = &loop->timers;
	struct expiry first = timers->heap[0];
	shmbell_timer_fn *callback = first.timer->callback;
	void *context = first.timer->context;
	int64_t period_ns = first.timer->period_ns, missed = 0;

	if (period_ns) {
		missed = (now - first.deadline) / period_ns;
		first.deadline = clock_deadline(first.deadline + missed * period_ns, period_ns);
		sift(timers, 0, first);
	} else {
		unqueue(timers, first.timer);
	}
	loop_call_begin(loop, load_once(&first.timer->slot.word));
	pthread_mutex_unlock(&loop->lock);
	callback(context, (uint64_t)missed);
	loop_call_end(loop);
	pthread_mutex_lock(&loop->lock);
	timers->stopped = 0;
}

/* What falls due meanwhile waits for the next pass, so that no timer starves the rest. */
int timers_expire(struct shmbell_loop *loop)
{
	struct timers *timers = &loop->timers;
	int64_t now = clock_now();
	int calls = 0;

	pthread_mutex_lock(&loop->lock);
	timers->expiring = true;
	for (; first_deadline(timers) <= now; calls++)
		call_first(loop, calls ? clock_now() : now);
	timers->expiring = false;
	arm(timers, first_deadline(timers));
	pthread_mutex_unlock(&loop->lock);
	return calls;
}
