// SPDX-License-Identifier: MIT
/* The hook of an attached group. Any callback may detach it, after which the group may be gone. */
#include "group/attach.h"

#include <stdlib.h>

#include <shmbell/eventfd.h>

#include "group/check.h"
#include "group/hold.h"

#define MESSAGES_PER_PASS 64
#define KNOWN_GENERATIONS 32 /* those whose ends a holder's history tells apart */

void attachment_take_bell(struct attached_bell *bell)
{
	if (bell->bound && private_drain(bell->fd))
		bell->attachment->rung |= 1U << (bell - bell->attachment->bells);
}

static void report_bells(struct attachment *a)
{
	struct hold hold = { .from = SHMBELL_ANY_RANK, .bells = a->callbacks.bells };
	uint32_t rung;

	if (hold.bells && !attachment_binds(a))
		locked(a->group, hold_wait(a->group->ep, &hold, 0));
	rung = a->rung | hold.rung;
	a->rung = 0;
	if (rung)
		a->callbacks.on_bells(a->callbacks.context, rung);
}

/* Binding a bell anew signals the eventfd at once for any ring that is still on its way there. */
static void report_last_bells(struct attachment *a)
{
	for (int number = 0; number < BELLS; number++) {
		if (a->bells[number].bound)
			shmbell_eventfd_out(a->group, a->bells[number].fd, 1U << number);
		attachment_take_bell(&a->bells[number]);
	}
	report_bells(a);
}

/* Of ends that are too old to be told apart, only the latest death is reported. */
static uint32_t next_known(const struct rank_ends *ends, uint32_t death, uint32_t generation)
{
	uint32_t oldest = generation_add(ends->open, -KNOWN_GENERATIONS);
	uint32_t died = word_generation(death);

	if (!generation_after(oldest, generation))
		return generation;
	return death && !generation_after(generation, died) && generation_after(oldest, died) ?
		       died :
		       oldest;
}

static bool has_message(struct attachment *a, shmbell_peer peer)
{
	struct shmbell_request probe;

	if (!a->callbacks.on_message)
		return false;
	request_init_recv(&probe, REQUEST_PROBE, &a->group->context, peer, a->callbacks.tag,
			  a->callbacks.mask, NULL, 0);
	return (a->message && a->status.peer == peer) ||
	       match_find(&a->group->ep->msg->match, &probe);
}

/* If the callbacks do all the receiving, reports for receives would pile up. Keep the latest. */
static void drop_earlier_reports(struct rank_ends *ends, uint32_t generation)
{
	struct end *end, *next;

	list_for_each_entry_safe(end, next, &ends->ends, from)
		if (generation_after(generation, end->last))
			end_free(end);
}

/* Whether @rank has an end to report now. Needs the lock. */
static bool next_end(struct attachment *a, int rank, struct shmbell_status *status)
{
	struct rank_ends *ends = &a->group->ep->msg->match.ends.rank[rank];
	const struct holder *holder = &a->group->ep->peers[rank].holder;
	uint32_t generation = ends->uncalled;
	bool died;

	if (!generation_after(ends->open, generation))
		return false;
	generation = next_known(ends, holder_last_death(holder), generation);
	if (has_message(a, peer_make(rank, generation)))
		return false;
	died = holder_state(holder, generation) == SHMBELL_HOLDER_DIED;
	*status = (struct shmbell_status){
		.peer = peer_make(rank, generation),
		.rank = rank,
		.flags = died ? SHMBELL_STATUS_DIED : SHMBELL_STATUS_LEFT,
	};
	return true;
}

static int find_end(struct attachment *a, int first, int last, struct shmbell_status *status)
{
	struct ends *ends = &a->group->ep->msg->match.ends;

	for (int rank = first; (rank = rankset_next(&ends->uncalled, rank)) >= 0 && rank <= last;
	     rank++) {
		if (next_end(a, rank, status))
			return true;
		if (!generation_after(ends->rank[rank].open, ends->rank[rank].uncalled))
			rankset_remove(&ends->uncalled, rank);
	}
	return false;
}

