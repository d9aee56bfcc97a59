/* SPDX-License-Identifier: MIT */
/* Part of <shmbell/firmware.h>, which describes the calls: waking, sleeping and bells. */
#include "firmware.h"

#ifndef SHMBELL_FIRMWARE_BELLS_H
#define SHMBELL_FIRMWARE_BELLS_H

/* Wake @rank if it sleeps, and we have not woken it from this sleep. */
static inline void shmbell_fw_wake(struct shmbell_fw *fw, uint32_t rank)
{
	shmbell_fw_word *header = shmbell_fw_header(fw->station);
	uint32_t sleep;

	/* Pairs with shmbell_fw_arm(): the rank sees what we stored, or we see that it sleeps. */
	SHMBELL_FW_FENCE();
	sleep = shmbell_fw_words_of(fw, rank)[SHMBELL_FW_RANK_SLEEP];
	if (!(sleep & SHMBELL_FW_SLEEP_FLAGS) || sleep == fw->links[rank].woken)
		return;
	fw->links[rank].woken = sleep;
	/* The sleeper set its station and cleared its wake word before that. */
	SHMBELL_FW_FENCE();
	header[SHMBELL_FW_HEADER_WAKE + rank] = 1;
	shmbell_fw_doorbell(fw->station, header[SHMBELL_FW_HEADER_STATION + rank]);
}

/* Make sure that @rank sees the record or ring that we have just written. */
static inline void shmbell_fw_notify(struct shmbell_fw *fw, uint32_t rank)
{
	shmbell_fw_word *words = shmbell_fw_words_of(fw, rank);

	/* Pairs with the fence of a rank that stops polling us, and then looks once more. */
	SHMBELL_FW_FENCE();
	if (shmbell_fw_pair(fw, rank, fw->rank)[SHMBELL_FW_PAIR_POLL])
		return;
	words[SHMBELL_FW_RANK_NEWS + fw->rank] = 1;
	/* The rank clears the second flag before it reads the first. */
	SHMBELL_FW_FENCE();
	words[SHMBELL_FW_RANK_ANY_NEWS] = 1;
	shmbell_fw_wake(fw, rank);
}

/* We never ask to be left to poll, and never read the news flags: each call looks for itself. */
static inline int shmbell_fw_arm(struct shmbell_fw *fw)
{
	int ret = shmbell_fw_enter(fw, 0);
	shmbell_fw_word *header;
	uint32_t epoch;

	if (ret)
		return ret;
	header = shmbell_fw_header(fw->station);
	epoch = header[SHMBELL_FW_HEADER_EPOCH];
	if (fw->armed && epoch == fw->epoch && !header[SHMBELL_FW_HEADER_WAKE + fw->rank])
		return 0;
	fw->armed = true;
	fw->epoch = epoch;
	header[SHMBELL_FW_HEADER_WAKE + fw->rank] = 0;
	/* Pairs with the second fence in shmbell_fw_wake(): no wake of the new sleep is cleared. */
	SHMBELL_FW_FENCE();
	fw->sleep += SHMBELL_FW_SLEEP_SERIAL;
	shmbell_fw_words_of(fw, fw->rank)[SHMBELL_FW_RANK_SLEEP] =
		fw->sleep | SHMBELL_FW_SLEEP_WAITING;
	/* Pairs with its first: the caller's next look finds all for which nobody wakes us. */
	SHMBELL_FW_FENCE();
	return -SHMBELL_FW_EBUSY;
}

static inline int shmbell_fw_ring_one(struct shmbell_fw *fw, shmbell_fw_peer to, uint32_t bells)
{
	uint32_t rank = (uint32_t)to, generation, ring, ack;
	shmbell_fw_word *ours = shmbell_fw_pair(fw, fw->rank, rank);
	struct shmbell_fw_holder holder;
	int ret;

	shmbell_fw_read_holder(fw, rank, &holder);
	generation = shmbell_fw_meant(to, &holder);
	ret = shmbell_fw_fate(&holder, generation);
	if (ret)
		return ret;
	ring = ours[SHMBELL_FW_PAIR_RING];
	/* Pairs with shmbell_fw_take_bells(): a merged ring is seen with our earlier stores. */
	SHMBELL_FW_FENCE();
	ack = shmbell_fw_pair(fw, rank, fw->rank)[SHMBELL_FW_PAIR_ACK];
	if (ours[SHMBELL_FW_PAIR_RING_HOLDER] != generation) {
		ring = ack;
		ours[SHMBELL_FW_PAIR_RING] = ring;
		/* What a predecessor did not take is gone before the word counts again. */
		SHMBELL_FW_FENCE();
		ours[SHMBELL_FW_PAIR_RING_HOLDER] = generation;
	}
	ours[SHMBELL_FW_PAIR_RING] = ring ^ (bells & ~(ring ^ ack));
	shmbell_fw_notify(fw, rank);
	return 0;
}

static inline int shmbell_fw_ring(struct shmbell_fw *fw, shmbell_fw_peer to, uint32_t bells)
{
	int ret = shmbell_fw_enter(fw, to == SHMBELL_FW_ALL_RANKS ? 0 : (uint32_t)to);

	if (ret || !bells)
		return ret ? ret : -SHMBELL_FW_EINVAL;
	if (to != SHMBELL_FW_ALL_RANKS)
		return shmbell_fw_ring_one(fw, to, bells);
	for (uint32_t rank = 0; rank < fw->layout.ranks; rank++)
		if (rank != fw->rank)
			shmbell_fw_ring_one(fw, rank, bells);
	return 0;
}

static inline int shmbell_fw_take_bells(struct shmbell_fw *fw, uint32_t *rung)
{
	int ret = shmbell_fw_enter(fw, 0);

	*rung = 0;
	for (uint32_t rank = 0; !ret && rank < fw->layout.ranks; rank++) {
		const shmbell_fw_word *theirs = shmbell_fw_pair(fw, rank, fw->rank);
		shmbell_fw_word *ours = shmbell_fw_pair(fw, fw->rank, rank);
		uint32_t ring, bells;

		if (theirs[SHMBELL_FW_PAIR_RING_HOLDER] != fw->holder)
			continue;
		/* Pairs with the fence before that word was stored. */
		SHMBELL_FW_FENCE();
		ring = theirs[SHMBELL_FW_PAIR_RING];
		bells = ring ^ ours[SHMBELL_FW_PAIR_ACK];
		if (bells)
			ours[SHMBELL_FW_PAIR_ACK] = ring;
		*rung |= bells;
	}
	if (!*rung)
		return ret ? ret : -SHMBELL_FW_EAGAIN;
	/* Pairs with a ringer's: it sees our ack and rings anew, or our caller sees its stores. */
	SHMBELL_FW_FENCE();
	return 0;
}

#endif /* SHMBELL_FIRMWARE_BELLS_H */
