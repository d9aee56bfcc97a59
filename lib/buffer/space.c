// SPDX-License-Identifier: MIT
/* Taking ranges of the pools' space, and mapping them. */
#include "buffer/ledger.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "buffer/hold.h"

#define IDLE_VIEWS 32 /* for one publisher */

static int cover(struct region *region, uint64_t offset, uint64_t bytes)
{
	return region->ops->pool_cover ? region->ops->pool_cover(region, offset, bytes) : 0;
}

int space_take(struct loans *loans, uint64_t bytes, uint64_t align, uint64_t *offset)
{
	uint64_t used = load_once(&loans->common->space);
	int tries = MOST_TRIES;

	do {
		if (!tries--)
			return fail(EPROTO, "the count of the pools' space keeps changing");
		if (used > POOL_SPACE - bytes - align)
			return fail(ENOMEM, "the region has used up its space for pools");
		*offset = align_up(used ?: 1, align);
	} while (!compare_exchange(&loans->common->space, &used, *offset + bytes));
	return cover(loans->shm->region, *offset, bytes);
}

int space_reserve(struct loans *loans, uint64_t offset, uint64_t bytes)
{
	return loans->shm->region->ops->pool_reserve(loans->shm->region, offset, bytes);
}

void space_free(struct loans *loans, uint64_t start, uint64_t end)
{
	start = align_up(min_u64(start, POOL_SPACE), POOL_GRANULE);
	end = min_u64(end, POOL_SPACE) / POOL_GRANULE * POOL_GRANULE;
	if (start < end)
		loans->shm->region->ops->pool_free(loans->shm->region, start, end - start);
}

/*
 * After mlockall(), a mapping that allows access would fill all its holes. So each starts with none,
 * and if it is locked, as that advice then fails, it is told to lock only the pages that get touched.
 */
int space_map(struct loans *loans, uint64_t offset, uint64_t bytes, bool writable, void **memory)
{
	struct region *region = loans->shm->region;
	int ret = cover(region, offset, bytes);
	void *mapping = NULL;

	if (ret)
		return ret;
	if (!private_intact(region->pool_fd))
		return fail(EBADF, "the program has closed the rank's descriptors");
	errno = ENOMEM;
	if (bytes <= PTRDIFF_MAX / 2)
		mapping = private_map(region->pool_fd, (off_t)(region->pool_base + offset), bytes,
				      PROT_NONE);
	if (mapping && madvise(mapping, bytes, MADV_DONTNEED))
		mlock2(mapping, bytes, MLOCK_ONFAULT);
	if (mapping && !mprotect(mapping, bytes, PROT_READ | (writable ? PROT_WRITE : 0))) {
		*memory = mapping;
		return 0;
	}
	ret = fail(ENOMEM, "cannot map %s of a pool: %s", text_bytes(bytes).s, text_errno(errno).s);
	if (mapping)
		munmap(mapping, bytes);
	return ret;
}

int view_create(struct loans *loans, char *memory, uint64_t offset, uint64_t bytes, bool writable,
		struct view **result)
{
	struct view *view = malloc(sizeof(*view));
	void *mapping = memory;
	int ret = view ? 0 : fail(ENOMEM, "out of memory");

	if (!ret && !memory)
		ret = space_map(loans, offset, bytes, writable, &mapping);
	if (ret) {
		free(view);
		return ret;
	}
	*view = (struct view){
		.memory = mapping, .offset = offset, .bytes = bytes, .writable = writable
	};
	list_init(&view->peer);
	snapshot_lock();
	list_add_tail(&view->node, &loans->views);
	snapshot_unlock();
	*result = view;
	return 0;
}

void view_destroy(struct loans *loans, struct view *view)
{
	snapshot_lock();
	list_del(&view->node);
	snapshot_drop(view);
	snapshot_unlock();
	list_del(&view->peer);
	if (loans->pools)
		munmap(view->memory, view->bytes);
	free(view);
}

int view_find(struct loans *loans, int publisher, uint64_t offset, uint64_t bank_bytes,
	      bool writable, struct view **result)
{
	struct list *views = &loans->partners[publisher].views;
	struct view *view, *next;
	int idle = 0, ret = 0;

	list_for_each_entry_safe(view, next, views, peer) {
		if (view_suits(loans, view, offset, bank_bytes, writable))
			break;
		if (!view->holds && ++idle > IDLE_VIEWS)
			view_destroy(loans, view);
	}
	if (!view)
		ret = view_create(loans, NULL, offset & -bank_bytes, bank_bytes, writable, &view);
	if (ret)
		return ret;
	list_del(&view->peer);
	list_add_tail(&view->peer, views->next);
	*result = view;
	return 0;
}

void views_retire(struct loans *loans, int publisher)
{
	struct view *view, *next;

	list_for_each_entry_safe(view, next, &loans->partners[publisher].views, peer) {
		view->stale = true;
		if (!view->holds)
			view_destroy(loans, view);
	}
}
