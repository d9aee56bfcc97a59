// SPDX-License-Identifier: MIT
/*
 * The exchange engine, with all ranks in one thread and a transport that reorders packets,
 * refuses some for a while, and tells each rank of joins and ends at a time of its own.
 */
#include <limits.h>

#include <shmbell/collective.h>

#include "../lib/support/setting.h"
#include "coll/coll.h"
#include "coll/reduce.h"
#include "msg/msg.h"
#include "progress/progress.h"
#include "base/clock.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define MAX_FLIGHTS 16384
#define MAX_TURNS 20000000

#define MUST(condition) ((condition) ? (void)0 : broken(__LINE__, #condition))

struct node {
	struct endpoint ep;
	struct transport transport;
	struct progress progress;
	struct msg msg;
	struct coll *coll;
	int rank; /* in the group */
	shmbell_peer self; /* as the endpoints know it */
	struct collective call; /* the entered one */
	uint32_t *mine, *result;
	int number; /* of the call, since the latest regroup */
	int successes, error;
	bool absent, frozen; /* it makes no call; nor any pass */
};

struct flight {
	shmbell_peer from, to;
	char header[COLLECTIVE_HEADER_BYTES];
	void *data;
	size_t bytes;
};

static struct context context; /* but for each node's endpoint and rank */
static int endpoint_ranks;
static struct node *nodes[MAX_RANKS]; /* these two go by the group's ranks */
static struct holder holders[MAX_RANKS];
static struct flight flights[MAX_FLIGHTS];
static int ranks, flying, packets_sent;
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

static int emit(struct transport *t, struct packet *packet, struct payload *payload)
{
	const struct node *node = container_of(t, struct node, transport);
	int to = context_rank(&context, peer_rank(packet->peer));
	struct flight *flight = &flights[flying];
	size_t bytes = packet->bytes;

	MUST(packet->kind == PACKET_COLLECTIVE && packet->context == context.id);
	MUST(flying < MAX_FLIGHTS && bytes <= COLLECTIVE_DATA_BYTES && to >= 0 && to != node->rank);
	if (!below(8))
		return -EAGAIN;
	*flight = (struct flight){ node->self, packet->peer, "", malloc(bytes + 1), bytes };
	memcpy(flight->header, packet->header, COLLECTIVE_HEADER_BYTES);
	payload_copy(payload, flight->data, bytes);
	flying++;
	packets_sent++;
	return 0;
}

static void deliver(struct node *node, const struct flight *flight, uint8_t context_id)
{
	const struct packet packet = { .kind = PACKET_COLLECTIVE,
				       .context = context_id,
				       .peer = flight->from,
				       .header = flight->header,
				       .data = flight->data,
				       .bytes = flight->bytes };

	MUST(!endpoint_deliver(&node->ep, &packet));
}

static void drop(int index)
{
	free(flights[index].data);
	flights[index] = flights[--flying];
}

static void land(int index)
{
	const struct flight *flight = &flights[index];
	struct node *node = nodes[context_rank(&context, peer_rank(flight->to))];

	if (node && node->frozen)
		return;
	if (node && node->self == flight->to)
		deliver(node, flight, context.id);
	drop(index);
}

/* Tell @node who holds @rank. */
static void inform(struct node *node, int rank)
{
	if (endpoint_holder(&node->ep, context.map[rank]) != holders[rank].word)
		endpoint_set_holder(&node->ep, context.map[rank], &holders[rank]);
}

/* There are no messages, but an ended generation stays open until its packets have landed. */
static int read_rank(struct transport *t, int rank)
{
	const struct node *node = container_of(t, struct node, transport);
	uint32_t living = word_living(endpoint_holder(t->ep, rank));

	for (int i = 0; i < flying; i++)
		if (flights[i].to == node->self && peer_rank(flights[i].from) == rank &&
		    peer_generation(flights[i].from) < living)
			return -EAGAIN;
	return 0;
}

static void pass(struct node *node)
{
	progress_pass(&node->ep, NULL, POLL_ONCE);
}

static void stir(void)
{
	struct node *node = nodes[below(ranks)];

	if (flying && below(2))
		land(below(flying));
	if (node && !node->frozen) {
		inform(node, below(ranks));
		pass(node);
	}
}

/* A timeout here is long enough for everything that can happen. */
static int wait_for_step(struct endpoint *ep, struct waiter *waiter, int64_t timeout_ns)
{
	int ret;

	pass(container_of(ep, struct node, ep));
	for (int i = 0; (ret = waiter->check(ep, waiter)) == -EINPROGRESS; i++) {
		if (!timeout_ns || i == 2000 * ranks)
			return timeout_ns ? -ETIMEDOUT : -EAGAIN;
		stir();
	}
	return ret;
}

