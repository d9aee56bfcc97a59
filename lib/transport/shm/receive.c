// SPDX-License-Identifier: MIT
/* Reading a rank's queue. Each field of a record is read once. */
#include "transport/shm/receive.h"

void shm_credit(struct shm *shm, struct link *link)
{
	link->in.credited = link->in.head;
	/* Pairs with queue_reclaim(): we have finished reading those slots and blocks. */
	store_release(&link->ours->head, link->in.head);
	/* Pairs with ask_for_credit(). */
	full_fence();
	if (load_once(&link->theirs->wants_room))
		shm_wake_peer(shm, link);
}

void shm_advertise(struct transport *t)
{
	store_once(&to_shm(t)->shared->eager_bytes,
		   (uint32_t)min_u64(t->ep->eager_bytes, UINT32_MAX));
}

static bool too_long(const struct shm *shm, uint32_t meta)
{
	return meta_bytes(meta) >
	       (meta >> RECORD_KIND_SHIFT == RECORD_BLOCK ? BLOCK_BYTES : shm->layout.record_bytes);
}

static bool greets_us(const struct shm *shm, const struct shm_record *record, uint32_t meta)
{
	return meta >> RECORD_KIND_SHIFT == RECORD_HELLO &&
	       load_once(&record->hello.to) == shm->region->generation;
}

/* Skip what was sent to a predecessor, so that its sender has room again. */
void shm_skip_stale(struct shm *shm, struct link *link)
{
	uint32_t start = link->in.head;
	const struct shm_record *record;

	while ((record = peek(shm, &link->in)) && link->in.head - start <= shm->layout.slots) {
		uint32_t meta = load_once(&record->meta);

		if (too_long(shm, meta) || greets_us(shm, record, meta))
			break;
		link->in.head += meta_slots(meta);
	}
	shm_credit(shm, link);
}

static int read_hello(struct shm *shm, struct link *link, const struct shm_record *record)
{
	uint32_t from = load_once(&record->hello.from);
	struct packet hello = { .kind = PACKET_HELLO,
				.id = load_once(&record->hello.died),
				.peer = peer_make(link->rank, from & GENERATION_MASK) };
	int ret;

	shm_refresh(shm);
	ret = from > GENERATION_MASK ? -EPROTO : endpoint_deliver(shm->transport.ep, &hello);
	link->in.peer = hello.peer;
	link->in.mine = !ret;
	link->parcels.read = 0;
	return ret;
}

static int read_record(struct shm *shm, struct link *link, const struct shm_record *record,
		       uint32_t meta, struct descriptors *descriptors)
{
	uint32_t kind = meta_kind(meta), flags, block;
	struct rts_offer offer;
	struct packet packet = {
		.context = (uint8_t)(meta >> RECORD_CONTEXT_SHIFT),
		.peer = link->in.peer,
		.tag = load_once(&record->tag),
		.data = record_data(record),
		.bytes = meta_bytes(meta),
		.descriptors = descriptors,
	};

	if (too_long(shm, meta))
		return -EPROTO;
	if (kind == RECORD_HELLO) {
		link->in.mine = false;
		return greets_us(shm, record, meta) ? read_hello(shm, link, record) : 0;
	}
	if (!link->in.mine)
		return 0;
	/* A team's leave must not overtake the packets of its last collective. */
	if (unlikely(packet.context == CONTEXT_NOTICE) && shm->mixed)
		bypass_collect(shm, link);
	switch (kind) {
	case RECORD_WHOLE:
		packet.kind = PACKET_EAGER;
		break;
	case RECORD_START:
	case RECORD_OFFER:
		flags = kind == RECORD_OFFER ? load_once(&record->message.flags) : 0;
		if (flags & OFFER_WITHDRAWN)
			return 0;
		packet.kind = kind == RECORD_OFFER ? PACKET_RTS : PACKET_FIRST;
		packet.blocking = flags & OFFER_BLOCKING;
		packet.id = load_once(&record->message.id);
		packet.total = load_once(&record->message.bytes);
		packet.bytes = 0;
		if (flags & OFFER_DIRECT) {
			offer.source.key = load_once(&record->message.offer.source.key);
			offer.source.offset = load_once(&record->message.offer.source.offset);
			offer.known = load_once(&record->message.offer.known);
			offer.whole = load_once(&record->message.offer.whole);
			packet.header = &offer;
		}
		break;
	case RECORD_BLOCK:
		block = load_once(&record->block);
		if (block >= shm->layout.blocks)
			return -EPROTO;
		packet.data = shm_block(shm, link->local, block);
		__attribute__((fallthrough));
	case RECORD_DATA:
	case RECORD_WITHDRAW:
		if (packet.tag > UINT32_MAX || packet.context)
			return -EPROTO;
		packet.kind = kind == RECORD_WITHDRAW ? PACKET_CANCEL : PACKET_FRAGMENT;
		packet.id = (uint32_t)packet.tag;
		break;
	default:
		return -EPROTO;
	}
	return endpoint_deliver(shm->transport.ep, &packet);
}

