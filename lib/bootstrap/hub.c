// SPDX-License-Identifier: MIT
/*
 * Rank 0's part of the roster: admitting ranks. Anybody may connect, so a client gets a slot, and
 * little memory, until its ask has been judged.
 */
#include "bootstrap/hub.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/job.h"
#include "base/log.h"

#define STRANGERS 128 /* slots beyond one for each rank */
#define ACCEPTS_PER_TURN 32
#define READS_PER_TURN 4
#define PAUSE_NS (100 * MILLISECOND) /* without a descriptor to spare */

#define for_each_client(client, hub)                                                              \
	for (struct client * (client) = (hub)->clients; (client) < (hub)->clients + (hub)->slots; \
	     (client)++)

static void vacate_slot(struct roster_hub *hub, struct client *client)
{
	*client = (struct client){ .connection.fd = -1 };
	list_init(&client->keyed);
	list_add_tail(&client->node, &hub->free);
}

static int make_hub(struct roster *roster, unsigned int listeners)
{
	unsigned int ranks = roster->sizes.ranks, slots = listeners + ranks + STRANGERS;
	struct roster_hub *hub = calloc(1, sizeof(*hub) + ranks * sizeof(struct seat));
	struct client *clients = malloc(slots * sizeof(*clients));

	if (!hub || !clients) {
		free(hub);
		free(clients);
		return fail(ENOMEM, "out of memory");
	}
	roster->hub = hub;
	hub->clients = clients;
	hub->slots = slots;
	hub->resume_at = NEVER;
	list_init(&hub->free);
	list_init(&hub->strangers);
	list_init(&hub->keyed);
	for_each_client(client, hub)
		vacate_slot(hub, client);
	for (int rank = 1; rank < (int)ranks; rank++)
		rankset_add(&hub->vacant, rank);
	return news_open(roster);
}

/* Give the first free slot the socket @fd, or close that and give NULL. */
static struct client *take_slot(struct roster *roster, int fd, enum stage stage)
{
	struct client *client = list_first(&roster->hub->free, struct client, node);

	if (!client || roster_watch(roster, EPOLL_CTL_ADD, fd, EPOLLIN, &client->connection)) {
		int error = errno;

		private_close(&fd);
		errno = error;
		return NULL;
	}
	list_del(&client->node);
	client->connection.fd = fd;
	client->stage = stage;
	return client;
}

int hub_open(struct roster *roster, const struct socket_address *where)
{
	int fds[HOST_ADDRESSES_MAX], count = socket_listen(where, fds);
	int ret = count < 0 ? count : make_hub(roster, (unsigned int)count);

	for (int i = 0; i < count; i++) {
		if (ret)
			private_close(&fds[i]);
		else if (take_slot(roster, fds[i], STAGE_LISTENER))
			roster->hub->listeners++;
		else
			ret = fail_errno("watch a socket");
	}
	return ret;
}

void hub_enter(struct roster *roster, struct record *own)
{
	roster_keep(roster, own);
	news_publish(roster, 0, NULL);
}

static void end_holder(struct roster *roster, const struct client *was)
{
	struct roster_hub *hub = roster->hub;
	struct record *record;

	if (was->claim)
		roster_keep(roster, was->claim);
	hub->seats[was->rank].holder = NULL;
	hub->leavers -= was->leaves;
	rankset_add(&hub->vacant, was->rank);
	record = roster->records[was->rank];
	record->holder.word = holder_word(word_generation(record->holder.word),
					  was->leaves ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_DIED);
	record->control.bytes = sizeof(*record);
	news_publish(roster, was->rank, was->receivers);
	free(was->receivers);
	free(was->senders);
	free(was->mail.iov_base);
}

