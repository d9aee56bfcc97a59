// SPDX-License-Identifier: MIT
/* Messages and loans between two ranks, with no matching, no sleeping and no handling of failures. */
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "extra.h"
#include "payload.h"

#define LINE_BYTES 64
#define LINE_PAIR_BYTES 128 /* CPUs fetch neighbouring lines together */
#define PAGE_BYTES 4096
#define PIECE_BYTES ((size_t)16 * 1024)
#define RING_PIECES 32

/*
 * A number that one rank raises and the other waits for. The release in post() pairs with the
 * acquire in await(), so the waiter comes after all that the poster read and wrote before.
 */
struct mark {
	_Alignas(LINE_PAIR_BYTES) _Atomic uint64_t number;
	uint64_t offset; /* in a loan's stamp: where the buffer is */
};

static inline void post(struct mark *mark, uint64_t number)
{
	atomic_store_explicit(&mark->number, number, memory_order_release);
}

/* Returns the number, once that is at least @least. */
static inline uint64_t await(struct mark *mark, uint64_t least)
{
	uint64_t number;

	do
		number = atomic_load_explicit(&mark->number, memory_order_acquire);
	while (number < least);
	return number;
}

/* Private buffers: the sender copies into its ring, while the receiver copies out of it. */

struct ring {
	struct mark filled, emptied; /* in pieces */
	_Alignas(PAGE_BYTES) char pieces[RING_PIECES][PIECE_BYTES];
};

struct rings {
	struct ring *mine, *theirs;
	uint64_t sent, received;
	uint64_t room; /* how far @sent may go before @mine->emptied is read again */
};

static void ring_send(const struct link *link)
{
	struct rings *rings = link->carrier;
	struct ring *ring = rings->mine;

	for (size_t at = 0; at < link->bytes; at += PIECE_BYTES) {
		if (rings->sent == rings->room)
			rings->room =
				await(&ring->emptied, rings->sent + 1 - RING_PIECES) + RING_PIECES;
		memcpy(ring->pieces[rings->sent % RING_PIECES], link->out + at,
		       MIN(link->bytes - at, PIECE_BYTES));
		post(&ring->filled, ++rings->sent);
	}
}

static void ring_receive(const struct link *link)
{
	struct rings *rings = link->carrier;
	struct ring *ring = rings->theirs;

	for (size_t at = 0; at < link->bytes; at += PIECE_BYTES) {
		await(&ring->filled, rings->received + 1);
		memcpy(link->in + at, ring->pieces[rings->received % RING_PIECES],
		       MIN(link->bytes - at, PIECE_BYTES));
		post(&ring->emptied, ++rings->received);
	}
}

double bare_ring(const struct member *member)
{
	struct ring *both = bare_map(member, 2 * sizeof(*both));
	struct rings rings = { &both[member->number], &both[!member->number], .room = RING_PIECES };
	struct link link = traffic_link(member->number, member->job->bytes, &rings);

	return payload_latency(&link, ring_send, ring_receive, member->job->time_ns);
}

/* Shared buffers: the sender and the receiver each copy half of the message. */

struct halves {
	struct mark *mine, *theirs;
	unsigned char *their_out, *their_in;
	uint64_t step, messages;
	bool alternate;
};

static void meet(struct halves *halves)
{
	post(halves->mine, ++halves->step);
	await(halves->theirs, halves->step);
}

/* The sender has just written the back, and the receiver will read the front first. */
static void copy_half(const struct link *link, unsigned char *to, const unsigned char *from,
		      bool sending)
{
	struct halves *halves = link->carrier;
	size_t front = link->bytes / 2 / LINE_BYTES * LINE_BYTES;
	bool swapped = halves->alternate && halves->messages++ / 2 % 2;

	meet(halves);
	if (sending == swapped)
		memcpy(to, from, front);
	else
		memcpy(to + front, from + front, link->bytes - front);
	meet(halves);
}

static void halves_send(const struct link *link)
{
	const struct halves *halves = link->carrier;

	copy_half(link, halves->their_in, link->out, true);
}

static void halves_receive(const struct link *link)
{
	const struct halves *halves = link->carrier;

	copy_half(link, link->in, halves->their_out, false);
}

static void halves_ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, halves_send, halves_receive);
}

static double time_halves(const struct member *member, bool alternate)
{
	const struct job *job = member->job;
	size_t stride = roundup(job->bytes, PAGE_BYTES);
	struct mark *steps = bare_map(member, PAGE_BYTES + 4 * stride);
	unsigned char *buffers = (unsigned char *)steps + PAGE_BYTES;
	struct halves halves = { &steps[member->number], &steps[!member->number],
				 .alternate = alternate };
	struct link link = traffic_link(member->number, job->bytes, &halves);

	link.out = buffers + 2 * stride * link.member;
	link.in = link.out + stride;
	halves.their_out = buffers + 2 * stride * link.peer;
	halves.their_in = halves.their_out + stride;
	if (job->used)
		return payload_latency(&link, halves_send, halves_receive, job->time_ns);
	return traffic_latency(&link, halves_ping_pong, job->time_ns);
}

double bare_halves(const struct member *member)
{
	return time_halves(member, false);
}

double bare_alternating_halves(const struct member *member)
{
	return time_halves(member, true);
}

/* Loans: a stamp names the buffer, and the taker marks its release. Frames are numbered from 1. */

struct pool {
	struct mark stamp;
	struct mark released[LOAN_BUFFERS];
};

struct pools {
	struct pool *mine, *theirs;
	char *buffers; /* member 0's, then member 1's */
	size_t stride;
	uint64_t sent, received;
};

static inline void publish(const struct link *link)
{
	struct pools *pools = link->carrier;
	uint64_t number = ++pools->sent, index = number % LOAN_BUFFERS;
	size_t offset = (index + (size_t)link->member * LOAN_BUFFERS) * pools->stride;

	if (number > LOAN_BUFFERS)
		await(&pools->mine->released[index], number - LOAN_BUFFERS);
	*(uint64_t *)(pools->buffers + offset) = number;
	pools->mine->stamp.offset = offset;
	post(&pools->mine->stamp, number);
}

static inline void take(const struct link *link)
{
	struct pools *pools = link->carrier;
	uint64_t number = ++pools->received;

	await(&pools->theirs->stamp, number);
	if (*(const uint64_t *)(pools->buffers + pools->theirs->stamp.offset) != number)
		member_fail("a frame did not hold the number that was published");
	post(&pools->theirs->released[number % LOAN_BUFFERS], number);
}

static void lend_in_turn(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, publish, take);
}

double bare_loan(const struct member *member)
{
	size_t stride = roundup(member->job->bytes, LINE_PAIR_BYTES);
	struct pool *both = bare_map(member, PAGE_BYTES + stride * 2 * LOAN_BUFFERS);
	struct pools pools = { &both[member->number], &both[!member->number],
			       (char *)both + PAGE_BYTES, .stride = stride };
	struct link link = traffic_link(member->number, member->job->bytes, &pools);

	return timing_run(lend_in_turn, &link, member->job->time_ns) / 2;
}
