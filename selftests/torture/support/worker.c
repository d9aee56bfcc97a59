// SPDX-License-Identifier: MIT
/* A worker's life, from its join to its leave. */
#include "worker.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../lib/support/case.h"
#include "../../lib/support/proc.h"

#define MEMFD_DESCRIPTORS 8 /* with the background thread's two; and one for each peer */
#define PROOF_OF_RECOVERY 6 /* collectives in a row */

uint32_t below(struct worker *w, uint32_t limit)
{
	return random_below(&w->random, limit);
}

int64_t some_timeout(struct worker *w)
{
	uint32_t choice = below(w, 40);

	if (choice < 20)
		return 0;
	return ledger->lockstep ? 1 : (1LL << (choice - 20));
}

/* Mostly short, since the edges between the ways to travel matter more than the bulk. */
size_t length_of(union label label, size_t longest)
{
	uint64_t state = label.tag;
	uint32_t kind = random_below(&state, 32);
	size_t most = kind < 16 ? 100 : kind < 24 ? 2 * KIB : kind < 29 ? 24 * KIB : longest;

	return random_below(&state, most < longest ? most : longest);
}

shmbell_peer some_peer(struct worker *w)
{
	int rank = (int)below(w, w->ranks);
	struct shmbell_peer_info info;

	OK(shmbell_peer_inspect(w->g, rank, &info));
	if (info.state != SHMBELL_PEER_HELD)
		return -1;
	if (w->life->to[rank].generation != info.generation) {
		for (int stream = 0; stream < STREAMS; stream++)
			w->life->to[rank].sent[stream] = 0;
		w->life->to[rank].rings = 0;
		w->life->to[rank].generation = info.generation;
	}
	return info.peer;
}

uint32_t sent_to_us(struct worker *w, shmbell_peer peer, enum stream stream)
{
	struct life *sender = life_of((int)(uint32_t)peer, generation_of(peer));

	return sender->to[w->rank].generation == w->generation ? sender->to[w->rank].sent[stream] :
								 0;
}

bool succeeds(const char *where, int result, int also)
{
	if (result && result != -EAGAIN && result != -ETIMEDOUT && result != -ECONNRESET &&
	    result != -EPIPE && result != also)
		fail_at(where, "a call gave %d: %s", result, shmbell_last_error());
	return !result;
}

/* A process that was killed before it wrote anything down has no serial. */
void check_end(int rank, uint32_t generation, int result)
{
	struct life *life = life_of(rank, generation);

	if (result == -EPIPE && !life->leaving)
		FAIL("generation %u of rank %d is said to have left", generation, rank);
	if (life->serial && !life->leaving && !ledger->doomed[life->serial])
		FAIL("generation %u of rank %d lives, and is called dead", generation, rank);
}

static void poll_once(struct worker *w)
{
	struct pollfd readable = { .fd = shmbell_fd(w->g), .events = POLLIN };

	if (SUCCEEDS(shmbell_arm(w->g), -EBUSY))
		SYS(ppoll(&readable, 1, &(struct timespec){ .tv_nsec = some_timeout(w) }, NULL));
}

static void change_choices(struct worker *w)
{
	uint32_t choice = below(w, 16);

	if (choice == 0)
		subscribe(w);
	else if (choice == 1)
		choose_topic(w);
	else if (choice == 2)
		serve(w, below(w, 2));
	else if (choice < 5)
		retain(w);
	else if (choice < 9)
		trim_pool(w->g);
}

static void (*const actions[])(struct worker *w) = {
	send_blocking, send_blocking,  send_blocking, send_requested, send_requested, receive,
	receive,       receive,	       receive,	      receive,	      audit_ends,     ring,
	answer,	       lend,	       lend,	      lend,	      pass_on,	      pass_on,
	pass_on,       take_frame,     take_frame,    take_frame,     take_frame,     take_frame,
	take_frame,    change_choices, collective,    collective,     collective,     poll_once,
};

static void act(struct worker *w)
{
	actions[below(w, sizeof(actions) / sizeof(*actions))](w);
	totals->actions++;
}

