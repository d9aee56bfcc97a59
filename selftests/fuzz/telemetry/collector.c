// SPDX-License-Identifier: MIT
/* Packets are built well and then perhaps damaged. Whatever they are, the trace must be valid. */
#include "region/passing.h"
#include "telemetry.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shmbell/collect/producer.h"

#define MOST_PACKETS 16
#define LONGEST_NAME (WIRE_STRING_MAX + 8)

static struct collect_config config;
static struct chooser chooser;
static struct trace trace;
static struct producer producer;
static int file, connection;
static bool dropped;

static struct {
	bool big_endian;
	uint32_t bytes;
	uint8_t data[64 * KIB]; /* more than the most names at their longest */
} packet;

PRINTF(1, 2) void __wrap_cli_error(const char *format, ...)
{
	char message[256];
	va_list arguments;

	va_start(arguments, format);
	EXPECT(vsnprintf(message, sizeof(message), format, arguments) > 0);
	va_end(arguments);
}

void collector_begin(uint32_t choices)
{
	static char path[32];

	file = memfd_create("trace", MFD_CLOEXEC);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	config = (struct collect_config){
		.path = path,
		.format = choices & 1 ? FORMAT_CSV : FORMAT_JSON,
		.patterns = { "*a*" },
		.pattern_count = (choices & 6) == 6,
	};
	chooser = (struct chooser){ .config = &config };
	memset(&trace, 0, offsetof(struct trace, output.buffer));
	EXPECT(trace_open(&trace, &config));
	trace_begin(&trace, -1);
	producer = (struct producer){ .trace = &trace, .chooser = &chooser };
	producer.fd = serial_pair(&connection);
	dropped = false;
}

bool collector_feed(const void *data, size_t bytes)
{
	char byte;

	pass_send(connection, data, bytes, -1);
	while (!dropped && recv(producer.fd, &byte, 1, MSG_PEEK) >= 0)
		dropped = !producer_serve(&producer);
	return !dropped;
}

static void check_json(const char *text)
{
	json_error_t error;
	json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, &error);

	if (!root)
		finding("the trace is no JSON: %s", error.text);
	EXPECT(json_is_array(json_object_get(root, "traceEvents")));
	json_decref(root);
}

static void check_csv(char *text)
{
	for (char *line; (line = strsep(&text, "\n")) && text;) {
		bool quoted = false;
		int fields = 1;

		expect_printable(line);
		for (const char *at = line; *at; at++) {
			EXPECT(quoted || *at != '"' || at[-1] == '"' || !strchr("=+-@", at[1]));
			quoted ^= *at == '"';
			fields += *at == ',' && !quoted;
		}
		EXPECT(!quoted && fields == 7);
	}
}

void collector_end(void)
{
	size_t bytes;
	char *text;

	serial_close(&connection);
	while (!dropped)
		dropped = !producer_serve(&producer);
	producer_close(&producer);
	EXPECT(output_close(&trace.output));
	bytes = (size_t)lseek(file, 0, SEEK_END);
	text = zeroed(bytes + 1);
	EXPECT(pread(file, text, bytes, 0) == (ssize_t)bytes && strlen(text) == bytes);
	if (trace.csv)
		check_csv(text);
	else
		check_json(text);
	free(text);
	serial_close(&file);
}

/* Gives where it went. */
static uint32_t put(uint32_t value, size_t bytes)
{
	wire_put(packet.data + packet.bytes, value, bytes, packet.big_endian);
	packet.bytes += bytes;
	return packet.bytes - bytes;
}

static uint32_t put_zeroes(uint32_t words)
{
	uint32_t start = packet.bytes;

	while (words--)
		put(0, 4);
	return start;
}

static void put_u64(uint64_t value)
{
	put((uint32_t)(packet.big_endian ? value >> 32 : value), 4);
	put((uint32_t)(packet.big_endian ? value : value >> 32), 4);
}

/* Let the offset at @field lead from @base to what comes next. */
static void point_here(uint32_t field, uint32_t base)
{
	wire_put(packet.data + field, packet.bytes - base, 4, packet.big_endian);
}

/* A few bytes of the input, perhaps repeated up to about the longest name. */
static void put_name(struct input *input, bool counted)
{
	uint32_t choice = take_below(input, 256), unit = choice % 8;
	uint32_t length = choice >= 248 && unit ? LONGEST_NAME - take_below(input, 16) : unit;
	uint8_t text[8];

	take_into(input, text, unit);
	if (counted)
		put(length + 1, 4);
	for (uint32_t i = 0; i < length; i++)
		put(text[i % unit], 1);
	put(0, 1);
}

static void put_metadata(struct input *input)
{
	uint32_t offsets;

	put(0x45495434, 4);
	put(1 << 22, 4);
	put(PACKET_BODY_MAX, 4);
	put(4711, 4);
	offsets = put_zeroes(6);
	point_here(offsets + 12, PACKET_HEADER_BYTES);
	put_name(input, false);
}

