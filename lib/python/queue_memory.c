// SPDX-License-Identifier: MIT
/* Giving a queue's memory back. No thread is there for it, so the calls do it as they pass. */
#include "python/queue.h"

#include <fcntl.h>

#define LONGEST_SWEEP (50 * MILLISECOND) /* no signal is handled meanwhile */

/* The block stays owned while its pages go, so that after a kill it is found again. */
static int discard(struct queue *queue, uint64_t block)
{
	struct queue_file *file = &queue->file;
	uint64_t offset = 0, bytes = 0;
	PyThreadState *thread;
	int ret = queue_lock_briefly(queue);

	ret = ret ?: queue_unlock(file, queue_extent(file, block, &offset, &bytes));
	if (ret)
		return ret;
	thread = PyEval_SaveThread();
	/* If this fails, the pages are used again with the block. */
	fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
		  (off_t)bytes);
	PyEval_RestoreThread(thread);
	return queue_lock_briefly(queue) ?: queue_unlock(file, queue_free_cold(file, block));
}

void queue_release(struct queue *queue, uint64_t block)
{
	struct queue_file *file = &queue->file;
	int ret = 0;

	if (!queue->closed)
		ret = queue_lock_briefly(queue) ?: queue_unlock(file, queue_free_warm(file, block));
	if ((ret ?: discard(queue, block)) < 0)
		queue_abandon(file, block);
	else
		queue_tidy(queue, clock_now());
}

void queue_sweep(struct queue *queue, uint64_t orders)
{
	struct queue_file *file = &queue->file;
	struct queue_search search = { .orders = orders };
	int64_t until = clock_now() + LONGEST_SWEEP;

	for (bool first = true; clock_now() < until; first = false) {
		uint64_t block = 0;

		if (queue_lock_briefly(queue))
			return;
		if (first)
			search.next = load_once(&file->header->newest);
		if (queue_unlock(file, queue_next_unwanted(file, &search, &block)) || !block)
			return;
		if (discard(queue, block)) {
			queue_abandon(file, block);
			return;
		}
	}
	/* The next call goes on. */
	store_once(&file->header->tidied_ns, 0);
}

void queue_tidy(struct queue *queue, int64_t now)
{
	struct queue_header *header = queue->file.header;
	uint64_t last = load_once(&header->tidied_ns);

	/* Either may be ahead: another process has read the clock later, or has another clock. */
	if ((uint64_t)now - last < SECOND || last - (uint64_t)now < SECOND)
		return;
	if (compare_exchange(&header->tidied_ns, &last, (uint64_t)now))
		queue_sweep(queue, ~fetch_set(&header->used_orders, 0));
}
