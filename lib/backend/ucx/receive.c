// SPDX-License-Identifier: MIT
/* Feeding a rank's stream, and then its ends, to matching. Each packet is checked first. */
#include "backend/ucx/ucx.h"

#include <stdlib.h>
#include <string.h>

#include "backend/inflow.h"

#define PACKETS_PER_PASS 256
#define LOOKS 64
#define CATCH_BYTES (8 * KIB) /* the start of a longer message would go by way of the inbox */
#define CATCH_TRIES 32

/* Once the store is nearly full, long messages are to wait at their senders. */
uint32_t ucx_eager_bytes(const struct ucx *ucx)
{
	const struct store *store = &ucx->group.match.store;
	uint64_t most = min_u64(store->limit / 4, ucx->window / 2);

	return store_has_room(store, store->limit / 4, 0) ? (uint32_t)most : 0;
}

static ALWAYS_INLINE void credit(struct ucx *ucx, struct link *link, shmbell_peer sender,
				 size_t bytes)
{
	struct inbound *in = &link->in;

	if (unlikely(sender != link->session.peer))
		return;
	in->consumed += packet_cost(bytes);
	if (likely(in->consumed - in->credited < ucx->window / 8 &&
		   ((bytes && bytes <= SMALL_BYTES) || in->eager == ucx_eager_bytes(ucx))))
		return;
	link->session.owe_credit = true;
	rankset_add(&ucx->untended, link->rank);
}

/* Nothing more will come from the generations before @living. */
static int close_before(struct ucx *ucx, struct link *link, uint32_t living, uint32_t death)
{
	struct match *match = &ucx->group.match;
	shmbell_peer sender = link->in.sender;

	if (!generation_after(living, match->ends.rank[link->rank].open))
		return 0;
	if (sender)
		inflow_abort(match, link->rank, ends_resolve(&match->ends, &sender) ?: -EPROTO);
	return match_end(match, link->rank, generation_add(living, -1), death) ? 0 : -ENOBUFS;
}

/* What is under way when the store fills may overdraw it, so that later messages can pass. */
static uint64_t overdraft(const struct ucx *ucx)
{
	return 2 * (uint64_t)ucx->window * (uint64_t)ucx->group.ranks;
}

static int read_envelope(struct ucx *ucx, struct link *link, const struct envelope *envelope,
			 struct arrival *arrival, const void *data, size_t bytes)
{
	struct match *match = &ucx->group.match;
	struct shmbell_message *offer;

	arrival->bytes = envelope->bytes;
	arrival->overdraft += overdraft(ucx);
	if (envelope->packet.kind == PACKET_START) {
		if (!bytes || bytes > envelope->bytes || envelope->bytes > ucx->window)
			return -EPROTO;
		return match_begin(match, arrival, &match->inflows[link->rank].started) ?:
			       inflow_append(match, link->rank, 0, data, bytes);
	}
	if (!envelope->id || !envelope->bytes || bytes)
		return -EPROTO;
	if (arrival->sender != link->session.peer)
		return 0;
	arrival->id = envelope->id;
	arrival->blocking = envelope->flags & ENVELOPE_BLOCKING;
	/* The notes of offers have as much room again, which data cannot take from them. */
	arrival->overdraft += match->store.limit;
	return match_begin(match, arrival, &offer);
}

static ALWAYS_INLINE int read_packet(struct ucx *ucx, struct link *link, shmbell_peer sender,
				     const struct envelope *envelope, const void *data,
				     size_t bytes)
{
	struct arrival arrival = { .sender = sender,
				   .tag = envelope->packet.value,
				   .bytes = bytes };
	struct match *match = &ucx->group.match;

	if (envelope->packet.kind == PACKET_PART)
		return inflow_append(match, link->rank, envelope->packet.value, data, bytes);
	if (unlikely(match->inflows[link->rank].started))
		return -EPROTO;
	match->ends.rank[link->rank].spoke = true;
	/* An end must not wait for room. Its messages are in our memory already. */
	if (unlikely(sender != link->session.peer))
		arrival.overdraft = INT64_MAX / 4;
	else if (unlikely(inflow_awaited(match, link->rank)))
		arrival.overdraft = overdraft(ucx) + inflow_half_way(match, ucx->group.ranks);
	if (unlikely(envelope->packet.kind != PACKET_WHOLE))
		return read_envelope(ucx, link, envelope, &arrival, data, bytes);
	if (bytes > SMALL_BYTES)
		arrival.overdraft += overdraft(ucx);
	return match_whole(match, &arrival, data ?: "");
}

