// SPDX-License-Identifier: MIT
/* Reading a rank's queue. Each field of a record is read once, and checked before it is used. */
#include "backend/shm/shm.h"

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

/* No message takes much more than a quarter of the queue, so credit can wait for that long. */
static ALWAYS_INLINE void advance(struct shm *shm, struct link *link, uint32_t slots)
{
	link->in.head += slots;
	if (unlikely(link->in.head - link->in.credited > shm->slot_mask / 4))
		shm_credit(shm, link);
}

static ALWAYS_INLINE const struct shm_record *peek(const struct shm *shm, const struct inbound *in)
{
	const struct shm_record *record = &in->slots[in->head & shm->slot_mask];

	/* Pairs with the release in queue_push(). */
	return load_acquire(&record->stamp) == in->head + 1 ? record : NULL;
}

static const char *record_data(const struct shm_record *record)
{
	return (const char *)record + offsetof(struct shm_record, data);
}

static ALWAYS_INLINE const struct shm_record *spin_on_one(struct shm *shm, struct link *link,
							  uint32_t spins)
{
	const struct shm_record *record;

	while (!(record = peek(shm, &link->in)) && spins-- && !load_once(&shm->group.contenders))
		cpu_relax();
	return record;
}

/* Gives up at once when anything else needs a look, so that hot links starve nobody. */
static ALWAYS_INLINE const struct shm_record *spin_on_hot(struct shm *shm, struct link **link,
							  uint32_t spins)
{
	while (shm_current(shm) && !load_once(&shm->shared->any_news)) {
		for (unsigned int i = 0; i < shm->hot_count; i++) {
			const struct shm_record *record;

			if (++shm->hot_next >= shm->hot_count)
				shm->hot_next = 0;
			*link = shm->hot[shm->hot_next];
			record = peek(shm, &(*link)->in);
			if (record)
				return record;
		}
		if (!spins-- || load_once(&shm->group.contenders))
			break;
		cpu_relax();
	}
	return NULL;
}

/* Whether nothing of @link's comes before its queue, for a receive that is the only one. */
static ALWAYS_INLINE bool queue_is_next(const struct shm *shm, const struct link *link)
{
	const struct match *match = &shm->group.match;

	return link->in.hot & link->in.mine && list_empty(&match->store.from[link->rank]) &&
	       list_empty(&match->ends.rank[link->rank].ends);
}

/* Take @record if it is a whole message that fits, with the tag. Its length goes to *@taken. */
static ALWAYS_INLINE bool take_whole(struct shm *shm, struct link *link,
				     const struct shm_record *record, uint64_t tag, void *data,
				     size_t capacity, struct shmbell_status *status,
				     uint32_t *taken)
{
	uint32_t bytes = load_once(&record->meta); /* too large unless it is a RECORD_WHOLE */
	uint64_t sent_tag = load_once(&record->tag);

	if (unlikely(bytes > capacity || (sent_tag != tag && tag != SHMBELL_ANY_TAG)))
		return false;
	if (likely(bytes <= RECORD_DATA_BYTES))
		copy_short(data, record->data, bytes);
	else if (bytes <= shm->layout.record_bytes)
		memcpy(data, record_data(record), bytes);
	else
		return false;
	if (status)
		*status = (struct shmbell_status){
			.peer = link->in.peer,
			.rank = link->rank,
			.tag = sent_tag,
			.bytes = bytes,
		};
	advance(shm, link, record_slots(bytes));
	*taken = bytes;
	return true;
}

bool shm_recv_now(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
		  size_t capacity, struct shmbell_status *status, bool may_spin)
{
	struct shm *shm = to_shm(group);
	uint32_t spins = may_spin ? shm->short_spins : 0, bytes;
	const struct shm_record *record;
	struct link *link;

	if (unlikely(!list_empty(&group->match.posted.all)))
		return false;
	if (from != SHMBELL_ANY_RANK) {
		link = &shm->links[peer_rank(from)];
		if (unlikely(!queue_is_next(shm, link) ||
			     (peer_exact(from) && from != link->in.peer)))
			return false;
		record = spin_on_one(shm, link, spins);
	} else {
		if (unlikely(!shm->hot_count || !list_empty(&group->match.store.all) ||
			     !list_empty(&group->match.ends.deaths) ||
			     !rankset_empty(&shm->pending)))
			return false;
		record = spin_on_hot(shm, &link, spins);
		if (record && unlikely(!queue_is_next(shm, link)))
			return false;
	}
	if (unlikely(!record ||
		     !take_whole(shm, link, record, tag, data, capacity, status, &bytes)))
		return false;
	activity_received(group->activity, bytes);
	return true;
}

/*
 * A sleep leaves caches and branch predictors cold, and a whole pass then takes microseconds. So a
 * blocking receive first tries the queue that it names, or else the one that was read last.
 */
