// SPDX-License-Identifier: MIT
/*
 * A link's life: from the roster's news of a holder to its end. A leaver's last packet says bye, and
 * so shows that nothing is lost. Any other end is rank 0's word, since a connection that fails may
 * only be cut.
 */
#include "transport/ucx/ucx.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

#define GRACE_NS (20 * MILLISECOND) /* for a dead rank's last packets to catch up with the news */
#define CONNECT_DELAY_NS (50 * MILLISECOND) /* for each 64 ranks */
#define DRAIN_POLLS 64 /* enough for UCX to look at every connection */

void link_init(struct ucx *ucx, int rank)
{
	struct link *link = &ucx->links[rank];

	link->rank = rank;
	channel_prepare(&link->channel, &ucx->worker);
	list_init(&link->in.inbox);
	list_init(&link->early);
}

int ucx_pid(struct transport *t, shmbell_peer peer)
{
	const struct link *link = &to_ucx(t)->links[peer_rank(peer)];
	uint32_t generation = peer_generation(peer), slot = generation % KNOWN_PIDS;

	return link->pids[slot].generation == generation ? link->pids[slot].pid : 0;
}

static void note_pid(struct ucx *ucx, const struct record *record)
{
	uint32_t generation = word_generation(record->holder.word);
	struct link *link = &ucx->links[record->rank];

	link->pids[generation % KNOWN_PIDS].generation = generation;
	link->pids[generation % KNOWN_PIDS].pid = roster_pid(&ucx->roster, record);
}

void link_set_alarm(struct ucx *ucx, struct link *link, int64_t delay_ns)
{
	link->session.alarm = clock_now() + delay_ns;
	serve_alarm(ucx, link->session.alarm);
}

static void open_session(struct ucx *ucx, struct link *link, const struct record *record)
{
	const struct record *own = ucx->roster.records[ucx->ep->rank];
	const struct contact *contact = (const void *)record->data;
	size_t bytes = record_data_bytes(record) - sizeof(*contact);
	struct session *session = &link->session;

	session->address = malloc(bytes);
	if (!session->address) {
		endpoint_break(ucx->ep, link->rank, "there is no memory for its address");
		return;
	}
	memcpy(session->address, contact->address, bytes);
	session->peer = peer_make(link->rank, word_generation(record->holder.word));
	session->stamp =
		wire_stamp(ucx->ep->rank, word_generation(own->holder.word), contact->nonce);
	session->its_stamp = wire_stamp(link->rank, peer_generation(session->peer), ucx->nonce);
	link->out = (struct outbound){ .eager = contact->eager };
	link->in.arrived = link->in.consumed = link->in.credited = 0;
	link->in.eager = ((const struct contact *)(const void *)own->data)->eager;
	if (link->bells || link->stranger == (session->its_stamp | 1ULL << 32))
		connect_dial(ucx, link);
	link->stranger = 0;
}

/* With @gently, what has been sent goes on its way. */
static void close_session(struct ucx *ucx, struct link *link, bool gently)
{
	/* UCX's request, which connect.c describes, may still be on its way to this endpoint. */
	if ((gently || !link->session.known) && channel_free(&link->channel))
		channel_abandon(&link->channel);
	else
		channel_disconnect(&link->channel);
	bulk_end_session(ucx, link);
	list_free(&link->channel.queue);
	link->channel.failure = 0;
	free(link->session.address);
	link->session = (struct session){ 0 };
	link->bells = 0;
	list_free(&link->early);
	rankset_remove(&ucx->untended, link->rank);
}

void link_destroy(struct ucx *ucx, struct link *link)
{
	close_session(ucx, link, false);
	inbox_drop(ucx, link);
}

/* Take what has arrived, until UCX has no more or none of it is from @link's rank. */
static void drain(struct ucx *ucx, const struct link *link)
{
	for (int quiet = 0; quiet < DRAIN_POLLS; quiet++) {
		uint16_t number = link->session.next_in;

		if (!ucx->worker.ucp->ucp_worker_progress(ucx->worker.handle))
			break;
		if (number != link->session.next_in)
			quiet = 0;
	}
}

