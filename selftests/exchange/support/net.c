// SPDX-License-Identifier: MIT
#include "net.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../lib/support/setting.h"

#define MAX_FLIGHTS 65536

struct node *nodes[MAX_GROUP_RANKS];
struct flight flights[MAX_FLIGHTS];
int ranks, flying, packets_sent;

static struct holder holders[MAX_GROUP_RANKS];
static int machines[MAX_GROUP_RANKS]; /* of those */
static struct placement placed;
static uint64_t first_id; /* of the machines, which differs from group to group */
static bool calm;
static unsigned int first_seed, seed;

void broken(const char *file, int line, const char *condition)
{
	printf("# %s:%d, %d ranks, seed %u: not %s; last error: %s\n", file, line, ranks,
	       first_seed, condition, shmbell_last_error());
	fflush(stdout);
	abort();
}

int below(int limit)
{
	return rand_r(&seed) % limit;
}

static int emit(struct transport *t, struct packet *packet, struct payload *payload)
{
	struct node *node = container_of(t, struct node, transport);
	struct traffic *traffic =
		node->machine == machines[peer_rank(packet->peer)] ? &node->within : &node->between;
	struct flight *flight = &flights[flying];
	void *data;

	MUST(packet->kind == PACKET_COLLECTIVE || packet->kind == PACKET_EAGER);
	MUST(flying < MAX_FLIGHTS && packet->bytes <= COLLECTIVE_DATA_BYTES);
	if (!calm && !below(8))
		return -EAGAIN;
	data = malloc(packet->bytes + 1);
	MUST(data);
	payload_copy(payload, data, packet->bytes);
	*flight = (struct flight){ .packet = *packet, .to = packet->peer, .order = packets_sent++ };
	flight->packet.peer = node->self;
	flight->packet.data = data;
	if (packet->kind == PACKET_COLLECTIVE) {
		memcpy(flight->header, packet->header, COLLECTIVE_HEADER_BYTES);
		traffic->packets++;
		traffic->bytes += packet->bytes;
	}
	flying++;
	return 0;
}

static uint64_t machine_id(int rank)
{
	if (placed.kind == PLACED_NOWHERE || !holders[rank].word)
		return 0;
	return (first_id + (uint64_t)machines[rank]) * 0x9e3779b97f4a7c15;
}

/* Tell @node who holds @rank. */
static void inform(struct node *node, int rank)
{
	if (endpoint_holder(&node->engine.ep, rank) == holders[rank].word)
		return;
	node->engine.ep.peers[rank].machine = machine_id(rank);
	endpoint_set_holder(&node->engine.ep, rank, &holders[rank]);
}

void deliver(struct node *node, const struct flight *flight)
{
	const struct packet hello = { .kind = PACKET_HELLO, .peer = flight->packet.peer };
	struct packet packet = flight->packet;
	int rank = peer_rank(packet.peer);

	if (packet.kind == PACKET_EAGER && node->engine.msg.senders[rank] != packet.peer) {
		inform(node, rank);
		MUST(!endpoint_deliver(&node->engine.ep, &hello));
	}
	packet.header = flight->header;
	MUST(!endpoint_deliver(&node->engine.ep, &packet));
}

void drop(int index)
{
	free((void *)flights[index].packet.data);
	flights[index] = flights[--flying];
}

/* A message overtakes nothing on its way. */
static bool follows(const struct flight *flight, const struct flight *other)
{
	return flight->packet.kind == PACKET_EAGER && flight->order > other->order &&
	       flight->to == other->to &&
	       peer_rank(flight->packet.peer) == peer_rank(other->packet.peer);
}

static void land(int index)
{
	struct node *node = nodes[peer_rank(flights[index].to)];

	if (node && node->frozen)
		return;
	for (int i = 0; flights[index].packet.kind == PACKET_EAGER && i < flying; i++)
		if (follows(&flights[index], &flights[i]))
			return;
	if (node && node->self == flights[index].to)
		deliver(node, &flights[index]);
	drop(index);
}

/* An ended generation stays open until its packets have landed. */
static int read_rank(struct transport *t, int rank)
{
	const struct node *node = container_of(t, struct node, transport);
	uint32_t living = word_living(endpoint_holder(t->ep, rank));

	for (int i = 0; i < flying; i++)
		if (flights[i].to == node->self && peer_rank(flights[i].packet.peer) == rank &&
		    peer_generation(flights[i].packet.peer) < living)
			return -EAGAIN;
	return 0;
}

void stir(void)
{
	struct node *node = nodes[below(ranks)];

	if (flying && below(2))
		land(below(flying));
	if (node && !node->frozen) {
		inform(node, below(ranks));
		progress_pass(&node->engine.ep, NULL, POLL_ONCE);
	}
}

int net_settle(void)
{
	int most = 0;

	while (flying) {
		struct node *node = nodes[peer_rank(flights[flying - 1].to)];

		most = (int)max_u64(most, flying);
		deliver(node, &flights[flying - 1]);
		drop(flying - 1);
		progress_pass(&node->engine.ep, NULL, POLL_ONCE);
	}
	return most;
}