/* Gives -ENOBUFS if the packet has to wait. */
static ALWAYS_INLINE int consume(struct ucx *ucx, struct link *link, shmbell_peer sender,
				 const struct envelope *envelope, const void *data, size_t bytes)
{
	int ret;

	if (unlikely(envelope->packet.kind == PACKET_WITHDRAW)) {
		inflow_withdraw(&ucx->group.match, link->rank, (uint32_t)envelope->packet.value);
		return 0;
	}
	ret = read_packet(ucx, link, sender, envelope, data, bytes);
	if (likely(!ret))
		credit(ucx, link, sender, bytes);
	else if (ret == -EPROTO)
		link_break(ucx, link, "a packet does not fit its message");
	return ret == -ENOBUFS ? ret : 0;
}

/* An offer that is withdrawn before a call has seen it was never made. */
static bool strike_offer(struct ucx *ucx, struct link *link, uint64_t id)
{
	for (struct list *node = link->in.inbox.prev; node != &link->in.inbox; node = node->prev) {
		struct held_packet *held = container_of(node, struct held_packet, node);

		if (held->envelope.packet.kind == PACKET_OFFER && held->envelope.id == id &&
		    held->sender == link->session.peer) {
			credit(ucx, link, held->sender, held->bytes);
			list_del(node);
			free(held);
			return true;
		}
	}
	return false;
}

static NOINLINE void put_in_inbox(struct ucx *ucx, struct link *link,
				  const struct envelope *envelope, const void *data, size_t bytes)
{
	struct held_packet *held;

	if (envelope->packet.kind == PACKET_WITHDRAW &&
	    strike_offer(ucx, link, envelope->packet.value))
		return;
	held = packet_hold(ucx, link, envelope, sizeof(*envelope), data, bytes);
	if (!held)
		return;
	list_add_tail(&held->node, &link->in.inbox);
	rankset_add(&ucx->pending, link->rank);
	match_event(&ucx->group.match);
}

static NOINLINE void take_packet(struct ucx *ucx, struct link *link,
				 const struct envelope *envelope, const void *data, size_t bytes)
{
	struct inbound *in = &link->in;

	if (likely(envelope->packet.kind != PACKET_WITHDRAW))
		in->arrived += packet_cost(bytes);
	if (unlikely(in->arrived - in->credited > ucx->window))
		link_break(ucx, link, "it sends more than there is room for");
	if (unlikely(ucx->leaving || rankset_has(&ucx->group.match.broken, link->rank)))
		return;
	if (unlikely(!ucx->matching || request_done(ucx->until) || !list_empty(&in->inbox) ||
		     in->sender != link->session.peer ||
		     consume(ucx, link, in->sender, envelope, data, bytes)))
		put_in_inbox(ucx, link, envelope, data, bytes);
}

/* Whether the catcher takes this whole message. */
static ALWAYS_INLINE bool catches(struct ucx *ucx, struct link *link, uint64_t tag,
				  const void *data, size_t bytes)
{
	const struct catcher *catcher = ucx->catcher;
	struct rank_ends *ends = &ucx->group.match.ends.rank[link->rank];
	shmbell_peer sender = link->session.peer;

	if (!catcher || (catcher->tag != tag && catcher->tag != SHMBELL_ANY_TAG) ||
	    bytes > catcher->capacity || !peer_covers(catcher->from, sender) ||
	    link->in.sender != sender || ucx->group.match.inflows[link->rank].started ||
	    !list_empty(&ends->ends) || rankset_has(&ucx->pending, link->rank) ||
	    rankset_has(&ucx->group.match.broken, link->rank))
		return false;
	if (bytes)
		memcpy(catcher->data, data, bytes);
	if (catcher->status)
		*catcher->status = (struct shmbell_status){
			.peer = sender, .rank = link->rank, .tag = tag, .bytes = bytes
		};
	ucx->catcher = NULL;
	ends->spoke = true;
	link->in.arrived += packet_cost(bytes);
	credit(ucx, link, sender, bytes);
	activity_received(ucx->group.activity, bytes);
	return true;
}

