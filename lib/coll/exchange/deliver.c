// SPDX-License-Identifier: MIT
/* Packets that arrive are checked. They are used at once if it is their turn, and else kept until then. */
#include <stdlib.h>

#include "coll/exchange/exchange.h"

/* From one rank: its window may be a whole one ahead of ours, and then come its next meetings. */
#define MOST_KEPT (2 * WINDOW + 2)
#define LONG_PACKET (PIECE_BYTES / 4)

static bool well_formed(const struct exchange *x, const struct header *header, size_t bytes)
{
	bool names = header->rank < x->ranks;

	if (header->type == HEADER_STEP)
		return bytes <= COLLECTIVE_DATA_BYTES && (names || header->rank == NO_RANK);
	if (header->type == HEADER_PIECE)
		return bytes <= PIECE_BYTES;
	if (!header->type || header->type >= HEADER_TYPES || bytes || header->fault > FAULT_MEMORY)
		return false;
	if (header->type == HEADER_QUIT)
		return names && header->fault;
	return names || (header->type != HEADER_WAITING && !header->fault);
}

struct kept *kept_find(struct exchange *x, int rank, enum header_type type, uint64_t round)
{
	struct kept *kept = x->source[rank].kept;

	while (kept && (kept->header.type != type || kept->header.key.step != x->coll.step ||
			(type == HEADER_PIECE && kept->header.round != round)))
		kept = kept->next;
	return kept;
}

void kept_drop(struct exchange *x, int rank, struct kept *kept)
{
	struct kept **link = &x->source[rank].kept;

	while (*link != kept)
		link = &(*link)->next;
	*link = kept->next;
	if (kept->capacity != PIECE_BYTES || x->spare_count == WINDOW) {
		free(kept);
		return;
	}
	kept->next = x->spares;
	x->spares = kept;
	x->spare_count++;
}

static void free_list(struct kept **list)
{
	while (*list) {
		struct kept *kept = *list;

		*list = kept->next;
		free(kept);
	}
}

void kept_free_all(struct exchange *x)
{
	for (int rank = 0; rank < x->ranks; rank++)
		free_list(&x->source[rank].kept);
	free_list(&x->spares);
	x->spare_count = 0;
}

static struct kept *kept_allocate(struct exchange *x, size_t bytes)
{
	size_t capacity = bytes >= LONG_PACKET ? max_u64(bytes, PIECE_BYTES) : bytes;
	struct kept *kept = x->spares;

	if (kept && capacity == PIECE_BYTES) {
		x->spares = kept->next;
		x->spare_count--;
		return kept;
	}
	kept = malloc(sizeof(*kept) + capacity);
	if (kept)
		kept->capacity = capacity;
	return kept;
}

/* False if @rank has sent too many. */
static bool keep(struct exchange *x, int rank, const struct header *header,
		 const struct packet *packet)
{
	struct kept **link = &x->source[rank].kept, *kept;

	for (int count = 0; *link; link = &(*link)->next)
		if (++count == MOST_KEPT)
			return false;
	*link = kept = kept_allocate(x, packet->bytes);
	if (!kept) {
		/* Not at once: it may be for the step after a regroup, or after one that can finish. */
		exchange_hear(x, &(struct header){ .key = header->key,
						   .rank = (uint16_t)x->coll.steps.rank,
						   .type = HEADER_QUIT,
						   .fault = FAULT_MEMORY });
		return true;
	}
	kept->next = NULL;
	kept->header = *header;
	kept->bytes = packet->bytes;
	if (packet->bytes)
		memcpy(kept->data, packet->data, packet->bytes);
	return true;
}

static bool take_at_once(struct exchange *x, int rank, const struct header *header,
			 const struct packet *packet)
{
	if (!x->running || x->coll.regrouping || header->key.step != x->coll.step)
		return false;
	if (header->type == HEADER_PIECE)
		return x->streaming &&
		       stream_take(x, rank, header->round, packet->data, packet->bytes);
	return x->met >= 0 && meeting_take(x, rank, header, packet->data, packet->bytes);
}

/* False if it is nonsense. One from an epoch that is over is not. */
static bool receive(struct exchange *x, int rank, const struct header *header,
		    const struct packet *packet)
{
	const struct regrouped regrouped = { header->key.epoch, (uint32_t)header->call.bytes };
	bool regroups = header->type == HEADER_STEP && !packet->bytes &&
			header->call.kind == regroup_algorithm.kind && !header->key.step;
	struct source *source = &x->source[rank];
	struct coll *coll = &x->coll;

	if (unlikely(epoch_after(&regrouped.epoch, &coll->epoch))) {
		if (regroups && (!source->early.epoch.round ||
				 epoch_after(&regrouped.epoch, &source->early.epoch)))
			source->early = regrouped;
		/* Nobody gets past a regroup without us. */
		return regroups;
	}
	if (!same_epoch(&regrouped.epoch, &coll->epoch) || packet->peer != member_of(coll, rank))
		return true;
	if (unlikely(header->type == HEADER_QUIT)) {
		exchange_hear(x, header);
		return true;
	}
	if (unlikely(regroups && coll->regrouping)) {
		source->present = regrouped;
		return true;
	}
	/* A stream begins only once all ranks have begun its step. */
	if (header->key.step - coll->step > (header->type == HEADER_STEP))
		return false;
	if (!take_at_once(x, rank, header, packet))
		return coll->failure.fault || keep(x, rank, header, packet);
	/* So that the packets which follow in this pass find that it is their turn too. */
	if (x->running)
		exchange_run(x, false);
	return true;
}

void exchange_deliver(struct handler *handler, const struct packet *packet)
{
	struct exchange *x = container_of(handler, struct exchange, coll.handler);
	const struct context *context = x->coll.context;
	int rank = context_rank(context, peer_rank(packet->peer));
	struct header header;
	bool sound;

	if (packet->context != context->id || rank < 0 || rank == context->rank)
		return;
	memcpy(&header, packet->header, sizeof(header));
	sound = well_formed(x, &header, packet->bytes);
	if (sound && likely(header.type <= HEADER_QUIT))
		sound = receive(x, rank, &header, packet);
	else if (sound)
		ask_deliver(x, rank, packet->peer, &header);
	if (unlikely(!sound))
		exchange_fail(x, FAULT_NONSENSE, rank);
}
