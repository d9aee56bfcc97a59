/* SPDX-License-Identifier: MIT */
/*
 * Part of <shmbell/firmware.h>, which describes the calls: receiving. There is no store, so a queue
 * is taken strictly in order. Each field of a record is read once, and checked before it is used.
 */
#include "firmware.h"

#ifndef SHMBELL_FIRMWARE_RECV_H
#define SHMBELL_FIRMWARE_RECV_H

/* What reading a record gives when it is used up and there is nothing to report. */
#define SHMBELL_FW_GO_ON 1

/* One receive, while it looks at one rank. */
struct shmbell_fw_receive {
	void *data;
	size_t capacity;
	struct shmbell_fw_status *status;
	uint32_t rank;
	struct shmbell_fw_inbound *in;
	const shmbell_fw_word *record; /* at the head */
	uint32_t kind, bytes;
	uint64_t tag;
};

static inline int shmbell_fw_report(const struct shmbell_fw_receive *receive, int result,
				    uint32_t generation, uint64_t tag, uint64_t bytes)
{
	receive->status->peer = shmbell_fw_peer_of(receive->rank, generation);
	receive->status->rank = receive->rank;
	receive->status->tag = tag;
	receive->status->bytes = bytes;
	return result;
}

/* Hand the record at the head back to its sender. */
static inline void shmbell_fw_advance(struct shmbell_fw *fw,
				      const struct shmbell_fw_receive *receive)
{
	struct shmbell_fw_inbound *in = receive->in;

	in->head += shmbell_fw_meta_slots(receive->kind << SHMBELL_FW_KIND_SHIFT | receive->bytes);
	in->refused = false;
	in->dropped = false;
	/* Pairs with shmbell_fw_has_room(): we have finished reading those slots and blocks. */
	SHMBELL_FW_FENCE();
	shmbell_fw_pair(fw, fw->rank, receive->rank)[SHMBELL_FW_PAIR_HEAD] = in->head;
	/* Pairs with shmbell_fw_need_room(). */
	SHMBELL_FW_FENCE();
	if (shmbell_fw_pair(fw, receive->rank, fw->rank)[SHMBELL_FW_PAIR_WANTS_ROOM])
		shmbell_fw_wake(fw, receive->rank);
}

/* Report the ends of the generations before @living. @death is the latest holder word that died. */
static inline int shmbell_fw_close(const struct shmbell_fw_receive *receive, uint32_t living,
				   uint32_t death)
{
	struct shmbell_fw_inbound *in = receive->in;
	bool died =
		death && !shmbell_fw_after(in->sender, death) && shmbell_fw_after(living, death);

	in->sender = living;
	in->mine = false;
	in->left = 0;
	if (died)
		return shmbell_fw_report(receive, -SHMBELL_FW_ECONNRESET, death, 0, 0);
	return shmbell_fw_report(receive, -SHMBELL_FW_EPIPE, living - SHMBELL_FW_NEXT_GENERATION, 0,
				 0);
}

static inline int shmbell_fw_read_hello(struct shmbell_fw *fw,
					const struct shmbell_fw_receive *receive)
{
	uint32_t from = shmbell_fw_held(receive->record[SHMBELL_FW_HELLO_FROM] << 2);
	struct shmbell_fw_inbound *in = receive->in;
	int ret = SHMBELL_FW_GO_ON;

	in->mine = false;
	if (receive->record[SHMBELL_FW_HELLO_TO] != fw->holder / SHMBELL_FW_NEXT_GENERATION)
		return ret;
	/* We noted the first sender before anybody could know of us. */
	if (shmbell_fw_after(in->sender, from) ||
	    shmbell_fw_after(from, shmbell_fw_holder_of(fw->station, receive->rank)))
		return -SHMBELL_FW_EPROTO;
	if (from != in->sender)
		ret = shmbell_fw_close(receive, from, receive->record[SHMBELL_FW_HELLO_DIED]);
	in->mine = true;
	return ret;
}

