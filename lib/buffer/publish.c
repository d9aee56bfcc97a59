// SPDX-License-Identifier: MIT
/* Publishing a borrowed buffer or a taken frame: to one rank, to all subscribers, or as a job. */
#include "buffer/inlet.h"

#include "base/error.h"
#include "buffer/outlet.h"
#include "buffer/patch.h"
#include "buffer/parcel.h"
#include "buffer/ship/ship.h"

struct publishing {
	struct holding *hold;
	struct shipping *ship;
	struct source source;
	shmbell_peer to;
	int policy;
	int awaited; /* the endpoint's rank for one in the way, or -1 */
	struct outlet *full; /* its queue */
	struct list
		posted; /* with descriptors: references that have a parcel, and are in no queue */
};

struct publish_waiter {
	struct waiter waiter;
	struct publishing *call;
};

/* After this nothing can fail, for up to @count frames and one that is retained. */
static ALWAYS_INLINE int open_source(struct loans *loans, struct publishing *call, uint32_t count)
{
	struct source *source = &call->source;
	const struct holding *hold = call->hold;
	int ret = refs_prepare(loans, count + 2);

	source->parent = hold->buffer;
	source->offset = view_offset(hold->view, hold->data);
	source->flags = call->to == SHMBELL_ALL_RANKS ? FRAME_FOR_ALL : 0;
	if (unlikely(!loans->pools)) {
		struct shm_buffer *place = device_place(loans->shm, hold->buffer->number);

		source->offset -= (uint64_t)loans->rank * loans->shm->layout.arena_stride;
		source->flags |= hold->buffer->number;
		/* The release of each stamp covers them. */
		store_once(&place->offset, source->offset);
		store_once(&place->bytes, hold->bytes);
		return ret;
	}
	if (hold->writable && !source->flags && call->policy != SHMBELL_RETRY)
		source->flags = FRAME_WRITABLE;
	/* If we are killed from here on, the job is reported though others may have it. See claim(). */
	if (unlikely(!hold->buffer && hold->job))
		fetch_and(&hold->shared->flags, ~(uint32_t)FRAME_WRITABLE);
	source->flags |= view_order(hold->view);
	source->flags |= source->attachment ? FRAME_DESCRIPTORS : 0;
	return ret || likely(hold->buffer) ?
		       ret :
		       account_find_parent(loans, hold->root, &source->parent);
}

/* -EINPROGRESS if a frame for @outlet must wait. One that drops makes room only when the frame comes. */
static ALWAYS_INLINE int check_outlet(struct loans *loans, struct publishing *call,
				      struct outlet *outlet)
{
	if (unlikely(!outlet->shared))
		return outlet_open(loans, outlet);
	if (likely(!outlet_full(loans, outlet)) || outlet_drops(outlet) ||
	    outlet_make_room(loans, outlet) || outlet->broken)
		return 0;
	call->awaited = endpoint_rank(loans, outlet->rank);
	call->full = outlet;
	return -EINPROGRESS;
}

/* Whether it got the frame. */
static ALWAYS_INLINE bool push(struct loans *loans, struct publishing *call, struct outlet *outlet)
{
	if (unlikely(call->source.attachment))
		return parcel_push(loans, outlet, &call->source, &call->posted);
	if (unlikely(outlet->broken ||
		     (outlet_full(loans, outlet) && !outlet_make_room(loans, outlet))))
		return false;
	outlet_push(loans, outlet, &call->source);
	return true;
}

static bool holds_up(const struct outlet *outlet)
{
	return !outlet->broken && !outlet_drops(outlet);
}

/* A team's member is on this machine, so a call that comes here is the joined group's. */
static NOINLINE int publish_elsewhere(struct loans *loans, struct publishing *call)
{
	int ret = consign_check(loans->ship, call->to, &call->awaited);

	ret = ret < 0 ? ret : open_source(loans, call, 1);
	return ret ?: consign_load(loans->ship, call->to, call->hold, &call->source) ?: 1;
}

