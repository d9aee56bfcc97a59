// SPDX-License-Identifier: MIT
/*
 * Work queues. A publisher's jobs are a list of references in its ledger, the oldest first. Workers
 * walk it, and the first to change a job's state has it. A job whose worker has ended can be claimed
 * again just as it stands. So nobody needs the publisher, which may be stopped or gone.
 *
 * A worker goes on from the job that it passed last. If that has been freed, it goes back to the last
 * that was of another topic, and else to the start, as it also does after any rank's end.
 */
#include "buffer/inlet.h"

#include "buffer/outlet.h"
#include "buffer/parcel.h"

#define RESTARTS 64

bool jobs_have_room(struct loans *loans)
{
	const struct ref *job;

	if (loans->open_jobs < SHMBELL_MAX_JOBS)
		return true;
	loans->open_jobs = 0;
	list_for_each_entry(job, &loans->jobs, node)
		loans->open_jobs += (load_ordered(&job->shared->state) & REF_STATUS) == REF_OPEN;
	return loans->open_jobs < SHMBELL_MAX_JOBS;
}

/* The word that links to whatever follows @node. */
static uint64_t *link_behind(struct loans *loans, struct list *node)
{
	return node == &loans->jobs ? &loans->own->jobs :
				      &container_of(node, struct ref, node)->shared->next_job;
}

void job_add(struct loans *loans, const struct source *source, int policy)
{
	struct source retried = *source;
	const struct outlet *outlet;
	struct ref *job;

	retried.flags |= policy == SHMBELL_RETRY ? REF_RETRY : 0;
	job = ref_make_child(loans, &retried, REF_JOB);
	store_once(&job->shared->tag, source->tag);
	store_once(&job->shared->offset, source->offset);
	store_once(&job->shared->bytes, source->bytes);
	ref_set_state(job, ref_state(job->link, REF_OPEN, 0, 0));
	/* Pairs with first_job() and ref_read(). */
	store_release(link_behind(loans, loans->jobs.prev), job->link);
	ref_put_down(loans);
	list_add_tail(&job->node, &loans->jobs);
	loans->open_jobs++;
	store_once(&loans->own->dispatched, load_once(&loans->own->dispatched) + 1);
	activity_sent(loans->ep->activity, source->bytes);

	/* Pairs with announce(): a new worker sees the job, or we see the worker. */
	fetch_add(&loans->own->changes, 1);
	if (unlikely(source->attachment))
		offer_add(loans, job, source);
	if (subscribers_update(loans)) {
		for (int rank = 0; rank < loans->ranks; rank++)
			shm_notify(loans->shm, &loans->shm->links[rank]);
		return;
	}
	list_for_each_entry(outlet, &loans->subscribers, node)
		if (outlet->serves && topic_has(outlet->tag, outlet->mask, source->tag))
			shm_notify(loans->shm, &loans->shm->links[outlet->rank]);
}

void job_unlink(struct loans *loans, struct ref *job)
{
	const struct ref *next = list_next(job, &loans->jobs, node);

	/* Pairs with first_job() and ref_read(). */
	if (!list_empty(&job->node))
		store_release(link_behind(loans, job->node.prev), next ? next->link : 0);
}

static uint64_t first_job(struct loans *loans, struct inlet *inlet, int publisher)
{
	struct shm_ref job;

	if (inlet->passed && !ref_read(loans, inlet->passed, &job))
		return job.next_job;
	inlet->passed = 0;
	if (inlet->anchor && !ref_read(loans, inlet->anchor, &job))
		return job.next_job;
	inlet->anchor = 0;
	return load_acquire(&loans->pools[publisher].jobs);
}

static bool orphaned(const struct loans *loans, const struct shm_ref *job)
{
	return (job->state & REF_STATUS) == REF_HELD &&
	       !generation_lives(loans, state_rank(job->state), state_generation(job->state));
}

bool job_waits(const struct loans *loans, const struct shm_ref *job)
{
	return (job->state & REF_STATUS) == REF_OPEN ||
	       ((job->flags & REF_RETRY) && orphaned(loans, job));
}

static bool claimable(const struct loans *loans, const struct subscription *sub,
		      const struct shm_ref *job)
{
	if (sub->number == LOST_JOBS)
		return orphaned(loans, job) && !(job->flags & REF_RETRY) &&
		       job->from == loans->generation;
	return job_waits(loans, job);
}

/* The generation that had a lost job. The state has only its low bits. */
static shmbell_peer worker_of(const struct loans *loans, uint64_t state)
{
	int rank = state_rank(state) % loans->ranks;
	uint32_t latest = word_generation(present_holder(loans, rank));

	return peer_at(loans, rank,
		       generation_add(latest, -(int)((latest - state_generation(state)) &
						     REF_GENERATIONS)));
}

