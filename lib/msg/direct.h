/* SPDX-License-Identifier: MIT */
/*
 * Direct copies: a long message goes from the sender's buffer to the receiver's with no stop.
 *
 * The RTS names the sender's buffer. In place of a CTS, the receiver fills in the pair's struct
 * direct_words, and names its own buffer if the sender may write there. The receiver then claims
 * chunks from the front and the sender from the back, so one that is slow leaves its part to the
 * other. The change of state that finishes the last chunk completes both the send and the receive.
 * Where the cores share no cache, the receiver's half would cost more than the sender's whole, which
 * it writes past the cache (transport/fill.h). The receiver then claims only while the sender does not.
 * Until the end either side can stop the copy, which then counts for nothing: the message is cancelled,
 * or flows in fragments after an ordinary CTS.
 */
#ifndef MSG_DIRECT_H
#define MSG_DIRECT_H

#include "msg/store.h"
#include "transport/fill.h"
#include "transport/transport.h"

#define DIRECT_LEAST (32 * KIB) /* shorter messages are faster without the handshake */

/* A peer's range that is mapped here. All but @data is for struct range_ops. */
struct open_range {
	char *data; /* NULL unless it is open */
	void *view, *ref;
	uint64_t link;
};

/* What the layer that owns the buffers does for messages. */
struct range_ops {
	/* Whether the range lies in one borrowed buffer or taken frame. */
	bool (*holds)(struct endpoint *ep, const void *data, size_t bytes);
	/* False if the range cannot be shared in that way. */
	bool (*share)(struct endpoint *ep, const void *data, size_t bytes, shmbell_peer peer,
		      bool writable, struct shared_range *range);
	/* Keep it from being opened. If the peer is @finished with the memory, end an open one too. */
	void (*revoke)(struct endpoint *ep, const struct shared_range *range, bool finished);
	/* Keep the peer's writes from showing in these whole pages of it. False without memory. */
	bool (*evict)(struct endpoint *ep, const struct shared_range *range, void *data,
		      size_t bytes);
	/* Leaves @open as it is on failure. */
	void (*open)(struct endpoint *ep, int rank, const struct shared_range *range,
		     uint64_t bytes, bool writable, struct open_range *open);
	void (*close)(struct endpoint *ep, struct open_range *open);
};

/* Our copies to one rank. */
struct direct_out {
	uint64_t state; /* as last read */
	uint32_t offers; /* sends whose buffers are shared */
	uint32_t known; /* see struct rts_offer */
	uint32_t opened; /* the latest id for which we have tried to open @target */
	struct open_range target;
	struct filler filler;
};

/* A rank's copies to us. */
struct direct_in {
	uint64_t state; /* as last read */
	struct shmbell_message *message; /* that is being copied, or NULL */
	struct shared_range target; /* no key: the sender does not write */
	struct open_range source;
	shmbell_peer sender; /* of the latest copy */
	uint32_t known; /* as in the latest RTS */
	bool leave_to_sender; /* likewise */
};

struct direct_pair {
	struct direct_out out;
	struct direct_in in;
};

struct direct {
	const struct range_ops *ops; /* NULL: there are no direct copies */
	struct rankset copying; /* ranks whose message is being copied */
	struct rankset held_back; /* ranks whose next copy waits until they know of the last */
	struct direct_pair *rank;
};

static inline uint32_t direct_id(uint64_t state)
{
	return (uint32_t)(state >> 32);
}

bool direct_reaches(const struct msg *msg, int rank);

/* Share the buffer of a send that is about to be announced. Whether that was possible. */
bool direct_offer(struct msg *msg, struct shmbell_request *request);
/* The id of the latest send that @rank has begun to copy. */
uint32_t direct_poll(struct msg *msg, int rank);
/* Copy some of that send. Whether the copy is over, one way or the other. */
bool direct_help(struct msg *msg, struct shmbell_request *request);
/* Take back what direct_offer() shared. Whether the message has been copied. */
bool direct_retract(struct msg *msg, struct shmbell_request *request);

/* Whether @rank's next message must not be cleared yet. */
bool direct_holds_back(struct msg *msg, int rank);
/* Begin to copy a message that has just been cleared. False if it needs an ordinary CTS. */
bool direct_begin(struct msg *msg, struct shmbell_message *message);
void direct_advance(struct msg *msg);
/*
 * Take the receiver's buffer back from the copy of @message. If that was complete, so is the count of
 * what is received; else the message starts again, with a CTS if it is @wanted. False without memory.
 */
bool direct_recall(struct msg *msg, struct shmbell_message *message, bool wanted);
/* Have no sender write into this range any more, as far as memory allows. Whether none does. */
bool direct_exclude(struct msg *msg, const void *data, size_t bytes);

void direct_watch(struct msg *msg, struct watch *watch);

#endif
