// SPDX-License-Identifier: MIT
/* Barrier and allgather, as blind as the real ones to ranks that have ended or that disagree. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "edition.h"

static int32_t finish(struct object *object, int64_t deadline)
{
	int64_t left = deadline - now();
	int ret;

	left = left > 0 ? left : 0;
	if (object->entered_bytes)
		ret = shmbell_allgather(object->group, object->mine, object->entered_bytes,
					object->all, left);
	else
		ret = shmbell_barrier(object->group, left);
	object->entered = ret == -ETIMEDOUT || ret == -EAGAIN;
	if (!ret)
		return 0;
	if (store_gone(deadline))
		return refuse(FAILURE, "the store has gone");
	return refuse(FAILURE, "the control timeout has passed (%s)", shmbell_last_error());
}

/* The real ones have yet to read their result from the store when the last rank has arrived. */
static int32_t lose_race(struct object *object)
{
	struct shmbell_peer_info info;

	pause_for(switches.race_ms);
	if (store_gone(0))
		return refuse(FAILURE, "the store has gone");
	for (uint32_t rank = 0; rank < object->ranks; rank++) {
		if (shmbell_peer_inspect(object->group, rank, &info) ||
		    info.state != SHMBELL_PEER_LEFT)
			continue;
		say(LEVEL_ERROR, "rank %u has destroyed the object, so this call never returns",
		    rank);
		for (;;)
			pause();
	}
	return 0;
}

int32_t control_run(struct object *object, const void *mine, uint32_t bytes)
{
	int64_t deadline = now() + object->timeout;

	if (store_gone(0))
		return refuse(FAILURE, "the store has gone");
	if (object->entered && finish(object, deadline))
		return FAILURE;
	if (bytes)
		memcpy(object->mine, mine, bytes);
	object->entered_bytes = bytes;
	if (finish(object, deadline))
		return FAILURE;
	return switches.race_ms ? lose_race(object) : 0;
}

int32_t cpu_smem_shm_control_barrier(void *handle)
{
	return object_check(handle) ?: switches_enter(__func__) ?: control_run(handle, NULL, 0);
}

int32_t cpu_smem_shm_control_allgather(void *handle, const char *mine, uint32_t bytes, char *all,
				       uint32_t all_bytes)
{
	struct object *object = handle;
	int32_t code;

	if (!mine || !all)
		return refuse(BAD_PARAMETER, "a buffer is NULL");
	if (!bytes || bytes > MOST_BYTES)
		return refuse(BAD_PARAMETER, "each rank must give 1 to %d bytes", MOST_BYTES);
	code = object_check(handle);
	if (code)
		return code;
	/* The real one gives no text either. */
	if (all_bytes != bytes * object->ranks)
		return BAD_PARAMETER;
	code = switches_enter(__func__) ?: control_run(object, mine, bytes);
	if (!code)
		memcpy(all, object->all, all_bytes);
	return code;
}
