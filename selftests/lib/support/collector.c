// SPDX-License-Identifier: MIT
#include <fnmatch.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "case.h"
#include "check.h"
#include "collector.h"
#include "proc.h"

#define MAX_RECORDS 8192
#define LARGEST_BODY (2 * MIB)

struct collector collector = { .listener = -1, .fd = -1 };

static struct record records[MAX_RECORDS], *by_uid[65536];
static int record_count;

/* The body that is being decoded. */
static const unsigned char *data;
static size_t data_bytes;

const char *collector_address(void)
{
	snprintf(collector.address, sizeof(collector.address), "@%s", region_name);
	return collector.address;
}

const char *collector_listen(const char *at)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	socklen_t length = sizeof(name);

	at = at ?: collector_address();
	snprintf(name.sun_path, sizeof(name.sun_path), "%s",
		 strcmp(at, "gatord") ? at : "@gatord_namespace");
	if (*at == '@')
		length = offsetof(struct sockaddr_un, sun_path) + strlen(at);
	if (name.sun_path[0] == '@')
		name.sun_path[0] = '\0';
	collector.listener = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
	SYS(bind(collector.listener, (struct sockaddr *)&name, length));
	SYS(listen(collector.listener, 16));
	return at;
}

bool collector_readable(int fd, int64_t timeout)
{
	return SYS(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, (int)(timeout / MS)));
}

void collector_accept(void)
{
	CHECK(collector_readable(collector.listener, PATIENCE));
	collector.fd = SYS(accept4(collector.listener, NULL, NULL, SOCK_CLOEXEC));
	collector.type = METADATA;
	for (int i = 0; i < record_count; i++)
		records[i].listed = records[i].selected = false;
}

void collector_hang_up(void)
{
	SYS(close(collector.fd));
	collector.fd = -1;
}

void collector_greet(void)
{
	collector_accept();
	CHECK_EQ(collector_next(), METADATA);
	collector_send(ACK, NULL, 0);
}

