/* SPDX-License-Identifier: MIT */
/* Part of <shmbell/firmware.h>, which describes the calls: taking and ending a rank. */
#include "firmware.h"

#ifndef SHMBELL_FIRMWARE_RANK_H
#define SHMBELL_FIRMWARE_RANK_H

/* A private copy of a rank's status. */
struct shmbell_fw_holder {
	uint32_t word, died, history;
};

static inline shmbell_fw_word *shmbell_fw_header(const struct shmbell_fw_station *station)
{
	return (shmbell_fw_word *)station->memory;
}

static inline shmbell_fw_word *shmbell_fw_status_of(const struct shmbell_fw_station *station,
						    uint32_t rank)
{
	return shmbell_fw_header(station) + SHMBELL_FW_HEADER_STATUS +
	       rank * SHMBELL_FW_STATUS_WORDS;
}

static inline uint32_t shmbell_fw_holder_of(const struct shmbell_fw_station *station, uint32_t rank)
{
	return shmbell_fw_status_of(station, rank)[SHMBELL_FW_STATUS_HOLDER];
}

static inline shmbell_fw_word *shmbell_fw_at(const struct shmbell_fw *fw, size_t offset)
{
	return shmbell_fw_header(fw->station) + (SHMBELL_FW_HEADER_BYTES + offset) / 4;
}

static inline shmbell_fw_word *shmbell_fw_words_of(const struct shmbell_fw *fw, uint32_t rank)
{
	return shmbell_fw_at(fw, fw->layout.rank) + rank * SHMBELL_FW_RANK_WORDS;
}

static inline shmbell_fw_word *shmbell_fw_pair(const struct shmbell_fw *fw, uint32_t from,
					       uint32_t to)
{
	return shmbell_fw_at(fw, fw->layout.pairs +
					 (to * fw->layout.ranks + from) * fw->layout.pair_stride);
}

static inline shmbell_fw_word *shmbell_fw_slot(const struct shmbell_fw *fw, shmbell_fw_word *pair,
					       uint32_t position)
{
	return pair + SHMBELL_FW_PAIR_SLOTS +
	       (position & (fw->layout.slots - 1)) * SHMBELL_FW_SLOT_WORDS;
}

/* From here on, a generation goes by its holder word while it is held. These compare and wrap. */
static inline uint32_t shmbell_fw_held(uint32_t word)
{
	return (word & ~(uint32_t)SHMBELL_FW_STATE) | SHMBELL_FW_HELD;
}

static inline bool shmbell_fw_after(uint32_t a, uint32_t b)
{
	return (int32_t)(shmbell_fw_held(a) - shmbell_fw_held(b)) > 0;
}

/* The first generation that has not ended: the present holder, or else the next one. */
static inline uint32_t shmbell_fw_living(uint32_t word)
{
	return word == shmbell_fw_held(word) ? word :
					       shmbell_fw_held(word) + SHMBELL_FW_NEXT_GENERATION;
}

static inline void shmbell_fw_read_holder(const struct shmbell_fw *fw, uint32_t rank,
					  struct shmbell_fw_holder *holder)
{
	const shmbell_fw_word *status = shmbell_fw_status_of(fw->station, rank);
	int tries = 8; /* a peer that keeps changing the word must not hold us */

	do {
		holder->word = status[SHMBELL_FW_STATUS_HOLDER];
		/* Pairs with the fence before each store of a holder word. */
		SHMBELL_FW_FENCE();
		holder->died = status[SHMBELL_FW_STATUS_DIED];
		holder->history = status[SHMBELL_FW_STATUS_HISTORY];
		/* Those two belong to the word only if it is still there afterwards. */
		SHMBELL_FW_FENCE();
	} while (status[SHMBELL_FW_STATUS_HOLDER] != holder->word && --tries);
}

/* 0 if @generation is held, or is yet to be the first; else how it ended. */
static inline int shmbell_fw_fate(const struct shmbell_fw_holder *holder, uint32_t generation)
{
	uint32_t age = (shmbell_fw_held(holder->word) - generation) / SHMBELL_FW_NEXT_GENERATION;
	bool died;

	if (holder->word == generation ||
	    (!holder->word && generation == shmbell_fw_living(holder->word)))
		return 0;
	if (shmbell_fw_after(generation, holder->word))
		return -SHMBELL_FW_EINVAL;
	if (!age)
		died = (holder->word & SHMBELL_FW_STATE) == SHMBELL_FW_DIED;
	else if (age < 32)
		died = holder->history >> (generation / SHMBELL_FW_NEXT_GENERATION % 32) & 1;
	else
		died = holder->died && !shmbell_fw_after(generation, holder->died);
	return died ? -SHMBELL_FW_ECONNRESET : -SHMBELL_FW_EPIPE;
}

