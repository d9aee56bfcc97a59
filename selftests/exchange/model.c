// SPDX-License-Identifier: MIT
/*
 * The collectives over messages, with all ranks in one thread and a network that reorders notes,
 * refuses some for a while, and tells each rank of joins and ends at a time of its own.
 */
#include <limits.h>

#include <shmbell/collective.h>

#include "../lib/support/setting.h"
#include "backend/exchange/exchange.h"
#include "base/clock.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define MAX_NOTES 16384
#define MAX_TURNS 20000000

#define MUST(condition) ((condition) ? (void)0 : broken(__LINE__, #condition))

struct node {
	struct shmbell_group group;
	struct activity activity;
	struct exchange *exchange;
	shmbell_peer self;
	struct collective call; /* the entered one */
	uint32_t *mine, *result;
	int number; /* of the call, since the latest regroup */
	int successes, error;
	bool absent, frozen; /* it makes no call; nor any pass */
};

struct flight {
	shmbell_peer from, to;
	char header[EXCHANGE_HEADER_BYTES];
	void *data;
	size_t bytes;
};

static struct node *nodes[MAX_RANKS];
static struct holder holders[MAX_RANKS];
static struct flight flights[MAX_NOTES];
static int ranks, flying, notes_sent;
static size_t most_words;
static unsigned int first_seed, seed;

static _Noreturn void broken(int line, const char *condition)
{
	printf("# line %d, %d ranks, seed %u: not %s; last error: %s\n", line, ranks, first_seed,
	       condition, shmbell_last_error());
	fflush(stdout);
	abort();
}

static int below(int limit)
{
	return rand_r(&seed) % limit;
}

static int send_note(struct shmbell_group *group, shmbell_peer to, const void *header,
		     const void *data, size_t bytes)
{
	struct flight *flight = &flights[flying];

	MUST(flying < MAX_NOTES && bytes <= EXCHANGE_DATA_BYTES && peer_rank(to) != group->rank);
	if (!below(8))
		return -EAGAIN;
	*flight = (struct flight){ nodes[group->rank]->self, to, "", malloc(bytes + 1), bytes };
	memcpy(flight->header, header, EXCHANGE_HEADER_BYTES);
	if (bytes)
		memcpy(flight->data, data, bytes);
	flying++;
	notes_sent++;
	return 0;
}

static void drop(int index)
{
	free(flights[index].data);
	flights[index] = flights[--flying];
}

static void land(int index)
{
	const struct flight *flight = &flights[index];
	struct node *node = nodes[peer_rank(flight->to)];

	if (node && node->frozen)
		return;
	if (node && node->self == flight->to)
		exchange_deliver(node->exchange, flight->from, flight->header,
				 EXCHANGE_HEADER_BYTES, flight->data, flight->bytes);
	drop(index);
}

/* Tell @node who holds @rank, and close the generations whose notes have all come. */
static void inform(struct node *node, int rank)
{
	struct ends *ends = &node->group.match.ends;
	uint32_t open = word_living(holders[rank].word);

	if (ends->rank[rank].holder.word != holders[rank].word) {
		ends_update(ends, rank, &holders[rank]);
		exchange_notice(node->exchange);
	}
	if (ends->rank[rank].open == open)
		return;
	for (int i = 0; i < flying; i++)
		if (flights[i].to == node->self && peer_rank(flights[i].from) == rank &&
		    peer_generation(flights[i].from) < open)
			return;
	MUST(ends_close(ends, rank, open - 1, holder_last_death(&holders[rank]), 0));
}

static void stir(void)
{
	struct node *node = nodes[below(ranks)];

	if (flying && below(2))
		land(below(flying));
	if (node && !node->frozen) {
		inform(node, below(ranks));
		exchange_progress(node->exchange);
	}
}

/* A timeout here is long enough for everything that can happen. */
static int wait_for_step(struct shmbell_group *group, int64_t timeout_ns)
{
	struct exchange *exchange = nodes[group->rank]->exchange;

	exchange_progress(exchange);
	for (int i = 0; timeout_ns && i < 2000 * ranks && !exchange_ready(exchange); i++)
		stir();
	return exchange_ready(exchange) ? 0 : timeout_ns ? -ETIMEDOUT : -EAGAIN;
}

static int no_pid(struct shmbell_group *group, shmbell_peer peer)
{
	return 0;
}

static void join(int rank)
{
	static const struct exchange_ops exchange_ops = { send_note, wait_for_step };
	static const struct backend_ops backend_ops = { .pid = no_pid };
	const struct shmbell_config config = { .flags = SHMBELL_ONE_THREAD };
	uint32_t generation = word_generation(holders[rank].word) + 1;
	struct node *node = calloc(1, sizeof(*node));

	MUST(node && !group_init(&node->group, "model", &config));
	holders[rank].died = holder_last_death(&holders[rank]);
	holders[rank].word = holder_word(generation, SHMBELL_HOLDER_HELD);
	node->self = peer_make(rank, generation);
	node->group.ops = &backend_ops;
	node->group.rank = rank;
	node->group.ranks = ranks;
	group_set_activity(&node->group, &node->activity, holders[rank].word);
	for (int other = 0; other < ranks; other++)
		ends_begin(&node->group.match.ends, other, &holders[other]);
	node->exchange = exchange_create(&node->group, &exchange_ops);
	node->mine = malloc(most_words * sizeof(uint32_t) + 1);
	node->result = malloc(most_words * sizeof(uint32_t) * ranks + 1);
	MUST(node->exchange && node->mine && node->result);
	nodes[rank] = node;
}

