// SPDX-License-Identifier: MIT
/*
 * A forked child's copy of the frames that its parent holds.
 *
 * The child is no rank, so nothing would keep a frame from being reused under it, and a mapping would
 * keep the region's memory. So before a fork the frames of each view are copied to private memory of
 * the view's size, which the child moves to the view's address. Where much is held, the parent keeps
 * that memory for a moment, so that the children of one burst of forks share it.
 */
#include "buffer/hold.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"

#define BURST SECOND
#define PIECE (4 * KIB)

/* Comes after an endpoint's lock, and before those of base/fork.c and of the services. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all = { &all, &all }; /* struct loans */
static int hook_error;

void snapshot_lock(void)
{
	pthread_mutex_lock(&lock);
}

void snapshot_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

void snapshot_drop(struct view *view)
{
	if (view->snapshot && view->snapshot != MAP_FAILED)
		munmap(view->snapshot, view->bytes);
	view->snapshot = NULL;
}

static void drop_all(struct loans *loans)
{
	struct view *view;

	list_for_each_entry(view, &loans->views, node)
		snapshot_drop(view);
}

/* False if it is no frame. One that another thread takes or releases meanwhile may count or not. */
static bool read_frame(const struct holding *hold, struct holding *copy)
{
	/* These pair with hold_begin_frame() and hold_add(). */
	uint32_t serial = load_acquire(&hold->serial);

	copy->data = load_acquire(&hold->data);
	copy->bytes = load_acquire(&hold->bytes);
	copy->view = load_acquire(&hold->view);
	return serial % 2 && load_once(&hold->serial) == serial;
}

/* After mlockall(), a mapping that allows access from the start would be filled whole. */
static void *map_sparse(size_t bytes)
{
	void *memory =
		mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		return memory;
	munlock(memory, bytes);
	if (!mprotect(memory, bytes, PROT_READ | PROT_WRITE))
		return memory;
	munmap(memory, bytes);
	return MAP_FAILED;
}

/* A piece that is the same already stays shared with earlier children. */
static void copy_frame(const struct holding *frame)
{
	struct view *view = frame->view;
	char *to;

	if (!view->snapshot)
		view->snapshot = map_sparse(view->bytes);
	if (view->snapshot == MAP_FAILED)
		return;
	to = view->snapshot + (frame->data - view->memory);
	for (uint64_t at = 0; at < frame->bytes; at += PIECE) {
		size_t bytes = min_u64(frame->bytes - at, PIECE);

		if (!view->shared_snapshot || memcmp(to + at, frame->data + at, bytes) != 0)
			memcpy(to + at, frame->data + at, bytes);
	}
}

static void copy_frames(struct loans *loans)
{
	/* Pairs with holds_grow(). */
	uint32_t count = load_acquire(&loans->hold_count);
	struct view *view;
	struct holding frame;

	list_for_each_entry(view, &loans->views, node) {
		if (view->snapshot == MAP_FAILED)
			view->snapshot = NULL;
		view->shared_snapshot = view->snapshot;
	}
	for (uint32_t index = 0; index < count; index++)
		if (read_frame(hold_at(loans, index), &frame))
			copy_frame(&frame);
}

static void before_fork(void)
{
	struct loans *loans;

	snapshot_lock();
	list_for_each_entry(loans, &all, snapshot_node)
		copy_frames(loans);
}

static void in_parent(void)
{
	struct loans *loans;

	list_for_each_entry(loans, &all, snapshot_node) {
		loans->snapshot_until = clock_now() + BURST;
		if (service_started(&loans->snapshot_service))
			service_schedule(&loans->snapshot_service, loans->snapshot_until);
		else
			drop_all(loans);
	}
	snapshot_unlock();
}

/* Without memory for a copy, at least nothing else is to turn up at the frames' addresses. */
static void move_into_place(const struct view *view)
{
	if (view->snapshot == MAP_FAILED ||
	    mremap(view->snapshot, view->bytes, view->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
		   view->memory) == MAP_FAILED)
		(void)!mmap(view->memory, view->bytes, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static void in_child(void)
{
	const struct loans *loans;
	const struct view *view;

	list_for_each_entry(loans, &all, snapshot_node)
		list_for_each_entry(view, &loans->views, node)
			if (view->snapshot)
				move_into_place(view);
	list_init(&all);
	snapshot_unlock();
}

static void hook_fork(void)
{
	hook_error = pthread_atfork(before_fork, in_parent, in_child);
}

int snapshot_register(struct loans *loans)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, hook_fork);
	if (hook_error)
		return fail(hook_error, "cannot watch for fork: %s", text_errno(hook_error).s);
	snapshot_lock();
	list_add_tail(&loans->snapshot_node, &all);
	snapshot_unlock();
	return 0;
}

void snapshot_unregister(struct loans *loans)
{
	snapshot_lock();
	list_del(&loans->snapshot_node);
	snapshot_unlock();
	service_stop(&loans->snapshot_service);
}

/* A service must not wait for a fork, which may take long. */
static void expire(struct service *service, uint32_t events UNUSED)
{
	struct loans *loans = container_of(service, struct loans, snapshot_service);

	if (pthread_mutex_trylock(&lock)) {
		service_schedule(service, clock_now() + BURST);
		return;
	}
	if (clock_now() < loans->snapshot_until)
		service_schedule(service, loans->snapshot_until);
	else
		drop_all(loans);
	snapshot_unlock();
}

/* If the service cannot start, each child gets a copy of its own. */
void snapshot_share(struct loans *loans)
{
	if (service_started(&loans->snapshot_service))
		return;
	snapshot_lock();
	service_start(&loans->snapshot_service, expire);
	snapshot_unlock();
}
