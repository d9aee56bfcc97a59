/* SPDX-License-Identifier: MIT */
/*
 * shmbell for firmware: one rank on a device, with bells and messages, in headers alone.
 *
 * It needs no C library, heap, clock or atomic instruction, and touches shared memory only with
 * aligned 32-bit loads and stores. No call waits, and the calls on one station must not overlap, so
 * keep them out of interrupt handlers. docs/guide/coprocessor.md shows a main loop.
 *
 * Only what this file declares is kept from release to release. The firmware_*.h are its parts.
 *
 * Failure is a negative SHMBELL_FW_E*. Every call on a rank may give:
 *
 *   -ESTALE     the device was formatted again; join anew
 *   -ESHUTDOWN  the rank is not held: never joined, left, or ended by shmbell_fw_start()
 *   -EINVAL     no such rank or generation, or another bad argument
 */
#ifndef SHMBELL_FIRMWARE_H
#define SHMBELL_FIRMWARE_H

#include "firmware_layout.h"

enum { /* Linux's numbers */
	SHMBELL_FW_EAGAIN = 11,
	SHMBELL_FW_ENOMEM = 12,
	SHMBELL_FW_EBUSY = 16,
	SHMBELL_FW_EINVAL = 22,
	SHMBELL_FW_EPIPE = 32,
	SHMBELL_FW_EPROTO = 71,
	SHMBELL_FW_EMSGSIZE = 90,
	SHMBELL_FW_ECONNRESET = 104,
	SHMBELL_FW_ESHUTDOWN = 108,
	SHMBELL_FW_EINPROGRESS = 115,
	SHMBELL_FW_ESTALE = 116,
	SHMBELL_FW_ENOMEDIUM = 123,
};

#define SHMBELL_FW_ANY_RANK (-1) /* receive */
#define SHMBELL_FW_ALL_RANKS (-2) /* ring: all others */
#define SHMBELL_FW_COMMON (-3) /* memory: the area for the whole region */

/* A plain rank, which means its present holder, or one generation of it as found in a status. */
typedef int64_t shmbell_fw_peer;

/* The hardware. It must outlast the ranks that use it. */
struct shmbell_fw_station {
	void *memory; /* the device's, from its first byte */
	size_t bytes;
	uint32_t number; /* 0 to 511, and no other station's */
	void (*ring)(void *context, uint32_t station); /* interrupt that station */
	void *context;
};

struct shmbell_fw_status {
	shmbell_fw_peer peer;
	uint32_t rank;
	uint64_t tag, bytes;
};

/* The fields of the next four are private. A generation is kept as its holder word while held. */
struct shmbell_fw_outbound {
	uint32_t tail;
	uint32_t greeted; /* the generation that has had a hello */
	uint32_t id; /* of the offer under way, or 0; the rest describes it */
	uint32_t position;
	const void *data;
	size_t bytes, sent;
	uint64_t tag;
};

struct shmbell_fw_inbound {
	uint32_t head;
	uint32_t sender; /* the first generation whose end we have not reported */
	bool mine; /* the records are from it, and for us */
	bool broken;
	bool refused, dropped; /* the message at the head was too long; and is to go unread */
	uint64_t left; /* of the message under way, or 0; the rest describes it */
	uint64_t tag, bytes;
	uint32_t id;
	void *data; /* NULL if it is being dropped */
};

struct shmbell_fw_link {
	struct shmbell_fw_outbound out;
	struct shmbell_fw_inbound in;
	uint32_t woken; /* the sleep word for which we last woke the rank */
};

struct shmbell_fw {
	const struct shmbell_fw_station *station;
	struct shmbell_fw_link *links;
	struct shmbell_fw_layout layout;
	uint64_t run;
	uint32_t rank, holder, died;
	uint32_t sleep, epoch; /* as of the latest arm */
	uint32_t next; /* where a receive from any rank starts, so that all get their turn */
	bool armed;
};

/* Call once after each reset. The ranks that the station held before it end as died. */
static inline void shmbell_fw_start(const struct shmbell_fw_station *station);

