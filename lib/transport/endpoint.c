// SPDX-License-Identifier: MIT
#include "transport/endpoint.h"

#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "transport/transport.h"

#define LOCK_SPINS 256
#define LOCK_YIELDS 16

__thread bool thread_woke_peer;

int endpoint_init(struct endpoint *ep, const char *address, const struct shmbell_config *config)
{
	ep->locking = !(config->flags & SHMBELL_ONE_THREAD);
	ep->activity = &ep->own_activity;
	ep->store_bytes = min_u64(config->store_bytes, INT64_MAX / 2);
	ep->eager_bytes = ep->store_bytes / 4;
	pthread_mutex_init(&ep->lock, NULL);
	list_init(&ep->handlers);
	text_escape(ep->address, sizeof(ep->address), address);
	return fork_mark_init(&ep->mark);
}

void endpoint_attach(struct endpoint *ep, struct transport *t)
{
	struct transport **last = &ep->transport;

	while (*last)
		last = &(*last)->next;
	*last = t;
	t->ep = ep;
	for (int rank = 0; rank < ep->ranks; rank++)
		ep->peers[rank].transport = ep->peers[rank].transport ?: t;
}

/* The count is only a hint to the holder, which stops spinning and lets go. */
static bool contend(struct endpoint *ep, const struct timespec *until)
{
	int spins = LOCK_SPINS, error = 0;

	fetch_add(&ep->contenders, 1);
	while (spins && pthread_mutex_trylock(&ep->lock)) {
		cpu_relax();
		spins--;
	}
	if (!spins)
		error = until ? pthread_mutex_timedlock(&ep->lock, until) :
				pthread_mutex_lock(&ep->lock);
	fetch_add(&ep->contenders, -1);
	return !error;
}

void endpoint_lock_contended(struct endpoint *ep)
{
	contend(ep, NULL);
}

bool endpoint_try_lock(struct endpoint *ep)
{
	struct timespec until;

	if (!pthread_mutex_trylock(&ep->lock))
		return true;
	clock_gettime(CLOCK_REALTIME, &until);
	until = clock_timespec(until.tv_sec * SECOND + until.tv_nsec + MILLISECOND);
	return contend(ep, &until);
}

void endpoint_yield_lock(struct endpoint *ep)
{
	if (likely(!load_once(&ep->contenders)))
		return;
	endpoint_unlock(ep);
	for (int i = 0; i < LOCK_YIELDS && load_once(&ep->contenders); i++)
		sched_yield();
	endpoint_lock(ep);
}

void endpoint_wake_sleepers(struct endpoint *ep)
{
	ep->told = ep->events;
	ep->transport->ops->wake(ep->transport, false);
}

void endpoint_notify(struct endpoint *ep)
{
	ep->armed = false;
	activity_armed(ep->activity, 0);
	if (ep->transport->ops->notify)
		ep->transport->ops->notify(ep->transport);
}

int endpoint_wait_failed(const struct endpoint *ep, const char *call, int error, int64_t timeout_ns,
			 const char *whom)
{
	if (error == -EAGAIN)
		error_join((const char *const[]){ call, " on ", ep->address, " would wait for ",
						  whom, NULL });
	else if (error == -ETIMEDOUT)
		error_set("%s on %s timed out after %s waiting for %s", call, ep->address,
			  text_time(timeout_ns).s, whom);
	else
		error_set("%s on %s was interrupted%s", call, ep->address,
			  error == -EINTR ? " by a signal" : "");
	return error;
}

struct text endpoint_peer_text(struct endpoint *ep, shmbell_peer peer)
{
	struct transport *t = ep->peers[peer_rank(peer)].transport;

	endpoint_resolve(ep, &peer);
	return text_rank(peer_rank(peer), t->ops->pid(t, peer));
}

const char *endpoint_label(struct endpoint *ep, int rank)
{
	uint32_t word = endpoint_holder(ep, rank);
	size_t slot = (size_t)rank % ARRAY_SIZE(ep->labels);
	struct text *text = &ep->labels[slot].text;

	if (text->s[0] && ep->labels[slot].rank == rank && ep->labels[slot].word == word)
		return text->s;
	ep->labels[slot].rank = rank;
	ep->labels[slot].word = word;
	if (word)
		*text = endpoint_peer_text(ep, rank);
	else
		snprintf(text->s, sizeof(text->s), "rank %d (never held)", rank);
	return text->s;
}