bool shm_recv_woken(struct shm *shm, struct shmbell_request *request)
{
	struct match *match = &shm->group.match;
	struct link *link =
		request->peer < 0 ? shm->last_read : &shm->links[peer_rank(request->peer)];
	const struct shm_record *record = link ? peek(shm, &link->in) : NULL;
	uint32_t bytes;

	if (!record || request->kind != REQUEST_RECV || !request->blocking ||
	    match->posted.all.next != &request->node || !link->in.mine ||
	    !list_empty(&match->ends.rank[link->rank].ends) ||
	    !peer_covers(request->peer, link->in.peer) ||
	    !take_whole(shm, link, record, request->tag, request->data, request->bytes,
			&request->status, &bytes))
		return false;
	match_complete(match, request, 0);
	return true;
}

static void abort_all(struct shm *shm, struct link *link, int reason)
{
	struct shmbell_message **flowing[] = { &link->in.started, &link->in.granted };
	struct match *match = &shm->group.match;
	struct shmbell_message *message;

	for (size_t i = 0; i < ARRAY_SIZE(flowing); i++) {
		if (*flowing[i])
			match_abort(match, *flowing[i], reason);
		*flowing[i] = NULL;
	}
	while ((message = match_offer(match, link->rank, 0)))
		match_abort(match, message, reason);
}

/* Nothing more will come from the generations before @living. */
static int close_before(struct shm *shm, struct link *link, uint32_t living, uint32_t death)
{
	struct match *match = &shm->group.match;
	shmbell_peer sender = link->in.peer;

	if (!generation_after(living, match->ends.rank[link->rank].open))
		return 0;
	if (link->in.greeted)
		abort_all(shm, link, ends_resolve(&match->ends, &sender) ?: -EPROTO);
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
 * an end, and messages behind a long one that was under way when the store filled.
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
	struct shmbell_message *offer;
	int ret;

	arrival->bytes = load_once(&record->message.bytes);
	arrival->overdraft += overdraft(shm);
	if (!arrival->bytes || link->in.started)
		return -EPROTO;
	if (kind == RECORD_START) {
		ret = match_begin(&shm->group.match, arrival, &link->in.started);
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

static int read_part(struct shm *shm, struct link *link, uint64_t id, const char *data,
		     uint32_t bytes)
{
	struct shmbell_message **flowing = id ? &link->in.granted : &link->in.started;
	struct shmbell_message *message = *flowing;

	if (!message || message->id != id || bytes > message->bytes - message->received)
		return -EPROTO;
	if (bytes == message->bytes - message->received)
		*flowing = NULL;
	match_append(&shm->group.match, message, data, bytes);
	return 0;
}

/* We may have skipped the offer, as withdrawn already. */
static void read_withdrawal(struct shm *shm, struct link *link, uint32_t id)
{
	struct shmbell_message *message = link->in.granted;

	if (message && message->id == id)
		link->in.granted = NULL;
	else
		message = id ? match_offer(&shm->group.match, link->rank, id) : NULL;
	if (message)
		match_abort(&shm->group.match, message, -ENOMSG);
}

static int read_record(struct shm *shm, struct link *link, const struct shm_record *record,
		       uint32_t meta)
{
	uint32_t kind = meta >> RECORD_KIND_SHIFT, bytes = meta & RECORD_BYTES_MASK, block;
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
		arrival.overdraft = shm->group.match.store.limit + overdraft(shm);

	switch (kind) {
	case RECORD_WHOLE:
		return read_whole(shm, record, &arrival);
	case RECORD_START:
	case RECORD_OFFER:
		return read_envelope(shm, link, record, kind, &arrival);
	case RECORD_WITHDRAW:
		read_withdrawal(shm, link, (uint32_t)arrival.tag);
		return 0;
	case RECORD_DATA:
		return read_part(shm, link, arrival.tag, record_data(record), bytes);
	case RECORD_BLOCK:
		block = load_once(&record->block);
		if (block >= shm->layout.blocks)
			return -EPROTO;
		return read_part(shm, link, arrival.tag, shm_block(shm, link->rank, block), bytes);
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
		if (link->in.head - start > shm->layout.slots ||
		    (until && until->result != -EINPROGRESS))
			return -EAGAIN;
	}
	return 0;
}

static void break_link(struct shm *shm, struct link *link)
{
	log_at(SHMBELL_LOG_ERROR, "%s: the queue from %s holds nonsense", shm->group.address,
	       group_label(&shm->group, link->rank));
	link->in.mine = false;
	abort_all(shm, link, -EPROTO);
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
	else
		rankset_remove(&shm->pending, link->rank);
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
	if (link->in.granted)
		return 0;
	link->in.granted = match_grant(&shm->group.match, link->rank);
	if (!link->in.granted)
		return 0;
	store_once(&link->ours->grant, link->in.granted->id);
	shm_wake_peer(shm, link);
	return 1;
}
