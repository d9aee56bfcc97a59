// SPDX-License-Identifier: MIT
/* Members, joiners and monitors that may say anything, and write anything to memfd:'s own pages. */
#include "sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <shmbell/eventfd.h>

#include "group/group.h"
#include "transport/shm/describe.h"
#include "transport/shm/shm.h"
#include "base/fork.h"
#include "region/memfd/memfd.h"
#include "region/passing.h"

#define RANKS 4
#define LINES 48
#define MOST_STEPS 48

static struct shmbell_shape shape;
static int memory = -1, listener = -1;
static char prefix[MEMFD_PREFIX_BYTES];

/* Our ends of the connections, and the other ends of those that have yet to be accepted. */
static int lines[LINES], callers[LINES];
static unsigned int line_count, caller_count, accepted;

static char sockets_table[2048];

FILE *__real_fopen64(const char *path, const char *mode);

FILE *__wrap_fopen64(const char *path, const char *mode)
{
	static char every_id[] = "0 0 4294967295\n";

	if (!strcmp(path, "/proc/thread-self/net/unix"))
		return fmemopen(sockets_table, strlen(sockets_table) + 1, "r");
	if (strstr(path, "id_map"))
		return fmemopen(every_id, strlen(every_id), "r");
	return strncmp(path, "/proc/", strlen("/proc/")) ? __real_fopen64(path, mode) : NULL;
}

int __wrap_memory_reserve(int fd, uint64_t bytes, int64_t deadline UNUSED)
{
	memory = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return ftruncate(fd, (off_t)bytes);
}

/* An eventfd is as readable as a listener. */
int __wrap_memfd_listen(const char *name UNUSED, int rank)
{
	int fd;

	if (take_below(script, 16) == 15)
		return -EADDRINUSE;
	fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (rank >= 0 && listener < 0)
		listener = fd;
	return fd;
}

int __wrap_accept4(int fd UNUSED, struct sockaddr *address UNUSED, socklen_t *bytes UNUSED,
		   int flags UNUSED)
{
	errno = EAGAIN;
	return accepted < caller_count ? callers[accepted++] : -1;
}

static void say_greeting(struct input *input, int line)
{
	static const uint32_t kinds[] = { MEMFD_HELLO, MEMFD_HELLO, MEMFD_ASK, MEMFD_WATCH };
	uint32_t numbers = take_below(input, 256);
	struct memfd_greeting greeting = { take_among(input, kinds), numbers % 8, numbers / 8 % 4,
					   numbers / 32, 0 };

	pass_send(line, &greeting, take_damage(input, &greeting, sizeof(greeting)), -1);
}

static void say_answer(struct input *input, int line)
{
	struct memfd_answer answer = { .version = MEMFD_VERSION, .shape = shape };
	int fd = take_below(input, 16) == 15 ? -1 : memory;

	pass_send(line, &answer, take_damage(input, &answer, sizeof(answer)), fd);
}

static void say_notice(struct input *input, int line)
{
	uint32_t numbers = take_below(input, 256);
	struct memfd_notice notice = { MEMFD_NOTICE, numbers % RANKS,
				       .holder = numbers / RANKS % 12, .time_ns = numbers / 64 };

	memcpy(notice.prefix, prefix, sizeof(prefix));
	pass_send(line, &notice, take_damage(input, &notice, sizeof(notice)), -1);
}

static void say_nothing(struct input *input UNUSED, int line UNUSED)
{
}

static void hang_up(struct input *input UNUSED, int line)
{
	shutdown(line, SHUT_RDWR);
}

static void speak(struct input *input, int line)
{
	static void (*const manners[])(struct input * input, int line) = {
		say_answer, say_greeting, say_notice, say_nothing, hang_up,
	};

	take_among(input, manners)(input, line);
}

int __wrap_memfd_connect(const char *name UNUSED, int rank, int *unused UNUSED)
{
	uint32_t choice = rank < RANKS && line_count < LINES ? take_below(script, 8) : 0;
	int fd;

	if (choice < 3)
		return choice == 2 ? -EAGAIN : -ECONNREFUSED;
	fd = private_fd(serial_pair(&lines[line_count]));
	speak(script, lines[line_count++]);
	return fd;
}

static void call(struct input *input)
{
	if (line_count == LINES)
		return;
	callers[caller_count++] = serial_pair(&lines[line_count]);
	speak(input, lines[line_count++]);
	eventfd_write(listener, 1);
}

