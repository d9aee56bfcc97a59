// SPDX-License-Identifier: MIT
#include "wire.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../lib/support/traffic.h"
#include "../../lib/support/case.h"

int case_port(void)
{
	return (int)strtol(strrchr(address, ':') + 1, NULL, 10);
}

static int open_socket(struct sockaddr_in *where)
{
	*where = (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = htons((uint16_t)case_port()),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	return SYS(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

int dial(void)
{
	struct sockaddr_in where;
	int fd = open_socket(&where);

	SYS(connect(fd, (void *)&where, sizeof(where)));
	return fd;
}

int listen_as_rank_zero(void)
{
	struct sockaddr_in where;
	int fd = open_socket(&where);

	SYS(bind(fd, (void *)&where, sizeof(where)));
	SYS(listen(fd, 8));
	return fd;
}

void say(int fd, const void *data, size_t bytes)
{
	CHECK_EQ(send(fd, data, bytes, MSG_NOSIGNAL), bytes);
}

void *hear(int fd, uint32_t kind)
{
	static uint64_t buffer[CONTROL_MAX / sizeof(uint64_t)];
	struct control *control = (void *)buffer;
	size_t rest;

	CHECK(readable(fd, PATIENCE));
	CHECK_EQ(recv(fd, control, sizeof(*control), MSG_WAITALL), sizeof(*control));
	CHECK_EQ(control->kind, kind);
	CHECK(control->bytes >= sizeof(*control) && control->bytes <= sizeof(buffer));
	rest = control->bytes - sizeof(*control);
	if (rest)
		CHECK_EQ(recv(fd, control + 1, rest, MSG_WAITALL), rest);
	return control;
}

void is_shown_out(int fd)
{
	char rest[4096];

	EVENTUALLY(({
		ssize_t got = recv(fd, rest, sizeof(rest), MSG_DONTWAIT);

		!got || (got < 0 && errno == ECONNRESET);
	}));
	close(fd);
}

struct ask plain_ask(int rank, int ranks)
{
	return (struct ask){
		.control = { CONTROL_ASK, sizeof(struct ask) },
		.version = PROTOCOL_VERSION,
		.rank = rank,
		.scheme = ROSTER_UCX,
		.sizes.ranks = (uint32_t)ranks,
	};
}

int dial_and_ask(int rank, int ranks)
{
	struct ask ask = plain_ask(rank, ranks);
	int fd = dial();

	say(fd, &ask, sizeof(ask));
	CHECK_EQ(((struct answer *)hear(fd, CONTROL_ANSWER))->verdict, VERDICT_YES);
	return fd;
}

const struct answer *claim(int fd)
{
	const struct record record = { .control = { CONTROL_CLAIM, sizeof(record) } };

	say(fd, &record, sizeof(record));
	return hear(fd, CONTROL_ANSWER);
}
