// SPDX-License-Identifier: MIT
#include "backend/smem/hub.h"

#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/job.h"
#include "base/log.h"
#include "base/rankset.h"
#include "base/thread.h"

#define GUESTS 64
/* Most rounds are over sooner, and then nobody is told who was late. */
#define TELL_AFTER (5 * MILLISECOND)

struct seat {
	struct smem_wire wire;
	struct smem_note note; /* the hello while gathering, then the vote */
	bool arrived; /* that note is here */
	bool left;
	int told; /* the rank that it knows to be awaited, or -1 */
};

struct smem_hub {
	int ranks, listener;
	bool gathered;
	int64_t tell_at;
	uint64_t accepted;
	struct smem_wire guests[GUESTS]; /* connections without a hello; the oldest makes way */
	struct seat seats[];
};

/* Rank 0 is told last, since its process may exit as soon as it knows, and the hub with it. */
#define for_each_seat(each, hub)                                 \
	for (struct seat * (each) = &(hub)->seats[(hub)->ranks]; \
	     (each) != (hub)->seats && (each)--;)

static int first_missing(const struct smem_hub *hub)
{
	for (int rank = 0; rank < hub->ranks; rank++)
		if (!hub->seats[rank].arrived)
			return rank;
	return -1;
}

static int others_connected(const struct smem_hub *hub)
{
	int count = 0;

	for (int rank = 1; rank < hub->ranks; rank++)
		count += hub->seats[rank].wire.fd >= 0;
	return count;
}

static void tell_soon(struct smem_hub *hub)
{
	if (hub->tell_at == NEVER)
		hub->tell_at = clock_now() + TELL_AFTER;
}

static void tell(struct smem_hub *hub)
{
	int missing = first_missing(hub);
	const struct smem_note note = { .type = SMEM_WAITING, .rank = (uint16_t)missing };

	hub->tell_at = NEVER;
	for_each_seat(seat, hub) {
		if (seat->arrived && seat->told != missing) {
			seat->told = missing;
			smem_note_send(&seat->wire, &note, 1);
		}
	}
}

/* The shutdown frees the port for the store, even if a child that is about to exec shares it. */
static void stop_listening(struct smem_hub *hub)
{
	if (hub->listener >= 0 && private_intact(hub->listener))
		shutdown(hub->listener, SHUT_RDWR);
	private_close(&hub->listener);
	for (int i = 0; i < GUESTS; i++)
		private_close(&hub->guests[i].fd);
}

static void introduce(struct smem_hub *hub)
{
	struct smem_note members[MAX_RANKS];

	stop_listening(hub);
	hub->gathered = true;
	for (int rank = 0; rank < hub->ranks; rank++) {
		members[rank] = hub->seats[rank].note;
		members[rank].type = SMEM_MEMBER;
	}
	for_each_seat(seat, hub)
		smem_note_send(&seat->wire, members, (size_t)hub->ranks);
}

static void give_verdicts(struct smem_hub *hub)
{
	const struct smem_note *first = &hub->seats[0].note, *odd = first;

	for (int rank = 1; rank < hub->ranks && odd == first; rank++)
		if (!smem_votes_agree(first, &hub->seats[rank].note))
			odd = &hub->seats[rank].note;
	for_each_seat(seat, hub) {
		struct smem_note verdict = smem_votes_agree(first, &seat->note) ? *odd : *first;

		verdict.type = SMEM_VERDICT;
		smem_note_send(&seat->wire, &verdict, 1);
	}
}

static void arrive(struct smem_hub *hub, struct seat *seat, const struct smem_note *note)
{
	seat->note = *note;
	seat->arrived = true;
	seat->told = -1;
	if (first_missing(hub) >= 0) {
		tell_soon(hub);
		return;
	}
	if (hub->gathered)
		give_verdicts(hub);
	else
		introduce(hub);
	for_each_seat(each, hub)
		each->arrived = false;
	hub->tell_at = NEVER;
}

static void refuse(const struct smem_wire *wire, struct smem_note note, int error)
{
	note.type = SMEM_REFUSAL;
	note.kind = (uint32_t)error;
	smem_note_send(wire, &note, 1);
}

