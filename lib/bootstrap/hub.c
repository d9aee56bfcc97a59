// SPDX-License-Identifier: MIT
/*
 * Rank 0's part of the roster: admitting ranks, and telling each who holds the others. Anybody may
 * connect, so a client gets a slot, and little memory, until its ask has been judged.
 */
#include "bootstrap/protocol.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/job.h"
#include "base/log.h"

#define STRANGERS 128 /* slots beyond one for each rank */
#define ACCEPTS_PER_TURN 16
#define READS_PER_TURN 4
#define PAUSE_NS (100 * MILLISECOND) /* without a descriptor to spare */

enum stage {
	STAGE_STRANGER,
	STAGE_ASKED,
	STAGE_CLAIMED,
	STAGE_MEMBER,
};

struct client {
	struct connection connection;
	enum stage stage;
	int rank; /* what it asked for, and then what it holds */
	uint64_t arrival, job;
	struct record *claim; /* from the claim until its record has come */
	struct rankset news; /* ranks whose latest record it lacks */
	struct rankset senders; /* those of them that had sent it something, and have left */
	struct rankset receivers; /* what it has said in leaving */
	bool owed_ready, leaves;
};

struct roster_hub {
	int listener;
	bool warned;
	uint64_t arrivals;
	struct client *holders[MAX_RANKS];
	unsigned int slots;
	struct client clients[];
};

#define for_each_client(client, hub)                                                              \
	for (struct client * (client) = (hub)->clients; (client) < (hub)->clients + (hub)->slots; \
	     (client)++)

int hub_open(struct roster *roster, const struct socket_address *where)
{
	unsigned int slots = roster->sizes.ranks + STRANGERS;
	struct roster_hub *hub = calloc(1, sizeof(*hub) + slots * sizeof(struct client));

	if (!hub)
		return fail(ENOMEM, "out of memory");
	roster->hub = hub;
	hub->slots = slots;
	for_each_client(client, hub)
		client->connection.fd = -1;
	hub->listener = socket_listen(where);
	if (hub->listener < 0)
		return hub->listener;
	if (roster_watch(roster, EPOLL_CTL_ADD, hub->listener, EPOLLIN, NULL))
		return fail_errno("watch a socket");
	return 0;
}

/*
 * Send the records that @client lacks: @all, or else until its socket is full, so that a member that
 * does not read costs one record. One whose connection has failed is found by reading.
 */
static void brief(struct roster *roster, struct client *client, bool all)
{
	static const struct control ready = { CONTROL_READY, sizeof(ready) };
	struct connection *connection = &client->connection;

	connection_flush(connection);
	for_each_rank(rank, &client->news) {
		struct record *record = roster->records[rank];

		if (connection->out && !all)
			break;
		record->receiver = rankset_has(&client->senders, rank);
		rankset_remove(&client->senders, rank);
		rankset_remove(&client->news, rank);
		connection_send(connection, &record->control);
	}
	if (client->owed_ready && rankset_empty(&client->news)) {
		client->owed_ready = false;
		connection_send(connection, &ready);
	}
	connection_watch(roster, connection);
}

int hub_send(struct roster *roster, int rank, const struct control *control)
{
	struct client *client = roster->hub->holders[rank];

	if (!client || !private_intact(client->connection.fd) ||
	    (client->claim && control->kind == CONTROL_MESSAGE))
		return -ENOTCONN;
	connection_flush(&client->connection);
	if (client->connection.queued < QUEUE_MAX)
		brief(roster, client, true);
	return connection_post(roster, &client->connection, control);
}

static void publish(struct roster *roster, int rank, const struct rankset *receivers)
{
	for (int other = 1; other < (int)roster->sizes.ranks; other++) {
		struct client *client = roster->hub->holders[other];

		if (!client || client->claim)
			continue;
		if (rankset_has(receivers, other))
			rankset_add(&client->senders, rank);
		rankset_add(&client->news, rank);
		brief(roster, client, false);
	}
	roster->records[rank]->receiver = rankset_has(receivers, 0);
	roster->ops->changed(roster, roster->records[rank]);
}

