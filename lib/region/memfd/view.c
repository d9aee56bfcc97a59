// SPDX-License-Identifier: MIT
/*
 * Looking at one region. An observer asks for the memfd as a joiner does, but takes no turn. From a
 * member that does not answer, the owner can get it through /proc. So can root from one that refuses:
 * the kernel decides that, by the right to trace the member, so no member has to believe a uid of 0.
 */
#include "region/memfd/observe.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"

#define PATIENCE (10 * MILLISECOND) /* before the next way is tried */
#define TIMEOUT SECOND

struct look {
	const struct ids *ids;
	const struct memfd_sighting *sighting;
	struct pollfd asked[MAX_RANKS];
	int pids[MAX_RANKS]; /* of the listeners that we have reached; -1 for the others */
	int waiting;
};

/*
 * By the hash of a name, a member that had that region. Looking there first wakes nobody, and does
 * not fill a stopped member's backlog. A wrong entry only costs time, so they need no lock.
 */
static int hints[256];

static int *hint_for(const struct look *look)
{
	uint32_t hash = look->sighting->name.owner;

	for (const char *at = look->sighting->name.text; *at; at++)
		hash = hash * 31 + (unsigned char)*at;
	return &hints[hash % ARRAY_SIZE(hints)];
}

static bool is_the_memfd(const struct look *look, int folder, const char *path)
{
	char wanted[sizeof("/memfd:" MEMFD_NAMES " (deleted)") + SHMBELL_NAME_BYTES];
	char target[sizeof(wanted)];
	int length = snprintf(wanted, sizeof(wanted), "/memfd:" MEMFD_NAMES "%s (deleted)",
			      look->sighting->name.text);
	struct stat inode;

	return readlinkat(folder, path, target, sizeof(target)) == length &&
	       !memcmp(target, wanted, (size_t)length) && !fstatat(folder, path, &inode, 0) &&
	       (look->sighting->name.any_owner || inode.st_uid == look->sighting->name.owner);
}

/* The member may reuse the number, and opening a device or a FIFO has effects, so pin it first. */
static int reopen(const struct look *look, int folder, const char *number)
{
	int pinned = private_fd(openat(folder, number, O_PATH | O_CLOEXEC)), fd = -1;
	char path[MEMFD_FD_PATH_BYTES];

	memfd_fd_path(path, pinned);
	if (pinned >= 0 && is_the_memfd(look, AT_FDCWD, path))
		fd = memfd_reopen(pinned, O_RDONLY);
	private_close(&pinned);
	return fd;
}

/* Gives the memfd, or -EAGAIN. */
static int through_proc(const struct look *look, int pid)
{
	const struct dirent *entry;
	char path[32];
	DIR *folder;
	int fd = -1;

	if (pid <= 0)
		return -EAGAIN;
	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	folder = opendir(path);
	if (!folder)
		return -EAGAIN;
	while (fd < 0 && (entry = readdir(folder)))
		if (is_the_memfd(look, dirfd(folder), entry->d_name))
			fd = reopen(look, dirfd(folder), entry->d_name);
	closedir(folder);
	return fd < 0 ? -EAGAIN : fd;
}

/* Connect to @rank and note its pid. -ECONNREFUSED: it has gone. -EAGAIN: its backlog is full. */
static int reach(struct look *look, int rank)
{
	int unused = -1, fd = memfd_connect(look->sighting->prefix, rank, &unused);

	private_close(&unused);
	if (fd != -ECONNREFUSED)
		look->pids[rank] = fd < 0 ? 0 : memfd_credentials(fd).pid;
	return fd;
}

/* The pid of @rank's listener: 0 if it is unknown, and -1 if there is none. */
static int listener_pid(struct look *look, int rank)
{
	int fd = look->pids[rank] < 0 ? reach(look, rank) : -1;

	private_close(&fd);
	return look->pids[rank];
}

/* Gives the memfd, or -EAGAIN if none comes by @deadline. */
static int await_answer(struct look *look, int64_t deadline)
{
	struct memfd_answer answer;
	int64_t left;

	while (look->waiting && (left = deadline - clock_now()) > 0) {
		struct timespec timeout = clock_timespec(left);

		if (ppoll(look->asked, (nfds_t)look->waiting, &timeout, NULL) <= 0)
			continue;
		for (int i = look->waiting - 1; i >= 0; i--) {
			int fd;

			if (!look->asked[i].revents)
				continue;
			fd = memfd_receive_answer(look->ids, look->asked[i].fd, &answer);
			private_close(&look->asked[i].fd);
			look->asked[i] = look->asked[--look->waiting];
			if (fd != -ECONNRESET)
				return fd;
		}
	}
	return -EAGAIN;
}

