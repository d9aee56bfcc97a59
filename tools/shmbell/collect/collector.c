// SPDX-License-Identifier: MIT
/* The collector's loop: every producer in turn, until it is told to stop. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../cli.h"
#include "listener.h"
#include "producer.h"

#define NEVER SHMBELL_FOREVER

#define MAX_PRODUCERS 4096
#define RETRY_NS (100 * NS_PER_MS) /* while no further connection can be taken */
#define FAREWELL_NS NS_PER_S /* for producers to confirm that they have stopped */

enum {
	POLL_STOP,
	POLL_LISTENER,
	POLL_PRODUCERS
};

struct collector {
	struct listener listener;
	struct chooser chooser;
	struct trace trace;
	int64_t retry_ns; /* until then the listener is left alone */
	bool was_full;
	size_t count;
	struct producer producers[MAX_PRODUCERS];
	struct pollfd fds[POLL_PRODUCERS + MAX_PRODUCERS];
};

struct collector *collector_open(const struct collect_config *config)
{
	struct listener listener;
	struct collector *collector;

	/* This comes first, so that a second collector does not empty the file of the first. */
	listener_open(&listener, config);
	collector = calloc(1, sizeof(*collector));
	if (!collector)
		cli_error("out of memory");
	if (!collector || !trace_open(&collector->trace, config)) {
		listener_close(&listener);
		free(collector);
		exit(EXIT_FAILURE);
	}
	collector->listener = listener;
	collector->chooser.config = config;
	return collector;
}

void collector_disown(struct collector *collector)
{
	close(collector->listener.fd);
	close(collector->trace.output.fd);
}

/* Returns false if no other is waiting, or none can be taken. */
static bool accept_producer(struct collector *collector)
{
	bool room = collector->count < MAX_PRODUCERS;
	pid_t pid = 0;
	int fd = room ? listener_accept(&collector->listener, &pid) : -EMFILE;

	if (fd >= 0) {
		collector->producers[collector->count++] = (struct producer){
			.fd = fd,
			.trace = &collector->trace,
			.chooser = &collector->chooser,
			.process.pid = pid,
		};
	} else if (fd != -EAGAIN && fd != -EPERM) {
		if (!collector->was_full)
			cli_error("cannot take more than %zu producers at once: %s",
				  collector->count, strerror(-fd));
		collector->was_full = true;
		collector->retry_ns = cli_deadline(RETRY_NS);
	}
	return fd >= 0 || fd == -EPERM;
}

/* The last producer takes the place of the one that goes. */
static void remove_producer(struct collector *collector, size_t index)
{
	producer_close(&collector->producers[index]);
	collector->producers[index] = collector->producers[--collector->count];
}

/* Wait until @deadline_ns at most, and serve all who are ready. Returns whether @stop is. */
static bool take_turn(struct collector *collector, int stop, int64_t deadline_ns)
{
	struct output *output = &collector->trace.output;
	struct pollfd *fds = collector->fds;
	bool resting = cli_now_ns() < collector->retry_ns;

	fds[POLL_STOP] = (struct pollfd){ stop, POLLIN, 0 };
	fds[POLL_LISTENER] = (struct pollfd){ resting ? -1 : collector->listener.fd, POLLIN, 0 };
	for (size_t i = 0; i < collector->count; i++) {
		const struct producer *producer = &collector->producers[i];
		short events = producer_wants_room(producer) ? POLLIN | POLLOUT : POLLIN;

		fds[POLL_PRODUCERS + i] = (struct pollfd){ producer->fd, events, 0 };
	}
	if (resting)
		deadline_ns = MIN(deadline_ns, collector->retry_ns);
	poll(fds, POLL_PRODUCERS + collector->count, cli_poll_ms(MIN(deadline_ns, output->due_ns)));

	for (size_t i = collector->count; i--;)
		if (fds[POLL_PRODUCERS + i].revents && !producer_serve(&collector->producers[i]))
			remove_producer(collector, i);
	if (fds[POLL_LISTENER].revents)
		accept_producer(collector);
	if (cli_now_ns() >= output->due_ns)
		output_flush(output);
	return fds[POLL_STOP].revents;
}

/* Take what has arrived, which is bounded once the producers are cut off. */
static void drain(struct collector *collector)
{
	while (collector->count) {
		struct producer *producer = &collector->producers[collector->count - 1];

		producer_cut(producer);
		while (producer_serve(producer))
			;
		remove_producer(collector, collector->count - 1);
	}
}

static void wind_up(struct collector *collector)
{
	int64_t deadline_ns = cli_deadline(FAREWELL_NS);

	/* This refuses new connections, and keeps those that are waiting. */
	shutdown(collector->listener.fd, SHUT_RD);
	collector->retry_ns = NEVER;
	for (size_t i = 0; i < collector->count; i++)
		producer_stop(&collector->producers[i]);
	while (collector->count && cli_now_ns() < deadline_ns)
		take_turn(collector, -1, deadline_ns);
	/* A short program may have come and gone without our having seen it. */
	do
		drain(collector);
	while (accept_producer(collector));
	listener_close(&collector->listener);
}

static void explain_gaps(const struct collector *collector)
{
	const struct collect_config *config = collector->chooser.config;

	if (!collector->trace.processes) {
		cli_error("the trace is empty: no program sent telemetry");
		return;
	}
	for (size_t i = 0; i < config->pattern_count; i++)
		if (!collector->chooser.matched[i])
			cli_error("no counter matched '%s'", config->patterns[i]);
}

static void allow_more_descriptors(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

bool collector_run(struct collector *collector, int stop)
{
	bool written;

	allow_more_descriptors();
	trace_begin(&collector->trace, stop);
	while (!collector->trace.output.failed && !take_turn(collector, stop, NEVER))
		;
	wind_up(collector);
	written = output_close(&collector->trace.output);
	if (written)
		explain_gaps(collector);
	free(collector);
	return written;
}
