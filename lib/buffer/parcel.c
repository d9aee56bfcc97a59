// SPDX-License-Identifier: MIT
/*
 * The parcels of frames in queues, and closing those that nobody will claim.
 *
 * A publisher holds a frame's reference itself while it posts the parcel, and queues it only once all
 * who must have a parcel do. So a publish that fails has given nobody the frame.
 */
#include "buffer/parcel.h"

#include "base/error.h"
#include "buffer/inlet.h"
#include "buffer/outlet.h"

/* A stopped viewer keeps these open, and they count against what its user may have under way. */
#define VIEWER_PARCELS 4

static uint64_t note_bit(int publisher)
{
	return 1ULL << publisher % 64;
}

static void add_note(uint64_t *notes, int publisher)
{
	/* Pairs with parcels_read_notes(): the change of the reference is visible. */
	fetch_or(notes, note_bit(publisher));
}

void parcels_note(struct loans *loans, int rank, int publisher)
{
	add_note(&loans->pools[rank].notes, publisher);
	shm_post_news(loans->shm, &loans->shm->links[rank]);
}

/* Its rank has begun to close them if our note is gone. */
static uint32_t unswept(const struct loans *loans, struct outlet *outlet)
{
	if (!(load_once(&loans->pools[outlet->rank].notes) & note_bit(loans->rank)))
		outlet->unswept = 0;
	return outlet->unswept;
}

void parcel_withdrawn(struct loans *loans, struct outlet *outlet)
{
	outlet->unswept = unswept(loans, outlet) + 1;
	parcels_note(loans, outlet->rank, loans->rank);
}

uint32_t parcels_most(const struct outlet *outlet)
{
	return outlet_drops(outlet) ? VIEWER_PARCELS : SHMBELL_MAX_FD_MESSAGES;
}

static bool viewer_is_behind(const struct loans *loans, struct outlet *outlet)
{
	uint32_t count = unswept(loans, outlet);

	outlet_read_head(outlet);
	for (uint32_t position = outlet->head; position != outlet->tail; position++)
		count += outlet->sent[position & loans->frame_mask].parcel;
	return count >= VIEWER_PARCELS;
}

static struct ref *posted_for(struct list *posted, const struct outlet *outlet)
{
	struct ref *ref;

	list_for_each_entry(ref, posted, node)
		if (ref->outlet == outlet && ref->holder == outlet->holder)
			break;
	return ref;
}

/* Fails as shm_parcel_post() does. */
static int post(struct loans *loans, struct outlet *outlet, const struct source *source,
		struct ref **result)
{
	struct ref *ref = ref_make_child(loans, source, REF_FRAME);
	int ret;

	ref_set_state(ref, state_held_by_us(loans, ref->link));
	ref_put_down(loans);
	ret = shm_parcel_post(loans->shm, outlet->rank, parcel_key(ref->link),
			      source->attachment->fds, source->attachment->count);
	if (ret) {
		ref_release(loans, ref->shared, ref->link, source->parent->root);
		/* Or each new try would take one more. */
		account_prune(loans, source->parent);
		return ret;
	}
	ref->outlet = outlet;
	ref->holder = outlet->holder;
	ref->withdrawn = true;
	*result = ref;
	return 0;
}

int parcel_room(struct loans *loans, const struct outlet *outlet, struct list *posted)
{
	return posted_for(posted, outlet) || !shm_parcel_room(loans->shm, outlet->rank) ?
		       0 :
		       -EINPROGRESS;
}

int parcel_post(struct loans *loans, struct outlet *outlet, const struct source *source,
		struct list *posted)
{
	struct ref *ref;
	int ret;

	if (posted_for(posted, outlet))
		return 0;
	ret = post(loans, outlet, source, &ref);
	if (!ret)
		list_add_tail(&ref->node, posted);
	if (!ret || ret == -EAGAIN)
		return ret ? -EINPROGRESS : 0;
	return fail(-ret, "the descriptors cannot be sent to rank %d: %s", outlet->rank,
		    text_errno(-ret).s);
}

void parcel_miss(struct loans *loans, struct outlet *outlet, const struct source *source)
{
	/* The next frame's numbers show the gap. */
	if (source->flags & FRAME_FOR_ALL)
		outlet->for_all++;
	else
		outlet->for_one++;
	fetch_add(&loans->pools[outlet->rank].subscription[outlet->number].dropped, 1);
}

bool parcel_push(struct loans *loans, struct outlet *outlet, const struct source *source,
		 struct list *posted)
{
	struct ref *ref = posted_for(posted, outlet);

	if (outlet->broken)
		return false;
	if (!ref) {
		if ((outlet_drops(outlet) && viewer_is_behind(loans, outlet)) ||
		    post(loans, outlet, source, &ref)) {
			parcel_miss(loans, outlet, source);
			return true;
		}
		list_add_tail(&ref->node, posted);
	}
	if (outlet_full(loans, outlet) && !outlet_make_room(loans, outlet))
		return false;
	list_del(&ref->node);
	outlet_push_held(loans, outlet, source, ref);
	return true;
}

