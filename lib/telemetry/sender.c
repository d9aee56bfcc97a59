// SPDX-License-Identifier: MIT
#include "telemetry/sender.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/thread.h"
#include "telemetry/wire.h"

#define FIRST_BACKOFF (50 * MILLISECOND)
#define LAST_BACKOFF (5 * SECOND)
#define METADATA_PERIOD SECOND
#define LONGEST_CLOSE SECOND
#define CLOSE_GRACE (250 * MILLISECOND) /* for the thread to get a CPU after the deadline */
#define LARGEST_COMMAND (sizeof(uint32_t) + WIRE_UIDS * sizeof(uint16_t))

struct failure {
	int error;
	char reason[256];
};

/* A thread in sender_flush() or sender_close(). */
struct waiter {
	struct list node;
	pthread_cond_t done; /* signalled as it leaves the list */
	enum stage {
		CLOSING, /* answered only as the thread ends */
		ASKED,
		SETTLING,
		DRAINING
	} stage;
	uint64_t packets; /* while draining: how many must have been written */
	struct failure result;
};

_Alignas(8) uint64_t sender_drops;

/* Guards @shared and @pool. Never held during I/O, a callback or a log line. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool pool;
static struct {
	int state; /* also read without the lock */
	bool stopping, ended; /* the thread is told to end, and has */
	int64_t close_by; /* once stopping */
	bool joinable;
	bool delaying; /* the delay's timer runs */
	bool starved; /* a reserve was refused */
	struct list waiters;
} shared;

/* Set before the state leaves SHMBELL_TELEMETRY_OFF, and constant until it is back. */
static struct {
	struct endpoint endpoint;
	const struct sender_ops *ops;
	int64_t delay_ns;
	struct shmbell_loop *loop;
	shmbell_hook wake;
	shmbell_timer delay, retry;
} setup;

static pthread_t thread;

/* The thread's own. */
static struct {
	int fd;
	shmbell_watch watch;
	bool stalled; /* the socket is full */
	bool reset; /* the collector closed with packets unread */
	int64_t since, backoff_ns;
	struct failure failure; /* the first since the latest acknowledgement */
	size_t input_bytes;
} connection;
static unsigned char input[WIRE_HEADER_BYTES + LARGEST_COMMAND];

int sender_state(void)
{
	return load_once(&shared.state);
}

/* Under the lock, or on the thread, which alone changes the answer. */
static bool is_producing(void)
{
	return shared.state == SHMBELL_TELEMETRY_ACTIVE;
}

static void set_state(int state)
{
	pthread_mutex_lock(&lock);
	store_once(&shared.state, state);
	pthread_mutex_unlock(&lock);
}

static void wake_locked(enum urgency urgency)
{
	if (urgency == SEND_NOW)
		shmbell_hook_activate(setup.loop, setup.wake);
	else if (!shared.delaying)
		shared.delaying = !shmbell_timer_start(setup.loop, setup.delay, setup.delay_ns, 0);
}

void sender_wake(enum urgency urgency)
{
	pthread_mutex_lock(&lock);
	if (is_producing())
		wake_locked(urgency);
	pthread_mutex_unlock(&lock);
}

struct packet *sender_reserve(size_t bytes)
{
	struct packet *packet = NULL;

	pthread_mutex_lock(&lock);
	if (shared.state != SHMBELL_TELEMETRY_OFF)
		packet = pool_reserve(&pool, bytes);
	shared.starved |= !packet;
	pthread_mutex_unlock(&lock);
	return packet;
}

void sender_commit(struct packet *packet, size_t bytes, enum urgency urgency)
{
	pthread_mutex_lock(&lock);
	if (bytes && is_producing()) {
		pool_queue(&pool, packet, bytes);
		wake_locked(pool.queued - pool.finished == POOL_PACKETS / 2 ? SEND_NOW : urgency);
	} else {
		fetch_add(&sender_drops, !!bytes);
		pool_release(&pool, packet);
	}
	pthread_mutex_unlock(&lock);
}