static bool of_another_job(const struct smem_hub *hub, const struct smem_note *hello)
{
	for (const struct seat *seat = hub->seats; seat < hub->seats + hub->ranks; seat++)
		if (seat->arrived &&
		    jobs_conflict(smem_hello_job(&seat->note), smem_hello_job(hello)))
			return true;
	return false;
}

static void admit(struct smem_hub *hub, struct smem_wire *guest, const struct smem_note *hello)
{
	const struct smem_note *first = &hub->seats[0].note;
	struct seat *seat;

	if (hello->version != first->version) {
		log_at(SHMBELL_LOG_WARNING, "smem: refused rank %d, which has another version",
		       hello->rank);
		refuse(guest, *first, EPROTO);
		return;
	}
	if (of_another_job(hub, hello)) {
		log_at(SHMBELL_LOG_WARNING, "smem: refused rank %d of another job", hello->rank);
		refuse(guest, *first, EACCES);
		return;
	}
	if (hello->ranks != first->ranks || hello->rank >= hub->ranks ||
	    hello->bytes != first->bytes || hello->common != first->common) {
		log_at(SHMBELL_LOG_WARNING, "smem: refused rank %d, whose sizes differ",
		       hello->rank);
		refuse(guest, *first, EINVAL);
		return;
	}
	seat = &hub->seats[hello->rank];
	if (seat->arrived) {
		log_at(SHMBELL_LOG_WARNING, "smem: refused rank %d, which is held", hello->rank);
		refuse(guest, seat->note, EBUSY);
		return;
	}
	seat->wire = *guest;
	guest->fd = -1;
	arrive(hub, seat, hello);
}

/* A guest that has hung up gave up before we heard it, and must not complete the group. */
static void hear_guest(struct smem_hub *hub, struct smem_wire *guest, short events)
{
	struct smem_note hello;
	int ret = smem_note_read(guest, MAX_RANKS, &hello);

	if (ret == -EAGAIN)
		return;
	if (!ret && hello.type == SMEM_HELLO && !(events & POLLRDHUP))
		admit(hub, guest, &hello);
	private_close(&guest->fd);
}

