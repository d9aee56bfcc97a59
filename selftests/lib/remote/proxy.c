// SPDX-License-Identifier: MIT
/*
 * The case's side of protocol.h. The linker sends the library calls below through here, and a
 * program that makes any other on a group cannot run in this way.
 *
 * $SHMBELL_TEST_CONTROL is the address of the agents' group. $SHMBELL_TEST_PLACES lists, between
 * commas, agents' numbers or "here"; the ranks take its entries in turn.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/case.h"
#include "../support/elsewhere.h"
#include "../support/traffic.h"
#include "protocol.h"

#define HERE_PLACE (-1)
#define MAX_PROXIES 64

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
#define REAL(name) __real_shmbell_##name
#define WRAPPED(type, name, ...)                                  \
	typeof(shmbell_##name) REAL(name), __wrap_shmbell_##name; \
	type __wrap_shmbell_##name(__VA_ARGS__)

typeof(shmbell_join) REAL(join);
typeof(shmbell_send) REAL(send);
typeof(shmbell_recv) REAL(recv);
/* NOLINTEND(bugprone-reserved-identifier) */

/* One area of memory, as the case sees it and as it was when last fetched. */
struct mirror {
	int rank;
	size_t bytes;
	char *seen, *fetched;
};

static struct proxy {
	uint64_t group;
	int place, rank, ranks;
	struct mirror mirror;
} proxies[MAX_PROXIES];

/* The threads that wait for a shadow, in all processes of the program. */
static struct waiter {
	_Atomic pid_t thread;
	_Atomic int place;
} * waiters;

static int places[MAX_PLACES], place_count;
static struct shmbell_group *control;
static shmbell_peer shadows[MAX_PLACES];
static __thread struct answer answer;

static __attribute__((constructor)) void read_places(void)
{
	const char *at = getenv("SHMBELL_TEST_PLACES");

	if (!at || !getenv("SHMBELL_TEST_CONTROL"))
		FAIL("set SHMBELL_TEST_PLACES and SHMBELL_TEST_CONTROL");
	do {
		size_t length = strcspn(at, ",");

		CHECK_LE(place_count + 1, MAX_PLACES);
		if (length == 1 && *at >= '0' && *at < '0' + MAX_PLACES)
			places[place_count++] = *at - '0';
		else if (length == 4 && !strncmp(at, "here", 4))
			places[place_count++] = HERE_PLACE;
		else
			FAIL("'%.*s' is neither an agent's number nor 'here'", (int)length, at);
		at += length;
	} while (*at++);
	waiters = mmap(NULL, MAX_CALLS * sizeof(*waiters), PROT_READ | PROT_WRITE,
		       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(waiters != MAP_FAILED);
}

static void join_control(void)
{
	OK(REAL(join)(getenv("SHMBELL_TEST_CONTROL"),
		      CONFIG(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH, .timeout_ns = PATIENCE),
		      &control));
}

/* The group's own errors are the case's failure, which last_error() must then describe. */
static void exchanged(int result)
{
	if (result)
		*answer.error = '\0';
	OK(result);
}

/* Gives who answered. */
static shmbell_peer ask(shmbell_peer to, struct order order, const void *input, void *output)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	shmbell_peer from = order.operation == START_SHADOW ? SHMBELL_ANY_RANK : to;
	struct shmbell_status status;
	int result;

	pthread_once(&once, join_control);
	order.thread = gettid();
	exchanged(REAL(send)(control, to, ORDER, &order, sizeof(order), PATIENCE));
	if (order.input_bytes)
		exchanged(
			REAL(send)(control, to, order.thread, input, order.input_bytes, PATIENCE));
	do
		result = REAL(recv)(control, from, order.thread, &answer, sizeof(answer), &status,
				    4 * PATIENCE);
	while (result == -ECONNRESET && from == SHMBELL_ANY_RANK);
	exchanged(result);
	if (answer.output_bytes)
		exchanged(REAL(recv)(control, from, order.thread, output, order.output_capacity,
				     NULL, PATIENCE));
	return status.peer;
}

static uint64_t ask_agent(int place, enum operation operation, pid_t target, int value)
{
	ask(place, (struct order){ .operation = operation, .target = target, .value = value }, NULL,
	    NULL);
	return answer.value;
}

