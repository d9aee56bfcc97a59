// SPDX-License-Identifier: MIT
/*
 * The conversation: metadata gets an acknowledgement, each directory gets a selection, and captures
 * go to the trace.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../cli.h"
#include "producer.h"

#define DEFAULT_PERIOD_US 10000
#define READ_BYTES 16384 /* before the others get their turn */

#define MAGIC 0x45495434
#define MAJOR_VERSION(word) ((word) >> 22)

enum {
	METADATA_VERSION = 4,
	METADATA_PID = 12,
	METADATA_PROCESS_NAME = 28,
	CAPTURE_PAIRS = 8, /* after the time */
	PAIR_VALUE = 2, /* after the uid */
	PAIR_BYTES = 6,
};

/* Say why the connection ends. Returns false. */
__attribute__((format(printf, 2, 3))) static bool drop(struct producer *producer,
						       const char *format, ...)
{
	char reason[128];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	producer->refused = true;
	cli_error("dropping pid %" PRIu32 "%s: %s", producer->process.pid, producer->label, reason);
	return false;
}

static void take_metadata(struct producer *producer, struct wire *body)
{
	const char *name = wire_string(body, wire_u32(body, METADATA_PROCESS_NAME));

	if (MAJOR_VERSION(wire_u32(body, METADATA_VERSION)) != 1)
		wire_fault(body, "its major version is not 1");
	/* It repeats until our acknowledgement arrives. */
	if (body->fault || producer->process.name)
		return;
	/* The kernel's number is unique across containers, but 0 if we cannot see it. */
	if (!producer->process.pid)
		producer->process.pid = wire_u32(body, METADATA_PID);
	producer->process.name = trace_quote(producer->trace, name);
	if (!producer->process.name) {
		wire_fault(body, "there is no memory for it");
		return;
	}
	if (*name)
		snprintf(producer->label, sizeof(producer->label), " (%.60s)", name);
	trace_add_process(producer->trace, &producer->process);
	producer->ack_due = true;
}

static void take_directory(struct producer *producer, struct wire *body)
{
	directory_read(&producer->directory, body, producer->chooser, producer->trace);
	producer->listed = true;
	producer->selections_due++;
}

static void take_selection(struct producer *producer, struct wire *body)
{
	if (body->size == sizeof(uint16_t) || body->size % sizeof(uint16_t))
		wire_fault(body, "it ends within a field");
	producer->selections_confirmed++;
	if (producer->stopping && !producer->selections_due &&
	    producer->selections_confirmed >= producer->selections_sent)
		producer_cut(producer);
}

static void take_capture(struct producer *producer, struct wire *body)
{
	uint64_t time_ns = wire_u64(body, 0);

	if (body->size < CAPTURE_PAIRS || (body->size - CAPTURE_PAIRS) % PAIR_BYTES) {
		wire_fault(body, "it ends within a field");
		return;
	}
	producer->sampled = true;
	for (size_t at = CAPTURE_PAIRS; at < body->size; at += PAIR_BYTES) {
		const struct counter *counter =
			directory_find(&producer->directory, wire_u16(body, at));
		uint32_t value = wire_u32(body, at + PAIR_VALUE);

		/* A capture may have been on its way when its counter left the directory. */
		if (!counter)
			continue;
		if (counter->hidden)
			producer->hidden_drops += value;
		else
			trace_add_sample(producer->trace, &producer->process, counter, time_ns,
					 value);
	}
}

static const struct packet_kind {
	uint32_t type;
	const char *name;
	void (*take)(struct producer *producer, struct wire *body); /* NULL: it is skipped */
} kinds[] = {
	{ PACKET_CAPTURE, "capture", take_capture },
	{ PACKET_METADATA, "metadata", take_metadata },
	{ PACKET_DIRECTORY, "directory", take_directory },
	{ PACKET_SELECTION, "selection", take_selection },
	{ PACKET_JOB_SELECTION, "job selection", NULL },
	{ PACKET_BEFORE_JOB, "job capture", NULL },
	{ PACKET_AFTER_JOB, "job capture", NULL },
	{ PACKET_TIMELINE_DIRECTORY, "timeline directory", NULL },
	{ PACKET_TIMELINE, "timeline", NULL },
};

static const struct packet_kind *find_kind(uint32_t type)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (kinds[i].type == type)
			return &kinds[i];
	return NULL;
}

/* The type of metadata reads the same both ways, and the magic number follows its header. */
static bool learn_byte_order(struct producer *producer, struct wire *input)
{
	input->big_endian = false;
	input->big_endian = wire_u32(input, PACKET_HEADER_BYTES) != MAGIC;
	producer->big_endian = input->big_endian;
	return wire_u32(input, 0) == PACKET_METADATA &&
	       wire_u32(input, PACKET_HEADER_BYTES) == MAGIC;
}

/* Take the packet at the start of @input. *@taken is its size, or 0 if more must come. */
static bool take_packet(struct producer *producer, struct wire input, size_t *taken)
{
	bool first = !producer->process.name;
	const struct packet_kind *kind;
	uint32_t type, length;
	struct wire body;

	*taken = 0;
	if (input.size < PACKET_HEADER_BYTES + (first ? sizeof(uint32_t) : 0))
		return true;
	if (first && !learn_byte_order(producer, &input))
		return drop(producer, "it does not begin with Arm NN profiling metadata");
	type = wire_u32(&input, 0);
	length = wire_u32(&input, sizeof(type));
	kind = find_kind(type);
	if (!kind)
		return drop(producer, "a packet has the unknown type 0x%08" PRIx32, type);
	if (length > PACKET_BODY_MAX)
		return drop(producer, "its %s packet has %" PRIu32 " bytes; the most is %s",
			    kind->name, length, cli_format_size(PACKET_BODY_MAX).text);
	if (input.size - PACKET_HEADER_BYTES < length)
		return true;

	body = (struct wire){ input.bytes + PACKET_HEADER_BYTES, length, input.big_endian, NULL };
	if (kind->take)
		kind->take(producer, &body);
	if (body.fault)
		return drop(producer, "cannot take its %s packet: %s", kind->name, body.fault);
	*taken = PACKET_HEADER_BYTES + length;
	return true;
}

