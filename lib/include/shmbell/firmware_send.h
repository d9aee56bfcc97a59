/* SPDX-License-Identifier: MIT */
/*
 * Part of <shmbell/firmware.h>, which describes the calls: sending. A short message is one record.
 * A longer one is offered, and follows through the queue once it is granted. The pool goes unused.
 */
#include "firmware.h"

#ifndef SHMBELL_FIRMWARE_SEND_H
#define SHMBELL_FIRMWARE_SEND_H

static inline shmbell_fw_word *shmbell_fw_tail(const struct shmbell_fw *fw, uint32_t rank)
{
	return shmbell_fw_slot(fw, shmbell_fw_pair(fw, fw->rank, rank), fw->links[rank].out.tail);
}

/* Complete the record at the tail, whose data is written. */
static inline void shmbell_fw_push(struct shmbell_fw *fw, uint32_t rank, uint32_t kind,
				   uint32_t bytes, uint64_t tag)
{
	shmbell_fw_word *record = shmbell_fw_tail(fw, rank), *next;
	struct shmbell_fw_outbound *out = &fw->links[rank].out;
	uint32_t meta = kind << SHMBELL_FW_KIND_SHIFT | bytes, stamp = out->tail + 1;

	out->tail += shmbell_fw_meta_slots(meta);
	/* Data from an earlier lap must not pass for the next record. */
	next = shmbell_fw_tail(fw, rank);
	if (next[SHMBELL_FW_RECORD_STAMP] == out->tail + 1)
		next[SHMBELL_FW_RECORD_STAMP] = out->tail;
	record[SHMBELL_FW_RECORD_META] = meta;
	shmbell_fw_store64(record + SHMBELL_FW_RECORD_TAG, tag);
	/* Pairs with the receiver's fence after it has seen the stamp. */
	SHMBELL_FW_FENCE();
	record[SHMBELL_FW_RECORD_STAMP] = stamp;
	shmbell_fw_notify(fw, rank);
}

static inline int shmbell_fw_has_room(const struct shmbell_fw *fw, uint32_t rank, uint32_t slots)
{
	uint32_t used = fw->links[rank].out.tail -
			shmbell_fw_pair(fw, rank, fw->rank)[SHMBELL_FW_PAIR_HEAD];

	/* Pairs with the receiver's fence before that word: it has read what we now overwrite. */
	SHMBELL_FW_FENCE();
	if (used > fw->layout.slots)
		return -SHMBELL_FW_EPROTO;
	return slots <= fw->layout.slots - used ? 0 : -SHMBELL_FW_EAGAIN;
}

/* 0 if @slots can be written. Otherwise the receiver wakes us when it has made room. */
static inline int shmbell_fw_need_room(struct shmbell_fw *fw, uint32_t rank, uint32_t slots)
{
	shmbell_fw_word *wants = shmbell_fw_pair(fw, fw->rank, rank) + SHMBELL_FW_PAIR_WANTS_ROOM;
	int ret = shmbell_fw_has_room(fw, rank, slots);

	if (ret == -SHMBELL_FW_EAGAIN) {
		*wants = 1;
		/* Pairs with its fence after the head: we see the head, or it sees our wish. */
		SHMBELL_FW_FENCE();
		ret = shmbell_fw_has_room(fw, rank, slots);
	}
	if (!ret && *wants)
		*wants = 0;
	return ret;
}

static inline bool shmbell_fw_is_end(int result)
{
	return result == -SHMBELL_FW_ECONNRESET || result == -SHMBELL_FW_EPIPE;
}

static inline void shmbell_fw_greet(struct shmbell_fw *fw, uint32_t rank, uint32_t generation)
{
	shmbell_fw_word *record = shmbell_fw_tail(fw, rank);

	record[SHMBELL_FW_HELLO_FROM] = fw->holder / SHMBELL_FW_NEXT_GENERATION;
	record[SHMBELL_FW_HELLO_TO] = generation / SHMBELL_FW_NEXT_GENERATION;
	record[SHMBELL_FW_HELLO_DIED] = fw->died;
	shmbell_fw_push(fw, rank, SHMBELL_FW_HELLO, 0, 0);
	fw->links[rank].out.greeted = generation;
}

static inline void shmbell_fw_push_data(struct shmbell_fw *fw, uint32_t rank, uint32_t kind,
					uint64_t tag, const void *data, uint32_t bytes)
{
	shmbell_fw_copy_out(shmbell_fw_tail(fw, rank) + SHMBELL_FW_RECORD_DATA, data, bytes);
	shmbell_fw_push(fw, rank, kind, bytes, tag);
}

static inline void shmbell_fw_offer(struct shmbell_fw *fw, uint32_t rank, uint64_t tag,
				    const void *data, size_t bytes)
{
	shmbell_fw_word *last = shmbell_fw_pair(fw, fw->rank, rank) + SHMBELL_FW_PAIR_LAST_OFFER;
	shmbell_fw_word *record = shmbell_fw_tail(fw, rank);
	struct shmbell_fw_outbound *out = &fw->links[rank].out;

	/* Ids go on from our predecessor's, since one of those may yet be granted. */
	out->id = *last + 1;
	out->id += !out->id;
	*last = out->id;
	out->position = out->tail;
	out->data = data;
	out->bytes = bytes;
	out->sent = 0;
	out->tag = tag;
	shmbell_fw_store64(record + SHMBELL_FW_ENVELOPE_BYTES, bytes);
	record[SHMBELL_FW_ENVELOPE_ID] = out->id;
	record[SHMBELL_FW_ENVELOPE_FLAGS] = SHMBELL_FW_OFFER_BLOCKING;
	shmbell_fw_push(fw, rank, SHMBELL_FW_OFFER, 0, tag);
}