void elsewhere_signal(pid_t pid, int number)
{
	for (int i = 0; i < place_count; i++)
		if (places[i] != HERE_PLACE)
			ask_agent(places[i], SIGNAL_SHADOW, pid, number);
	if (!pid)
		memset(waiters, 0, MAX_CALLS * sizeof(*waiters));
}

bool elsewhere_is_awake(pid_t tid)
{
	for (struct waiter *each = waiters; each < waiters + MAX_CALLS; each++)
		if (each->thread == tid)
			return !ask_agent(each->place, IS_ASLEEP, tid, 0);
	return false;
}

static void ask_shadow(const struct proxy *proxy, struct order order, const void *input,
		       void *output)
{
	struct waiter *own = waiters;

	while (!atomic_compare_exchange_strong(&own->thread, &(pid_t){ 0 }, -1))
		CHECK(++own < waiters + MAX_CALLS);
	own->place = proxy->place;
	own->thread = gettid();
	order.group = proxy->group;
	ask(shadows[proxy->place], order, input, output);
	own->thread = 0;
}

static void fetch_memory(struct proxy *proxy)
{
	struct mirror *mirror = &proxy->mirror;
	const struct answer kept = answer;

	ask_shadow(proxy,
		   (struct order){ .operation = READ_MEMORY,
				   .target = mirror->rank,
				   .output_capacity = mirror->bytes },
		   NULL, mirror->fetched);
	memcpy(mirror->seen, mirror->fetched, mirror->bytes);
	answer = kept;
}

static void store_memory(struct proxy *proxy)
{
	struct mirror *mirror = &proxy->mirror;
	size_t first = 0, end = mirror->bytes;

	while (first < end && mirror->seen[first] == mirror->fetched[first])
		first++;
	while (first < end && mirror->seen[end - 1] == mirror->fetched[end - 1])
		end--;
	if (first < end)
		ask_shadow(proxy,
			   (struct order){ .operation = WRITE_MEMORY,
					   .target = mirror->rank,
					   .value = first,
					   .input_bytes = end - first },
			   mirror->seen + first, NULL);
}

/* The shadow repeats the case's stores before the call, and loads for the case after it. */
static int forward(struct proxy *proxy, struct order order, const void *input, void *output)
{
	store_memory(proxy);
	ask_shadow(proxy, order, input, output);
	if (proxy->mirror.bytes && order.operation != CALL_LEAVE)
		fetch_memory(proxy);
	return answer.result;
}

#define FORWARD(g, call, input, output, ...)                                                    \
	forward((struct proxy *)(g), (struct order){ .operation = (call), __VA_ARGS__ }, input, \
		output)

static bool is_here(const struct shmbell_group *g)
{
	bool here = (uintptr_t)g - (uintptr_t)proxies >= sizeof(proxies);

	if (here)
		*answer.error = '\0';
	return here;
}

WRAPPED(const char *, last_error, void)
{
	return *answer.error ? answer.error : REAL(last_error)();
}

WRAPPED(int, join, const char *at, const struct shmbell_config *config, struct shmbell_group **g)
{
	int place = places[abs(config->rank) % place_count];
	struct join_input input = { .config = *config };
	struct proxy *proxy = proxies;

	*answer.error = '\0';
	if (place == HERE_PLACE)
		return REAL(join)(at, config, g);
	if (!shadows[place])
		shadows[place] =
			ask(place, (struct order){ .operation = START_SHADOW, .target = getpid() },
			    NULL, NULL);
	while (proxy->group)
		CHECK(++proxy < proxies + MAX_PROXIES);
	*proxy = (struct proxy){ .place = place };
	strncpy(input.address, at, sizeof(input.address) - 1);
	if (FORWARD(proxy, CALL_JOIN, &input, NULL, .input_bytes = sizeof(input)))
		return answer.result;
	proxy->group = answer.value;
	proxy->rank = answer.rank;
	proxy->ranks = answer.ranks;
	*g = (struct shmbell_group *)proxy;
	return 0;
}

WRAPPED(void, leave, struct shmbell_group *g)
{
	struct proxy *proxy = (struct proxy *)g;

	if (is_here(g))
		return REAL(leave)(g);
	FORWARD(g, CALL_LEAVE, NULL, NULL);
	free(proxy->mirror.seen);
	free(proxy->mirror.fetched);
	proxy->group = 0;
}

WRAPPED(int, rank, const struct shmbell_group *g)
{
	return is_here(g) ? REAL(rank)(g) : ((const struct proxy *)g)->rank;
}