static bool take_packets(struct producer *producer)
{
	struct buffer *in = &producer->in;
	size_t at = 0, taken;

	do {
		struct wire input = { in->bytes + at, in->used - at, producer->big_endian, NULL };

		if (!take_packet(producer, input, &taken))
			return false;
		at += taken;
	} while (taken);
	in->used -= at;
	if (at)
		memmove(in->bytes, in->bytes + at, in->used);
	return true;
}

static bool resize(struct buffer *buffer, size_t size)
{
	uint8_t *bytes = realloc(buffer->bytes, size);

	if (!bytes)
		return false;
	buffer->bytes = bytes;
	buffer->size = size;
	return true;
}

static bool receive(struct producer *producer)
{
	struct buffer *in = &producer->in;
	ssize_t bytes;

	/* It fills up only with a part of one packet, whose length has been checked. */
	if (in->used == in->size && !resize(in, in->size + MAX(in->size / 2, READ_BYTES)))
		return drop(producer, "there is no memory for its packet");
	bytes = recv(producer->fd, in->bytes + in->used, MIN(in->size - in->used, READ_BYTES), 0);
	if (bytes > 0) {
		in->used += bytes;
		producer->unread -= MIN(producer->unread, (int)bytes);
		return take_packets(producer);
	}
	if (bytes < 0 && errno == EAGAIN && !producer->cut)
		return true;
	/* A reset only says that it left something of ours unread. */
	if (bytes < 0 && errno != EAGAIN && errno != ECONNRESET)
		return drop(producer, "cannot read from it: %s", strerror(errno));
	if (in->used && !producer->cut)
		return drop(producer, "its stream ends within a packet");
	return false;
}

/* Returns where the body goes, or NULL without memory. */
static uint8_t *start_packet(struct producer *producer, enum packet_type type, size_t length)
{
	uint8_t *at;

	if (!resize(&producer->out, PACKET_HEADER_BYTES + length))
		return NULL;
	producer->out.used = 0;
	at = wire_put(producer->out.bytes, type, sizeof(uint32_t), producer->big_endian);
	return wire_put(at, length, sizeof(uint32_t), producer->big_endian);
}

/* Packets are made when there is room for them, so a producer that never reads costs nothing. */
static bool make_packet(struct producer *producer)
{
	const struct directory *directory = &producer->directory;
	uint32_t period_us = producer->chooser->config->period_us;
	uint8_t *at;

	if (producer->ack_due) {
		producer->ack_due = false;
		return start_packet(producer, PACKET_ACK, 0);
	}
	producer->selections_due--;
	producer->selections_sent++;
	if (producer->stopping && !producer->selections_due)
		return start_packet(producer, PACKET_SELECTION, 0);

	at = start_packet(producer, PACKET_SELECTION,
			  sizeof(period_us) + directory->count * sizeof(uint16_t));
	if (!at)
		return false;
	at = wire_put(at, period_us ? period_us : DEFAULT_PERIOD_US, sizeof(period_us),
		      producer->big_endian);
	for (size_t i = 0; i < directory->count; i++)
		at = wire_put(at, directory->counters[i].uid, sizeof(uint16_t),
			      producer->big_endian);
	return true;
}

bool producer_wants_room(const struct producer *producer)
{
	return producer->out.used < producer->out.size || producer->ack_due ||
	       producer->selections_due > (producer->unread ? 1 : 0);
}

static bool answer(struct producer *producer)
{
	struct buffer *out = &producer->out;

	while (producer_wants_room(producer)) {
		ssize_t bytes;

		if (out->used == out->size && !make_packet(producer))
			return drop(producer, "there is no memory for an answer");
		bytes = send(producer->fd, out->bytes + out->used, out->size - out->used,
			     MSG_NOSIGNAL);
		if (bytes < 0 && errno == EAGAIN)
			break;
		/* If it has gone, what it sent before is still to be read. */
		out->used = bytes < 0 ? out->size : out->used + bytes;
	}
	return true;
}

bool producer_serve(struct producer *producer)
{
	return receive(producer) && answer(producer);
}

/*
 * The directories that have arrived get their selections first. The confirmation comes behind the
 * samples that the producer still holds.
 */
void producer_stop(struct producer *producer)
{
	producer->stopping = true;
	ioctl(producer->fd, FIONREAD, &producer->unread);
	if (producer->process.name)
		producer->selections_due++;
	else
		producer_cut(producer);
}

void producer_cut(struct producer *producer)
{
	producer->cut = true;
	shutdown(producer->fd, SHUT_RD);
}

void producer_close(struct producer *producer)
{
	const struct trace_process *process = &producer->process;

	if (process->name && !producer->sampled && !producer->refused &&
	    (!producer->listed || producer->directory.count))
		cli_error("pid %" PRIu32 "%s ended before it sent a sample", process->pid,
			  producer->label);
	if (producer->hidden_drops)
		cli_error("pid %" PRIu32 "%s dropped packets, %" PRIu64
			  " in all; its totals may be short",
			  process->pid, producer->label, producer->hidden_drops);
	close(producer->fd);
	directory_clear(&producer->directory);
	free(producer->process.name);
	free(producer->in.bytes);
	free(producer->out.bytes);
}
