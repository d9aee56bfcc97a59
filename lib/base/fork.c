// SPDX-License-Identifier: MIT
#include "base/fork.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/stdfd.h"

/* Guards all below, and is held across fork(). */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int holds; /* threads that have made something and not yet recorded it */
static pthread_cond_t no_holds = PTHREAD_COND_INITIALIZER;
static bool *is_private;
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

static void in_child(void)
{
	stdfd_in_child();
	for (size_t fd = 0; fd < fd_count; fd++) {
		if (is_private[fd])
			close((int)fd);
		is_private[fd] = false;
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

static bool record(size_t fd)
{
	if (fd >= fd_count) {
		size_t count = 2 * fd + 64;
		bool *grown = realloc(is_private, count * sizeof(*grown));

		if (!grown)
			return false;
		memset(grown + fd_count, 0, (count - fd_count) * sizeof(*grown));
		is_private = grown;
		fd_count = count;
	}
	is_private[fd] = true;
	return true;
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
	pthread_mutex_lock(&lock);
	if (fd >= 0 && !record((size_t)fd)) {
		close(fd);
		fd = -1;
		error = ENOMEM;
	}
	pthread_mutex_unlock(&lock);
	fork_release();
	errno = error;
	return fd;
}

void private_close(int *fd)
{
	if (*fd < 0)
		return;
	fork_hold();
	pthread_mutex_lock(&lock);
	is_private[*fd] = false;
	pthread_mutex_unlock(&lock);
	close(*fd);
	fork_release();
	*fd = -1;
}

void private_advise(void *memory, size_t bytes)
{
	madvise(memory, bytes, MADV_DONTFORK);
	/* A dump comes before the closing of files, which is how peers learn of the death. */
	madvise(memory, bytes, MADV_DONTDUMP);
}

void *private_map(int fd, off_t offset, size_t bytes, int protection)
{
	int flags = fd == -1 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	void *memory;

	fork_hold();
	memory = mmap(NULL, bytes, protection, flags, fd, offset);
	if (memory != MAP_FAILED)
		private_advise(memory, bytes);
	else if (errno == EAGAIN) /* over RLIMIT_MEMLOCK; our callers take it for "would wait" */
		errno = ENOMEM;
	fork_release();
	return memory == MAP_FAILED ? NULL : memory;
}
