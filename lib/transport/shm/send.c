// SPDX-License-Identifier: MIT
/*
 * Writing packets as records. A message that starts unasked does so only once there is room for all
 * of it. Fragments go through the queue if the message is small for it, and else through the pool.
 */
#include "transport/shm/queue.h"

#define FRAGMENT_LEAST (2 * KIB)
#define PREFETCH_SLOTS 2 /* the nearest that the receiver is not about to poll */
#define UNASKED_MOST (8 * BLOCK_BYTES)

static uint32_t meta(enum record_kind kind, size_t bytes)
{
	return (uint32_t)kind << RECORD_KIND_SHIFT | (uint32_t)bytes;
}

static void push(struct shm *shm, struct link *link, uint32_t record_meta, uint64_t tag)
{
	queue_push(shm, &link->out, record_meta, tag, meta_slots(record_meta));
	shm_notify(shm, link);
}

static size_t eager_limit(const struct shm *shm, uint32_t advertised)
{
	return max_u64(WHOLE_BYTES, min_u64(shm->layout.record_bytes, advertised));
}

struct limits shm_limits(struct transport *t, int rank)
{
	const struct shm_rank *shared = shm_link(to_shm(t), rank)->shared;
	uint32_t advertised = load_once(&shared->eager_bytes);

	return (struct limits){
		.eager = eager_limit(to_shm(t), advertised),
		.unasked = min_u64(advertised, UNASKED_MOST),
		.in_order = load_once(&shared->storeless) == endpoint_holder(t->ep, rank),
	};
}

static NOINLINE bool send_record(struct shm *shm, struct link *link, uint64_t tag, const char *data,
				 size_t bytes)
{
	struct outbound *out = &link->out;
	struct shm_record *record = queue_tail(shm, out);

	if ((bytes > WHOLE_BYTES &&
	     bytes > eager_limit(shm, load_once(&link->shared->eager_bytes))) ||
	    record_slots((uint32_t)bytes) > out->short_until - out->tail)
		return false;
	/* queue_guard() reads the slot behind the record. */
	__builtin_prefetch(
		&out->slots[(out->tail + record_slots((uint32_t)bytes)) & shm->slot_mask]);
	/* The receiver polls the first line, so that is written last, and taken from it only once. */
	memcpy(record + 1, data + RECORD_DATA_BYTES, bytes - RECORD_DATA_BYTES);
	memcpy(record->data, data, RECORD_DATA_BYTES);
	push(shm, link, meta(RECORD_WHOLE, bytes), tag);
	return true;
}

bool shm_send_now(struct transport *t, int rank, uint64_t tag, const void *data, size_t bytes)
{
	struct shm *shm = to_shm(t);
	struct link *link = shm_link(shm, rank);
	struct outbound *out = &link->out;

	if (unlikely(out->tail == out->short_until || !shm_current(shm)))
		return false;
	if (unlikely(bytes > RECORD_DATA_BYTES))
		return send_record(shm, link, tag, data, bytes);
	/* Else the unlock that follows each send waits for a line that the receiver has read. */
	if (out->short_until - out->tail > PREFETCH_SLOTS)
		prefetch_for_write(&out->slots[(out->tail + PREFETCH_SLOTS) & shm->slot_mask]);
	copy_short(queue_tail(shm, out)->data, data, bytes);
	queue_push(shm, out, meta(RECORD_WHOLE, bytes), tag, 1);
	shm_notify(shm, link);
	return true;
}

/* Whether @slots can be written, after a hello if the present holder has had none. */
static bool make_room(struct shm *shm, struct link *link, uint32_t slots)
{
	const struct endpoint *ep = shm->transport.ep;
	struct outbound *out = &link->out;
	struct shm_record *record = queue_tail(shm, out);

	if (queue_room(shm, out) < slots + !out->greeted)
		return false;
	if (!out->greeted) {
		store_once(&record->hello.from, shm->region->generation);
		store_once(&record->hello.to, word_generation(link->holder.word));
		store_once(&record->hello.died, ep->peers[ep->rank].holder.died);
		queue_push(shm, out, meta(RECORD_HELLO, 0), 0, 1);
		out->greeted = true;
		link->parcels.sent = 0;
	}
	return true;
}

static uint32_t fragment_bytes(const struct packet *packet, uint32_t most)
{
	uint64_t bytes = align_up(max_u64(divide_up(packet->total, 8), FRAGMENT_LEAST), LINE);

	return (uint32_t)min_u64(min_u64(bytes, most), packet->bytes);
}

/*
 * Do for @packet's descriptors what comes before its record, which has room and @bytes of data. The
 * first record names them. They go before the last one, when nothing else can fail any more.
 */