/* A peer is a plain rank, or has a generation in its upper half. */
static inline shmbell_fw_peer shmbell_fw_peer_of(uint32_t rank, uint32_t generation)
{
	return (shmbell_fw_peer)shmbell_fw_pack(rank, 1U << 30 | generation >> 2);
}

/* The generation that @peer means, if its rank is in the state @holder. */
static inline uint32_t shmbell_fw_meant(shmbell_fw_peer peer,
					const struct shmbell_fw_holder *holder)
{
	uint32_t upper = (uint32_t)((uint64_t)peer >> 32);

	if (upper)
		return shmbell_fw_held(upper << 2);
	return holder->word ? shmbell_fw_held(holder->word) : shmbell_fw_living(0);
}

static inline bool shmbell_fw_same_run(const struct shmbell_fw *fw)
{
	const shmbell_fw_word *header = shmbell_fw_header(fw->station);

	if (header[SHMBELL_FW_HEADER_MAGIC] != SHMBELL_FW_MAGIC)
		return false;
	/* Pairs with the fence before a format's store of the magic. */
	SHMBELL_FW_FENCE();
	return shmbell_fw_load64(header + SHMBELL_FW_HEADER_RUN) == fw->run;
}

/* Comes first in each call, which then needs @rank to exist. */
static inline int shmbell_fw_enter(const struct shmbell_fw *fw, uint32_t rank)
{
	if (!fw->holder)
		return -SHMBELL_FW_ESHUTDOWN;
	if (!shmbell_fw_same_run(fw))
		return -SHMBELL_FW_ESTALE;
	if (shmbell_fw_holder_of(fw->station, fw->rank) != fw->holder)
		return -SHMBELL_FW_ESHUTDOWN;
	return rank < fw->layout.ranks ? 0 : -SHMBELL_FW_EINVAL;
}

static inline void shmbell_fw_doorbell(const struct shmbell_fw_station *station, uint32_t other)
{
	/* Pairs with the other station's answer, which must find what we have stored. */
	SHMBELL_FW_FENCE();
	if (other != station->number && other < SHMBELL_FW_MAX_STATIONS)
		station->ring(station->context, other);
}

/* Store @epoch, and ring the stations that hold the first @ranks ranks. */
static inline void shmbell_fw_announce(const struct shmbell_fw_station *station, uint32_t ranks,
				       uint32_t epoch)
{
	shmbell_fw_word *header = shmbell_fw_header(station);
	uint32_t rung = station->number;

	/* Pairs with a member's fence after it reads the epoch: it sees what has changed. */
	SHMBELL_FW_FENCE();
	header[SHMBELL_FW_HEADER_EPOCH] = epoch;
	/* Pairs with the same fence of a joiner: we ring it, or it sees the change. */
	SHMBELL_FW_FENCE();
	for (uint32_t rank = 0; rank < ranks; rank++) {
		uint32_t word = shmbell_fw_holder_of(station, rank), other;

		if (word != shmbell_fw_held(word))
			continue;
		/* A holder stores its station before its word. */
		SHMBELL_FW_FENCE();
		other = header[SHMBELL_FW_HEADER_STATION + rank];
		if (other != rung)
			shmbell_fw_doorbell(station, other);
		rung = other;
	}
}

static inline void shmbell_fw_set_holder(const struct shmbell_fw_station *station, uint32_t ranks,
					 uint32_t rank, uint32_t word)
{
	/* Pairs with shmbell_fw_read_holder(): all that leads up to the change comes before it. */
	SHMBELL_FW_FENCE();
	shmbell_fw_status_of(station, rank)[SHMBELL_FW_STATUS_HOLDER] = word;
	shmbell_fw_announce(station, ranks, rank << 24 | (word & 0xffffff));
}

/* Copy the format, and check the copy. */
static inline int shmbell_fw_read_format(const struct shmbell_fw_station *station, uint32_t *format)
{
	const shmbell_fw_word *header = shmbell_fw_header(station);
	uint32_t check = SHMBELL_FW_CHECK_BASIS;

	if ((uintptr_t)header % 4 || station->bytes < SHMBELL_FW_HEADER_BYTES ||
	    station->number >= SHMBELL_FW_MAX_STATIONS || !station->ring)
		return -SHMBELL_FW_EINVAL;
	if (header[SHMBELL_FW_HEADER_MAGIC] != SHMBELL_FW_MAGIC)
		return -SHMBELL_FW_ENOMEDIUM;
	/* As in shmbell_fw_same_run(). */
	SHMBELL_FW_FENCE();
	for (int i = SHMBELL_FW_HEADER_VERSION; i < SHMBELL_FW_FORMAT_WORDS; i++) {
		format[i] = header[i];
		check = (check ^ format[i]) * SHMBELL_FW_CHECK_PRIME;
	}
	if (check != header[SHMBELL_FW_HEADER_CHECK] ||
	    format[SHMBELL_FW_HEADER_VERSION] != SHMBELL_FW_VERSION ||
	    format[SHMBELL_FW_HEADER_RANKS] > SHMBELL_FW_MAX_RANKS)
		return -SHMBELL_FW_EPROTO;
	return 0;
}

