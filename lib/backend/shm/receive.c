// SPDX-License-Identifier: MIT
/* Reading a rank's queue. Each field of a record is read once, and checked before it is used. */
#include "backend/shm/receive.h"

#include "backend/inflow.h"
#include "base/log.h"

void shm_credit(struct shm *shm, struct link *link)
{
	link->in.credited = link->in.head;
	/* Pairs with queue_reclaim(): we have finished reading those slots and blocks. */
	store_release(&link->ours->head, link->in.head);
	/* Pairs with ask_for_room(). */
	full_fence();
	if (load_once(&link->theirs->wants_room))
		shm_wake_peer(shm, link);
}

/* Nothing more will come from the generations before @living. */
static int close_before(struct shm *shm, struct link *link, uint32_t living, uint32_t death)
{
	struct match *match = &shm->group.match;
	shmbell_peer sender = link->in.peer;

	if (!generation_after(living, match->ends.rank[link->rank].open))
		return 0;
	if (link->in.greeted)
		inflow_abort(match, link->rank, ends_resolve(&match->ends, &sender) ?: -EPROTO);
	link->in.mine = false;
	return match_end(match, link->rank, generation_add(living, -1), death) ? 0 : -ENOBUFS;
}

static int read_hello(struct shm *shm, struct link *link, const struct shm_record *record)
{
	struct rank_ends *ends = &shm->group.match.ends.rank[link->rank];
	uint32_t from = load_once(&record->hello.from);
	int ret;

	link->in.mine = false;
	if (load_once(&record->hello.to) != shm->region->generation)
		return 0;
	shm_refresh(shm);
	if (from > GENERATION_MASK || !ends->holder.word ||
	    generation_after(from, word_generation(ends->holder.word)))
		return -EPROTO;
	if (generation_after(ends->open, from)) {
		if (link->in.greeted)
			return -EPROTO;
		/* It sent and ended while we were joining. */
		ends->open = from;
		ends->floor = from;
		ends->uncalled = from;
	}
	ret = close_before(shm, link, from, load_once(&record->hello.died));
	if (ret)
		return ret;
	ends->spoke = true;
	link->in.peer = peer_make(link->rank, from);
	link->in.greeted = true;
	link->in.mine = true;
	return 0;
}

static bool sender_ended(const struct shm *shm, const struct link *link)
{
	return shm_holder(shm, link->rank)->word !=
	       holder_word(peer_generation(link->in.peer), SHMBELL_HOLDER_HELD);
}

/*
 * What all queues and pools can hold may overdraw the store, for those who must not wait for room:
 * an end, a long message that a receive has matched, and messages behind a long one that was under
 * way when the store filled.
 */
static uint64_t overdraft(const struct shm *shm)
{
	const struct shm_layout *layout = &shm->layout;

	return layout->ranks * ((uint64_t)layout->slots * STORE_MIN_CHARGE +
				(uint64_t)layout->blocks * BLOCK_BYTES);
}

/* Once the store is nearly full, long messages are to wait at their senders. */
void shm_limit_eager(struct shm *shm)
{
	const struct store *store = &shm->group.match.store;
	uint64_t most = min_u64(store->limit / 4, UINT32_MAX);
	uint32_t bytes = store_has_room(store, most, 0) ? (uint32_t)most : 0;

	if (load_once(&shm->shared->eager_bytes) != bytes)
		store_once(&shm->shared->eager_bytes, bytes);
}

static int read_whole(struct shm *shm, const struct shm_record *record, struct arrival *arrival)
{
	int ret;

	if (arrival->bytes <= WHOLE_BYTES)
		return match_whole(&shm->group.match, arrival, record_data(record));
	arrival->overdraft += overdraft(shm);
	ret = match_whole(&shm->group.match, arrival, record_data(record));
	shm_limit_eager(shm);
	return ret;
}

static int read_envelope(struct shm *shm, struct link *link, const struct shm_record *record,
			 uint32_t kind, struct arrival *arrival)
{
	uint32_t flags = load_once(&record->message.flags);
	struct inflow *inflow = &shm->group.match.inflows[link->rank];
	struct shmbell_message *offer;
	int ret;

	arrival->bytes = load_once(&record->message.bytes);
	arrival->overdraft += overdraft(shm);
	if (!arrival->bytes || inflow->started)
		return -EPROTO;
	if (kind == RECORD_START) {
		ret = match_begin(&shm->group.match, arrival, &inflow->started);
	} else {
		if ((flags & OFFER_WITHDRAWN) || sender_ended(shm, link))
			return 0;
		arrival->id = load_once(&record->message.id);
		arrival->blocking = flags & OFFER_BLOCKING;
		/* The notes of offers have as much room again, which data cannot take from them. */
		arrival->overdraft += shm->group.match.store.limit;
		ret = arrival->id ? match_begin(&shm->group.match, arrival, &offer) : -EPROTO;
	}
	shm_limit_eager(shm);
	return ret;
}