/*
 * Take @rank. @links has @count entries, which last as long as the rank.
 *
 * -ENOMEDIUM: the memory is not formatted. Nobody rings a station that holds no rank, so try again
 * from a timer. -EAGAIN: another station is claiming the rank or formatting; try again after a
 * random pause. -EBUSY: the rank is held. -ENOMEM: the region has more than @count ranks. -EPROTO:
 * the header is damaged, of another version, or too large for the memory.
 */
static inline int shmbell_fw_join(struct shmbell_fw *fw, const struct shmbell_fw_station *station,
				  uint32_t rank, struct shmbell_fw_link *links, uint32_t count);

static inline void shmbell_fw_leave(struct shmbell_fw *fw);

static inline uint32_t shmbell_fw_ranks(const struct shmbell_fw *fw);

/* The memory of @rank or SHMBELL_FW_COMMON. NULL, with *@bytes 0, if there is none. */
static inline shmbell_fw_word *shmbell_fw_memory(const struct shmbell_fw *fw, int rank,
						 size_t *bytes);

/*
 * Ring @bells, a non-empty mask, of a peer or of SHMBELL_FW_ALL_RANKS. What the caller wrote before
 * is visible to the rank that takes the ring. -ECONNRESET, -EPIPE: the peer died, or left.
 */
static inline int shmbell_fw_ring(struct shmbell_fw *fw, shmbell_fw_peer to, uint32_t bells);

/* Take all bells that were rung. -EAGAIN: there is none. */
static inline int shmbell_fw_take_bells(struct shmbell_fw *fw, uint32_t *rung);

/*
 * Send a message of any size, with any tag but UINT64_MAX. Up to 1 KiB it needs only queue space.
 *
 * -EINPROGRESS: it has begun. Keep @data unchanged and repeat the call, or withdraw it. Until then
 * other sends to that rank give -EBUSY. The other failures deliver nothing. -EAGAIN: there is no
 * room, or no holder yet. -ECONNRESET, -EPIPE: the peer died, or left. -EPROTO: it wrote nonsense.
 *
 * After a restart, a send to the plain rank fails once if the caller had sent to the predecessor and
 * no send or receive has told it of that end. Once a send has gone to the successor, receives that
 * name the rank pass over the end.
 */
static inline int shmbell_fw_send(struct shmbell_fw *fw, shmbell_fw_peer to, uint64_t tag,
				  const void *data, size_t bytes);

/* Give up the send to @rank that is in progress. Nothing of it is delivered. */
static inline int shmbell_fw_withdraw(struct shmbell_fw *fw, uint32_t rank);

/*
 * Receive the next message, whatever its tag, from a rank or SHMBELL_FW_ANY_RANK.
 *
 * -EAGAIN: there is none. -EBUSY: that rank's is arriving in another buffer, or another rank's in
 * this one. These fill @status:
 *
 *   -EINPROGRESS         part of one is in @data. Until it is whole, or its sender gives up or
 *                        ends, calls with this buffer serve only that rank
 *   -EMSGSIZE            it is longer than @capacity, and stays until it is received or dropped
 *   -ECONNRESET, -EPIPE  the rank died, or left. Each end is reported once, after its messages.
 *                        Ends with no message between them may merge, into a death if any was
 *   -EPROTO              its queue holds nonsense. Receives from any rank pass over it afterwards
 */
static inline int shmbell_fw_recv(struct shmbell_fw *fw, int from, void *data, size_t capacity,
				  struct shmbell_fw_status *status);

/*
 * Drop the message from @rank for which a receive gave -EMSGSIZE or -EINPROGRESS. That frees the
 * buffer at once; later receives pass over the rest. Its sender is not told.
 */
static inline int shmbell_fw_drop(struct shmbell_fw *fw, uint32_t rank);

/*
 * Call before each sleep. -EBUSY: something may have happened since the previous arm, so receive,
 * take bells and repeat sends until none gets further, and arm again. After 0 the doorbell rings
 * for the next message, ring, join, end, format, or chance for a send to go on. Clear the
 * doorbell's interrupt before this call, never between it and the sleep.
 */
static inline int shmbell_fw_arm(struct shmbell_fw *fw);

#include "firmware_rank.h"
#include "firmware_bells.h"
#include "firmware_send.h"
#include "firmware_recv.h"

#endif /* SHMBELL_FIRMWARE_H */
