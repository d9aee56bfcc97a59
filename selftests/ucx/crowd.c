// SPDX-License-Identifier: MIT
/* What a large group costs the roster. A case serves rank 0's roster, and plays all other ranks. */
#include <malloc.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "support/frame.h"

#define ALL MAX_GROUP_RANKS
#define DATA_BYTES 8
#define RECORD_BYTES (sizeof(struct record) + DATA_BYTES)

/* A rank's end of its connection, and what has come there. */
struct player {
	int fd;
	size_t bytes, got; /* in all, and of the latest control message */
	union {
		struct control control;
		struct answer answer;
		uint64_t words[sizeof(struct answer) / sizeof(uint64_t)];
	} head;
	int answers, held, ended, flagged; /* the last three count records */
	long rank_sum; /* of the held ones */
	bool ready, told, leaving;
};

static struct player players[ALL];
static struct roster hub;
static int watcher; /* an epoll instance of the players' sockets */
static int64_t stuck_at; /* put off whenever data comes, since a slow machine takes long for all */
static _Thread_local long sends, receives; /* the library's system calls */

ssize_t __real_sendmsg(int fd, const struct msghdr *header, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *header, int flags);
ssize_t __real_recv(int fd, void *data, size_t bytes, int flags);
ssize_t __wrap_recv(int fd, void *data, size_t bytes, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *header, int flags)
{
	sends++;
	return __real_sendmsg(fd, header, flags);
}

ssize_t __wrap_recv(int fd, void *data, size_t bytes, int flags)
{
	receives++;
	return __real_recv(fd, data, bytes, flags);
}

/* A sanitizer has a heap of its own, and then this does not change. */
static long heap_bytes(void)
{
	struct mallinfo2 info = mallinfo2();

	return (long)(info.uordblks + info.hblkhd);
}

static void ignore_record(struct roster *roster, const struct record *record)
{
}

static void take_rank(struct roster *roster, int rank, int ranks)
{
	static const struct roster_ops ops = { .changed = ignore_record };
	const struct shmbell_config *config = CONFIG(rank, ranks);
	int64_t deadline = now() + PATIENCE;
	struct socket_address where;
	uint64_t data = rank;

	*roster = (struct roster){ .ops = &ops, .address = address, .scheme = ROSTER_UCX };
	OK(socket_address_parse("ucx", strchr(address, ':') + 1, &where));
	OK(roster_open(roster, &where, config, deadline));
	OK(roster_claim(roster, deadline));
	OK(roster_enter(roster, &data, sizeof(data), deadline));
}

static void open_hub(int ranks)
{
	struct rlimit limit;
	struct fork_mark mark;

	SYS(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < 2U * ranks + 100)
		skip_case("the limit on open files is too low");
	limit.rlim_cur = limit.rlim_max;
	SYS(setrlimit(RLIMIT_NOFILE, &limit));
	watcher = SYS(epoll_create1(0));
	OK(fork_mark_init(&mark));
	take_rank(&hub, 0, ranks);
}

/* Say all that a joiner does, without waiting for an answer. The data begins with the rank. */
static void arrive(int rank, size_t data_bytes)
{
	static uint64_t data[RECORD_DATA_MAX / sizeof(uint64_t)];
	struct record record = { .control = { CONTROL_CLAIM, sizeof(record) } };
	struct ask ask = plain_ask(rank, (int)hub.sizes.ranks);
	struct iovec parts[] = {
		{ &ask, sizeof(ask) },
		{ &record, sizeof(record) },
		{ &(struct record){ .control = { CONTROL_RECORD, sizeof(record) + data_bytes } },
		  sizeof(record) },
		{ data, data_bytes }
	};
	int fd = dial();

	data[0] = rank;
	players[rank] = (struct player){ .fd = fd };
	CHECK_EQ(writev(fd, parts, ARRAY_SIZE(parts)),
		 sizeof(ask) + 2 * sizeof(record) + data_bytes);
	SYS(epoll_ctl(watcher, EPOLL_CTL_ADD, fd,
		      &(struct epoll_event){ EPOLLIN, { .ptr = &players[rank] } }));
}

