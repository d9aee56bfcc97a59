/* SPDX-License-Identifier: MIT */
/*
 * The suite with ranks in other places, such as guests.
 *
 * A case and its processes stay where they are. Each place has an agent, which starts a shadow for
 * every process that joins a rank there. The shadow holds the rank, makes that process's library
 * calls, and ends with it. They all talk through a second group, in which agent N is rank N.
 *
 * An order has the tag ORDER. Its input, its answer and its output follow under the id of the
 * thread that gave it.
 */
#ifndef SELFTESTS_REMOTE_PROTOCOL_H
#define SELFTESTS_REMOTE_PROTOCOL_H

#include <shmbell/info.h>

#define ORDER 0
#define MAX_PLACES 8
#define MAX_CALLS 64 /* under way at once */

enum operation {
	/* To an agent. */
	START_SHADOW, /* of the process .target; the shadow answers */
	SIGNAL_SHADOW, /* of the process .target, or all if 0, with .value; waits for the effect */
	IS_ASLEEP, /* in the call that the thread .target ordered */
	/* To a shadow. */
	CALL_JOIN,
	CALL_LEAVE,
	CALL_FEATURES,
	CALL_PEER_INFO,
	CALL_RING,
	CALL_WAIT,
	CALL_SEND,
	CALL_RECV,
	CALL_BARRIER,
	CALL_ALLGATHER,
	CALL_REGROUP,
	CALL_PROGRESS,
	READ_MEMORY, /* of rank .target */
	WRITE_MEMORY, /* of rank .target, at the offset .value */
};

struct order {
	uint32_t operation, thread;
	uint64_t group; /* as the answer to CALL_JOIN gave it */
	int64_t target, timeout;
	uint64_t value;
	uint64_t input_bytes, output_capacity;
};

struct join_input {
	struct shmbell_config config;
	char address[SHMBELL_ADDRESS_BYTES];
};

struct answer {
	int32_t result, rank, ranks;
	uint32_t rung;
	uint64_t value, output_bytes;
	struct shmbell_status status;
	struct shmbell_peer_info info;
	char error[512];
};

#endif /* SELFTESTS_REMOTE_PROTOCOL_H */
