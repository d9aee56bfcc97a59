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
#include <unistd.h>

#include "../cli.h"
#include "output.h"

#define FLUSH_NS (100 * NS_PER_MS)
#define STALL_MS 2000

int output_standard_fd(const struct stat *file)
{
	struct stat standard;

	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (!fstat(fd, &standard) && standard.st_dev == file->st_dev &&
		    standard.st_ino == file->st_ino)
			return fd;
	return -1;
}

bool output_open(struct output *output, const char *path, const char *trailer)
{
	int shared = path ? -1 : STDOUT_FILENO;
	struct stat file;

	output->name = path ? path : "standard output";
	output->trailer = trailer;
	output->due_ns = SHMBELL_FOREVER;
	output->created = path && stat(path, &file);
	/* Opened anew, it would be written from its start, over what is there already. */
	if (path && !output->created && S_ISREG(file.st_mode))
		shared = output_standard_fd(&file);
	output->fd = shared < 0 ? open(path, O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666) :
				  fcntl(shared, F_DUPFD_CLOEXEC, 0);
	if (output->fd < 0) {
		cli_error("cannot create %s: %s", output->name, strerror(errno));
		return false;
	}
	/* Others may share the position of standard output. */
	output->seekable = shared < 0 && !fstat(output->fd, &file) && S_ISREG(file.st_mode);
	output->stale = output->seekable && file.st_size;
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
	/* Only now, so that a file which cannot be written keeps its contents. */
	if (!fault && !output->failed && output->stale &&
	    ftruncate(output->fd, (off_t)(output->used + trailer)))
		fault = strerror(errno);
	output->stale = false;
	if (fault) {
		output->failed = true;
		cli_error("cannot write to %s: %s%s", output->name, fault,
			  undo_batch(output) ? "; the trace is valid, but ends early" : "");
	}
	output->offset += (off_t)output->used;
	output->used = 0;
	output->due_ns = SHMBELL_FOREVER;
}

static bool job_has_no_data(const struct output *output)
{
	return output->job_failed && !output->has_data;
}

void output_flush(struct output *output)
{
	if (output->stale && job_has_no_data(output))
		output->due_ns = SHMBELL_FOREVER;
	else
		write_batch(output, output->seekable);
}

void output_add(struct output *output, const char *format, ...)
{
	va_list arguments;

	if (output->due_ns == SHMBELL_FOREVER)
		output->due_ns = cli_deadline(FLUSH_NS);
	va_start(arguments, format);
	output->used +=
		vsnprintf(output->buffer + output->used, OUTPUT_RECORD_BYTES, format, arguments);
	va_end(arguments);
	if (output->used >= OUTPUT_BATCH_BYTES)
		write_batch(output, output->seekable);
}

static void abandon(struct output *output)
{
	/* The name may be a symbolic link, which was there before. */
	char *path = output->created ? realpath(output->name, NULL) : NULL;

	if (path)
		unlink(path);
	free(path);
	if (output->stale)
		cli_error("nothing was recorded, so %s is left as it was", output->name);
	close(output->fd);
}

bool output_close(struct output *output)
{
	if ((output->stale || output->created) && job_has_no_data(output) && *output->job_failed) {
		abandon(output);
		return false;
	}
	write_batch(output, true);
	if (close(output->fd) && !output->failed) {
		cli_error("cannot write to %s: %s", output->name, strerror(errno));
		return false;
	}
	return !output->failed;
}