/* 0 if the message at the head, of @bytes, may be taken or dropped. */
static inline int shmbell_fw_admit(const struct shmbell_fw_receive *receive, uint64_t bytes)
{
	struct shmbell_fw_inbound *in = receive->in;

	if (in->left)
		return -SHMBELL_FW_EPROTO;
	if (in->dropped || bytes <= receive->capacity)
		return 0;
	in->refused = true;
	return shmbell_fw_report(receive, -SHMBELL_FW_EMSGSIZE, in->sender, receive->tag, bytes);
}

static inline int shmbell_fw_read_whole(const struct shmbell_fw_receive *receive)
{
	int ret = shmbell_fw_admit(receive, receive->bytes);

	if (ret || receive->in->dropped)
		return ret ? ret : SHMBELL_FW_GO_ON;
	shmbell_fw_copy_in(receive->data, receive->record + SHMBELL_FW_RECORD_DATA, receive->bytes);
	return shmbell_fw_report(receive, 0, receive->in->sender, receive->tag, receive->bytes);
}

static inline int shmbell_fw_read_envelope(struct shmbell_fw *fw,
					   const struct shmbell_fw_receive *receive)
{
	uint64_t bytes = shmbell_fw_load64(receive->record + SHMBELL_FW_ENVELOPE_BYTES);
	bool offer = receive->kind == SHMBELL_FW_OFFER;
	uint32_t id = offer ? receive->record[SHMBELL_FW_ENVELOPE_ID] : 0;
	struct shmbell_fw_inbound *in = receive->in;
	int ret;

	if (!bytes || (offer && !id))
		return -SHMBELL_FW_EPROTO;
	if (offer && ((receive->record[SHMBELL_FW_ENVELOPE_FLAGS] & SHMBELL_FW_OFFER_WITHDRAWN) ||
		      shmbell_fw_holder_of(fw->station, receive->rank) != in->sender))
		return SHMBELL_FW_GO_ON;
	ret = shmbell_fw_admit(receive, bytes);
	if (ret)
		return ret;
	in->left = bytes;
	in->bytes = bytes;
	in->tag = receive->tag;
	in->id = id;
	in->data = in->dropped ? NULL : receive->data;
	if (offer) {
		shmbell_fw_pair(fw, fw->rank, receive->rank)[SHMBELL_FW_PAIR_GRANT] = id;
		shmbell_fw_wake(fw, receive->rank);
	}
	return SHMBELL_FW_GO_ON;
}

static inline int shmbell_fw_read_part(const struct shmbell_fw *fw,
				       const struct shmbell_fw_receive *receive)
{
	const shmbell_fw_word *from = receive->record + SHMBELL_FW_RECORD_DATA;
	struct shmbell_fw_inbound *in = receive->in;

	if (!in->left || receive->tag != in->id || receive->bytes > in->left)
		return -SHMBELL_FW_EPROTO;
	if (receive->kind == SHMBELL_FW_BLOCK) {
		uint32_t block = receive->record[SHMBELL_FW_RECORD_BLOCK];

		if (block >= fw->layout.blocks)
			return -SHMBELL_FW_EPROTO;
		block += receive->rank * fw->layout.blocks;
		from = shmbell_fw_at(fw, fw->layout.pools + (size_t)block * SHMBELL_FW_BLOCK_BYTES);
	}
	if (in->data)
		shmbell_fw_copy_in((uint8_t *)in->data + (size_t)(in->bytes - in->left), from,
				   receive->bytes);
	in->left -= receive->bytes;
	if (in->left || !in->data)
		return SHMBELL_FW_GO_ON;
	return shmbell_fw_report(receive, 0, in->sender, in->tag, in->bytes);
}

