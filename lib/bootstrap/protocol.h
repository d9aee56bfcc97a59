/* SPDX-License-Identifier: MIT */
/*
 * What rank 0 and the others say on their TCP connection, in little-endian control messages:
 *
 *   joiner: ask       rank 0: answer, with the group's sizes
 *   joiner: claim     rank 0: answer, with the rank and its generation
 *   joiner: record    rank 0: the record of each rank that was held; ready
 *                     rank 0: a record whenever one changes
 *   either: a message of the roster's owner
 *   either: leaving, some time before it closes. A close without it is a death.
 */
#ifndef BOOTSTRAP_PROTOCOL_H
#define BOOTSTRAP_PROTOCOL_H

#include <sys/epoll.h>
#include <sys/uio.h>

#include "bootstrap/roster.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "control messages and packets are little-endian"
#endif

#define PROTOCOL_VERSION 8 /* it covers what the transports put in records, messages and packets */
#define ASK_MAX KIB /* in any version */
#define CONTROL_MAX (128 * KIB)
#define QUEUE_MAX (64 * KIB) /* unsent, beyond which the owner's messages are refused */

enum control_kind {
	CONTROL_ASK = 0x4c4c4542, /* "BELL" */
	CONTROL_ANSWER,
	CONTROL_CLAIM, /* a struct record without data */
	CONTROL_RECORD,
	CONTROL_READY,
	CONTROL_MESSAGE,
	CONTROL_LEAVING,
};

#define ASK_ATTACH (1U << 0)
#define ASK_EXCLUSIVE (1U << 1)

struct ask {
	struct control control;
	uint32_t version, flags;
	int32_t rank; /* or SHMBELL_ANY_RANK */
	uint32_t scheme;
	struct roster_sizes sizes;
	uint64_t job;
};

enum verdict {
	VERDICT_YES,
	VERDICT_VERSION,
	VERDICT_KEY,
	VERDICT_EXISTS,
	VERDICT_SIZES,
	VERDICT_NO_SUCH_RANK,
	VERDICT_HELD,
	VERDICT_FULL,
	VERDICT_LATER, /* the rank's holder is leaving: claim again */
	VERDICT_SCHEME,
};

struct answer {
	struct control control;
	uint32_t verdict;
	int32_t rank;
	struct roster_sizes sizes;
	uint64_t pid_space;
	int32_t pid; /* of the rank's holder */
	struct holder holder; /* these two if a claim is granted */
	uint64_t nonce;
};

struct leaving {
	struct control control;
	struct rankset receivers;
};

/* What has been read from a socket ahead of need. */
struct intake {
	size_t at, end;
	char data[32 * KIB];
};

/* One end of a connection. It never blocks. */
struct connection {
	int fd;
	uint32_t got;
	struct control head, *in;
	struct intake
		*intake; /* optional; if there is one, only connection_fetch() reads the socket */
	char *out; /* what the socket had no room for, or NULL */
	size_t queued;
	bool watches_room;
};

struct roster_member {
	struct connection connection;
	const struct shmbell_config *config; /* during the join */
	uint32_t fate; /* how rank 0's end counts, once it has said that it leaves */
	struct intake intake;
};

/* connection.c */
void connection_close(struct connection *connection);

/*
 * Give the next control message, which is the caller's to free. -EAGAIN: it is not whole yet.
 * -EPROTO: it is longer than @most, or of no known kind. -ECONNRESET. -ENOMEM.
 */
int connection_read(struct connection *connection, uint32_t most, struct control **control);

/* Fill the intake, after connection_read() has given -EAGAIN. -EAGAIN. -ECONNRESET. */
int connection_fetch(struct connection *connection);

/* These two give -EAGAIN while a part is queued. After any other error, reading finds an end. */
int connection_send(struct connection *connection, const struct control *control);
int connection_flush(struct connection *connection);

/*
 * Send the control messages in @batch with one system call, up to the first that the socket has no
 * room for, which is queued. Gives how many that makes, or an error as above.
 */
int connection_send_some(struct connection *connection, struct iovec *batch, unsigned int count);

/* Send within the bound on the queue, and watch as below. Gives what roster_send() does. */
int connection_post(struct roster *roster, struct connection *connection,
		    const struct control *control);

/* Have room in the socket be an event for as long as something is queued, or is in the intake. */
void connection_watch(struct roster *roster, struct connection *connection);

/* @control as one of these, or NULL. */
struct record *record_check(struct control *control);
const struct leaving *leaving_check(const struct control *control);

/* roster.c. */
int roster_watch(struct roster *roster, int operation, int fd, uint32_t events,
		 struct connection *connection);
void roster_keep(struct roster *roster, struct record *record);
/* Whether @control is a message for the owner, and makes sense to it. */
bool roster_take_message(struct roster *roster, int rank, const struct control *control);

/* hub.c */
int hub_open(struct roster *roster, const struct socket_address *where);
void hub_enter(struct roster *roster, struct record *own);
void hub_serve(struct roster *roster, const struct epoll_event *events, int count);
void hub_close(struct roster *roster);

/* news.c */
int hub_send(struct roster *roster, int rank, const struct control *control);
void hub_leave(struct roster *roster, const struct leaving *leaving);

/* member.c */
int member_open(struct roster *roster, const struct socket_address *where,
		const struct shmbell_config *config, int64_t deadline);
int member_claim(struct roster *roster, const struct record *claim, int64_t deadline);
int member_enter(struct roster *roster, const struct record *own, int64_t deadline);
void member_serve(struct roster *roster);

#endif