static void drop(struct roster *roster, struct client *client)
{
	struct client was = *client;
	struct record *record;

	/* A child that is about to exec may have the socket open too. */
	roster_watch(roster, EPOLL_CTL_DEL, client->connection.fd, 0, NULL);
	connection_close(&client->connection);
	*client = (struct client){ .connection.fd = -1 };
	if (was.stage < STAGE_CLAIMED)
		return;
	if (was.claim)
		roster_keep(roster, was.claim);
	roster->hub->holders[was.rank] = NULL;
	record = roster->records[was.rank];
	record->holder.word = holder_word(word_generation(record->holder.word),
					  was.leaves ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_DIED);
	record->control.bytes = sizeof(*record);
	publish(roster, was.rank, &was.receivers);
}

static void log_refusal(const struct roster *roster, const struct client *client, const char *why)
{
	log_at(SHMBELL_LOG_WARNING, "%s: refused a connection from %s: %s", roster->address,
	       socket_peer(client->connection.fd).host, why);
}

/* Gives 0 if the client may go on. */
static int answer(struct roster *roster, struct client *client, enum verdict verdict, int rank)
{
	static const char *const reasons[] = {
		[VERDICT_VERSION] = "it has another version of the library",
		[VERDICT_KEY] = "it is of another job",
		[VERDICT_EXISTS] = "it wants a new group",
		[VERDICT_SIZES] = "it has other sizes",
		[VERDICT_NO_SUCH_RANK] = "it wants a rank that there is not",
		[VERDICT_HELD] = "it wants a rank that is held",
		[VERDICT_FULL] = "no rank is free",
		[VERDICT_SCHEME] = "its address has another scheme",
	};
	struct answer answer = { { CONTROL_ANSWER, sizeof(answer) }, verdict, .rank = rank };
	bool refused = verdict != VERDICT_YES && verdict != VERDICT_LATER;

	if (verdict != VERDICT_VERSION && verdict != VERDICT_SCHEME && verdict != VERDICT_KEY)
		answer.sizes = roster->sizes;
	if (verdict == VERDICT_HELD) {
		const struct client *holder = roster->hub->holders[rank];
		const struct record *record =
			holder && holder->claim ? holder->claim : roster->records[rank];

		answer.pid = record->pid;
		answer.pid_space = record->pid_space;
	}
	if (client->claim) {
		answer.holder = client->claim->holder;
		answer.nonce = roster->nonce;
	}
	if (refused)
		log_refusal(roster, client, reasons[verdict]);
	/* Only a client that reads none of its answers has no room for one. */
	return connection_send(&client->connection, &answer.control) || refused ? -EACCES : 0;
}

/* Takes *@control over if it is a record that makes sense. */
static bool take_record(struct roster *roster, struct client *client, struct control **control)
{
	struct record *record = record_check(*control);

	if (!record || record_data_bytes(record) < roster->least_data)
		return false;
	*control = NULL;
	client->claim->control = record->control;
	*record = *client->claim;
	record->order = ++roster->hub->arrivals;
	roster_keep(roster, record);
	free(client->claim);
	client->claim = NULL;
	client->stage = STAGE_MEMBER;
	client->owed_ready = true;
	for (int other = 0; other < (int)roster->sizes.ranks; other++)
		if (roster->records[other])
			rankset_add(&client->news, other);
	publish(roster, client->rank, &client->receivers);
	return true;
}

/* Whether a rank's holder may say *@control. */
static bool take_control(struct roster *roster, struct client *client, struct control **control)
{
	const struct leaving *leaving = leaving_check(*control);

	if (leaving && !client->leaves) {
		client->leaves = true;
		client->receivers = leaving->receivers;
		return true;
	}
	return client->claim ? take_record(roster, client, control) :
			       roster_take_message(roster, client->rank, *control);
}

static void serve_member(struct roster *roster, struct client *client)
{
	int ret = 0;

	for (int i = 0; !ret && i < READS_PER_TURN; i++) {
		struct control *control = NULL;

		ret = connection_read(&client->connection, client->claim ? CONTROL_MAX : ASK_MAX,
				      &control);
		if (!ret && !take_control(roster, client, &control))
			ret = -EPROTO;
		free(control);
	}
	if (!ret || ret == -EAGAIN)
		brief(roster, client, false);
	else
		drop(roster, client);
}

/* The holder's end may be waiting in its socket. */
static enum verdict vacancy(struct roster *roster, int rank)
{
	struct client **holder = &roster->hub->holders[rank];