/* No switch: for a Cortex-M0 that would call libgcc. */
static inline int shmbell_fw_read_record(struct shmbell_fw *fw, struct shmbell_fw_receive *receive)
{
	uint32_t meta = receive->record[SHMBELL_FW_RECORD_META],
		 kind = meta >> SHMBELL_FW_KIND_SHIFT;
	struct shmbell_fw_inbound *in = receive->in;

	receive->kind = kind;
	receive->bytes = meta & SHMBELL_FW_BYTES_MASK;
	receive->tag = shmbell_fw_load64(receive->record + SHMBELL_FW_RECORD_TAG);
	if (kind > SHMBELL_FW_BLOCK ||
	    receive->bytes >
		    (kind == SHMBELL_FW_BLOCK ? SHMBELL_FW_BLOCK_BYTES : fw->layout.record_bytes))
		return -SHMBELL_FW_EPROTO;
	if (kind == SHMBELL_FW_HELLO)
		return shmbell_fw_read_hello(fw, receive);
	if (!in->mine)
		return SHMBELL_FW_GO_ON;
	if (kind == SHMBELL_FW_WHOLE)
		return shmbell_fw_read_whole(receive);
	if (kind <= SHMBELL_FW_OFFER)
		return shmbell_fw_read_envelope(fw, receive);
	if (kind >= SHMBELL_FW_DATA)
		return shmbell_fw_read_part(fw, receive);
	/* A withdrawal. We may have skipped its offer. */
	if (in->left && in->id && receive->tag == in->id)
		in->left = 0;
	return SHMBELL_FW_GO_ON;
}

/* Gives a result, -EAGAIN once the queue is empty, or SHMBELL_FW_GO_ON after a queue's length. */
static inline int shmbell_fw_read_queue(struct shmbell_fw *fw, struct shmbell_fw_receive *receive)
{
	shmbell_fw_word *theirs = shmbell_fw_pair(fw, receive->rank, fw->rank);
	struct shmbell_fw_inbound *in = receive->in;
	int ret = SHMBELL_FW_GO_ON;
	uint32_t start = in->head;

	while (ret == SHMBELL_FW_GO_ON && in->head - start <= fw->layout.slots) {
		receive->record = shmbell_fw_slot(fw, theirs, in->head);
		if (receive->record[SHMBELL_FW_RECORD_STAMP] != in->head + 1)
			return -SHMBELL_FW_EAGAIN;
		/* Pairs with the sender's fence before the stamp. */
		SHMBELL_FW_FENCE();
		ret = shmbell_fw_read_record(fw, receive);
		if (ret != -SHMBELL_FW_EMSGSIZE && ret != -SHMBELL_FW_EPROTO)
			shmbell_fw_advance(fw, receive);
	}
	return ret;
}

/* Read what @rank has sent, and then its ends. */
static inline int shmbell_fw_look(struct shmbell_fw *fw, struct shmbell_fw_receive *receive,
				  uint32_t rank)
{
	struct shmbell_fw_inbound *in = &fw->links[rank].in;
	struct shmbell_fw_holder holder;
	int ret;

	receive->rank = rank;
	receive->in = in;
	if (in->left && in->data && (in->data != receive->data || in->bytes > receive->capacity))
		return -SHMBELL_FW_EBUSY;
	/* Taken first: all that these generations sent is in the queue by now. */
	shmbell_fw_read_holder(fw, rank, &holder);
	ret = in->broken ? -SHMBELL_FW_EAGAIN : shmbell_fw_read_queue(fw, receive);
	if (ret == -SHMBELL_FW_EPROTO) {
		in->broken = true;
		in->left = 0;
		return shmbell_fw_report(receive, ret, in->sender, 0, 0);
	}
	if (ret == SHMBELL_FW_GO_ON)
		fw->armed = false; /* nobody will wake us for the rest */
	else if (ret != -SHMBELL_FW_EAGAIN)
		return ret;
	else if (shmbell_fw_after(shmbell_fw_living(holder.word), in->sender))
		return shmbell_fw_close(receive, shmbell_fw_living(holder.word),
					(holder.word & SHMBELL_FW_STATE) == SHMBELL_FW_DIED ?
						holder.word :
						holder.died);
	if (in->left && in->data)
		return shmbell_fw_report(receive, -SHMBELL_FW_EINPROGRESS, in->sender, in->tag,
					 in->bytes);
	return -SHMBELL_FW_EAGAIN;
}

