// SPDX-License-Identifier: MIT
/* Reading and writing control messages on a socket that does not block. */
#include "bootstrap/protocol.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fork.h"

_Static_assert(sizeof(struct ask) == 56 && sizeof(struct answer) == 72 &&
		       sizeof(struct record) == 48,
	       "control messages have no padding");

void connection_close(struct connection *connection)
{
	private_close(&connection->fd);
	free(connection->in);
	free(connection->out);
	*connection = (struct connection){ .fd = -1 };
}

/* Read until there are @bytes at @whole. */
static int fill(struct connection *connection, void *whole, uint32_t bytes)
{
	while (connection->got < bytes) {
		ssize_t got = recv(connection->fd, (char *)whole + connection->got,
				   bytes - connection->got, 0);

		if (got <= 0)
			return got && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
		connection->got += (uint32_t)got;
	}
	return 0;
}

int connection_read(struct connection *connection, uint32_t most, struct control **control)
{
	struct control *head = &connection->head;
	int ret = fill(connection, head, sizeof(*head));

	if (ret)
		return ret;
	if (!connection->in) {
		if (head->bytes < sizeof(*head) || head->bytes > most ||
		    head->kind - CONTROL_ASK > CONTROL_LEAVING - CONTROL_ASK)
			return -EPROTO;
		connection->in = malloc(head->bytes);
		if (!connection->in)
			return -ENOMEM;
		*connection->in = *head;
	}
	ret = fill(connection, connection->in, head->bytes);
	if (ret)
		return ret;
	*control = connection->in;
	connection->in = NULL;
	connection->got = 0;
	return 0;
}

/* Gives how much the socket took, or -ECONNRESET. */
static ssize_t put(const struct connection *connection, const void *data, size_t bytes)
{
	ssize_t taken = send(connection->fd, data, bytes, MSG_NOSIGNAL);

	if (taken < 0)
		return errno == EAGAIN ? 0 : -ECONNRESET;
	return taken;
}

int connection_flush(struct connection *connection)
{
	ssize_t taken;

	if (!connection->out)
		return 0;
	taken = put(connection, connection->out, connection->queued);
	if (taken >= 0 && (size_t)taken < connection->queued) {
		connection->queued -= (size_t)taken;
		memmove(connection->out, connection->out + taken, connection->queued);
		return -EAGAIN;
	}
	free(connection->out);
	connection->out = NULL;
	connection->queued = 0;
	return taken < 0 ? (int)taken : 0;
}

int connection_send(struct connection *connection, const struct control *control)
{
	ssize_t taken = connection->out ? 0 : put(connection, control, control->bytes);
	size_t left = control->bytes - (size_t)taken;
	char *out;

	if (taken < 0 || !left)
		return left ? (int)taken : 0;
	out = realloc(connection->out, connection->queued + left);
	if (!out) {
		shutdown(connection->fd, SHUT_RDWR);
		return -ENOMEM;
	}
	memcpy(out + connection->queued, (const char *)control + taken, left);
	connection->out = out;
	connection->queued += left;
	return -EAGAIN;
}

int connection_post(struct roster *roster, struct connection *connection,
		    const struct control *control)
{
	int ret = -ENOBUFS;

	if (!private_intact(connection->fd))
		return -ENOTCONN;
	if (connection->queued < QUEUE_MAX || control->kind != CONTROL_MESSAGE)
		ret = connection_send(connection, control);
	connection_watch(roster, connection);
	if (ret == -ECONNRESET)
		return -ENOTCONN;
	return ret == -EAGAIN ? 0 : ret;
}

void connection_watch(struct roster *roster, struct connection *connection)
{
	if (connection->watches_room == !!connection->out)
		return;
	connection->watches_room = connection->out;
	roster_watch(roster, EPOLL_CTL_MOD, connection->fd,
		     EPOLLIN | (connection->out ? EPOLLOUT : 0), connection);
}

struct record *record_check(struct control *control)
{
	if (control->kind != CONTROL_RECORD || control->bytes < sizeof(struct record))
		return NULL;
	return (struct record *)control;
}

const struct leaving *leaving_check(const struct control *control)
{
	if (control->kind != CONTROL_LEAVING || control->bytes != sizeof(struct leaving))
		return NULL;
	return (const struct leaving *)control;
}
