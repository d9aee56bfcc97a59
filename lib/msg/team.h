/* SPDX-License-Identifier: MIT */
/*
 * A team's life on an endpoint. Each member picks its own id for it, which is also its seat in a region.
 *
 * A member that leaves tells the others in a notice, which follows its last message. Each confirms that
 * it will send nothing more to that id and has stopped reading that seat, and then the id is free.
 */
#ifndef MSG_TEAM_H
#define MSG_TEAM_H

#include "transport/context.h"

struct msg;

/* What a member tells the others when a team is made. An id of 0 means that it has none to spare. */
struct team_address {
	uint32_t serial, id;
};

/* The calls that each report a member's death once. */
enum team_report {
	REPORT_RECEIVE,
	REPORT_WAIT,
	REPORT_WAIT_UNTIL,
	REPORTS,
};

/* Its ranks are the endpoint's. */
struct team {
	struct team_address address;
	enum {
		TEAM_RESERVED,
		TEAM_OPEN,
		TEAM_CLOSED,
	} state;
	bool reading; /* a collective runs, and may read the seat of a member that has left */
	struct rankset members;
	struct rankset left, died;
	struct rankset reported[REPORTS];
	struct rankset owed; /* members whose leave we confirm once we have stopped reading */
	struct rankset unconfirmed; /* those that have yet to confirm ours */
	struct team_member {
		uint32_t generation, serial;
		uint8_t id; /* 0 if it has never said */
	} member[]; /* one for each of the endpoint's ranks */
};

/* Notices that have yet to go to one rank's holder. Bit N stands for id N + 1. */
struct notices {
	uint32_t leaves; /* of our teams */
	uint32_t confirms; /* of its teams */
};

/* Take the lowest free id. -ENOSPC: there is none; -EAGAIN: there will be. Sets no error text. */
int team_reserve(struct msg *msg, struct team **team);
/* Take in the generation @peer, whose own address for @team is @address. That opens the team. */
void team_add(struct msg *msg, struct team *team, shmbell_peer peer, struct team_address address);
/* Forget the members of a team that none of them has used. Nobody is told. */
void team_empty(struct team *team);
/* Give up @team, in any state. None of its requests may be pending. NULL is fine. */
void team_close(struct msg *msg, struct team *team);
/* Have the background thread go on for as long as some leave is yet to be sent. */
void teams_track_leaves(struct msg *msg);

/* The member at @rank takes no more part. */
void team_mark_left(struct msg *msg, struct team *team, int rank);
void team_confirm_owed(struct msg *msg, struct team *team);
void teams_holder_changed(struct msg *msg, int rank);

/* The first member from @rank on whose death @report has yet to give, or -1. */
int team_next_death(const struct team *team, enum team_report report, int rank);

/* The tag of the next notice, which has no data, and what follows once it has been emitted. */
uint64_t notice_next(const struct msg *msg, const struct notices *notices, int rank);
void notice_sent(struct notices *notices);
/* Gives 0 or -EPROTO. */
int notice_take(struct msg *msg, shmbell_peer from, uint64_t tag);

static inline bool notices_due(const struct notices *notices)
{
	return notices->leaves | notices->confirms;
}

static inline void team_stop_reading(struct msg *msg, struct team *team)
{
	team->reading = false;
	if (unlikely(!rankset_empty(&team->owed)))
		team_confirm_owed(msg, team);
}

/* These two take NULL for the group that joined. */
static inline bool team_left(const struct team *team, int rank)
{
	return team && rankset_has(&team->left, rank);
}

static inline uint8_t team_remote_id(const struct team *team, int rank)
{
	return team ? team->member[rank].id : 0;
}

#endif