static void drop(struct roster *roster, struct client *client)
{
	struct client was = *client;

	/* A child that is about to exec may have the socket open too. */
	roster_watch(roster, EPOLL_CTL_DEL, client->connection.fd, 0, NULL);
	connection_close(&client->connection);
	list_del(&client->node);
	list_del(&client->keyed);
	vacate_slot(roster->hub, client);
	if (was.stage >= STAGE_CLAIMED)
		end_holder(roster, &was);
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
		const struct client *holder = roster->hub->seats[rank].holder;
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
	record->order = ++roster->hub->admissions;
	roster_keep(roster, record);
	free(client->claim);
	client->claim = NULL;
	client->stage = STAGE_ENTERING;
	news_publish(roster, client->rank, NULL);
	return true;
}

/* False without memory, which makes the leave a death. */
static bool take_leaving(struct roster *roster, struct client *client,
			 const struct leaving *leaving)
{
	uint32_t ranks = roster->sizes.ranks;

	/* Neither the set's summary nor its members are taken on trust. */
	for (unsigned int index = 0; 64 * index < ranks; index++) {
		uint64_t word = leaving->receivers.word[index];

		if (ranks - 64 * index < 64)
			word &= (1ULL << ranks % 64) - 1;
		if (!word)
			continue;
		client->receivers = client->receivers ?: calloc(1, sizeof(*client->receivers));
		if (!client->receivers)
			return false;
		rankset_set_word(client->receivers, index, word);
	}
	client->leaves = true;
	roster->hub->leavers++;
	return true;
}

/* Whether a rank's holder may say *@control. */
static bool take_control(struct roster *roster, struct client *client, struct control **control)
{
	const struct leaving *leaving = leaving_check(*control);

	if (leaving && !client->leaves)
		return take_leaving(roster, client, leaving);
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
	if (ret && ret != -EAGAIN)
		drop(roster, client);
	else if (client->connection.watches_room)
		news_brief(roster, client);
}

/* The holder's end may be waiting in its socket. */
static enum verdict vacancy(struct roster *roster, int rank)
{
	struct client **holder = &roster->hub->seats[rank].holder;

	if (*holder)
		serve_member(roster, *holder);
	if (!*holder)
		return VERDICT_YES;
	return (*holder)->leaves ? VERDICT_LATER : VERDICT_HELD;
}

/* All holders that have a key have the same, so any that is still there will do. */
static bool other_job_holds(struct roster *roster, uint64_t job)
{
	const struct client *holder;

	while ((holder = list_first(&roster->hub->keyed, struct client, keyed)) &&
	       jobs_conflict(holder->job, job))
		if (vacancy(roster, holder->rank) != VERDICT_YES)
			return true;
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
	list_del(&client->node);
	client->stage = STAGE_ASKED;
	client->rank = ask->rank;
	client->job = ask->job;
	return ret;
}

static enum verdict find_rank(struct roster *roster, int *rank)
{
	if (*rank != SHMBELL_ANY_RANK)
		return vacancy(roster, *rank);
	*rank = rankset_next(&roster->hub->vacant, 0);
	if (*rank >= 0)
		return VERDICT_YES;
	return roster->hub->leavers ? VERDICT_LATER : VERDICT_FULL;
}

static void reserve(struct roster *roster, struct client *client, struct record *claim, int rank)
{
	static const struct holder never_held;
	const struct record *old = roster->records[rank];
	struct roster_hub *hub = roster->hub;

	claim->control.kind = CONTROL_RECORD;
	claim->rank = (uint32_t)rank;
	claim->holder = holder_next(old ? &old->holder : &never_held);
	claim->order = ++hub->admissions;
	hub->seats[rank].holder = client;
	rankset_remove(&hub->vacant, rank);
	if (client->job)
		list_add_tail(&client->keyed, &hub->keyed);
	client->stage = STAGE_CLAIMED;
	client->rank = rank;
	client->claim = claim;
}