void parcels_abandon(struct loans *loans, struct list *posted)
{
	struct ref *ref, *next;

	list_for_each_entry_safe(ref, next, posted, node) {
		list_del(&ref->node);
		ref_release(loans, ref->shared, ref->link, load_once(&ref->shared->root));
		parcels_note(loans, ref->outlet->rank, loans->rank);
	}
}

int parcel_find(struct loans *loans, uint64_t link)
{
	int ret = -ENOENT;

	if (loans->ep->features & SHMBELL_FEATURE_DESCRIPTORS)
		ret = shm_parcel_find(loans->shm, link_rank(link), parcel_key(link));
	if (ret >= 0 || ret == -ENOENT)
		return ret < 0 ? ret : 0;
	return fail(-ret, "there is no room for a frame's descriptors: %s", text_errno(-ret).s);
}

struct sweeping {
	struct loans *loans;
	int publisher;
	bool unsure; /* a reference could not be read */
};

/* Whether the frame at @place is for a subscription that is over, and so will be skipped. */
static bool is_stale(const struct loans *loans, int publisher, uint64_t place)
{
	const struct subscription *sub =
		place >> 32 < MAX_SUBSCRIPTIONS ? loans->subscriptions[place >> 32] : NULL;
	const struct shm_frame *frame = NULL;

	if (sub && sub->inlets[publisher].shared)
		frame = frame_at(loans, &sub->inlets[publisher], (uint32_t)place);
	return frame && (load_once(&frame->buffer) & FRAME_FOR_ALL) &&
	       load_once(&frame->subscription) != sub->word;
}

static bool may_be_ours(void *context, uint64_t key, uint32_t generation)
{
	struct sweeping *sweeping = context;
	struct loans *loans = sweeping->loans;
	int publisher = sweeping->publisher, ret;
	struct shm_ref ref;

	if (link_rank(key) != publisher)
		return false;
	/* The key lacks that bit of the link. */
	ret = ref_read(loans, key, &ref);
	if (ret == -ESTALE)
		ret = ref_read(loans, key | PARCEL_OF_MESSAGE, &ref);
	if (ret) {
		sweeping->unsure |= ret != -ESTALE;
		return ret != -ESTALE;
	}
	if (ref_kind(&ref) == REF_JOB)
		return job_waits(loans, &ref) && rank_serves(loans, loans->rank, ref.tag);
	if (ref.state == ref_state(ref.state, REF_HELD, publisher, generation))
		return generation_lives(loans, publisher, generation);
	return ref.state == ref_state(ref.state, REF_QUEUED, loans->rank, loans->generation) &&
	       !is_stale(loans, publisher, ref.place);
}

/* A sender writes this before its first post. */
static bool has_posted(const struct loans *loans, int publisher)
{
	return (loans->ep->features & SHMBELL_FEATURE_DESCRIPTORS) &&
	       load_once(&loans->shm->links[publisher].theirs->parcels_posted) >> 32 ==
		       holder_word(loans->generation, SHMBELL_HOLDER_HELD);
}

void parcels_doubt(struct loans *loans, int publisher)
{
	if (has_posted(loans, publisher) && load_once(&loans->pools[publisher].publisher))
		add_note(loans->notes, publisher);
}

static void read_note(struct loans *loans, int publisher)
{
	struct sweeping sweeping = { loans, publisher, false };

	if (has_posted(loans, publisher) &&
	    (shm_parcel_sweep(loans->shm, publisher, may_be_ours, &sweeping) || sweeping.unsure))
		parcels_doubt(loans, publisher);
	if (!rankset_has(&loans->deferred, publisher))
		return;
	rankset_remove(&loans->deferred, publisher);
	for_each_number(number, loans->subscribed)
		rankset_add(&loans->subscriptions[number]->ready, publisher);
	endpoint_event(loans->ep);
}

void parcels_read_notes(struct loans *loans)
{
	/* Pairs with parcels_note(). */
	uint64_t notes = fetch_set(loans->notes, 0);

	for (int publisher = 0; publisher < loans->ranks; publisher++)
		if (notes & note_bit(publisher))
			read_note(loans, publisher);
	if (notes & note_bit(loans->rank)) {
		loans->offers_due = true;
		offers_advance(loans);
	}
}

void parcels_unsubscribed(struct loans *loans, const struct subscription *sub)
{
	for (int publisher = 0; publisher < loans->ranks; publisher++) {
		if (!has_posted(loans, publisher))
			continue;
		parcels_doubt(loans, publisher);
		/* Other workers may have left jobs to us: see offer_find(). */
		for (int rank = 0; sub->serves && rank < loans->ranks; rank++)
			if (load_once(&loans->pools[rank].subscribed) > 1)
				parcels_note(loans, rank, publisher);
	}
	parcels_look(loans);
}

void parcel_release(struct loans *loans, struct holding *hold)
{
	attachment_put(hold->attachment);
	hold->attachment = NULL;
	/* A job's publisher may have kept copies. */
	if (!hold->buffer && hold->job)
		parcels_note(loans, link_rank(hold->link), link_rank(hold->link));
}

void parcels_destroy(struct loans *loans)
{
	offers_end(loans);
	for (uint32_t index = 0; index < loans->hold_count; index++)
		attachment_put(hold_at(loans, index)->attachment);
}
