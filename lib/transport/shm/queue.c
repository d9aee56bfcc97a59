// SPDX-License-Identifier: MIT
#include "transport/shm/queue.h"

/*
 * The receiver polls the slot behind the record that we are about to complete. If that slot held
 * data on an earlier lap, its first word may happen to be the stamp that the receiver waits for.
 */
void queue_guard(struct shm *shm, struct outbound *out, uint32_t slots)
{
	uint32_t next = out->tail + slots;
	uint32_t *stamp = &out->slots[next & shm->slot_mask].stamp;

	if (out->dirty && load_once(stamp) == next + 1)
		store_once(stamp, next);
	if (slots > 1)
		out->dirty_until = next + shm->layout.slots;
	out->dirty = after(out->dirty_until, next);
}

static void hold_block(struct shm *shm, struct outbound *out, uint32_t block)
{
	if (!((out->blocks >> block) & 1))
		shm->block_users[block]++;
	out->blocks |= 1ULL << block;
	out->block_ends[block] = out->tail + 1;
	shm->busy_blocks |= 1ULL << block;
}

static void release_block(struct shm *shm, struct outbound *out, int block)
{
	out->blocks &= ~(1ULL << block);
	if (!--shm->block_users[block])
		shm->busy_blocks &= ~(1ULL << block);
}

void queue_recover(struct shm *shm, struct link *link)
{
	struct outbound *out = &link->out;

	/* Pairs with shm_credit(). Nobody writes the slots meanwhile. */
	out->head = load_acquire(&link->theirs->head);
	out->tail = out->head;
	while (queue_room(shm, out)) {
		const struct shm_record *record = queue_tail(shm, out);
		uint32_t meta = load_once(&record->meta), block = load_once(&record->block);

		if (load_once(&record->stamp) != out->tail + 1 ||
		    meta_slots(meta) > queue_room(shm, out))
			break;
		if (meta >> RECORD_KIND_SHIFT == RECORD_BLOCK && block < shm->layout.blocks &&
		    word_held(link->holder.word))
			hold_block(shm, out, block);
		out->tail += meta_slots(meta);
	}
	out->dirty = true;
	out->dirty_until = out->tail + shm->layout.slots;
	out->short_until = out->tail;
	shm->transport.ep->peers[link->rank].last_rts = load_once(&link->ours->last_offer);
}

bool queue_reclaim(struct shm *shm, struct link *link)
{
	struct outbound *out = &link->out;
	/* Pairs with shm_credit(): the receiver has finished reading what we now overwrite. */
	uint32_t head = load_acquire(&link->theirs->head);

	if (head == out->head)
		return false;
	if (head - out->head > out->tail - out->head) {
		out->broken = true;
		return false;
	}
	out->reclaimed += head - out->head;
	out->head = head;
	for (uint64_t rest = out->blocks; rest; rest &= rest - 1)
		if (!after(out->block_ends[__builtin_ctzll(rest)], head))
			release_block(shm, out, __builtin_ctzll(rest));
	endpoint_credit(shm->transport.ep, link->rank);
	return true;
}

void queue_drop_blocks(struct shm *shm, struct link *link)
{
	while (link->out.blocks)
		release_block(shm, &link->out, __builtin_ctzll(link->out.blocks));
}

static uint64_t spare_blocks(const struct shm *shm)
{
	return ~shm->busy_blocks & ((1ULL << shm->layout.own_blocks) - 1);
}

static uint32_t free_blocks(const struct shm *shm)
{
	return (uint32_t)__builtin_popcountll(spare_blocks(shm));
}

uint32_t queue_spare_blocks(struct shm *shm, struct link *link, uint32_t wanted)
{
	uint32_t held = (uint32_t)__builtin_popcountll(link->out.blocks);

	if (held >= shm->layout.quota)
		return 0;
	/* Links with a send under way reclaim for themselves, and must see their own heads move. */
	for (uint32_t local = 0; local < shm->layout.ranks && free_blocks(shm) < wanted; local++) {
		struct link *other = &shm->links[local];

		if (other->out.blocks && other != link &&
		    !rankset_has(&shm->transport.ep->sending, other->rank))
			queue_reclaim(shm, other);
	}
	return (uint32_t)min_u64(shm->layout.quota - held, free_blocks(shm));
}

uint32_t queue_take_block(struct shm *shm, struct link *link)
{
	uint64_t spare = spare_blocks(shm);
	uint64_t ahead = spare >> shm->next_block << shm->next_block;
	uint32_t block = (uint32_t)__builtin_ctzll(ahead ?: spare);

	shm->next_block = block + 1;
	hold_block(shm, &link->out, block);
	return block;
}
