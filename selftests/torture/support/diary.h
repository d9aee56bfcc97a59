/* SPDX-License-Identifier: MIT */
/*
 * What really happened in a round of teams, in memory that all its processes share. A team is known
 * by a name that follows from how it was made, and a set of the joined group's ranks is a mask.
 */
#ifndef SELFTESTS_TORTURE_DIARY_H
#define SELFTESTS_TORTURE_DIARY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define TEAM_RANKS 12
#define DIARY_LINES 512 /* no living rank gets this far ahead of another */

enum deed {
	FINISHED, /* it leaves the team, having done its part */
	DESERTED, /* it leaves before that, or its split has failed */
	ENTERED, /* the shrink that makes the team */
	RETURNED, /* from that shrink, with these members */
};

enum place {
	IN_WORK,
	IN_SPLIT,
	IN_SHRINK,
	PLACES
};

struct team_totals {
	_Atomic uint64_t kills[PLACES], splits, shrinks, desertions, collectives, messages;
};

struct diary {
	uint64_t seed;
	int ranks;
	int keeper; /* is never killed, and keeps its rank until the round is over */
	_Atomic int joined;
	_Atomic bool over;
	struct {
		_Atomic bool doomed; /* may be killed from now on */
		_Atomic int place;
		unsigned int written;
		_Atomic uint64_t line[DIARY_LINES];
	} of[TEAM_RANKS];
};

extern struct diary *diary;
extern struct team_totals *team_totals; /* of all rounds */

void diary_write(int rank, uint64_t name, enum deed deed, uint32_t members);
/* The members that @rank wrote down with @deed, or -1 if it has not. */
int diary_read(int rank, uint64_t name, enum deed deed);

#endif /* SELFTESTS_TORTURE_DIARY_H */
