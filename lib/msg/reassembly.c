// SPDX-License-Identifier: MIT
#include "msg/reassembly.h"

static struct shmbell_message **flowing(struct match *match, int rank, uint32_t id)
{
	return id ? &match->reassembly[rank].cleared : &match->reassembly[rank].started;
}

int reassembly_append(struct match *match, int rank, uint32_t id, const void *data, size_t bytes)
{
	struct shmbell_message **place = flowing(match, rank, id), *message = *place;
	uint64_t left = message ? message->envelope.bytes - message->received : 0;

	if (unlikely(!bytes) && message && message->place) {
		data = message->place;
		bytes = message->envelope.bytes;
	}
	if (!bytes || bytes > left || message->id != id || message->direct)
		return -EPROTO;
	if (bytes == left)
		*place = NULL;
	match_append(match, message, data, bytes);
	return 0;
}

void reassembly_cancel(struct match *match, int rank, uint32_t id)
{
	struct shmbell_message **place = flowing(match, rank, id), *message = *place;

	if (message && message->id == id)
		*place = NULL;
	else
		message = id ? match_announced(match, rank, id) : NULL;
	if (message)
		match_abort(match, message, -ENOMSG);
}

void reassembly_abort(struct match *match, int rank, int reason)
{
	struct reassembly *reassembly = &match->reassembly[rank];
	struct shmbell_message *message;

	if (reassembly->started)
		match_abort(match, reassembly->started, reason);
	if (reassembly->cleared)
		match_abort(match, reassembly->cleared, reason);
	*reassembly = (struct reassembly){ 0 };
	while ((message = match_announced(match, rank, 0)))
		match_abort(match, message, reason);
}

uint64_t reassembly_half_way(struct match *match)
{
	uint64_t bytes = 0;

	for_each_rank(rank, &match->cleared) {
		if (match->reassembly[rank].cleared)
			bytes += match->reassembly[rank].cleared->charge;
		else
			rankset_remove(&match->cleared, rank);
	}
	return bytes;
}
