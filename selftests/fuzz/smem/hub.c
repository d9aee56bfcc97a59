// SPDX-License-Identifier: MIT
/* The real hub. Each time that it polls, one of its clients acts. */
#include "notes.h"

#include <errno.h>
#include <poll.h>
#include <sys/un.h>

#include "backend/smem/hub.h"
#include "base/fork.h"

#define CLIENTS 6
#define POLLS_TO_END 1000

static struct smem_wire clients[CLIENTS]; /* the first is rank 0 */
static struct sockaddr_un place;
static socklen_t place_bytes;
static int last_polls;

/* An abstract Unix socket, whose name the kernel chooses. */
int __wrap_smem_socket_bind(union smem_endpoint *where UNUSED)
{
	int fd = private_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

	place.sun_family = AF_UNIX;
	place_bytes = sizeof(place);
	EXPECT(!bind(fd, (struct sockaddr *)&place, sizeof(place.sun_family)));
	EXPECT(!getsockname(fd, (struct sockaddr *)&place, &place_bytes));
	return fd;
}

int __real_connect(int fd, const struct sockaddr *to, socklen_t bytes);

static void greet(struct smem_wire *client, int rank)
{
	private_close(&client->fd);
	client->got = 0;
	client->fd = private_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (!__real_connect(client->fd, (struct sockaddr *)&place, place_bytes))
		send_note(client->fd, SMEM_HELLO, rank);
}

/* Whatever it is told, the hub says only what a rank can read. */
static void hear(struct smem_wire *client)
{
	struct smem_note note;
	int ret;

	while (!(ret = smem_note_read(client, ranks, &note)))
		EXPECT(note.type >= SMEM_REFUSAL && note.type <= SMEM_FAULT);
	EXPECT(ret != -EPROTO);
}

static void act(void)
{
	int index = (int)take_below(script, CLIENTS), rank = index % ranks;
	struct smem_wire *client = &clients[index];
	uint32_t deed = take_below(script, 8);

	if (deed < 2 && index)
		greet(client, rank);
	else if (deed == 2 && index)
		private_close(&client->fd);
	else if (deed == 3)
		serial_now += 5 * MILLISECOND;
	else if (deed > 3)
		send_note(client->fd, deed == 4 ? SMEM_FAULT : SMEM_VOTE, rank);
}

int __real_poll(struct pollfd *entries, nfds_t count, int timeout);

int __wrap_poll(struct pollfd *entries, nfds_t count, int timeout UNUSED)
{
	for (int i = 0; i < CLIENTS; i++)
		if (clients[i].fd >= 0)
			hear(&clients[i]);
	if (script->left)
		act();
	else if (++last_polls < POLLS_TO_END)
		shutdown(clients[0].fd, SHUT_WR);
	else
		finding("the hub goes on after rank 0 has gone");
	return __real_poll(entries, count, 0);
}

void fuzz_hub(void)
{
	struct smem_note hello = { .type = SMEM_HELLO,
				   .ranks = (uint16_t)ranks,
				   .version = SMEM_VERSION };

	last_polls = 0;
	for (int i = 0; i < CLIENTS; i++)
		clients[i] = (struct smem_wire){ .fd = -1 };
	EXPECT(!smem_hub_start(NULL, &hello, &clients[0].fd));
	serial_run_thread();
	for (int i = 0; i < CLIENTS; i++)
		private_close(&clients[i].fd);
}
