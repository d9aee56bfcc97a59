// SPDX-License-Identifier: MIT
/*
 * Nothing on the wire says which directory a selection answers. Collectors answer each one, so the
 * answers are counted: that tells a counter which is not wanted from one that is not yet chosen.
 * The count must never run ahead, or a removed counter is freed while its selection is on the way.
 */
#include "telemetry/sampler.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/error.h"
#include "telemetry/counter.h"

#define SHORTEST_PERIOD_US 100
#define MOST_ROUNDS 16 /* of captures in one sample, for growth that 32 bits cannot hold */
#define LARGEST_TOTAL (1ULL << 44) /* that a last sample waits for: 4096 captures */

_Static_assert(COUNTER_NAME_BYTES + COUNTER_UNITS_BYTES + 128 < WIRE_LARGEST_BODY / MAX_COUNTERS,
	       "the largest directory is within what the metadata announces");

static struct shmbell_loop *loop;
static shmbell_timer timer;

/* Of one connection. Only the send thread uses it. */
static struct {
	uint32_t period_us; /* 0 while nothing is selected */
	uint64_t answers;
	uint64_t known; /* the latest directory from which a selection named a new counter */
	uint64_t awaited; /* the directory that a flush needs answered */
	bool has_selected;
	bool resting; /* gatord, between captures, stops the timeline and answers nothing */
	bool directory_due, echo_due;
	bool stop_due; /* the selection ends once its last sample has found room */
} session;

static bool is_answered(uint64_t directory)
{
	return directory <= max_u64(session.answers, session.known) ||
	       (session.resting && !session.period_us);
}

static void put_category(struct wire *wire, size_t directory, enum category category,
			 uint32_t events)
{
	static const char *const names[] = { "shmbell", "application" };
	size_t table = wire_category(wire, directory, category, names[category], events);
	struct shmbell_counter *counter;
	uint32_t number = 0;

	list_for_each_entry(counter, &counters.all, node)
		if (counter->category == category)
			wire_event(wire, table, number++, &counter->event);
}

static void put_directory(struct wire *wire)
{
	uint32_t events[CATEGORIES] = { 0 }, categories;
	struct shmbell_counter *counter;
	size_t directory;

	list_for_each_entry(counter, &counters.all, node)
		events[counter->category]++;
	categories = events[CATEGORY_APPLICATION] ? CATEGORIES : CATEGORY_APPLICATION;
	directory = wire_directory(wire, categories);
	for (uint32_t i = 0; i < categories; i++)
		put_category(wire, directory, i, events[i]);
}

static void put_echo(struct wire *wire)
{
	struct shmbell_counter *counter;

	wire_begin(wire, WIRE_SELECTION);
	wire_u32(wire, session.period_us);
	list_for_each_entry(counter, &counters.all, node)
		if (counter->selected)
			wire_u16(wire, counter->event.uid);
}

/* A packet that finds no room here is not lost: it stays due. */
static bool send_whole(void (*put)(struct wire *wire))
{
	struct wire wire = { 0 };
	struct packet *packet;

	put(&wire);
	packet = sender_reserve(wire.at);
	if (!packet)
		return false;
	wire.data = packet->data;
	put(&wire);
	sender_commit(packet, wire_end(&wire), SEND_NOW);
	return true;
}

static uint32_t take_value(struct shmbell_counter *counter)
{
	uint32_t value;

	counter_read(counter);
	value = min_u64(counter->owed, UINT32_MAX);
	counter->owed -= value;
	if (counter->event.level)
		return (int64_t)counter->seen < 0 ? 0 : min_u64(counter->seen, UINT32_MAX);
	return value;
}