void endpoint_refresh(struct endpoint *ep)
{
	for (struct transport *t = ep->transport; t; t = t->next)
		t->ops->refresh(t);
}

void endpoint_set_holder(struct endpoint *ep, int rank, const struct holder *holder)
{
	uint32_t death = holder_last_death(holder);
	bool died = death != holder_last_death(&ep->peers[rank].holder);
	struct handler *handler;

	ep->peers[rank].holder = *holder;
	ep->peers[rank].direct = 0;
	activity_change(ep->activity, died);
	if (died) {
		rankset_add(&ep->unwaited, rank);
		rankset_add(&ep->unwaited_until, rank);
		log_at(SHMBELL_LOG_WARNING, "%s: %s died", ep->address,
		       endpoint_peer_text(ep, peer_make(rank, word_generation(death))).s);
	}
	if (word_state(holder->word) != SHMBELL_HOLDER_DIED)
		log_at(SHMBELL_LOG_INFO, "%s: %s %s", ep->address, endpoint_label(ep, rank),
		       word_held(holder->word) ? "joined" : "left");
	list_for_each_entry(handler, &ep->handlers, node)
		if (handler->changed)
			handler->changed(handler, rank);
	ep->work++;
	endpoint_event(ep);
}

void endpoint_end_holder(struct endpoint *ep, int rank, uint32_t state)
{
	struct holder holder = ep->peers[rank].holder;

	holder.word = holder_word(word_generation(holder.word), state);
	endpoint_set_holder(ep, rank, &holder);
}

/* @holder, with the history of @ours as far as that goes. */
static struct holder follow(const struct holder *ours, struct holder holder)
{
	uint32_t seen = word_generation(ours->word), latest = word_generation(holder.word);
	struct holder next = holder_next(ours);

	for (int age = 1; age <= 32; age++) {
		uint32_t generation = generation_add(latest, -age), bit = 1U << (generation % 32);

		if (!generation_after(generation, seen))
			holder.history = (holder.history & ~bit) | (next.history & bit);
	}
	if (!holder.died || !generation_after(word_generation(holder.died), seen))
		holder.died = next.died;
	return holder;
}

void endpoint_place_holder(struct endpoint *ep, int rank, const struct holder *holder,
			   struct transport *t, uint64_t machine)
{
	struct remote *remote = &ep->peers[rank];
	struct transport *old = remote->transport;
	struct holder next = *holder;
	uint32_t bells = 0;

	if (old != t) {
		bells = old->ops->retire(old, rank, &next);
		if (remote->holder.word)
			rankset_add(&ep->moved, rank);
	} else if (word_held(remote->holder.word)) {
		endpoint_end_holder(ep, rank,
				    holder_state(&next, word_generation(remote->holder.word)));
	}
	remote->transport = t;
	remote->machine = machine;
	next = follow(&remote->holder, next);
	endpoint_set_holder(ep, rank, &next);
	if (bells && next.word == holder_word(1, SHMBELL_HOLDER_HELD))
		t->ops->ring(t, peer_make(rank, 1), bells);
}

/* A rank that waits to be read has its turn first, unless there is no room for its message. */
bool endpoint_takes_now(const struct endpoint *ep)
{
	return ep->matching && !endpoint_satisfied(ep) &&
	       rankset_within(&ep->readable, &ep->blocked);
}

void endpoint_break(struct endpoint *ep, int rank, const char *why)
{
	if (rankset_has(&ep->broken, rank))
		return;
	log_at(SHMBELL_LOG_ERROR, "%s: the link to %s is broken: %s", ep->address,
	       endpoint_label(ep, rank), why);
	rankset_add(&ep->broken, rank);
	rankset_add(&ep->readable, rank);
	ep->peers[rank].direct = 0;
	ep->work++;
	endpoint_event(ep);
}
