// SPDX-License-Identifier: MIT
/* No frame is repeated, reordered, given to another topic, or lost without being counted. */
#include "worker.h"

#include <inttypes.h>

#define NUMBER(count) ((count) % (1 << NUMBER_BITS))
#define SHORT(generation) ((generation)&0x7f)

/* Retained frames come again, so what an earlier subscription got does not count. */
void subscribe(struct worker *w)
{
	SUCCEEDS(shmbell_unsubscribe(w->g), -EALREADY);
	OK(shmbell_subscribe(w->g, 1 + below(w, 8), w->drops ? SHMBELL_DROP_OLDEST : 0));
	for (int rank = 0; rank < w->ranks; rank++)
		for (int life = 0; life < LIVES; life++)
			w->with[rank].account[life].for_all.begun = false;
}

void choose_topic(struct worker *w)
{
	union frame_label topic = { .topic = below(w, TOPICS) }, mask = { .topic = TOPICS - 1 };

	if (w->topic.subscription)
		OK(shmbell_leave_topic(w->g, w->topic.subscription));
	w->topic.topic = topic.topic;
	w->topic.drops = below(w, 2);
	w->topic.subscription = shmbell_subscribe_topic(w->g, topic.tag, mask.tag, 1 + below(w, 8),
							w->topic.drops ? SHMBELL_DROP_OLDEST : 0);
	CHECK_GE(w->topic.subscription, 1);
	for (int rank = 0; rank < w->ranks; rank++)
		for (int life = 0; life < LIVES; life++)
			w->with[rank].account[life].of_topic.begun = false;
}

void retain(struct worker *w)
{
	OK(shmbell_retain(w->g, RETAINED.tag, RETAINED.tag, below(w, 5)));
}

bool publish(struct worker *w, void *data, size_t bytes, uint32_t content)
{
	shmbell_peer to = below(w, 2) ? SHMBELL_ALL_RANKS : some_peer(w);
	union frame_label label = { .for_all = to == SHMBELL_ALL_RANKS,
				    .order = w->frame_order + 1,
				    .from = SHORT(w->generation),
				    .content = content };
	int count;

	if (label.for_all) {
		label.topic = below(w, TOPICS);
		label.number = NUMBER(w->published[label.topic]);
	} else if (to >= 0) {
		label.number = NUMBER(w->life->to[(uint32_t)to].sent[FRAMES]);
		label.to = SHORT(generation_of(to));
	} else {
		return false;
	}
	count = shmbell_publish(w->g, to, label.tag, data, bytes, some_timeout(w));
	if (!SUCCEEDS(count < 0 ? count : 0, 0))
		return false;
	w->frame_order++;
	if (label.for_all)
		w->published[label.topic]++;
	else
		w->life->to[(uint32_t)to].sent[FRAMES]++;
	return true;
}

static void follow(struct latest *latest, union frame_label label)
{
	if (latest->begun)
		CHECK_GE((int16_t)(label.order - latest->label.order), 1);
	*latest = (struct latest){ true, label };
}

static uint32_t predecessors(shmbell_peer peer)
{
	return (generation_of(peer) - ledger->first[(uint32_t)peer]) % LIVES;
}

/* A borrow may take any retained frame back, so those have gaps that are no drops. */
static void check_topic(struct worker *w, struct latest *latest, const struct shmbell_frame *frame)
{
	union frame_label label = { .tag = frame->status.tag };

	CHECK_EQ(frame->subscription, w->topic.subscription);
	CHECK(label.for_all && label.topic == w->topic.topic);
	/* Each predecessor may have been killed in a publish, whose frame then counts as dropped. */
	if (!w->topic.drops &&
	    frame->missed > (latest->begun ? 0 : predecessors(frame->status.peer)))
		FAIL("%" PRIu64
		     " frames of generation %u of rank %d were dropped before number %d, though our queue holds it up",
		     frame->missed, generation_of(frame->status.peer), frame->status.rank,
		     label.number);
	if (latest->begun && !(label.tag & RETAINED.tag))
		CHECK_EQ(label.number, NUMBER(latest->label.number + 1 + frame->missed));
	follow(latest, label);
}

void check_frame(struct worker *w, const struct shmbell_frame *frame)
{
	struct account *account = account_of(w, frame->status.peer);
	union frame_label label = { .tag = frame->status.tag };

	CHECK_EQ(label.from, SHORT(generation_of(frame->status.peer)));
	CHECK(!label.for_all || !(frame->flags & SHMBELL_FRAME_WRITABLE));
	totals->frames++;
	if (frame->subscription) {
		check_topic(w, &account->of_topic, frame);
		return;
	}
	if (!(label.tag & RETAINED.tag))
		follow(&account->unretained, label);
	if (label.for_all) {
		follow(&account->for_all, label);
		return;
	}
	CHECK_EQ(label.to, SHORT(w->generation));
	if (!w->drops)
		CHECK_EQ(label.number, NUMBER(account->got[FRAMES]++));
}

/* A frame outlives its publisher, so those of every generation are due. */
void audit_frames(struct worker *w)
{
	for (int rank = 0; rank < w->ranks && !w->drops; rank++) {
		for (uint32_t generation = 0; generation < LIVES; generation++) {
			shmbell_peer peer = peer_of(rank, generation);

			CHECK_GE(account_of(w, peer)->got[FRAMES], sent_to_us(w, peer, FRAMES));
			CHECK_LE(account_of(w, peer)->got[FRAMES], sent_to_us(w, peer, FRAMES) + 1);
		}
	}
}