/* Under the lock: answer the waiters from @stage on. Success is only for what is written. */
static void answer(enum stage stage, const struct failure *result)
{
	struct waiter *waiter, *following;

	list_for_each_entry_safe(waiter, following, &shared.waiters, node) {
		if (waiter->stage < stage || (!result->error && waiter->packets > pool.finished))
			continue;
		waiter->result = *result;
		list_del(&waiter->node);
		pthread_cond_signal(&waiter->done);
	}
}

/* Move the waiters in stage @from to stage @to, and say whether there are any. */
static bool advance(enum stage from, enum stage to)
{
	struct waiter *waiter;
	bool any = false;

	pthread_mutex_lock(&lock);
	list_for_each_entry(waiter, &shared.waiters, node) {
		if (waiter->stage != from)
			continue;
		waiter->stage = to;
		waiter->packets = pool.queued;
		any = true;
	}
	pthread_mutex_unlock(&lock);
	return any;
}

static ssize_t discard_input(void)
{
	return recv(connection.fd, input, sizeof(input), MSG_DONTWAIT);
}

static void disconnect(void)
{
	if (connection.watch)
		shmbell_watch_destroy(setup.loop, connection.watch);
	/* A close with anything unread is an error at the other end, which gatord takes as fatal. */
	if (connection.fd >= 0 && !shutdown(connection.fd, SHUT_RD))
		while (discard_input() > 0)
			;
	private_close(&connection.fd);
	connection.watch = 0;
	connection.stalled = false;
	connection.input_bytes = 0;
	if (is_producing())
		setup.ops->deactivate();

	pthread_mutex_lock(&lock);
	store_once(&shared.state, SHMBELL_TELEMETRY_NOT_CONNECTED);
	fetch_add(&sender_drops, pool_consume(&pool, SIZE_MAX) ?: connection.reset);
	pthread_mutex_unlock(&lock);
	connection.reset = false;
}

/* End the connection or the attempt for the worded @error, and try again later. */
static void give_up(int error)
{
	struct failure *failure = &connection.failure;

	if (!failure->error) {
		failure->error = error;
		snprintf(failure->reason, sizeof(failure->reason), "telemetry to %s: %s",
			 setup.endpoint.text, shmbell_last_error());
		log_at(SHMBELL_LOG_WARNING, "%s", failure->reason);
	}
	/* A collector that fails at once each time is no reason to hurry. */
	if (connection.fd >= 0 && clock_now() - connection.since > SECOND)
		connection.backoff_ns = FIRST_BACKOFF;
	disconnect();
	shmbell_timer_start(setup.loop, setup.retry, connection.backoff_ns, 0);
	connection.backoff_ns = min_u64(2 * connection.backoff_ns, LAST_BACKOFF);

	/* Those who have only just asked get an attempt of their own. */
	pthread_mutex_lock(&lock);
	answer(SETTLING, failure);
	pthread_mutex_unlock(&lock);
}

static int lost(int error)
{
	connection.reset = error == ECONNRESET && is_producing();
	if (!error || error == EPIPE || error == ECONNRESET)
		return fail(ENOTCONN, "the collector went away");
	return fail(ENOTCONN, "the connection failed: %s", text_errno(error).s);
}

static int transmit(void)
{
	static const struct failure success;
	struct iovec parts[POOL_PACKETS];
	struct msghdr message = { .msg_iov = parts };
	ssize_t bytes = 0;
	uint64_t queued;
	bool stalled;

	/* Only this thread takes packets from the queue, so they stay while the lock is dropped. */
	pthread_mutex_lock(&lock);
	message.msg_iovlen = pool_gather(&pool, parts);
	queued = pool.queued;
	pthread_mutex_unlock(&lock);
	if (message.msg_iovlen)
		bytes = sendmsg(connection.fd, &message, MSG_NOSIGNAL);
	if (bytes < 0 && errno != EAGAIN)
		return lost(errno);

	pthread_mutex_lock(&lock);
	if (bytes > 0 && pool_consume(&pool, bytes) && shared.starved) {
		shared.starved = false;
		wake_locked(SEND_NOW);
	}
	answer(DRAINING, &success);
	stalled = pool.finished < queued;
	pthread_mutex_unlock(&lock);

	if (stalled == connection.stalled)
		return 0;
	connection.stalled = stalled;
	return shmbell_watch_change(setup.loop, connection.watch, POLLIN | (stalled ? POLLOUT : 0));
}

