// SPDX-License-Identifier: MIT
/* Packets that arrive are checked, and kept until their step takes them. */
#include "coll/exchange/exchange.h"

static bool well_formed(const struct exchange *x, const struct header *header, size_t bytes)
{
	bool names = header->rank < x->coll.steps.ranks;

	if (header->type == HEADER_STEP)
		return bytes <= COLLECTIVE_DATA_BYTES && (names || header->rank == NO_RANK);
	if (!header->type || header->type >= HEADER_TYPES || bytes || header->fault > FAULT_MEMORY)
		return false;
	if (header->type == HEADER_QUIT)
		return names && header->fault;
	return names || (header->type != HEADER_WAITING && !header->fault);
}

/* What has come from @rank, or NULL if it is no level's source. */
static struct source *source_of(struct exchange *x, int rank)
{
	unsigned int distance = (unsigned int)rank_at(x, -rank);

	return distance & (distance - 1) ? NULL : &x->source[__builtin_ctz(distance)];
}

/* False if it is nonsense. One from an epoch that is over is not. */
static bool keep(struct exchange *x, int rank, const struct header *header,
		 const struct packet *packet)
{
	const struct epoch *epoch = &header->key.epoch;
	struct source *source = source_of(x, rank);
	struct delivery *delivery;

	if (!source)
		return false;
	if (unlikely(epoch_after(epoch, &x->coll.epoch))) {
		/* Nobody gets past a regroup without us. */
		if (header->type != HEADER_STEP || header->key.step || packet->bytes)
			return false;
		if (!source->early.type || epoch_after(epoch, &source->early.key.epoch))
			source->early = *header;
		return true;
	}
	if (!same_epoch(epoch, &x->coll.epoch) || packet->peer != member_of(&x->coll, rank))
		return true;
	if (unlikely(header->type == HEADER_QUIT)) {
		source->quit = *header;
		return true;
	}
	if (header->key.step - x->coll.step > 1)
		return false;
	delivery = &source->delivery[header->key.step % 2];
	if (!room_reserve(&delivery->room, packet->bytes)) {
		source->quit = (struct header){ .key = header->key,
						.rank = (uint16_t)x->coll.steps.rank,
						.type = HEADER_QUIT,
						.fault = FAULT_MEMORY };
		return true;
	}
	delivery->header = *header;
	delivery->bytes = packet->bytes;
	if (packet->bytes)
		memcpy(delivery->room.data, packet->data, packet->bytes);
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
	if (sound && likely(header.type == HEADER_STEP || header.type == HEADER_QUIT))
		sound = keep(x, rank, &header, packet);
	else if (sound)
		ask_deliver(x, rank, packet->peer, &header);
	if (unlikely(!sound))
		exchange_fail(x, FAULT_NONSENSE, rank);
}