/* A timeout here is long enough for everything that can happen. */
static int wait_for_step(struct endpoint *ep, struct waiter *waiter, int64_t timeout_ns)
{
	int ret;

	progress_pass(ep, NULL, POLL_ONCE);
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

static void no_refresh(struct transport *t)
{
}

static void take_rank(int rank)
{
	holders[rank].died = holder_last_death(&holders[rank]);
	holders[rank].word =
		holder_word(word_generation(holders[rank].word) + 1, SHMBELL_HOLDER_HELD);
	machines[rank] = placed.kind == PLACED_IN_BLOCKS ? rank / placed.number :
			 placed.kind == PLACED_IN_TURN	 ? rank % placed.number :
			 placed.kind == PLACED_AT_RANDOM ? below(placed.number) :
							   rank;
}

/* How many ranks a node has tables of messages for. Those of all nodes of a large group take gigabytes. */
static int message_ranks(void)
{
	return calm && ranks > MAX_RANKS ? 1 : ranks;
}

static void create_node(int rank)
{
	static const struct transport_ops ops = { .pid = no_pid,
						  .emit = emit,
						  .poll = no_poll,
						  .read = read_rank,
						  .refresh = no_refresh };
	const struct shmbell_config config = { .flags = SHMBELL_ONE_THREAD, .store_bytes = MIB };
	struct node *node = aligned_alloc(__alignof__(*node), sizeof(*node));
	struct endpoint *ep;

	MUST(node);
	memset(node, 0, sizeof(*node));
	ep = &node->engine.ep;
	list_init(&node->engine.groups);
	node->engine.users = 1;
	MUST(!endpoint_init(ep, "model", &config));
	progress_init(&node->engine.progress, ep, config.flags);
	node->rank = rank;
	node->machine = machines[rank];
	node->self = peer_make(rank, word_generation(holders[rank].word));
	node->transport.ops = &ops;
	ep->rank = rank;
	ep->ranks = ranks;
	ep->wait = wait_for_step;
	for (int other = 0; other < ranks; other++) {
		ep->peers[other].holder = holders[other];
		ep->peers[other].machine = machine_id(other);
	}
	endpoint_attach(ep, &node->transport);
	ep->features = SHMBELL_FEATURE_COLLECTIVES | SHMBELL_FEATURE_TEAMS;
	msg_init(&node->engine.msg, ep);
	ep->ranks = message_ranks();
	MUST(msg_begin(&node->engine.msg));
	ep->ranks = ranks;
	node->group = node->joined = group_create(ep, NULL, NULL, ranks);
	MUST(node->joined);
	nodes[rank] = node;
}

void join(int rank)
{
	take_rank(rank);
	create_node(rank);
}

/* With a packet go the messages that follow it. */
static void lose(int index)
{
	const struct flight lost = flights[index];

	for (int i = flying - 1; i >= 0; i--)
		if (flights[i].order == lost.order ||
		    (flights[i].packet.peer == lost.packet.peer && follows(&flights[i], &lost)))
			drop(i);
}

void end(int rank, uint32_t state)
{
	struct node *node = nodes[rank];
	uint32_t generation = peer_generation(node->self), bit = 1U << generation % 32;
	struct shmbell_group *group, *next;

	holders[rank].word = holder_word(generation, state);
	holders[rank].history &= ~bit;
	holders[rank].history |= state == SHMBELL_HOLDER_DIED ? bit : 0;
	for (int i = flying - 1; state == SHMBELL_HOLDER_DIED && i >= 0; i--)
		if (i < flying && flights[i].packet.peer == node->self && below(2))
			lose(i);
	node->engine.ep.ranks = message_ranks();
	msg_destroy(&node->engine.msg);
	node->engine.ep.ranks = ranks;
	list_for_each_entry_safe(group, next, &node->engine.groups, node)
		group_destroy(group);
	drill_free(&node->drill);
	free(node);
	nodes[rank] = NULL;
}

static void reset(int count, unsigned int variation, struct placement placement)
{
	/* Else most of the time goes on faulting the same pages in again. */
	mallopt(M_TRIM_THRESHOLD, INT_MAX);
	mallopt(M_MMAP_THRESHOLD, 32 * MIB);
	for (int rank = 0; rank < ranks; rank++)
		if (nodes[rank])
			end(rank, SHMBELL_HOLDER_LEFT);
	while (flying)
		drop(0);
	memset(holders, 0, sizeof(holders));
	seed = first_seed = (unsigned int)test_seed() * 100000 + variation;
	ranks = count;
	packets_sent = 0;
	placed = placement;
	first_id += MAX_GROUP_RANKS;
}

void net_begin_placed(int count, unsigned int variation, struct placement placement)
{
	reset(count, variation, placement);
	calm = false;
	for (int rank = 0; rank < ranks; rank++)
		join(rank);
}

/* Their number is a prime, so that each meets every size that a test takes in turn. */
void net_begin(int count, unsigned int variation)
{
	static const struct placement placements[] = {
		{ PLACED_AT_RANDOM, 3 }, { PLACED_NOWHERE, 0 },	  { PLACED_IN_BLOCKS, 2 },
		{ PLACED_IN_TURN, 1 },	 { PLACED_IN_TURN, 3 },	  { PLACED_AT_RANDOM, 7 },
		{ PLACED_IN_BLOCKS, 1 }, { PLACED_AT_RANDOM, 2 }, { PLACED_IN_BLOCKS, 5 },
		{ PLACED_IN_TURN, 2 },	 { PLACED_AT_RANDOM, 5 },
	};

	net_begin_placed(count, variation, placements[variation % ARRAY_SIZE(placements)]);
}

void net_begin_calm(int count, struct placement placement)
{
	reset(count, 0, placement);
	calm = true;
	for (int rank = 0; rank < ranks; rank++)
		take_rank(rank);
	/* So that a node's long tables take memory only where they are used. */
	mallopt(M_MMAP_THRESHOLD, 32 * KIB);
	for (int rank = 0; rank < ranks; rank++)
		create_node(rank);
	mallopt(M_MMAP_THRESHOLD, 32 * MIB);
}