static int read_record(struct shm *shm, struct link *link, const struct shm_record *record,
		       uint32_t meta)
{
	uint32_t kind = meta >> RECORD_KIND_SHIFT, bytes = meta & RECORD_BYTES_MASK, block;
	struct match *match = &shm->group.match;
	struct arrival arrival = {
		.sender = link->in.peer,
		.tag = load_once(&record->tag),
		.bytes = bytes,
	};

	if (bytes > (kind == RECORD_BLOCK ? BLOCK_BYTES : shm->layout.record_bytes))
		return -EPROTO;
	if (kind == RECORD_HELLO)
		return read_hello(shm, link, record);
	if (!link->in.mine)
		return 0;
	if (unlikely(sender_ended(shm, link)))
		arrival.overdraft = match->store.limit + overdraft(shm) +
				    inflow_half_way(match, shm->group.ranks);
	else if (unlikely(inflow_awaited(match, link->rank)) && kind < RECORD_WITHDRAW)
		arrival.overdraft = overdraft(shm) + inflow_half_way(match, shm->group.ranks);

	switch (kind) {
	case RECORD_WHOLE:
		return read_whole(shm, record, &arrival);
	case RECORD_START:
	case RECORD_OFFER:
		return read_envelope(shm, link, record, kind, &arrival);
	case RECORD_WITHDRAW:
		inflow_withdraw(match, link->rank, (uint32_t)arrival.tag);
		return 0;
	case RECORD_DATA:
		return inflow_append(match, link->rank, arrival.tag, record_data(record), bytes);
	case RECORD_BLOCK:
		block = load_once(&record->block);
		if (block >= shm->layout.blocks)
			return -EPROTO;
		return inflow_append(match, link->rank, arrival.tag,
				     shm_block(shm, link->rank, block), bytes);
	default:
		return -EPROTO;
	}
}

/* Gives 0 once the queue is empty, -EAGAIN if there may be more, or why it cannot go on. */
static int read_queue(struct shm *shm, struct link *link, const struct shmbell_request *until,
		      int *work)
{
	uint32_t start = link->in.head;
	const struct shm_record *record;

	while ((record = peek(shm, &link->in))) {
		uint32_t meta = load_once(&record->meta);
		int ret = read_record(shm, link, record, meta);

		if (ret)
			return ret;
		++*work;
		shm->last_read = link;
		advance(shm, link, meta_slots(meta));
		/* Blocks are scarce, so they go back at once. */
		if (meta >> RECORD_KIND_SHIFT == RECORD_BLOCK && link->in.credited != link->in.head)
			shm_credit(shm, link);
		if (link->in.head - start > shm->layout.slots || request_done(until))
			return -EAGAIN;
	}
	return 0;
}

static void break_link(struct shm *shm, struct link *link)
{
	log_at(SHMBELL_LOG_ERROR, "%s: the queue from %s holds nonsense", shm->group.address,
	       group_label(&shm->group, link->rank));
	link->in.mine = false;
	inflow_abort(&shm->group.match, link->rank, -EPROTO);
	match_break(&shm->group.match, link->rank);
}

/* Read what @link's rank has sent, and then its ends. Gives the number of records. */
int shm_receive(struct shm *shm, struct link *link, const struct shmbell_request *until)
{
	/* Taken first: all that these generations sent is in the queue by now. */
	struct holder holder = *shm_holder(shm, link->rank);
	bool was_jammed = rankset_has(&shm->group.match.jammed, link->rank);
	int work = 0, ret = 0;

	if (likely(!rankset_has(&shm->group.match.broken, link->rank)))
		ret = read_queue(shm, link, until, &work);
	if (unlikely(ret == -EPROTO)) {
		break_link(shm, link);
		ret = 0;
	}
	ret = ret ?: close_before(shm, link, word_living(holder.word), holder_last_death(&holder));

	rankset_remove(&shm->group.match.jammed, link->rank);
	if (unlikely(ret == -ENOBUFS)) {
		rankset_add(&shm->group.match.jammed, link->rank);
		if (work || !was_jammed)
			match_event(&shm->group.match);
	}
	/* A hot link is looked at anyway. A hello may have brought news of a later end. */
	if (ret == -ENOBUFS || (ret && !link->in.hot) ||
	    generation_after(word_living(shm_holder(shm, link->rank)->word),
			     shm->group.match.ends.rank[link->rank].open))
		rankset_add(&shm->pending, link->rank);
	return work;
}

/* A stored message that is not whole may have been withdrawn since, so look before matching it. */
void shm_recv_start(struct shm *shm, struct shmbell_request *request)
{
	struct match *match = &shm->group.match;
	struct rankset looked = { 0 };

	while (!list_empty(&match->store.all) && !request->message) {
		const struct shmbell_message *message = store_find(&match->store, request);

		if (!message || message->received == message->bytes ||
		    rankset_has(&looked, peer_rank(message->sender)))
			break;
		rankset_add(&looked, peer_rank(message->sender));
		shm_receive(shm, &shm->links[peer_rank(message->sender)], NULL);
	}
	match_post(match, request);
	shm_limit_eager(shm);
}

int shm_grant(struct shm *shm, struct link *link)
{
	uint32_t id = inflow_grant(&shm->group.match, link->rank);

	if (!id)
		return 0;
	store_once(&link->ours->grant, id);
	shm_wake_peer(shm, link);
	return 1;
}