static void scribble(struct input *input)
{
	size_t rank = take_below(input, RANKS), word = take_below(input, 60) * sizeof(uint32_t);
	size_t status = offsetof(struct shmbell_status_page, rank[rank]);
	const size_t offsets[] = {
		offsetof(struct shmbell_status_page, epoch),
		status,
		status,
		status + word % offsetof(struct shmbell_rank_status, reserved),
		MEMFD_SLOTS_OFFSET + rank * sizeof(struct memfd_slot) +
			word % sizeof(struct memfd_slot),
		MEMFD_CARD_OFFSET + word % offsetof(struct memfd_card, holder[RANKS]),
	};
	off_t offset = (off_t)take_among(input, offsets);
	uint32_t value;

	if (pread(memory, &value, sizeof(value), offset) != sizeof(value))
		return;
	value = (uint32_t)take_rubbish(input, value);
	EXPECT(pwrite(memory, &value, sizeof(value), offset) == sizeof(value));
}

static void begin(struct input *input, const struct shmbell_config *config)
{
	uint32_t held = take_below(input, 256);

	memset(prefix, 0, sizeof(prefix));
	memfd_name(prefix, geteuid(), "fuzz");
	sockets_table[0] = '\0';
	shape = take_shape(input, config);
	memory = take_memfd(input, MEMFD_MEMORY_OFFSET + shape.bytes);
	if (pwrite(memory, &shape, sizeof(shape), MEMFD_CARD_OFFSET) != sizeof(shape))
		return;
	for (int rank = 0; rank < RANKS; rank++, held /= 4) {
		uint32_t word = held % 4 ? holder_word(1, held % 4) : 0;

		EXPECT(pwrite(memory, &word, sizeof(word),
			      offsetof(struct shmbell_status_page, rank[rank])) == sizeof(word));
	}
	for (uint32_t count = take_below(input, 4); count; count--)
		scribble(input);
}

static void finish(void)
{
	while (accepted < caller_count)
		close(callers[accepted++]);
	while (line_count)
		close(lines[--line_count]);
	accepted = caller_count = 0;
	listener = -1;
	serial_close(&memory);
}

/* False if it is the library's turn. */
static bool disturb(struct input *input)
{
	uint32_t choice = take_below(input, 8);

	if (choice == 0)
		scribble(input);
	else if (choice <= 2)
		call(input);
	else if (choice == 3 && line_count)
		speak(input, lines[take_below(input, line_count)]);
	return choice <= 3;
}

void fuzz_memfd_member(struct input *input)
{
	struct shmbell_config config = take_config(input);
	struct shmbell_group *group;
	int given, bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	begin(input, &config);
	given = memory;
	group = try_join("memfd:fuzz", &config);
	if (memory != given)
		close(given);
	if (group && take_bool(input))
		EXPECT(!shmbell_eventfd_out(group, bell, 1));
	for (int i = 0; group && input->left && i < MOST_STEPS; i++) {
		if (disturb(input))
			continue;
		memfd_serve(to_memfd(to_shm(group->ep->transport)->region));
		use_group(input, group);
	}
	shmbell_leave(group);
	close(bell);
	finish();
}

/* As /proc/net/unix has it. Anybody can bind a name, so those may be anything. */
static void make_table(struct input *input)
{
	char *end = stpcpy(sockets_table, "Num RefCount Protocol Flags Type St Inode Path\n");

	for (uint32_t count = take_below(input, RANKS + 1); count; count--) {
		uint32_t rank = take_below(input, RANKS + 1);
		char *start = end;

		end += sprintf(end, "0: 00000002 00000000 00010000 0001 01 1 @%s%u\n", prefix,
			       rank < RANKS ? rank : take_below(input, 2 * MAX_RANKS));
		end = start + take_damage(input, start, (size_t)(end - start));
	}
	*end = '\0';
}

static int found(const struct region_name *name, void *context UNUSED)
{
	static struct shmbell_region_info info;
	struct region_view view = { 0 };

	check_name(name);
	if (expect_result(memfd_observer.open(name, SHM_DESCRIBE_BYTES, &view), EACCES, ENOENT,
			  EPROTO))
		return 0;
	EXPECT(view.shape.ranks <= MAX_RANKS && view.mapped_bytes <= view.shape.bytes);
	for (int rank = 0; rank < MAX_RANKS; rank++)
		EXPECT(view.rank[rank].pid >= 0);
	shm_describe(&view, &info);
	memfd_observer.close(&view);
	return 0;
}

static void monitor(struct input *input)
{
	struct region_stream *stream;
	struct region_event event;

	if (expect_result(memfd_observer.subscribe(&stream), EBUSY))
		return;
	for (int i = 0; input->left && i < MOST_STEPS; i++) {
		int ret = disturb(input) ? -EAGAIN : memfd_observer.next(stream, &event);

		if (ret != -EAGAIN && ret != -ENOBUFS) {
			EXPECT(!ret);
			check_event(&event);
		}
	}
	memfd_observer.unsubscribe(stream);
}

void fuzz_memfd_observer(struct input *input)
{
	struct shmbell_config config = take_config(input);

	begin(input, &config);
	make_table(input);
	if (take_bool(input))
		monitor(input);
	else
		EXPECT(!memfd_observer.list(found, NULL));
	finish();
}
