// SPDX-License-Identifier: MIT
/* Writing the trace's file or pipe. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../cli.h"
#include "output.h"

#define FLUSH_NS (100 * NS_PER_MS)
#define STALL_MS 2000

bool output_open(struct output *output, const char *path, const char *trailer)
{
	struct stat status;

	output->name = path ? path : "standard output";
	output->trailer = trailer;
	output->due_ns = SHMBELL_FOREVER;
	output->fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666) :
			    fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	if (output->fd < 0) {
		cli_error("cannot create %s: %s", output->name, strerror(errno));
		return false;
	}
	/* Others may share the position of standard output. */
	output->seekable = path && !fstat(output->fd, &status) && S_ISREG(status.st_mode);
	return true;
}

static bool await_room(struct output *output)
{
	struct pollfd fds[] = { { output->fd, POLLOUT, 0 }, { output->stop, POLLIN, 0 } };

	while (poll(fds, ARRAY_SIZE(fds), -1) < 0)
		;
	return fds[0].revents || poll(fds, 1, STALL_MS);
}

/* Returns what went wrong, or NULL. */
static const char *write_all(struct output *output, const char *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t more;

		if (output->seekable)
			more = pwrite(output->fd, bytes + done, size - done,
				      output->offset + (off_t)done);
		else if (await_room(output)) /* which promises room for PIPE_BUF only */
			more = write(output->fd, bytes + done, MIN(size - done, PIPE_BUF));
		else
			return "its reader has stalled";

		if (more > 0)
			done += more;
		else if (!more || (errno != EINTR && errno != EAGAIN))
			return strerror(more ? errno : EIO);
	}
	return NULL;
}

/* The trailer goes back to where it was, which takes no new room. */
static bool undo_batch(struct output *output)
{
	size_t trailer = strlen(output->trailer);

	return output->seekable && output->offset &&
	       !ftruncate(output->fd, output->offset + (off_t)trailer) &&
	       !write_all(output, output->trailer, trailer);
}

static void write_batch(struct output *output, bool with_trailer)
{
	size_t trailer = with_trailer ? strlen(output->trailer) : 0;
	const char *fault;

	memcpy(output->buffer + output->used, output->trailer, trailer);
	fault = output->failed ? NULL : write_all(output, output->buffer, output->used + trailer);
	if (fault) {
		output->failed = true;
		cli_error("cannot write to %s: %s%s", output->name, fault,
			  undo_batch(output) ? "; the trace is valid, but ends early" : "");
	}
	output->offset += (off_t)output->used;
	output->used = 0;
	output->due_ns = SHMBELL_FOREVER;
}

void output_flush(struct output *output)
{
	write_batch(output, output->seekable);
}

void output_add(struct output *output, const char *format, ...)
{
	va_list arguments;

	if (!output->used)
		output->due_ns = cli_deadline(FLUSH_NS);
	va_start(arguments, format);
	output->used +=
		vsnprintf(output->buffer + output->used, OUTPUT_RECORD_BYTES, format, arguments);
	va_end(arguments);
	if (output->used >= OUTPUT_BATCH_BYTES)
		output_flush(output);
}

bool output_close(struct output *output)
{
	write_batch(output, true);
	if (close(output->fd) && !output->failed) {
		cli_error("cannot write to %s: %s", output->name, strerror(errno));
		return false;
	}
	return !output->failed;
}