static NOINLINE int attach(struct shm *shm, struct link *link, const struct packet *packet,
			   uint32_t bytes)
{
	struct descriptors *descriptors = packet->descriptors;
	bool first = packet->kind != PACKET_FRAGMENT;
	int ret = 0;

	if (first)
		descriptors->key = parcel_message_key(shm->region->generation, link->parcels.sent);
	if (bytes == packet->bytes)
		ret = shm_parcel_post(shm, link->local, descriptors->key, descriptors->fds,
				      descriptors->count);
	else if (first)
		ret = shm_parcel_room(shm, link->local);
	link->parcels.sent += first && !ret;
	return ret;
}

/* 0 if a record of @packet's with @bytes of data is to be written now, and @slots are free. */
static int prepare(struct shm *shm, struct link *link, const struct packet *packet, uint32_t slots,
		   uint32_t bytes)
{
	if (!make_room(shm, link, slots))
		return -EAGAIN;
	return unlikely(packet->descriptors) ? attach(shm, link, packet, bytes) : 0;
}

static int emit_data(struct shm *shm, struct link *link, const struct packet *packet,
		     uint32_t record_meta, uint64_t tag, struct payload *payload)
{
	int ret = prepare(shm, link, packet, meta_slots(record_meta), meta_bytes(record_meta));

	if (ret)
		return ret;
	payload_copy(payload,
		     (char *)queue_tail(shm, &link->out) + offsetof(struct shm_record, data),
		     meta_bytes(record_meta));
	push(shm, link, record_meta, tag);
	return 0;
}

static bool stays_in_queue(const struct shm *shm, const struct packet *packet)
{
	return !packet->id && packet->total <= min_u64(shm->layout.slots * LINE / 4, BLOCK_BYTES);
}

static int emit_fragment(struct shm *shm, struct link *link, const struct packet *packet,
			 struct payload *payload)
{
	uint32_t bytes = fragment_bytes(packet, shm->layout.record_bytes), block;
	bool in_queue = stays_in_queue(shm, packet);
	/* An unasked message has made sure of its blocks. */
	bool spare = !packet->id || queue_spare_blocks(shm, link, 1);
	int ret;

	/* Wait for blocks that this receiver holds, but never for those of a slower one. */
	if (in_queue || (!spare && !link->out.blocks))
		return emit_data(shm, link, packet, meta(RECORD_DATA, bytes), packet->id, payload);
	bytes = fragment_bytes(packet, BLOCK_BYTES);
	ret = spare ? prepare(shm, link, packet, 1, bytes) : -EAGAIN;
	if (ret)
		return ret;
	block = queue_take_block(shm, link);
	fill_block(&link->out.filler, payload, shm_block(shm, shm->region->rank, block), bytes);
	store_once(&queue_tail(shm, &link->out)->block, block);
	push(shm, link, meta(RECORD_BLOCK, bytes), packet->id);
	return 0;
}

/* The slots that all fragments of @first will take, or why it cannot start. */
static int slots_to_follow(struct shm *shm, struct link *link, const struct packet *first)
{
	bool in_queue = stays_in_queue(shm, first);
	uint32_t each = fragment_bytes(first, in_queue ? shm->layout.record_bytes : BLOCK_BYTES);
	uint32_t count = (uint32_t)divide_up(first->total, each);

	if (in_queue)
		return (int)(count * record_slots(each));
	if (queue_spare_blocks(shm, link, count) < count)
		return link->out.blocks ? -EAGAIN : -E2BIG;
	return (int)count;
}

static int emit_envelope(struct shm *shm, struct link *link, struct packet *packet, uint32_t marks)
{
	int more = packet->id ? 0 : slots_to_follow(shm, link, packet);
	struct outbound *out = &link->out;
	int ret = more < 0 ? more : prepare(shm, link, packet, 1 + (uint32_t)more, 0);
	const struct rts_offer *offer = packet->header;
	struct shm_record *record;

	if (ret)
		return ret;
	/* Our successor's ids go on from ours, since one of those may yet get a CTS. */
	if (packet->id)
		store_once(&link->ours->last_offer, packet->id);
	packet->cookie = out->reclaimed + (out->tail - out->head);
	record = queue_tail(shm, out);
	store_once(&record->message.bytes, packet->total);
	store_once(&record->message.id, packet->id);
	store_once(&record->message.flags,
		   (packet->blocking ? OFFER_BLOCKING : 0) | (offer ? OFFER_DIRECT : 0));
	if (offer) {
		store_once(&record->message.offer.source.key, offer->source.key);
		store_once(&record->message.offer.source.offset, offer->source.offset);
		store_once(&record->message.offer.known, offer->known);
		store_once(&record->message.offer.whole, offer->whole);
	}
	push(shm, link, meta(packet->id ? RECORD_OFFER : RECORD_START, 0) | marks, packet->tag);
	return 0;
}