/* A death loses some of the notes that were under way. */
static void end(int rank, uint32_t state)
{
	struct node *node = nodes[rank];
	uint32_t generation = peer_generation(node->self), bit = 1U << generation % 32;

	holders[rank].word = holder_word(generation, state);
	holders[rank].history &= ~bit;
	holders[rank].history |= state == SHMBELL_HOLDER_DIED ? bit : 0;
	for (int i = flying - 1; state == SHMBELL_HOLDER_DIED && i >= 0; i--)
		if (flights[i].from == node->self && below(2))
			drop(i);
	exchange_destroy(node->exchange);
	group_destroy(&node->group);
	free(node->mine);
	free(node->result);
	free(node);
	nodes[rank] = NULL;
}

/* Make a new group, whose calls have up to @words from each rank. */
static void begin(int count, size_t words, unsigned int variation)
{
	for (int rank = 0; rank < ranks; rank++)
		if (nodes[rank])
			end(rank, SHMBELL_HOLDER_LEFT);
	while (flying)
		drop(0);
	memset(holders, 0, sizeof(holders));
	seed = first_seed = (unsigned int)test_seed() * 100000 + variation;
	ranks = count;
	most_words = words;
	notes_sent = 0;
	for (int rank = 0; rank < ranks; rank++)
		join(rank);
}

static uint32_t word_of(int rank, int number, size_t index)
{
	return (uint32_t)(rank + 1) * 0x9e3779b1 ^ (uint32_t)(number * 7919 + index) * 0x85ebca6b;
}

/* All ranks make the same calls in turn: each kind, at all of the words and at fewer. */
static void choose_call(struct node *node)
{
	int rank = node->group.rank, number = node->number;
	size_t words = number / 4 % 2 ? most_words : word_of(0, number, 0) % (most_words + 1);
	struct collective *call = &node->call;

	*call = (struct collective){ COLLECTIVE_BARRIER + number % 4, 0, (char *)node->mine,
				     (char *)node->result, words * sizeof(uint32_t) };
	for (size_t i = 0; i < words; i++)
		node->mine[i] = word_of(rank, number, i);
	if (call->kind == COLLECTIVE_BARRIER) {
		*call = (struct collective){ .kind = COLLECTIVE_BARRIER };
	} else if (call->kind == COLLECTIVE_ALLREDUCE) {
		call->detail = SHMBELL_UINT32 << REDUCE_TYPE_SHIFT | SHMBELL_SUM;
	} else if (call->kind == COLLECTIVE_BROADCAST) {
		call->detail = word_of(1, number, 0) % ranks;
		call->in = (int)call->detail == rank ? call->in : NULL;
	}
}

static void check_result(const struct node *node)
{
	const struct collective *call = &node->call;
	size_t words = call->bytes / sizeof(uint32_t);

	for (size_t i = 0; i < words; i++) {
		uint32_t sum = 0;

		if (call->kind == COLLECTIVE_BROADCAST) {
			MUST(call->in ||
			     node->result[i] == word_of((int)call->detail, node->number, i));
			continue;
		}
		for (int rank = 0; rank < ranks; rank++) {
			uint32_t word = word_of(rank, node->number, i);

			MUST(call->kind != COLLECTIVE_ALLGATHER ||
			     node->result[rank * words + i] == word);
			sum += word;
		}
		MUST(call->kind != COLLECTIVE_ALLREDUCE || node->result[i] == sum);
	}
}

/* Begin or resume the rank's next call, which after a failure is a regroup. */
static int call_once(struct node *node, int64_t timeout_ns)
{
	int ret;

	if (!node->call.kind)
		choose_call(node);
	ret = exchange_collective(node->exchange, &node->call, timeout_ns);
	if (ret == -EAGAIN || ret == -ETIMEDOUT)
		return ret;
	if (ret) {
		MUST(ret == -ECONNRESET || ret == -EPIPE);
		MUST(node->call.kind != COLLECTIVE_REGROUP);
		node->error = ret;
		node->call = (struct collective){ .kind = COLLECTIVE_REGROUP };
		return ret;
	}
	check_result(node);
	node->number = node->call.kind == COLLECTIVE_REGROUP ? 0 : node->number + 1;
	node->successes++;
	node->call.kind = COLLECTIVE_NONE;
	return 0;
}

static void take_turn(int enough)
{
	struct node *node = nodes[below(ranks)];

	stir();
	if (node && !node->absent && node->successes < enough)
		call_once(node, 0);
}

