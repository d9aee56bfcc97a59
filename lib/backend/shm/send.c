// SPDX-License-Identifier: MIT
/*
 * Sending. A short message is one record. A middling one is written in parts, so that the receiver
 * copies while we do, and only once there is room for all of it. A long one is offered, and its
 * parts follow when the receiver grants it; until the last one it can be withdrawn.
 */
#include "backend/shm/queue.h"

#include <stdlib.h>

#define PART_MIN (2 * KIB)
#define EAGER_MAX (8 * BLOCK_BYTES)

static uint32_t meta(enum record_kind kind, size_t bytes)
{
	return (uint32_t)kind << RECORD_KIND_SHIFT | (uint32_t)bytes;
}

static void push(struct shm *shm, struct link *link, uint32_t record_meta, uint64_t tag)
{
	queue_push(shm, &link->out, record_meta, tag, meta_slots(record_meta));
	shm_notify(shm, link);
}

/* Whether a message of @bytes goes as one record. */
static bool goes_whole(const struct shm *shm, const struct link *link, size_t bytes)
{
	return bytes <= WHOLE_BYTES || (bytes <= shm->layout.record_bytes &&
					bytes <= load_once(&link->shared->eager_bytes));
}

static NOINLINE bool send_record(struct shm *shm, struct link *link, uint64_t tag, const char *data,
				 size_t bytes)
{
	struct outbound *out = &link->out;
	struct shm_record *record = queue_tail(shm, out);

	if (!goes_whole(shm, link, bytes) ||
	    record_slots((uint32_t)bytes) > out->short_until - out->tail)
		return false;
	/* queue_guard() reads the slot behind the record. */
	__builtin_prefetch(
		&out->slots[(out->tail + record_slots((uint32_t)bytes)) & shm->slot_mask]);
	/* The receiver polls the first line, so that is written last, and taken from it only once. */
	memcpy(record + 1, data + RECORD_DATA_BYTES, bytes - RECORD_DATA_BYTES);
	memcpy(record->data, data, RECORD_DATA_BYTES);
	push(shm, link, meta(RECORD_WHOLE, bytes), tag);
	activity_sent(shm->group.activity, bytes);
	return true;
}

bool shm_send_now(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		  size_t bytes)
{
	struct shm *shm = to_shm(group);
	struct link *link = &shm->links[peer_rank(to)];
	struct outbound *out = &link->out;

	if (unlikely(out->tail == out->short_until || !shm_current(shm) ||
		     (peer_exact(to) && to != out->peer)))
		return false;
	if (unlikely(bytes > RECORD_DATA_BYTES))
		return send_record(shm, link, tag, data, bytes);
	copy_short(queue_tail(shm, out)->data, data, bytes);
	queue_push(shm, out, meta(RECORD_WHOLE, bytes), tag, 1);
	shm_notify(shm, link);
	activity_sent(group->activity, bytes);
	return true;
}

/* Whether @slots can be written, after a hello if the present holder has had none. */
static bool make_room(struct shm *shm, struct link *link, uint32_t slots)
{
	struct outbound *out = &link->out;
	uint32_t word = shm_holder(shm, link->rank)->word;
	struct shm_record *record = queue_tail(shm, out);

	if (!word_held(word) || queue_room(shm, out) < slots + !out->greeted)
		return false;
	if (!out->greeted) {
		store_once(&record->hello.from, shm->region->generation);
		store_once(&record->hello.to, word_generation(word));
		store_once(&record->hello.died, shm_holder(shm, shm->group.rank)->died);
		queue_push(shm, out, meta(RECORD_HELLO, 0), 0, 1);
		out->greeted = true;
		out->peer = peer_make(link->rank, word_generation(word));
	}
	return true;
}

static uint32_t part_bytes(const struct shmbell_request *request, uint32_t most)
{
	uint64_t part = align_up(max_u64(divide_up(request->bytes, 8), PART_MIN), LINE);

	return (uint32_t)min_u64(min_u64(part, most), request->bytes - request->sent);
}

static void push_data(struct shm *shm, struct link *link, struct shmbell_request *request,
		      enum record_kind kind, uint32_t bytes)
{
	char *record = (char *)queue_tail(shm, &link->out);

	request_gather(request, record + offsetof(struct shm_record, data), bytes, mempcpy);
	push(shm, link, meta(kind, bytes), kind == RECORD_WHOLE ? request->tag : request->id);
}

static void push_block(struct shm *shm, struct link *link, struct shmbell_request *request)
{
	uint32_t block = queue_take_block(shm, link), bytes = part_bytes(request, BLOCK_BYTES);

	fill_block(&link->out.filler, request, shm_block(shm, shm->group.rank, block), bytes);
	store_once(&queue_tail(shm, &link->out)->block, block);
	push(shm, link, meta(RECORD_BLOCK, bytes), request->id);
}

