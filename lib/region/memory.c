// SPDX-License-Identifier: MIT
/*
 * A page that is over a cgroup's limit is not refused: it wakes the OOM killer. But a socket's
 * SO_RESERVE_MEM is charged to the same cgroups, reclaims and swaps as a page would, and then fails
 * with ENOMEM. So a socket that is never connected reserves the memory first, and lets
 * go of it in small steps while the pages take its place.
 *
 * That needs Linux 5.16 and cgroup v2. Elsewhere the cgroups' files are read, as the machine's are.
 *
 * Linux gives a memfd huge pages only where the administrator has turned them on, but MADV_COLLAPSE
 * makes one regardless, and never wakes the OOM killer. It copies the small pages that are there
 * and needs at least one. Whatever comes of it, the steps that follow reserve what is missing.
 */
#include "region/memory.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/huge.h"
#include "region/limit.h"

#ifndef SO_RESERVE_MEM /* in the headers of Linux 5.16 and later */
#define SO_RESERVE_MEM 73
#endif

#ifndef MADV_COLLAPSE /* Linux 6.1, and glibc 2.37 */
#define MADV_COLLAPSE 25
#endif

#define STEP (256 * KIB)
#define BATCH (16 * STEP)
#define TCP_SHARE 64 /* of the memory: a quarter of what puts TCP under pressure by default */
#define MAX_CLAIM (512 * MIB) /* the option takes up to 1 GiB */
#define SPARE MIB /* must be free beside a batch, for other processes and the rest of the join */
#define PAUSES 6 /* of up to 65 ms each, before a refusal is final */
#define STALL (SECOND / 2) /* a step that takes longer has been waiting */
#define COLLAPSE_TRIES 3
#define SEED_STRIDE 521 /* pages; a prime, so that interleaving gives each node its turn */

struct reservation {
	uint64_t bytes, done;
	uint64_t claimed; /* the socket holds what lies between @done and this */
	int fd;
	uint64_t start; /* in @fd */
	char *window; /* maps @fd, if it is to get huge pages */
	uint64_t sparse; /* a huge page must reach beyond this */
	int socket; /* -1 if it cannot reserve */
};

/* The page tables, and the kernel's other records of the pages, take room too. */
static uint64_t with_overhead(uint64_t bytes)
{
	return bytes + min_u64(bytes / 256, UINT64_MAX - bytes);
}

/* Word the failure of a request for @bytes, of which we hold @done. */
static int refused(uint64_t bytes, uint64_t done, bool with_swap)
{
	struct limit limit = tighter(machine_limit(with_swap), commit_limit());

	limit = tighter(limit, cgroup_limit());
	if (limit.room - min_u64(limit.room, SPARE) < with_overhead(bytes) - done)
		return fail(ENOMEM, "cannot reserve %s: %s limit is %s, of which %s are free",
			    text_bytes(bytes).s, limit.owner, text_bytes(limit.bytes).s,
			    text_bytes(min_u64(limit.room + done, limit.bytes)).s);
	return fail(ENOMEM,
		    "cannot reserve %s: this process's cgroup, or one above it, "
		    "reached its memory limit%s%s",
		    text_bytes(bytes).s, done ? " after " : "", done ? text_bytes(done).s : "");
}

int memory_refused(uint64_t bytes)
{
	return refused(bytes, 0, false);
}

/* Have @fd hold @bytes in all. */
static bool hold(int fd, uint64_t bytes)
{
	int size = (int)bytes;

	return !setsockopt(fd, SOL_SOCKET, SO_RESERVE_MEM, &size, sizeof(size));
}

/* Even one byte is refused where sockets are not charged, or TCP has used up its own allowance. */
static int open_socket(void)
{
	int fd = private_fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));

	if (fd >= 0 && !hold(fd, 1))
		private_close(&fd);
	return fd;
}

static bool claim(struct reservation *r, uint64_t most)
{
	uint64_t bytes = min_u64(with_overhead(r->bytes) - r->done, most);

	if (!hold(r->socket, bytes + SPARE))
		return false;
	r->claimed = r->done + bytes;
	return true;
}

/* Of rivals, the first to claim all that it needs wins. What fits only by swapping comes in batches. */
static bool claim_batch(struct reservation *r)
{
	uint64_t left = with_overhead(r->bytes) - r->done;
	struct limit machine = machine_limit(true);

	if (machine.room < left)
		return false;
	if (r->socket < 0)
		return cgroup_limit().room >= left;
	return r->claimed >= min_u64(r->done + BATCH, r->bytes) ||
	       claim(r, align_up(min_u64(machine.bytes / TCP_SHARE, MAX_CLAIM), BATCH)) ||
	       claim(r, BATCH);
}

/*
 * Some of what the kernel has reclaimed comes free a moment later. And processes that share a limit
 * run out together: the pauses are random, so that the first to give up leaves room for the others.
 */
