// SPDX-License-Identifier: MIT
#include "base/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/huge.h"
#include "base/stdfd.h"

/*
 * We tag each open file of ours by naming its I/O signal, which F_GETSIG reads back. This one is
 * the default, so naming it changes nothing, and programs have no reason to.
 */
#define TAG SIGIO

enum use {
	NOT_OURS,
	TAGGED,
	UNTAGGED, /* O_PATH takes no tag */
	KEPT, /* for the program */
};

/* Guards all below, and is held across fork(). */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int holds; /* threads that have made something and not yet recorded it */
static pthread_cond_t no_holds = PTHREAD_COND_INITIALIZER;
static uint8_t *uses; /* an enum use for each descriptor */
static size_t fd_count;
static uint32_t *mark_word; /* reads 0 in a child, however it was made */
static uint32_t marks; /* inherited, so a child's mark differs from all its ancestors' */

static int hook_error;

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
	while (holds)
		pthread_cond_wait(&no_holds, &lock);
	stdfd_before_fork();
}

static void in_parent(void)
{
	stdfd_in_parent();
	pthread_mutex_unlock(&lock);
}

bool private_intact(int fd)
{
	int error = errno, tag = fcntl(fd, F_GETSIG);
	/* A sandbox may deny the call. */
	bool intact = tag < 0 ? errno != EBADF : tag == TAG;

	errno = error;
	return intact;
}

static void close_if_ours(int fd, enum use use)
{
	if (use != TAGGED || private_intact(fd))
		close(fd);
}

static void in_child(void)
{
	stdfd_in_child();
	for (size_t fd = 0; fd < fd_count; fd++) {
		if (uses[fd] != NOT_OURS)
			close_if_ours((int)fd, uses[fd]);
		uses[fd] = NOT_OURS;
	}
	if (mark_word)
		*mark_word = 0;
	/* Another thread may have been waiting to fork too. */
	pthread_cond_init(&no_holds, NULL);
	pthread_mutex_unlock(&lock);
}

static void hook_fork(void)
{
	hook_error = pthread_atfork(before_fork, in_parent, in_child);
}

void fork_hold(void)
{
	pthread_mutex_lock(&lock);
	holds++;
	pthread_mutex_unlock(&lock);
}

void fork_release(void)
{
	pthread_mutex_lock(&lock);
	if (!--holds)
		pthread_cond_broadcast(&no_holds);
	pthread_mutex_unlock(&lock);
}

static int mark_process(struct fork_mark *mark)
{
	if (!mark_word) {
		void *page = mmap(NULL, sizeof(*mark_word), PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (page == MAP_FAILED)
			return fail_errno("map a page");
		/* Covers _Fork() and raw clones. If it is refused, in_child() covers fork(). */
		madvise(page, sizeof(*mark_word), MADV_WIPEONFORK);
		mark_word = page;
	}
	if (!*mark_word)
		store_once(mark_word, ++marks);
	*mark = (struct fork_mark){ .word = mark_word, .value = *mark_word };
	return 0;
}

int fork_mark_init(struct fork_mark *mark)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	pthread_once(&once, hook_fork);
	if (hook_error)
		return fail(hook_error, "cannot watch for fork: %s", text_errno(hook_error).s);
	pthread_mutex_lock(&lock);
	ret = mark_process(mark);
	pthread_mutex_unlock(&lock);
	return ret;
}

static bool make_room(size_t fd)
{
	size_t count = 2 * fd + 64;
	uint8_t *grown;

	if (fd < fd_count)
		return true;
	grown = realloc(uses, count);
	if (!grown)
		return false;
	memset(grown + fd_count, NOT_OURS, count - fd_count);
	uses = grown;
	fd_count = count;
	return true;
}

/* Gives the descriptor's final number, or closes it and gives a negative errno. */
static int record(int fd)
{
	bool tagged;

	/* The program closed an older one of that number, whose owner would take this for its own. */
	while ((size_t)fd < fd_count && uses[fd] != NOT_OURS) {
		int moved = fcntl(fd, F_DUPFD_CLOEXEC, fd + 1);

		close(fd);
		if (moved < 0)
			return -EMFILE;
		fd = moved;
	}
	tagged = !fcntl(fd, F_SETSIG, TAG);
	if ((!tagged && errno == ENOMEM) || !make_room((size_t)fd)) {
		close(fd);
		return -ENOMEM;
	}
	uses[fd] = tagged ? TAGGED : UNTAGGED;
	return fd;
}

void private_begin(void)
{
	fork_hold();
	stdfd_reserve();
}

int private_end(int fd)
{
	int error = errno;

	stdfd_release();
	if (fd >= 0) {
		pthread_mutex_lock(&lock);
		fd = record(fd);
		pthread_mutex_unlock(&lock);
		error = fd < 0 ? -fd : error;
	}
	fork_release();
	errno = error;
	return fd < 0 ? -1 : fd;
}

bool private_recorded(int fd)
{
	bool recorded;

	pthread_mutex_lock(&lock);
	recorded = (size_t)fd < fd_count && uses[fd] != NOT_OURS;
	pthread_mutex_unlock(&lock);
	return recorded;
}

void private_close(int *fd)
{
	enum use use;

	if (*fd < 0)
		return;
	fork_hold();
	pthread_mutex_lock(&lock);
	use = uses[*fd];
	uses[*fd] = NOT_OURS;
	pthread_mutex_unlock(&lock);
	close_if_ours(*fd, use);
	fork_release();
	*fd = -1;
}

void private_keep(int fd)
{
	pthread_mutex_lock(&lock);
	if (make_room((size_t)fd) && uses[fd] == NOT_OURS)
		uses[fd] = KEPT;
	pthread_mutex_unlock(&lock);
}

void private_hand_over(int fd)
{
	pthread_mutex_lock(&lock);
	if ((size_t)fd < fd_count && uses[fd] == KEPT)
		uses[fd] = NOT_OURS;
	pthread_mutex_unlock(&lock);
}

bool private_signal(int fd)
{
	if (!private_intact(fd))
		return false;
	eventfd_write(fd, 1);
	return true;
}

bool private_drain(int fd)
{
	eventfd_t count;

	return private_intact(fd) && !eventfd_read(fd, &count);
}

void private_advise(void *memory, size_t bytes)
{
	madvise(memory, bytes, MADV_DONTFORK);
	/* A dump comes before the closing of files, which is how peers learn of the death. */
	madvise(memory, bytes, MADV_DONTDUMP);
}

/* Where @bytes were free a moment ago, at the start of a huge page. Else NULL. */
static void *find_huge_gap(size_t bytes)
{
	char *gap = mmap(NULL, bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (gap == MAP_FAILED)
		return NULL;
	munmap(gap, bytes + HUGE_PAGE);
	return gap + -(uintptr_t)gap % HUGE_PAGE;
}

void *private_map(int fd, off_t offset, size_t bytes, int protection)
{
	int flags = fd == -1 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	void *memory;

	fork_hold();
	do {
		void *at = suits_huge_pages(bytes) ? find_huge_gap(bytes) : NULL;

		memory = mmap(at, bytes, protection, at ? flags | MAP_FIXED_NOREPLACE : flags, fd,
			      offset);
	} while (memory == MAP_FAILED && errno == EEXIST); /* another thread took the gap */
	if (memory != MAP_FAILED)
		private_advise(memory, bytes);
	else if (errno == EAGAIN) /* over RLIMIT_MEMLOCK; our callers take it for "would wait" */
		errno = ENOMEM;
	fork_release();
	return memory == MAP_FAILED ? NULL : memory;
}
