// SPDX-License-Identifier: MIT
/*
 * Collectives' packets between the ranks of one machine in a mixed group. They must not wait behind
 * messages for which the store has no room, so each pair has a second, short queue. Data that does not
 * fit an entry lies in its sender's spool until the receiver's head has passed.
 */
#include "transport/shm/shm.h"

#define SPOOL_GROWTH MIB

static struct shm_bypass *bypass_of(const struct shm *shm, int from, int to)
{
	struct shm_bypass *all = shm_at(shm, shm->layout.bypasses);

	return &all[(uint32_t)to * shm->layout.ranks + (uint32_t)from];
}

static uint64_t spool_offset(const struct shm *shm, int local)
{
	return shm->layout.spools + (uint64_t)local * shm->layout.spool_bytes;
}

/* Have @link's rank look at its bypasses, even if only its background thread is there to do so. */
static void call(struct shm *shm, struct link *link)
{
	struct shm_bypass_words *words = &shm->bypass_words[link->local];
	uint32_t watch;

	/* Pairs with the fence in bypass_poll(). */
	store_release(&words->news, 1);
	/* Pairs with bypass_watch() and shm_announce(): it sees the news, or we see that it rests. */
	full_fence();
	watch = load_once(&words->watch);
	if (watch == link->bypass.woken) {
		shm_wake_peer(shm, link);
		return;
	}
	link->bypass.woken = watch;
	shm_wake_now(shm, link);
}

static void free_extent(struct extent_in_use *extent)
{
	list_del(&extent->node);
	extent->link->bypass.spooled -= extent->bytes;
	extent->bytes = 0;
}

static uint32_t load_head(const struct shm *shm, const struct link *link)
{
	/* Pairs with the release in bypass_collect(): the receiver has read what we overwrite. */
	return load_acquire(&bypass_of(shm, shm->region->rank, link->local)->head);
}

static void reclaim(struct shm *shm)
{
	struct extent_in_use *extent, *next;

	list_for_each_entry_safe(extent, next, &shm->spool, node)
		if (after(load_head(shm, extent->link), extent->position))
			free_extent(extent);
}

/* Keep the spool's extents in the order of their offsets. */
static void hold(struct shm *shm, struct link *link, uint32_t position, uint32_t offset,
		 uint32_t bytes)
{
	struct extent_in_use *extent = &link->bypass.extents[position % BYPASS_ENTRIES], *later;
	struct list *place = &shm->spool;

	/* Only if the receiver's head is nonsense. */
	if (extent->bytes)
		free_extent(extent);
	list_for_each_entry(later, &shm->spool, node) {
		if (later->offset > offset) {
			place = &later->node;
			break;
		}
	}
	*extent = (struct extent_in_use){
		.link = link, .position = position, .offset = offset, .bytes = bytes
	};
	list_add_tail(&extent->node, place);
	link->bypass.spooled += bytes;
}

/* The lowest offset that is free, since that memory is warm. -EAGAIN or -ENOMEM if there is none. */
static int find_room(struct shm *shm, const struct link *link, uint32_t bytes)
{
	const struct extent_in_use *extent;
	uint32_t offset = 0, end;

	/* One receiver that is stopped must leave room for the others. */
	if (link->bypass.spooled + bytes > shm->layout.spool_bytes / 4)
		return -EAGAIN;
	list_for_each_entry(extent, &shm->spool, node) {
		if (extent->offset >= offset + bytes)
			break;
		offset = (uint32_t)align_up(extent->offset + extent->bytes, LINE);
	}
	if (offset + bytes > shm->layout.spool_bytes)
		return -EAGAIN;
	end = (uint32_t)align_up(offset + bytes, SPOOL_GROWTH);
	if (end > shm->spool_reserved) {
		if (shm_reserve(shm, spool_offset(shm, shm->region->rank) + shm->spool_reserved,
				end - shm->spool_reserved))
			return -ENOMEM;
		shm->spool_reserved = end;
	}
	return (int)offset;
}

static int try_emit(struct shm *shm, struct link *link, const struct packet *packet,
		    struct payload *payload)
{
	struct shm_bypass *bypass = bypass_of(shm, shm->region->rank, link->local);
	uint32_t tail = link->bypass.tail, bytes = (uint32_t)packet->bytes;
	struct shm_entry *entry = &bypass->entries[tail % BYPASS_ENTRIES];
	char *data = entry->data;

	if (tail - load_head(shm, link) >= BYPASS_ENTRIES)
		return -EAGAIN;
	reclaim(shm);
	if (bytes > sizeof(entry->data)) {
		int offset = find_room(shm, link, bytes);

		if (offset < 0)
			return offset;
		hold(shm, link, tail, (uint32_t)offset, bytes);
		store_once(&entry->offset, (uint32_t)offset);
		data = shm_at(shm, spool_offset(shm, shm->region->rank) + (uint64_t)offset);
	}
	if (bytes)
		payload_copy(payload, data, bytes);
	memcpy(entry->header, packet->header, sizeof(entry->header));
	store_once(&entry->from, shm->region->generation);
	store_once(&entry->to, peer_generation(packet->peer));
	store_once(&entry->bytes, bytes);
	store_once(&entry->context, packet->context);
	/* Pairs with the acquire in bypass_collect(). */
	store_release(&bypass->tail, ++link->bypass.tail);
	call(shm, link);
	return 0;
}

