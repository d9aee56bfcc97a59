// SPDX-License-Identifier: MIT
/*
 * A region gives each sender's parcels in order. They stay there, taking none of our descriptors,
 * until one is wanted. Those that come out ahead of it are held here.
 *
 * The sender counts what it posts, the receiver what it has settled, and the difference is bounded.
 * The sender's successor goes on with its count. For the receiver's successor, both start anew.
 */
#include "transport/shm/shm.h"

#include <stdlib.h>
#include <unistd.h>

/* No sender that keeps to the bound comes near this. */
#define HELD_MOST (4 * SHMBELL_MAX_FD_MESSAGES)

_Static_assert(SHMBELL_MAX_FDS == PARCEL_FDS, "a message's descriptors are one parcel");

struct held_parcel {
	struct held_parcel *next;
	struct parcel parcel;
};

/* The holder word of the generation that holds @rank, or did last. */
static uint32_t receiver_word(const struct shm *shm, int rank)
{
	return holder_word(word_generation(endpoint_holder(shm->transport.ep, rank)),
			   SHMBELL_HOLDER_HELD);
}

static uint32_t load_count(const uint64_t *word, uint32_t receiver)
{
	uint64_t value = load_once(word);

	return value >> 32 == receiver ? (uint32_t)value : 0;
}

static void store_count(uint64_t *word, uint32_t receiver, uint32_t count)
{
	store_once(word, (uint64_t)receiver << 32 | count);
}

/* Also gives what we have @posted. A predecessor may have been killed before it counted its last. */
static bool has_room(const struct shm *shm, const struct link *link, uint32_t *posted)
{
	uint32_t receiver = receiver_word(shm, link->rank);
	uint32_t settled = load_count(&link->theirs->parcels_settled, receiver);

	*posted = load_count(&link->ours->parcels_posted, receiver);
	if (after(settled, *posted))
		*posted = settled;
	return *posted - settled < SHMBELL_MAX_FD_MESSAGES;
}

/* Whether we have only now asked to be told of room, and so must look once more. */
static bool ask(struct link *link)
{
	struct link_parcels *parcels = &link->parcels;
	uint32_t asked = load_once(&link->theirs->parcels_answered) + 1;

	if (parcels->waiting && parcels->asked == asked)
		return false;
	parcels->waiting = link->parcels_due = true;
	parcels->asked = asked;
	store_once(&link->ours->parcels_asked, asked);
	/* Pairs with answer(): either we see the room, or it sees this. */
	full_fence();
	return true;
}

/* Tell all who wait for room, since a region may have one bound for all of a rank's senders. */
static void answer(struct shm *shm)
{
	/* Pairs with ask(). */
	full_fence();
	for (int rank = 0; rank < shm->transport.ep->ranks; rank++) {
		struct link *link = &shm->links[rank];
		uint32_t asked = load_once(&link->theirs->parcels_asked);

		if (asked == load_once(&link->ours->parcels_answered))
			continue;
		store_once(&link->ours->parcels_answered, asked);
		shm_post_news(shm, link);
	}
}

int shm_parcel_room(struct shm *shm, int rank)
{
	struct link *link = &shm->links[rank];
	uint32_t posted;

	if (has_room(shm, link, &posted) || (ask(link) && has_room(shm, link, &posted)))
		return 0;
	return -EAGAIN;
}

static int try_post(struct shm *shm, struct link *link, const struct parcel *parcel)
{
	uint32_t receiver = receiver_word(shm, link->rank), posted;
	int ret;

	if (!has_room(shm, link, &posted))
		return -EAGAIN;
	/* For shm_retire_fds(), which reads it after our end. */
	store_count(&link->ours->parcels_posted, receiver, posted);
	ret = shm->region->ops->send_parcel(shm->region, link->rank, parcel);
	if (!ret)
		store_count(&link->ours->parcels_posted, receiver, posted + 1);
	return ret;
}

int shm_parcel_post(struct shm *shm, int rank, uint64_t key, const int *fds, unsigned int count)
{
	struct parcel parcel = {
		.key = key,
		.generation = word_generation(receiver_word(shm, rank)),
		.count = count,
	};
	struct link *link = &shm->links[rank];
	int ret;

	memcpy(parcel.fds, fds, count * sizeof(*fds));
	ret = try_post(shm, link, &parcel);
	return ret == -EAGAIN && ask(link) ? try_post(shm, link, &parcel) : ret;
}

