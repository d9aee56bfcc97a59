// SPDX-License-Identifier: MIT
/* The short path of a receive: a whole message straight from the queue, without matching. */
#include "backend/shm/receive.h"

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
