// SPDX-License-Identifier: MIT
#include "transport/smem/device.h"

#include <string.h>

#include <shmbell/smem.h>

#include "transport/smem/smem.h"

#define CALL "setting the context"

_Static_assert(SHMBELL_SMEM_MTE == SMEM_OP_MTE && SHMBELL_SMEM_SDMA == SMEM_OP_SDMA &&
		       SHMBELL_SMEM_RDMA == SMEM_OP_RDMA &&
		       SHMBELL_SMEM_CONTEXT_BYTES == SMEM_MAX_PIECE,
	       "the public values are the library's");

struct copy {
	struct waiter waiter;
	const void *data;
	size_t bytes;
	bool posted;
};

/* Threads take turns, and one that gave up may have left its copy under way. */
static int check_copy(struct endpoint *ep, struct waiter *waiter)
{
	struct copy *copy = container_of(waiter, struct copy, waiter);
	struct smem *s = smem_of(ep->transport);
	bool done;

	pthread_mutex_lock(&s->lock);
	if (!s->context_taken && !s->context.posted) {
		memcpy(s->context_data, copy->data, copy->bytes);
		s->context = (struct smem_job){ .posted = true, .bytes = copy->bytes };
		s->context_taken = true;
		copy->posted = true;
		futex_count(&s->wakeup.count);
	}
	done = copy->posted && !s->context.posted;
	pthread_mutex_unlock(&s->lock);
	return done ? 0 : -EINPROGRESS;
}

int smem_set_context(struct smem *s, const void *data, size_t bytes, int64_t timeout_ns)
{
	struct copy copy = { .waiter = { .check = check_copy, .subject.peer = SHMBELL_ANY_RANK },
			     .data = data,
			     .bytes = bytes };
	struct endpoint *ep = s->transport.ep;
	int ret = timeout_ns ? endpoint_wait(ep, &copy.waiter, timeout_ns) : -EAGAIN;

	if (ret)
		endpoint_wait_failed(ep, CALL, ret, timeout_ns, smem_spec.file);
	else if (s->context_error)
		ret = fail(-s->context_error, CALL " on %s: %s", ep->address, s->context_why);
	if (copy.posted) {
		s->context_taken = false;
		futex_count(&s->wakeup.count);
	}
	return ret;
}

/* A local query that touches no device, so any thread can make it. */
int smem_reach(struct smem *s, int rank, uint32_t *ways)
{
	int ret = smem_object_reach(&s->object, rank, ways);

	if (ret)
		error_prefix("reach on %s: ", s->address);
	return ret;
}
