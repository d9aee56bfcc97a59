// SPDX-License-Identifier: MIT
/*
 * measure RANK ADDRESS IP RUNS MILLISECONDS
 *
 * One of two ends that time a group and a TCP connection in turn. Rank 1 listens at IP. Rank 0
 * decides how many steps each batch has, and prints 'ROW RUN SUBJECT[/SETTING] NANOSECONDS'.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <shmbell/loan.h>

#include "../../shmbell/cli.h"

#define PORT 5000
#define PATIENCE_NS (300 * NS_PER_S) /* the other guest may still be booting */
#define SMALL_BYTES 8
#define LARGE_BYTES (1 << 20)
#define SILENCE_US 5000
#define GROWTH 8 /* a batch is at most this many times the one before */

enum tag {
	DATA,
	STEPS
};

struct subject {
	const char *name;
	void (*send)(size_t bytes);
	void (*receive)(size_t bytes);
	bool lends; /* its frames are not copied */
};

/* Each gives the nanoseconds that count, as rank 0 sees them. */
struct row {
	const char *name;
	int64_t (*run)(const struct subject *subject, uint64_t steps);
};

static struct shmbell_group *group;
static int rank, connection;
static _Alignas(4096) char buffer[LARGE_BYTES];

static void must(int result)
{
	if (result)
		cli_fail("%s", shmbell_last_error());
}

static void group_send(size_t bytes)
{
	must(shmbell_send(group, !rank, DATA, buffer, bytes, PATIENCE_NS));
}

static void group_receive(size_t bytes)
{
	must(shmbell_recv(group, !rank, DATA, buffer, bytes, NULL, PATIENCE_NS));
}

static void tcp_send(size_t bytes)
{
	if (send(connection, buffer, bytes, MSG_NOSIGNAL) != (ssize_t)bytes)
		cli_fail("cannot send over TCP: %s", strerror(errno));
}

static void tcp_receive_with(size_t bytes, int flags)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t got = recv(connection, buffer + done, bytes - done, flags);

		if (!got || (got < 0 && errno != EAGAIN))
			cli_fail("cannot receive over TCP: %s", got ? strerror(errno) : "it ended");
		done += MAX(got, 0);
	}
}

static void tcp_receive(size_t bytes)
{
	tcp_receive_with(bytes, MSG_WAITALL);
}

static void tcp_receive_polling(size_t bytes)
{
	tcp_receive_with(bytes, MSG_DONTWAIT);
}

static int64_t round_trips(const struct subject *subject, uint64_t steps)
{
	int64_t began = cli_now_ns();

	while (steps--) {
		if (rank == 0)
			subject->send(SMALL_BYTES);
		subject->receive(SMALL_BYTES);
		if (rank == 1)
			subject->send(SMALL_BYTES);
	}
	return cli_now_ns() - began;
}

static int64_t sparse_round_trips(const struct subject *subject, uint64_t steps)
{
	int64_t ns = 0;

	while (steps--) {
		if (rank == 0)
			usleep(SILENCE_US);
		ns += round_trips(subject, 1);
	}
	return ns;
}

static int64_t stream(const struct subject *subject, uint64_t steps)
{
	int64_t began = cli_now_ns();

	while (steps--)
		(rank == 0 ? subject->send : subject->receive)(LARGE_BYTES);
	(rank == 0 ? subject->receive : subject->send)(SMALL_BYTES);
	return cli_now_ns() - began;
}

static void produce(const struct subject *subject, uint64_t number)
{
	void *frame = buffer;

	if (subject->lends)
		must(shmbell_borrow(group, LARGE_BYTES, &frame, PATIENCE_NS));
	memset(frame, (int)number, LARGE_BYTES);
	if (subject->lends)
		must(shmbell_publish(group, 1, DATA, frame, LARGE_BYTES, PATIENCE_NS) != 1);
	else
		subject->send(LARGE_BYTES);
}

static void consume(const struct subject *subject, uint64_t number)
{
	const void *frame = buffer;
	uint64_t sum = 0;

	if (subject->lends)
		must(shmbell_take(group, 0, &frame, NULL, NULL, PATIENCE_NS));
	else
		subject->receive(LARGE_BYTES);
	for (const uint64_t *word = frame; word < (const uint64_t *)frame + LARGE_BYTES / 8;
	     word += 4)
		sum += word[0] + word[1] + word[2] + word[3];
	if (sum != number % 256 * 0x0101010101010101 * (LARGE_BYTES / 8))
		cli_fail("a frame did not arrive as it was written");
	if (subject->lends)
		must(shmbell_release(group, frame));
}

