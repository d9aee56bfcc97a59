// SPDX-License-Identifier: GPL-2.0
/* What happens under a slot's lock: ringing, waiting, and the change of holder. */
#include <linux/hrtimer.h>
#include <linux/nsproxy.h>
#include <linux/overflow.h>
#include <linux/sched/signal.h>
#include <linux/time_namespace.h>

#include "core.h"
#define CREATE_TRACE_POINTS
#include "trace.h"

struct sleeper {
	struct wait_queue_entry entry;
	const struct shmbell_rank *rank;
	const struct shmbell_ioc_wait *arg;
};

static void slot_work(struct work_struct *work)
{
	struct shmbell_slot *slot = container_of(work, struct shmbell_slot, work);

	shmbell_output_signal(slot, true);
	wake_up_poll(&slot->pollers, EPOLLIN | EPOLLRDNORM);
}

void shmbell_slot_init(struct shmbell_slot *slot, struct shmbell_rank_status *status)
{
	slot->status = status;
	init_waitqueue_head(&slot->sleepers);
	init_waitqueue_head(&slot->pollers);
	mutex_init(&slot->outputs_lock);
	INIT_LIST_HEAD(&slot->outputs);
	INIT_WORK(&slot->work, slot_work);
}

void shmbell_slot_hold(struct shmbell_slot *slot, struct shmbell_rank *rank)
{
	struct shmbell_rank_status *status = slot->status;
	u32 holder;

	lockdep_assert_held(&rank->region->lock);
	spin_lock_irq(&slot->sleepers.lock);
	holder = shmbell_status_succeed(status);
	rank->slot = slot;
	rank->table = current->files;
	rank->generation = shmbell_holder_generation(holder);
	rank->seen = status->events;
	/* Pairs with the acquire with which user space reads it before died and history. */
	smp_store_release(&status->holder, holder);
	spin_unlock_irq(&slot->sleepers.lock);
}

void shmbell_slot_vacate(struct shmbell_rank *rank, u32 state)
{
	struct shmbell_slot *slot = rank->slot;
	struct shmbell_rank_status *status = slot->status;

	lockdep_assert_held(&rank->region->lock);
	spin_lock_irq(&slot->sleepers.lock);
	WRITE_ONCE(rank->table, NULL);
	WRITE_ONCE(status->bells, 0);
	/* Pairs with the acquire with which user space reads it before the rank's last writes. */
	smp_store_release(&status->holder, shmbell_holder(rank->generation, state));
	wake_up_all_locked(&slot->sleepers);
	spin_unlock_irq(&slot->sleepers.lock);
	wake_up_all(&slot->pollers);
}

static bool target_reaches(const struct shmbell_target *target, u32 holder)
{
	/* A rank that was never held stands for its first holder. */
	if (!holder)
		holder = shmbell_holder(1, SHMBELL_HOLDER_HELD);
	if (target->flags & SHMBELL_TARGET_GENERATION)
		return holder == shmbell_holder(target->generation, SHMBELL_HOLDER_HELD);
	return shmbell_holder_state(holder) == SHMBELL_HOLDER_HELD;
}

void shmbell_slot_ring(struct shmbell_slot *slot, const struct shmbell_target *target,
		       enum shmbell_ring_mode mode)
{
	struct shmbell_rank_status *status = slot->status;
	bool polled = false;
	unsigned long flags;
	u32 due = 0;

	spin_lock_irqsave(&slot->sleepers.lock, flags);
	if (!target_reaches(target, status->holder))
		goto unlock;
	slot->rings += mode != SHMBELL_RING_OWN;
	due = target->bells & slot->bound;
	if (due)
		atomic_or((int)due, &slot->due);
	if (due && due == target->bells)
		goto unlock;

	/* Pairs with the acquire with which user space reads it before the ringer's data. */
	smp_store_release(&status->bells, status->bells | (target->bells & ~due));
	/* Likewise, and orders the bells and holder words before the count. */
	smp_store_release(&status->events, status->events + 1);
	if (mode == SHMBELL_RING_SYNC)
		__wake_up_locked_sync_key(&slot->sleepers, TASK_INTERRUPTIBLE, NULL);
	else
		wake_up_all_locked(&slot->sleepers);
	/* A poller queues itself, then takes the slot lock: it is seen here, or sees the ring. */
	polled = waitqueue_active(&slot->pollers);
unlock:
	spin_unlock_irqrestore(&slot->sleepers.lock, flags);

	if (mode == SHMBELL_RING_NESTED) {
		if (due || polled)
			queue_work(system_highpri_wq, &slot->work);
		return;
	}
	if (due)
		shmbell_output_signal(slot, false);
	if (polled)
		wake_up_poll(&slot->pollers, EPOLLIN | EPOLLRDNORM);
}
EXPORT_SYMBOL_GPL(shmbell_slot_ring);

