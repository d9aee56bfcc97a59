// SPDX-License-Identifier: MIT
#include "buffer/hold.h"

#include <stdlib.h>

#include "base/error.h"
#include "buffer/account.h"
#include "buffer/patch.h"
#include "buffer/parcel.h"

int holds_grow(struct loans *loans)
{
	uint32_t index = loans->hold_count;
	unsigned int chunk = table_chunk(index);

	if (index == TABLE_MOST)
		return fail(ENOMEM, "the rank holds %u buffers and frames", index);
	if (!loans->holds.chunk[chunk])
		loans->holds.chunk[chunk] = calloc(chunk_length(chunk), sizeof(struct holding));
	if (!loans->holds.chunk[chunk])
		return fail(ENOMEM, "out of memory");
	loans->free_holds = hold_at(loans, index);
	loans->free_holds->index = index;
	loans->free_holds->busy = true;
	/* Pairs with copy_frames(). */
	store_release(&loans->hold_count, index + 1);
	return 0;
}

struct holding *hold_find(struct loans *loans, const void *data)
{
	struct holding *hold = loans->last_hold;

	if (likely(hold && hold->data == data && !hold->busy))
		return hold;
	for (struct keyed_node *node = keyed_first(&loans->holds_by_data, (uintptr_t)data, 0); node;
	     node = keyed_next(node)) {
		hold = container_of(node, struct holding, key);
		if (!hold->busy)
			return hold;
	}
	return NULL;
}

int hold_missing(const struct loans *loans, const char *call, const void *data)
{
	return fail(EINVAL, "%s on %s: %p is neither taken nor borrowed", call, loans->ep->address,
		    data);
}

bool hold_is_at(struct loans *loans, const void *data)
{
	return (loans->last_hold && loans->last_hold->data == data) ||
	       keyed_first(&loans->holds_by_data, (uintptr_t)data, 0);
}

static bool hold_has(const struct holding *hold, const void *data, size_t bytes, size_t unit)
{
	uint64_t within = (uintptr_t)data - (uintptr_t)hold->data;
	uint64_t length = align_up(hold->bytes, unit);

	return !hold->busy && within < length && bytes <= length - within;
}

struct holding *hold_around(struct loans *loans, const void *data, size_t bytes, size_t unit)
{
	const struct view *view;
	struct holding *hold;

	list_for_each_entry(view, &loans->views, node)
		if ((uintptr_t)data - (uintptr_t)view->memory < view->bytes)
			break;
	if (!view || range_patched(loans, data, bytes))
		return NULL;
	hold = hold_find(loans, data);
	if (hold && hold_has(hold, data, bytes, unit))
		return hold;
	for (uint32_t i = 0; i < loans->hold_count; i++) {
		hold = hold_at(loans, (loans->hold_rover + i) % loans->hold_count);
		if (hold_has(hold, data, bytes, unit)) {
			loans->hold_rover = hold->index;
			return hold;
		}
	}
	return NULL;
}

void device_unhold(struct loans *loans, int publisher, int number)
{
	const struct inlet *inlet = &loans->subscriptions[0]->inlets[publisher];

	rankset_remove(&loans->partners[publisher].held, number);
	/* Pairs with child_in_use(): we have finished reading the buffer. */
	fetch_and(&inlet->shared->held[number / 64], ~(1ULL << (number % 64)));
	inlet_tell(loans, inlet, publisher);
}

void hold_end(struct loans *loans, struct holding *hold)
{
	if (unlikely(!list_empty(&loans->patches)))
		patches_drop(loans, hold);
	if (hold->buffer)
		account_retire(loans, hold->buffer);
	else
		hold_end_frame(loans, hold);
	if (unlikely(hold->attachment))
		parcel_release(loans, hold);
	hold_remove(loans, hold);
}

void holds_end_all(struct loans *loans)
{
	for (uint32_t index = 0; index < loans->hold_count; index++) {
		struct holding *hold = hold_at(loans, index);

		if (!hold->busy && (hold->buffer || !hold->job))
			hold_end(loans, hold);
	}
}

int loan_release(struct loans *loans, const void *data)
{
	struct holding *hold = hold_find(loans, data);

	if (unlikely(!hold))
		return hold_missing(loans, "release", data);
	/* Another thread, or an event loop, may be waiting for the room. */
	if (hold->buffer)
		endpoint_event(loans->ep);
	hold_end(loans, hold);
	return 0;
}

int loan_release_id(struct loans *loans, uint64_t id)
{
	struct holding *hold =
		(uint32_t)id < loans->hold_count ? hold_at(loans, (uint32_t)id) : NULL;

	if (unlikely(!hold || hold->busy || hold->buffer || hold_id(hold) != id))
		return fail(EINVAL, "release on %s: the frame is not held, or no longer",
			    loans->ep->address);
	hold_end(loans, hold);
	return 0;
}
