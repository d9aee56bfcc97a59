// SPDX-License-Identifier: MIT
/*
 * Telling the members who holds each rank. The ranks are listed in the order of their latest change,
 * so all that a member lacks is the end of that list, and one number says where it begins.
 *
 * A change puts all members in a queue, which is worked off a part at a time between rank 0's reads.
 * A member's turn brings it all that has changed by then, so the faster ranks join, the more records
 * one system call carries. A joiner queues behind all others, and is told that it is in when its own
 * turn comes.
 */
#include "bootstrap/hub.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/fork.h"

#define BRIEFS_PER_TURN 64

int news_open(struct roster *roster)
{
	struct roster_hub *hub = roster->hub;

	list_init(&hub->changes);
	list_init(&hub->behind);
	list_init(&hub->current);
	hub->batch_max = (unsigned int)min_u64(roster->sizes.ranks, UIO_MAXIOV);
	hub->batch = malloc(hub->batch_max * sizeof(*hub->batch));
	for (uint32_t rank = 0; rank < roster->sizes.ranks; rank++)
		list_init(&hub->seats[rank].node);
	return hub->batch ? 0 : fail(ENOMEM, "out of memory");
}

static void note_sender(struct client *client, int sender)
{
	if (!client || client->stage < STAGE_ENTERING)
		return;
	client->senders = client->senders ?: calloc(1, sizeof(*client->senders));
	if (client->senders)
		rankset_add(client->senders, sender);
	else
		shutdown(client->connection.fd, SHUT_RDWR);
}

void news_publish(struct roster *roster, int rank, const struct rankset *receivers)
{
	struct roster_hub *hub = roster->hub;
	struct seat *seat = &hub->seats[rank];

	seat->change = ++hub->change_count;
	list_move_tail(&seat->node, &hub->changes);
	list_splice_tail(&hub->current, &hub->behind);
	if (seat->holder)
		list_add_tail(&seat->holder->node, &hub->behind);
	if (receivers)
		for_each_rank(receiver, receivers)
			note_sender(hub->seats[receiver].holder, rank);
	roster->records[rank]->receiver = receivers && rankset_has(receivers, 0);
	if (rank)
		roster->ops->changed(roster, roster->records[rank]);
}

/* The earliest change that @client lacks, or NULL. */
static struct seat *first_news(struct roster_hub *hub, const struct client *client)
{
	struct list *node = &hub->changes;

	while (node->prev != &hub->changes &&
	       container_of(node->prev, struct seat, node)->change > client->told)
		node = node->prev;
	return list_entry_at(&hub->changes, node, offsetof(struct seat, node));
}

/* Send records from @first on in one call. Gives the first that is left, or NULL if it is no use. */
static struct seat *send_batch(struct roster *roster, struct client *client, struct seat *first)
{
	struct roster_hub *hub = roster->hub;
	struct seat *seat = first;
	unsigned int count = 0;
	int sent;

	for (; seat && count < hub->batch_max; seat = list_next(seat, &hub->changes, node)) {
		int rank = (int)(seat - hub->seats);
		struct record *record = roster->records[rank];

		record->receiver = client->senders && rankset_has(client->senders, rank);
		hub->batch[count++] = (struct iovec){ record, record->control.bytes };
	}
	sent = connection_send_some(&client->connection, hub->batch, count);
	if (sent < 0)
		return NULL;
	for (seat = first; seat && sent--; seat = list_next(seat, &hub->changes, node)) {
		client->told = seat->change;
		if (client->senders)
			rankset_remove(client->senders, (int)(seat - hub->seats));
	}
	return seat;
}

static void send_records(struct roster *roster, struct client *client)
{
	struct seat *seat = first_news(roster->hub, client);

	while (seat && !client->connection.out)
		seat = send_batch(roster, client, seat);
	if (client->senders && rankset_empty(client->senders)) {
		free(client->senders);
		client->senders = NULL;
	}
}

static void send_mail(struct client *client)
{
	static const struct control ready = { CONTROL_READY, sizeof(ready) };

	if (client->owed_ready)
		connection_send(&client->connection, &ready);
	client->owed_ready = false;
	if (!client->mail.iov_len)
		return;
	connection_send_some(&client->connection, &client->mail, 1);
	free(client->mail.iov_base);
	client->mail = (struct iovec){ 0 };
}

/* A member that does not read costs one record. One whose connection has failed is found by reading. */
void news_brief(struct roster *roster, struct client *client)
{
	struct connection *connection = &client->connection;
	bool member = client->stage == STAGE_MEMBER;

	connection_flush(connection);
	if (member && !connection->out)
		send_records(roster, client);
	if (!connection->out && (!member || client->told == roster->hub->change_count))
		send_mail(client);
	connection_watch(roster, connection);
}

static void brief_next(struct roster *roster)
{
	struct client *client = container_of(roster->hub->behind.next, struct client, node);

	list_move_tail(&client->node, &roster->hub->current);
	if (client->stage == STAGE_ENTERING) {
		client->stage = STAGE_MEMBER;
		client->owed_ready = true;
	}
	news_brief(roster, client);
}

void news_spread(struct roster *roster)
{
	for (int i = 0; i < BRIEFS_PER_TURN && !list_empty(&roster->hub->behind); i++)
		brief_next(roster);
}

/* The holder of @rank, or NULL. If it is entering, that is completed first. */
static struct client *addressee(struct roster *roster, int rank)
{
	struct client *client = roster->hub->seats[rank].holder;

	if (!client || !private_intact(client->connection.fd))
		return NULL;
	while (client->stage == STAGE_ENTERING)
		brief_next(roster);
	return client;
}

static int post(struct roster *roster, struct client *client, const struct control *control)
{
	char *mail = realloc(client->mail.iov_base, client->mail.iov_len + control->bytes);

	if (!mail)
		return -ENOMEM;
	memcpy(mail + client->mail.iov_len, control, control->bytes);
	client->mail = (struct iovec){ mail, client->mail.iov_len + control->bytes };
	news_brief(roster, client);
	return 0;
}

int hub_send(struct roster *roster, int rank, const struct control *control)
{
	struct client *client = addressee(roster, rank);

	if (!client || client->stage != STAGE_MEMBER)
		return -ENOTCONN;
	if (client->mail.iov_len >= QUEUE_MAX)
		news_brief(roster, client);
	return client->mail.iov_len < QUEUE_MAX ? post(roster, client, control) : -ENOBUFS;
}

void hub_leave(struct roster *roster, const struct leaving *leaving)
{
	for (int rank = 1; rank < (int)roster->sizes.ranks; rank++) {
		struct client *client = addressee(roster, rank);

		if (client)
			post(roster, client, &leaving->control);
	}
}
