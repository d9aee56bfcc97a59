// SPDX-License-Identifier: GPL-2.0
/* Eventfds that bells signal (outputs), and eventfds that ring bells (inputs). */
#include <linux/eventfd.h>
#include <linux/file.h>
#include <linux/slab.h>

#include "core.h"

struct output {
	struct list_head node;
	struct eventfd_ctx *eventfd;
	u32 bells; /* not 0, and in no other output of the slot */
};

struct input {
	struct list_head node;
	struct eventfd_ctx *eventfd;
	struct shmbell_region *region;
	struct shmbell_target target;
	struct wait_queue_entry entry;
	wait_queue_head_t *queue;
	poll_table table;
};

static void outputs_signal(struct shmbell_slot *slot, u32 bells)
{
	struct output *output;

	lockdep_assert_held(&slot->signal_lock);
	list_for_each_entry(output, &slot->outputs, node)
		if (output->bells & bells)
			eventfd_signal(output->eventfd);
}

void shmbell_output_signal(struct shmbell_slot *slot)
{
	u32 due;

	spin_lock(&slot->signal_lock);
	spin_lock_irq(&slot->sleepers.lock);
	due = slot->due;
	slot->due = 0;
	spin_unlock_irq(&slot->sleepers.lock);
	outputs_signal(slot, due);
	spin_unlock(&slot->signal_lock);
}

static void output_free(struct output *output)
{
	eventfd_ctx_put(output->eventfd);
	kfree(output);
}

/* Take @bells from their outputs, and give them to @fresh if there is one. */
static void outputs_replace(struct shmbell_slot *slot, u32 bells, struct output *fresh)
{
	struct output *output, *next;
	u32 due, pending = 0;

	spin_lock(&slot->signal_lock);
	spin_lock_irq(&slot->sleepers.lock);
	due = slot->due;
	slot->due = 0;
	if (fresh) {
		pending = slot->status->bells & bells;
		WRITE_ONCE(slot->status->bells, slot->status->bells & ~bells);
		slot->bound |= bells;
	} else {
		slot->bound &= ~bells;
	}
	spin_unlock_irq(&slot->sleepers.lock);

	/* Earlier rings belong to the old outputs. */
	outputs_signal(slot, due);
	list_for_each_entry_safe(output, next, &slot->outputs, node) {
		output->bells &= ~bells;
		if (!output->bells) {
			list_del(&output->node);
			output_free(output);
		}
	}
	if (fresh) {
		list_add(&fresh->node, &slot->outputs);
		outputs_signal(slot, pending);
	}
	spin_unlock(&slot->signal_lock);
}

int shmbell_output_bind(struct shmbell_rank *rank, int fd, u32 bells)
{
	struct output *output = NULL;
	int err = 0;

	if (fd != -1) {
		struct eventfd_ctx *eventfd = eventfd_ctx_fdget(fd);

		if (IS_ERR(eventfd))
			return PTR_ERR(eventfd);
		output = kzalloc(sizeof(*output), GFP_KERNEL_ACCOUNT);
		if (!output) {
			eventfd_ctx_put(eventfd);
			return -ENOMEM;
		}
		output->eventfd = eventfd;
		output->bells = bells;
	}

	mutex_lock(&rank->region->lock);
	if (shmbell_rank_ended(rank))
		err = -ESHUTDOWN;
	else
		outputs_replace(rank->slot, bells, output);
	mutex_unlock(&rank->region->lock);

	if (err && output)
		output_free(output);
	return err;
}

/* Runs under the eventfd's lock, perhaps in an interrupt. */
static int input_wake(struct wait_queue_entry *entry, unsigned int mode, int sync, void *key)
{
	struct input *input = container_of(entry, struct input, entry);
	u64 count;

	if (key_to_poll(key) & EPOLLIN) {
		/* Ring even if the count is 0: another input on this eventfd came first. */
		eventfd_ctx_do_read(input->eventfd, &count);
		shmbell_target_ring(input->region, &input->target, SHMBELL_RING_NESTED);
	}
	return 0;
}

static void input_queue(struct file *file, wait_queue_head_t *queue, poll_table *table)
{
	struct input *input = container_of(table, struct input, table);

	input->queue = queue;
	add_wait_queue(queue, &input->entry);
}

static void input_free(struct input *input)
{
	/* Takes the eventfd's lock, so input_wake() has finished. */
	remove_wait_queue(input->queue, &input->entry);
	list_del(&input->node);
	eventfd_ctx_put(input->eventfd);
	kfree(input);
}

static int input_add(struct shmbell_rank *rank, struct input *input, struct file *file)
{
	unsigned int count = 0;
	struct input *other;

	lockdep_assert_held(&rank->region->lock);
	if (shmbell_rank_ended(rank))
		return -ESHUTDOWN;
	list_for_each_entry(other, &rank->inputs, node) {
		if (other->eventfd == input->eventfd)
			return -EBUSY;
		count++;
	}
	if (count == SHMBELL_MAX_EVENTFDS)
		return -ENOSPC;

	list_add(&input->node, &rank->inputs);
	init_waitqueue_func_entry(&input->entry, input_wake);
	init_poll_funcptr(&input->table, input_queue);
	/* Only input_wake() can consume a count that is there already, so have it called. */
	if (vfs_poll(file, &input->table) & EPOLLIN)
		eventfd_signal(input->eventfd);
	return 0;
}

int shmbell_input_bind(struct shmbell_rank *rank, int fd, const struct shmbell_target *target)
{
	struct eventfd_ctx *eventfd;
	struct input *input;
	struct file *file;
	int err = -ENOMEM;

	file = eventfd_fget(fd);
	if (IS_ERR(file))
		return PTR_ERR(file);
	eventfd = eventfd_ctx_fileget(file); /* fails only for other files */

	input = kzalloc(sizeof(*input), GFP_KERNEL_ACCOUNT);
	if (input) {
		input->eventfd = eventfd;
		input->region = rank->region;
		input->target = *target;
		mutex_lock(&rank->region->lock);
		err = input_add(rank, input, file);
		mutex_unlock(&rank->region->lock);
	}
	if (err) {
		kfree(input);
		eventfd_ctx_put(eventfd);
	}
	fput(file);
	return err;
}

int shmbell_input_unbind(struct shmbell_rank *rank, int fd)
{
	struct eventfd_ctx *eventfd = eventfd_ctx_fdget(fd);
	struct input *input;
	int err;

	if (IS_ERR(eventfd))
		return PTR_ERR(eventfd);

	mutex_lock(&rank->region->lock);
	err = shmbell_rank_ended(rank) ? -ESHUTDOWN : -ENOENT;
	list_for_each_entry(input, &rank->inputs, node) {
		if (input->eventfd == eventfd) {
			input_free(input);
			err = 0;
			break;
		}
	}
	mutex_unlock(&rank->region->lock);

	eventfd_ctx_put(eventfd);
	return err;
}

void shmbell_eventfds_unbind(struct shmbell_rank *rank)
{
	struct input *input, *next;

	lockdep_assert_held(&rank->region->lock);
	list_for_each_entry_safe(input, next, &rank->inputs, node)
		input_free(input);
	outputs_replace(rank->slot, U32_MAX, NULL);
}