	if (*holder)
		serve_member(roster, *holder);
	if (!*holder)
		return VERDICT_YES;
	return (*holder)->leaves ? VERDICT_LATER : VERDICT_HELD;
}

static bool other_job_holds(struct roster *roster, uint64_t job)
{
	for (int rank = 1; rank < (int)roster->sizes.ranks; rank++) {
		const struct client *holder = roster->hub->holders[rank];

		if (holder && jobs_conflict(holder->job, job) &&
		    vacancy(roster, rank) != VERDICT_YES)
			return true;
	}
	return jobs_conflict(roster->job, job);
}

static enum verdict judge(struct roster *roster, const struct ask *ask)
{
	if (ask->scheme != roster->scheme)
		return VERDICT_SCHEME;
	if (other_job_holds(roster, ask->job))
		return VERDICT_KEY;
	if (ask->flags & ASK_EXCLUSIVE)
		return VERDICT_EXISTS;
	if (!(ask->flags & ASK_ATTACH) &&
	    memcmp(&ask->sizes, &roster->sizes, sizeof(roster->sizes)) != 0)
		return VERDICT_SIZES;
	if (ask->rank < SHMBELL_ANY_RANK || ask->rank >= (int)roster->sizes.ranks)
		return VERDICT_NO_SUCH_RANK;
	return ask->rank ? VERDICT_YES : VERDICT_HELD;
}

static int take_ask(struct roster *roster, struct client *client, const struct control *control)
{
	const struct ask *ask = (const struct ask *)control;
	int ret;

	if (control->kind != CONTROL_ASK || control->bytes < offsetof(struct ask, flags))
		return -EPROTO;
	if (ask->version != PROTOCOL_VERSION)
		return answer(roster, client, VERDICT_VERSION, 0);
	if (control->bytes != sizeof(*ask) || (ask->flags & ~(ASK_ATTACH | ASK_EXCLUSIVE)))
		return -EPROTO;
	ret = answer(roster, client, judge(roster, ask), ask->rank);
	client->stage = STAGE_ASKED;
	client->rank = ask->rank;
	client->job = ask->job;
	return ret;
}

static enum verdict find_rank(struct roster *roster, int *rank)
{
	enum verdict verdict = VERDICT_FULL;

	if (*rank != SHMBELL_ANY_RANK)
		return vacancy(roster, *rank);
	for (*rank = 1; *rank < (int)roster->sizes.ranks; ++*rank) {
		enum verdict this = vacancy(roster, *rank);

		if (this == VERDICT_YES)
			return this;
		if (this == VERDICT_LATER)
			verdict = this;
	}
	return verdict;
}

static void reserve(struct roster *roster, struct client *client, struct record *claim, int rank)
{
	static const struct holder never_held;
	const struct record *old = roster->records[rank];

	claim->control.kind = CONTROL_RECORD;
	claim->rank = (uint32_t)rank;
	claim->holder = holder_next(old ? &old->holder : &never_held);
	claim->order = ++roster->hub->arrivals;
	roster->hub->holders[rank] = client;
	client->stage = STAGE_CLAIMED;
	client->rank = rank;
	client->claim = claim;
}

/* Takes *@control over if it grants the claim. */
static int take_claim(struct roster *roster, struct client *client, struct control **control)
{
	struct roster_hub *hub = roster->hub;
	int rank = client->rank;
	enum verdict verdict;

	if (leaving_check(*control))
		return -ECONNRESET;
	if ((*control)->kind != CONTROL_CLAIM || (*control)->bytes != sizeof(struct record))
		return -EPROTO;
	/* Another job may have got in since the ask. */
	verdict = other_job_holds(roster, client->job) ? VERDICT_KEY : find_rank(roster, &rank);
	if (hub->listener < 0)
		return -ECONNRESET;
	/* If the holder's machine has started anew, any data brings a reset, and so frees the rank. */
	if (verdict == VERDICT_HELD && !hub->holders[rank]->claim) {
		rankset_add(&hub->holders[rank]->news, rank);
		brief(roster, hub->holders[rank], false);
	}
	if (verdict == VERDICT_YES) {
		reserve(roster, client, (struct record *)*control, rank);
		*control = NULL;
	}
	return answer(roster, client, verdict, rank);
}

