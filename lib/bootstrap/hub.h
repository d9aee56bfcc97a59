/* SPDX-License-Identifier: MIT */
/* What rank 0 knows of its connections. hub.c admits ranks, and news.c tells each of the others. */
#ifndef BOOTSTRAP_HUB_H
#define BOOTSTRAP_HUB_H

#include "base/list.h"
#include "bootstrap/protocol.h"

enum stage {
	STAGE_FREE, /* in the list of free slots */
	STAGE_LISTENER,
	STAGE_STRANGER, /* in the list of strangers */
	STAGE_ASKED,
	STAGE_CLAIMED, /* from here on it holds a rank */
	STAGE_ENTERING, /* its record has yet to reach all members; from here on it is in the round */
	STAGE_MEMBER,
};

struct client {
	struct connection connection;
	struct list node; /* see enum stage */
	struct list keyed; /* among the holders that have a job key */
	enum stage stage;
	int rank; /* what it asked for, and then what it holds */
	uint64_t job;
	uint64_t told; /* it has been sent all changes up to this one */
	struct record *claim; /* until its record has come */
	/* These two are NULL but for the moments in which they have a member. */
	struct rankset *receivers; /* what it has said in leaving */
	struct rankset *senders; /* leavers that have named it, and whose records it lacks */
	struct iovec mail; /* control messages that must follow records which it lacks */
	bool leaves, owed_ready;
};

struct seat {
	struct list node; /* in the list of changes, once the rank has a record */
	uint64_t change; /* the number of the record's latest */
	struct client *holder;
};

struct roster_hub {
	struct client *clients; /* the listeners come first */
	unsigned int slots, listeners;
	int64_t resume_at; /* when to try accepting again, or NEVER */
	bool warned;
	struct list free, strangers, keyed;

	struct rankset vacant;
	unsigned int leavers; /* holders that have said so */
	uint64_t admissions;

	uint64_t change_count;
	struct list changes; /* seats, with the latest change last */
	struct list behind, current; /* the round: members that await their turn, and the rest */
	struct iovec *batch;
	unsigned int batch_max;

	struct seat seats[];
};

/* news.c */
int news_open(struct roster *roster);

/* @rank's record has changed. @receivers, or NULL, are the ranks that a leaver has named. */
void news_publish(struct roster *roster, int rank, const struct rankset *receivers);

/* Send @client what it lacks, as far as its socket has room. */
void news_brief(struct roster *roster, struct client *client);

/* Give some of the members that are behind their turn. */
void news_spread(struct roster *roster);

#endif
