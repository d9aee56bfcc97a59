// SPDX-License-Identifier: MIT
/* The one loop in which every call waits: make a pass, spin for a while, then sleep. */
#include "backend/shm/loan.h"

#include <sched.h>

#include "base/clock.h"
#include "base/thread.h"

#define SPIN_MIN (500)
#define SPIN_MAX (50 * MICROSECOND)
/* A sleep shorter than this was not worth it. Also how long a peer that we woke may take. */
#define SPIN_NEAR (200 * MICROSECOND)
#define SHORT_SPINS 128
#define SPINS_PER_CLOCK 32

#define CROWDED_WAITS 4 /* how long one sign of sharing a CPU is believed */
#define SLOW_YIELD MILLISECOND /* the CPU went to somebody who does not yield it back */

#define WATCH_WORDS (5 + 3 * HOT_LINKS + 8)

/* Words that a thread reads without the lock. A change in any of them calls for a pass. */
struct watch {
	unsigned int count;
	bool incomplete; /* there are more than fit, or one has changed already */
	struct {
		const uint32_t *word;
		uint32_t value;
	} item[WATCH_WORDS];
};

struct wait_state {
	int64_t start, deadline, spin_until;
	uint32_t events; /* the region's count, read before the pass */
	bool announced, slept;
	struct activity_wait *activity;
};

static void set_spin(struct shm *shm, int64_t spin_ns)
{
	shm->spin_ns = spin_ns < SPIN_MIN ? SPIN_MIN : spin_ns > SPIN_MAX ? SPIN_MAX : spin_ns;
	shm->short_spins = shm->crowded || shm->spin_ns == SPIN_MIN ? 0 : SHORT_SPINS;
}

void shm_wait_init(struct shm *shm)
{
	set_spin(shm, SPIN_MAX);
	if (shm->region->ops->serve && thread_may_starve())
		shm->region->serve_at = clock_now();
}

static void watch_word(struct watch *watch, const uint32_t *word, uint32_t value)
{
	if (watch->count == WATCH_WORDS) {
		watch->incomplete = true;
		return;
	}
	watch->item[watch->count].word = word;
	watch->item[watch->count++].value = value;
}

/* Whether the stamp is there already. */
static bool watch_stamp(struct watch *watch, const uint32_t *stamp, uint32_t position)
{
	uint32_t value = load_once(stamp);

	watch_word(watch, stamp, value);
	return value == position + 1;
}

static void watch_frames(const struct shm *shm, int lender, struct watch *watch)
{
	const struct taking *taking = &shm->loans->takings[lender];
	const struct shm_frame *frame =
		&taking->shared->frame[taking->seen & shm->loans->frame_mask];

	watch->incomplete |= watch_stamp(watch, &frame->stamp, taking->seen);
}

static void watch_links(struct shm *shm, const struct waiter *waiter, struct watch *watch)
{
	for (unsigned int i = 0; i < shm->hot_count; i++) {
		const struct link *link = shm->hot[i];
		const uint32_t *stamp = &link->in.slots[link->in.head & shm->slot_mask].stamp;

		if (watch_stamp(watch, stamp, link->in.head) &&
		    !rankset_has(&shm->group.match.jammed, link->rank))
			watch->incomplete = true;
		if (link->rank < shm->group.lenders)
			watch_frames(shm, link->rank, watch);
		if (waiter->for_bells)
			watch_word(watch, &link->theirs->ring, link->ring);
	}
	for_each_rank(rank, &shm->sending) {
		const struct link *link = &shm->links[rank];

		watch_word(watch, &link->theirs->head, link->out.head);
		if (link->out.offers)
			watch_word(watch, &link->theirs->grant, link->out.grant);
	}
}

static bool changed(const struct watch *watch)
{
	for (unsigned int i = 0; i < watch->count; i++)
		if (load_once(watch->item[i].word) != watch->item[i].value)
			return true;
	return false;
}

/* Spinning on a CPU that the awaited rank needs only delays it. Find out from who waited here last. */
static void check_crowding(struct shm *shm)
{
	static __thread char thread;
	struct shm_cpu *cpus = shm_at(shm, shm->layout.cpus);
	uint32_t cpu = shm->region->first_cpu + (uint32_t)sched_getcpu();
	uint32_t *word = &cpus[cpu % SHM_CPUS].waiter;
	uint32_t last = load_once(word);
	uint32_t self = (uint32_t)((uintptr_t)&thread >> 12 << 9) | (uint32_t)(shm->group.rank + 1);

	if (last != self)
		store_once(word, self);
	if (last && last != self)
		shm->crowded = CROWDED_WAITS;
	else if (shm->crowded)
		shm->crowded--;
	set_spin(shm, shm->spin_ns);
}

static void yield(struct shm *shm, struct wait_state *state, int64_t now)
{
	int64_t took;

	if (now < shm->no_yield_until) {
		state->spin_until = now;
		return;
	}
	group_unlock(&shm->group);
	sched_yield();
	took = clock_now() - now;
	activity_clock(state->activity, now + took);
	group_lock(&shm->group);
	/* A sleeper is woken ahead of such a thread, and one that yields is not. */
	if (took > SLOW_YIELD)
		shm->no_yield_until = now + 4 * took;
}