static void push_envelope(struct shm *shm, struct link *link, const struct shmbell_request *request)
{
	struct shm_record *record = queue_tail(shm, &link->out);

	store_once(&record->message.bytes, request->bytes);
	store_once(&record->message.id, request->id);
	store_once(&record->message.flags, request->blocking ? OFFER_BLOCKING : 0);
	push(shm, link, meta(request->id ? RECORD_OFFER : RECORD_START, 0), request->tag);
}

static void finish(struct shm *shm, struct outbound *out, struct shmbell_request *request,
		   int result)
{
	if (request->id) {
		out->offers--;
		/* The turn is free, for a send that gave -EAGAIN too. */
		if (out->hungry)
			match_event(&shm->group.match);
	}
	if (out->granted == request)
		out->granted = NULL;
	list_del(&request->node);
	match_complete(&shm->group.match, request, result);
}

/* So that withdrawing cannot fail. */
static bool reserve_withdrawal(struct outbound *out)
{
	size_t room = 2 * out->withdrawn_room + 4;
	uint32_t *ids;

	if (out->offers + out->withdrawals < out->withdrawn_room)
		return true;
	ids = reallocarray(out->withdrawn, room, sizeof(*ids));
	if (!ids)
		return false;
	out->withdrawn = ids;
	out->withdrawn_room = room;
	return true;
}

static bool offer(struct shm *shm, struct link *link, struct shmbell_request *request)
{
	struct outbound *out = &link->out;

	if (request->only_try || !make_room(shm, link, 1))
		return false;
	if (!reserve_withdrawal(out)) {
		finish(shm, out, request, -ENOMEM);
		return true;
	}
	/* Ids go on from our predecessor's, since one of those may yet be granted. */
	request_offer(request, &out->offered, &out->last_offer);
	store_once(&link->ours->last_offer, request->id);
	out->offers++;
	request->position = out->reclaimed + (out->tail - out->head);
	push_envelope(shm, link, request);
	return true;
}

static bool send_in_queue(struct shm *shm, struct link *link, struct shmbell_request *request)
{
	uint32_t most = shm->layout.record_bytes, part = part_bytes(request, most);

	if (!make_room(shm, link,
		       1 + (uint32_t)divide_up(request->bytes, part) * record_slots(part)))
		return false;
	push_envelope(shm, link, request);
	while (request->sent < request->bytes)
		push_data(shm, link, request, RECORD_DATA, part_bytes(request, most));
	finish(shm, &link->out, request, 0);
	return true;
}

static bool send_in_pool(struct shm *shm, struct link *link, struct shmbell_request *request)
{
	uint32_t parts = (uint32_t)divide_up(request->bytes, part_bytes(request, BLOCK_BYTES));

	/* Wait for blocks that this receiver holds, but never for those of a slower one. */
	if (queue_spare_blocks(shm, link, parts) < parts)
		return !link->out.blocks && offer(shm, link, request);
	if (!make_room(shm, link, 1 + parts))
		return false;
	push_envelope(shm, link, request);
	while (request->sent < request->bytes)
		push_block(shm, link, request);
	finish(shm, &link->out, request, 0);
	return true;
}

/* Send or offer the first queued message. False if it has to wait. */
static bool begin(struct shm *shm, struct link *link, struct shmbell_request *request)
{
	if (goes_whole(shm, link, request->bytes)) {
		if (!make_room(shm, link, record_slots((uint32_t)request->bytes)))
			return false;
		push_data(shm, link, request, RECORD_WHOLE, (uint32_t)request->bytes);
		finish(shm, &link->out, request, 0);
		return true;
	}
	if (request->bytes > min_u64(load_once(&link->shared->eager_bytes), EAGER_MAX))
		return offer(shm, link, request);
	if (request->bytes <= min_u64(shm->layout.slots * LINE / 4, BLOCK_BYTES))
		return send_in_queue(shm, link, request);
	return send_in_pool(shm, link, request);
}

/* Send one part of the granted message. False if it has to wait. */
static bool flow(struct shm *shm, struct link *link)
{
	struct shmbell_request *request = link->out.granted;
	uint32_t part = part_bytes(request, shm->layout.record_bytes);

	if (queue_spare_blocks(shm, link, 1) && make_room(shm, link, 1))
		push_block(shm, link, request);
	else if (!link->out.blocks && make_room(shm, link, record_slots(part)))
		push_data(shm, link, request, RECORD_DATA, part);
	else
		return false;
	if (request->sent == request->bytes)
		finish(shm, &link->out, request, 0);
	return true;
}

static void read_grant(struct link *link)
{
	struct outbound *out = &link->out;
	uint32_t grant = load_once(&link->theirs->grant);

	if (grant == out->grant)
		return;
	out->grant = grant;
	out->granted = request_find_offer(&out->offered, grant) ?: out->granted;
}