static int try_emit(struct shm *shm, struct link *link, struct packet *packet,
		    struct payload *payload)
{
	uint32_t marks = (uint32_t)packet->context << RECORD_CONTEXT_SHIFT;

	if (unlikely(packet->descriptors))
		marks |= packet->descriptors->count << RECORD_FDS_SHIFT;
	if (unlikely(link->out.broken))
		return -EPROTO;
	switch (packet->kind) {
	case PACKET_EAGER:
		return emit_data(shm, link, packet, meta(RECORD_WHOLE, packet->bytes) | marks,
				 packet->tag, payload);
	case PACKET_FIRST:
	case PACKET_RTS:
		return emit_envelope(shm, link, packet, marks);
	case PACKET_FRAGMENT:
		return emit_fragment(shm, link, packet, payload);
	case PACKET_CANCEL:
		return emit_data(shm, link, packet, meta(RECORD_WITHDRAW, 0), packet->id, NULL);
	default:
		/* Collectives have their own words in the region. */
		return -EPROTO;
	}
}

/* Whether we have only now asked the receiver to wake us for credit, and so must look once more. */
static bool ask_for_credit(struct shm *shm, struct link *link)
{
	if (rankset_has(&shm->asked, link->rank))
		return false;
	rankset_add(&shm->asked, link->rank);
	store_once(&link->ours->wants_room, 1);
	/* Pairs with shm_credit(): either we see its head, or it sees this. */
	full_fence();
	return true;
}

int shm_emit(struct transport *t, struct packet *packet, struct payload *payload)
{
	struct shm *shm = to_shm(t);
	struct link *link = shm_link(shm, peer_rank(packet->peer));
	struct outbound *out = &link->out;
	int ret;

	if (packet->kind == PACKET_CTS) {
		store_once(&link->ours->grant, packet->id);
		shm_wake_peer(shm, link);
		return 0;
	}
	if (packet->kind == PACKET_COLLECTIVE && shm->mixed)
		return bypass_emit(shm, link, packet, payload);
	do
		ret = try_emit(shm, link, packet, payload);
	while (ret == -EAGAIN &&
	       (queue_reclaim(shm, link) || out->broken || ask_for_credit(shm, link)));
	out->short_until = out->tail + (out->greeted && !out->broken ? queue_room(shm, out) : 0);
	return ret;
}

void shm_revoke(struct transport *t, int rank, uint64_t cookie)
{
	struct shm *shm = to_shm(t);
	struct outbound *out = &shm_link(shm, rank)->out;
	uint32_t position = out->head + (uint32_t)(cookie - out->reclaimed);

	/* Once the head has passed the RTS, its slot may hold another record. */
	if (cookie >= out->reclaimed)
		store_once(&out->slots[position & shm->slot_mask].message.flags, OFFER_WITHDRAWN);
}

struct direct_words *shm_direct_words(struct transport *t, int rank, bool incoming)
{
	struct link *link = shm_link(to_shm(t), rank);

	return incoming ? &link->ours->direct : (struct direct_words *)&link->theirs->direct;
}

void shm_direct_changed(struct transport *t, int rank)
{
	shm_wake_peer(to_shm(t), shm_link(to_shm(t), rank));
}

static void read_cts(struct shm *shm, struct link *link)
{
	struct packet cts = { .kind = PACKET_CTS,
			      .id = load_once(&link->theirs->grant),
			      .peer = link->rank };

	if (cts.id == link->out.cts)
		return;
	link->out.cts = cts.id;
	endpoint_deliver(shm->transport.ep, &cts);
}

/* Take in the credit and the CTSs that sends wait for. */
void shm_poll_receivers(struct shm *shm)
{
	struct endpoint *ep = shm->transport.ep;

	for_each_rank(rank, &shm->asked) {
		if (!rankset_has(&ep->wants_credit, rank)) {
			rankset_remove(&shm->asked, rank);
			store_once(&shm_link(shm, rank)->ours->wants_room, 0);
		}
	}
	for_each_rank(rank, &ep->sending) {
		if (ep->peers[rank].transport != &shm->transport)
			continue;
		if (rankset_has(&ep->wants_credit, rank)) {
			ask_for_credit(shm, shm_link(shm, rank));
			queue_reclaim(shm, shm_link(shm, rank));
		}
		read_cts(shm, shm_link(shm, rank));
	}
}