/* The place in a list that has @key, or else its end. */
static struct held_parcel **place_of(struct held_parcel **place, uint64_t key)
{
	while (*place && (*place)->parcel.key != key)
		place = &(*place)->next;
	return place;
}

static void unlist(struct held_parcel **place)
{
	struct held_parcel *held = *place;

	*place = held->next;
	free(held);
}

void shm_close_kept(const int *fds, unsigned int count)
{
	fork_hold();
	for (unsigned int i = 0; i < count; i++) {
		private_hand_over(fds[i]);
		close(fds[i]);
	}
	fork_release();
}

/* A held parcel's descriptors are ours no more. */
static void settle(struct shm *shm, struct link *link, struct held_parcel **place)
{
	unlist(place);
	link->parcels.held_count--;
	store_count(&link->ours->parcels_settled, receiver_word(shm, shm->region->rank),
		    ++link->parcels.settled);
	answer(shm);
}

static void drop(struct shm *shm, struct link *link, struct held_parcel **place)
{
	shm_close_kept((*place)->parcel.fds, (*place)->parcel.count);
	settle(shm, link, place);
}

/* Take @link's next parcel out of the region, to the end of those held, unless it is unwanted. */
static int pull(struct shm *shm, struct link *link, uint32_t *generation)
{
	struct held_parcel *held = calloc(1, sizeof(*held)), **end, **unwanted;
	struct link_parcels *parcels = &link->parcels;
	int ret;

	if (!held)
		return -ENOMEM;
	private_begin();
	ret = shm->region->ops->receive_parcel(shm->region, link->rank, &held->parcel);
	for (unsigned int i = 0; !ret && i < held->parcel.count; i++)
		private_keep(held->parcel.fds[i]);
	private_end(-1);
	if (ret) {
		free(held);
		return ret == -EMFILE || ret == -ENOMEM ? ret : -ENOENT;
	}
	*generation = held->parcel.generation;
	for (end = &parcels->held; *end;)
		end = &(*end)->next;
	*end = held;
	unwanted = place_of(&parcels->unwanted, held->parcel.key);
	if (++parcels->held_count > HELD_MOST || *unwanted)
		drop(shm, link, end);
	if (*unwanted)
		unlist(unwanted);
	answer(shm);
	return 0;
}

/* Pull until @key is held. */
static int reach(struct shm *shm, struct link *link, uint64_t key)
{
	uint32_t generation;
	int ret = 0;

	for (int pulls = 0; !ret && !*place_of(&link->parcels.held, key); pulls++)
		ret = pulls < HELD_MOST ? pull(shm, link, &generation) : -ENOENT;
	return ret;
}

int shm_parcel_find(struct shm *shm, int rank, uint64_t key)
{
	struct link *link = &shm->links[rank];

	return reach(shm, link, key) ?: (int)(*place_of(&link->parcels.held, key))->parcel.count;
}

int shm_parcel_claim(struct shm *shm, int rank, uint64_t key, int *fds, unsigned int room)
{
	int count = shm_parcel_find(shm, rank, key);
	struct link *link = &shm->links[rank];
	struct held_parcel **place = place_of(&link->parcels.held, key);

	if (count < 0 || (unsigned int)count > room)
		return count < 0 ? count : -EMSGSIZE;
	for (int i = 0; i < count; i++) {
		fds[i] = (*place)->parcel.fds[i];
		private_hand_over(fds[i]);
	}
	settle(shm, link, place);
	return count;
}

/* No news will say that we have descriptors to spare again, so each pass tries. */
static void retry_later(struct shm *shm, struct link *link)
{
	link->parcels_due = true;
	rankset_add(&shm->transport.ep->readable, link->rank);
}

void shm_parcel_discard(struct shm *shm, int rank, uint64_t key)
{
	struct link *link = &shm->links[rank];
	int ret = reach(shm, link, key);
	struct held_parcel *note;

	if (!ret)
		drop(shm, link, place_of(&link->parcels.held, key));
	if (!ret || ret == -ENOENT)
		return;
	/* Without memory, it stays until its sender has ended. */
	note = malloc(sizeof(*note));
	if (!note)
		return;
	*note = (struct held_parcel){ .next = link->parcels.unwanted, .parcel.key = key };
	link->parcels.unwanted = note;
	retry_later(shm, link);
}

