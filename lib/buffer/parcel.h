/* SPDX-License-Identifier: MIT */
/*
 * Descriptors that travel with frames. They go as a parcel (transport/shm/parcel.h) whose key is the
 * link of the frame's reference. Only its receiver can close a parcel. So whoever ends that reference
 * in its place leaves it a note, and it then closes those that can no longer become its own.
 */
#ifndef BUFFER_PARCEL_H
#define BUFFER_PARCEL_H

#include "buffer/ledger.h"

/* Our own copies, which forked children close. It does not change once it is filled. */
struct attachment {
	uint32_t users;
	unsigned int count; /* 0 only in a holding's */
	int fds[SHMBELL_MAX_FDS];
};

static inline uint64_t parcel_key(uint64_t link)
{
	return link & ~PARCEL_OF_MESSAGE;
}

/* attachment.c. Creating sets the error text. Putting takes NULL too. */
int attachment_create(struct attachment **attachment);
struct attachment *attachment_get(struct attachment *attachment);
void attachment_put(struct attachment *attachment);
/* Fill it from a parcel that has been found. */
void attachment_claim(struct loans *loans, struct attachment *attachment, uint64_t link);

/* parcel.c, for a publisher. Have @rank look over the parcels that it has from @publisher. */
void parcels_note(struct loans *loans, int rank, int publisher);
/* A frame of ours, which had a parcel, is out of @outlet and was perhaps not taken. */
void parcel_withdrawn(struct loans *loans, struct outlet *outlet);
/*
 * Post the parcel for an outlet that must not miss the frame, unless @posted has one, and add its
 * reference there. Needs a free one. -EINPROGRESS: there is no room. Others set the error text.
 */
int parcel_post(struct loans *loans, struct outlet *outlet, const struct source *source,
		struct list *posted);
/* The same result for want of room alone, and nothing is posted. */
int parcel_room(struct loans *loans, const struct outlet *outlet, struct list *posted);
/* Queue the frame, or else count it as missed. Needs a free reference. False if @outlet is broken. */
bool parcel_push(struct loans *loans, struct outlet *outlet, const struct source *source,
		 struct list *posted);
void parcel_miss(struct loans *loans, struct outlet *outlet, const struct source *source);
/* How many parcels @outlet may have under way. */
uint32_t parcels_most(const struct outlet *outlet);
/* Give up those that were not queued. */
void parcels_abandon(struct loans *loans, struct list *posted);

/* For a taker. 0 if the parcel for @link is here, or -ENOENT. Others set the error text. */
int parcel_find(struct loans *loans, uint64_t link);
/* Our own rank is to look over @publisher's parcels, if it ever had any. */
void parcels_doubt(struct loans *loans, int publisher);
void parcels_read_notes(struct loans *loans);
void parcels_unsubscribed(struct loans *loans, const struct subscription *sub);
/* @hold, which has an attachment, is ending. */
void parcel_release(struct loans *loans, struct holding *hold);
void parcels_destroy(struct loans *loans);

static ALWAYS_INLINE void parcels_look(struct loans *loans)
{
	if (unlikely(load_once(loans->notes)))
		parcels_read_notes(loans);
}

/* offer.c, for a publisher. Preparing sets the error text, and must come before adding. */
int offer_prepare(struct loans *loans);
void offer_add(struct loans *loans, const struct ref *job, const struct source *source);
void offers_advance(struct loans *loans);
/* @rank has begun to serve a topic, and may have closed what it was offered before. */
void offers_renew(struct loans *loans, int rank);
void offers_end(struct loans *loans);

/* For a worker. 0 if it may claim @job, -ENOENT if it must pass it over for now. As parcel_find(). */
int offer_find(struct loans *loans, uint64_t link, const struct shm_ref *job);
/* It has claimed a job that it found. This uses up @spare. */
void offer_accept(struct loans *loans, struct holding *hold, uint64_t tag, struct attachment *spare,
		  struct shmbell_frame *frame);

#endif