/* Gives the memfd, or a negative errno and no sentence. -EAGAIN: nobody gave it. */
static int fetch(struct look *look)
{
	const struct memfd_greeting greeting = { .kind = MEMFD_ASK };
	int64_t deadline = clock_now() + TIMEOUT;
	int *hint = hint_for(look), fd;

	if (rankset_empty(&look->sighting->bound))
		return -ENOENT;
	fd = through_proc(look, load_once(hint));
	if (fd >= 0)
		return fd;
	for_each_rank(rank, &look->sighting->bound) {
		fd = reach(look, rank);
		if (fd == -ECONNREFUSED || fd == -EAGAIN)
			continue;
		if (fd < 0)
			return fd;
		send(fd, &greeting, sizeof(greeting), MSG_NOSIGNAL);
		look->asked[look->waiting++] = (struct pollfd){ .fd = fd, .events = POLLIN };
		fd = await_answer(look, (int64_t)min_u64(clock_now() + PATIENCE, deadline));
		if (fd == -EAGAIN || fd == -EACCES || fd == -ENOKEY) {
			int taken = through_proc(look, look->pids[rank]);

			fd = taken >= 0 ? taken : fd;
		}
		if (fd >= 0)
			store_once(hint, look->pids[rank]);
		if (fd != -EAGAIN)
			return fd;
	}
	return await_answer(look, deadline);
}

static void read_holders(struct look *look, const char *base, struct region_view *view)
{
	const struct shmbell_status_page *status = (const void *)base;
	const struct memfd_card *card = (const void *)(base + MEMFD_CARD_OFFSET);
	uint64_t pid_namespace = memfd_pid_namespace();

	for (int rank = 0; rank < (int)view->shape.ranks; rank++) {
		/* Pairs with publish(), before which the card was signed. */
		uint32_t word = load_acquire(&status->rank[rank].holder);
		int pid = memfd_card_pid(card, rank, word_generation(word), pid_namespace);

		if (word_held(word) && (!pid || !rankset_has(&look->sighting->bound, rank))) {
			/* It takes a member that runs to mark a death. */
			if (listener_pid(look, rank) >= 0)
				pid = look->pids[rank];
			else if (load_acquire(&status->rank[rank].holder) == word)
				word = holder_word(word_generation(word), SHMBELL_HOLDER_DIED);
		}
		view->rank[rank].holder = word;
		view->rank[rank].pid = word ? pid : 0;
	}
}

/* -EAGAIN: the card holds nonsense. */
static int map(struct look *look, int fd, size_t bytes, struct region_view *view)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct shmbell_shape shape;
	struct stat inode;
	const struct memfd_card *card;
	const char *base;
	int ret = memfd_check_owner(look->ids, &look->sighting->name, fd, &inode);

	if (ret)
		return ret;
	if (seals < 0 || (seals & MEMFD_SEALS) != MEMFD_SEALS ||
	    (uint64_t)inode.st_size <= MEMFD_MEMORY_OFFSET ||
	    pread(fd, &shape, sizeof(shape), MEMFD_CARD_OFFSET) != sizeof(shape) || !shape.ranks ||
	    shape.ranks > MAX_RANKS || (uint64_t)inode.st_size - MEMFD_MEMORY_OFFSET < shape.bytes)
		return -EAGAIN;

	bytes = min_u64(bytes, shape.bytes);
	base = private_map(fd, 0, MEMFD_MEMORY_OFFSET + bytes, PROT_READ);
	if (!base)
		return fail_errno("map the region");
	card = (const void *)(base + MEMFD_CARD_OFFSET);
	view->shape = shape;
	view->mode = (inode.st_mode | load_once(&card->mode)) & 0666;
	view->owner = inode.st_uid;
	view->gid = inode.st_gid;
	view->memory = base + MEMFD_MEMORY_OFFSET;
	view->mapped_bytes = bytes;
	read_holders(look, base, view);
	return 0;
}

/* Without the memory, the sockets still tell who is there. */
static int list_listeners(struct look *look, bool admitted, struct region_view *view)
{
	bool any = false;

	for_each_rank(rank, &look->sighting->bound) {
		/* Those that hung up without an answer have gone, so look again. */
		look->pids[rank] = -1;
		if (listener_pid(look, rank) < 0)
			continue;
		view->rank[rank].holder = holder_word(0, SHMBELL_HOLDER_HELD);
		view->rank[rank].pid = look->pids[rank];
		any = true;
	}
	if (!any)
		return -ENOENT;
	return admitted ? 0 : -ETIMEDOUT;
}

static int refused(const struct region_name *name, int error)
{
	if (error == -ETIMEDOUT)
		return fail(EACCES, "no member answers, so only user %u may look", name->owner);
	return memfd_not_given(name, -error);
}

int memfd_view_open(const struct ids *ids, const struct memfd_sighting *sighting, size_t bytes,
		    struct region_view *view)
{
	struct look look = { .ids = ids, .sighting = sighting };
	bool admitted = sighting->name.owner == geteuid();
	int fd, ret;

	view->owner = sighting->name.owner;
	memset(look.pids, -1, sizeof(look.pids));
	fd = fetch(&look);
	while (look.waiting)
		private_close(&look.asked[--look.waiting].fd);
	if (fd >= 0) {
		ret = map(&look, fd, bytes, view);
		private_close(&fd);
		if (ret != -EAGAIN)
			return ret;
		admitted = true;
	} else if (fd != -EAGAIN) {
		return refused(&sighting->name, fd);
	}
	ret = list_listeners(&look, admitted, view);
	return ret ? refused(&sighting->name, ret) : 0;
}

void memfd_view_close(struct region_view *view)
{
	if (view->memory)
		munmap((char *)view->memory - MEMFD_MEMORY_OFFSET,
		       MEMFD_MEMORY_OFFSET + view->mapped_bytes);
	view->memory = NULL;
}