/* Whether that closed any. */
static bool sift(struct shm *shm, struct link *link, uint64_t kind, parcel_keep_fn *keep,
		 void *context)
{
	unsigned int count = link->parcels.held_count;

	for (struct held_parcel **place = &link->parcels.held; *place;) {
		const struct parcel *parcel = &(*place)->parcel;

		if ((parcel->key & PARCEL_OF_MESSAGE) != kind ||
		    keep(context, parcel->key, parcel->generation))
			place = &(*place)->next;
		else
			drop(shm, link, place);
	}
	return count != link->parcels.held_count;
}

int shm_parcel_sweep(struct shm *shm, int rank, parcel_keep_fn *keep, void *context)
{
	struct link *link = &shm->links[rank];
	uint32_t generation;
	int ret = 0;

	for (int pulls = 0; !ret && pulls < HELD_MOST; pulls++) {
		ret = pull(shm, link, &generation);
		/* What is closed makes room for the next. */
		if (ret && sift(shm, link, 0, keep, context) && ret != -ENOENT)
			ret = 0;
	}
	if (!ret)
		sift(shm, link, 0, keep, context);
	return ret == -ENOENT ? 0 : ret;
}

static bool is_living(void *context, uint64_t key UNUSED, uint32_t generation)
{
	return !generation_after(((const struct link_parcels *)context)->living, generation);
}

/* A sender that is killed between a post and its record leaves a parcel that no message names. */
static void retire(struct shm *shm, struct link *link)
{
	struct link_parcels *parcels = &link->parcels;
	uint32_t generation;
	int ret, pulls = 0;

	do {
		ret = pull(shm, link, &generation);
		sift(shm, link, PARCEL_OF_MESSAGE, is_living, parcels);
	} while (!ret && !is_living(parcels, 0, generation) && ++pulls < HELD_MOST);
	parcels->retiring = ret && ret != -ENOENT;
	if (parcels->retiring)
		retry_later(shm, link);
}

static void discard_unwanted(struct shm *shm, struct link *link)
{
	uint32_t generation;
	int ret = 0;

	for (int pulls = 0; !ret && link->parcels.unwanted && pulls < HELD_MOST; pulls++)
		ret = pull(shm, link, &generation);
	while (ret == -ENOENT && link->parcels.unwanted)
		unlist(&link->parcels.unwanted);
	if (link->parcels.unwanted)
		retry_later(shm, link);
}

void shm_parcels_look(struct shm *shm, struct link *link)
{
	struct link_parcels *parcels = &link->parcels;

	/* The room may have been for another sender, and then this asks again. */
	if (parcels->waiting && load_once(&link->theirs->parcels_answered) == parcels->asked &&
	    !shm_parcel_room(shm, link->rank)) {
		parcels->waiting = false;
		endpoint_credit(shm->transport.ep, link->rank);
		endpoint_event(shm->transport.ep);
		shm->transport.ep->work++;
	}
	link->parcels_due = parcels->waiting;
	if (parcels->unwanted)
		discard_unwanted(shm, link);
	if (parcels->retiring)
		retire(shm, link);
}

void shm_parcels_close(struct shm *shm)
{
	for (int rank = 0; shm->links && rank < (int)shm->layout.ranks; rank++) {
		struct link_parcels *parcels = &shm->links[rank].parcels;

		for (; parcels->held; unlist(&parcels->held))
			shm_close_kept(parcels->held->parcel.fds, parcels->held->parcel.count);
		while (parcels->unwanted)
			unlist(&parcels->unwanted);
	}
}

int shm_claim_fds(struct transport *t, int rank, uint64_t key, int *fds, unsigned int count)
{
	int ret = shm_parcel_find(to_shm(t), rank, key);

	if (ret == -EMFILE || ret == -ENOMEM)
		return ret;
	if (ret != (int)count)
		return -EPROTO;
	shm_parcel_claim(to_shm(t), rank, key, fds, count);
	return 0;
}

void shm_discard_fds(struct transport *t, int rank, uint64_t key)
{
	shm_parcel_discard(to_shm(t), rank, key);
}

void shm_retire_fds(struct transport *t, int rank, uint32_t living)
{
	struct shm *shm = to_shm(t);
	struct link *link = shm_link(shm, rank);

	if (!(t->ep->features & SHMBELL_FEATURE_DESCRIPTORS) ||
	    load_once(&link->theirs->parcels_posted) >> 32 != receiver_word(shm, shm->region->rank))
		return;
	link->parcels.living = living;
	retire(shm, link);
}
