// SPDX-License-Identifier: MIT
/* A roster whose other ranks do what the input says. It checks what the real rank tells them. */
#include "standin.h"

#include <string.h>

static service_fn *served;
static bool listening;
static struct rankset started, voting; /* the members, as rank 0 has answered them */

static bool held(const struct roster *roster, int rank)
{
	return roster->records[rank] && word_held(roster->records[rank]->holder.word);
}

static void set_state(struct roster *roster, int rank, uint32_t state)
{
	if (!roster->records[rank])
		roster->records[rank] = zeroed(sizeof(struct record));
	roster->records[rank]->rank = (uint32_t)rank;
	roster->records[rank]->holder.word = holder_word(1, state);
}

static void change(struct roster *roster, int rank, uint32_t state)
{
	set_state(roster, rank, state);
	roster->ops->changed(roster, roster->records[rank]);
}

int __wrap_roster_open(struct roster *roster, const struct socket_address *where UNUSED,
		       const struct shmbell_config *config, int64_t deadline UNUSED)
{
	EXPECT(!roster->records);
	roster->records = zeroed((size_t)self->ranks * sizeof(struct record *));
	roster->alarm = NEVER;
	listening = !config->rank;
	started = voting = (struct rankset){ 0 };
	return 0;
}

int __wrap_roster_claim(struct roster *roster UNUSED, int64_t deadline UNUSED)
{
	return 0;
}

int __wrap_roster_enter(struct roster *roster, const void *data UNUSED, size_t bytes UNUSED,
			int64_t deadline UNUSED)
{
	set_state(roster, 0, SHMBELL_HOLDER_HELD);
	set_state(roster, self->rank, SHMBELL_HOLDER_HELD);
	return 0;
}

void __wrap_roster_stop_listening(struct roster *roster UNUSED)
{
	listening = false;
}

void __wrap_roster_close(struct roster *roster)
{
	for (int rank = 0; roster->records && rank < self->ranks; rank++)
		free(roster->records[rank]);
	free(roster->records);
	roster->records = NULL;
}

int __wrap_roster_send(struct roster *roster, int rank, const void *data, size_t bytes)
{
	const struct smem_message *message = data;

	EXPECT(bytes == sizeof(*message) && message->rank < (uint32_t)self->ranks);
	EXPECT(message->type >= SMEM_START && message->type <= SMEM_NONSENSE);
	EXPECT(!rank != !self->rank && !listening);
	if (!held(roster, rank))
		return -ENOTCONN;
	if (!self->rank) {
		EXPECT((message->type == SMEM_START) != rankset_has(&started, rank));
		rankset_add(&started, rank);
	}
	if (message->type == SMEM_VERDICT || message->type == SMEM_WAITING)
		EXPECT(rankset_has(&voting, rank));
	if (message->type == SMEM_VERDICT)
		rankset_remove(&voting, rank);
	if (take_below(script, 64) < 63)
		return 0;
	return take_bool(script) ? -ENOBUFS : -ENOMEM;
}

/* Whether the real rank accepts a control message from @from, or something like one. */
static bool say(struct roster *roster, int from, uint32_t type)
{
	struct smem_message message = { .type = type, .rank = (uint32_t)from };
	size_t bytes;
	bool accepted;
	void *exact;

	if (!from)
		message.rank = take_below(script, (uint32_t)self->ranks);
	message.call = take_call();
	bytes = take_damage(script, &message, sizeof(message)) ?: 1;
	if (message.type == SMEM_VOTE)
		rankset_add(&voting, from);
	exact = memcpy(zeroed(bytes), &message, bytes);
	accepted = roster->ops->message(roster, from, exact, bytes);
	free(exact);
	return accepted;
}

/* What rank 0 hears. */
static void act_as_member(struct roster *roster, int rank, uint32_t deed)
{
	if (!held(roster, rank)) {
		if (listening)
			change(roster, rank, SHMBELL_HOLDER_HELD);
	} else if (deed == 1) {
		change(roster, rank, take_bool(script) ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_DIED);
	} else if (deed == 2 && listening) {
		roster->ops->accept_failed(roster, -EMFILE);
	} else if (!say(roster, rank, deed == 3 ? take_below(script, SMEM_DIED + 2) : SMEM_VOTE)) {
		change(roster, rank, SHMBELL_HOLDER_DIED);
	}
}

/* What another rank hears. */
static void act_as_rank_zero(struct roster *roster, int rank, uint32_t deed)
{
	uint32_t end = take_bool(script) ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_DIED;
	uint32_t type = self->started ? SMEM_VERDICT + take_below(script, 6) : SMEM_START;

	if (rank != self->rank && deed < 4)
		change(roster, rank, deed == 1 ? end : SHMBELL_HOLDER_HELD);
	else if (deed == 1)
		roster->ops->lost(roster, end, take_bool(script) ? -ENOMEM : -ECONNRESET);
	else if (!say(roster, 0, type))
		roster->ops->lost(roster, end, -EPROTO);
}

int __wrap_roster_serve(struct roster *roster)
{
	int rank = 1 + (int)take_below(script, (uint32_t)self->ranks - 1);
	uint32_t deed = take_below(script, 8);

	if (take_below(script, 64) == 63)
		return -EBADF;
	if (self->rank)
		act_as_rank_zero(roster, rank, deed);
	else
		act_as_member(roster, rank, deed);
	return 0;
}

bool __wrap_fd_await(int fd, short events UNUSED, int64_t deadline)
{
	if (fd >= 0 && script->left)
		return true;
	serial_now = (int64_t)max_u64(serial_now, deadline);
	return false;
}

int __wrap_service_start(struct service *service UNUSED, service_fn *serve)
{
	served = serve;
	return 0;
}

void run_service(void)
{
	served(&self->service, 0);
}
