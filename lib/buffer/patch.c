// SPDX-License-Identifier: MIT
#include "buffer/patch.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "buffer/hold.h"
#include "buffer/parcel.h"

#define LOOK_PERIOD (10 * MILLISECOND)

/* One that cannot be taken away stays, for whichever buffer gets its address. */
struct patch {
	struct list node;
	struct share share;
	char *data;
	size_t bytes;
	uint64_t offset; /* of the pages that it hides */
};

/* In one step, so that a failure changes nothing at @to. It uses up @mapping either way. */
static bool move_mapping(void *mapping, void *to, size_t bytes)
{
	if (mremap(mapping, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED)
		return true;
	munmap(mapping, bytes);
	return false;
}

bool patch_add(struct loans *loans, const struct share *share, void *data, size_t bytes)
{
	const struct holding *hold = hold_around(loans, data, bytes, 1);
	struct patch *patch;
	void *pages;

	/* The buffer has been given up already. */
	if (!hold)
		return true;
	patch = malloc(sizeof(*patch));
	pages = patch ? private_map(-1, 0, bytes, PROT_READ | PROT_WRITE) : NULL;
	if (!pages || !move_mapping(pages, data, bytes)) {
		free(patch);
		return false;
	}
	patch->share = *share;
	patch->data = data;
	patch->bytes = bytes;
	patch->offset = view_offset(hold->view, data);
	list_add_tail(&patch->node, &loans->patches);
	return true;
}

static bool take_away(struct loans *loans, struct patch *patch, bool keep_contents)
{
	void *pages;

	if (space_map(loans, patch->offset, patch->bytes, true, &pages))
		return false;
	if (keep_contents)
		memcpy(pages, patch->data, patch->bytes);
	if (!move_mapping(pages, patch->data, patch->bytes))
		return false;
	list_del(&patch->node);
	free(patch);
	return true;
}

static bool within(const struct patch *patch, const void *data, size_t bytes)
{
	size_t start = (uintptr_t)patch->data - (uintptr_t)data;

	return start < bytes && patch->bytes <= bytes - start;
}

static bool overlaps(const struct patch *patch, const void *data, size_t bytes)
{
	return (uintptr_t)patch->data - (uintptr_t)data < bytes ||
	       (uintptr_t)data - (uintptr_t)patch->data < patch->bytes;
}

bool patches_clear(struct loans *loans, const void *data, size_t bytes)
{
	struct patch *patch, *next;
	bool clear = true;

	list_for_each_entry_safe(patch, next, &loans->patches, node)
		if (overlaps(patch, data, bytes))
			clear &= within(patch, data, bytes) && share_revoke(loans, &patch->share) &&
				 take_away(loans, patch, true);
	return clear;
}

void patches_drop(struct loans *loans, const struct holding *hold)
{
	struct patch *patch, *next;

	list_for_each_entry_safe(patch, next, &loans->patches, node)
		if (within(patch, hold->data, hold->bytes))
			take_away(loans, patch, false);
}

void patches_destroy(struct loans *loans)
{
	struct patch *patch, *next;

	list_for_each_entry_safe(patch, next, &loans->patches, node)
		free(patch);
}

/* The pool may never have room for a second buffer, so leave *@copy NULL if @hold gets clear first. */
static int borrow_second(struct loans *loans, const struct holding *hold, size_t bytes, void **copy,
			 int64_t timeout_ns, int64_t deadline)
{
	int ret;

	do {
		ret = loan_borrow(loans, bytes, copy,
				  (int64_t)min_u64(clock_left(timeout_ns, deadline), LOOK_PERIOD));
		if (ret && patches_clear(loans, hold->data, hold->bytes))
			return 0;
	} while (ret == -ETIMEDOUT && clock_now() < deadline);
	if (wait_ended(ret))
		return endpoint_wait_failed(loans->ep, "publish", ret, timeout_ns,
					    "a stopped sender that may yet write to the buffer");
	return ret;
}

int patch_publish(struct loans *loans, struct shipping *ship, shmbell_peer to, int policy,
		  uint64_t tag, struct holding *hold, size_t bytes, int64_t timeout_ns)
{
	int64_t deadline = clock_deadline(clock_now(), timeout_ns);
	void *copy = NULL;
	int ret;

	hold->busy = true;
	ret = borrow_second(loans, hold, bytes, &copy, timeout_ns, deadline);
	timeout_ns = clock_left(timeout_ns, deadline);
	if (!copy) {
		hold->busy = false;
		return ret   ?:
			       loan_publish(loans, ship, to, policy, tag, hold->data, bytes,
					    timeout_ns);
	}
	memcpy(copy, hold->data, bytes);
	if (hold->attachment)
		hold_find(loans, copy)->attachment = attachment_get(hold->attachment);
	ret = loan_publish(loans, ship, to, policy, tag, copy, bytes, timeout_ns);
	hold->busy = false;
	hold_end(loans, ret < 0 ? hold_find(loans, copy) : hold);
	return ret;
}