/* Capture the selected counters, or those that are still owed something. False: no room. */
static bool capture(bool only_owed, enum urgency urgency, bool *more_owed)
{
	struct shmbell_counter *counter;
	struct packet *packet = NULL;
	struct wire wire = { 0 };
	struct timespec now;
	uint64_t ns;

	clock_gettime(CLOCK_MONOTONIC_RAW, &now);
	ns = now.tv_sec * SECOND + now.tv_nsec;
	*more_owed = false;
	list_for_each_entry(counter, &counters.all, node) {
		if (!counter->selected || (only_owed && !counter->owed))
			continue;
		if (!packet) {
			packet = sender_reserve(PACKET_BYTES);
			if (!packet)
				return false;
			wire.data = packet->data;
			wire_begin(&wire, WIRE_CAPTURE);
			wire_put(&wire, &ns, sizeof(ns));
		}
		wire_u16(&wire, counter->event.uid);
		wire_u32(&wire, take_value(counter));
		*more_owed |= counter->owed != 0;
		if (wire.at + WIRE_PAIR_BYTES > PACKET_BYTES) {
			sender_commit(packet, wire_end(&wire), urgency);
			packet = NULL;
		}
	}
	if (packet)
		sender_commit(packet, wire_end(&wire), urgency);
	return true;
}

/* False if some of it found no room. That growth stays owed. */
static bool sample(enum urgency urgency)
{
	bool more_owed = true;

	/* gatord discards a counter's values until it has the echo. */
	if (session.echo_due)
		return false;
	for (int round = 0; more_owed && round < MOST_ROUNDS; round++)
		if (!capture(round > 0, urgency, &more_owed))
			return false;
	return true;
}

/* A sample that may be the last. If it is incomplete, try again at the next wake-up. */
static bool sample_totals(void)
{
	struct shmbell_counter *counter;

	if (!sample(SEND_NOW))
		return false;
	list_for_each_entry(counter, &counters.all, node)
		if (counter->selected && counter->owed && counter->owed <= LARGEST_TOTAL)
			return false;
	return true;
}

/* Give removed counters their last sample, and free them. Those not yet chosen stay. */
static void see_off(void)
{
	struct shmbell_counter *counter, *following;
	bool wanted = false;

	list_for_each_entry(counter, &counters.all, node)
		wanted |= counter->removed && counter->selected;
	if (wanted && !sample_totals())
		return;
	counters.departures = false;
	list_for_each_entry_safe(counter, following, &counters.all, node) {
		if (!counter->removed || !(counter->selected || is_answered(counter->directory)))
			continue;
		fetch_add(&sender_drops, counter->selected && counter->owed);
		counter_free(counter);
	}
}

static void set_period(uint32_t period_us)
{
	if (!period_us)
		shmbell_timer_stop(loop, timer);
	else if (period_us != session.period_us)
		shmbell_timer_start(loop, timer, period_us * MICROSECOND, SHMBELL_TIMER_PERIODIC);
	session.period_us = period_us;
}

static void send_echo(void)
{
	if (session.echo_due)
		session.echo_due = !send_whole(put_echo);
}

static void end_selection(void)
{
	struct shmbell_counter *counter;

	list_for_each_entry(counter, &counters.all, node)
		counter->selected = false;
	set_period(0);
	session.stop_due = false;
	session.echo_due = true;
	send_echo();
}

static void produce(void)
{
	pthread_mutex_lock(&counters.lock);
	send_echo();
	/* A collector that stops gets the totals up to now. */
	if (session.stop_due && sample_totals())
		end_selection();
	if (counters.departures && !session.stop_due)
		see_off();
	if ((counters.changed || session.directory_due) && send_whole(put_directory)) {
		counters.directories++;
		counters.changed = false;
		session.directory_due = false;
	}
	pthread_mutex_unlock(&counters.lock);
}

static bool settle(bool fresh)
{
	bool settled;

	/* Counters that come later do not hold a flush up. */
	pthread_mutex_lock(&counters.lock);
	if (fresh || !session.awaited)
		session.awaited = counters.newest;
	settled = is_answered(session.awaited) && sample_totals();
	pthread_mutex_unlock(&counters.lock);
	return settled;
}

/* Send what has changed since the latest sample, and count as drops the totals that cannot go. */
static void conclude(void)
{
	struct shmbell_counter *counter, *drops;
	bool more_owed;

	pthread_mutex_lock(&counters.lock);
	send_echo();
	list_for_each_entry(counter, &counters.all, node)
		counter_read(counter);
	if (!session.echo_due)
		capture(true, SEND_NOW, &more_owed);

	drops = list_first(&counters.all, struct shmbell_counter, node);
	list_for_each_entry(counter, &counters.all, node) {
		if (counter == drops || (!counter->selected && is_answered(counter->directory)))
			continue;
		fetch_add(&sender_drops, counter->owed != 0);
		/* Counted once. One that is still in use keeps its growth for the next start. */
		if (counter->removed)
			counter->owed = 0;
	}
	counter_read(drops);
	if (!session.echo_due && drops->owed)
		capture(true, SEND_NOW, &more_owed);
	pthread_mutex_unlock(&counters.lock);
}

