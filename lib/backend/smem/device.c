// SPDX-License-Identifier: MIT
#include "backend/smem/device.h"

#include <string.h>

#include <shmbell/smem.h>

#include "backend/smem/smem.h"

#define CALL "setting the context"

_Static_assert(SHMBELL_SMEM_MTE == SMEM_OP_MTE && SHMBELL_SMEM_SDMA == SMEM_OP_SDMA &&
		       SHMBELL_SMEM_RDMA == SMEM_OP_RDMA &&
		       SHMBELL_SMEM_CONTEXT_BYTES == SMEM_MAX_PIECE,
	       "the public values are the library's");

/* A caller that gave up may have left its copy under way. */
static bool take_turn(struct smem *s)
{
	if (s->context.taken || s->context.state == JOB_POSTED)
		return false;
	s->context.taken = true;
	return true;
}

static bool copied(struct smem *s)
{
	return s->context.state == JOB_DONE;
}

int smem_set_context(struct shmbell_group *group, const void *data, size_t bytes,
		     int64_t timeout_ns)
{
	int64_t deadline = smem_deadline(timeout_ns);
	struct smem *s = to_smem(group);
	int ret = timeout_ns ? smem_wait(s, take_turn, deadline) : -EAGAIN;

	if (ret)
		return group_wait_failed(group, CALL, ret, timeout_ns, smem_spec.file);
	memcpy(s->context.data, data, bytes);
	s->context.bytes = (uint32_t)bytes;
	smem_post(s, &s->context.state);

	ret = smem_wait(s, copied, deadline);
	if (ret)
		group_wait_failed(group, CALL, ret, timeout_ns, smem_spec.file);
	else if (s->context.error)
		ret = fail(-s->context.error, CALL " on %s: %s", group->address, s->context.why);

	pthread_mutex_lock(&s->lock);
	s->context.taken = false;
	smem_changed(s);
	pthread_mutex_unlock(&s->lock);
	return ret;
}

/* A local query that touches no device, so any thread can make it. */
int smem_reach(struct shmbell_group *group, int rank, uint32_t *ways)
{
	int ret = smem_object_reach(&to_smem(group)->object, rank, ways);

	if (ret)
		error_prefix("reach on %s: ", group->address);
	return ret;
}