/* The next packet of the present holder's stream has arrived. */
void ucx_stream(struct ucx *ucx, struct link *link, const struct envelope *envelope,
		const void *data, size_t bytes)
{
	if (envelope->packet.kind != PACKET_WHOLE ||
	    !catches(ucx, link, envelope->packet.value, data, bytes))
		take_packet(ucx, link, envelope, data, bytes);
}

bool ucx_recv_now(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
		  size_t capacity, struct shmbell_status *status, bool may_spin)
{
	const struct catcher catcher = { from, tag, data, capacity, status };
	const struct match *match = &group->match;
	struct ucx *ucx = to_ucx(group);
	bool caught;

	if (!may_spin || capacity > CATCH_BYTES || !ucx_spins(ucx) ||
	    !list_empty(&match->posted.all) || !list_empty(&match->store.all) ||
	    (from == SHMBELL_ANY_RANK && !list_empty(&match->ends.deaths)) ||
	    !rankset_empty(&ucx->pending) || !rankset_empty(&ucx->sending))
		return false;
	store_once(&ucx->polls, ucx->polls + 1);
	ucx->catcher = &catcher;
	ucx_poll(ucx, CATCH_TRIES);
	caught = !ucx->catcher;
	ucx->catcher = NULL;
	return caught;
}

/* Gives 0 once the inbox is empty, -EAGAIN if there is more, or -ENOBUFS. */
static int read_inbox(struct ucx *ucx, struct link *link, const struct shmbell_request *until,
		      int *work)
{
	struct held_packet *held, *next;

	list_for_each_entry_safe(held, next, &link->in.inbox, node) {
		if (request_done(until) || *work == PACKETS_PER_PASS || link->in.breaking)
			return -EAGAIN;
		if (close_before(ucx, link, peer_generation(held->sender), held->died))
			return -ENOBUFS;
		link->in.sender = held->sender;
		if (consume(ucx, link, held->sender, &held->envelope, held->data, held->bytes))
			return -ENOBUFS;
		list_del(&held->node);
		free(held);
		++*work;
	}
	return 0;
}

/* Gives the number of packets. */
int ucx_receive(struct ucx *ucx, struct link *link, const struct shmbell_request *until)
{
	const struct holder *holder = ucx_holder(ucx, link->rank);
	struct match *match = &ucx->group.match;
	bool was_jammed = rankset_has(&match->jammed, link->rank);
	int work = 0, ret = read_inbox(ucx, link, until, &work);

	if (unlikely(link->in.breaking)) {
		link->in.breaking = false;
		held_free_all(&link->in.inbox);
		inflow_abort(match, link->rank, -EPROTO);
		match_break(match, link->rank);
		ret = 0;
	}
	ret = ret ?: close_before(ucx, link, word_living(holder->word), holder_last_death(holder));

	rankset_remove(&match->jammed, link->rank);
	if (!ret)
		rankset_remove(&ucx->pending, link->rank);
	if (ret == -ENOBUFS)
		rankset_add(&match->jammed, link->rank);
	/* What is left is for another thread's receive, perhaps. */
	if (ret == -EAGAIN || (ret && (work || !was_jammed)))
		match_event(match);
	return work;
}

/* A stored message that is not whole may have been withdrawn since, so look before matching it. */
void ucx_recv_start(struct ucx *ucx, struct shmbell_request *request)
{
	struct match *match = &ucx->group.match;

	for (int looks = 0; !list_empty(&match->store.all) && !request->message && looks < LOOKS;
	     looks++) {
		const struct shmbell_message *message = store_find(&match->store, request);

		/* One that flows is best taken at once, before more of it goes to the store. */
		if (!message || message->received == message->bytes ||
		    (message->flowing && message->bytes <= request->bytes) ||
		    !ucx_pass(ucx, NULL, 1))
			break;
	}
	match_post(match, request);
}

int ucx_grant(struct ucx *ucx, struct link *link)
{
	uint32_t id;

	if (link->in.sender != link->session.peer)
		return 0;
	id = inflow_grant(&ucx->group.match, link->rank);
	if (!id)
		return 0;
	packet_tell(ucx, link, PACKET_GRANT, id);
	return 1;
}