static void spin(struct shm *shm, const struct waiter *waiter, const struct wait_state *state)
{
	int64_t until = state->spin_until < state->deadline ? state->spin_until : state->deadline;
	struct watch watch;

	watch.count = 0;
	watch.incomplete = false;
	if (waiter->word)
		watch_word(&watch, waiter->word, waiter->value);
	watch_word(&watch, shm->epoch_word, shm->epoch);
	watch_word(&watch, shm->region->events, state->events);
	watch_word(&watch, &shm->shared->any_news, 0);
	if (shm->group.locking)
		watch_word(&watch, &shm->group.match.events, shm->group.match.events);
	watch_links(shm, waiter, &watch);

	group_unlock(&shm->group);
	for (unsigned int i = 1; !watch.incomplete && !changed(&watch); i++) {
		cpu_relax();
		if (!(i % SPINS_PER_CLOCK) && activity_clock(state->activity, clock_now()) >= until)
			break;
	}
	group_lock(&shm->group);
}

static void retract(struct shm *shm, struct wait_state *state)
{
	if (state->announced && !shm->group.sleepers)
		shm_retract(shm, SLEEP_WAITING);
	state->announced = false;
}

static void doze(struct shm *shm, struct wait_state *state)
{
	struct shmbell_group *group = &shm->group;

	/* The module's wait would then return at once, and on memfd: nobody would wake us. */
	if (shm_note_closed(shm))
		return;
	group_tell(group);
	group_lie_down(group);
	shm->region->ops->sleep(shm->region, state->events, state->deadline);
	group_get_up(group);
	state->slept = true;
	retract(shm, state);
}

/* Spin longer after waits that spinning would have served, and less after the others. */
static void adapt(struct shm *shm, const struct wait_state *state, bool timed_out)
{
	int64_t now;

	if (timed_out) {
		rut_leave(&shm->rut);
		set_spin(shm, shm->spin_ns / 4);
	} else if (!state->slept) {
		set_spin(shm, 2 * shm->spin_ns);
	} else {
		now = activity_clock(state->activity, clock_now());
		rut_slept(&shm->rut, state->start, now);
		set_spin(shm, now - state->start < SPIN_NEAR ? SPIN_MAX : shm->spin_ns / 4);
	}
}

static int64_t spin_time(const struct shm *shm, int64_t now, int64_t usual_ns)
{
	return shm->crowded ? usual_ns : rut_spin(&shm->rut, now, usual_ns);
}

static void begin(struct shm *shm, struct wait_state *state, int64_t now, int64_t timeout_ns)
{
	/* Otherwise two ranks that both slept once would take turns at sleeping for ever. */
	int64_t spin_ns = shm->woke_peer && shm->spin_ns == SPIN_MAX ? SPIN_NEAR : shm->spin_ns;

	state->start = now;
	state->deadline = clock_deadline(now, timeout_ns);
	state->spin_until = now + spin_time(shm, now, spin_ns);
	shm->woke_peer = false;
}

/* Pass the time after a pass that did @work. False once it is up. */
static bool linger(struct shm *shm, const struct waiter *waiter, struct wait_state *state, int work,
		   int64_t timeout_ns)
{
	int64_t now = clock_now();

	if (!state->start)
		begin(shm, state, now, timeout_ns);
	activity_waiting(shm->group.activity, &shm->group.waits, state->activity, waiter->request,
			 &waiter->subject, now);
	if (now >= state->deadline)
		return false;

	if (work) {
		retract(shm, state);
		state->spin_until = now + spin_time(shm, now, SPIN_MAX);
		group_breathe(&shm->group);
	} else if (state->announced) {
		doze(shm, state);
	} else if (now < state->spin_until) {
		check_crowding(shm);
		if (shm->crowded)
			yield(shm, state, now);
		else
			spin(shm, waiter, state);
	} else {
		shm_announce(shm, SLEEP_WAITING);
		state->announced = true;
	}
	return true;
}

int shm_wait(struct shm *shm, struct waiter *waiter, int64_t timeout_ns)
{
	struct wait_state state = { 0 };
	int ret, work, tries = 0;

	state.activity = &(struct activity_wait){ 0 };
	for (;;) {
		/*
		 * Pairs with the count's release by whoever wakes us, after what we are to see. It
		 * must be from before the announcement: a peer wakes each one only once, perhaps
		 * late and for something that we have dealt with, and that wake must end the sleep.
		 */
		if (!state.announced)
			state.events = load_acquire(shm->region->events);
		work = shm_pass(shm, waiter->request);
		ret = shm->lost ?: waiter->check(shm, waiter);
		if (ret != -EINPROGRESS)
			break;
		if (timeout_ns && load_once(&shm->group.interrupts)) {
			ret = -ECANCELED;
			break;
		}
		if (state.announced && !work && group_unstall(&shm->group, waiter->request, &tries))
			continue;
		if (timeout_ns && linger(shm, waiter, &state, work, timeout_ns)) {
			tries = 0;
			if (state.slept && waiter->request &&
			    shm_recv_woken(shm, waiter->request)) {
				ret = 0;
				break;
			}
		} else if (!group_unstall(&shm->group, waiter->request, &tries)) {
			ret = timeout_ns ? -ETIMEDOUT : -EAGAIN;
			break;
		}
	}
	retract(shm, &state);
	if (state.start)
		adapt(shm, &state, ret == -ETIMEDOUT);
	activity_waited(shm->group.activity, &shm->group.waits, state.activity);
	return ret;
}