/* Return how many ranks @target names, at least one, or an error. */
int shmbell_target_check(const struct shmbell_region *region, const struct shmbell_target *target)
{
	unsigned int word;
	int count = 0;

	if ((target->flags & ~SHMBELL_TARGET_GENERATION) ||
	    (target->bells && shmbell_region_on_device(region)))
		return -EOPNOTSUPP;
	for (word = 0; word < ARRAY_SIZE(target->ranks); word++) {
		u64 bits = target->ranks[word];

		if (bits && word * 64 + fls64(bits) > region->shape.ranks)
			return -EINVAL;
		count += hweight64(bits);
	}
	if (target->pad || !count)
		return -EINVAL;
	if (target->flags & SHMBELL_TARGET_GENERATION)
		return count == 1 && target->generation <= SHMBELL_GENERATION_MASK ? 1 : -EINVAL;
	return target->generation ? -EINVAL : count;
}

void shmbell_target_ring(struct shmbell_region *region, const struct shmbell_target *target,
			 enum shmbell_ring_mode mode)
{
	unsigned int word;
	u64 bits;

	for (word = 0; word < ARRAY_SIZE(target->ranks); word++) {
		for (bits = target->ranks[word]; bits; bits &= bits - 1) {
			u32 index = word * 64 + __ffs64(bits);

			trace_shmbell_ring(region, index, target->bells);
			if (!region->kind->forward || !region->kind->forward(region, index))
				shmbell_slot_ring(&region->slots[index], target, mode);
		}
	}
}

static bool wait_is_over(const struct shmbell_rank *rank, const struct shmbell_ioc_wait *arg)
{
	const struct shmbell_rank_status *status = rank->slot->status;

	return (status->bells & arg->bells) || shmbell_rank_error(rank) ||
	       ((arg->flags & SHMBELL_WAIT_EVENTS) && status->events != arg->events);
}

static int sleeper_wake(struct wait_queue_entry *entry, unsigned int mode, int sync, void *key)
{
	struct sleeper *sleeper = container_of(entry, struct sleeper, entry);

	if (!wait_is_over(sleeper->rank, sleeper->arg))
		return 0;
	return default_wake_function(entry, mode, sync, key);
}

/* Return false once the deadline, which is on the caller's clock, has passed. */
static bool sleep_until(u64 deadline_ns)
{
	struct timespec64 offset = {};
	ktime_t expires;

	/* timens_ktime_to_host() needs symbols that are not exported. */
	timens_add_monotonic(&offset);
	if (deadline_ns >= KTIME_MAX ||
	    check_sub_overflow((s64)deadline_ns, timespec64_to_ns(&offset), &expires)) {
		schedule();
		return true;
	}
	expires = max_t(ktime_t, expires, 0);
	return schedule_hrtimeout_range(&expires, current->timer_slack_ns, HRTIMER_MODE_ABS) != 0;
}

/* Called with the slot lock, which it drops while asleep. */
static int wait_locked(struct shmbell_rank *rank, const struct shmbell_ioc_wait *arg)
{
	struct sleeper sleeper = {
		.entry = { .private = current, .func = sleeper_wake },
		.rank = rank,
		.arg = arg,
	};
	wait_queue_head_t *queue = &rank->slot->sleepers;
	bool time_left = arg->deadline_ns;

	while (!wait_is_over(rank, arg)) {
		if (!time_left)
			return -ETIMEDOUT;
		if (signal_pending(current))
			return arg->flags & SHMBELL_WAIT_EVENTS ? -ERESTARTNOHAND : -ERESTARTSYS;
		rank->slot->sleeps++;
		__add_wait_queue(queue, &sleeper.entry);
		__set_current_state(TASK_INTERRUPTIBLE);
		spin_unlock_irq(&queue->lock);
		time_left = sleep_until(arg->deadline_ns);
		spin_lock_irq(&queue->lock);
		__remove_wait_queue(queue, &sleeper.entry);
		trace_shmbell_wake(rank->region, rank->index, rank->slot->status->bells);
	}
	return shmbell_rank_error(rank);
}

/* Sets arg->rung and arg->events on success and on -ETIMEDOUT. */
int shmbell_rank_wait(struct shmbell_rank *rank, struct shmbell_ioc_wait *arg)
{
	struct shmbell_slot *slot = rank->slot;
	struct shmbell_rank_status *status = slot->status;
	int err;

	spin_lock_irq(&slot->sleepers.lock);
	err = wait_locked(rank, arg);
	if (!err || err == -ETIMEDOUT) {
		arg->rung = status->bells & arg->bells;
		arg->events = status->events;
		if (arg->rung)
			WRITE_ONCE(status->bells, status->bells & ~arg->rung);
		if (arg->flags & SHMBELL_WAIT_CLEAR)
			rank->seen = arg->events;
	}
	spin_unlock_irq(&slot->sleepers.lock);
	return err;
}

__poll_t shmbell_rank_poll(struct file *file, poll_table *table)
{
	struct shmbell_rank *rank = file->private_data;
	struct shmbell_slot *slot = rank->slot;
	__poll_t mask = 0;

	poll_wait(file, &slot->pollers, table);
	spin_lock_irq(&slot->sleepers.lock);
	if (shmbell_rank_ended(rank))
		mask = EPOLLHUP;
	else if (shmbell_rank_error(rank) || slot->status->bells ||
		 slot->status->events != rank->seen)
		mask = EPOLLIN | EPOLLRDNORM;
	spin_unlock_irq(&slot->sleepers.lock);
	return mask;
}