static int publish_to_one(struct loans *loans, struct publishing *call)
{
	int rank = peer_rank(call->to), ret;
	struct outlet *outlet;

	/* A rank that was never held has no generation to name until it joins. */
	call->awaited = rank;
	if (unlikely(!endpoint_holder(loans->ep, rank) && !peer_exact(call->to)))
		return -EINPROGRESS;
	ret = match_address(&loans->ep->msg->match, &call->to);
	if (unlikely(ret))
		return ret;
	rank = rank_here(loans, rank);
	if (unlikely(rank < 0))
		return publish_elsewhere(loans, call);
	/* The region and the roster tell of a change at different times. */
	if (unlikely(known_holder(loans, rank) != endpoint_holder(loans->ep, call->awaited)))
		return -EINPROGRESS;
	outlet = outlet_of(loans, rank, 0);
	if (unlikely(!outlet))
		ret = outlet_get(loans, rank, 0, &outlet);
	ret = ret ?: check_outlet(loans, call, outlet);
	ret = ret ?: open_source(loans, call, 1);
	if (unlikely(call->source.attachment) && !ret && holds_up(outlet))
		ret = parcel_post(loans, outlet, &call->source, &call->posted);
	return ret ?: push(loans, call, outlet) ? 1 : -EPROTO;
}

static ALWAYS_INLINE bool wants(const struct outlet *outlet, uint64_t tag)
{
	return !outlet->serves && topic_has(outlet->tag, outlet->mask, tag);
}

/* None is posted until all have room, or a caller who keeps trying would fill up the others. */
static NOINLINE int post_to_all(struct loans *loans, struct publishing *call)
{
	struct outlet *outlet;

	for (int really = 0; really < 2; really++) {
		list_for_each_entry(outlet, &loans->subscribers, node) {
			int ret;

			if (!wants(outlet, call->source.tag) || !holds_up(outlet))
				continue;
			ret = really ? parcel_post(loans, outlet, &call->source, &call->posted) :
				       parcel_room(loans, outlet, &call->posted);
			if (ret) {
				call->awaited = endpoint_rank(loans, outlet->rank);
				return ret;
			}
		}
	}
	return 0;
}

static int publish_to_all(struct loans *loans, struct publishing *call)
{
	bool retains = !list_empty(&loans->topics);
	struct outlet *outlet;
	int count = 0, elsewhere = 0, ret = 0;

	if (unlikely(ship_concerned(call->ship)))
		elsewhere = consign_check(call->ship, call->to, &call->awaited);
	if (unlikely(elsewhere < 0))
		return elsewhere;
	list_for_each_entry(outlet, &loans->subscribers, node) {
		if (!wants(outlet, call->source.tag))
			continue;
		ret = check_outlet(loans, call, outlet);
		if (unlikely(ret))
			return ret;
		count++;
	}
	if (unlikely(retains))
		ret = retain_prepare(loans, call->source.tag);
	ret = ret ?: open_source(loans, call, (uint32_t)(count + elsewhere));
	if (unlikely(elsewhere) && !ret)
		ret = consign_load(call->ship, call->to, call->hold, &call->source);
	if (unlikely(call->source.attachment) && !ret)
		ret = post_to_all(loans, call);
	if (unlikely(ret))
		return ret;
	count = elsewhere;
	list_for_each_entry(outlet, &loans->subscribers, node)
		count += wants(outlet, call->source.tag) && push(loans, call, outlet);
	if (unlikely(retains))
		retain_keep(loans, &call->source);
	return count;
}

static int publish_job(struct loans *loans, struct publishing *call)
{
	int ret = jobs_have_room(loans) ? 0 : -EINPROGRESS;

	if (!ret && call->policy == SHMBELL_REPORT)
		ret = subscription_create(loans, LOST_JOBS);
	if (unlikely(call->source.attachment) && !ret)
		ret = offer_prepare(loans);
	ret = ret ?: open_source(loans, call, 1);
	if (!ret)
		job_add(loans, &call->source, call->policy);
	return ret;
}