/* If the holder's machine has started anew, any data brings a reset, and so frees the rank. */
static void probe(struct roster *roster, struct client *holder)
{
	if (!holder->connection.out)
		connection_post(roster, &holder->connection, &roster->records[0]->control);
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
	if (!hub->listeners)
		return -ECONNRESET;
	if (verdict == VERDICT_HELD)
		probe(roster, hub->seats[rank].holder);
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
static bool evict(struct roster *roster)
{
	struct client *oldest = list_first(&roster->hub->strangers, struct client, node);

	if (oldest)
		drop(roster, oldest);
	return oldest;
}

static void add_client(struct roster *roster, int fd)
{
	struct client *client;

	if (list_empty(&roster->hub->free))
		evict(roster);
	client = take_slot(roster, fd, STAGE_STRANGER);
	if (client)
		list_add_tail(&client->node, &roster->hub->strangers);
}

static void watch_listeners(struct roster *roster, int operation, uint32_t events)
{
	for (unsigned int i = 0; i < roster->hub->listeners; i++) {
		struct connection *listener = &roster->hub->clients[i].connection;

		roster_watch(roster, operation, listener->fd, events, listener);
	}
}

static void pause_listening(struct roster *roster, int error)
{
	struct roster_hub *hub = roster->hub;

	watch_listeners(roster, EPOLL_CTL_MOD, 0);
	hub->resume_at = clock_now() + PAUSE_NS;
	if (roster->ops->accept_failed)
		roster->ops->accept_failed(roster, error);
	else if (!hub->warned)
		log_at(SHMBELL_LOG_ERROR, "%s: cannot take a connection: %s", roster->address,
		       text_errno(-error).s);
	hub->warned = true;
}

static void accept_clients(struct roster *roster, const struct connection *listener)
{
	for (int i = 0; i < ACCEPTS_PER_TURN && listener->fd >= 0; i++) {
		int fd = private_intact(listener->fd) ? socket_accept(listener->fd) : -EBADF;
		bool lacking = fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS;

		if (fd >= 0) {
			roster->hub->warned = false;
			add_client(roster, fd);
			continue;
		}
		/* At the limit an accept fails even if nobody waits, so only the first one counts. */
		if (fd == -EBADF || (lacking && !i && !evict(roster)))
			pause_listening(roster, fd);
		break;
	}
}

void hub_serve(struct roster *roster, const struct epoll_event *events, int count)
{
	struct roster_hub *hub = roster->hub;

	if (hub->resume_at != NEVER && hub->resume_at <= clock_now()) {
		hub->resume_at = NEVER;
		watch_listeners(roster, EPOLL_CTL_MOD, EPOLLIN);
	}
	/* A slot may have changed hands since its event, which does no harm. */
	for (int i = 0; i < count; i++) {
		struct client *client = container_of(events[i].data.ptr, struct client, connection);

		if (client->stage == STAGE_LISTENER)
			accept_clients(roster, &client->connection);
		else if (client->stage != STAGE_FREE)
			serve_client(roster, client);
	}
	news_spread(roster);
	roster->alarm = list_empty(&hub->behind) ? hub->resume_at : clock_now();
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

	if (!hub || !hub->listeners)
		return;
	if (private_intact(roster->fd))
		watch_listeners(roster, EPOLL_CTL_DEL, 0);
	hub->listeners = 0;
	hub->resume_at = NEVER;
	/* A client may be being served, so it is dropped only when its end is read. */
	for_each_client(client, hub) {
		if (client->stage < STAGE_CLAIMED)
			shut(client->connection.fd);
		if (client->stage == STAGE_LISTENER)
			connection_close(&client->connection);
	}
}

void hub_close(struct roster *roster)
{
	struct roster_hub *hub = roster->hub;

	roster_stop_listening(roster);
	for_each_client(client, hub) {
		connection_close(&client->connection);
		free(client->claim);
		free(client->receivers);
		free(client->senders);
		free(client->mail.iov_base);
	}
	free(hub->clients);
	free(hub->batch);
	free(hub);
	roster->hub = NULL;
}
