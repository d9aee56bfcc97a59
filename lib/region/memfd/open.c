// SPDX-License-Identifier: MIT
/* Getting the memfd: wait for our turn, then ask a member for it, or create it if there is none. */
#include "region/memfd/memfd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/huge.h"
#include "region/map.h"
#include "region/memory.h"

#define PATIENCE (10 * MILLISECOND) /* before more members are asked, in case one is stopped */
#define BRIEF_PATIENCE SECOND /* for any member's answer, if the joiner can do without */
#define LINE_PATIENCE \
	(250 * MILLISECOND) /* before trying the turn, in case the one ahead is stopped */

/* A search for a member that answers. */
struct search {
	const struct ids *ids;
	const char *prefix;
	struct pollfd asked[MAX_RANKS];
	int count, waiting;
	int next_rank;
	int unused;
	int silent_rank; /* a member that exists and has not answered, or -1 */
	int silent_pid;
};

/* Wait a moment for something that cannot be polled. False once the deadline has passed. */
bool memfd_pause(int64_t deadline)
{
	struct timespec moment = clock_timespec(200 * MICROSECOND);

	if (clock_now() >= deadline)
		return false;
	nanosleep(&moment, NULL);
	return true;
}

static int poll_until(struct pollfd *fds, int count, int64_t deadline)
{
	int ready;

	do {
		int64_t left = deadline - clock_now();
		struct timespec timeout = clock_timespec(left > 0 ? left : 0);

		ready = ppoll(fds, (nfds_t)count, &timeout, NULL);
	} while (ready < 0 && errno == EINTR);
	return ready;
}

/* Wait until the socket at @place closes. Its owner's pid, or -1 if it is not there. */
static int await_close(const struct memfd_region *m, int place, int64_t deadline)
{
	int unused = -1, pid = -1;
	struct pollfd owner = { .fd = memfd_connect(m->prefix, MEMFD_TURN - place, &unused) };

	if (owner.fd >= 0) {
		pid = memfd_credentials(owner.fd).pid;
		poll_until(&owner, 1, deadline);
	}
	private_close(&owner.fd);
	private_close(&unused);
	return pid;
}

/* Take the first free place in the line. Gives its socket, if there is one. */
static int line_up(const struct memfd_region *m, int *place)
{
	int fd;

	do
		fd = memfd_listen(m->prefix, MEMFD_TURN - ++*place);
	while (fd == -EADDRINUSE && *place < MAX_RANKS);
	return fd;
}

/*
 * Gives the socket whose closing ends the turn. Waiters connect to it, and are never accepted. They
 * line up behind each other in the same way, or each turn's end would wake them all.
 */
int memfd_take_turn(const struct memfd_region *m, int64_t timeout_ns, int64_t deadline)
{
	int place = 0, in_line = -1, fd;

	while (((fd = memfd_listen(m->prefix, MEMFD_TURN)) == -EADDRINUSE || fd == -EAGAIN) &&
	       clock_now() < deadline) {
		int64_t recheck = (int64_t)min_u64(clock_now() + LINE_PATIENCE, deadline);

		if (fd == -EADDRINUSE && !place)
			in_line = line_up(m, &place);
		else if (fd == -EAGAIN || ((place == 1 || await_close(m, place - 1, recheck) < 0) &&
					   await_close(m, 0, deadline) < 0))
			memfd_pause(deadline);
	}
	memfd_unlisten(m, MEMFD_TURN - place, &in_line);
	if (fd == -EAGAIN)
		return fail(ETIMEDOUT, "timed out after %s waiting for the directory's flock",
			    text_time(timeout_ns).s);
	if (fd == -EADDRINUSE)
		return fail(ETIMEDOUT, "timed out after %s waiting for pid %d to finish joining",
			    text_time(timeout_ns).s, await_close(m, 0, deadline));
	return fd < 0 ? memfd_not_listening(m, MEMFD_TURN, -fd) : fd;
}