/* Gives the call's result, or -EINPROGRESS. */
static ALWAYS_INLINE int try_publish(struct loans *loans, struct publishing *call)
{
	int ret = subscribers_update(loans);

	call->full = NULL;
	if (unlikely(ret))
		return ret;
	if (call->policy)
		return publish_job(loans, call);
	return call->to == SHMBELL_ALL_RANKS ? publish_to_all(loans, call) :
					       publish_to_one(loans, call);
}

static int check_publish(struct endpoint *ep, struct waiter *waiter)
{
	struct publishing *call = container_of(waiter, struct publish_waiter, waiter)->call;
	int ret;

	do
		ret = try_publish(ep->loans, call);
	while (ret == -EINPROGRESS &&
	       (call->policy ? account_ask(ep->loans) :
			       call->full && outlet_ask(ep->loans, call->full)));
	activity_about(&waiter->subject, ACTIVITY_PUBLISH, call->awaited, 0);
	return ret;
}

static NOINLINE int await_publish(struct loans *loans, struct publishing *call, int64_t timeout_ns)
{
	struct publish_waiter wait = { { .check = check_publish, .due = true }, call };
	int ret;

	/* So that no other thread publishes or releases it while we wait. */
	call->hold->busy = true;
	ret = endpoint_wait(loans->ep, &wait.waiter, timeout_ns);
	call->hold->busy = false;
	return ret;
}

static const char *name_of(const struct publishing *call)
{
	return call->policy ? "dispatch" : "publish";
}

static NOINLINE int set_error(struct endpoint *ep, const struct publishing *call, int error,
			      int64_t timeout_ns)
{
	const char *name = name_of(call);

	if (wait_ended(error))
		return endpoint_wait_failed(ep, name, error, timeout_ns,
					    call->awaited < 0 ? "a worker" :
								endpoint_label(ep, call->awaited));
	if (call->to >= 0 && (is_end(error) || error == -EINVAL || error == -EPROTO))
		return msg_peer_failed(ep, name, error, call->to);
	error_prefix("%s on %s: ", name, ep->address);
	return error;
}

int loan_publish(struct loans *loans, struct shipping *ship, shmbell_peer to, int policy,
		 uint64_t tag, void *data, size_t bytes, int64_t timeout_ns)
{
	struct publishing call = {
		.hold = hold_find(loans, data),
		.ship = ship,
		.source = { .bytes = bytes, .tag = tag },
		.to = to,
		.policy = policy,
		.awaited = -1,
	};
	struct endpoint *ep = loans->ep;
	int ret;

	if (unlikely(!call.hold || !(call.hold->buffer || loans->pools)))
		return fail(EINVAL, "%s on %s: %p is not borrowed%s", name_of(&call), ep->address,
			    data, loans->pools ? " or taken" : "");
	if (unlikely(bytes > call.hold->bytes))
		return fail(EINVAL, "%s on %s: %zu bytes are more than the buffer's %zu",
			    name_of(&call), ep->address, bytes, (size_t)call.hold->bytes);
	if (range_patched(loans, data, call.hold->bytes))
		return patch_publish(loans, ship, to, policy, tag, call.hold, bytes, timeout_ns);
	if (unlikely(!loans->publishes))
		loans_begin_publishing(loans);
	if (unlikely(call.hold->attachment) && call.hold->attachment->count) {
		call.source.attachment = call.hold->attachment;
		list_init(&call.posted);
	}
	shm_refresh(loans->shm);
	ret = try_publish(loans, &call);
	if (unlikely(ret == -EINPROGRESS))
		ret = await_publish(loans, &call, timeout_ns);
	if (unlikely(call.source.attachment))
		parcels_abandon(loans, &call.posted);
	if (unlikely(ret < 0))
		return set_error(ep, &call, ret, timeout_ns);
	/* Another thread, or an event loop, may be waiting for the room. */
	if (unlikely(!ret && !policy) || unlikely(loans->ep->sleepers && loans->awaited))
		endpoint_event(ep);
	if (unlikely(!call.hold->buffer) && call.source.parent)
		source_close(loans, &call.source);
	hold_end(loans, call.hold);
	if (ship)
		ship_flush(ship);
	return ret;
}
