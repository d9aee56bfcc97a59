// SPDX-License-Identifier: MIT
/* The link to the other ranks: serving the roster, and what its news and control messages mean. */
#include <stdio.h>
#include <sys/epoll.h>

#include "transport/smem/smem.h"

static struct smem *owner(struct roster *roster)
{
	return container_of(roster, struct smem, roster);
}

void smem_record_fault(struct smem *s, const struct smem_message *fault)
{
	uint8_t end = fault->type == SMEM_LEFT ? SHMBELL_HOLDER_LEFT :
		      fault->type == SMEM_DIED ? SHMBELL_HOLDER_DIED :
						 0;

	/* A leave comes again when its connection closes. Only rank 0's worker waits for that. */
	if (s->ends[fault->rank]) {
		futex_count(&s->wakeup.count);
		return;
	}
	s->ends[fault->rank] = end;
	if (!s->fault.type)
		s->fault = *fault;
	smem_news(s);
}

/* Until the start, a rank that ends only makes room for another holder. */
static void record_end(struct smem *s, uint32_t rank, uint32_t state)
{
	uint32_t type = state == SHMBELL_HOLDER_LEFT ? SMEM_LEFT : SMEM_DIED;

	if (s->started && state != SHMBELL_HOLDER_HELD)
		smem_record_fault(s, &(struct smem_message){ .type = type, .rank = rank });
}

/* The others learn of this when we leave. */
static void give_up(struct smem *s, int error)
{
	if (s->fault.type)
		return;
	s->own_error = error;
	snprintf(s->own_why, sizeof(s->own_why), "cannot talk to the other ranks: %s",
		 text_errno(-error).s);
	smem_record_fault(s, &(struct smem_message){ .type = SMEM_FAILED, .rank = s->rank });
}

static bool start(struct smem *s)
{
	for (int rank = 0; rank < s->ranks; rank++) {
		if (!s->roster.records[rank])
			return false;
		s->pids[rank] = roster_pid(&s->roster, s->roster.records[rank]);
	}
	s->started = true;
	for (int rank = 0; rank < s->ranks; rank++)
		record_end(s, rank, word_state(s->roster.records[rank]->holder.word));
	return true;
}

/* Whether @message may come now. */
static bool take_from_rank_zero(struct smem *s, const struct smem_message *message)
{
	if (!s->started)
		return message->type == SMEM_START && start(s);
	if (message->type == SMEM_WAITING) {
		s->awaited = (int)message->rank;
	} else if (message->type == SMEM_VERDICT && s->voting) {
		s->voting = false;
		s->verdict = *message;
		futex_count(&s->wakeup.count);
	} else if (message->type >= SMEM_LEFT && message->type <= SMEM_NONSENSE) {
		smem_record_fault(s, message);
	} else {
		return false;
	}
	return true;
}

static void send_to(struct smem *s, int to, const struct smem_message *message)
{
	int ret = roster_send(&s->roster, to, message, sizeof(*message));

	if (ret && ret != -ENOTCONN)
		give_up(s, ret == -ENOMEM ? ret : -EPROTO);
}

void smem_answer(struct smem *s, int to, const struct smem_message *message)
{
	if (to)
		send_to(s, to, message);
	else
		take_from_rank_zero(s, message);
}

static void pass_on(struct smem *s, const struct smem_message *fault)
{
	for (int rank = 0; rank < s->ranks; rank++)
		smem_answer(s, rank, fault);
}

/* Whether @message may come now. */
static bool take_as_rank_zero(struct smem *s, const struct smem_message *message)
{
	if (message->type == SMEM_VOTE)
		return smem_tally(s, message);
	if (message->type != SMEM_LEFT && message->type != SMEM_FAILED)
		return false;
	pass_on(s, message);
	return true;
}

void smem_submit(struct smem *s, const struct smem_message *message)
{
	if (s->rank)
		send_to(s, 0, message);
	else
		take_as_rank_zero(s, message);
}

static bool heard(struct roster *roster, int from, const void *data, size_t bytes)
{
	const struct smem_message *message = data;
	struct smem *s = owner(roster);
	bool whole = bytes == sizeof(*message) && message->rank < (uint32_t)s->ranks;

	if (s->rank)
		return whole && take_from_rank_zero(s, message);
	if (!s->started)
		return false;
	if (whole && (int)message->rank == from && take_as_rank_zero(s, message))
		return true;
	pass_on(s, &(struct smem_message){ .type = SMEM_NONSENSE, .rank = from });
	return false;
}

static void changed(struct roster *roster, const struct record *record)
{
	record_end(owner(roster), record->rank, word_state(record->holder.word));
}

static void lost(struct roster *roster, uint32_t state, int error)
{
	struct smem *s = owner(roster);

	s->unlinked = error;
	if (!s->started)
		return;
	if (error == -ECONNRESET)
		record_end(s, 0, state);
	else if (error == -EPROTO)
		smem_record_fault(s, &(struct smem_message){ .type = SMEM_NONSENSE });
	else
		give_up(s, error);
}

static void accept_failed(struct roster *roster, int error)
{
	owner(roster)->unlinked = error;
}

const struct roster_ops smem_roster_ops = {
	.changed = changed,
	.lost = lost,
	.message = heard,
	.accept_failed = accept_failed,
};

int smem_connected(const struct smem *s)
{
	int count = 0;

	for (int rank = 1; rank < s->ranks; rank++)
		count += s->roster.records[rank] && word_held(s->roster.records[rank]->holder.word);
	return count;
}

void smem_serve(struct smem *s)
{
	if (s->unlinked || !roster_serve(&s->roster))
		return;
	s->unlinked = -EBADF;
	if (s->started)
		give_up(s, -EBADF);
}

static void serve(struct service *service, uint32_t events UNUSED)
{
	struct smem *s = container_of(service, struct smem, service);

	pthread_mutex_lock(&s->lock);
	smem_serve(s);
	if (s->tell_at != NEVER && clock_now() >= s->tell_at)
		smem_tell_awaited(s);
	service_schedule(service,
			 s->unlinked ? s->tell_at : (int64_t)min_u64(s->tell_at, s->roster.alarm));
	if (s->unlinked)
		service_watch(service, -1, 0);
	pthread_mutex_unlock(&s->lock);
}

int smem_link(struct smem *s)
{
	int ret = service_start(&s->service, serve);

	if (ret)
		return ret;
	ret = service_watch(&s->service, s->roster.fd, EPOLLIN);
	return ret ? fail(-ret, "cannot watch the roster: %s", text_errno(-ret).s) : 0;
}

void smem_unlink(struct smem *s)
{
	service_stop(&s->service);
	roster_close(&s->roster);
}
