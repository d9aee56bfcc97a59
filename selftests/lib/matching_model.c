// SPDX-License-Identifier: MIT
/*
 * A seeded mix of sends, receives, probes, claims and cancellations, checked against two plain
 * lists. Ranks 1 and 2 send to rank 0, all in one thread.
 *
 * With one sender the rules fix every match, however the ranks' progress interleaves. So progress
 * is random while one rank sends, and runs to its end only before steps whose result depends on it.
 */
#include "requests.h"

#define STEPS 4000
#define LIMIT 40 /* of messages, and of receives, that are under way */
#define LONGEST (150 * KIB)

enum fate {
	WAITING,
	MATCHED,
	TOO_LONG
};

struct message {
	struct transfer send;
	uint64_t tag;
	int from;
	bool matched;
};

struct selector {
	int from;
	uint64_t tag, mask;
};

struct receive {
	struct transfer recv;
	struct selector wants;
	enum fate fate;
	struct message got;
};

static struct shmbell_group *g[3];
static struct message messages[LIMIT];
static struct receive receives[LIMIT];
static int message_count, receive_count, last_sender, matches;
static uint64_t seed, serial;

#define REMOVE(list, count, i) \
	memmove(&(list)[i], &(list)[(i) + 1], (--(count) - (i)) * sizeof(*(list)))

static uint32_t pick(uint32_t limit)
{
	return random_below(&seed, limit);
}

static bool selects(const struct selector *s, const struct message *m)
{
	return !m->matched && (s->from == SHMBELL_ANY_RANK || s->from == m->from) &&
	       (s->tag == SHMBELL_ANY_TAG || !((s->tag ^ m->tag) & s->mask));
}

static struct message *oldest(struct selector s)
{
	for (int i = 0; i < message_count; i++)
		if (selects(&s, &messages[i]))
			return &messages[i];
	return NULL;
}

/* Whose turn it is among senders is for fairness.c to check, so the library's choice is followed. */
static struct message *oldest_from(struct selector s, int from)
{
	struct message *m;

	CHECK(s.from == SHMBELL_ANY_RANK || s.from == from);
	s.from = from;
	m = oldest(s);
	CHECK(m);
	return m;
}

static void meet(struct receive *r, struct message *m)
{
	m->matched = m->send.bytes <= r->recv.bytes;
	r->fate = m->matched ? MATCHED : TOO_LONG;
	r->got = *m;
}

static void check_receive(struct receive *r)
{
	GIVES(r->fate == MATCHED ? 0 : -EMSGSIZE,
	      shmbell_request_wait(g[0], &r->recv.request, &r->recv.status, 0));
	DESCRIBES(&r->recv.status, r->got.from, r->got.tag, r->got.send.bytes);
	CHECK(r->fate == TOO_LONG || pattern_holds(r->recv.data, r->got.send.bytes, r->got.tag));
	free(r->recv.data);
}

/* Let everything arrive, and compare each request with the lists. */
static void audit(void)
{
	do
		let_news_arrive();
	while (progress(g[0]) + progress(g[1]) + progress(g[2]));
	for (int i = receive_count; i--;) {
		if (receives[i].fate == WAITING) {
			CHECK(pending(&receives[i].recv));
			continue;
		}
		check_receive(&receives[i]);
		REMOVE(receives, receive_count, i);
	}
	for (int i = message_count; i--;) {
		if (messages[i].matched) {
			OK(collect(&messages[i].send, NULL));
			REMOVE(messages, message_count, i);
			matches++;
		}
	}
}

static struct selector random_selector(void)
{
	struct selector s = { .from = (int)pick(3) ?: SHMBELL_ANY_RANK };

	s.tag = pick(10) ? pick(64) : SHMBELL_ANY_TAG;
	s.mask = pick(64);
	if (message_count && !pick(4)) {
		s.tag = messages[pick(message_count)].tag;
		s.mask = SHMBELL_WHOLE_TAG;
	}
	return s;
}

static size_t random_size(void)
{
	switch (pick(16)) {
	case 0:
		return LONGEST - pick(80 * KIB);
	case 1:
		return pick(2 * KIB);
	default:
		return pick(120);
	}
}

static void step_send(void)
{
	int from = pick(4) ? last_sender : 3 - last_sender;
	struct message *m;

	if (from != last_sender)
		audit();
	last_sender = from;
	if (message_count == LIMIT)
		return;
	m = &messages[message_count++];
	*m = (struct message){ .from = from, .tag = ++serial << 8 | pick(64) };
	m->send = start_send(g[from], 0, m->tag, random_size());
	for (int i = 0; i < receive_count; i++)
		if (receives[i].fate == WAITING && selects(&receives[i].wants, m))
			meet(&receives[i], m);
}