static void take_control(struct player *player)
{
	const struct record *record = (void *)&player->head;
	uint32_t kind = record->control.kind;

	if (kind == CONTROL_RECORD && word_held(record->holder.word)) {
		CHECK_EQ(player->head.words[sizeof(*record) / sizeof(uint64_t)], record->rank);
		player->held++;
		player->rank_sum += record->rank;
	} else if (kind == CONTROL_RECORD) {
		player->ended++;
		player->flagged += record->receiver;
	} else if (kind == CONTROL_ANSWER) {
		CHECK_EQ(player->head.answer.verdict, VERDICT_YES);
		player->answers++;
	} else if (kind == CONTROL_MESSAGE) {
		/* It says how many records came before it. */
		CHECK(player->ready && player->held == (int)player->head.words[1]);
		player->told = true;
	} else {
		CHECK(kind == CONTROL_LEAVING || (kind == CONTROL_READY && !player->ready));
		*(kind == CONTROL_READY ? &player->ready : &player->leaving) = true;
	}
}

static void take_bytes(struct player *player, const char *data, size_t bytes)
{
	const size_t kept = sizeof(player->head), least = sizeof(struct control);

	player->bytes += bytes;
	while (bytes) {
		size_t got = player->got, whole = got < least ? least : player->head.control.bytes;
		size_t part = whole - got < bytes ? whole - got : bytes;

		if (got < kept)
			memcpy((char *)&player->head + got, data,
			       part < kept - got ? part : kept - got);
		data += part;
		bytes -= part;
		player->got += part;
		if (player->got >= least && player->got == player->head.control.bytes) {
			take_control(player);
			player->got = 0;
		}
	}
}

static void read_all(void)
{
	static struct epoll_event events[ALL];
	static char data[256 * KIB];
	int count = SYS(epoll_wait(watcher, events, ALL, 0));

	for (int i = 0; i < count; i++) {
		struct player *player = events[i].data.ptr;
		ssize_t got = read(player->fd, data, sizeof(data));

		CHECK(got > 0);
		stuck_at = now() + PATIENCE;
		take_bytes(player, data, (size_t)got);
	}
}

/* Rank 0 takes a turn only if its owner would have been woken. */
static void serve(void)
{
	if (hub.alarm <= now() || readable(hub.fd, 0))
		OK(roster_serve(&hub));
}

#define UNTIL(condition, step)                   \
	do {                                     \
		stuck_at = now() + PATIENCE;     \
		while (!(condition)) {           \
			CHECK(now() < stuck_at); \
			step;                    \
		}                                \
	} while (0)
#define PLAY_UNTIL(condition) UNTIL(condition, (serve(), read_all()))

/* Ranks 1 to @end - 1 are in, and each has had each of their records and rank 0's once. */
static void all_meet(int end)
{
	for (int rank = 1; rank < end; rank++) {
		PLAY_UNTIL(players[rank].ready && players[rank].held >= end);
		CHECK_EQ(players[rank].held, end);
		CHECK_EQ(players[rank].rank_sum, end * (end - 1L) / 2);
	}
}

static void gather(int end)
{
	for (int rank = 1; rank < end; rank++) {
		arrive(rank, DATA_BYTES);
		serve();
	}
	all_meet(end);
}

static void depart(int rank, const struct rankset *receivers)
{
	struct leaving leaving = { { CONTROL_LEAVING, sizeof(leaving) }, *receivers };

	say(players[rank].fd, &leaving, sizeof(leaving));
	close(players[rank].fd);
}

static struct roster latecomer;

static int come_last(struct shmbell_group *unused, int64_t timeout)
{
	take_rank(&latecomer, ALL - 1, ALL);
	board->value[0] = receives;
	return 0;
}

static int backlog_limit(void)
{
	FILE *file = fopen("/proc/sys/net/core/somaxconn", "re");
	char line[32] = "";

	CHECK(file && fgets(line, sizeof(line), file) && !fclose(file));
	return (int)strtol(line, NULL, 10);
}