static int no_pid(struct transport *t, shmbell_peer peer)
{
	return 0;
}

static void no_poll(struct transport *t, enum poll_mode mode)
{
}

static void join(int rank)
{
	static const struct transport_ops ops = {
		.pid = no_pid, .emit = emit, .poll = no_poll, .read = read_rank
	};
	const struct shmbell_config config = { .flags = SHMBELL_ONE_THREAD };
	uint32_t generation = word_generation(holders[rank].word) + 1;
	struct node *node = aligned_alloc(__alignof__(*node), sizeof(*node));
	struct endpoint *ep;

	MUST(node);
	memset(node, 0, sizeof(*node));
	ep = &node->ep;
	MUST(!endpoint_init(ep, "model", &config));
	progress_init(&node->progress, ep, config.flags);
	holders[rank].died = holder_last_death(&holders[rank]);
	holders[rank].word = holder_word(generation, SHMBELL_HOLDER_HELD);
	node->rank = rank;
	node->self = peer_make(context.map[rank], generation);
	node->transport.ops = &ops;
	ep->rank = context.map[rank];
	ep->ranks = endpoint_ranks;
	ep->wait = wait_for_step;
	for (int other = 0; other < ranks; other++)
		ep->peers[context.map[other]].holder = holders[other];
	endpoint_attach(ep, &node->transport);
	msg_init(&node->msg, ep);
	msg_begin(&node->msg);
	context.ep = ep;
	context.rank = rank;
	node->coll = coll_create(&context);
	node->mine = malloc(most_words * sizeof(uint32_t) + 1);
	node->result = malloc(most_words * sizeof(uint32_t) * ranks + 1);
	MUST(node->coll && node->mine && node->result);
	nodes[rank] = node;
}

/* A death loses some of the packets that were under way. */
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
	coll_destroy(node->coll);
	msg_destroy(&node->msg);
	free(node->mine);
	free(node->result);
	free(node);
	nodes[rank] = NULL;
}

/*
 * Make a new group, whose calls have up to @words from each rank. With @outsiders, the endpoints have
 * that many more ranks, and the group's are a random choice of them in a random order.
 */
static void begin_among(int count, int outsiders, size_t words, unsigned int variation)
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
	packets_sent = 0;
	endpoint_ranks = count + outsiders;
	context = (struct context){ .ranks = count, .id = outsiders ? 1 : 0 };
	for (int rank = 0; rank < endpoint_ranks; rank++) {
		int other = outsiders ? below(rank + 1) : rank;

		context.map[rank] = context.map[other];
		context.map[other] = (uint8_t)rank;
	}
	for (int rank = 0; rank < ranks; rank++)
		join(rank);
}

static void begin(int count, size_t words, unsigned int variation)
{
	begin_among(count, 0, words, variation);
}

static uint32_t word_of(int rank, int number, size_t index)
{
	return (uint32_t)(rank + 1) * 0x9e3779b1 ^ (uint32_t)(number * 7919 + index) * 0x85ebca6b;
}

/* All ranks make the same calls in turn: each kind, at all of the words and at fewer. */
static void choose_call(struct node *node)
{
	static const struct algorithm *const algorithms[] = {
		&barrier_algorithm, &allgather_algorithm, &broadcast_algorithm, &allreduce_algorithm
	};
	int rank = node->rank, number = node->number;
	size_t words = number / 4 % 2 ? most_words : word_of(0, number, 0) % (most_words + 1);
	struct collective *call = &node->call;

	*call = (struct collective){ algorithms[number % 4], 0, (char *)node->mine,
				     (char *)node->result, words * sizeof(uint32_t) };
	for (size_t i = 0; i < words; i++)
		node->mine[i] = word_of(rank, number, i);
	if (call->algorithm == &barrier_algorithm) {
		*call = (struct collective){ .algorithm = &barrier_algorithm };
	} else if (call->algorithm == &allreduce_algorithm) {
		call->detail = SHMBELL_UINT32 << REDUCE_TYPE_SHIFT | SHMBELL_SUM;
	} else if (call->algorithm == &broadcast_algorithm) {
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

		if (call->algorithm == &broadcast_algorithm) {
			MUST(call->in ||
			     node->result[i] == word_of((int)call->detail, node->number, i));
			continue;
		}
		for (int rank = 0; rank < ranks; rank++) {
			uint32_t word = word_of(rank, node->number, i);

			MUST(call->algorithm != &allgather_algorithm ||
			     node->result[rank * words + i] == word);
			sum += word;
		}
		MUST(call->algorithm != &allreduce_algorithm || node->result[i] == sum);
	}
}