/* Let the producer work, and write. */
static void serve(bool fresh_flush)
{
	int ret;

	if (is_producing()) {
		setup.ops->produce();
		if (advance(SETTLING, SETTLING) && setup.ops->settle(fresh_flush))
			advance(SETTLING, DRAINING);
	}
	ret = connection.fd < 0 ? 0 : transmit();
	if (ret)
		give_up(ret);
}

static int obey(uint32_t type, const unsigned char *body, size_t bytes)
{
	if (type != WIRE_ACK)
		return is_producing() ? setup.ops->command(type, body, bytes) : 0;
	if (bytes)
		return fail(EPROTO, "the collector's acknowledgement has a body of %zu bytes",
			    bytes);
	if (sender_state() == SHMBELL_TELEMETRY_ACTIVE)
		return 0;
	shmbell_timer_stop(setup.loop, setup.retry);
	connection.failure.error = 0;
	set_state(SHMBELL_TELEMETRY_ACTIVE);
	setup.ops->activate();
	log_at(SHMBELL_LOG_INFO, "telemetry to %s: connected", setup.endpoint.text);
	return 0;
}

/* One read a pass, so that a collector which never stops talking holds up nothing else. */
static int receive(void)
{
	size_t left = connection.input_bytes;
	ssize_t got = read(connection.fd, input + left, sizeof(input) - left);
	const unsigned char *next = input;

	if (got < 0 && errno == EAGAIN)
		return 0;
	if (got <= 0)
		return lost(got ? errno : 0);
	for (left += got; left >= WIRE_HEADER_BYTES;) {
		uint32_t type = wire_read_u32(next), bytes = wire_read_u32(next + sizeof(type));
		int ret;

		if (bytes > LARGEST_COMMAND)
			return fail(EPROTO, "the collector sent a packet of %s, which is too long",
				    text_bytes(bytes).s);
		if (bytes > left - WIRE_HEADER_BYTES)
			break;
		ret = obey(type, next + WIRE_HEADER_BYTES, bytes);
		if (ret)
			return ret;
		next += WIRE_HEADER_BYTES + bytes;
		left -= WIRE_HEADER_BYTES + bytes;
	}
	memmove(input, next, left);
	connection.input_bytes = left;
	return 0;
}

static void on_socket(void *context UNUSED, uint32_t events)
{
	int ret = events & ~POLLOUT ? receive() : 0;

	if (ret)
		give_up(ret);
	else
		serve(false);
}

/* Not while the previous copy is still queued. */
static void queue_metadata(void)
{
	struct packet *packet;

	pthread_mutex_lock(&lock);
	packet = list_empty(&pool.queue) ? pool_reserve(&pool, PACKET_BYTES) : NULL;
	if (packet) {
		struct wire wire = { .data = packet->data };

		wire_metadata(&wire);
		pool_queue(&pool, packet, wire_end(&wire));
	}
	pthread_mutex_unlock(&lock);
}

static void try_connect(void)
{
	int ret = endpoint_connect(&setup.endpoint);

	/* The collector is there, with a full backlog. A flush waits for it. */
	if (ret == -EAGAIN) {
		shmbell_timer_start(setup.loop, setup.retry, FIRST_BACKOFF, 0);
		return;
	}
	if (ret >= 0) {
		connection.fd = ret;
		connection.since = clock_now();
		ret = shmbell_watch_create(setup.loop, connection.fd, POLLIN, on_socket, NULL,
					   &connection.watch);
	}
	ret = ret   ?:
		      shmbell_timer_start(setup.loop, setup.retry, METADATA_PERIOD,
					  SHMBELL_TIMER_PERIODIC);
	if (ret) {
		give_up(ret);
		return;
	}
	set_state(SHMBELL_TELEMETRY_WAITING);
	queue_metadata();
}

