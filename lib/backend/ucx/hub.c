// SPDX-License-Identifier: MIT
/*
 * Rank 0's part: admitting ranks, and telling each of them who holds the others. Anybody may
 * connect, so a guest gets a slot, and little memory, until its ask has been judged.
 */
#include "backend/ucx/ucx.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/job.h"
#include "base/log.h"

#define STRANGERS 128 /* slots beyond one for each rank */
#define ACCEPTS_PER_TURN 16
#define MEMOS_PER_TURN 4
#define PAUSE_NS (100 * MILLISECOND) /* without a descriptor to spare */

enum stage {
	STAGE_STRANGER,
	STAGE_ASKED,
	STAGE_MEMBER,
};

struct guest {
	struct line line;
	enum stage stage;
	int rank; /* what it asked for, and then what it holds */
	uint64_t arrival, job;
	struct rankset news; /* ranks whose latest record it lacks */
	struct rankset senders; /* those of them that had sent it something, and have left */
	struct rankset receivers; /* what it has said in leaving */
	bool owed_ready, leaves, waits_for_room;
};

struct hub {
	int listener;
	bool paused, warned;
	uint64_t arrivals;
	struct record *records[MAX_RANKS];
	struct guest *holders[MAX_RANKS];
	unsigned int slots;
	struct guest guests[];
};

int hub_open(struct ucx *ucx, const struct place *place)
{
	unsigned int slots = ucx->sizes.ranks + STRANGERS;
	struct hub *hub = calloc(1, sizeof(*hub) + slots * sizeof(struct guest));

	if (!hub)
		return fail(ENOMEM, "out of memory");
	hub->listener = place_listen(place);
	if (hub->listener < 0) {
		int ret = hub->listener;

		free(hub);
		return ret;
	}
	ucx->hub = hub;
	hub->slots = slots;
	for (unsigned int i = 0; i < slots; i++)
		hub->guests[i].line.fd = -1;
	if (watch_set(ucx, EPOLL_CTL_ADD, hub->listener, EPOLLIN, SOURCE_LISTENER, 0))
		return fail_errno("watch a socket");
	return 0;
}

static struct record *record_of(const struct ucx *ucx, int rank)
{
	return rank ? ucx->hub->records[rank] : ucx->record;
}

static int send_news(struct ucx *ucx, struct guest *guest)
{
	static const struct memo ready = { MEMO_READY, sizeof(ready) };
	int ret = line_flush(&guest->line), rank;

	while (!ret && (rank = rankset_next(&guest->news, 0)) >= 0) {
		struct record *record = record_of(ucx, rank);

		record->receiver = rankset_has(&guest->senders, rank);
		rankset_remove(&guest->senders, rank);
		rankset_remove(&guest->news, rank);
		ret = line_send(&guest->line, &record->memo);
	}
	if (!ret && guest->owed_ready) {
		guest->owed_ready = false;
		ret = line_send(&guest->line, &ready);
	}
	return ret;
}

/* A member that does not read costs one memo. One whose connection has failed is found by reading. */
static void brief(struct ucx *ucx, struct guest *guest)
{
	int ret = send_news(ucx, guest);
	bool waits = ret == -EAGAIN;

	if (ret == -ENOMEM)
		shutdown(guest->line.fd, SHUT_RDWR);
	if (waits != guest->waits_for_room)
		watch_set(ucx, EPOLL_CTL_MOD, guest->line.fd, EPOLLIN | (waits ? EPOLLOUT : 0),
			  SOURCE_GUEST, (unsigned int)(guest - ucx->hub->guests));
	guest->waits_for_room = waits;
}

static void publish(struct ucx *ucx, int rank, const struct rankset *receivers)
{
	for (int other = 1; other < ucx->group.ranks; other++) {
		struct guest *guest = ucx->hub->holders[other];

		if (!guest)
			continue;
		if (rankset_has(receivers, other))
			rankset_add(&guest->senders, rank);
		rankset_add(&guest->news, rank);
		brief(ucx, guest);
	}
	ucx->hub->records[rank]->receiver = rankset_has(receivers, 0);
	link_notice(ucx, ucx->hub->records[rank]);
}