/* An offer and its parts each leave one slot free, so that withdrawing never has to wait. */
static inline int shmbell_fw_begin(struct shmbell_fw *fw, uint32_t rank, uint32_t generation,
				   uint64_t tag, const void *data, size_t bytes)
{
	bool greet = fw->links[rank].out.greeted != generation;
	bool whole = bytes <= SHMBELL_FW_WHOLE_BYTES ||
		     (bytes <= fw->layout.record_bytes &&
		      bytes <= shmbell_fw_words_of(fw, rank)[SHMBELL_FW_RANK_EAGER]);
	int ret = shmbell_fw_need_room(
		fw, rank, greet + (whole ? shmbell_fw_data_slots((uint32_t)bytes) : 2));

	if (ret)
		return ret;
	if (greet)
		shmbell_fw_greet(fw, rank, generation);
	if (whole)
		shmbell_fw_push_data(fw, rank, SHMBELL_FW_WHOLE, tag, data, (uint32_t)bytes);
	else
		shmbell_fw_offer(fw, rank, tag, data, bytes);
	return whole ? 0 : -SHMBELL_FW_EINPROGRESS;
}

/* Write up to one queue's length of the offered message. */
static inline int shmbell_fw_flow(struct shmbell_fw *fw, uint32_t rank)
{
	struct shmbell_fw_outbound *out = &fw->links[rank].out;
	uint32_t start = out->tail;

	if (shmbell_fw_pair(fw, rank, fw->rank)[SHMBELL_FW_PAIR_GRANT] != out->id)
		return -SHMBELL_FW_EINPROGRESS;
	while (out->tail - start < fw->layout.slots) {
		size_t left = out->bytes - out->sent;
		uint32_t part = fw->layout.record_bytes;
		int ret;

		if (part > left)
			part = (uint32_t)left;
		ret = shmbell_fw_need_room(fw, rank, shmbell_fw_data_slots(part) + 1);
		if (ret)
			return ret == -SHMBELL_FW_EAGAIN ? -SHMBELL_FW_EINPROGRESS : ret;
		shmbell_fw_push_data(fw, rank, SHMBELL_FW_DATA, out->id,
				     (const uint8_t *)out->data + out->sent, part);
		out->sent += part;
		if (out->sent == out->bytes)
			return 0;
	}
	fw->armed = false; /* nobody will wake us for the rest */
	return -SHMBELL_FW_EINPROGRESS;
}

/* As shmbell_fw_fate(), for a send that gives the result to its caller. */
static inline int shmbell_fw_tell_fate(struct shmbell_fw_outbound *out,
				       const struct shmbell_fw_holder *holder, uint32_t generation)
{
	int ret = shmbell_fw_fate(holder, generation);

	if (shmbell_fw_is_end(ret) && !shmbell_fw_after(out->greeted, generation))
		out->greeted = 0;
	return ret;
}

static inline int shmbell_fw_send(struct shmbell_fw *fw, shmbell_fw_peer to, uint64_t tag,
				  const void *data, size_t bytes)
{
	uint32_t rank = (uint32_t)to, generation;
	int ret = shmbell_fw_enter(fw, rank);
	struct shmbell_fw_outbound *out;
	struct shmbell_fw_holder holder;

	if (ret || tag == UINT64_MAX || (bytes && !data))
		return ret ? ret : -SHMBELL_FW_EINVAL;
	out = &fw->links[rank].out;
	shmbell_fw_read_holder(fw, rank, &holder);
	generation = shmbell_fw_meant(to, &holder);
	if (!out->id) {
		/* A plain rank means the one that we sent to, until a call has told of its end. */
		if (to == rank && out->greeted &&
		    !shmbell_fw_after(fw->links[rank].in.sender, out->greeted))
			generation = out->greeted;
		ret = shmbell_fw_tell_fate(out, &holder, generation);
		if (ret || !holder.word)
			return ret ? ret : -SHMBELL_FW_EAGAIN;
		return shmbell_fw_begin(fw, rank, generation, tag, data, bytes);
	}
	if (data != out->data || bytes != out->bytes || tag != out->tag ||
	    (to != rank && generation != out->greeted))
		return -SHMBELL_FW_EBUSY;
	ret = shmbell_fw_tell_fate(out, &holder, out->greeted);
	if (!ret)
		ret = shmbell_fw_flow(fw, rank);
	if (ret != -SHMBELL_FW_EINPROGRESS)
		out->id = 0;
	return ret;
}

static inline int shmbell_fw_withdraw(struct shmbell_fw *fw, uint32_t rank)
{
	int ret = shmbell_fw_enter(fw, rank);
	struct shmbell_fw_outbound *out;
	shmbell_fw_word *ours;

	if (ret || !fw->links[rank].out.id)
		return ret ? ret : -SHMBELL_FW_EINVAL;
	out = &fw->links[rank].out;
	ours = shmbell_fw_pair(fw, fw->rank, rank);
	if (!out->sent)
		shmbell_fw_slot(fw, ours, out->position)[SHMBELL_FW_ENVELOPE_FLAGS] =
			SHMBELL_FW_OFFER_WITHDRAWN;
	ours[SHMBELL_FW_PAIR_WANTS_ROOM] = 0;
	shmbell_fw_push(fw, rank, SHMBELL_FW_WITHDRAW, 0, out->id);
	out->id = 0;
	return 0;
}

#endif /* SHMBELL_FIRMWARE_SEND_H */