static void put_owner(struct input *input)
{
	uint32_t record = put(take_below(input, 3) << 16, 4);

	point_here(put(0, 4), record);
	put_name(input, true);
}

static void put_event(struct input *input)
{
	static const double scales[] = { 1, 1, 1, -0.001, 1e297, 1e-320 };
	uint32_t uid = take_below(input, 16), choices = take_below(input, 256), offsets;
	uint32_t record = put((uid + (choices % 4 == 3)) << 16 | uid, 4);
	uint64_t scale;

	put((choices >> 2 & 1) << 16 | (choices >> 3 & 1), 4);
	put((choices >> 4 & 1) << 16, 4);
	memcpy(&scale, &take_among(input, scales), sizeof(scale));
	put_u64(scale);
	offsets = put_zeroes(3);
	point_here(offsets, record);
	put_name(input, true);
	if (choices & 32) {
		point_here(offsets + 8, record);
		put_name(input, true);
	}
}

/* Fill in the count and the offset at @field of @record, and add the table and its entries. */
static void put_table(struct input *input, uint32_t record, uint32_t field,
		      void (*put_entry)(struct input *input))
{
	uint32_t count = take_below(input, 4), table;

	wire_put(packet.data + record + field, count << 16, 4, packet.big_endian);
	point_here(record + field + 4, record);
	table = put_zeroes(count);
	for (uint32_t i = 0; i < count; i++) {
		point_here(table + 4 * i, table);
		put_entry(input);
	}
}

static void put_category(struct input *input)
{
	uint32_t record = put_zeroes(3);

	point_here(record + 8, record);
	put_name(input, true);
	put_table(input, record, 0, put_event);
}

static void put_directory(struct input *input)
{
	uint32_t body = put_zeroes(6);

	put_table(input, body, 0, put_owner);
	put_table(input, body, 8, put_owner);
	put_table(input, body, 16, put_category);
}

static void put_capture(struct input *input)
{
	put_u64(take_rubbish(input, 0));
	for (uint32_t pairs = take_below(input, 8); pairs; pairs--) {
		put(take_below(input, 18), 2);
		put((uint32_t)take_rubbish(input, 0), 4);
	}
}

static void put_anything(struct input *input)
{
	for (uint32_t bytes = take_below(input, 64); bytes; bytes--)
		put(take_below(input, 256), 1);
}

static void send_packet(struct input *input)
{
	static const struct kind {
		uint32_t type;
		void (*put_body)(struct input *input);
	} kinds[] = {
		{ PACKET_METADATA, put_metadata }, { PACKET_DIRECTORY, put_directory },
		{ PACKET_CAPTURE, put_capture },   { PACKET_SELECTION, put_anything },
		{ PACKET_TIMELINE, put_anything }, { PACKET_DIRECTORY, put_anything },
		{ PACKET_METADATA, put_anything }, { PACKET_CAPTURE, put_anything },
	};
	const struct kind *kind = &take_among(input, kinds);
	size_t bytes, first;

	packet.bytes = 0;
	put(kind->type, 4);
	put(0, 4);
	kind->put_body(input);
	point_here(4, PACKET_HEADER_BYTES);
	bytes = take_damage(input, packet.data, packet.bytes);
	first = min_u64(take_below(input, 256), bytes);
	collector_feed(packet.data, first);
	collector_feed(packet.data + first, bytes - first);
}

void fuzz_collector(struct input *input)
{
	uint32_t choices = take_below(input, 256);

	collector_begin(choices);
	packet.big_endian = choices & 8;
	for (uint32_t count = 1; count <= MOST_PACKETS && input->left && !dropped; count++) {
		send_packet(input);
		if (count == choices / 16)
			producer_stop(&producer);
	}
	collector_end();
}

/* In a connection's buffer, a read past the packet's end would go unnoticed. */
void fuzz_directory(struct input *input)
{
	struct directory directory = { 0 };
	struct wire wire = { .big_endian = take_bool(input) };
	uint8_t *body;

	packet.big_endian = wire.big_endian;
	packet.bytes = 0;
	put_directory(input);
	wire.size = take_damage(input, packet.data, packet.bytes);
	body = memcpy(zeroed(wire.size), packet.data, wire.size);
	wire.bytes = body;
	trace.csv = true;
	directory_read(&directory, &wire, &(struct chooser){ &(struct collect_config){ 0 }, { 0 } },
		       &trace);
	for (size_t i = 0; !wire.fault && i < directory.count; i++)
		EXPECT(directory_find(&directory, directory.counters[i].uid) ==
		       &directory.counters[i]);
	directory_clear(&directory);
	free(body);
}
