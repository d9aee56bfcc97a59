// SPDX-License-Identifier: GPL-2.0
/*
 * Eventfds that bells signal (outputs), and eventfds that ring bells (inputs).
 *
 * An input rings with interrupts off, so one eventfd may ring only so many ranks. The outputs that
 * it reaches are signalled by a worker, whose time no cgroup pays for. Where such an output is an
 * input again, the worker feeds itself, perhaps in a cycle. That is a relay, and it is paced.
 */
#include <linux/eventfd.h>
#include <linux/file.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "core.h"

#define RELAY_MS 1 /* of its owner's turns, for each rank that a relay rings */

struct binding {
	struct list_head node;
	struct shmbell_region *region;
	struct file *file;
	struct eventfd_ctx *eventfd;
	/* Of an output. */
	u32 bells; /* not 0, and in no other output of the slot */
	struct delayed_work relay;
	/* Of an input. */
	struct shmbell_target target;
	int rings; /* the ranks in @target, once they count in eventfd_rings */
	struct wait_queue_entry entry;
	wait_queue_head_t *queue;
	poll_table table;
};

/* By an eventfd's address: how many ranks its inputs ring, in all regions together. */
static DEFINE_XARRAY_FLAGS(eventfd_rings, XA_FLAGS_ACCOUNT);
static DEFINE_MUTEX(rings_lock); /* serialises its changes; nests in region->lock */

static int rings_of(const struct binding *binding)
{
	return (int)xa_to_value(xa_load(&eventfd_rings, (unsigned long)binding->eventfd));
}

static int rings_add(const struct binding *input, int more)
{
	int err = -EMLINK, rings;

	mutex_lock(&rings_lock);
	rings = rings_of(input) + more;
	if (rings <= SHMBELL_MAX_EVENTFD_RINGS)
		err = xa_err(xa_store(&eventfd_rings, (unsigned long)input->eventfd,
				      rings ? xa_mk_value(rings) : NULL, GFP_KERNEL));
	mutex_unlock(&rings_lock);
	return err;
}

static void output_relay(struct work_struct *work)
{
	eventfd_signal(container_of(to_delayed_work(work), struct binding, relay)->eventfd);
}

static struct binding *binding_create(struct shmbell_region *region, int fd)
{
	struct file *file = eventfd_fget(fd);
	struct binding *binding;

	if (IS_ERR(file))
		return ERR_CAST(file);
	binding = kzalloc(sizeof(*binding), GFP_KERNEL_ACCOUNT);
	if (!binding) {
		fput(file);
		return ERR_PTR(-ENOMEM);
	}
	INIT_LIST_HEAD(&binding->node);
	binding->region = region;
	binding->file = file;
	binding->eventfd = eventfd_ctx_fileget(file); /* fails only for other files */
	INIT_DELAYED_WORK(&binding->relay, output_relay);
	return binding;
}

static void binding_destroy(struct binding *binding)
{
	if (binding->rings) {
		/* Takes the eventfd's lock, so input_wake() has finished. */
		remove_wait_queue(binding->queue, &binding->entry);
		rings_add(binding, -binding->rings);
	}
	if (cancel_delayed_work_sync(&binding->relay))
		eventfd_signal(binding->eventfd);
	list_del(&binding->node);
	eventfd_ctx_put(binding->eventfd);
	fput(binding->file);
	kfree(binding);
}

static void outputs_signal(struct shmbell_slot *slot, u32 bells, bool in_worker)
{
	struct binding *output;

	lockdep_assert_held(&slot->outputs_lock);
	list_for_each_entry(output, &slot->outputs, node) {
		int ms = in_worker ? rings_of(output) * RELAY_MS : 0;

		if (!(output->bells & bells))
			continue;
		if (!ms)
			eventfd_signal(output->eventfd);
		else if (!delayed_work_pending(&output->relay))
			schedule_delayed_work(&output->relay,
					      shmbell_quota_turn(output->region->owner, ms));
	}
}

void shmbell_output_signal(struct shmbell_slot *slot, bool in_worker)
{
	mutex_lock(&slot->outputs_lock);
	outputs_signal(slot, atomic_xchg(&slot->due, 0), in_worker);
	mutex_unlock(&slot->outputs_lock);
}