static void unwatch(struct ucx *ucx, int fd)
{
	/* A child that is about to exec may have the socket open too. */
	watch_set(ucx, EPOLL_CTL_DEL, fd, 0, SOURCE_GUEST, 0);
}

static void drop(struct ucx *ucx, struct guest *guest)
{
	struct guest was = *guest;
	struct record *record;

	unwatch(ucx, guest->line.fd);
	line_close(&guest->line);
	*guest = (struct guest){ .line.fd = -1 };
	if (was.stage != STAGE_MEMBER)
		return;
	ucx->hub->holders[was.rank] = NULL;
	record = ucx->hub->records[was.rank];
	record->holder.word = holder_word(word_generation(record->holder.word),
					  was.leaves ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_DIED);
	record->address_bytes = 0;
	record->memo.bytes = sizeof(*record);
	publish(ucx, was.rank, &was.receivers);
}

static void log_refusal(const struct ucx *ucx, const struct guest *guest, const char *why)
{
	log_at(SHMBELL_LOG_WARNING, "%s: refused a connection from %s: %s", ucx->group.address,
	       socket_peer(guest->line.fd).host, why);
}

/* Gives 0 if the guest may go on. */
static int answer(struct ucx *ucx, struct guest *guest, enum verdict verdict, int rank)
{
	static const char *const reasons[] = {
		[VERDICT_VERSION] = "it has another version of the library",
		[VERDICT_KEY] = "it is of another job",
		[VERDICT_EXISTS] = "it wants a new group",
		[VERDICT_SIZES] = "it has other sizes",
		[VERDICT_NO_SUCH_RANK] = "it wants a rank that there is not",
		[VERDICT_HELD] = "it wants a rank that is held",
		[VERDICT_FULL] = "no rank is free",
	};
	struct answer answer = { { MEMO_ANSWER, sizeof(answer) }, verdict, .rank = rank };
	bool refused = verdict != VERDICT_YES && verdict != VERDICT_LATER;

	if (verdict != VERDICT_VERSION && verdict != VERDICT_KEY)
		answer.sizes = ucx->sizes;
	if (verdict == VERDICT_HELD) {
		answer.pid = record_of(ucx, rank)->pid;
		answer.pid_space = record_of(ucx, rank)->pid_space;
	}
	if (refused)
		log_refusal(ucx, guest, reasons[verdict]);
	/* Only a guest that reads none of its answers has no room for one. */
	return line_send(&guest->line, &answer.memo) || refused ? -EACCES : 0;
}

void hub_tell_unreached(struct ucx *ucx, int from, int to)
{
	const struct unreached memo = { { MEMO_UNREACHED, sizeof(memo) }, (uint32_t)from };
	struct guest *guest = ucx->hub->holders[to];

	if (!guest || guest->line.out)
		return;
	line_send(&guest->line, &memo.memo);
	brief(ucx, guest);
}

/* Whether a member may say @memo. */
static bool take_memo(struct ucx *ucx, struct guest *guest, const struct memo *memo)
{
	const struct leaving *leaving = leaving_check(memo);
	int rank = unreached_check(memo, &ucx->sizes);

	if (rank >= 0) {
		hub_tell_unreached(ucx, guest->rank, rank);
		return true;
	}
	if (!leaving || guest->leaves)
		return false;
	guest->leaves = true;
	guest->receivers = leaving->receivers;
	return true;
}

static void serve_member(struct ucx *ucx, struct guest *guest)
{
	int ret = 0;

	for (int i = 0; !ret && i < MEMOS_PER_TURN; i++) {
		struct memo *memo = NULL;

		ret = line_read(&guest->line, ASK_MAX, &memo);
		if (!ret && !take_memo(ucx, guest, memo))
			ret = -EPROTO;
		free(memo);
	}
	if (!ret || ret == -EAGAIN)
		brief(ucx, guest);
	else
		drop(ucx, guest);
}

/* The holder's end may be waiting in its socket. */
static enum verdict vacancy(struct ucx *ucx, int rank)
{
	struct guest **holder = &ucx->hub->holders[rank];

	if (*holder)
		serve_member(ucx, *holder);
	return !*holder ? VERDICT_YES : (*holder)->leaves ? VERDICT_LATER : VERDICT_HELD;
}