static int take_end(struct attachment *a, const struct shmbell_status *status)
{
	struct rank_ends *ends = &a->group->ep->msg->match.ends.rank[status->rank];

	ends->uncalled = generation_add(peer_generation(status->peer), 1);
	if ((status->flags & SHMBELL_STATUS_DIED) && a->callbacks.on_message)
		drop_earlier_reports(ends, peer_generation(status->peer));
	return 0;
}

/* An end is taken only after its bells, whose callback may detach the group. */
static void report_ends(struct attachment *a, int first, int last)
{
	struct shmbell_status status = { 0 };

	while (!a->detached && locked(a->group, find_end(a, first, last, &status)) > 0) {
		if (a->callbacks.on_end)
			report_last_bells(a);
		if (!a->detached && !locked(a->group, take_end(a, &status)) && a->callbacks.on_end)
			a->callbacks.on_end(a->callbacks.context, &status);
	}
}

/* The claim's pass stops at the envelope, so the data goes straight to the caller's buffer. */
static bool claim(struct attachment *a)
{
	struct shmbell_request request;

	request_init_recv(&request, REQUEST_CLAIM, &a->group->context, SHMBELL_ANY_RANK,
			  a->callbacks.tag, a->callbacks.mask, NULL, 0);
	request.only_messages = true;
	if (locked(a->group, group_run(a->group, &request, &a->status, 0)))
		return false;
	a->message = request.message;
	return true;
}

/* Whether there may be more. */
static bool report_messages(struct attachment *a)
{
	for (int count = 0; count < MESSAGES_PER_PASS; count++) {
		if (!a->message && !claim(a))
			return false;
		report_ends(a, a->status.rank, a->status.rank);
		if (!a->detached)
			a->callbacks.on_message(a->callbacks.context, &a->message, &a->status);
		if (a->detached || a->message)
			return false;
	}
	return true;
}

/* While messages pour in, a whole pass would move them to the store. Only an RTS depends on one. */
static int advance(struct shmbell_group *group, bool pouring)
{
	return pouring && rankset_empty(&group->ep->msg->match.announcing) ?
		       0 :
		       progress_call(group->ep);
}

/* Nobody can be reached any more, and the descriptor stays readable. */
static void report_loss(struct attachment *a)
{
	struct shmbell_group *group = a->group;

	a->lost = true;
	shmbell_watch_change(a->loop, a->watch, 0);
	for (int rank = 0; !a->detached && a->callbacks.on_end && rank < group->context.ranks;
	     rank++) {
		const struct rank_ends *ends = &group->ep->msg->match.ends.rank[rank];
		struct shmbell_status status = { .rank = rank };
		uint32_t word;

		endpoint_lock(group->ep);
		word = endpoint_holder(group->ep, rank);
		if (generation_after(ends->uncalled, word_generation(word)))
			word = 0;
		endpoint_unlock(group->ep);
		status.peer = peer_make(rank, word_generation(word));
		status.flags = word_state(word) == SHMBELL_HOLDER_LEFT ? SHMBELL_STATUS_LEFT :
									 SHMBELL_STATUS_DIED;
		if (word && rank != group->context.rank)
			a->callbacks.on_end(a->callbacks.context, &status);
	}
	if (!a->detached && a->callbacks.on_activity)
		a->callbacks.on_activity(a->callbacks.context);
}

static void serve(struct attachment *a)
{
	struct shmbell_group *group = a->group;
	bool pouring;
	int ret;

	report_bells(a);
	pouring = !a->detached && a->callbacks.on_message && report_messages(a);
	if (a->detached)
		return;
	locked(group, advance(group, pouring));
	report_ends(a, 0, group->context.ranks - 1);
	if (!a->detached && a->callbacks.on_activity)
		a->callbacks.on_activity(a->callbacks.context);
	if (a->detached)
		return;
	ret = pouring ? -EBUSY : shmbell_arm(group);
	if (ret == -EBUSY)
		shmbell_hook_activate(a->loop, a->hook);
	else if (ret)
		report_loss(a);
}

int attachment_serve(void *context)
{
	struct attachment *a = context;

	/* First, so that whatever happens from now on brings another run. */
	shmbell_hook_deactivate(a->loop, a->hook);
	if (!load_acquire(&a->ready) || a->lost)
		return 0;
	a->serving = true;
	serve(a);
	a->serving = false;
	if (a->detached)
		free(a);
	return 1;
}
