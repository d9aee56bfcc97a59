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

/* These two give how much there was, or -EAGAIN, or -ECONNRESET. */
static ssize_t get(const struct connection *connection, void *data, size_t most)
{
	ssize_t got = recv(connection->fd, data, most, 0);

	if (got <= 0)
		return got && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
	return got;
}

static ssize_t get_fetched(struct intake *intake, void *data, size_t most)
{
	size_t bytes = min_u64(most, intake->end - intake->at);

	memcpy(data, intake->data + intake->at, bytes);
	intake->at += bytes;
	return bytes ? (ssize_t)bytes : -EAGAIN;
}

int connection_fetch(struct connection *connection)
{
	struct intake *intake = connection->intake;
	ssize_t got = get(connection, intake->data, sizeof(intake->data));

	if (got < 0)
		return (int)got;
	intake->at = 0;
	intake->end = (size_t)got;
	return 0;
}

/* Read until there are @bytes at @whole. */
static int fill(struct connection *connection, void *whole, uint32_t bytes)
{
	while (connection->got < bytes) {
		char *rest = (char *)whole + connection->got;
		size_t most = bytes - connection->got;
		ssize_t got = connection->intake ? get_fetched(connection->intake, rest, most) :
						   get(connection, rest, most);

		if (got < 0)
			return (int)got;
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
static ssize_t put(const struct connection *connection, struct iovec *parts, unsigned int count)
{
	const struct msghdr header = { .msg_iov = parts, .msg_iovlen = count };
	ssize_t taken = sendmsg(connection->fd, &header, MSG_NOSIGNAL);

	if (taken < 0)
		return errno == EAGAIN ? 0 : -ECONNRESET;
	return taken;
}

int connection_flush(struct connection *connection)
{
	ssize_t taken;

	if (!connection->out)
		return 0;
	taken = put(connection, &(struct iovec){ connection->out, connection->queued }, 1);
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

static int enqueue(struct connection *connection, const char *data, size_t bytes)
{
	char *out = realloc(connection->out, connection->queued + bytes);

	if (!out) {
		shutdown(connection->fd, SHUT_RDWR);
		return -ENOMEM;
	}
	memcpy(out + connection->queued, data, bytes);
	connection->out = out;
	connection->queued += bytes;
	return 0;
}

int connection_send_some(struct connection *connection, struct iovec *batch, unsigned int count)
{
	ssize_t taken = connection->out ? 0 : put(connection, batch, count);

	if (taken < 0)
		return (int)taken;
	for (unsigned int i = 0; i < count; taken -= (ssize_t)batch[i++].iov_len)
		if ((size_t)taken < batch[i].iov_len)
			return enqueue(connection, (char *)batch[i].iov_base + taken, batch[i].iov_len - (size_t)taken) ?:
				       (int)i + 1;
	return (int)count;
}

int connection_send(struct connection *connection, const struct control *control)
{
	struct iovec whole = { (void *)control, control->bytes };
	int ret = connection_send_some(connection, &whole, 1);

	if (ret < 0)
		return ret;
	return connection->out ? -EAGAIN : 0;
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
	const struct intake *intake = connection->intake;
	bool wanted = connection->out || (intake && intake->at < intake->end);

	if (connection->watches_room == wanted)
		return;
	connection->watches_room = wanted;
	roster_watch(roster, EPOLL_CTL_MOD, connection->fd, EPOLLIN | (wanted ? EPOLLOUT : 0),
		     connection);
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