static int claim(struct loans *loans, struct subscription *sub, uint64_t link,
		 const struct shm_ref *job, struct shmbell_frame *frame)
{
	int publisher = link_rank(link);
	struct shm_pool *pool = &loans->pools[publisher];
	uint64_t state = job->state;
	uint32_t flags = job->flags;
	struct attachment *spare = NULL;
	struct shm_ref *ref = NULL;
	struct view *view;
	struct holding *hold;
	int ret = holds_prepare(loans) ?: ledger_line(loans, publisher, link_index(link), &ref);

	/* The copy may be from before its worker's end, and so miss what open_source() did. */
	if (!ret && !(load_once(&ref->flags) & FRAME_WRITABLE))
		flags &= ~(uint32_t)FRAME_WRITABLE;
	ret = ret ?: view_of_frame(loans, publisher, job->offset, job->bytes, flags, &view);
	if (unlikely(job->flags & FRAME_DESCRIPTORS) && !ret)
		ret = attachment_create(&spare);
	if (ret)
		return ret;
	/* Decides between workers, and pairs with account_ask(). */
	if (!compare_exchange(&ref->state, &state, state_held_by_us(loans, link))) {
		attachment_put(spare);
		return -EAGAIN;
	}
	hold = hold_add(loans, view, job->offset, job->bytes);
	hold->writable = flags & FRAME_WRITABLE;
	hold->shared = ref;
	hold->link = link;
	hold->root = job->root;
	frame->status.tag = job->tag;
	if (sub->number == LOST_JOBS) {
		frame->status.peer = worker_of(loans, state);
	} else {
		frame->status.peer = peer_at(loans, publisher, job->from);
		frame->flags = (state & REF_STATUS) == REF_HELD ? SHMBELL_FRAME_RETRIED : 0;
		sub->inlets[publisher].publisher = frame->status.peer;
	}
	if (unlikely(spare))
		offer_accept(loans, hold, job->tag, spare, frame);
	inlet_deliver(loans, sub, hold, frame);
	if ((state & REF_STATUS) == REF_OPEN)
		fetch_add(&pool->claimed, 1);
	if (load_ordered(&pool->asked))
		pool_answer(loans, publisher);
	return 0;
}

/* As with frames in a queue, a publisher's end comes before its successor's jobs. */
static int take(struct loans *loans, struct subscription *sub, uint64_t link,
		const struct shm_ref *job, struct shmbell_frame *frame)
{
	struct inlet *inlet = &sub->inlets[link_rank(link)];
	shmbell_peer publisher = peer_at(loans, link_rank(link), job->from);
	int ret = 0;

	if (publisher != inlet->publisher) {
		shm_refresh(loans->shm);
		ret = inlet_report_end(loans, inlet, publisher, frame);
	}
	ret = ret ?: claim(loans, sub, link, job, frame);
	if (ret == -EPROTO) {
		frame->status.peer = endpoint_rank(loans, link_rank(link));
		inlet->passed = link;
	}
	return ret;
}

int job_take(struct loans *loans, struct subscription *sub, int publisher,
	     struct shmbell_frame *frame)
{
	struct inlet *inlet = &sub->inlets[publisher];
	uint64_t link = first_job(loans, inlet, publisher);
	/* A longer list goes in circles, or is being added to, of which we will hear. */
	uint32_t steps = (uint32_t)min_u64(load_once(&loans->pools[publisher].refs), MAX_REFS);
	bool stays = false; /* we have passed over a job that is to be looked at again */
	bool rewound = false;

	for (int restarts = 0; link && link_rank(link) == publisher && steps; steps--) {
		struct shm_ref job;
		int ret = ref_read(loans, link, &job);
		bool ours = !ret && topic_has(sub->tag, sub->mask, job.tag);

		if (ours && claimable(loans, sub, &job)) {
			if (unlikely(job.flags & FRAME_DESCRIPTORS))
				ret = offer_find(loans, link, &job);
			if (unlikely(ret == -ENOENT)) {
				stays = true;
				link = job.next_job;
				continue;
			}
			/* Parcels come in order, so those of older jobs may have come since. */
			if (unlikely(stays) && !rewound && !ret &&
			    (job.flags & FRAME_DESCRIPTORS)) {
				rewound = true;
				link = first_job(loans, inlet, publisher);
				steps *= 2;
				continue;
			}
			ret = ret || !frame ? ret : take(loans, sub, link, &job, frame);
			if (ret != -EAGAIN)
				return ret;
		} else if (!ret) {
			inlet->passed = stays ? inlet->passed : link;
			inlet->anchor = ours || stays ? inlet->anchor : link;
			link = job.next_job;
		} else if (ret != -ESTALE) {
			return ret;
		} else if (++restarts > RESTARTS) {
			return -EAGAIN;
		} else {
			link = first_job(loans, inlet, publisher);
		}
	}
	return link && !steps ? -EAGAIN : -EINPROGRESS;
}
