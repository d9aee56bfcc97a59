// SPDX-License-Identifier: MIT
/*
 * A producer of Arm NN profiling packets that does as it is told: producer ADDRESS STEP[=VALUE]...
 * Packets pile up, and go out in one write when a step needs the collector, or at the end.
 */
#include <err.h>
#include <linux/sockios.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SELECTION 0x00040000

static const char *address, *category = "c", *units;
static double scale = 1;
static bool big_endian, bytewise;
static int fd = -1;

static uint8_t pile[4 << 20];
static size_t used, packet; /* the end, and the start of the latest packet */

static struct {
	unsigned int uid;
	const char *name;
} counters[30000];
static size_t counter_count;

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 0);
}

/* What follows the next @separator, or NULL. */
static const char *after(const char *text, char separator)
{
	text = strchr(text, separator);
	return text ? text + 1 : NULL;
}

static void put_at(size_t at, uint64_t value, size_t size)
{
	if (at + size > sizeof(pile))
		errx(1, "too much to send at once");
	for (size_t i = 0; i < size; i++)
		pile[at + i] = value >> 8 * (big_endian ? size - 1 - i : i);
}

static void put(uint64_t value, size_t size)
{
	put_at(used, value, size);
	used += size;
}

static void put_text(const char *text)
{
	do
		put((uint8_t)*text, 1);
	while (*text++);
}

/* Append a counted string, and point @field of @record at it. */
static void put_counted(size_t record, size_t field, const char *text)
{
	put_at(record + field, used - record, 4);
	put(strlen(text) + 1, 4);
	put_text(text);
	put(0, (packet - used) % 4);
}

static void begin(uint32_t type)
{
	packet = used;
	put(type, 4);
	put(0, 4);
}

static void end(void)
{
	put_at(packet + 4, used - packet - 8, 4);
}

static void dial(void)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	memcpy(name.sun_path, address, strnlen(address, sizeof(name.sun_path)));
	if (*address == '@')
		name.sun_path[0] = '\0';
	fd = socket(AF_UNIX, SOCK_STREAM, 0);
	if (connect(fd, (struct sockaddr *)&name,
		    offsetof(struct sockaddr_un, sun_path) + strlen(address)))
		err(1, "connect");
}

/* A collector that has hung up is for `hear` to notice. */
static void flush(void)
{
	int unread;

	if (fd < 0)
		dial();
	if (!bytewise && used)
		send(fd, pile, used, MSG_NOSIGNAL);
	for (size_t i = 0; bytewise && i < used; i++) {
		send(fd, pile + i, 1, MSG_NOSIGNAL);
		while (!ioctl(fd, SIOCOUTQ, &unread) && unread)
			usleep(50);
	}
	used = 0;
}

static bool get(uint32_t *value, size_t size)
{
	uint8_t bytes[4];

	if (recv(fd, bytes, size, MSG_WAITALL) != (ssize_t)size)
		return false;
	*value = 0;
	for (size_t i = 0; i < size; i++)
		*value |= (uint32_t)bytes[i] << 8 * (big_endian ? size - 1 - i : i);
	return true;
}

/* Print the collector's next packet, and confirm a selection as Arm NN does. */
static bool hear(void)
{
	uint32_t type, length, value = 0;

	flush();
	if (!get(&type, 4) || !get(&length, 4))
		return false;
	if (type != SELECTION) {
		printf(type == 0x00010000 && !length ? "ack\n" : "unknown\n");
		return true;
	}
	begin(SELECTION);
	if (length && get(&value, 4))
		printf("select %u us", value);
	else
		printf("stop");
	put(value, 4);
	for (uint32_t at = 4; at < length && get(&value, 2); at += 2) {
		printf(" %u", value);
		put(value, 2);
	}
	end();
	printf("\n");
	return true;
}

static void metadata(const char *name)
{
	static const uint32_t fields[] = { 0x45495434, 1 << 22, 4096, 4711, 40, 40, 40, 53, 41, 0 };

	begin(0);
	for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++)
		put(fields[i], 4);
	put_text("");
	put(1 << 16, 4);
	put(SELECTION, 4);
	put(1 << 22, 4);
	put_text(name);
	end();
}

static void counter(unsigned int uid, const char *name)
{
	if (counter_count == sizeof(counters) / sizeof(counters[0]))
		errx(1, "too many counters");
	counters[counter_count].uid = uid;
	counters[counter_count++].name = name;
}