/* One end writes every byte, and the other reads every byte. */
static int64_t frames(const struct subject *subject, uint64_t steps)
{
	int64_t began = cli_now_ns();

	while (steps--)
		(rank == 0 ? produce : consume)(subject, steps);
	(rank == 0 ? subject->receive : subject->send)(SMALL_BYTES);
	return cli_now_ns() - began;
}

/* Rank 1 does the batches that it is told, until one has no step. */
static uint64_t agree(uint64_t steps)
{
	if (rank == 0)
		must(shmbell_send(group, 1, STEPS, &steps, sizeof(steps), PATIENCE_NS));
	else
		must(shmbell_recv(group, 0, STEPS, &steps, sizeof(steps), NULL, PATIENCE_NS));
	must(shmbell_barrier(group, PATIENCE_NS));
	return steps;
}

/* Batches grow until one lasts @time_ns. That one counts, and the others were its warm-up. */
static double measure(const struct row *row, const struct subject *subject, int64_t time_ns)
{
	uint64_t steps = 1;
	bool warm = false;
	double mean = 0;

	while ((steps = agree(steps))) {
		int64_t began = cli_now_ns();
		double share;

		mean = (double)row->run(subject, steps) / (double)steps;
		share = (double)(cli_now_ns() - began) / (double)time_ns;
		if (warm && share >= 1)
			steps = 0;
		else
			steps = 1 + (uint64_t)((double)steps * MIN(1.2 / share, GROWTH));
		warm = true;
	}
	return mean;
}

static int checked(int result, const char *what)
{
	if (result < 0)
		cli_fail("cannot %s: %s", what, strerror(errno));
	return result;
}

static void connect_ends(const char *ip)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	int fd = checked(socket(AF_INET, SOCK_STREAM, 0), "make a socket"), on = 1;

	if (inet_pton(AF_INET, ip, &name.sin_addr) != 1)
		cli_usage_error("'%s' is not an IP address", ip);
	if (rank == 1)
		checked(bind(fd, (struct sockaddr *)&name, sizeof(name)) ?: listen(fd, 1),
			"listen");
	must(shmbell_barrier(group, PATIENCE_NS));
	if (rank == 0)
		checked(connect(fd, (struct sockaddr *)&name, sizeof(name)), "connect");
	connection = rank == 0 ? fd : checked(accept(fd, NULL, NULL), "accept");
	checked(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "set no-delay");
}

int main(int argc, char **argv)
{
	static const struct subject subjects[] = {
		{ "shmbell", group_send, group_receive, true },
		{ "tcp", tcp_send, tcp_receive, false },
		{ "tcp/polling", tcp_send, tcp_receive_polling, false },
	};
	static const struct row rows[] = {
		{ "round-trip", round_trips },
		{ "sparse", sparse_round_trips },
		{ "stream", stream },
		{ "frames", frames },
	};
	struct shmbell_config config = { .size = sizeof(config), .flags = SHMBELL_ATTACH };
	unsigned int runs;
	int64_t time_ns;

	if (argc != 6)
		cli_fail("usage: measure RANK ADDRESS IP RUNS MILLISECONDS");
	config.rank = rank = (int)cli_parse_count("RANK", argv[1], 0, 1);
	runs = cli_parse_count("RUNS", argv[4], 1, 1000);
	time_ns = (int64_t)cli_parse_count("MILLISECONDS", argv[5], 1, 60000) * NS_PER_MS;
	memset(buffer, 1, sizeof(buffer));
	must(shmbell_join(argv[2], &config, &group));
	connect_ends(argv[3]);

	for (unsigned int run = 1; run <= runs; run++) {
		for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
			/* Each run starts with another subject. */
			for (size_t i = 0; i < ARRAY_SIZE(subjects); i++) {
				const struct subject *subject =
					&subjects[(run + i) % ARRAY_SIZE(subjects)];
				double ns = measure(row, subject, time_ns);

				if (rank == 0)
					printf("%s %u %s %.1f\n", row->name, run, subject->name,
					       ns);
			}
		}
	}
	shmbell_leave(group);
	return EXIT_SUCCESS;
}
