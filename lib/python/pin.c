// SPDX-License-Identifier: MIT
#include "python/pin.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Adjacent pages that the library has left to us. */
struct copy {
	struct copy *next; /* by address, among those of one leave */
	char *start, *end;
	size_t users; /* pins, and the leave itself */
};

/* Guards the list, and each pin's and copy's fields. Held across fork(), inside the library's locks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list pins = { &pins, &pins };
static uintptr_t page_bytes;
static __thread const struct copy *spared; /* while the thread leaves */

int __real_munmap(void *address, size_t bytes);
int __wrap_munmap(void *address, size_t bytes);

/*
 * The linker sends the library's munmap() calls here. Were the copies unmapped and put back, another
 * thread could fault on them in between, or map something there.
 */
int __wrap_munmap(void *address, size_t bytes)
{
	char *at = address, *end = at + bytes;

	for (const struct copy *copy = spared; copy && copy->start < end; copy = copy->next) {
		if (copy->start > at)
			__real_munmap(at, (size_t)(copy->start - at));
		if (copy->end > at)
			at = copy->end;
	}
	return at < end ? __real_munmap(at, (size_t)(end - at)) : 0;
}

static char *first_page(const struct pin *pin)
{
	return pin->data - (uintptr_t)pin->data % page_bytes;
}

static char *end_page(const struct pin *pin)
{
	return pin->data + pin->bytes + -(uintptr_t)(pin->data + pin->bytes) % page_bytes;
}

static void *duplicate(const char *start, const char *end)
{
	void *pages = mmap(NULL, (size_t)(end - start), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;
	madvise(pages, (size_t)(end - start), MADV_HUGEPAGE);
	return memcpy(pages, start, (size_t)(end - start));
}

/* In one step. If memory is short, whatever was there stays. */
static void move(void *pages, char *start, const char *end)
{
	size_t bytes = (size_t)(end - start);

	if (pages &&
	    mremap(pages, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED)
		__real_munmap(pages, bytes);
}

static void sort_pins(void)
{
	struct pin *pin;

	list_for_each_entry(pin, &pins, node)
		pin->order = (uintptr_t)pin->data;
	list_sort(&pins, list_distance(struct pin, node, order));
}

/* A pin needs no copy of its own if its pages are all in an earlier one's. */
static void before_fork(void)
{
	const char *copied_to = NULL;
	struct pin *pin;

	pthread_mutex_lock(&lock);
	sort_pins();
	list_for_each_entry(pin, &pins, node) {
		pin->for_child = NULL;
		if (pin->inherited || end_page(pin) <= copied_to)
			continue;
		copied_to = end_page(pin);
		pin->for_child = duplicate(first_page(pin), copied_to);
	}
}

static void in_parent(void)
{
	const struct pin *pin;

	list_for_each_entry(pin, &pins, node)
		if (pin->for_child)
			__real_munmap(pin->for_child, (size_t)(end_page(pin) - first_page(pin)));
	pthread_mutex_unlock(&lock);
}

/* The child keeps its copies until it ends. */
static void in_child(void)
{
	struct pin *pin, *next;

	list_for_each_entry_safe(pin, next, &pins, node) {
		move(pin->for_child, first_page(pin), end_page(pin));
		list_del(&pin->node);
	}
	pthread_mutex_unlock(&lock);
}

int pins_init(void)
{
	page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
	return pthread_atfork(before_fork, in_parent, in_child);
}

void pin_add(struct pin *pin)
{
	if (!pin->bytes)
		return;
	pthread_mutex_lock(&lock);
	list_add_tail(&pin->node, &pins);
	pthread_mutex_unlock(&lock);
}

static void put_copy(struct copy *copy)
{
	if (!copy || --copy->users)
		return;
	__real_munmap(copy->start, (size_t)(copy->end - copy->start));
	free(copy);
}

void pin_remove(struct pin *pin)
{
	pthread_mutex_lock(&lock);
	if (pin->node.next)
		list_del(&pin->node);
	put_copy(pin->copy);
	pin->copy = NULL;
	pthread_mutex_unlock(&lock);
}

/* Pins that share a page share a copy. False: out of memory. */
static bool plan_copies(const struct shmbell_group *owner, struct copy **first)
{
	struct copy **place = first, *last = NULL;
	struct pin *pin, *next;

	sort_pins();
	list_for_each_entry_safe(pin, next, &pins, node) {
		if (pin->owner != owner)
			continue;
		if (!last || last->end <= first_page(pin)) {
			last = *place = malloc(sizeof(*last));
			if (!last)
				return false;
			*last = (struct copy){ NULL, first_page(pin), end_page(pin), 1 };
			place = &last->next;
		}
		if (last->end < end_page(pin))
			last->end = end_page(pin);
		last->users++;
		pin->copy = last;
		list_del(&pin->node);
	}
	return true;
}

void pins_leave(struct shmbell_group *owner)
{
	struct copy *first = NULL, *next;
	bool planned;

	pthread_mutex_lock(&lock);
	planned = plan_copies(owner, &first);
	for (struct copy *copy = first; copy; copy = copy->next)
		move(duplicate(copy->start, copy->end), copy->start, copy->end);
	pthread_mutex_unlock(&lock);
	/* The rank then ends with the process, which is better than a view that faults. */
	if (!planned)
		return;
	spared = first;
	shmbell_leave(owner);
	spared = NULL;
	pthread_mutex_lock(&lock);
	for (struct copy *copy = first; copy; copy = next) {
		next = copy->next;
		put_copy(copy);
	}
	pthread_mutex_unlock(&lock);
}