/* Ask up to @more further members. */
static int ask(struct search *search, int more)
{
	const struct memfd_greeting greeting = { .kind = MEMFD_ASK };

	for (; more && search->next_rank < MAX_RANKS; search->next_rank++) {
		int fd = memfd_connect(search->prefix, search->next_rank, &search->unused);

		if (fd == -ECONNREFUSED)
			continue;
		if (fd < 0 && fd != -EAGAIN)
			return fd;
		if (search->silent_rank < 0) {
			search->silent_rank = search->next_rank;
			search->silent_pid = fd < 0 ? 0 : memfd_credentials(fd).pid;
		}
		if (fd < 0)
			continue;
		send(fd, &greeting, sizeof(greeting), MSG_NOSIGNAL);
		search->asked[search->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
		search->waiting++;
		more--;
	}
	return 0;
}

/* Gives the memfd, or -EAGAIN if nobody has answered yet. */
static int read_answers(struct search *search, struct memfd_answer *answer)
{
	for (int i = 0; i < search->count; i++) {
		int fd;

		if (search->asked[i].fd < 0 || !search->asked[i].revents)
			continue;
		fd = memfd_receive_answer(search->ids, search->asked[i].fd, answer);
		private_close(&search->asked[i].fd);
		search->waiting--;
		if (fd != -ECONNRESET)
			return fd;
	}
	return -EAGAIN;
}

/* One pass over all ranks. -ENOENT: none is bound. -EAGAIN: none answered. Sets no sentence. */
static int search_once(struct search *search, struct memfd_answer *answer, int64_t deadline)
{
	int ret;

	do {
		int64_t until = clock_now() + PATIENCE;

		ret = ask(search, search->waiting + 1);
		if (ret)
			break;
		if (search->next_rank == MAX_RANKS || until > deadline)
			until = deadline;
		if (search->waiting)
			poll_until(search->asked, search->count, until);
		ret = search->silent_rank < 0 ? -ENOENT : read_answers(search, answer);
	} while (ret == -EAGAIN && (search->waiting || search->next_rank < MAX_RANKS) &&
		 clock_now() < deadline);

	for (int i = 0; i < search->count; i++)
		private_close(&search->asked[i].fd);
	private_close(&search->unused);
	return ret;
}

/* Gives the memfd of the region whose sockets have @prefix. */
int memfd_fetch(const struct ids *ids, const char *prefix, const struct region_request *request,
		struct memfd_answer *answer, int64_t deadline)
{
	struct search search;
	int fd;

	do {
		search = (struct search){
			.ids = ids, .prefix = prefix, .unused = -1, .silent_rank = -1
		};
		fd = search_once(&search, answer, deadline);
	} while (fd == -EAGAIN && memfd_pause(deadline));
	if (fd == -EAGAIN)
		return fail(ETIMEDOUT, "timed out after %s waiting for %s, which may be stopped",
			    text_time(request->choose ? BRIEF_PATIENCE : request->timeout_ns).s,
			    text_rank(search.silent_rank, search.silent_pid).s);
	return fd < 0 ? memfd_not_given(&request->name, -fd) : fd;
}

static int write_card(const struct memfd_region *m, const struct region_request *request)
{
	struct memfd_card card = { .shape = request->shape, .mode = request->mode };

	if (getrandom(&card.password, sizeof(card.password), 0) < 0)
		return fail_errno("get random numbers");
	if (pwrite(m->memfd, &card, sizeof(card), MEMFD_CARD_OFFSET) < 0)
		return fail_errno("write to the memfd");
	return 0;
}

static int reserve(const struct memfd_region *m, const struct region_request *request,
		   int64_t deadline)
{
	uint64_t bytes = MEMFD_MEMORY_OFFSET + request->shape.bytes;

	if (request->choose)
		return memory_reserve(m->memfd, MEMFD_MEMORY_OFFSET + request->shared_bytes, deadline) ?:
			       memory_check_file_size(bytes)	 ?:
			       ftruncate(m->memfd, (off_t)bytes) ? fail_errno("size the memfd") :
								   0;
	if (!suits_huge_pages(request->shape.bytes))
		return memory_reserve(m->memfd, bytes, deadline);
	return memory_reserve_huge(m->memfd, bytes, MEMFD_MEMORY_OFFSET + request->sparse_bytes,
				   deadline);
}

static int create(struct memfd_region *m, const struct region_request *request, int64_t deadline)
{
	char label[sizeof(MEMFD_NAMES) + SHMBELL_NAME_BYTES];
	int ret;

	snprintf(label, sizeof(label), MEMFD_NAMES "%s", request->name.text);
	m->memfd = private_fd(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (m->memfd < 0)
		return fail_errno("create a memfd");
	if ((request->flags & SHMBELL_JOIN_GID) && fchown(m->memfd, (uid_t)-1, request->gid))
		return region_refused(request, errno, NULL, 0);
	if (fchmod(m->memfd, mode_granted(request->mode) | 0600))
		return fail_errno("set the region's mode");
	ret = m->directory < 0 ? 0 : directory_admit(m->directory, request);
	ret = ret ?: reserve(m, request, deadline);
	ret = ret ?: write_card(m, request);
	if (ret)
		return ret;
	if (fcntl(m->memfd, F_ADD_SEALS, MEMFD_SEALS))
		return fail_errno("seal the memfd");
	m->region.shape = request->shape;
	m->created = true;
	return 0;
}

static int check_and_map(struct memfd_region *m, const struct region_request *request)
{
	const struct shmbell_shape *shape = &m->region.shape;
	int seals = fcntl(m->memfd, F_GET_SEALS), ret;
	void *base;

	ret = memfd_check_owner(&m->ids, &request->name, m->memfd, &m->inode);
	if (ret)
		return ret;
	if (seals < 0 || (seals & MEMFD_SEALS) != MEMFD_SEALS || !shape->ranks ||
	    shape->ranks > MAX_RANKS || (uint64_t)m->inode.st_size <= MEMFD_MEMORY_OFFSET ||
	    (uint64_t)m->inode.st_size - MEMFD_MEMORY_OFFSET < shape->bytes)
		return fail(EPROTO, "a member sent a file that is not the region it described");

	ret = region_map(m->memfd, 0, MEMFD_MEMORY_OFFSET + shape->bytes, &base);
	if (ret)
		return ret;
	m->status = base;
	m->slots = (void *)((char *)base + MEMFD_SLOTS_OFFSET);
	m->password = load_once(&memfd_card(m)->password);
	m->region.status = m->status;
	m->region.pool_fd = m->memfd;
	m->region.pool_base = align_up(MEMFD_MEMORY_OFFSET + shape->bytes, HUGE_PAGE);
	m->region.memory = (char *)base + MEMFD_MEMORY_OFFSET;
	return 0;
}

bool memfd_may_create(const struct region_request *request)
{
	return !(request->flags & SHMBELL_JOIN_ATTACH) && request->name.owner == geteuid();
}

/* Needs the turn, so that no rank is bound between the search and the creation. */
int memfd_open(struct memfd_region *m, const struct region_request *request, int64_t deadline)
{
	struct memfd_answer answer = { 0 };
	int64_t until = request->choose ? clock_now() + BRIEF_PATIENCE : NEVER;
	int ret = memfd_fetch(&m->ids, m->prefix, request, &answer,
			      (int64_t)min_u64(deadline, until));

	if (ret >= 0) {
		m->memfd = ret;
		m->region.shape = answer.shape;
		ret = 0;
	}
	if (ret == -ENOENT && memfd_may_create(request))
		ret = create(m, request, deadline);
	ret = ret ?: check_and_map(m, request);
	if (!ret && !m->created && (request->flags & SHMBELL_JOIN_EXCLUSIVE))
		return region_refused(request, EEXIST, NULL, 0);
	return ret;
}