WRAPPED(int, ranks, const struct shmbell_group *g)
{
	return is_here(g) ? REAL(ranks)(g) : ((const struct proxy *)g)->ranks;
}

WRAPPED(void *, memory, struct shmbell_group *g, int rank, size_t *bytes)
{
	struct proxy *proxy = (struct proxy *)g;
	struct mirror *mirror = &proxy->mirror;

	if (is_here(g))
		return REAL(memory)(g, rank, bytes);
	if (!mirror->bytes) {
		FORWARD(g, READ_MEMORY, NULL, NULL, .target = rank);
		mirror->rank = rank;
		mirror->bytes = answer.value;
	}
	if (mirror->bytes && !mirror->seen) {
		mirror->seen = allocate(mirror->bytes);
		mirror->fetched = allocate(mirror->bytes);
		fetch_memory(proxy);
	}
	if (mirror->rank != rank)
		FAIL("a rank in another place can use only one area");
	if (bytes)
		*bytes = mirror->bytes;
	return mirror->seen;
}

WRAPPED(int, features, const struct shmbell_group *g, uint64_t *features)
{
	if (is_here(g))
		return REAL(features)(g, features);
	FORWARD(g, CALL_FEATURES, NULL, NULL);
	*features = answer.value;
	return answer.result;
}

WRAPPED(int, peer_inspect, struct shmbell_group *g, shmbell_peer peer,
	struct shmbell_peer_info *info)
{
	if (is_here(g))
		return REAL(peer_inspect)(g, peer, info);
	FORWARD(g, CALL_PEER_INFO, NULL, NULL, .target = peer);
	*info = answer.info;
	return answer.result;
}

WRAPPED(int, ring, struct shmbell_group *g, shmbell_peer to, uint32_t bells)
{
	if (is_here(g))
		return REAL(ring)(g, to, bells);
	return FORWARD(g, CALL_RING, NULL, NULL, .target = to, .value = bells);
}

WRAPPED(int, wait, struct shmbell_group *g, uint32_t bells, uint32_t *rung, int64_t timeout)
{
	if (is_here(g))
		return REAL(wait)(g, bells, rung, timeout);
	FORWARD(g, CALL_WAIT, NULL, NULL, .value = bells, .timeout = timeout);
	if (rung)
		*rung = answer.rung;
	return answer.result;
}

WRAPPED(int, send, struct shmbell_group *g, shmbell_peer to, uint64_t tag, const void *data,
	size_t bytes, int64_t timeout)
{
	if (is_here(g))
		return REAL(send)(g, to, tag, data, bytes, timeout);
	return FORWARD(g, CALL_SEND, data, NULL, .target = to, .value = tag, .input_bytes = bytes,
		       .timeout = timeout);
}

WRAPPED(int, recv, struct shmbell_group *g, shmbell_peer from, uint64_t tag, void *data,
	size_t capacity, struct shmbell_status *status, int64_t timeout)
{
	if (is_here(g))
		return REAL(recv)(g, from, tag, data, capacity, status, timeout);
	FORWARD(g, CALL_RECV, NULL, data, .target = from, .value = tag, .output_capacity = capacity,
		.timeout = timeout);
	if (status)
		*status = answer.status;
	return answer.result;
}

WRAPPED(int, barrier, struct shmbell_group *g, int64_t timeout)
{
	if (is_here(g))
		return REAL(barrier)(g, timeout);
	return FORWARD(g, CALL_BARRIER, NULL, NULL, .timeout = timeout);
}

WRAPPED(int, allgather, struct shmbell_group *g, const void *mine, size_t bytes, void *all,
	int64_t timeout)
{
	if (is_here(g))
		return REAL(allgather)(g, mine, bytes, all, timeout);
	return FORWARD(g, CALL_ALLGATHER, mine, all, .input_bytes = bytes,
		       .output_capacity = bytes * ((struct proxy *)g)->ranks, .timeout = timeout);
}

WRAPPED(int, regroup, struct shmbell_group *g, int64_t timeout)
{
	if (is_here(g))
		return REAL(regroup)(g, timeout);
	return FORWARD(g, CALL_REGROUP, NULL, NULL, .timeout = timeout);
}

WRAPPED(int, progress, struct shmbell_group *g)
{
	if (is_here(g))
		return REAL(progress)(g);
	return FORWARD(g, CALL_PROGRESS, NULL, NULL);
}