static bool other_job_holds(struct ucx *ucx, uint64_t job)
{
	for (int rank = 1; rank < ucx->group.ranks; rank++) {
		const struct guest *holder = ucx->hub->holders[rank];

		if (holder && jobs_conflict(holder->job, job) && vacancy(ucx, rank) != VERDICT_YES)
			return true;
	}
	return jobs_conflict(ucx->job, job);
}

static enum verdict judge(struct ucx *ucx, const struct ask *ask)
{
	if (other_job_holds(ucx, ask->job))
		return VERDICT_KEY;
	if (ask->flags & ASK_EXCLUSIVE)
		return VERDICT_EXISTS;
	if (!(ask->flags & ASK_ATTACH) && memcmp(&ask->sizes, &ucx->sizes, sizeof(ucx->sizes)) != 0)
		return VERDICT_SIZES;
	if (ask->rank < SHMBELL_ANY_RANK || ask->rank >= ucx->group.ranks)
		return VERDICT_NO_SUCH_RANK;
	return ask->rank ? VERDICT_YES : VERDICT_HELD;
}

static int take_ask(struct ucx *ucx, struct guest *guest, const struct memo *memo)
{
	const struct ask *ask = (const struct ask *)memo;
	int ret;

	if (memo->kind != MEMO_ASK || memo->bytes < offsetof(struct ask, flags))
		return -EPROTO;
	if (ask->version != MEMO_VERSION)
		return answer(ucx, guest, VERDICT_VERSION, 0);
	if (memo->bytes != sizeof(*ask) || (ask->flags & ~(ASK_ATTACH | ASK_EXCLUSIVE)))
		return -EPROTO;
	ret = answer(ucx, guest, judge(ucx, ask), ask->rank);
	guest->stage = STAGE_ASKED;
	guest->rank = ask->rank;
	guest->job = ask->job;
	return ret;
}

static enum verdict find_rank(struct ucx *ucx, int *rank)
{
	enum verdict verdict = VERDICT_FULL;

	if (*rank != SHMBELL_ANY_RANK)
		return vacancy(ucx, *rank);
	for (*rank = 1; *rank < ucx->group.ranks; ++*rank) {
		enum verdict this = vacancy(ucx, *rank);

		if (this == VERDICT_YES)
			return this;
		if (this == VERDICT_LATER)
			verdict = this;
	}
	return verdict;
}

/* Takes *@memo over if it admits the guest. */
static int take_record(struct ucx *ucx, struct guest *guest, struct memo **memo)
{
	static const struct holder never_held;
	struct record *record = record_check(*memo, true);
	struct hub *hub = ucx->hub;
	int rank = guest->rank, ret;
	enum verdict verdict;

	if (!record)
		return -EPROTO;
	/* Another job may have got in since the ask. */
	verdict = other_job_holds(ucx, guest->job) ? VERDICT_KEY : find_rank(ucx, &rank);
	/* If the holder's machine has started anew, any memo brings a reset, and so frees the rank. */
	if (verdict == VERDICT_HELD) {
		rankset_add(&hub->holders[rank]->news, rank);
		brief(ucx, hub->holders[rank]);
	}
	ret = answer(ucx, guest, verdict, rank);
	if (ret || verdict != VERDICT_YES)
		return ret;

	*memo = NULL;
	record->rank = (uint32_t)rank;
	record->holder =
		holder_next(hub->records[rank] ? &hub->records[rank]->holder : &never_held);
	record->order = ++hub->arrivals;
	free(hub->records[rank]);
	hub->records[rank] = record;
	hub->holders[rank] = guest;
	guest->stage = STAGE_MEMBER;
	guest->rank = rank;
	guest->owed_ready = true;
	for (int other = 0; other < ucx->group.ranks; other++)
		if (record_of(ucx, other))
			rankset_add(&guest->news, other);
	publish(ucx, rank, &guest->receivers);
	return 0;
}