static void ask(const struct shm *shm, const struct link *link)
{
	store_once(&bypass_of(shm, shm->region->rank, link->local)->wants_room, 1);
}

int bypass_emit(struct shm *shm, struct link *link, const struct packet *packet,
		struct payload *payload)
{
	int ret = try_emit(shm, link, packet, payload);
	const struct extent_in_use *extent;

	if (likely(ret != -EAGAIN))
		return ret;
	ask(shm, link);
	list_for_each_entry(extent, &shm->spool, node)
		ask(shm, extent->link);
	/* Pairs with bypass_collect(): we see its head, or it sees that we ask. */
	full_fence();
	return try_emit(shm, link, packet, payload);
}

static bool in_spool(const struct shm *shm, uint32_t offset, uint32_t bytes)
{
	return bytes <= COLLECTIVE_DATA_BYTES && offset <= shm->layout.spool_bytes - bytes;
}

/* False if it is from a holder that we have yet to learn of. */
static bool deliver(struct shm *shm, struct link *link, const struct shm_entry *entry)
{
	uint32_t from = load_once(&entry->from) & GENERATION_MASK;
	uint32_t bytes = load_once(&entry->bytes), offset = load_once(&entry->offset);
	char header[COLLECTIVE_HEADER_BYTES];
	struct packet packet = {
		.kind = PACKET_COLLECTIVE,
		.context = (uint8_t)load_once(&entry->context),
		.peer = peer_make(link->rank, from),
		.header = header,
		.data = entry->data,
		.bytes = bytes,
	};

	if (generation_after(from, word_generation(link->holder.word)))
		return false;
	if (load_once(&entry->to) != shm->region->generation)
		return true;
	if (bytes > sizeof(entry->data)) {
		if (!in_spool(shm, offset, bytes)) {
			endpoint_break(shm->transport.ep, link->rank,
				       "a packet lies outside its spool");
			return true;
		}
		packet.data = shm_at(shm, spool_offset(shm, link->local) + offset);
	}
	memcpy(header, entry->header, sizeof(header));
	endpoint_deliver(shm->transport.ep, &packet);
	return true;
}

void bypass_collect(struct shm *shm, struct link *link)
{
	struct shm_bypass *bypass = bypass_of(shm, link->local, shm->region->rank);
	/* Pairs with the release in try_emit(). */
	uint32_t tail = load_acquire(&bypass->tail), first = load_once(&bypass->head), head = first;

	while (head != tail && head - first < BYPASS_ENTRIES &&
	       deliver(shm, link, &bypass->entries[head % BYPASS_ENTRIES]))
		/* Pairs with load_head(). */
		store_release(&bypass->head, ++head);
	if (head == first)
		return;
	/* Pairs with bypass_emit(). */
	full_fence();
	if (load_once(&bypass->wants_room) && fetch_set(&bypass->wants_room, 0))
		call(shm, link);
}

void bypass_poll(struct shm *shm)
{
	store_once(&shm->bypass_words[shm->region->rank].news, 0);
	/* A flag that we overwrite was set after what it stands for, so we must look afterwards. */
	full_fence();
	for (uint32_t local = 0; local < shm->layout.ranks; local++)
		if (shm->links[local].rank >= 0)
			bypass_collect(shm, &shm->links[local]);
	/* The news may have been of room. */
	shm->transport.ep->work++;
}

void bypass_watch(struct shm *shm)
{
	uint32_t *watch = &shm->bypass_words[shm->region->rank].watch;

	store_once(watch, load_once(watch) + 1);
	/* Pairs with call(). */
	full_fence();
}

void bypass_forget(struct link *link)
{
	for (size_t i = 0; i < BYPASS_ENTRIES; i++)
		if (link->bypass.extents[i].bytes)
			free_extent(&link->bypass.extents[i]);
}

/* What a predecessor has sent must still arrive. */
void bypass_inherit(struct shm *shm, struct link *link)
{
	const struct shm_bypass *bypass = bypass_of(shm, shm->region->rank, link->local);
	uint32_t tail = load_once(&bypass->tail), head = load_head(shm, link);

	link->bypass.tail = tail;
	for (uint32_t at = head; at != tail && at - head < BYPASS_ENTRIES; at++) {
		const struct shm_entry *entry = &bypass->entries[at % BYPASS_ENTRIES];
		uint32_t bytes = load_once(&entry->bytes), offset = load_once(&entry->offset);

		if (bytes > sizeof(entry->data) && in_spool(shm, offset, bytes) &&
		    link->holder.word == holder_word(load_once(&entry->to), SHMBELL_HOLDER_HELD))
			hold(shm, link, at, offset, bytes);
	}
}
