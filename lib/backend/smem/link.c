// SPDX-License-Identifier: MIT
/* The thread that listens to the hub once the group is complete. */

#include "backend/smem/smem.h"
#include "base/await.h"
#include "base/log.h"
#include "base/thread.h"

void smem_record_fault(struct smem *s, const struct smem_note *fault)
{
	struct smem_member *member = &s->members[fault->rank];

	if (!s->fault.kind)
		s->fault = *fault;
	if (fault->kind == SMEM_LEFT && fault->rank == s->group.rank)
		s->outlived = fault->ranks;
	if (member->state == SHMBELL_HOLDER_HELD && fault->kind == SMEM_LEFT)
		member->state = SHMBELL_HOLDER_LEFT;
	if (member->state == SHMBELL_HOLDER_HELD && fault->kind == SMEM_DIED) {
		member->state = SHMBELL_HOLDER_DIED;
		if (!s->leaving)
			log_at(SHMBELL_LOG_WARNING, "%s: %s died", s->group.address,
			       text_rank(fault->rank, member->pid).s);
	}
	smem_news(s);
}

/* Whether @note may come now. */
static bool take(struct smem *s, const struct smem_note *note)
{
	if (note->type == SMEM_WAITING) {
		s->awaited = note->rank;
	} else if (note->type == SMEM_VERDICT && s->voting) {
		s->voting = false;
		s->verdict = *note;
		smem_changed(s);
	} else if (note->type == SMEM_FAULT && note->kind) {
		smem_record_fault(s, note);
	} else {
		return false;
	}
	return true;
}

static void *run(void *argument)
{
	struct smem *s = argument;
	struct smem_note note;
	int ret = 0;

	while (!ret || ret == -EAGAIN) {
		fd_await(s->wire.fd, POLLIN, NEVER);
		ret = smem_note_read(&s->wire, s->group.ranks, &note);
		pthread_mutex_lock(&s->lock);
		if (!ret && !take(s, &note))
			ret = -EPROTO;
		pthread_mutex_unlock(&s->lock);
	}
	note = (struct smem_note){ .kind = ret == -EPROTO ? SMEM_NONSENSE : SMEM_DIED };
	pthread_mutex_lock(&s->lock);
	s->unlinked = true;
	smem_record_fault(s, &note);
	pthread_mutex_unlock(&s->lock);
	return NULL;
}

/* Detached, like the hub, since a worker that is stuck would never join it. */
int smem_link_start(struct smem *s)
{
	pthread_t thread;
	int ret = thread_start(&thread, "shmbell-link", run, s);

	if (!ret)
		pthread_detach(thread);
	s->linked = !ret;
	return ret;
}

void smem_link_leave(struct smem *s)
{
	const struct smem_note note = { .type = SMEM_FAULT,
					.rank = (uint16_t)s->group.rank,
					.kind = SMEM_LEFT };

	pthread_mutex_lock(&s->lock);
	s->leaving = true;
	smem_note_send(&s->wire, &note, 1);
	pthread_mutex_unlock(&s->lock);
	smem_changed(s);
}

void smem_link_stop(struct smem *s)
{
	struct smem_note ignored;

	if (s->wire.fd < 0)
		return;
	/* Rank 0 reads on until its hub has given up the port, and has closed this connection. */
	if (private_intact(s->wire.fd))
		shutdown(s->wire.fd, s->group.rank ? SHUT_RDWR : SHUT_WR);
	pthread_mutex_lock(&s->lock);
	while (s->linked && !s->unlinked)
		smem_sleep(s, NEVER);
	pthread_mutex_unlock(&s->lock);
	while (!s->group.rank && smem_note_read(&s->wire, MAX_RANKS, &ignored) != -ECONNRESET)
		fd_await(s->wire.fd, POLLIN, NEVER);
	private_close(&s->wire.fd);
}