/* Take @bells from their outputs, and give them to @fd unless it is -1. */
int shmbell_output_bind(struct shmbell_rank *rank, int fd, u32 bells)
{
	struct binding *fresh = fd == -1 ? NULL : binding_create(rank->region, fd);
	struct shmbell_slot *slot = rank->slot;
	struct binding *output, *next;
	u32 due, pending;

	if (IS_ERR(fresh))
		return PTR_ERR(fresh);
	mutex_lock(&slot->outputs_lock);
	spin_lock_irq(&slot->sleepers.lock);
	due = atomic_xchg(&slot->due, 0);
	pending = fresh ? slot->status->bells & bells : 0;
	WRITE_ONCE(slot->status->bells, slot->status->bells & ~pending);
	slot->bound = fresh ? slot->bound | bells : slot->bound & ~bells;
	spin_unlock_irq(&slot->sleepers.lock);

	/* Earlier rings belong to the old outputs. */
	outputs_signal(slot, due, false);
	list_for_each_entry_safe(output, next, &slot->outputs, node) {
		output->bells &= ~bells;
		if (!output->bells)
			binding_destroy(output);
	}
	if (fresh) {
		fresh->bells = bells;
		list_add(&fresh->node, &slot->outputs);
		outputs_signal(slot, pending, false);
	}
	mutex_unlock(&slot->outputs_lock);
	return 0;
}

/* Runs under the eventfd's lock, perhaps in an interrupt. */
static int input_wake(struct wait_queue_entry *entry, unsigned int mode, int sync, void *key)
{
	struct binding *input = container_of(entry, struct binding, entry);
	/* A read takes only 1 from a semaphore. Its inputs share the work. */
	int reads = DIV_ROUND_UP(SHMBELL_MAX_EVENTFD_COUNT * input->rings, rings_of(input));
	u64 count;

	if (!(key_to_poll(key) & EPOLLIN))
		return 0;
	while (reads-- && (vfs_poll(input->file, NULL) & EPOLLIN))
		eventfd_ctx_do_read(input->eventfd, &count);
	/* Ring even if the count was 0: another input on this eventfd came first. */
	shmbell_target_ring(input->region, &input->target, SHMBELL_RING_NESTED);
	return 0;
}

static void input_queue(struct file *file, wait_queue_head_t *queue, poll_table *table)
{
	struct binding *input = container_of(table, struct binding, table);

	input->queue = queue;
	add_wait_queue(queue, &input->entry);
}

/* Let @fd ring @target, which names @rings ranks. */
int shmbell_input_bind(struct shmbell_rank *rank, int fd, const struct shmbell_target *target,
		       int rings)
{
	struct binding *input = binding_create(rank->region, fd), *other;
	unsigned int count = 0;
	int err = 0;

	if (IS_ERR(input))
		return PTR_ERR(input);
	list_for_each_entry(other, &rank->inputs, node) {
		if (other->file == input->file)
			err = -EBUSY;
		count++;
	}
	if (!err)
		err = count == SHMBELL_MAX_EVENTFDS ? -ENOSPC : rings_add(input, rings);
	if (err) {
		binding_destroy(input);
		return err;
	}

	input->target = *target;
	input->rings = rings;
	list_add(&input->node, &rank->inputs);
	init_waitqueue_func_entry(&input->entry, input_wake);
	init_poll_funcptr(&input->table, input_queue);
	/* Only input_wake() can consume a count that is there already, so have it called. */
	if (vfs_poll(input->file, &input->table) & EPOLLIN)
		eventfd_signal(input->eventfd);
	return 0;
}

int shmbell_input_unbind(struct shmbell_rank *rank, int fd)
{
	struct file *file = eventfd_fget(fd);
	struct binding *input, *next;
	int err = -ENOENT;

	if (IS_ERR(file))
		return PTR_ERR(file);
	list_for_each_entry_safe(input, next, &rank->inputs, node) {
		if (input->file == file) {
			binding_destroy(input);
			err = 0;
		}
	}
	fput(file);
	return err;
}

void shmbell_eventfds_unbind(struct shmbell_rank *rank)
{
	struct binding *input, *next;

	list_for_each_entry_safe(input, next, &rank->inputs, node)
		binding_destroy(input);
	shmbell_output_bind(rank, -1, U32_MAX);
}