static void end(struct ucx *ucx, struct link *link, uint32_t state)
{
	struct session *session = &link->session;

	if (session->heard && !session->bye)
		drain(ucx, link);
	if (session->bye) {
		state = session->bye;
		wire_tell(ucx, link, WIRE_CONFIRM, WIRE_BYE);
	}
	/* We have dropped its messages. */
	if (rankset_has(&ucx->ep->broken, link->rank))
		state = SHMBELL_HOLDER_DIED;
	close_session(ucx, link, session->bye);
	endpoint_end_holder(ucx->ep, link->rank, state);
	endpoint_nudge(ucx->ep, false);
}

uint32_t ucx_retire(struct transport *t, int rank, const struct holder *next)
{
	struct link *link = &to_ucx(t)->links[rank];
	uint32_t word = endpoint_holder(t->ep, rank), bells = link->bells;

	/* Whatever its bye would have followed may be lost. */
	if (word_held(word))
		end(to_ucx(t), link,
		    link->session.fate		?:
			    link->session.heard ? SHMBELL_HOLDER_DIED :
						  holder_state(next, word_generation(word)));
	link->bells = 0;
	return word ? 0 : bells;
}

void link_begin(struct ucx *ucx, const struct record *record)
{
	note_pid(ucx, record);
	if (word_held(record->holder.word) &&
	    endpoint_holder(ucx->ep, (int)record->rank) == record->holder.word &&
	    ucx->ep->peers[record->rank].transport == &ucx->transport)
		open_session(ucx, &ucx->links[record->rank], record);
}

/* Its holder has ended. Does nothing if that is known, or is for the region to tell. */
void link_doom(struct ucx *ucx, struct link *link, uint32_t state)
{
	if (ucx->ep->peers[link->rank].transport != &ucx->transport ||
	    !word_held(endpoint_holder(ucx->ep, link->rank)))
		return;
	if (!link->session.heard) {
		end(ucx, link, state);
	} else if (!link->session.fate) {
		link->session.fate = state;
		link_set_alarm(ucx, link, GRACE_NS);
		rankset_add(&ucx->untended, link->rank);
	}
}

/* How the end of @generation counts unless its bye has come. */
static uint32_t fate_of(const struct record *record, uint32_t generation)
{
	return record->receiver ? SHMBELL_HOLDER_DIED : holder_state(&record->holder, generation);
}

/* The holder of @record, which comes after @ours. We have got nothing from those in between. */
static struct holder holder_of(const struct holder *ours, const struct record *record)
{
	uint32_t latest = word_generation(record->holder.word);
	struct holder holder = record->holder;

	if (record->receiver && word_ended(holder.word)) {
		holder.word = holder_word(latest, SHMBELL_HOLDER_DIED);
	} else if (record->receiver && holder.word != holder_next(ours).word) {
		holder.died = holder_word(generation_add(latest, -1), SHMBELL_HOLDER_DIED);
		holder.history |= 1U << (word_generation(holder.died) % 32);
	}
	return holder;
}

void link_notice(struct roster *roster, const struct record *record)
{
	struct ucx *ucx = container_of(roster, struct ucx, roster);
	uint32_t generation = word_generation(record->holder.word), word;
	struct link *link = &ucx->links[record->rank];
	struct endpoint *ep = ucx->ep;
	const struct remote *remote = &ep->peers[link->rank];
	struct holder holder;

	roll_changed(ucx, record);
	note_pid(ucx, record);
	/* A holder on this machine is in the region before it has a record. */
	endpoint_refresh_region(ep);
	word = remote->holder.word;
	if (word && !generation_after(generation, word_generation(word))) {
		if (generation == word_generation(word) && word_ended(record->holder.word))
			link_doom(ucx, link, fate_of(record, generation));
		return;
	}
	if (word_held(word) && remote->transport == &ucx->transport)
		end(ucx, link, link->session.fate ?: fate_of(record, word_generation(word)));
	if (record_machine(record) == ep->peers[ep->rank].machine)
		return;
	holder = holder_of(&remote->holder, record);
	/* Bells that were kept for the first holder pass to no other. */
	if (record->holder.word != holder_word(1, SHMBELL_HOLDER_HELD))
		link->bells = 0;
	endpoint_place_holder(ep, link->rank, &holder, &ucx->transport, record_machine(record));
	if (word_held(record->holder.word))
		open_session(ucx, link, record);
}

