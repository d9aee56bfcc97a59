// SPDX-License-Identifier: MIT
/* The short path of a receive: an eager message straight from the queue. */
#include "transport/shm/receive.h"

static ALWAYS_INLINE const struct shm_record *spin_on_one(struct shm *shm, struct link *link,
							  uint32_t spins)
{
	const struct shm_record *record;

	while (!(record = peek(shm, &link->in)) && spins-- &&
	       !load_once(&shm->transport.ep->contenders))
		cpu_relax();
	return record;
}

/* The next record of the first hot link, from the rank @turn on, that has one. */
static ALWAYS_INLINE const struct shm_record *peek_in_turn(struct shm *shm, struct link **link,
							   int turn)
{
	const struct shm_record *found = NULL;
	unsigned int nearest = MAX_RANKS;

	for (unsigned int i = 0; i < shm->hot_count; i++) {
		unsigned int distance = (unsigned int)(shm->hot[i]->rank - turn) % MAX_RANKS;
		const struct shm_record *record =
			distance < nearest ? peek(shm, &shm->hot[i]->in) : NULL;

		if (record) {
			found = record;
			nearest = distance;
			*link = shm->hot[i];
		}
	}
	return found;
}

/* Gives up at once when anything else needs a look, so that hot links starve nobody. */
static ALWAYS_INLINE const struct shm_record *spin_on_hot(struct shm *shm, struct link **link,
							  int turn, uint32_t spins)
{
	if (unlikely(!shm->hot_count || !shm_only_hot_readable(shm)))
		return NULL;
	while (shm_current(shm) && !load_once(&shm->shared->any_news)) {
		const struct shm_record *record = peek_in_turn(shm, link, turn);

		if (record)
			return record;
		if (!spins-- || load_once(&shm->transport.ep->contenders))
			break;
		cpu_relax();
	}
	return NULL;
}

/* take() ends in these two, so that its usual way makes no call and has no registers to save. */
static NOINLINE int give_credit(struct shm *shm, struct link *link)
{
	shm_credit(shm, link);
	return link->rank;
}

static NOINLINE int take_long(struct shm *shm, struct link *link, const struct shm_record *record,
			      const struct short_recv *recv)
{
	memcpy(recv->data, record_data(record), recv->bytes);
	return advance(shm, link, record_slots((uint32_t)recv->bytes)) ? give_credit(shm, link) :
									 link->rank;
}

/* Take @record if it is an eager message that matches and fits. */
static ALWAYS_INLINE int take(struct shm *shm, struct link *link, const struct shm_record *record,
			      struct short_recv *recv)
{
	/* Too large unless it is a RECORD_WHOLE of context 0. */
	uint32_t bytes = load_once(&record->meta);
	uint64_t tag = load_once(&record->tag);

	if (unlikely(!link->in.mine || (peer_exact(recv->from) && recv->from != link->in.peer) ||
		     bytes > recv->capacity || bytes > shm->layout.record_bytes ||
		     (tag != recv->tag && recv->tag != SHMBELL_ANY_TAG)))
		return -1;
	recv->bytes = bytes;
	if (recv->status)
		*recv->status = (struct shmbell_status){
			.peer = link->in.peer,
			.rank = link->rank,
			.tag = tag,
			.bytes = bytes,
		};
	if (unlikely(bytes > RECORD_DATA_BYTES))
		return take_long(shm, link, record, recv);
	copy_short(recv->data, record->data, bytes);
	return unlikely(advance(shm, link, 1)) ? give_credit(shm, link) : link->rank;
}

/* No link is hot after a sleep, so a receive from any rank then tries the one that was read last. */
static NOINLINE int recv_woken(struct shm *shm, struct short_recv *recv)
{
	struct link *link = recv->from < 0 ? shm->last_read : shm_link(shm, peer_rank(recv->from));
	const struct shm_record *record = link ? peek(shm, &link->in) : NULL;

	return record ? take(shm, link, record, recv) : -1;
}

static NOINLINE int recv_from_any(struct shm *shm, struct short_recv *recv)
{
	struct link *link = NULL;
	const struct shm_record *record = spin_on_hot(shm, &link, recv->turn, recv->spins);

	return likely(record) ? take(shm, link, record, recv) : -1;
}

int shm_recv_now(struct transport *t, struct short_recv *recv)
{
	struct shm *shm = to_shm(t);
	const struct shm_record *record;
	struct link *link;

	if (unlikely(recv->spins == AFTER_SLEEP))
		return recv_woken(shm, recv);
	if (recv->from < 0)
		return recv_from_any(shm, recv);
	link = shm_link(shm, peer_rank(recv->from));
	record = likely(link->in.hot) ? spin_on_one(shm, link, recv->spins) : NULL;
	return likely(record) ? take(shm, link, record, recv) : -1;
}