CASE(the_largest_group_joins_at_once, 0)
{
	long before = heap_bytes();
	struct background job;

	REQUIRE(backlog_limit() >= ALL, "net.core.somaxconn is too low");
	open_hub(ALL);
	/* They all fit in the backlog. */
	for (int rank = 1; rank < ALL - 1; rank++)
		arrive(rank, DATA_BYTES);
	all_meet(ALL - 1);
	/* Two answers and the ready, for each. */
	CHECK_LE(sends, (3 + 8) * ALL);
	CHECK_LE(heap_bytes() - before, 320 * ALL);
	for (int rank = 1; rank < ALL - 1; rank++)
		CHECK_EQ(players[rank].bytes, 2 * sizeof(struct answer) + (ALL - 1) * RECORD_BYTES +
						      sizeof(struct control));

	background(&job, come_last, NULL);
	PLAY_UNTIL(job.done);
	FINISHES(0, &job);
	CHECK_LE(board->value[0], ALL / 64);
	CHECK_EQ(latecomer.nonce, hub.nonce);
	for (int rank = 0; rank < ALL; rank++)
		CHECK(!memcmp(latecomer.records[rank]->data, &(uint64_t){ rank }, DATA_BYTES));
	roster_close(&latecomer);
	roster_close(&hub);
}

CASE(a_joiner_is_in_only_once_all_members_have_its_record, 0)
{
	const int ranks = 500, joiners = 3;

	open_hub(ranks);
	gather(ranks - joiners);
	/* The later ones come while the news of the first is going round. */
	for (int rank = ranks - joiners; rank < ranks; rank++) {
		arrive(rank, DATA_BYTES);
		PLAY_UNTIL(hub.records[rank]);
	}
	for (int rank = ranks - joiners; rank < ranks; rank++) {
		PLAY_UNTIL(players[rank].ready);
		/* Rank 0 gets no further turn. */
		for (int member = 1; member < rank; member++)
			UNTIL(players[member].held > rank, read_all());
	}
	roster_close(&hub);
}

CASE(only_those_whom_a_leaver_names_are_told_so, 0)
{
	const int ranks = 200, leaver = ranks - 1;
	struct rankset receivers = { 0 };

	open_hub(ranks);
	gather(ranks);
	for (int rank = 0; rank < ALL; rank += 3)
		rankset_add(&receivers, rank);
	receivers.used = 1ULL << 63; /* which is a lie */
	depart(leaver, &receivers);
	for (int rank = 1; rank < leaver; rank++) {
		PLAY_UNTIL(players[rank].ended);
		CHECK_EQ(players[rank].flagged, rank % 3 == 0);
	}
	arrive(leaver, DATA_BYTES);
	PLAY_UNTIL(players[leaver].ready);
	depart(leaver, &(struct rankset){ 0 });
	PLAY_UNTIL(players[3].ended == 2);
	CHECK_EQ(players[3].flagged, 1);
	roster_close(&hub);
}

/* All records together are more than the sockets take. */
CASE(members_that_do_not_read_cost_a_record_each, 0)
{
	const long ranks = 128, data_bytes = 48 * KIB;
	long before = heap_bytes();

	open_hub(ranks);
	for (int rank = 1; rank < ranks; rank++) {
		arrive(rank, data_bytes);
		UNTIL(hub.records[rank], serve());
	}
	for (int rank = 1; rank < ranks; rank++)
		OK(roster_send(&hub, rank, &(uint64_t){ ranks }, sizeof(uint64_t)));
	roster_leave(&hub, NULL);
	CHECK_LE(heap_bytes() - before, 2 * ranks * (data_bytes + KIB));
	all_meet(ranks);
	for (int rank = 1; rank < ranks; rank++)
		PLAY_UNTIL(players[rank].told && players[rank].leaving);
	roster_close(&hub);
}

static void come_and_go(int rank, int times)
{
	struct rankset receivers = { 0 };

	rankset_add(&receivers, 1);
	for (int i = 0; i < times; i++) {
		arrive(rank, DATA_BYTES + i % 100);
		PLAY_UNTIL(players[rank].ready);
		if (i % 2)
			depart(rank, &receivers);
		else
			close(players[rank].fd);
		PLAY_UNTIL(!word_held(hub.records[rank]->holder.word));
	}
}

CASE(rank_zeros_roster_does_not_grow_with_each_join, 0)
{
	long before;

	REQUIRE(!SANITIZED, "a sanitizer's heap cannot be measured");
	open_hub(3);
	gather(2);
	come_and_go(2, 1000);
	before = heap_bytes();
	come_and_go(2, 3000);
	CHECK_LE(heap_bytes() - before, KIB);
	CHECK_EQ(word_generation(hub.records[2]->holder.word), 4000);
	roster_close(&hub);
}
