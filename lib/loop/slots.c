// SPDX-License-Identifier: MIT
#include "loop/slots.h"

#include <stdlib.h>

#include "base/error.h"

#define GENERATION ((uint64_t)1 << 32)

void slots_init(struct slots *slots, enum slot_kind kind, size_t object_bytes)
{
	/* Steps of 2^32 over the golden ratio keep the handles of different loops far apart. */
	static uint32_t generations;

	*slots = (struct slots){
		.kind = kind,
		.object_bytes = object_bytes,
		.first_generation = fetch_add(&generations, 0x9e3779b9),
	};
}

void slots_destroy(struct slots *slots)
{
	for (size_t i = 0; i < SLOT_CHUNKS; i++)
		free(slots->chunks[i]);
}

void *slot_take(struct slots *slots)
{
	unsigned int chunk = slot_chunk(slots->count);
	struct slot *slot = slots->free;

	if (slot) {
		slots->free = slot->next_free;
		return slot;
	}
	if (chunk == SLOT_CHUNKS)
		return NULL;
	if (!slots->chunks[chunk])
		slots->chunks[chunk] = calloc(SLOT_FIRST_CHUNK << chunk, slots->object_bytes);
	if (!slots->chunks[chunk])
		return NULL;
	slot = slot_at(slots, slots->count);
	slot->word = slots->first_generation * GENERATION | slots->count << SLOT_INDEX_SHIFT;
	/* Pairs with slot_find(). */
	store_release(&slots->count, slots->count + 1);
	return slot;
}

void slot_give_back(struct slots *slots, struct slot *slot)
{
	/* One that has been through all its generations is not used again. */
	if (load_once(&slot->word) / GENERATION == slots->first_generation)
		return;
	slot->next_free = slots->free;
	slots->free = slot;
}

uint64_t slot_publish(struct slots *slots, struct slot *slot)
{
	uint64_t step = GENERATION | slots->kind;

	/* Releases the object's members to whoever then finds the handle in the word. */
	return (fetch_add(&slot->word, step) + step) & ~SLOT_FLAGS;
}

void slot_revoke(struct slot *slot)
{
	fetch_and(&slot->word, ~(SLOT_KINDS | SLOT_ACTIVE));
}

int slot_unknown(const struct slots *slots, const char *call)
{
	return fail(ENOENT, "%s: the loop has no such %s; it may have been destroyed", call,
		    slots->kind == SLOT_HOOK  ? "hook" :
		    slots->kind == SLOT_TIMER ? "timer" :
						"watch");
}
