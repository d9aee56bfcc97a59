// SPDX-License-Identifier: MIT
#include "msg/team.h"

#include <stdlib.h>

#include "msg/msg.h"
#include "progress/progress.h"

/*
 * A notice's tag has the receiver's id. That of a leave also has the sender's, and the receiver's serial,
 * since the receiver may have given up the team before it began, and have the id for another by now.
 */
#define NOTICE_TO_SHIFT 32
#define NOTICE_FROM_SHIFT 40

static shmbell_peer member_peer(const struct team *team, int rank)
{
	return peer_make(rank, team->member[rank].generation);
}

static bool has_ended(const struct msg *msg, shmbell_peer peer)
{
	return endpoint_resolve(msg->ep, &peer);
}

/* Whether nothing more can come for a team that is closed. */
static bool has_drained(const struct msg *msg, const struct team *team)
{
	for_each_rank(rank, &team->unconfirmed)
		if (!msg_closed(msg->ep, member_peer(team, rank)) &&
		    !rankset_has(&msg->match.broken, rank))
			return false;
	return true;
}

static void release(struct msg *msg, struct team *team)
{
	for_each_rank(rank, &team->unconfirmed)
		msg->queues[rank].notices.leaves &= ~(1U << (team->address.id - 1));
	msg->match.teams[team->address.id] = NULL;
	free(team);
}

int team_reserve(struct msg *msg, struct team **result)
{
	int ret = -ENOSPC;

	for (int id = 1; id <= teams_limit(msg->ep->ranks); id++) {
		struct team *team = msg->match.teams[id];

		if (team && team->state != TEAM_CLOSED)
			continue;
		if (team && !has_drained(msg, team)) {
			ret = -EAGAIN;
			continue;
		}
		if (team)
			release(msg, team);
		team = calloc(1, sizeof(*team) + (size_t)msg->ep->ranks * sizeof(*team->member));
		if (!team)
			return -ENOMEM;
		team->address = (struct team_address){ ++msg->team_serial, (uint32_t)id };
		*result = msg->match.teams[id] = team;
		return 0;
	}
	return ret;
}

static void note_death(const struct msg *msg, struct team *team, int rank)
{
	shmbell_peer member = member_peer(team, rank);

	if (rankset_has(&team->members, rank) && endpoint_resolve(msg->ep, &member) == -ECONNRESET)
		rankset_add(&team->died, rank);
}

void team_add(struct msg *msg, struct team *team, shmbell_peer peer, struct team_address address)
{
	int rank = peer_rank(peer);

	team->state = TEAM_OPEN;
	team->member[rank] =
		(struct team_member){ peer_generation(peer), address.serial, (uint8_t)address.id };
	rankset_add(&team->members, rank);
	note_death(msg, team, rank);
}

void team_empty(struct team *team)
{
	rankset_clear(&team->members);
	rankset_clear(&team->died);
}

void teams_holder_changed(struct msg *msg, int rank)
{
	for (int id = 1; id <= MAX_TEAMS; id++)
		if (msg->match.teams[id])
			note_death(msg, msg->match.teams[id], rank);
}

int team_next_death(const struct team *team, enum team_report report, int rank)
{
	for (; (rank = rankset_next(&team->died, rank)) >= 0; rank++)
		if (!rankset_has(&team->left, rank) && !rankset_has(&team->reported[report], rank))
			break;
	return rank;
}

void team_confirm_owed(struct msg *msg, struct team *team)
{
	for_each_rank(rank, &team->owed) {
		rankset_remove(&team->owed, rank);
		if (has_ended(msg, member_peer(team, rank)))
			continue;
		msg->queues[rank].notices.confirms |= 1U << (team->member[rank].id - 1);
		send_advance(msg, rank);
	}
}

/* Without a thread they wait for the next call, as with SHMBELL_ONE_THREAD. */
void teams_track_leaves(struct msg *msg)
{
	struct progress *p = msg->ep->progress;
	bool due = false;

	for_each_rank(rank, &msg->ep->sending)
		due |= !!msg->queues[rank].notices.leaves;
	if (due && !msg->leaving) {
		msg->leaving = !background_prepare(p) && background_add_request(p);
	} else if (!due && msg->leaving) {
		msg->leaving = false;
		background_remove_request(p);
	}
}

void team_close(struct msg *msg, struct team *team)
{
	if (!team)
		return;
	team->state = TEAM_CLOSED;
	match_drop_context(&msg->match, (uint8_t)team->address.id);
	team_stop_reading(msg, team);
	team->unconfirmed = team->members;
	for_each_rank(rank, &team->members) {
		if (has_ended(msg, member_peer(team, rank)))
			continue;
		if (!team->member[rank].id) {
			rankset_remove(&team->unconfirmed, rank);
			continue;
		}
		msg->queues[rank].notices.leaves |= 1U << (team->address.id - 1);
		send_advance(msg, rank);
	}
	teams_track_leaves(msg);
}

uint64_t notice_next(const struct msg *msg, const struct notices *notices, int rank)
{
	const struct team *team;

	if (notices->confirms)
		return (uint64_t)__builtin_ffs((int)notices->confirms) << NOTICE_TO_SHIFT;
	team = msg->match.teams[__builtin_ffs((int)notices->leaves)];
	return (uint64_t)team->address.id << NOTICE_FROM_SHIFT |
	       (uint64_t)team->member[rank].id << NOTICE_TO_SHIFT | team->member[rank].serial;
}

void notice_sent(struct notices *notices)
{
	uint32_t *ids = notices->confirms ? &notices->confirms : &notices->leaves;

	*ids &= *ids - 1;
}

void team_mark_left(struct msg *msg, struct team *team, int rank)
{
	struct handler *handler;

	rankset_add(&team->left, rank);
	send_fail_context(msg, rank, (uint8_t)team->address.id);
	match_review(&msg->match, rank);
	list_for_each_entry(handler, &msg->ep->handlers, node)
		if (handler->changed && handler != &msg->handler)
			handler->changed(handler, rank);
}

int notice_take(struct msg *msg, shmbell_peer from, uint64_t tag)
{
	uint64_t to_id = (uint8_t)(tag >> NOTICE_TO_SHIFT), from_id = tag >> NOTICE_FROM_SHIFT;
	struct team *team = to_id <= MAX_TEAMS ? msg->match.teams[to_id] : NULL;
	int rank = peer_rank(from);

	if (!to_id || to_id > MAX_TEAMS || from_id > MAX_TEAMS)
		return -EPROTO;
	if (!from_id) {
		if (team && from == member_peer(team, rank))
			rankset_remove(&team->unconfirmed, rank);
		endpoint_event(msg->ep);
		return 0;
	}
	if (team && team->address.serial == (uint32_t)tag && team->state != TEAM_CLOSED) {
		team_mark_left(msg, team, rank);
		if (team->reading && team->member[rank].id == from_id) {
			rankset_add(&team->owed, rank);
			return 0;
		}
	}
	if (!has_ended(msg, from)) {
		msg->queues[rank].notices.confirms |= 1U << (from_id - 1);
		rankset_add(&msg->noticed, rank);
	}
	return 0;
}