static inline void shmbell_fw_start(const struct shmbell_fw_station *station)
{
	shmbell_fw_word *header = shmbell_fw_header(station);
	uint32_t format[SHMBELL_FW_FORMAT_WORDS];

	if (shmbell_fw_read_format(station, format))
		return;
	for (uint32_t rank = 0; rank < format[SHMBELL_FW_HEADER_RANKS]; rank++) {
		uint32_t word = shmbell_fw_holder_of(station, rank);

		/* A holder stores its station before its word. */
		SHMBELL_FW_FENCE();
		if (word == shmbell_fw_held(word) &&
		    header[SHMBELL_FW_HEADER_STATION + rank] == station->number)
			shmbell_fw_set_holder(station, format[SHMBELL_FW_HEADER_RANKS], rank,
					      word | SHMBELL_FW_DIED);
	}
	header[SHMBELL_FW_HEADER_CLAIM + station->number] = 0;
	/* The reset may have come between a holder word and its announcement. */
	shmbell_fw_announce(station, format[SHMBELL_FW_HEADER_RANKS],
			    (header[SHMBELL_FW_HEADER_EPOCH] | 7) + 5);
}

/* Go on from where an earlier holder of our rank stopped, at whatever instruction that was. */
static inline void shmbell_fw_inherit(struct shmbell_fw *fw, uint32_t rank)
{
	shmbell_fw_word *ours = shmbell_fw_pair(fw, fw->rank, rank);
	uint32_t head = shmbell_fw_pair(fw, rank, fw->rank)[SHMBELL_FW_PAIR_HEAD], used = 0;
	struct shmbell_fw_link *link = &fw->links[rank];

	while (used < fw->layout.slots) {
		const shmbell_fw_word *record = shmbell_fw_slot(fw, ours, head + used);
		uint32_t slots = shmbell_fw_meta_slots(record[SHMBELL_FW_RECORD_META]);

		if (record[SHMBELL_FW_RECORD_STAMP] != head + used + 1 ||
		    slots > fw->layout.slots - used)
			break;
		used += slots;
	}
	ours[SHMBELL_FW_PAIR_POLL] = 0;
	ours[SHMBELL_FW_PAIR_WANTS_ROOM] = 0;
	link->woken = 0;
	link->out.tail = head + used;
	link->out.greeted = 0;
	link->out.id = 0;
	link->in.head = ours[SHMBELL_FW_PAIR_HEAD];
	link->in.sender = shmbell_fw_living(shmbell_fw_holder_of(fw->station, rank));
	link->in.left = 0;
	link->in.mine = false;
	link->in.broken = false;
	link->in.refused = false;
	link->in.dropped = false;
}

/* Our claim stands. Peers act on our words once they see the holder word, so that comes last. */
static inline void shmbell_fw_take_rank(struct shmbell_fw *fw, uint32_t last)
{
	shmbell_fw_word *status = shmbell_fw_status_of(fw->station, fw->rank);
	shmbell_fw_word *header = shmbell_fw_header(fw->station), *process;
	shmbell_fw_word *own = shmbell_fw_words_of(fw, fw->rank);
	uint32_t bit = 1U << (last / SHMBELL_FW_NEXT_GENERATION % 32);

	fw->holder = shmbell_fw_living(last);
	fw->armed = false;
	fw->next = 0;
	for (uint32_t rank = 0; rank < fw->layout.ranks; rank++)
		shmbell_fw_inherit(fw, rank);
	own[SHMBELL_FW_RANK_USED] = 1;
	own[SHMBELL_FW_RANK_BOUND] = 0;
	own[SHMBELL_FW_RANK_EAGER] = UINT32_MAX;
	own[SHMBELL_FW_RANK_STORELESS] = fw->holder;
	fw->sleep = own[SHMBELL_FW_RANK_SLEEP] & ~(uint32_t)SHMBELL_FW_SLEEP_FLAGS;
	own[SHMBELL_FW_RANK_SLEEP] = fw->sleep;

	if ((last & SHMBELL_FW_STATE) == SHMBELL_FW_DIED) {
		status[SHMBELL_FW_STATUS_DIED] = last;
		status[SHMBELL_FW_STATUS_HISTORY] = status[SHMBELL_FW_STATUS_HISTORY] | bit;
	} else {
		status[SHMBELL_FW_STATUS_HISTORY] = status[SHMBELL_FW_STATUS_HISTORY] & ~bit;
	}
	fw->died = status[SHMBELL_FW_STATUS_DIED];
	header[SHMBELL_FW_HEADER_STATION + fw->rank] = fw->station->number;
	process = header + SHMBELL_FW_HEADER_PROCESS + 4 * fw->rank;
	shmbell_fw_store64(process + 2 * (fw->holder / SHMBELL_FW_NEXT_GENERATION % 2), 0);
	shmbell_fw_set_holder(fw->station, fw->layout.ranks, fw->rank, fw->holder);
}

