// SPDX-License-Identifier: MIT
/* The operations of an smem: group, other than joining and the collectives. */
#include <stdlib.h>

#include "backend/smem/device.h"
#include "backend/smem/smem.h"
#include "backend/smem/user.h"

/* How long a leave waits for the library's own tear-down, which then goes on without it. */
#define LEAVE_GRACE SECOND

void smem_free(struct smem *s)
{
	private_close(&s->poll_fd);
	shmbell_vendor_close(s->vendor);
	pthread_mutex_destroy(&s->lock);
	free(s->context.data);
	free(s->step.mine);
	free(s->step.all);
	free(s);
	vendor_user_end(&smem_user);
}

/* Whether all that remains of the leave may depend on other ranks. */
static bool out_of_our_hands(const struct smem *s)
{
	/* Rank 0's process may exit next, so its hub must have passed the leave on. */
	if (!s->group.rank && s->members[0].state == SHMBELL_HOLDER_HELD)
		return false;
	return s->in_library || (s->destroyed && s->outlived);
}

static void leave(struct shmbell_group *group)
{
	int64_t deadline = clock_now() + LEAVE_GRACE;
	struct smem *s = to_smem(group);
	pthread_t worker = s->worker;
	bool finished;

	group_destroy(group);
	vendor_user_leaving(&smem_user);
	smem_link_leave(s);
	pthread_mutex_lock(&s->lock);
	while (!s->finished && !out_of_our_hands(s) && clock_now() < deadline)
		smem_sleep(s, deadline);
	finished = s->finished;
	s->abandoned = !finished;
	pthread_mutex_unlock(&s->lock);
	if (finished) {
		pthread_join(worker, NULL);
		smem_free(s);
	}
}

/* The common area follows rank 0's memory. */
static void *memory(struct shmbell_group *group, int rank, size_t *bytes)
{
	const struct smem *s = to_smem(group);

	if (rank == SHMBELL_COMMON) {
		*bytes = s->common_bytes;
		return s->object.window + s->memory_bytes;
	}
	*bytes = s->memory_bytes;
	return s->object.window + (size_t)rank * s->object.stride;
}

static int fd(struct shmbell_group *group)
{
	return to_smem(group)->poll_fd;
}

static void wake(struct shmbell_group *group, bool pollers_too)
{
	struct smem *s = to_smem(group);

	smem_changed(s);
	if (pollers_too)
		private_signal(s->poll_fd);
}

/* Needs both locks. Gives the number of new ends. */
static int notice_ends(struct smem *s)
{
	struct match *match = &s->group.match;
	int count = 0;

	for (int rank = 0; s->fault.kind && rank < s->group.ranks; rank++) {
		const struct holder holder = { .word = holder_word(1, s->members[rank].state) };
		bool died = s->members[rank].state == SHMBELL_HOLDER_DIED;

		if (holder.word == match->ends.rank[rank].holder.word)
			continue;
		/* Without memory, the next look tries again. */
		if (!match_end(match, rank, 1, died ? holder.word : 0))
			break;
		ends_update(&match->ends, rank, &holder);
		activity_change(s->group.activity, died);
		match_event(match);
		count++;
	}
	return count;
}

static int progress(struct shmbell_group *group)
{
	struct smem *s = to_smem(group);
	int count;

	pthread_mutex_lock(&s->lock);
	count = notice_ends(s);
	pthread_mutex_unlock(&s->lock);
	return count;
}

static void refresh(struct shmbell_group *group)
{
	progress(group);
}

static int pid(struct shmbell_group *group, shmbell_peer peer)
{
	return to_smem(group)->members[peer_rank(peer)].pid;
}

/* Whether repeating the entered collective would get further. Needs both locks. */
static bool collective_news(struct smem *s)
{
	bool regrouping = s->entered.kind == COLLECTIVE_REGROUP;

	if (!s->entered.kind || s->running || s->announced)
		return false;
	s->announced = s->fault.kind || (regrouping ? s->regroup : s->step.state) == JOB_DONE;
	return s->announced;
}

static int arm(struct shmbell_group *group)
{
	struct smem *s = to_smem(group);
	uint32_t interrupts;
	bool busy;

	if (!private_intact(s->poll_fd))
		return fail(EBADF, "arm on %s: the program has closed its descriptor",
			    group->address);
	/* First, so that an interrupt is either counted below or leaves the descriptor readable. */
	private_drain(s->poll_fd);
	interrupts = load_ordered(&group->interrupts);
	pthread_mutex_lock(&s->lock);
	notice_ends(s);
	busy = collective_news(s) || s->armed_events != group->match.events ||
	       s->armed_interrupts != interrupts;
	s->armed = !busy;
	pthread_mutex_unlock(&s->lock);
	s->armed_events = group->match.events;
	s->armed_interrupts = interrupts;
	return busy ? group_arm_refused(group) : 0;
}

const struct backend_ops smem_ops = {
	.leave = leave,
	.memory = memory,
	.fd = fd,
	.wake = wake,
	.refresh = refresh,
	.pid = pid,
	.progress = progress,
	.arm = arm,
	.collective = smem_collective,
};

bool smem_carries(const struct shmbell_group *group)
{
	return group->ops == &smem_ops;
}