void link_lose_leader(struct roster *roster, uint32_t state, int error)
{
	struct ucx *ucx = container_of(roster, struct ucx, roster);

	if (error != -ECONNRESET)
		log_at(SHMBELL_LOG_ERROR, "%s: cannot follow the roster: %s", ucx->ep->address,
		       text_errno(-error).s);
	ucx->leaderless = true;
	ucx->worker.failures = true;
	link_doom(ucx, &ucx->links[0], state);
	/* A large job that has lost rank 0 is likely to end before it would have connected. */
	connect_all(ucx, ucx->ep->ranks / 64 * CONNECT_DELAY_NS);
	if (ucx->greeting)
		endpoint_event(ucx->ep);
}

static void handle_failure(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;

	/* Without rank 0, nobody has a better word. But whoever hears our bye closes the link. */
	if (session->fate || (ucx->leaderless && !ucx->leaving)) {
		end(ucx, link, session->fate ?: SHMBELL_HOLDER_DIED);
		return;
	}
	rankset_remove(&ucx->untended, link->rank);
	connect_failed(ucx, link);
}

void links_ring_alarms(struct ucx *ucx)
{
	int64_t now = clock_now();

	for (int rank = 0; rank < ucx->ep->ranks; rank++) {
		struct link *link = &ucx->links[rank];

		if (!link->session.alarm)
			continue;
		if (link->session.alarm > now) {
			serve_alarm(ucx, link->session.alarm);
		} else if (link->session.fate) {
			end(ucx, link, link->session.fate);
		} else {
			link->session.alarm = 0;
			connect_dial(ucx, link);
		}
	}
}

/* Bells and credit merge while the channel is busy, so they take no room however long that lasts. */
static void send_owed(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;

	if (link->bells && link_clear(ucx, link)) {
		wire_tell(ucx, link, WIRE_RING, link->bells);
		link->bells = 0;
	}
	inbox_send_credit(ucx, link);
	if (session->owe_confirm) {
		session->owe_confirm = false;
		wire_tell(ucx, link, WIRE_CONFIRM, WIRE_FLUSH);
	}
	if (ucx->leaving && !session->said_bye && link_used(link)) {
		access_answer(ucx, link);
		session->said_bye = true;
		leave_send_last(ucx, link, WIRE_BYE);
	}
}

static void tend(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;
	struct channel *channel = &link->channel;

	if (!session->peer) {
		rankset_remove(&ucx->untended, link->rank);
		return;
	}
	if (link->bells)
		connect_unprompted(ucx, link);
	connect_advance(ucx, link);
	channel_advance(channel, session->heard);
	if (session->bye) {
		end(ucx, link, session->bye);
		return;
	}
	send_owed(ucx, link);
	access_answer(ucx, link);
	if ((ucx->greeting || session->settling) && (channel->failure || !channel->flight))
		endpoint_event(ucx->ep);
	if (channel->failure) {
		handle_failure(ucx, link);
	} else if (!channel->flight) {
		rankset_remove(&ucx->untended, link->rank);
		endpoint_credit(ucx->ep, link->rank);
	}
}

void links_tend(struct ucx *ucx)
{
	struct worker *worker = &ucx->worker;

	if (unlikely(ucx->ep->lost))
		return;
	do {
		bool failures = worker->failures;

		worker->failures = false;
		for (int rank = 0; failures && rank < ucx->ep->ranks; rank++)
			if (ucx->links[rank].channel.failure)
				rankset_add(&ucx->untended, rank);
		for_each_rank(rank, &ucx->untended)
			tend(ucx, &ucx->links[rank]);
	} while (worker->failures);
}