/* The rank whose message is arriving in @data, or SHMBELL_FW_ANY_RANK. */
static inline int shmbell_fw_filler(const struct shmbell_fw *fw, const void *data)
{
	for (uint32_t rank = 0; data && rank < fw->layout.ranks; rank++)
		if (fw->links[rank].in.left && fw->links[rank].in.data == data)
			return (int)rank;
	return SHMBELL_FW_ANY_RANK;
}

static inline int shmbell_fw_look_around(struct shmbell_fw *fw, struct shmbell_fw_receive *receive)
{
	for (uint32_t turn = 0; turn < fw->layout.ranks; turn++) {
		uint32_t rank = fw->next;
		int ret = shmbell_fw_look(fw, receive, rank);

		fw->next = rank + 1 < fw->layout.ranks ? rank + 1 : 0;
		if (ret != -SHMBELL_FW_EAGAIN && ret != -SHMBELL_FW_EBUSY)
			return ret;
	}
	return -SHMBELL_FW_EAGAIN;
}

/* For a receive that names @rank: it passes over the ends before the latest send's receiver. */
static inline int shmbell_fw_look_past_ends(struct shmbell_fw *fw,
					    struct shmbell_fw_receive *receive, uint32_t rank)
{
	const struct shmbell_fw_link *link = &fw->links[rank];

	for (uint32_t tries = 0; tries <= fw->layout.slots; tries++) {
		int ret = shmbell_fw_look(fw, receive, rank);

		if (!shmbell_fw_is_end(ret) || !link->out.greeted ||
		    shmbell_fw_after(link->in.sender, link->out.greeted))
			return ret;
	}
	fw->armed = false; /* nobody will wake us for the rest */
	return -SHMBELL_FW_EAGAIN;
}

static inline int shmbell_fw_recv(struct shmbell_fw *fw, int from, void *data, size_t capacity,
				  struct shmbell_fw_status *status)
{
	bool any = from == SHMBELL_FW_ANY_RANK;
	int ret = shmbell_fw_enter(fw, any ? 0 : (uint32_t)from), filler;
	struct shmbell_fw_receive receive;

	if (ret || !status || (capacity && !data))
		return ret ? ret : -SHMBELL_FW_EINVAL;
	receive.data = data;
	receive.capacity = capacity;
	receive.status = status;
	filler = shmbell_fw_filler(fw, data);
	if (any) {
		if (filler >= 0)
			ret = shmbell_fw_look(fw, &receive, (uint32_t)filler);
		return filler < 0 || ret == -SHMBELL_FW_EAGAIN ?
			       shmbell_fw_look_around(fw, &receive) :
			       ret;
	}
	if (filler >= 0 && filler != from)
		return -SHMBELL_FW_EBUSY;
	ret = shmbell_fw_look_past_ends(fw, &receive, (uint32_t)from);
	if (ret == -SHMBELL_FW_EAGAIN && receive.in->broken)
		return shmbell_fw_report(&receive, -SHMBELL_FW_EPROTO, receive.in->sender, 0, 0);
	return ret;
}

static inline int shmbell_fw_drop(struct shmbell_fw *fw, uint32_t rank)
{
	int ret = shmbell_fw_enter(fw, rank);
	struct shmbell_fw_inbound *in;

	if (ret)
		return ret;
	in = &fw->links[rank].in;
	if (in->left && in->data)
		in->data = NULL;
	else if (in->refused)
		in->dropped = true;
	else
		return -SHMBELL_FW_EINVAL;
	fw->armed = false; /* a receive has work to do */
	return 0;
}

#endif /* SHMBELL_FIRMWARE_RECV_H */
