// SPDX-License-Identifier: MIT
/* The roster's calls, which go on to rank 0's part or to a member's. */
#include "bootstrap/protocol.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "bootstrap/pids.h"

#define EVENTS 64

int roster_watch(struct roster *roster, int operation, int fd, uint32_t events,
		 struct connection *connection)
{
	struct epoll_event event = { .events = events, .data.ptr = connection };

	return epoll_ctl(roster->fd, operation, fd, &event);
}

void roster_keep(struct roster *roster, struct record *record)
{
	free(roster->records[record->rank]);
	roster->records[record->rank] = record;
}

bool roster_take_message(struct roster *roster, int rank, const struct control *control)
{
	size_t bytes = control->bytes - sizeof(*control);

	return control->kind == CONTROL_MESSAGE && bytes && bytes <= ROSTER_MESSAGE_MAX &&
	       roster->ops->message(roster, rank, control + 1, bytes);
}

static int open_part(struct roster *roster, const struct socket_address *where,
		     const struct shmbell_config *config, int64_t deadline)
{
	if (config->flags & SHMBELL_ATTACH)
		return member_open(roster, where, config, deadline);
	roster->sizes = (struct roster_sizes){ (uint32_t)config->ranks, 0, config->memory_bytes,
					       config->common_bytes };
	if (config->rank == SHMBELL_ANY_RANK && config->ranks == 1)
		return fail(EUSERS, "no rank other than 0 is free");
	return config->rank ? member_open(roster, where, config, deadline) :
			      hub_open(roster, where);
}

int roster_open(struct roster *roster, const struct socket_address *where,
		const struct shmbell_config *config, int64_t deadline)
{
	int ret;

	roster->alarm = NEVER;
	roster->may_pass = false;
	roster->fd = private_fd(epoll_create1(EPOLL_CLOEXEC));
	if (roster->fd < 0)
		return fail_errno("make the group's descriptors");
	ret = open_part(roster, where, config, deadline);
	if (ret)
		return ret;
	roster->records = calloc(roster->sizes.ranks, sizeof(struct record *));
	return roster->records ? 0 : fail(ENOMEM, "out of memory");
}

static void describe(struct record *own, enum control_kind kind, size_t data_bytes)
{
	*own = (struct record){
		.control = { kind, (uint32_t)(sizeof(struct record) + data_bytes) },
		.holder.word = holder_word(1, SHMBELL_HOLDER_HELD),
		.pid_space = pid_space(),
		.pid = getpid(),
	};
}

int roster_claim(struct roster *roster, int64_t deadline)
{
	struct record claim;

	describe(&claim, CONTROL_CLAIM, 0);
	if (roster->member)
		return member_claim(roster, &claim, deadline);
	roster->rank = 0;
	roster->holder = claim.holder;
	if (getrandom(&roster->nonce, sizeof(roster->nonce), GRND_NONBLOCK) < 0)
		roster->nonce = (uint64_t)clock_now() ^ (uint64_t)claim.pid << 40;
	return 0;
}

int roster_enter(struct roster *roster, const void *data, size_t bytes, int64_t deadline)
{
	struct record *own = malloc(sizeof(*own) + bytes);
	int ret;

	if (!own) {
		roster_leave(roster, NULL);
		return fail(ENOMEM, "out of memory");
	}
	describe(own, CONTROL_RECORD, bytes);
	if (bytes)
		memcpy(own->data, data, bytes);
	if (roster->hub) {
		hub_enter(roster, own);
		return 0;
	}
	ret = member_enter(roster, own, deadline);
	free(own);
	return ret;
}

int roster_serve(struct roster *roster)
{
	struct epoll_event events[EVENTS];
	int count;

	if (!private_intact(roster->fd))
		return -EBADF;
	count = epoll_wait(roster->fd, events, EVENTS, 0);
	if (roster->hub)
		hub_serve(roster, events, count);
	else if (count > 0)
		member_serve(roster);
	return 0;
}

int roster_send(struct roster *roster, int rank, const void *data, size_t bytes)
{
	struct {
		struct control control;
		char data[ROSTER_MESSAGE_MAX];
	} message = { .control = { CONTROL_MESSAGE, (uint32_t)(sizeof(struct control) + bytes) } };

	memcpy(message.data, data, bytes);
	if (roster->hub)
		return hub_send(roster, rank, &message.control);
	return connection_post(roster, &roster->member->connection, &message.control);
}

void roster_leave(struct roster *roster, const struct rankset *receivers)
{
	struct leaving leaving = { .control = { CONTROL_LEAVING, sizeof(leaving) } };

	if (receivers)
		leaving.receivers = *receivers;
	roster_stop_listening(roster);
	if (roster->hub)
		hub_leave(roster, &leaving);
	if (roster->member)
		connection_post(roster, &roster->member->connection, &leaving.control);
}

void roster_close(struct roster *roster)
{
	if (roster->hub)
		hub_close(roster);
	if (roster->member)
		connection_close(&roster->member->connection);
	free(roster->member);
	roster->member = NULL;
	private_close(&roster->fd);
	for (uint32_t rank = 0; roster->records && rank < roster->sizes.ranks; rank++)
		free(roster->records[rank]);
	free(roster->records);
	roster->records = NULL;
}

int roster_pid(const struct roster *roster, const struct record *record)
{
	uint64_t ours = roster->records[roster->rank]->pid_space;

	return ours && record->pid_space == ours && record->pid > 0 ? record->pid : 0;
}