static void accept_guest(struct smem_hub *hub)
{
	int fd = -1;

	errno = EBADF;
	if (private_intact(hub->listener))
		fd = private_fd(accept4(hub->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
	if (fd >= 0) {
		struct smem_wire *guest = &hub->guests[hub->accepted++ % GUESTS];

		private_close(&guest->fd);
		*guest = (struct smem_wire){ .fd = fd };
	} else if (errno == EBADF || errno == EMFILE || errno == ENFILE || errno == ENOMEM ||
		   errno == ENOBUFS) {
		refuse(&hub->seats[0].wire, hub->seats[0].note, errno);
		stop_listening(hub);
	}
}

static void pass_on(struct smem_hub *hub, int rank, enum smem_fault fault, uint32_t code)
{
	const struct smem_note note = { .type = SMEM_FAULT,
					.rank = (uint16_t)rank,
					.ranks = (uint16_t)others_connected(hub),
					.kind = fault,
					.detail = code };

	for_each_seat(seat, hub)
		if (!seat->left || seat == hub->seats)
			smem_note_send(&seat->wire, &note, 1);
}

/* Whether @note may come now. */
static bool take(struct smem_hub *hub, struct seat *seat, const struct smem_note *note)
{
	if (!hub->gathered || note->rank != seat - hub->seats)
		return false;
	if (note->type == SMEM_VOTE && !seat->arrived) {
		arrive(hub, seat, note);
		return true;
	}
	if (note->type != SMEM_FAULT || (note->kind != SMEM_LEFT && note->kind != SMEM_FAILED))
		return false;
	seat->left |= note->kind == SMEM_LEFT;
	pass_on(hub, note->rank, note->kind, note->detail);
	return true;
}

/* False if the rank is gone. */
static bool hear_seat(struct smem_hub *hub, int rank)
{
	struct seat *seat = &hub->seats[rank];
	struct smem_note note;
	int ret = smem_note_read(&seat->wire, hub->ranks, &note);

	if (ret == -EAGAIN || (!ret && take(hub, seat, &note)))
		return true;
	if (!rank)
		return false;
	private_close(&seat->wire.fd);
	if (!hub->gathered) {
		/* It gave up waiting, and may try again. */
		seat->arrived = false;
		tell_soon(hub);
	} else if (!seat->left) {
		pass_on(hub, rank, ret == -ECONNRESET ? SMEM_DIED : SMEM_NONSENSE, 0);
	}
	return false;
}

static void watch(struct pollfd *entries, int *count, int fd)
{
	entries[(*count)++] = (struct pollfd){ .fd = fd, .events = POLLIN | POLLRDHUP };
}

/* False once rank 0 is gone. Seats come first, so that one which was given up is free in time. */
static bool serve(struct smem_hub *hub)
{
	int guests = hub->gathered ? 0 : (int)min_u64(hub->accepted, GUESTS), count = 0;
	struct pollfd entries[MAX_RANKS + GUESTS + 1];

	for (int rank = 0; rank < hub->ranks; rank++)
		watch(entries, &count, hub->seats[rank].wire.fd);
	for (int i = 0; i < guests; i++)
		watch(entries, &count, hub->guests[i].fd);
	watch(entries, &count, hub->listener);
	if (poll(entries, (nfds_t)count, hub->tell_at == NEVER ? -1 : TELL_AFTER / MILLISECOND) <
	    0) {
		if (errno == EINTR)
			return true;
		/* poll() refuses more entries than the limit on descriptors. */
		refuse(&hub->seats[0].wire, hub->seats[0].note, errno == EINVAL ? EMFILE : errno);
		return false;
	}

	for (int rank = 0; rank < hub->ranks; rank++)
		if (entries[rank].revents && !hear_seat(hub, rank) && !rank)
			return false;
	for (int i = 0; i < guests; i++)
		if (entries[hub->ranks + i].revents && hub->guests[i].fd >= 0)
			hear_guest(hub, &hub->guests[i], entries[hub->ranks + i].revents);
	if (entries[count - 1].revents && hub->listener >= 0)
		accept_guest(hub);
	if (hub->tell_at != NEVER && clock_now() >= hub->tell_at)
		tell(hub);
	return true;
}

static void destroy(struct smem_hub *hub)
{
	stop_listening(hub);
	for_each_seat(seat, hub)
		private_close(&seat->wire.fd);
	free(hub);
}

static void *run(void *argument)
{
	struct smem_hub *hub = argument;

	arrive(hub, &hub->seats[0], &hub->seats[0].note);
	while (serve(hub) && (!hub->seats[0].left || others_connected(hub)))
		;
	destroy(hub);
	return NULL;
}

/* Both ends block. The hub can afford that for rank 0, which always reads. */
static int connect_rank_zero(struct smem_hub *hub, int *fd)
{
	int ends[2] = { -1, -1 };

	private_begin();
	private_begin();
	socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
	hub->seats[0].wire.fd = private_end(ends[0]);
	*fd = private_end(ends[1]);
	return *fd < 0 || hub->seats[0].wire.fd < 0 ? fail_errno("make a pair of sockets") : 0;
}

int smem_hub_start(union smem_endpoint *where, const struct smem_note *hello, int *fd)
{
	struct smem_hub *hub = calloc(1, sizeof(*hub) + hello->ranks * sizeof(*hub->seats));
	pthread_t thread;
	int ret;

	if (!hub)
		return fail(ENOMEM, "no memory for the hub");
	hub->ranks = hello->ranks;
	hub->tell_at = NEVER;
	hub->seats[0].note = *hello;
	for_each_seat(seat, hub)
		seat->wire.fd = -1;
	for (int i = 0; i < GUESTS; i++)
		hub->guests[i].fd = -1;

	hub->listener = smem_socket_bind(where);
	ret = hub->listener < 0 ? hub->listener : 0;
	if (!ret && listen(hub->listener, MAX_RANKS))
		ret = fail_errno("listen");
	ret = ret ?: connect_rank_zero(hub, fd);
	ret = ret ?: thread_start(&thread, "shmbell-hub", run, hub);
	if (ret)
		destroy(hub);
	else
		pthread_detach(thread);
	return ret;
}