#define UNTIL_ALL(node, condition, enough)                    \
	for (int turns = 0, at = 0; at < ranks;) {            \
		struct node *(node) = nodes[at];              \
                                                              \
		MUST(turns++ < MAX_TURNS);                    \
		if (!(node) || (node)->absent || (condition)) \
			at++;                                 \
		else                                          \
			take_turn(enough);                    \
	}

TEST(a_barrier_takes_log_n_notes_from_each_rank)
{
	static const int levels[][2] = { { 1, 0 }, { 2, 1 },  { 3, 2 },	 { 8, 3 },
					 { 9, 4 }, { 64, 6 }, { 256, 8 } };

	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		begin(levels[i][0], 0, 0);
		UNTIL_ALL(node, node->successes, 1);
		MUST(notes_sent == ranks * levels[i][1]);
	}
}

TEST(every_number_of_ranks_gets_the_right_data)
{
	for (int count = 1; count <= 34; count++) {
		begin(count, 41, count);
		UNTIL_ALL(node, node->successes == 16, 16);
	}
	begin(255, 7, 0);
	UNTIL_ALL(node, node->successes == 8, 8);
}

TEST(long_calls_go_in_parts)
{
	for (int count = 2; count <= 5; count++) {
		begin(count, 400003, count);
		UNTIL_ALL(node, node->successes == 8, 8);
	}
}

TEST(nobody_finishes_while_one_is_absent_and_timeouts_name_it)
{
	for (int variation = 0; variation < 20; variation++) {
		char name[32];
		int culprit;

		begin(5 + variation, 0, variation);
		culprit = below(ranks);
		nodes[culprit]->absent = true;
		nodes[culprit]->frozen = variation % 2;
		sprintf(name, "waiting for rank %d ", culprit);
		for (int rank = 0; rank < ranks; rank++)
			MUST(rank == culprit || call_once(nodes[rank], 0) == -EAGAIN);
		for (int i = 1; i < 5; i++) {
			char error[512];

			MUST(call_once(nodes[(culprit + i) % ranks], SECOND) == -ETIMEDOUT);
			snprintf(error, sizeof(error), "%s ", shmbell_last_error());
			MUST(strstr(error, name));
		}
	}
}

TEST(a_death_fails_all_who_wait_even_while_another_rank_is_absent)
{
	for (int variation = 0; variation < 200; variation++) {
		int victim;

		begin(3 + variation % 14, 0, variation);
		victim = below(ranks);
		nodes[(victim + 1 + below(ranks - 1)) % ranks]->absent = true;
		for (int i = below(50 * ranks); i; i--)
			take_turn(1);
		end(victim, SHMBELL_HOLDER_DIED);
		UNTIL_ALL(node, node->error == -ECONNRESET, 1);
	}
}

TEST(ranks_that_finish_and_leave_fail_nobody)
{
	for (int variation = 0; variation < 300; variation++) {
		begin(2 + variation % 15, 5, variation);
		for (int left = 0, turns = 0; left < ranks;) {
			int rank = below(ranks);

			MUST(turns++ < MAX_TURNS);
			take_turn(4);
			MUST(!nodes[rank] || !nodes[rank]->error);
			if (nodes[rank] && nodes[rank]->successes == 4) {
				end(rank, SHMBELL_HOLDER_LEFT);
				left++;
			}
		}
	}
}

TEST(after_any_ends_and_joins_the_group_gets_going_again)
{
	for (int variation = 0; variation < 400; variation++) {
		begin(2 + variation % 10, 9, variation);
		for (int changes = 0; changes < 12; changes++) {
			int rank = below(ranks);

			for (int i = below(1 << below(12)); i; i--)
				take_turn(INT_MAX);
			if (nodes[rank])
				end(rank, below(2) ? SHMBELL_HOLDER_DIED : SHMBELL_HOLDER_LEFT);
			for (rank = 0; rank < ranks; rank++)
				if (!nodes[rank] && (below(2) || changes == 11))
					join(rank);
		}
		for (int rank = 0; rank < ranks; rank++)
			nodes[rank]->successes = 0;
		UNTIL_ALL(node, node->successes > 8, INT_MAX);
	}
}

TEST(a_note_of_the_wrong_form_is_nonsense)
{
	static const struct collective barrier = { .kind = COLLECTIVE_BARRIER };
	char header[EXCHANGE_HEADER_BYTES];

	for (int variation = 0; variation < 3; variation++) {
		begin(2, 0, variation);
		while (!flying)
			call_once(nodes[1], 0);
		memcpy(header, flights[0].header, sizeof(header));
		if (variation == 2)
			memset(header, 0xff, sizeof(header));
		exchange_deliver(nodes[0]->exchange, nodes[1]->self, header,
				 sizeof(header) - (variation == 1), "data", variation ? 0 : 4);
		drop(0);
		MUST(exchange_collective(nodes[0]->exchange, &barrier, SECOND) == -EPROTO);
		MUST(strstr(shmbell_last_error(), "rank 1"));
	}
}

TEST_HARNESS_MAIN
