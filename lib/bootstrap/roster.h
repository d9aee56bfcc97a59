/* SPDX-License-Identifier: MIT */
/*
 * The roster says who holds each rank of a group that spans machines. Rank 0 keeps it, and each
 * other rank follows it through one TCP connection, whose end is that rank's end.
 *
 * It has no lock and no thread. Its owner makes one call at a time, and runs roster_serve() when
 * @fd is readable or @alarm has come. Only the three steps of a join wait, and only they set the
 * error text. It is not served before the last of them.
 */
#ifndef BOOTSTRAP_ROSTER_H
#define BOOTSTRAP_ROSTER_H

#include <shmbell/shmbell.h>

#include "base/rankset.h"
#include "bootstrap/socket.h"
#include "region/holder.h"

#define RECORD_DATA_MAX (127 * KIB)
#define ROSTER_MESSAGE_MAX 64

struct roster;

/* Part of the protocol. */
enum roster_scheme {
	ROSTER_UCX = 1,
	ROSTER_SMEM,
};

/* The start of all that is said on a connection. */
struct control {
	uint32_t kind, bytes; /* of all of it */
};

struct roster_sizes {
	uint32_t ranks, reserved;
	uint64_t memory_bytes, common_bytes;
};

/* A rank's latest generation, as it travels. */
struct record {
	struct control control;
	uint32_t rank;
	struct holder holder;
	uint64_t order; /* of admission; 0 for rank 0 */
	uint64_t pid_space;
	int32_t pid; /* see roster_pid() */
	uint32_t
		receiver; /* a holder that has left since the last record named us; see roster_leave() */
	char data[]; /* what the holder gave to roster_enter(), unchecked; none after its end */
};

/* Only roster_serve() calls these. They may call roster_send() and roster_stop_listening(). */
struct roster_ops {
	/*
	 * Another rank's record has come, and is in records[] now. It may repeat the last one, and a
	 * member that reads slowly misses those in between. A leave shows when the leaver has closed.
	 */
	void (*changed)(struct roster *roster, const struct record *record);
	/*
	 * A member's connection has ended, and nothing more will be reported. @state is that of rank 0's
	 * end. @error is -ECONNRESET, -ENOMEM, or -EPROTO if rank 0 has sent nonsense.
	 */
	void (*lost)(struct roster *roster, uint32_t state, int error);
	/*
	 * A control message from @rank, aligned for any integer. False if it is nonsense, which ends the
	 * connection: rank 0 then takes the member for dead.
	 */
	bool (*message)(struct roster *roster, int rank, const void *data, size_t bytes);
	/*
	 * Optional. Rank 0 cannot accept: -EMFILE, -ENFILE, -ENOMEM, -ENOBUFS, after which it tries again
	 * at @alarm; or -EBADF, if the program has closed the listener. Without this, it is logged.
	 */
	void (*accept_failed)(struct roster *roster, int error);
};

/* Zero it, fill in the first part, and call roster_open(). */
struct roster {
	const struct roster_ops *ops;
	const char *address; /* the group's, for the log; it must last */
	enum roster_scheme scheme;
	uint64_t job;
	size_t least_data; /* a holder's record with less is nonsense */
	bool patient; /* a joiner tries again if what listens does not speak the protocol */

	/* The owner may read these. */
	int fd; /* an epoll instance, to be watched level-triggered for EPOLLIN */
	int64_t alarm; /* or NEVER; roster_serve() sets it, and to now if it has left work undone */
	struct roster_sizes sizes;
	int rank; /* these three from roster_claim() on */
	struct holder holder; /* ours */
	uint64_t nonce; /* random, and the same on all ranks for the group's life */
	struct record **records; /* one for each rank; NULL if it was never held */
	bool may_pass; /* a failure was for want of a group, or of a free rank */

	struct roster_hub *hub; /* rank 0's part */
	struct roster_member *member; /* or another rank's */
};

/*
 * The first step of a join. Rank 0 listens at @where; -EADDRINUSE if the port is taken. Any other
 * connects, trying until @deadline, and is refused or learns the sizes. @config must last until
 * roster_enter() has returned. Whatever this gives, roster_close() must follow.
 */
int roster_open(struct roster *roster, const struct socket_address *where,
		const struct shmbell_config *config, int64_t deadline);

/*
 * The second: reserve a rank and its next generation, or be refused. Nobody is told yet. From here
 * on a close is published as that generation's death, or after roster_leave() as its leave.
 * -ECONNRESET, here and below: rank 0 has closed the connection. A failure of either is no death.
 */
int roster_claim(struct roster *roster, int64_t deadline);

/*
 * The third: publish our record, with @data. records[] is then complete, our own included, and
 * nothing of that is reported. Rank 0 has written the record to each member's socket that has room.
 */
int roster_enter(struct roster *roster, const void *data, size_t bytes, int64_t deadline);

/* Do a bounded part of what is due. -EBADF: the program has closed @fd. */
int roster_serve(struct roster *roster);

/*
 * Send a control message of 1 to ROSTER_MESSAGE_MAX bytes: from a member to @rank 0, or from rank 0 to
 * a member. It arrives after all earlier messages and records, and before the sender's end.
 * Later records overtake it only on the way to a member whose socket is full.
 * -ENOTCONN: the rank has no connection. -ENOBUFS: it has left 64 KiB unread. -ENOMEM.
 */
int roster_send(struct roster *roster, int rank, const void *data, size_t bytes);

/* Rank 0 admits nobody any more, and the port is free on return. The members stay. */
void roster_stop_listening(struct roster *roster);

/*
 * Say that the coming close is a leave, and not a death. Rank 0 also stops listening. Serving and
 * sending may go on. @receivers, or NULL, are ranks that may lose something by the leave: their record
 * of it has @receiver set, or lost() tells them of a death.
 */
void roster_leave(struct roster *roster, const struct rankset *receivers);

/* Close and free all. What has not been written to the sockets is lost. It may be opened again. */
void roster_close(struct roster *roster);

/* 0 unless the holder's pid means the same in this process. After roster_enter(). */
int roster_pid(const struct roster *roster, const struct record *record);

static inline size_t record_data_bytes(const struct record *record)
{
	return record->control.bytes - sizeof(*record);
}

#endif
