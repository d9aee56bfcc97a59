// SPDX-License-Identifier: MIT
/* Opening and closing an accelerator, and its buffers. */
#include "group/accel.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"
#include "buffer/range.h"

#define OPENING "opening an accelerator"
#define WRAPPING "wrapping a buffer"
#define SYNCING "syncing a buffer"
#define KNOWN_FLAGS (SHMBELL_ACCEL_READ_ONLY | SHMBELL_ACCEL_COPY)

struct buffer {
	struct shmbell_accel_buffer shown;
	struct shmbell_accel *accel;
	struct list node;
};

/*
 * The buffers of all accelerators, since two of those may have one context. The lock guards the
 * list, and is never held while calling the runtime.
 */
static struct list wrapped = { &wrapped, &wrapped };
static pthread_mutex_t wrapped_lock = PTHREAD_MUTEX_INITIALIZER;

static void free_buffer(struct buffer *buffer)
{
	if (buffer->shown.handle)
		opencl_buffer_release(buffer->accel->cl, buffer->shown.handle);
	pthread_mutex_lock(&wrapped_lock);
	list_del(&buffer->node);
	pthread_mutex_unlock(&wrapped_lock);
	free(buffer);
}

static void destroy(struct shmbell_accel *accel)
{
	struct buffer *buffer, *next;
	struct list own;

	list_init(&own);
	pthread_mutex_lock(&wrapped_lock);
	list_for_each_entry_safe(buffer, next, &wrapped, node)
		if (buffer->accel == accel)
			list_move_tail(&buffer->node, &own);
	pthread_mutex_unlock(&wrapped_lock);
	list_for_each_entry_safe(buffer, next, &own, node)
		free_buffer(buffer);
	if (accel->cl)
		opencl_close(accel->cl);
	pthread_cond_destroy(&accel->asked);
	free(accel);
}

static int check_open(const struct shmbell_group *group, uint32_t runtime, const void *queue)
{
	int ret = check_call(group, OPENING, SHMBELL_FEATURE_BELLS, 0);

	ret = ret ?: check_joined(group, OPENING);
	if (ret)
		return ret;
	if (runtime != SHMBELL_ACCEL_OPENCL)
		return fail(EOPNOTSUPP, OPENING " on %s: runtime %u is unknown", group->ep->address,
			    runtime);
	if (!(group->ep->features & SHMBELL_FEATURE_BELLS))
		return fail(EOPNOTSUPP, OPENING " on %s: the backend cannot hold work",
			    group->ep->address);
	if (!group->ep->locking)
		return refuse(group, OPENING, "SHMBELL_ONE_THREAD leaves no room for its thread");
	return queue ? 0 : refuse(group, OPENING, "the queue is NULL");
}

int shmbell_accel_open(struct shmbell_group *group, uint32_t runtime, void *queue,
		       struct shmbell_accel **result)
{
	struct shmbell_accel *accel;
	int ret;

	if (!result)
		return fail(EINVAL, OPENING ": the place for it is NULL");
	*result = NULL;
	ret = check_open(group, runtime, queue);
	if (ret)
		return ret;
	accel = calloc(1, sizeof(*accel));
	if (!accel)
		return fail(ENOMEM, OPENING " on %s: out of memory", group->ep->address);
	accel->group = group;
	pthread_cond_init(&accel->asked, NULL);
	list_init(&accel->steps);
	list_init(&accel->finishers);

	ret = opencl_open(queue, &accel->cl);
	ret = ret ?: thread_start(&accel->thread, "shmbell-accel", accel_run, accel);
	if (ret)
		destroy(accel);
	else
		*result = accel;
	return accel_worded(group, OPENING, ret);
}

void shmbell_accel_close(struct shmbell_accel *accel)
{
	/* A child has neither our thread nor the runtime's. */
	if (!accel || fork_mark_inherited(&accel->group->ep->mark))
		return;
	if (pthread_equal(pthread_self(), accel->thread)) {
		log_at(SHMBELL_LOG_ERROR, "%s: held work cannot close its accelerator",
		       accel->group->ep->address);
		return;
	}
	endpoint_lock(accel->group->ep);
	accel->hold.cancelled = true;
	endpoint_event(accel->group->ep);
	pthread_cond_signal(&accel->asked);
	endpoint_unlock(accel->group->ep);
	pthread_join(accel->thread, NULL);
	/* The leave that follows takes the memory away. */
	opencl_drain(accel->cl);
	destroy(accel);
}

static int check_wrap(const struct shmbell_accel *accel, const void *data, size_t bytes,
		      uint32_t flags)
{
	int ret = accel_check(accel, WRAPPING, 0);

	if (ret)
		return ret;
	if (flags & ~KNOWN_FLAGS)
		return fail(EOPNOTSUPP, WRAPPING " on %s: the flags %#x are unknown",
			    accel->group->ep->address, flags & ~KNOWN_FLAGS);
	if (!bytes)
		return refuse(accel->group, WRAPPING, "it has 0 bytes");
	return check_buffer(accel->group, WRAPPING, data, bytes);
}