static void on_retry(void *context UNUSED, uint64_t missed UNUSED)
{
	if (connection.fd < 0)
		try_connect();
	else
		queue_metadata();
	serve(false);
}

static void on_delay(void *context UNUSED, uint64_t missed UNUSED)
{
	pthread_mutex_lock(&lock);
	shared.delaying = false;
	pthread_mutex_unlock(&lock);
	serve(false);
}

static int on_wake(void *context UNUSED)
{
	bool stopping, fresh_flush;

	/* First, so that a wake-up from now on brings another call. */
	shmbell_hook_deactivate(setup.loop, setup.wake);
	pthread_mutex_lock(&lock);
	stopping = shared.stopping;
	pthread_mutex_unlock(&lock);
	if (stopping)
		return shmbell_loop_stop(setup.loop);

	fresh_flush = advance(ASKED, SETTLING);
	if (fresh_flush && connection.fd < 0)
		try_connect();
	serve(fresh_flush);
	return 0;
}

/* So that a collector which has stalled still finds the last sample, and the count of drops. */
static void widen_socket(void)
{
	socklen_t length = sizeof(int);
	int bytes = 0;

	/* The kernel doubles what it is given, up to net.core.wmem_max. */
	getsockopt(connection.fd, SOL_SOCKET, SO_SNDBUF, &bytes, &length);
	bytes = bytes / 2 + POOL_PACKETS * PACKET_BYTES;
	setsockopt(connection.fd, SOL_SOCKET, SO_SNDBUF, &bytes, length);
}

/*
 * Write the last packets, and read to the end. The collector may still be answering, and its writes
 * must not fail.
 */
static void end_stream(void)
{
	int64_t deadline;

	pthread_mutex_lock(&lock);
	deadline = shared.close_by;
	pthread_mutex_unlock(&lock);
	widen_socket();
	if (transmit())
		return;
	if (is_producing())
		setup.ops->conclude();
	do {
		if (transmit())
			return;
	} while (connection.stalled && fd_await(connection.fd, POLLOUT, deadline));
	shutdown(connection.fd, SHUT_WR);
	while (fd_await(connection.fd, POLLIN, deadline) && discard_input() > 0)
		;
}

/* Under the lock. */
static void mark_ended(void)
{
	static const struct failure stopped = { -ENOTCONN, "telemetry was stopped" };

	shared.ended = true;
	answer(CLOSING, &stopped);
}

static void *run(void *argument UNUSED)
{
	on_retry(NULL, 0);
	/* It fails if the program closed our descriptors, so the socket may be gone as well. */
	if (shmbell_loop_run(setup.loop, SHMBELL_FOREVER))
		log_at(SHMBELL_LOG_ERROR, "telemetry has ended: %s", shmbell_last_error());
	else if (connection.fd >= 0)
		end_stream();
	disconnect();
	pthread_mutex_lock(&lock);
	mark_ended();
	pthread_mutex_unlock(&lock);
	return NULL;
}

static void turn_off(void)
{
	pthread_mutex_lock(&lock);
	store_once(&shared.state, SHMBELL_TELEMETRY_OFF);
	mark_ended();
	pthread_mutex_unlock(&lock);
	shmbell_loop_destroy(setup.loop);
	setup.loop = NULL;
}

int sender_start(const struct endpoint *endpoint, const struct sender_ops *ops, int64_t delay_ns)
{
	int ret;

	setup = (typeof(setup)){ .endpoint = *endpoint, .ops = ops, .delay_ns = delay_ns };
	connection = (typeof(connection)){ .fd = -1, .backoff_ns = FIRST_BACKOFF };
	ret = shmbell_loop_create(&setup.loop);
	ret = ret ?: shmbell_hook_create(setup.loop, on_wake, NULL, &setup.wake);
	ret = ret ?: shmbell_timer_create(setup.loop, on_delay, NULL, &setup.delay);
	ret = ret ?: shmbell_timer_create(setup.loop, on_retry, NULL, &setup.retry);
	ret = ret ?: ops->prepare(setup.loop);

	pthread_mutex_lock(&lock);
	pool_init(&pool);
	list_init(&shared.waiters);
	shared.ended = false;
	shared.stopping = false;
	shared.close_by = 0;
	shared.delaying = false;
	if (!ret)
		store_once(&shared.state, SHMBELL_TELEMETRY_NOT_CONNECTED);
	pthread_mutex_unlock(&lock);

	ret = ret ?: thread_start(&thread, "shmbell-send", run, NULL);
	pthread_mutex_lock(&lock);
	shared.joinable = !ret;
	pthread_mutex_unlock(&lock);
	if (ret)
		turn_off();
	return ret;
}