static void step_receive(void)
{
	struct selector s = random_selector();
	size_t capacity = pick(8) ? LONGEST : 60;
	struct message *m;
	struct receive r;

	if (s.from == SHMBELL_ANY_RANK)
		audit();
	if (receive_count == LIMIT)
		return;
	r = (struct receive){ post_masked(g[0], s.from, s.tag, s.mask, capacity), .wants = s };
	m = oldest(s);
	if (m && s.from == SHMBELL_ANY_RANK) {
		int result;

		exchange(g[0], g[1]);
		exchange(g[0], g[2]);
		result = shmbell_request_wait(g[0], &r.recv.request, &r.recv.status, 0);
		CHECK(!r.recv.request);
		m = oldest_from(s, r.recv.status.rank);
		meet(&r, m);
		GIVES(m->matched ? 0 : -EMSGSIZE, result);
		DESCRIBES(&r.recv.status, m->from, m->tag, m->send.bytes);
		CHECK(result || pattern_holds(r.recv.data, m->send.bytes, m->tag));
		free(r.recv.data);
		return;
	}
	if (m)
		meet(&r, m);
	receives[receive_count++] = r;
}

static void step_probe(bool claims)
{
	struct selector s = random_selector();
	struct transfer in = { .g = g[0] };
	struct shmbell_message *claim;
	struct message *m;

	audit();
	GIVES(oldest(s) ? 0 : -EAGAIN,
	      claims ? shmbell_claim(g[0], s.from, s.tag, s.mask, &claim, &in.status, 0) :
		       shmbell_probe(g[0], s.from, s.tag, s.mask, &in.status, 0));
	if (!oldest(s))
		return;
	m = oldest_from(s, in.status.rank);
	DESCRIBES(&in.status, m->from, m->tag, m->send.bytes);
	if (!claims)
		return;
	in.bytes = m->send.bytes;
	in.data = allocate(in.bytes);
	OK(shmbell_irecv_claimed(g[0], &claim, in.data, in.bytes, &in.request));
	if (pick(2) && !shmbell_request_cancel(g[0], in.request)) {
		GIVES(-ECANCELED, collect(&in, NULL));
		return;
	}
	RECEIVES(&in, g[m->from], m->from, m->tag, m->send.bytes);
	m->matched = true;
}

static void step_cancel(void)
{
	int i;

	audit();
	if (receive_count && pick(2)) {
		i = (int)pick(receive_count);
		abandon(&receives[i].recv);
		REMOVE(receives, receive_count, i);
	} else if (message_count) {
		i = (int)pick(message_count);
		if (shmbell_request_cancel(messages[i].send.g, messages[i].send.request))
			return;
		GIVES(-ECANCELED, collect(&messages[i].send, NULL));
		REMOVE(messages, message_count, i);
		audit();
	}
}

static void run_model(const struct shmbell_config *receiver)
{
	g[0] = join_at(HERE, address, receiver);
	g[1] = JOIN(1, 3, STEPWISE);
	g[2] = JOIN(2, 3, STEPWISE);
	seed = test_seed();
	last_sender = 1;
	for (int step = 0; step < STEPS; step++) {
		/* Messages and receives take turns to pile up. */
		uint32_t sends = step / 250 % 2 ? 4 : 10, choice = pick(20);

		if (choice < sends)
			step_send();
		else if (choice < 14)
			step_receive();
		else if (choice < 16)
			step_probe(choice % 2);
		else if (choice < 17)
			step_cancel();
		else
			progress(g[pick(3)]);
	}
	audit();
	while (receive_count)
		abandon(&receives[--receive_count].recv);
	for (int i = 0; i < message_count; i++) {
		struct message *m = &messages[i];

		NEXT_IS(g[0], g[m->from], m->tag, m->send.bytes);
		OK(collect(&m->send, g[0]));
	}
	GIVES(-EAGAIN, recv_nothing(g[0], SHMBELL_ANY_RANK, 0));
	CHECK_GE(matches, STEPS / 10);
}

CASE(a_random_mix_follows_the_rules, MESSAGES)
{
	run_model(CONFIG(0, 3, STEPWISE));
}

CASE(a_random_mix_follows_the_rules_when_long_messages_wait_at_their_senders, MESSAGES)
{
	run_model(CONFIG(0, 3, SMALL_STORE, STEPWISE));
}