static bool starts_in(const struct shmbell_accel_buffer *a, const struct shmbell_accel_buffer *b)
{
	return (uintptr_t)a->data - (uintptr_t)b->data < b->bytes;
}

/* OpenCL leaves work on overlapping buffers undefined, and copies would overwrite each other. */
static int claim_memory(struct buffer *buffer)
{
	const struct shmbell_accel_buffer *shown = &buffer->shown;
	struct buffer *other;
	int ret = 0;

	pthread_mutex_lock(&wrapped_lock);
	list_for_each_entry(other, &wrapped, node)
		if (opencl_same_context(other->accel->cl, buffer->accel->cl) &&
		    (starts_in(shown, &other->shown) || starts_in(&other->shown, shown)))
			ret = fail(EBUSY, "the memory at %p overlaps a buffer of %s at %p",
				   shown->data, text_bytes(other->shown.bytes).s,
				   other->shown.data);
	if (!ret)
		list_add_tail(&buffer->node, &wrapped);
	pthread_mutex_unlock(&wrapped_lock);
	return ret;
}

static int make_handle(struct opencl *cl, struct shmbell_accel_buffer *shown)
{
	bool read_only = shown->flags & SHMBELL_ACCEL_READ_ONLY;

	/* A driver may refuse this very memory: it cannot pin that of a PCI device, for one. */
	if (!(shown->flags & SHMBELL_ACCEL_COPY) && opencl_can_share(cl, shown->data) &&
	    !opencl_buffer(cl, (void *)shown->data, shown->bytes, read_only, &shown->handle))
		return 0;
	shown->flags |= SHMBELL_ACCEL_COPY;
	return opencl_buffer(cl, NULL, shown->bytes, read_only, &shown->handle);
}

int shmbell_accel_wrap(struct shmbell_accel *accel, const void *data, size_t bytes, uint32_t flags,
		       const struct shmbell_accel_buffer **result)
{
	struct buffer *buffer;
	int ret;

	if (!result)
		return fail(EINVAL, WRAPPING ": the place for it is NULL");
	*result = NULL;
	ret = check_wrap(accel, data, bytes, flags);
	if (ret)
		return ret;
	buffer = calloc(1, sizeof(*buffer));
	if (!buffer)
		return fail(ENOMEM, WRAPPING " on %s: out of memory", accel->group->ep->address);
	buffer->accel = accel;
	buffer->shown =
		(struct shmbell_accel_buffer){ .data = data, .bytes = bytes, .flags = flags };
	list_init(&buffer->node);
	if (!(flags & SHMBELL_ACCEL_COPY))
		ret = locked(accel->group, loan_pin(accel->group->ep->loans, data, bytes));
	ret = ret ?: claim_memory(buffer) ?: make_handle(accel->cl, &buffer->shown);
	if (ret) {
		free_buffer(buffer);
		error_prefix("wrapping %s on %s: ", text_bytes(bytes).s, accel->group->ep->address);
		return ret;
	}
	*result = &buffer->shown;
	return 0;
}

void shmbell_accel_unwrap(const struct shmbell_accel_buffer *shown)
{
	struct buffer *buffer = shown ? container_of(shown, struct buffer, shown) : NULL;

	if (buffer && !fork_mark_inherited(&buffer->accel->group->ep->mark))
		free_buffer(buffer);
}

int shmbell_accel_sync(const struct shmbell_accel_buffer *shown, uint32_t direction)
{
	const struct shmbell_accel *accel;
	int ret;

	if (!shown)
		return fail(EINVAL, SYNCING ": the buffer is NULL");
	accel = container_of(shown, struct buffer, shown)->accel;
	ret = accel_check(accel, SYNCING, 0);
	if (ret)
		return ret;
	if (direction != SHMBELL_ACCEL_TO_DEVICE && direction != SHMBELL_ACCEL_TO_HOST)
		return refuse(accel->group, SYNCING, "the direction is unknown");
	if (direction == SHMBELL_ACCEL_TO_HOST && (shown->flags & SHMBELL_ACCEL_READ_ONLY))
		return refuse(accel->group, SYNCING, "it was wrapped read-only");
	/* Shared memory too: a driver may keep a copy of any buffer, and no query or trial tells. */
	if (direction == SHMBELL_ACCEL_TO_DEVICE)
		ret = opencl_write(accel->cl, shown->handle, shown->data, shown->bytes);
	else
		ret = opencl_read(accel->cl, shown->handle, (void *)shown->data, shown->bytes);
	return accel_worded(accel->group, SYNCING, ret);
}