/* The first record of a message that has descriptors. */
static NOINLINE int read_marked(struct shm *shm, struct link *link, const struct shm_record *record,
				uint32_t meta)
{
	struct descriptors descriptors = {
		.key = parcel_message_key(peer_generation(link->in.peer), link->parcels.read),
		.count = meta >> RECORD_FDS_SHIFT,
	};
	uint32_t kind = meta_kind(meta);
	int ret;

	if (!(shm->transport.ep->features & SHMBELL_FEATURE_DESCRIPTORS) ||
	    descriptors.count > SHMBELL_MAX_FDS ||
	    (kind != RECORD_WHOLE && kind != RECORD_START && kind != RECORD_OFFER))
		return -EPROTO;
	ret = read_record(shm, link, record, meta, &descriptors);
	link->parcels.read += !ret;
	return ret;
}

static int read_queue(struct shm *shm, struct link *link, uint32_t *records)
{
	uint32_t start = link->in.head;
	const struct shm_record *record;

	while ((record = peek(shm, &link->in))) {
		uint32_t meta = load_once(&record->meta);
		int ret = unlikely(meta >> RECORD_FDS_SHIFT) ?
				  read_marked(shm, link, record, meta) :
				  read_record(shm, link, record, meta, NULL);

		if (ret)
			return ret;
		++*records;
		shm->last_read = link;
		/* Blocks are scarce, so they go back at once. */
		if (advance(shm, link, meta_slots(meta)) ||
		    meta >> RECORD_KIND_SHIFT == RECORD_BLOCK)
			shm_credit(shm, link);
		if (link->in.head - start > shm->layout.slots ||
		    endpoint_satisfied(shm->transport.ep))
			return -EAGAIN;
	}
	return 0;
}

uint32_t shm_next_sender(struct transport *t, int rank)
{
	const struct link *link = shm_link(to_shm(t), rank);
	const struct shm_record *record = peek(to_shm(t), &link->in);

	if (!record || rankset_has(&t->ep->broken, rank))
		return 0;
	if (greets_us(to_shm(t), record, load_once(&record->meta)))
		return load_once(&record->hello.from) & GENERATION_MASK;
	return link->in.mine ? peer_generation(link->in.peer) : 0;
}

/* News does not say whether it is of bells, messages or frames. */
int shm_read(struct transport *t, int rank)
{
	struct shm *shm = to_shm(t);
	struct link *link = shm_link(shm, rank);
	uint32_t arrivals = shm_collect_bells(shm, link);
	int ret = -EPROTO;

	if (likely(!rankset_has(&t->ep->broken, rank)))
		ret = read_queue(shm, link, &arrivals);
	if (unlikely(ret == -EPROTO))
		link->in.mine = false;
	if (unlikely(link->parcels_due))
		shm_parcels_look(shm, link);
	if (shm->look_at_frames)
		arrivals += shm->look_at_frames(shm, link->local);
	t->ep->work += arrivals;
	if (arrivals && !link->in.hot)
		shm_heat(shm, link, arrivals);
	return ret;
}