/* A close and a stop may race to join the thread. A close does so only once the thread has ended. */
static void unlock_and_join(void)
{
	bool joinable = shared.joinable;
	pthread_t joined = joinable ? thread : 0;
	int cancel;

	shared.joinable = false;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	if (joinable)
		pthread_join(joined, NULL);
	pthread_setcancelstate(cancel, NULL);
}

void sender_stop(void)
{
	if (sender_state() == SHMBELL_TELEMETRY_OFF)
		return;
	pthread_mutex_lock(&lock);
	shared.stopping = true;
	wake_locked(SEND_NOW);
	unlock_and_join();
	turn_off();
}

void sender_forget(void)
{
	pthread_mutex_init(&lock, NULL);
	shared.state = SHMBELL_TELEMETRY_OFF;
	sender_drops = 0;
}

/* Under the lock. */
static int timed_out(const struct waiter *waiter, int64_t timeout_ns)
{
	const char *what = "to read";

	if (shared.state != SHMBELL_TELEMETRY_ACTIVE)
		what = "to acknowledge";
	else if (waiter->stage != DRAINING && list_empty(&pool.queue))
		what = "to select counters";
	return fail(timeout_ns ? ETIMEDOUT : EAGAIN,
		    "telemetry to %s timed out after %s waiting for the collector %s",
		    setup.endpoint.text, text_time(timeout_ns).s, what);
}

/* Under the lock. Gives whether the thread answered in time. */
static bool await(struct waiter *waiter, int64_t deadline)
{
	struct timespec until = clock_timespec(deadline);
	bool answered;
	int cancel;

	/* A cancelled thread would leave its stack in the list. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_cond_init(&waiter->done, NULL);
	list_add_tail(&waiter->node, &shared.waiters);
	wake_locked(SEND_NOW);
	while (!list_empty(&waiter->node) && clock_now() < deadline)
		pthread_cond_clockwait(&waiter->done, &lock, CLOCK_MONOTONIC, &until);
	answered = list_empty(&waiter->node);
	list_del(&waiter->node);
	pthread_cond_destroy(&waiter->done);
	pthread_setcancelstate(cancel, NULL);
	return answered;
}

/* Under the lock. */
static bool is_running(void)
{
	return shared.state != SHMBELL_TELEMETRY_OFF && !shared.ended;
}

int sender_flush(int64_t timeout_ns)
{
	struct waiter waiter = { .stage = ASKED };
	int ret = 0;

	pthread_mutex_lock(&lock);
	if (!is_running())
		ret = fail(ENOTCONN, "telemetry is off");
	else if (!await(&waiter, clock_deadline(clock_now(), timeout_ns)))
		ret = timed_out(&waiter, timeout_ns);
	else if (waiter.result.error)
		ret = fail(-waiter.result.error, "%s", waiter.result.reason);
	pthread_mutex_unlock(&lock);
	return ret;
}

int sender_close(int64_t timeout_ns)
{
	int64_t deadline = clock_deadline(clock_now(), timeout_ns);
	struct waiter waiter = { .stage = CLOSING };
	int ret = sender_flush(timeout_ns);

	pthread_mutex_lock(&lock);
	if (is_running()) {
		shared.stopping = true;
		shared.close_by = min_u64(deadline, clock_now() + LONGEST_CLOSE);
		await(&waiter, shared.close_by + CLOSE_GRACE);
	}
	/* No stop follows at exit, and a thread that is never joined shows as a leak. */
	if (shared.ended)
		unlock_and_join();
	else
		pthread_mutex_unlock(&lock);
	return ret;
}