void hub_serve(struct ucx *ucx, unsigned int slot)
{
	struct guest *guest = &ucx->hub->guests[slot];
	int ret = 0;

	if (guest->line.fd < 0)
		return;
	for (int i = 0; !ret && guest->stage != STAGE_MEMBER && i < MEMOS_PER_TURN; i++) {
		bool stranger = guest->stage == STAGE_STRANGER;
		struct memo *memo = NULL;

		ret = line_read(&guest->line, stranger ? ASK_MAX : MEMO_MAX, &memo);
		if (!ret)
			ret = stranger ? take_ask(ucx, guest, memo) :
					 take_record(ucx, guest, &memo);
		free(memo);
	}
	if (ret == -EPROTO)
		log_refusal(ucx, guest, "it does not speak the protocol");
	if (guest->stage == STAGE_MEMBER)
		serve_member(ucx, guest);
	else if (ret && ret != -EAGAIN)
		drop(ucx, guest);
}

/* A joiner speaks at once, so whoever has been silent for longest is the likeliest stray. */
static struct guest *evict(struct ucx *ucx)
{
	struct guest *oldest = NULL;

	for (unsigned int i = 0; i < ucx->hub->slots; i++) {
		struct guest *guest = &ucx->hub->guests[i];

		if (guest->line.fd >= 0 && guest->stage == STAGE_STRANGER &&
		    (!oldest || guest->arrival < oldest->arrival))
			oldest = guest;
	}
	if (oldest)
		drop(ucx, oldest);
	return oldest;
}

static void seat(struct ucx *ucx, int fd)
{
	struct hub *hub = ucx->hub;
	struct guest *guest = hub->guests;

	while (guest < hub->guests + hub->slots && guest->line.fd >= 0)
		guest++;
	if (guest == hub->guests + hub->slots)
		guest = evict(ucx);
	if (!guest || watch_set(ucx, EPOLL_CTL_ADD, fd, EPOLLIN, SOURCE_GUEST,
				(unsigned int)(guest - hub->guests))) {
		private_close(&fd);
		return;
	}
	guest->line.fd = fd;
	guest->arrival = ++hub->arrivals;
}

static void pause_listening(struct ucx *ucx, int error)
{
	if (!ucx->hub->warned)
		log_at(SHMBELL_LOG_ERROR, "%s: cannot take a connection: %s", ucx->group.address,
		       text_errno(-error).s);
	ucx->hub->warned = ucx->hub->paused = true;
	watch_set(ucx, EPOLL_CTL_MOD, ucx->hub->listener, 0, SOURCE_LISTENER, 0);
	watch_alarm(ucx, clock_now() + PAUSE_NS);
}

void hub_resume(struct ucx *ucx)
{
	if (!ucx->hub || !ucx->hub->paused)
		return;
	ucx->hub->paused = false;
	watch_set(ucx, EPOLL_CTL_MOD, ucx->hub->listener, EPOLLIN, SOURCE_LISTENER, 0);
}

void hub_accept(struct ucx *ucx)
{
	for (int i = 0; i < ACCEPTS_PER_TURN && ucx->hub->listener >= 0; i++) {
		int fd = place_accept(ucx->hub->listener);

		if (fd >= 0) {
			ucx->hub->warned = false;
			seat(ucx, fd);
			continue;
		}
		if ((fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS) &&
		    !evict(ucx))
			pause_listening(ucx, fd);
		break;
	}
}

void hub_announce_leave(struct ucx *ucx, const struct leaving *leaving)
{
	struct hub *hub = ucx->hub;

	unwatch(ucx, hub->listener);
	private_close(&hub->listener);
	for (unsigned int i = 0; i < hub->slots; i++) {
		struct guest *guest = &hub->guests[i];

		if (guest->line.fd >= 0 && guest->stage != STAGE_MEMBER)
			drop(ucx, guest);
		else if (guest->line.fd >= 0 && !guest->line.out)
			line_send(&guest->line, &leaving->memo);
	}
}

void hub_close(struct ucx *ucx)
{
	struct hub *hub = ucx->hub;

	if (!hub)
		return;
	private_close(&hub->listener);
	for (unsigned int i = 0; i < hub->slots; i++)
		line_close(&hub->guests[i].line);
	for (int rank = 0; rank < MAX_RANKS; rank++)
		free(hub->records[rank]);
	free(hub);
}