/* Begin or resume the rank's next call, which after a failure is a regroup. */
static int call_once(struct node *node, int64_t timeout_ns)
{
	int ret;

	if (!node->call.algorithm)
		choose_call(node);
	ret = coll_run(node->coll, &node->call, timeout_ns);
	if (ret == -EAGAIN || ret == -ETIMEDOUT)
		return ret;
	if (ret) {
		MUST(ret == -ECONNRESET || ret == -EPIPE);
		MUST(node->call.algorithm != &regroup_algorithm);
		node->error = ret;
		node->call = (struct collective){ .algorithm = &regroup_algorithm };
		return ret;
	}
	check_result(node);
	node->number = node->call.algorithm == &regroup_algorithm ? 0 : node->number + 1;
	node->successes++;
	node->call.algorithm = NULL;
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

TEST(a_barrier_takes_log_n_packets_from_each_rank)
{
	static const int levels[][2] = { { 1, 0 }, { 2, 1 },  { 3, 2 },	 { 8, 3 },
					 { 9, 4 }, { 64, 6 }, { 256, 8 } };

	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		begin(levels[i][0], 0, 0);
		UNTIL_ALL(node, node->successes, 1);
		MUST(packets_sent == ranks * levels[i][1]);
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

/* The outsiders die meanwhile, and another context's packets go by. */
TEST(a_group_may_be_some_of_the_ranks_in_any_order)
{
	const struct holder dead = { .word = holder_word(1, SHMBELL_HOLDER_DIED) };

	for (int variation = 0; variation < 40; variation++) {
		struct flight nonsense = { 0 };
		char name[32];
		int victim;

		begin_among(2 + variation % 10, 1 + variation % 7, 23, variation);
		UNTIL_ALL(node, node->successes == 4, 4);
		memset(nonsense.header, 0xff, sizeof(nonsense.header));
		for (int rank = 0; rank < ranks; rank++) {
			nonsense.from = nodes[(rank + 1) % ranks]->self;
			deliver(nodes[rank], &nonsense, 0);
			for (int outsider = ranks; outsider < endpoint_ranks; outsider++)
				endpoint_set_holder(&nodes[rank]->ep, context.map[outsider], &dead);
		}
		UNTIL_ALL(node, node->successes == 8 || node->error, 8);
		for (int rank = 0; rank < ranks; rank++)
			MUST(!nodes[rank]->error);

		victim = below(ranks);
		end(victim, SHMBELL_HOLDER_DIED);
		sprintf(name, "rank %d died", context.map[victim]);
		MUST(call_once(nodes[(victim + 1) % ranks], SECOND) == -ECONNRESET);
		MUST(strstr(shmbell_last_error(), name));
		join(victim);
		UNTIL_ALL(node, node->successes > 16, INT_MAX);
	}
}

TEST(padding_travels_as_zeros)
{
	static const struct collective ones = { &allreduce_algorithm,
						SHMBELL_UINT32 << REDUCE_TYPE_SHIFT | SHMBELL_MAX,
						"\xff\xff\xff\xff", NULL, 4 };
	static const char zeros[8];

	begin(2, 64, 0);
	UNTIL_ALL(node, node->successes == 8, 8);
	while (!flying)
		MUST(coll_run(nodes[0]->coll, &ones, 0) == -EAGAIN);
	/* Rank 1's slice is empty. */
	MUST(flights[0].bytes == sizeof(zeros) && !memcmp(flights[0].data, zeros, sizeof(zeros)));
}

TEST(a_packet_of_the_wrong_form_is_nonsense)
{
	static const struct collective barrier = { .algorithm = &barrier_algorithm };

	for (int variation = 0; variation < 3; variation++) {
		struct flight flight;

		begin(2, 0, variation);
		while (!flying)
			call_once(nodes[1], 0);
		flight = flights[0];
		flight.data = (char[]){ "data" };
		flight.bytes = variation ? 0 : 4;
		if (variation)
			memset(flight.header, variation == 1 ? 0 : 0xff, sizeof(flight.header));
		deliver(nodes[0], &flight, 0);
		drop(0);
		MUST(coll_run(nodes[0]->coll, &barrier, SECOND) == -EPROTO);
		MUST(strstr(shmbell_last_error(), "rank 1"));
	}
}

TEST_HARNESS_MAIN