/*
 * Sends to one rank take turns: none overtakes a blocked one. Nor may any overtake an offer to
 * firmware, which could not read past it to the offer's parts.
 */
static bool turn_taken(const struct shm *shm, const struct link *link)
{
	const struct shmbell_request *last =
		list_last(&link->out.offered, struct shmbell_request, node);

	return last && (last->blocking ||
			load_once(&link->shared->storeless) == shm_holder(shm, link->rank)->word);
}

/* Write one more thing. False if there is nothing, or no room for it. */
static bool step(struct shm *shm, struct link *link)
{
	struct outbound *out = &link->out;
	struct shmbell_request *first = list_first(&out->queued, struct shmbell_request, node);

	if (out->withdrawals) {
		if (!make_room(shm, link, 1))
			return false;
		push(shm, link, meta(RECORD_WITHDRAW, 0), out->withdrawn[--out->withdrawals]);
		return true;
	}
	/* First what the receiver is waiting for: it may have no room for anything else. */
	if (out->offers && !out->granted)
		read_grant(link);
	if (out->granted && flow(shm, link))
		return true;
	return first && !turn_taken(shm, link) && begin(shm, link, first);
}

static bool needs_room(const struct outbound *out)
{
	return out->hungry || out->withdrawals || out->granted || !list_empty(&out->queued);
}

static void fail_all(struct shm *shm, struct outbound *out, int error)
{
	struct list *lists[] = { &out->offered, &out->queued };
	struct shmbell_request *request, *next;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		list_for_each_entry_safe(request, next, lists[i], node) {
			int ret =
				error ?:
					ends_resolve(&shm->group.match.ends, &request->status.peer);

			if (ret)
				finish(shm, out, request, ret);
		}
	}
}

/* Record what the link now waits for, and whether the short path is open. */
static void settle(struct shm *shm, struct link *link)
{
	struct outbound *out = &link->out;
	bool open;

	if (unlikely(out->broken)) {
		fail_all(shm, out, -EPROTO);
		out->withdrawals = 0;
		out->hungry = false;
	}
	if (out->wants_room && !needs_room(out)) {
		out->wants_room = false;
		store_once(&link->ours->wants_room, 0);
	}
	if (needs_room(out) || out->offers)
		rankset_add(&shm->sending, link->rank);
	else
		rankset_remove(&shm->sending, link->rank);
	open = out->greeted && !out->broken && !out->withdrawals && list_empty(&out->queued) &&
	       !turn_taken(shm, link);
	out->short_until = out->tail + (open ? queue_room(shm, out) : 0);
}

/* Whether we have only now asked the receiver to wake us for room, and so must look once more. */
static bool ask_for_room(struct link *link)
{
	if (link->out.wants_room)
		return false;
	link->out.wants_room = true;
	store_once(&link->ours->wants_room, 1);
	/* Pairs with shm_credit(): either we see its head, or it sees this. */
	full_fence();
	return true;
}

/* Gives how many steps it took. It stops in time for the other links to get theirs. */
int shm_send_advance(struct shm *shm, struct link *link)
{
	struct outbound *out = &link->out;
	int work = 0;

	while (work < (int)shm->layout.slots / 4 && !out->broken) {
		if (step(shm, link))
			work++;
		else if (!needs_room(out) || !(queue_reclaim(shm, link) || ask_for_room(link)))
			break;
	}
	settle(shm, link);
	return work;
}

void shm_send_start(struct shm *shm, struct shmbell_request *request)
{
	struct link *link = &shm->links[peer_rank(request->peer)];
	int ret = match_address(&shm->group.match, &request->status.peer);

	request->status.tag = request->tag;
	request->status.bytes = request->bytes;
	if (unlikely(ret)) {
		match_complete(&shm->group.match, request, ret);
		return;
	}
	list_add_tail(&request->node, &link->out.queued);
	shm_send_advance(shm, link);
}

void shm_send_cancel(struct shm *shm, struct shmbell_request *request)
{
	struct link *link = &shm->links[peer_rank(request->peer)];
	struct outbound *out = &link->out;

	if (request->id) {
		uint32_t position = out->head + (uint32_t)(request->position - out->reclaimed);

		/* Once the head has passed the offer, its slot may hold another record. */
		if (request->position >= out->reclaimed)
			store_once(&out->slots[position & shm->slot_mask].message.flags,
				   OFFER_WITHDRAWN);
		out->withdrawn[out->withdrawals++] = request->id;
	}
	out->hungry |= request->only_try;
	finish(shm, out, request, -ECANCELED);
	shm_send_advance(shm, link);
}

/* The holder of @link's rank has changed. */
void shm_send_refresh(struct shm *shm, struct link *link)
{
	struct outbound *out = &link->out;

	fail_all(shm, out, 0);
	queue_drop_blocks(shm, link);
	out->greeted = false;
	out->hungry = false;
	out->withdrawals = 0;
	link->woken = 0;
	settle(shm, link);
}