static void serve_client(struct roster *roster, struct client *client)
{
	int ret = 0;

	for (int i = 0; !ret && client->stage < STAGE_CLAIMED && i < READS_PER_TURN; i++) {
		bool stranger = client->stage == STAGE_STRANGER;
		struct control *control = NULL;

		ret = connection_read(&client->connection, ASK_MAX, &control);
		if (!ret)
			ret = stranger ? take_ask(roster, client, control) :
					 take_claim(roster, client, &control);
		free(control);
	}
	if (ret == -EPROTO)
		log_refusal(roster, client, "it does not speak the protocol");
	if (client->stage >= STAGE_CLAIMED)
		serve_member(roster, client);
	else if (ret && ret != -EAGAIN)
		drop(roster, client);
}

/* A joiner speaks at once, so whoever has been silent for longest is the likeliest stray. */
static struct client *evict(struct roster *roster)
{
	struct client *oldest = NULL;

	for_each_client(client, roster->hub)
		if (client->connection.fd >= 0 && client->stage == STAGE_STRANGER &&
		    (!oldest || client->arrival < oldest->arrival))
			oldest = client;
	if (oldest)
		drop(roster, oldest);
	return oldest;
}

static struct client *free_slot(struct roster *roster)
{
	for_each_client(client, roster->hub)
		if (client->connection.fd < 0)
			return client;
	return evict(roster);
}

static void add_client(struct roster *roster, int fd)
{
	struct client *client = free_slot(roster);

	if (!client || roster_watch(roster, EPOLL_CTL_ADD, fd, EPOLLIN, &client->connection)) {
		private_close(&fd);
		return;
	}
	client->connection.fd = fd;
	client->arrival = ++roster->hub->arrivals;
}

static void pause_listening(struct roster *roster, int error)
{
	struct roster_hub *hub = roster->hub;

	roster_watch(roster, EPOLL_CTL_MOD, hub->listener, 0, NULL);
	roster->alarm = clock_now() + PAUSE_NS;
	if (roster->ops->accept_failed)
		roster->ops->accept_failed(roster, error);
	else if (!hub->warned)
		log_at(SHMBELL_LOG_ERROR, "%s: cannot take a connection: %s", roster->address,
		       text_errno(-error).s);
	hub->warned = true;
}

void hub_resume(struct roster *roster)
{
	roster->alarm = NEVER;
	roster_watch(roster, EPOLL_CTL_MOD, roster->hub->listener, EPOLLIN, NULL);
}

static void accept_clients(struct roster *roster)
{
	struct roster_hub *hub = roster->hub;

	for (int i = 0; i < ACCEPTS_PER_TURN && hub->listener >= 0; i++) {
		int fd = private_intact(hub->listener) ? socket_accept(hub->listener) : -EBADF;
		bool lacking = fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS;

		if (fd >= 0) {
			hub->warned = false;
			add_client(roster, fd);
			continue;
		}
		/* At the limit an accept fails even if nobody waits, so only the first one counts. */
		if (fd == -EBADF || (lacking && !i && !evict(roster)))
			pause_listening(roster, fd);
		break;
	}
}

/* A slot may have changed hands since its event, which does no harm. */
void hub_serve(struct roster *roster, struct connection *connection)
{
	if (!connection)
		accept_clients(roster);
	else if (connection->fd >= 0)
		serve_client(roster, container_of(connection, struct client, connection));
}

/* A shutdown holds even if a child that is about to exec shares the socket. */
static void shut(int fd)
{
	if (fd >= 0 && private_intact(fd))
		shutdown(fd, SHUT_RDWR);
}

void roster_stop_listening(struct roster *roster)
{
	struct roster_hub *hub = roster->hub;

	if (!hub || hub->listener < 0)
		return;
	if (private_intact(roster->fd))
		roster_watch(roster, EPOLL_CTL_DEL, hub->listener, 0, NULL);
	shut(hub->listener);
	private_close(&hub->listener);
	roster->alarm = NEVER;
	/* One of them may be being served, so they are dropped only when their end is read. */
	for_each_client(client, hub)
		if (client->stage < STAGE_CLAIMED)
			shut(client->connection.fd);
}

void hub_close(struct roster *roster)
{
	roster_stop_listening(roster);
	for_each_client(client, roster->hub) {
		connection_close(&client->connection);
		free(client->claim);
	}
	free(roster->hub);
	roster->hub = NULL;
}