bool collector_send(uint32_t type, const void *body, size_t bytes)
{
	uint32_t header[] = { type, bytes };
	struct iovec parts[] = { { header, sizeof(header) }, { (void *)body, bytes } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	if (sendmsg(collector.fd, &message, MSG_NOSIGNAL) > 0)
		return true;
	CHECK(errno == EPIPE || errno == ECONNRESET);
	return false;
}

void collector_select(uint32_t period_us, const uint16_t *uids, size_t count)
{
	static uint16_t body[2 + 65536];

	memcpy(body, &period_us, sizeof(period_us));
	memcpy(body + 2, uids, count * sizeof(*uids));
	collector_send(SELECTION, body, (2 + count) * sizeof(*body));
}

static uint32_t u32_at(size_t offset)
{
	uint32_t value;

	CHECK_LE(offset + sizeof(value), data_bytes);
	memcpy(&value, data + offset, sizeof(value));
	return value;
}

static uint16_t u16_at(size_t offset)
{
	uint16_t value;

	CHECK_LE(offset + sizeof(value), data_bytes);
	memcpy(&value, data + offset, sizeof(value));
	return value;
}

static uint64_t u64_at(size_t offset)
{
	uint64_t value;

	CHECK_LE(offset + sizeof(value), data_bytes);
	memcpy(&value, data + offset, sizeof(value));
	return value;
}

static const char *plain_at(size_t offset)
{
	CHECK(offset < data_bytes && memchr(data + offset, 0, data_bytes - offset));
	for (const unsigned char *at = data + offset; *at; at++)
		CHECK(*at >= ' ' && *at <= '~');
	return (const char *)data + offset;
}

/* The counted string whose offset from @base is stored at @base + @field. */
static const char *counted_at(size_t base, size_t field)
{
	size_t offset = base + u32_at(base + field);
	const char *string = plain_at(offset + 4);

	CHECK_EQ(offset % 4, 0);
	CHECK_EQ(u32_at(offset), strlen(string) + 1);
	return string;
}

static void decode_metadata(void)
{
	size_t table = u32_at(32);
	bool has_selection = false;

	CHECK_EQ(u32_at(0), 0x45495434);
	CHECK_EQ(u32_at(4) >> 22, 1);
	CHECK_EQ(u32_at(8), LARGEST_BODY);
	collector.pid = u32_at(12);
	for (size_t field = 16; field <= 32; field += 4)
		CHECK_GE(u32_at(field), 40);
	snprintf(collector.product, sizeof(collector.product), "%s", plain_at(u32_at(16)));
	snprintf(collector.process, sizeof(collector.process), "%s", plain_at(u32_at(28)));
	CHECK_EQ(table + 4 + 8 * (u32_at(table) >> 16), data_bytes);
	for (size_t entry = table + 4; entry < data_bytes; entry += 8) {
		has_selection |= u32_at(entry) == SELECTION;
		CHECK_EQ(u32_at(entry + 4) >> 22, 1);
	}
	CHECK(has_selection);
}

static struct record *decode_event(const char *category, size_t at)
{
	uint16_t uid = (uint16_t)u32_at(at);
	const char *name = counted_at(at, 20);
	uint64_t scale = u64_at(at + 12);
	struct record *event = by_uid[uid];

	CHECK(!event || !event->listed);
	if (!event || strcmp(event->name, name) != 0) {
		CHECK_LE(record_count + 1, MAX_RECORDS);
		event = by_uid[uid] = &records[record_count++];
		event->category = strdup(category);
		event->name = strdup(name);
		event->description = strdup(counted_at(at, 24));
		event->units = u32_at(at + 28) ? strdup(counted_at(at, 28)) : NULL;
	}
	event->uid = uid;
	event->last_uid = u32_at(at) >> 16;
	event->device = u32_at(at + 4) >> 16;
	event->set = (uint16_t)u32_at(at + 4);
	event->kind = u32_at(at + 8);
	memcpy(&event->scale, &scale, sizeof(scale));
	event->listed = true;
	CHECK(event->scale != 0 && event->last_uid >= uid);
	CHECK(!event->device || u32_at(0) >> 16);
	CHECK(!event->set || u32_at(8) >> 16);
	return event;
}

static int by_name(const void *left, const void *right)
{
	const struct record *a = by_uid[*(const uint16_t *)left];
	const struct record *b = by_uid[*(const uint16_t *)right];

	return strcmp(a->name, b->name) ?: strcmp(a->category, b->category);
}

static void decode_directory(void)
{
	static uint16_t uids[MAX_RECORDS];
	size_t categories = u32_at(20), count = 0;

	for (size_t field = 4; field <= 20; field += 8)
		CHECK(u32_at(field) >= 24 && u32_at(field) < data_bytes);
	for (int i = 0; i < record_count; i++)
		records[i].listed = false;
	for (size_t i = 0; i < u32_at(16) >> 16; i++) {
		size_t at = categories + u32_at(categories + 4 * i), events = at + u32_at(at + 4);
		const char *category = counted_at(at, 8);

		for (size_t j = 0; j < u32_at(at) >> 16; j++)
			uids[count++] =
				decode_event(category, events + u32_at(events + 4 * j))->uid;
	}
	collector.listed = count;
	qsort(uids, count, sizeof(*uids), by_name);
	for (size_t i = 1; i < count; i++)
		CHECK(by_name(&uids[i - 1], &uids[i]));
	if (collector.period_us)
		collector_select(collector.period_us, uids, count);
}

static struct record *listed_at(size_t offset)
{
	struct record *event = by_uid[u16_at(offset)];

	if (!event || !event->listed)
		FAIL("uid %d is not in the directory", u16_at(offset));
	return event;
}

static void decode_echo(void)
{
	collector.echoed_period_us = u32_at(0);
	for (int i = 0; i < record_count; i++)
		records[i].selected = false;
	for (size_t at = 4; at < data_bytes; at += 2) {
		CHECK(at == 4 || u16_at(at - 2) < u16_at(at));
		listed_at(at)->selected = true;
	}
}

static void decode_capture(void)
{
	CHECK_GE(u64_at(0), collector.time_ns);
	collector.time_ns = u64_at(0);
	for (size_t at = 8; at < data_bytes; at += 6) {
		struct record *event = listed_at(at);

		CHECK(event->selected);
		event->last = u32_at(at + 2);
		event->sum += event->last;
		event->samples++;
	}
}

void collector_decode(uint32_t type, const unsigned char *body, size_t bytes)
{
	data = body;
	data_bytes = bytes;
	if (type == METADATA)
		decode_metadata();
	else if (type == DIRECTORY)
		decode_directory();
	else if (type == SELECTION)
		decode_echo();
	else if (type == CAPTURE)
		decode_capture();
	else
		FAIL("a packet of the unknown type %#x", type);
}

static size_t receive(void *to, size_t bytes)
{
	size_t done = 0;

	while (done < bytes) {
		ssize_t got;

		CHECK(collector_readable(collector.fd, PATIENCE));
		got = read(collector.fd, (char *)to + done, bytes - done);
		if (!got || (got < 0 && errno == ECONNRESET))
			break;
		done += SYS(got);
	}
	return done;
}

uint32_t collector_raw(void)
{
	static unsigned char body[LARGEST_BODY];
	uint32_t header[2];
	size_t got = receive(header, sizeof(header));

	if (!got)
		return collector.type = END_OF_STREAM;
	CHECK_EQ(got, sizeof(header));
	CHECK_LE(header[1], sizeof(body));
	CHECK_EQ(receive(body, header[1]), header[1]);
	collector.body = body;
	collector.bytes = header[1];
	return collector.type = header[0];
}

uint32_t collector_next(void)
{
	if (collector_raw() != END_OF_STREAM)
		collector_decode(collector.type, collector.body, collector.bytes);
	return collector.type;
}

void collector_skip_to(uint32_t type)
{
	collector_next();
	READ_UNTIL(collector.type == type);
}

static const struct record *latest(const char *wanted, bool is_pattern)
{
	static const struct record none;

	for (int i = record_count - 1; i >= 0; i--)
		if (is_pattern ? !fnmatch(wanted, records[i].name, 0) :
				 !strcmp(wanted, records[i].name))
			return &records[i];
	return &none;
}

const struct record *record(const char *name)
{
	return latest(name, false);
}

const struct record *record_like(const char *shell_pattern)
{
	return latest(shell_pattern, true);
}

int send_thread(void)
{
	struct numbers threads;

	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++)
		if (!strcmp(thread_field(threads.at[i], "Name"), "shmbell-send"))
			return threads.at[i];
	return 0;
}