static bool await_turn(struct worker *w, int turns, int serial)
{
	char token;

	if (turns >= 0 && SYS(read(turns, &token, 1)) == 0)
		return false;
	return ledger->phase == WORKING && ledger->dismissed[w->rank] != serial;
}

/* Those who have had their proof go on, since the others may need them for theirs. */
static void gather(struct worker *w)
{
	uint32_t era = w->era, before = w->collectives;
	bool finished = false;

	while (ledger->phase == GATHERING) {
		collective(w);
		if (w->era != era || w->era_state != COUNTING) {
			era = w->era;
			before = w->collectives;
		}
		if (!finished && w->collectives >= before + PROOF_OF_RECOVERY) {
			finished = true;
			ledger->finished++;
		}
	}
}

static void finish_phase(struct worker *w, enum phase phase)
{
	ledger->finished++;
	while (ledger->phase == (int)phase) {
		CHECK_GE(shmbell_progress(w->g), 0);
		nap(200 * US);
	}
}

static void wind_down(struct worker *w, int descriptors)
{
	ledger->lockstep = false;
	gather(w);
	stop_sending(w);
	finish_phase(w, QUIETING);
	drain_messages(w);
	drain_bells(w);
	drain_frames(w);
	finish_phase(w, DRAINING);
	empty_pool(w);
	EVENTUALLY((shmbell_progress(w->g), !bytes_in_store(w->g)));
	EVENTUALLY(count_descriptors() <= descriptors + MEMFD_DESCRIPTORS + w->ranks - 1);
	totals->wraps += ledger->wrapping && has_wrapped(w->g);
	finish_phase(w, REPAYING);
	if (!w->rank && scheme_is("memfd:"))
		CHECK_EQ(bytes_in_banks(w->g), 0);
	finish_phase(w, SWEEPING);
}

static void join(struct worker *w, const char *at, int serial)
{
	struct shmbell_config config = ledger->config;
	struct shmbell_peer_info self;

	config.rank = w->rank;
	config.flags = below(w, 2) ? SHMBELL_ONE_THREAD : 0;
	config.store_bytes = below(w, 2) ? 0 : 64 * KIB;
	config.loan_bytes = w->loan_bytes = below(w, 2) ? 0 : 64 * KIB << below(w, 4);
	OK(shmbell_join(at, &config, &w->g));
	if (ledger->wrapping)
		age_member(w->g);
	OK(shmbell_peer_inspect(w->g, w->rank, &self));
	w->generation = self.generation;
	if (ledger->wrapping && w->generation == ledger->first[w->rank])
		age_references(w->g);
	w->life = life_of(w->rank, w->generation);
	CHECK_EQ(w->life->serial, 0);
	for (int rank = 0; rank < w->ranks; rank++) {
		w->life->to[rank].generation = UINT32_MAX;
		w->with[rank].unaudited = ledger->first[rank];
	}
	w->life->serial = serial;
	ledger->joined[w->rank] = serial;
}

void worker_run(const char *at, int rank, int serial, int turns)
{
	static struct worker worker;
	struct worker *w = &worker;
	int descriptors = count_descriptors();
	struct mappings mappings;

	w->rank = rank;
	w->ranks = ledger->config.ranks;
	w->random = ledger->seed + (uint64_t)serial * 0x100000001;
	w->picky = !below(w, 3);
	w->drops = below(w, 2);
	w->inbox = allocate(LONGEST);
	w->outbox = allocate(LONGEST);
	join(w, at, serial);
	subscribe(w);
	choose_topic(w);
	serve(w, below(w, 2));
	retain(w);

	while (turns < 0 || SYS(write(turns, "", 1))) {
		if (!await_turn(w, turns, serial))
			break;
		act(w);
	}
	if (ledger->dismissed[rank] != serial)
		wind_down(w, descriptors);
	w->life->leaving = true;
	shmbell_leave(w->g);
	CHECK_EQ(count_descriptors(), descriptors);
	list_region_mappings(&mappings);
	CHECK_EQ(mappings.count, 0);
}
