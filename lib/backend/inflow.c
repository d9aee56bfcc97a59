// SPDX-License-Identifier: MIT
#include "backend/inflow.h"

static struct shmbell_message **flowing(struct match *match, int rank, uint64_t id)
{
	return id ? &match->inflows[rank].granted : &match->inflows[rank].started;
}

int inflow_append(struct match *match, int rank, uint64_t id, const void *data, size_t bytes)
{
	struct shmbell_message **place = flowing(match, rank, id), *message = *place;

	if (!message || message->id != id || !bytes || bytes > message->bytes - message->received)
		return -EPROTO;
	if (bytes == message->bytes - message->received)
		*place = NULL;
	match_append(match, message, data, bytes);
	return 0;
}

void inflow_withdraw(struct match *match, int rank, uint32_t id)
{
	struct shmbell_message **place = flowing(match, rank, id), *message = *place;

	if (message && message->id == id)
		*place = NULL;
	else
		message = id ? match_offer(match, rank, id) : NULL;
	if (message)
		match_abort(match, message, -ENOMSG);
}

void inflow_abort(struct match *match, int rank, int reason)
{
	struct inflow *inflow = &match->inflows[rank];
	struct shmbell_message *offer;

	if (inflow->started)
		match_abort(match, inflow->started, reason);
	if (inflow->granted)
		match_abort(match, inflow->granted, reason);
	*inflow = (struct inflow){ 0 };
	while ((offer = match_offer(match, rank, 0)))
		match_abort(match, offer, reason);
}

uint64_t inflow_half_way(const struct match *match, int ranks)
{
	uint64_t bytes = 0;

	for (int rank = 0; rank < ranks; rank++)
		if (match->inflows[rank].granted)
			bytes += match->inflows[rank].granted->charge;
	return bytes;
}