static bool await_batch(struct reservation *r, int64_t deadline)
{
	for (int pauses = 0; !claim_batch(r); pauses++) {
		uint16_t microseconds;

		if (pauses == PAUSES || clock_now() >= deadline ||
		    machine_limit(true).bytes < r->bytes ||
		    getrandom(&microseconds, sizeof(microseconds), GRND_NONBLOCK) < 0)
			return false;
		fd_await(-1, 0, clock_now() + microseconds * MICROSECOND);
	}
	return true;
}

static int fill_file(int fd, uint64_t offset, uint64_t bytes)
{
	int ret = fallocate(fd, 0, (off_t)offset, (off_t)bytes);
	sigset_t all, old;

	if (!ret || errno != EINTR)
		return ret;
	/* On older kernels any signal undoes the call, and a fast timer would undo every one. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	ret = fallocate(fd, 0, (off_t)offset, (off_t)bytes) ? errno : 0;
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	errno = ret;
	return ret ? -1 : 0;
}

/* Try for a huge page at r->done. It lands on the node of the small page that it grows from. */
static void make_huge_page(const struct reservation *r)
{
	uint64_t at = r->start + r->done;
	uint64_t seed = at + at / HUGE_PAGE * SEED_STRIDE * 4 * KIB % HUGE_PAGE;

	if (at % HUGE_PAGE || r->done + HUGE_PAGE <= r->sparse || r->done + HUGE_PAGE > r->bytes)
		return;
	/* It needs room beside the claim: what we let go of for it, a rival could take. */
	if (r->socket >= 0) {
		if (!hold(r->socket, r->claimed - r->done + HUGE_PAGE + SPARE))
			return;
		hold(r->socket, r->claimed - r->done);
	}
	if (fill_file(r->fd, seed, 1))
		return;
	for (int tries = COLLAPSE_TRIES; tries; tries--)
		if (!madvise(r->window + r->done, HUGE_PAGE, MADV_COLLAPSE) || errno != EAGAIN)
			return;
}

/* Gives 0 or a positive errno. */
static int take_step(struct reservation *r, int64_t deadline)
{
	uint64_t at = r->start + r->done, end = min_u64(r->done + STEP - at % STEP, r->bytes);

	if ((!r->done || !(at % BATCH)) && !await_batch(r, deadline))
		return ENOMEM;
	if (r->window)
		make_huge_page(r);
	if (r->socket >= 0)
		hold(r->socket, r->claimed - end);
	if (fill_file(r->fd, at, end - r->done))
		return errno;
	r->done = end;
	return 0;
}

/* As with copying a message, the time that the work itself takes does not count as waiting. */
static int take_steps(struct reservation *r, int64_t deadline)
{
	for (int64_t began = clock_now(), now; r->done < r->bytes; began = now) {
		int error = take_step(r, deadline);

		if (error == ENOMEM || error == ENOSPC)
			return refused(r->bytes, r->done, true);
		if (error && error != EINTR)
			return fail_errno("reserve the memory");
		now = clock_now();
		if (r->done < r->bytes && now >= deadline && (error || now - began > STALL))
			return fail(ETIMEDOUT, "timed out after reserving %s of %s",
				    text_bytes(r->done).s, text_bytes(r->bytes).s);
	}
	return 0;
}

static int reserve(struct reservation *r, int64_t deadline)
{
	int ret;

	r->socket = open_socket();
	ret = take_steps(r, deadline);
	private_close(&r->socket);
	return ret;
}

/* Growing a file beyond this limit raises a signal. */
int memory_check_file_size(uint64_t bytes)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur >= bytes)
		return 0;
	return fail(ENOMEM, "cannot reserve %s: the file size limit (ulimit -f) is %s",
		    text_bytes(bytes).s, text_bytes(limit.rlim_cur).s);
}

int memory_reserve_range(int fd, uint64_t offset, uint64_t bytes)
{
	struct reservation r = { .bytes = bytes, .fd = fd, .start = offset };
	/* Only a mapping that suits huge pages is aligned for them. */
	uint64_t before = offset % HUGE_PAGE, length = max_u64(before + bytes, HUGE_FROM);
	char *mapping = NULL;
	int ret;

	if (align_up(offset, HUGE_PAGE) + HUGE_PAGE <= offset + bytes && suits_huge_pages(length))
		mapping = private_map(fd, (off_t)(offset - before), length, PROT_NONE);
	r.window = mapping ? mapping + before : NULL;
	ret = reserve(&r, NEVER);
	if (mapping)
		munmap(mapping, length);
	return ret;
}

int memory_reserve_huge(int fd, uint64_t bytes, uint64_t sparse, int64_t deadline)
{
	struct reservation r = { .bytes = bytes, .fd = fd, .sparse = sparse };
	int ret = memory_check_file_size(bytes);

	if (ret)
		return ret;
	/* After mlockall(), a mapping that allows any access would take all the pages at once. */
	if (sparse < bytes && bytes <= PTRDIFF_MAX && !ftruncate(fd, (off_t)bytes))
		r.window = private_map(fd, 0, bytes, PROT_NONE);
	ret = reserve(&r, deadline);
	if (r.window)
		munmap(r.window, bytes);
	return ret;
}

int memory_reserve(int fd, uint64_t bytes, int64_t deadline)
{
	return memory_reserve_huge(fd, bytes, bytes, deadline);
}
