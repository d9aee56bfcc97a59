// SPDX-License-Identifier: MIT
/* Many threads on one group, and ranks that are killed and replaced under load. */
#include "suite.h"

#define THREADS 3
#define EACH 300
#define MAX_BYTES (256 * KIB)

static size_t size_for(uint64_t tag)
{
	uint64_t state = test_seed() ^ tag;

	return random_below(&state, MAX_BYTES) >> random_below(&state, 16);
}

static _Atomic int senders, receivers, claimed;
static _Atomic bool seen[THREADS * EACH];

static int send_a_share(struct shmbell_group *g, int64_t timeout)
{
	int first = senders++ * EACH;

	for (int tag = first; tag < first + EACH; tag++)
		OK(put(g, !shmbell_rank(g), tag, size_for(tag)));
	return 0;
}

/* Some wait long and some hardly at all, and so hand half-received messages to each other. */
static int receive_a_share(struct shmbell_group *g, int64_t timeout)
{
	int me = receivers++, latest[THREADS] = {}, result;
	void *buffer = allocate(MAX_BYTES);
	struct shmbell_status status;

	while (claimed++ < THREADS * EACH) {
		do
			result = shmbell_recv(g, me % 2 ? SHMBELL_ANY_RANK : !shmbell_rank(g),
					      SHMBELL_ANY_TAG, buffer, MAX_BYTES, &status,
					      me ? timeout : 20 * US);
		while (!me && result == -ETIMEDOUT);
		OK(result);
		CHECK(status.tag < THREADS * EACH && !atomic_exchange(&seen[status.tag], true));
		CHECK_EQ(status.bytes, size_for(status.tag));
		CHECK(pattern_holds(buffer, status.bytes, status.tag));
		CHECK_GE(status.tag, latest[status.tag / EACH]);
		latest[status.tag / EACH] = (int)status.tag;
	}
	free(buffer);
	return 0;
}

static int ring_back_and_forth(struct shmbell_group *g, int64_t timeout)
{
	for (int round = 0; has(BELLS) && round < EACH; round++) {
		if (shmbell_rank(g))
			CHECK_EQ(bells_rung(g), 1);
		OK(shmbell_ring(g, !shmbell_rank(g), 1));
		if (!shmbell_rank(g))
			CHECK_EQ(bells_rung(g), 1);
	}
	return 0;
}

static int gather_repeatedly(struct shmbell_group *g, int64_t timeout)
{
	for (int round = 0; round < EACH / 3; round++) {
		allgather_checked(g, round * 100, round);
		CHECK_GE(shmbell_progress(g), 0);
		shmbell_arm(g);
		CHECK_EQ(info_of(g, !shmbell_rank(g)).generation, 1);
	}
	return 0;
}

static void do_everything_at_once(struct shmbell_group *g)
{
	struct background jobs[2 * THREADS + 2];

	OK(shmbell_barrier(g, PATIENCE));
	for (int i = 0; i < 2 * THREADS; i++)
		background(&jobs[i], i % 2 ? send_a_share : receive_a_share, g);
	background(&jobs[2 * THREADS], ring_back_and_forth, g);
	background(&jobs[2 * THREADS + 1], gather_repeatedly, g);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		CHECK_EQ(pthread_join(jobs[i].thread, NULL), 0);
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(many_threads_use_every_call_at_once, MESSAGES | COLLECTIVES)
{
	ON_ALL_RANKS(do_everything_at_once, 2);
	ON_ALL_RANKS(do_everything_at_once, 2, .store_bytes = 100 * KIB);
}

#define WORKERS 3
#define KILLS 40

static uint64_t tag_for(uint32_t generation, uint32_t number)
{
	return (uint64_t)generation << 32 | number;
}

/* Sends in bursts, and checks the replies to each. The board counts the sends that succeeded. */
static void work(struct shmbell_group *g)
{
	int me = shmbell_rank(g);
	uint32_t generation = info_of(g, me).generation;

	for (uint32_t number = 0;; number += 4) {
		for (uint32_t i = number; i < number + 4; i++) {
			OK(put(g, 0, tag_for(generation, i), size_for(tag_for(generation, i))));
			board->value[me] = i + 1;
		}
		for (uint32_t i = number; i < number + 4; i++)
			OK(take_next(g, 0, tag_for(generation, i),
				     size_for(tag_for(generation, i))));
	}
}

struct worker {
	pid_t pid;
	uint32_t generation; /* whose messages come next */
	uint32_t received;
	int64_t sent; /* by a generation that was killed and is not yet reported; else -1 */
};

static void serve_one(struct shmbell_group *g, struct worker *workers, void *buffer)
{
	struct shmbell_status status;
	int result = shmbell_recv(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, buffer, MAX_BYTES, &status,
				  PATIENCE);
	struct worker *worker;

	if (result != -ECONNRESET)
		OK(result);
	worker = &workers[status.rank];
	CHECK_EQ(info_of(g, status.peer).generation, worker->generation);
	if (result) {
		/* The last send may have finished without being counted. */
		CHECK_GE(worker->sent, 0);
		if (has(DURABLE))
			CHECK_GE(worker->received, worker->sent);
		CHECK_LE(worker->received, worker->sent + 1);
		*worker = (struct worker){ worker->pid, worker->generation + 1, 0, -1 };
		return;
	}
	CHECK_EQ(status.tag, tag_for(worker->generation, worker->received++));
	CHECK_EQ(status.bytes, size_for(status.tag));
	CHECK(pattern_holds(buffer, status.bytes, status.tag));
	result = shmbell_send(g, status.peer, status.tag, buffer, status.bytes, PATIENCE);
	if (result != -ECONNRESET || worker->sent < 0)
		OK(result);
}

CASE(killed_and_replaced_workers_lose_tear_and_repeat_nothing, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, WORKERS + 1);
	struct worker workers[WORKERS + 1];
	void *buffer = allocate(MAX_BYTES);
	uint64_t state = test_seed();

	for (int rank = 1; rank <= WORKERS; rank++)
		workers[rank] = (struct worker){ SPAWN(work, rank, WORKERS + 1), 1, 0, -1 };
	for (int kills = 0; kills < KILLS; kills++) {
		int rank = 1 + (int)random_below(&state, WORKERS);

		for (int i = (int)random_below(&state, 40); i > 0 || workers[rank].sent >= 0; i--)
			serve_one(g, workers, buffer);
		kill_rank(workers[rank].pid);
		workers[rank].sent = atomic_exchange(&board->value[rank], 0);
		workers[rank].pid = SPAWN(work, rank, WORKERS + 1);
	}
	for (int rank = 1; rank <= WORKERS; rank++)
		while (workers[rank].sent >= 0)
			serve_one(g, workers, buffer);
	free(buffer);
}
