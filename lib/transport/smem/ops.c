// SPDX-License-Identifier: MIT
/* The transport's operations. It carries no packets. */
#include <stdlib.h>
#include <string.h>

#include "transport/smem/smem.h"

/* How long a leave waits for the library's own tear-down, which then goes on without it. */
#define LEAVE_GRACE SECOND

struct smem *smem_of(struct transport *t)
{
	return t->ops == &smem_ops ? container_of(t, struct smem, transport) : NULL;
}

static int check_object(struct endpoint *ep, struct waiter *waiter UNUSED)
{
	return smem_test(smem_of(ep->transport), NULL, NULL);
}

/* The worker's first step is to make the object. */
static int start(struct transport *t, int64_t deadline)
{
	struct waiter waiter = { .check = check_object,
				 .subject.peer = SHMBELL_ANY_RANK,
				 .uninterruptible = true };
	int64_t now = clock_now();
	struct smem *s = smem_of(t);
	int ret = endpoint_wait(t->ep, &waiter, deadline > now ? deadline - now : 0);

	if (wait_ended(ret))
		return fail(ETIMEDOUT, "timed out after %s waiting for %s",
			    text_time(s->timeout_ns).s, smem_awaited(s).s);
	return ret == -EIO ? smem_fault(s) : ret;
}

void smem_free(struct smem *s)
{
	private_close(&s->wakeup.fd);
	shmbell_vendor_close(s->vendor);
	pthread_mutex_destroy(&s->lock);
	free(s->mine);
	free(s->all);
	free(s);
	vendor_user_end(&smem_user);
}

/* The connection stays until the worker has destroyed the object, so the leave is sent ahead. */
static void leave_and_close(struct transport *t)
{
	int64_t deadline = clock_now() + LEAVE_GRACE;
	struct smem *s = smem_of(t);
	bool outlived, finished;

	vendor_user_leaving(&smem_user);
	pthread_mutex_lock(&s->lock);
	outlived = !s->rank && smem_connected(s);
	smem_submit(s, &(struct smem_message){ .type = SMEM_LEFT, .rank = s->rank });
	roster_leave(&s->roster, NULL);
	s->leaving = true;
	futex_count(&s->wakeup.count);
	/* Wait only while what remains depends on no other rank. */
	while (!s->finished && !s->in_library && !(s->destroyed && outlived) &&
	       clock_now() < deadline)
		smem_sleep(s, deadline);
	finished = s->finished;
	s->abandoned = !finished;
	pthread_mutex_unlock(&s->lock);
	if (finished) {
		pthread_join(s->worker, NULL);
		smem_free(s);
	}
}

static void refresh(struct transport *t)
{
	struct smem *s = smem_of(t);
	uint8_t ends[MAX_RANKS];

	pthread_mutex_lock(&s->lock);
	memcpy(ends, s->ends, sizeof(ends));
	pthread_mutex_unlock(&s->lock);
	for (int rank = 0; rank < s->ranks; rank++)
		if (ends[rank] && word_held(endpoint_holder(t->ep, rank)))
			endpoint_set_holder(t->ep, rank,
					    &(struct holder){ .word = holder_word(1, ends[rank]) });
}

static int pid(struct transport *t, shmbell_peer peer)
{
	return smem_of(t)->pids[peer_rank(peer)];
}

static void take_news(struct transport *t, enum poll_mode mode UNUSED)
{
	struct smem *s = smem_of(t);

	refresh(t);
	if (s->unannounced && smem_test(s, NULL, NULL) != -EINPROGRESS) {
		s->unannounced = false;
		endpoint_event(t->ep);
	}
}

static int read_nothing(struct transport *t UNUSED, int rank UNUSED)
{
	return 0;
}

/* The common area follows rank 0's memory. */
static void *memory(struct transport *t, int rank, size_t *bytes)
{
	const struct smem *s = smem_of(t);

	if (rank == SHMBELL_COMMON) {
		*bytes = s->common_bytes;
		return s->object.window + s->memory_bytes;
	}
	*bytes = s->memory_bytes;
	return s->object.window + (size_t)rank * s->object.stride;
}

const struct transport_ops smem_ops = {
	.start = start,
	.close = leave_and_close,
	.refresh = refresh,
	.pid = pid,
	.poll = take_news,
	.read = read_nothing,
	.sleep = wakeup_sleep,
	.wake = wakeup_wake,
	.fd = wakeup_fd,
	.arm = wakeup_arm,
	.memory = memory,
};
