// SPDX-License-Identifier: MIT
/* Moving a stream's bytes. Both ends run the same loop. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/time.h>
#include <unistd.h>

#include "stream.h"

#define CHUNK_BYTES (256 << 10)
#define CHUNKS_IN_RING 4 /* at least, so that both ends can work at once */
#define PIPE_BYTES (1 << 20) /* the most that Linux lets anybody have by default */
#define STALL_US 50000

static const char *const duties[STREAM_RANKS] = {
	[STREAM_SENDER] = "read standard input",
	[STREAM_RECEIVER] = "write to standard output",
};

static bool sending(const struct stream *stream)
{
	return stream->rank == STREAM_SENDER;
}

static CLI_NORETURN void cut(struct stream *stream, enum stream_rank culprit, const char *what)
{
	char pid[24] = "";

	if (culprit != stream->rank && stream->partner_pid)
		snprintf(pid, sizeof(pid), " (pid %d)", stream->partner_pid);
	stream_fail(stream, "the stream was cut after %s: the %s%s %s",
		    cli_format_size(stream->position).text, stream_role(culprit), pid, what);
}

static CLI_NORETURN void cut_by_io(struct stream *stream, enum stream_rank culprit, int error)
{
	char what[128];

	/* If the queue has no room for the reason, the partner still sees us leave. */
	if (culprit == stream->rank)
		stream_tell(stream, stream->partner, STREAM_FAILED, error);
	snprintf(what, sizeof(what), "cannot %s: %s", duties[culprit], strerror(error));
	cut(stream, culprit, what);
}

static CLI_NORETURN void cut_by_library(struct stream *stream)
{
	stream_fail(stream, "the stream was cut: %s", shmbell_last_error());
}

/* The partner is input: what it says must keep us inside the ring. */
static bool makes_sense(const struct stream *stream, uint64_t tag, uint64_t position)
{
	uint64_t limit = stream->position + (sending(stream) ? 0 : stream->ring_bytes);

	if (stream->partner_ended || position < stream->partner_position || position > limit)
		return false;
	if (tag == STREAM_END)
		return !sending(stream) || (stream->told_end && position == stream->position);
	return tag == STREAM_POSITION;
}

static bool complete(const struct stream *stream)
{
	return stream->told_end && stream->partner_ended;
}

static void hear_partner(struct stream *stream)
{
	enum stream_rank other = !stream->rank;
	struct shmbell_status status;
	uint64_t value;

	while (!complete(stream)) {
		int error = stream_hear(stream, stream->partner, &value, &status);

		if (error == -EAGAIN)
			return;
		if (error == -ECONNRESET || error == -EPIPE)
			cut(stream, other, error == -EPIPE ? "left" : "died");
		if (error && error != -EMSGSIZE)
			cut_by_library(stream);
		if (!error && status.tag == STREAM_FAILED)
			cut_by_io(stream, other, (int)MIN(value, INT_MAX));
		if (error || !makes_sense(stream, status.tag, value))
			cut(stream, other, "sent nonsense");
		stream->partner_position = value;
		stream->partner_ended = status.tag == STREAM_END;
	}
}

/* A position includes all earlier ones, so one that finds the queue full can wait for the next. */
static void tell_partner(struct stream *stream)
{
	int error;

	if (stream->told_position == stream->position && stream->told_end == stream->ended)
		return;
	error = stream_tell(stream, stream->partner, stream->ended ? STREAM_END : STREAM_POSITION,
			    stream->position);
	if (!error) {
		stream->told_position = stream->position;
		stream->told_end = stream->ended;
	} else if (error == -ECONNRESET || error == -EPIPE) {
		hear_partner(stream); /* its last message may give the reason */
	} else if (error != -EAGAIN) {
		cut_by_library(stream);
	}
}

/* How much the next read or write may move. */
static size_t next_bytes(const struct stream *stream)
{
	uint64_t limit = stream->partner_position + (sending(stream) ? stream->ring_bytes : 0);
	uint64_t to_wrap = stream->ring_bytes - stream->position % stream->ring_bytes;
	uint64_t chunk = MIN(CHUNK_BYTES, howmany(stream->ring_bytes, CHUNKS_IN_RING));

	return stream->ended ? 0 : MIN(MIN(limit - stream->position, to_wrap), chunk);
}

/*
 * A descriptor that polled ready can still block, as a pipe with little room does, and O_NONBLOCK
 * would affect every process that shares it. So a timer interrupts the call, and we poll again.
 */
static void move_bytes(struct stream *stream, int fd, size_t bytes)
{
	static const struct itimerval on = { { 0, STALL_US }, { 0, STALL_US } }, off;
	char *place = stream->ring + stream->position % stream->ring_bytes;
	ssize_t moved;
	int error;

	setitimer(ITIMER_REAL, &on, NULL);
	moved = sending(stream) ? read(fd, place, bytes) : write(fd, place, bytes);
	error = errno;
	setitimer(ITIMER_REAL, &off, NULL);

	if (moved > 0)
		stream->position += moved;
	else if (!moved && sending(stream))
		stream->ended = true;
	else if (!moved || (error != EINTR && error != EAGAIN))
		cut_by_io(stream, stream->rank, moved ? error : ENOSPC);
}

/* Some file systems report a failed write only at a close. */
static void end_output(struct stream *stream)
{
	int copy = dup(STDOUT_FILENO);

	if (copy < 0 || close(copy))
		cut_by_io(stream, stream->rank, errno);
	stream->ended = true;
}

static void interrupt_call(int signal)
{
	(void)signal;
}

static void prepare(int fd)
{
	const struct sigaction interrupt = { .sa_handler = interrupt_call };
	int pipe_bytes = fcntl(fd, F_GETPIPE_SZ);
	sigset_t alarm;

	if (pipe_bytes > 0 && pipe_bytes < PIPE_BYTES)
		fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES); /* only for speed */

	sigaction(SIGALRM, &interrupt, NULL);
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	sigprocmask(SIG_UNBLOCK, &alarm, NULL);
	/* As errors, these can be told to the partner. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

void stream_carry(struct stream *stream)
{
	int fd = sending(stream) ? STDIN_FILENO : STDOUT_FILENO;
	short events = sending(stream) ? POLLIN : POLLOUT;

	prepare(fd);
	meter_start(&stream->meter);
	for (;;) {
		size_t bytes;

		hear_partner(stream);
		if (!stream->ended && stream->partner_ended &&
		    stream->position == stream->partner_position)
			end_output(stream);
		tell_partner(stream);
		if (complete(stream))
			break;

		meter_show_bytes(&stream->meter, stream->position);
		bytes = next_bytes(stream);
		if (stream_sleep(stream, bytes ? fd : -1, events, SHMBELL_FOREVER))
			move_bytes(stream, fd, bytes);
	}
}
