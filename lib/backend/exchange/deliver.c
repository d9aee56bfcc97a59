// SPDX-License-Identifier: MIT
/* Notes that arrive are checked, and kept until their step takes them. */
#include <string.h>

#include "backend/exchange/state.h"

static bool well_formed(const struct exchange *x, const struct note_header *header, size_t bytes)
{
	bool names = header->rank < x->ranks;

	if (header->type == NOTE_STEP)
		return bytes <= EXCHANGE_DATA_BYTES && (names || header->rank == NO_RANK);
	if (!header->type || header->type >= NOTE_TYPES || bytes || header->fault > FAULT_MEMORY)
		return false;
	if (header->type == NOTE_QUIT)
		return names && header->fault;
	return names || (header->type != NOTE_WAITING && !header->fault);
}

/* What has come from @rank, or NULL if it is no level's source. */
static struct inbox *inbox_of(struct exchange *x, int rank)
{
	unsigned int distance = (unsigned int)rank_at(x, -rank);

	return distance & (distance - 1) ? NULL : &x->inbox[__builtin_ctz(distance)];
}

/* False if it is nonsense. One from an era that is over is not. */
static bool keep(struct exchange *x, shmbell_peer from, const struct note_header *header,
		 const void *data, size_t bytes)
{
	struct inbox *inbox = inbox_of(x, peer_rank(from));
	uint32_t ahead = header->key.step - x->key.step;
	struct note *note;

	if (!inbox)
		return false;
	if (unlikely(era_after(&header->key, &x->key))) {
		/* Nobody gets past a regroup without us. */
		if (header->type != NOTE_STEP || header->key.step || bytes)
			return false;
		if (!inbox->early.type || era_after(&header->key, &inbox->early.key))
			inbox->early = *header;
		return true;
	}
	if (!same_era(&header->key, &x->key) || from != member_of(x, peer_rank(from)))
		return true;
	if (unlikely(header->type == NOTE_QUIT)) {
		inbox->quit = *header;
		return true;
	}
	if (ahead > 1)
		return false;
	note = &inbox->note[header->key.step % 2];
	if (!room_reserve(&note->room, bytes)) {
		inbox->quit = (struct note_header){ .key = header->key,
						    .rank = (uint16_t)x->rank,
						    .type = NOTE_QUIT,
						    .fault = FAULT_MEMORY };
		return true;
	}
	note->header = *header;
	note->bytes = bytes;
	if (bytes)
		memcpy(note->room.data, data, bytes);
	return true;
}

void exchange_deliver(struct exchange *x, shmbell_peer from, const void *header,
		      size_t header_bytes, const void *data, size_t bytes)
{
	struct note_header copy = { 0 };
	int rank = peer_rank(from);
	bool sound;

	if (!peer_valid(from, x->ranks) || rank == x->rank)
		return;
	if (header_bytes == sizeof(copy))
		memcpy(&copy, header, sizeof(copy));
	sound = well_formed(x, &copy, bytes);
	if (sound && likely(copy.type == NOTE_STEP || copy.type == NOTE_QUIT))
		sound = keep(x, from, &copy, data, bytes);
	else if (sound)
		ask_deliver(x, from, &copy);
	if (unlikely(!sound))
		step_fail(x, FAULT_NONSENSE, rank);
}
