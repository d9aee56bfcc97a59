// SPDX-License-Identifier: MIT
/* The frames that a publisher keeps for later subscriptions. Each is a reference that it holds itself. */
#include "buffer/outlet.h"

#include <stdlib.h>

#include "base/error.h"
#include "buffer/parcel.h"
#include "progress/progress.h"

struct topic {
	struct list node;
	uint64_t tag, mask;
	uint32_t most, count;
	struct retained *spare;
};

struct retained {
	struct list node; /* among those of all topics, the oldest first */
	struct topic *topic;
	struct ref *ref;
	struct source source;
};

static struct topic *topic_of(const struct loans *loans, uint64_t tag)
{
	struct topic *topic;

	list_for_each_entry(topic, &loans->topics, node)
		if (topic_has(topic->tag, topic->mask, tag))
			break;
	return topic;
}

static void count(struct loans *loans, struct topic *topic, int change)
{
	topic->count += (uint32_t)change;
	store_once(&loans->own->retained, load_once(&loans->own->retained) + (uint32_t)change);
}

static void let_go(struct loans *loans, struct retained *frame)
{
	struct ref *ref = frame->ref;

	ref->retained = NULL;
	ref_release(loans, ref->shared, ref->link, frame->source.parent->root);
	count(loans, frame->topic, -1);
	attachment_put(frame->source.attachment);
	list_del(&frame->node);
	free(frame);
}

void retain_let_go(struct loans *loans, const struct ref *child)
{
	let_go(loans, child->retained);
}

static void cut(struct loans *loans, const struct topic *topic)
{
	struct retained *frame, *next;

	list_for_each_entry_safe(frame, next, &loans->retained, node) {
		if (topic->count <= topic->most)
			break;
		if (frame->topic == topic)
			let_go(loans, frame);
	}
}

int retain_prepare(struct loans *loans, uint64_t tag)
{
	struct topic *topic = topic_of(loans, tag);

	if (topic && !topic->spare)
		topic->spare = malloc(sizeof(*topic->spare));
	return !topic || topic->spare ? 0 : fail(ENOMEM, "out of memory");
}

void retain_keep(struct loans *loans, const struct source *source)
{
	struct topic *topic = topic_of(loans, source->tag);
	struct retained *frame = topic ? topic->spare : NULL;

	if (!frame)
		return;
	topic->spare = NULL;
	*frame = (struct retained){ .topic = topic,
				    .ref = ref_make_child(loans, source, REF_FRAME),
				    .source = *source };
	frame->ref->retained = frame;
	attachment_get(source->attachment);
	ref_set_state(frame->ref, state_held_by_us(loans, frame->ref->link));
	ref_put_down(loans);
	list_add_tail(&frame->node, &loans->retained);
	count(loans, topic, 1);
	cut(loans, topic);
}

/* A replay cannot wait, so of the @left frames with descriptors, those before the last few are missed. */
static void replay_parcel(struct loans *loans, struct outlet *outlet, const struct source *source,
			  uint32_t left)
{
	struct list posted;

	list_init(&posted);
	if (left > parcels_most(outlet))
		parcel_miss(loans, outlet, source);
	else
		parcel_push(loans, outlet, source, &posted);
	parcels_abandon(loans, &posted);
}

/* Without memory for its queue, the subscription gets none, and the next publish says why. */
void retain_replay(struct loans *loans, struct outlet *outlet)
{
	const struct retained *frame;
	uint32_t left = 0, parcels = 0;

	list_for_each_entry(frame, &loans->retained, node) {
		if (!topic_has(outlet->tag, outlet->mask, frame->source.tag))
			continue;
		left++;
		parcels += !!frame->source.attachment;
	}
	if (!left || (!outlet->shared && outlet_open(loans, outlet)))
		return;
	list_for_each_entry(frame, &loans->retained, node) {
		if (!topic_has(outlet->tag, outlet->mask, frame->source.tag))
			continue;
		parcels -= !!frame->source.attachment;
		if (left-- > subscription_depth(loans, outlet->subscription))
			continue;
		if (refs_prepare(loans, 1) || !outlet_make_room(loans, outlet))
			break;
		account_prune(loans, frame->source.parent);
		if (frame->source.attachment)
			replay_parcel(loans, outlet, &frame->source, parcels + 1);
		else
			outlet_push(loans, outlet, &frame->source);
		source_close(loans, &frame->source);
	}
}

static void remove_topic(struct loans *loans, struct topic *topic)
{
	topic->most = 0;
	cut(loans, topic);
	list_del(&topic->node);
	free(topic->spare);
	free(topic);
	if (list_empty(&loans->topics))
		subscribers_watch(loans, false);
}

int loan_retain(struct loans *loans, uint64_t tag, uint64_t mask, uint32_t most)
{
	struct topic *topic;
	int ret;

	list_for_each_entry(topic, &loans->topics, node)
		if (topic->mask == mask && topic_has(topic->tag, mask, tag))
			break;
	if (!most) {
		if (topic)
			remove_topic(loans, topic);
		return 0;
	}
	if (!topic) {
		ret = background_prepare(loans->ep->progress);
		topic = ret ? NULL : malloc(sizeof(*topic));
		if (!topic)
			return ret   ?:
				       fail(ENOMEM, "retain on %s: out of memory",
					    loans->ep->address);
		*topic = (struct topic){ .tag = tag, .mask = mask };
		if (list_empty(&loans->topics))
			subscribers_watch(loans, true);
		list_add_tail(&topic->node, &loans->topics);
	}
	topic->most = most;
	cut(loans, topic);
	return 0;
}

void retain_end(struct loans *loans)
{
	struct topic *topic, *next;

	list_for_each_entry_safe(topic, next, &loans->topics, node)
		remove_topic(loans, topic);
}
