// SPDX-License-Identifier: MIT
/*
 * The memory of a long item that was got. Its block stays this process's until the last array on
 * it has died. A forked child does not own that block, so it gets a copy at the same address.
 */
#include "python/queue.h"

#include <sys/mman.h>

struct view {
	PyObject ob_base;
	struct list node; /* in no list if the memory is a fork's copy */
	struct queue *queue;
	struct queue_bank *bank;
	struct queue_item item;
};

static PyTypeObject *view_type;
static struct list views = { &views, &views };
/* Guards that list and the banks' copies, since a thread without the GIL may fork. */
static pthread_mutex_t views_lock = PTHREAD_MUTEX_INITIALIZER;

/* A bank is replaced whole, since a mapping for each view could pass the kernel's limit. */
static void before_fork(void)
{
	struct view *view;

	pthread_mutex_lock(&views_lock);
	list_for_each_entry(view, &views, node) {
		struct queue_bank *bank = view->bank;

		if (!bank->copy)
			bank->copy = mmap(NULL, bank->bytes, PROT_READ | PROT_WRITE,
					  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (bank->copy != MAP_FAILED)
			memcpy(bank->copy + (view->item.data - bank->base), view->item.data,
			       view->item.bytes);
	}
}

static void in_parent(void)
{
	struct view *view;

	list_for_each_entry(view, &views, node) {
		if (view->bank->copy && view->bank->copy != MAP_FAILED)
			munmap(view->bank->copy, view->bank->bytes);
		view->bank->copy = NULL;
	}
	pthread_mutex_unlock(&views_lock);
}

static void in_child(void)
{
	struct view *view, *next;

	list_for_each_entry_safe(view, next, &views, node) {
		struct queue_bank *bank = view->bank;

		list_del(&view->node);
		if (!bank->copy)
			continue;
		/* With no room for a copy, a fault is better than another item's data. */
		if (bank->copy == MAP_FAILED ||
		    mremap(bank->copy, bank->bytes, bank->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
			   bank->base) == MAP_FAILED)
			mprotect(bank->base, bank->bytes, PROT_NONE);
		bank->copy = NULL;
		/* The queue maps this bank again if it needs it. */
		view->queue->file.banks[queue_bank_of(view->item.offset)] = NULL;
		queue_bank_put(bank);
	}
	pthread_mutex_unlock(&views_lock);
}

PyObject *queue_view_new(struct queue *queue, const struct queue_item *item)
{
	struct view *view = PyObject_New(struct view, view_type);

	if (!view)
		return NULL;
	view->queue = (struct queue *)Py_NewRef((PyObject *)queue);
	queue->users++;
	view->bank = queue->file.banks[queue_bank_of(item->offset)];
	view->bank->references++;
	view->item = *item;
	pthread_mutex_lock(&views_lock);
	list_add_tail(&view->node, &views);
	pthread_mutex_unlock(&views_lock);
	return (PyObject *)view;
}

static void view_dealloc(PyObject *self)
{
	struct view *view = (struct view *)self;
	bool shared;

	pthread_mutex_lock(&views_lock);
	shared = !list_empty(&view->node);
	list_del(&view->node);
	pthread_mutex_unlock(&views_lock);
	if (shared) {
		queue_release(view->queue, view->item.block);
	} else {
		/* A block starts where a page does, and shares no page with another. */
		size_t before = (uintptr_t)view->item.data % (size_t)getpagesize();

		madvise(view->item.data - before, before + view->item.bytes, MADV_DONTNEED);
	}
	queue_bank_put(view->bank);
	queue_end_use(view->queue);
	Py_DECREF((PyObject *)view->queue);
	PyObject_Free(self);
	Py_DECREF((PyObject *)view_type);
}

static int view_get_buffer(PyObject *self, Py_buffer *buffer, int flags)
{
	const struct queue_item *item = &((struct view *)self)->item;

	return PyBuffer_FillInfo(buffer, self, item->data, (Py_ssize_t)item->bytes, 0, flags);
}

bool queue_view_init(void)
{
	PyType_Slot slots[] = { { Py_tp_dealloc, view_dealloc },
				{ Py_bf_getbuffer, view_get_buffer },
				{ 0 } };
	PyType_Spec spec = { "shmbell._ext.QueueItem", sizeof(struct view), 0, CLOSED_TYPE, slots };

	if (pthread_atfork(before_fork, in_parent, in_child))
		return PyErr_NoMemory();
	view_type = (PyTypeObject *)PyType_FromSpec(&spec);
	return view_type;
}
