// SPDX-License-Identifier: MIT
/* The messages between a stream's two ends, and waiting for them. */
#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "stream.h"

void stream_fail(struct stream *stream, const char *format, ...)
{
	va_list arguments;
	char text[768];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	shmbell_leave(stream->group);
	meter_clear(&stream->meter);
	cli_fail("%s", text);
}

int stream_tell(struct stream *stream, shmbell_peer to, enum stream_tag tag, uint64_t value)
{
	uint64_t wire = htole64(value);

	return shmbell_send(stream->group, to, tag, &wire, sizeof(wire), 0);
}

int stream_hear(struct stream *stream, shmbell_peer from, uint64_t *value,
		struct shmbell_status *status)
{
	uint64_t wire = 0;
	int error;

	error = shmbell_recv(stream->group, from, SHMBELL_ANY_TAG, &wire, sizeof(wire), status, 0);
	*value = le64toh(wire);
	return !error && status->bytes != sizeof(wire) ? -EMSGSIZE : error;
}

bool stream_sleep(struct stream *stream, int fd, short events, int64_t deadline_ns)
{
	struct pollfd fds[] = { { fd, events, 0 }, { shmbell_fd(stream->group), POLLIN, 0 } };
	int error = fds[1].fd < 0 ? fds[1].fd : shmbell_arm(stream->group);
	int timeout_ms = error ? 0 : cli_poll_ms(MIN(deadline_ns, stream->meter.due_ns));

	if (error && error != -EBUSY)
		stream_fail(stream, "%s", shmbell_last_error());
	if (poll(fds, ARRAY_SIZE(fds), timeout_ms) < 0 && errno != EINTR)
		stream_fail(stream, "cannot wait: %s", strerror(errno));
	return fds[0].revents;
}
