/* SPDX-License-Identifier: MIT */
/* One producer's connection. Nothing here waits for the producer. */
#ifndef SHMBELL_PRODUCER_H
#define SHMBELL_PRODUCER_H

#include "trace.h"

struct buffer {
	uint8_t *bytes;
	size_t size, used;
};

struct producer {
	int fd;
	int unread; /* bytes that arrived before the stop, which waits for them */
	struct trace *trace;
	struct chooser *chooser;
	struct trace_process process; /* has a name once the metadata has come */
	char label[64]; /* follows the pid in messages */
	bool big_endian;
	struct directory directory;
	struct buffer in; /* starts at a packet */
	struct buffer out; /* one packet; @used bytes have been sent */
	bool ack_due;
	uint64_t selections_due; /* one for each directory, and one to stop */
	uint64_t selections_sent, selections_confirmed;
	uint64_t hidden_drops; /* that it reported, and the trace does not show */
	bool listed, sampled; /* a directory has come, and a capture */
	bool stopping;
	bool refused; /* and we have said why */
	bool cut; /* it can send no more */
};

/* Read and write what can be at once. Returns false when the connection is over. */
bool producer_serve(struct producer *producer);

/* Whether producer_serve() is also due when the socket has room. */
bool producer_wants_room(const struct producer *producer);

/* Ask it to stop sampling, and cut the connection when it has. Call producer_serve() next. */
void producer_stop(struct producer *producer);

/* Refuse further packets. producer_serve() still reads those that have arrived. */
void producer_cut(struct producer *producer);

/* Also says what the trace is known to lack of it. */
void producer_close(struct producer *producer);

#endif /* SHMBELL_PRODUCER_H */