/* Our claim is stored. */
static inline int shmbell_fw_contest(struct shmbell_fw *fw)
{
	const shmbell_fw_word *claims = shmbell_fw_header(fw->station) + SHMBELL_FW_HEADER_CLAIM;
	uint32_t last;

	/* Pairs with the same fence of a rival: at least one of us sees the other. */
	SHMBELL_FW_FENCE();
	for (uint32_t other = 0; other < SHMBELL_FW_MAX_STATIONS; other++) {
		uint32_t claim = claims[other];

		if (other != fw->station->number &&
		    (claim == fw->rank + 1 || claim == SHMBELL_FW_CLAIM_ALL))
			return -SHMBELL_FW_EAGAIN;
	}
	/* Pairs with the fence before a winner clears its claim: we see its holder word. */
	SHMBELL_FW_FENCE();
	if (!shmbell_fw_same_run(fw))
		return -SHMBELL_FW_EAGAIN;
	last = shmbell_fw_holder_of(fw->station, fw->rank);
	if (last == shmbell_fw_held(last))
		return -SHMBELL_FW_EBUSY;
	/* Pairs with the fence before that word was stored: we see what our predecessor wrote. */
	SHMBELL_FW_FENCE();
	shmbell_fw_take_rank(fw, last);
	return 0;
}

static inline int shmbell_fw_join(struct shmbell_fw *fw, const struct shmbell_fw_station *station,
				  uint32_t rank, struct shmbell_fw_link *links, uint32_t count)
{
	uint32_t format[SHMBELL_FW_FORMAT_WORDS];
	int ret = shmbell_fw_read_format(station, format);
	shmbell_fw_word *claim;

	fw->holder = 0;
	if (ret)
		return ret;
	if (format[SHMBELL_FW_HEADER_PROTOCOL] != SHMBELL_FW_PROTOCOL ||
	    !shmbell_fw_layout_init(&fw->layout, format, station->bytes - SHMBELL_FW_HEADER_BYTES))
		return -SHMBELL_FW_EPROTO;
	if (rank >= fw->layout.ranks)
		return -SHMBELL_FW_EINVAL;
	if (count < fw->layout.ranks)
		return -SHMBELL_FW_ENOMEM;
	fw->station = station;
	fw->links = links;
	fw->rank = rank;
	fw->run = shmbell_fw_load64(format + SHMBELL_FW_HEADER_RUN);

	claim = shmbell_fw_header(station) + SHMBELL_FW_HEADER_CLAIM + station->number;
	*claim = rank + 1;
	ret = shmbell_fw_contest(fw);
	/* Pairs with a rival's second fence in shmbell_fw_contest(). */
	SHMBELL_FW_FENCE();
	*claim = 0;
	return ret;
}

static inline void shmbell_fw_leave(struct shmbell_fw *fw)
{
	if (!shmbell_fw_enter(fw, 0))
		shmbell_fw_set_holder(fw->station, fw->layout.ranks, fw->rank,
				      fw->holder - SHMBELL_FW_HELD + SHMBELL_FW_LEFT);
	fw->holder = 0;
}

static inline uint32_t shmbell_fw_ranks(const struct shmbell_fw *fw)
{
	return fw->holder ? fw->layout.ranks : 0;
}

static inline shmbell_fw_word *shmbell_fw_memory(const struct shmbell_fw *fw, int rank,
						 size_t *bytes)
{
	const struct shmbell_fw_layout *layout = &fw->layout;
	bool common = rank == SHMBELL_FW_COMMON;

	*bytes = 0;
	if (shmbell_fw_enter(fw, common ? 0 : (uint32_t)rank))
		return NULL;
	*bytes = common ? layout->common_bytes : layout->memory_bytes;
	if (!*bytes)
		return NULL;
	return shmbell_fw_at(fw, common ? layout->common :
					  layout->memory + (size_t)rank * layout->memory_stride);
}

#endif /* SHMBELL_FIRMWARE_RANK_H */