static void on_timer(void *context UNUSED, uint64_t missed UNUSED)
{
	pthread_mutex_lock(&counters.lock);
	if (!sample(SEND_SOON))
		fetch_add(&sender_drops, 1);
	pthread_mutex_unlock(&counters.lock);
}

/* Say whether any of @count uids is listed. */
static bool select_uids(const unsigned char *uids, size_t count)
{
	uint64_t wanted[WIRE_UIDS / 64] = { 0 };
	struct shmbell_counter *counter;
	bool any = false;
	uint16_t uid;

	for (size_t i = 0; i < count; i++) {
		memcpy(&uid, uids + i * sizeof(uid), sizeof(uid));
		wanted[uid / 64] |= 1ULL << uid % 64;
	}
	list_for_each_entry(counter, &counters.all, node) {
		uid = counter->event.uid;
		counter->selected = (wanted[uid / 64] >> uid % 64 & 1) &&
				    counter->directory <= counters.directories;
		if (counter->selected)
			session.known = max_u64(session.known, counter->directory);
		any |= counter->selected;
	}
	return any;
}

static int take_selection(const unsigned char *body, size_t bytes)
{
	const size_t head = sizeof(uint32_t);
	uint32_t period_us;
	bool any;

	if (bytes && (bytes < head || bytes % sizeof(uint16_t)))
		return fail(EPROTO, "the collector sent a selection of %zu bytes", bytes);
	period_us = bytes ? wire_read_u32(body) : 0;

	pthread_mutex_lock(&counters.lock);
	/* gatord opens with an empty selection, before it has read a directory. */
	if (session.has_selected || bytes)
		session.answers = min_u64(session.answers + 1, counters.directories);
	session.has_selected = true;
	counters.departures = true;
	if (session.period_us && !period_us) {
		session.stop_due = true;
	} else {
		any = select_uids(body + min_u64(head, bytes),
				  period_us ? (bytes - head) / sizeof(uint16_t) : 0);
		set_period(any ? max_u64(period_us, SHORTEST_PERIOD_US) : 0);
		session.stop_due = false;
		session.echo_due = true;
	}
	pthread_mutex_unlock(&counters.lock);
	return 0;
}

static void set_resting(bool resting)
{
	/* gatord answered nothing meanwhile, and now selects from the latest directory. */
	if (session.resting && !resting && counters.directories)
		session.answers = counters.directories - 1;
	session.resting = resting;
}

static int command(uint32_t type, const unsigned char *body, size_t bytes)
{
	int ret = 0;

	if (type == WIRE_SELECTION)
		ret = take_selection(body, bytes);
	else if (type == WIRE_START_TIMELINE || type == WIRE_STOP_TIMELINE)
		set_resting(type == WIRE_STOP_TIMELINE);
	else if (type == WIRE_REQUEST_DIRECTORY && bytes)
		ret = fail(EPROTO, "the collector's request has a body of %zu bytes", bytes);
	else if (type == WIRE_REQUEST_DIRECTORY)
		session.directory_due = true;
	else
		return 0;
	/* Commands that arrive together each get their reply. */
	if (!ret)
		produce();
	return ret;
}

static void activate(void)
{
	struct shmbell_counter *counter;

	session = (typeof(session)){ 0 };
	pthread_mutex_lock(&counters.lock);
	counters.directories = 0;
	counters.newest = 1;
	counters.changed = true;
	list_for_each_entry(counter, &counters.all, node) {
		counter->directory = 1;
		counter->selected = false;
	}
	pthread_mutex_unlock(&counters.lock);
	produce();
}

static void deactivate(void)
{
	set_period(0);
}

static int prepare(struct shmbell_loop *new_loop)
{
	loop = new_loop;
	return shmbell_timer_create(loop, on_timer, NULL, &timer);
}

const struct sender_ops sampler_ops = {
	.prepare = prepare,
	.activate = activate,
	.deactivate = deactivate,
	.command = command,
	.produce = produce,
	.settle = settle,
	.conclude = conclude,
};