static void event(unsigned int uid, const char *name)
{
	size_t record = used;
	uint64_t bits;

	memcpy(&bits, &scale, sizeof(bits));
	put(uid << 16 | uid, 4);
	put(0, 8);
	put(bits, 8);
	put(0, 8);
	put(0, 4);
	put_counted(record, 20, name);
	put_counted(record, 24, "");
	if (units)
		put_counted(record, 28, units);
}

/* One category, with the counters that were declared since the last directory. */
static void directory(void)
{
	static const uint32_t fields[] = { 0, 24, 0, 24, 1 << 16, 24, 4 };
	size_t record, table;

	begin(0x00020000);
	for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++)
		put(fields[i], 4);
	record = used;
	put(counter_count << 16, 4);
	put(12, 4);
	table = used + 4;
	used = table + 4 * counter_count;
	put_counted(record, 8, category);
	for (size_t i = 0; i < counter_count; i++) {
		put_at(table + 4 * i, used - table, 4);
		event(counters[i].uid, counters[i].name);
	}
	end();
	counter_count = 0;
}

/* TIME,UID:VALUE,... */
static void capture(const char *text)
{
	begin(0x0c000000);
	put(number(text), 8);
	while ((text = after(text, ','))) {
		put(number(text), 2);
		put(number(after(text, ':')), 4);
	}
	end();
}

static void hex(const char *text)
{
	packet = used;
	for (; *(text += strspn(text, " \t\n")); text += 2)
		put(strtoul((char[]){ text[0], text[1], '\0' }, NULL, 16), 1);
}

/* Send the pile on one connection for each of its bytes, with that byte changed. */
static void mutate(uint8_t bits)
{
	size_t size = used;
	char answer[4096];

	for (size_t i = 0; i < size; i++) {
		pile[i] ^= bits;
		used = size;
		flush();
		shutdown(fd, SHUT_WR);
		while (read(fd, answer, sizeof(answer)) > 0)
			;
		close(fd);
		fd = -1;
		pile[i] ^= bits;
	}
}

static void repeat(uint64_t times)
{
	size_t size = used - packet;

	while (--times) {
		size_t from = packet;

		if (used + size > sizeof(pile) / 16)
			flush();
		memmove(pile + used, pile + from, size);
		packet = used;
		used += size;
	}
}

static void await(const char *path)
{
	flush();
	printf("waiting\n");
	while (access(path, F_OK))
		usleep(10000);
}

static void step(const char *name, const char *value)
{
	if (!strcmp(name, "big"))
		big_endian = true;
	else if (!strcmp(name, "little"))
		big_endian = false;
	else if (!strcmp(name, "bytewise")) /* each byte is read before the next is written */
		bytewise = true;
	else if (!strcmp(name, "merged"))
		bytewise = false;
	else if (!strcmp(name, "metadata"))
		metadata(value);
	else if (!strcmp(name, "category"))
		category = value;
	else if (!strcmp(name, "units"))
		units = value;
	else if (!strcmp(name, "scale"))
		scale = strtod(value, NULL);
	else if (!strcmp(name, "counter")) /* UID:NAME */
		counter(number(value), after(value, ':'));
	else if (!strcmp(name, "counters"))
		while (counter_count < number(value))
			counter(counter_count, "many");
	else if (!strcmp(name, "directory"))
		directory();
	else if (!strcmp(name, "capture"))
		capture(value);
	else if (!strcmp(name, "hex"))
		hex(value);
	else if (!strcmp(name, "poke")) /* OFFSET:U32, in the latest packet's body */
		put_at(packet + 8 + number(value), number(after(value, ':')), 4);
	else if (!strcmp(name, "resize")) /* the latest packet's body */
		put_at(packet + 4, (used = packet + 8 + number(value)) - packet - 8, 4);
	else if (!strcmp(name, "times")) /* how often the latest packet is sent */
		repeat(number(value));
	else if (!strcmp(name, "mutate"))
		mutate(number(value));
	else if (!strcmp(name, "await"))
		await(value);
	else if (!strcmp(name, "hear"))
		printf("%s", hear() ? "" : "closed\n");
	else if (!strcmp(name, "serve")) /* until the collector hangs up */
		while (hear())
			;
	else
		errx(2, "unknown step '%s'", name);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "no address given");
	address = argv[1];
	setlinebuf(stdout);
	alarm(60);
	for (int i = 2; i < argc; i++) {
		char *value = argv[i];
		const char *name = strsep(&value, "=");

		step(name, value ? value : "");
	}
	flush();
	return 0;
}
