// SPDX-License-Identifier: MIT
/* Waiting in the roster until all ranks have come. The joining thread serves it meanwhile. */
#include "transport/smem/smem.h"
#include "bootstrap/descriptors.h"
#include "base/await.h"

#define REDIAL_PAUSE (10 * MILLISECOND)

static int timed_out(const struct smem *s)
{
	struct record *const *records = s->roster.records;
	int rank = 1;

	while (rank < s->ranks && records[rank] && word_held(records[rank]->holder.word))
		rank++;
	/* If all have come, it is rank 0 that has not said so. */
	return fail(ETIMEDOUT, "timed out after %s waiting for rank %d", text_time(s->timeout_ns).s,
		    rank < s->ranks ? rank : 0);
}

static int await_start(struct smem *s, int64_t deadline)
{
	while (!s->started && (s->rank || smem_connected(s) < s->ranks - 1)) {
		if (clock_now() >= deadline)
			return timed_out(s);
		if (s->unlinked)
			return fail(-s->unlinked, "cannot connect to %s: %s",
				    s->rank ? "rank 0" : "all ranks", text_errno(-s->unlinked).s);
		fd_await(s->roster.fd, POLLIN, (int64_t)min_u64(s->roster.alarm, deadline));
		smem_serve(s);
	}
	if (s->rank)
		return 0;
	/* The vendor's store needs the port. */
	roster_stop_listening(&s->roster);
	s->unlinked = 0;
	for (int rank = 0; rank < s->ranks; rank++)
		smem_answer(s, rank, &(struct smem_message){ .type = SMEM_START });
	return 0;
}

int smem_meet(struct smem *s, const struct socket_address *where, struct join_request *request)
{
	int64_t deadline = request->deadline;

	for (;;) {
		int ret;

		s->unlinked = 0;
		/* The port may still belong to the store of a group that is just ending. */
		s->roster = (struct roster){ .ops = &smem_roster_ops,
					     .address = s->address,
					     .scheme = ROSTER_SMEM,
					     .job = request->job,
					     .patient = true };
		ret = roster_open(&s->roster, where, request->config, deadline);
		if (!ret && !s->rank && !descriptors_free(s->ranks - 1))
			return descriptors_refused("a connection to each rank");
		ret = ret ?: roster_claim(&s->roster, deadline);
		ret = ret ?: roster_enter(&s->roster, NULL, 0, deadline);
		ret = ret ?: await_start(s, deadline);
		request->may_pass = s->roster.may_pass;
		if (ret != -ECONNRESET)
			return ret;
		/* Rank 0 has given up, and may try again. */
		fd_await(-1, 0, (int64_t)min_u64(clock_now() + REDIAL_PAUSE, deadline));
		if (clock_now() >= deadline)
			return fail(ETIMEDOUT,
				    "timed out after %s waiting for rank 0, which hung up",
				    text_time(s->timeout_ns).s);
		roster_close(&s->roster);
	}
}
