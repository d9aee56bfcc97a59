// SPDX-License-Identifier: MIT
/* Watched descriptors. Epoll holds the handle, so a report for a destroyed watch finds nothing. */
#include "loop/loop.h"

#include <poll.h>
#include <sys/epoll.h>

#define KNOWN_EVENTS (POLLIN | POLLPRI | POLLOUT | POLLRDHUP | POLLERR | POLLHUP)

_Static_assert(POLLIN == EPOLLIN && POLLPRI == EPOLLPRI && POLLOUT == EPOLLOUT &&
		       POLLRDHUP == EPOLLRDHUP && POLLERR == EPOLLERR && POLLHUP == EPOLLHUP,
	       "events pass to and from epoll unchanged");

struct watch {
	struct slot slot;
	shmbell_watch_fn *callback;
	void *context;
	int fd;
};

void watches_init(struct slots *watches)
{
	slots_init(watches, SLOT_WATCH, sizeof(struct watch));
}

static int control(struct shmbell_loop *loop, int operation, const struct watch *watch,
		   uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u64 = load_once(&watch->slot.word) };
	int error;

	if (events & ~KNOWN_EVENTS)
		return fail(EOPNOTSUPP, "watching descriptor %d: unknown events %#x", watch->fd,
			    events & ~KNOWN_EVENTS);
	if (!epoll_ctl(loop->epoll_fd, operation, watch->fd, &event))
		return 0;
	error = errno;
	return fail(error, "watching descriptor %d: %s", watch->fd,
		    error == EPERM  ? "it cannot be polled" :
		    error == EEXIST ? "the loop watches it already" :
				      text_errno(error).s);
}

static int create(struct shmbell_loop *loop, int fd, uint32_t events, shmbell_watch_fn *callback,
		  void *context, shmbell_watch *handle)
{
	struct watch *watch = slot_take(&loop->watches);
	int ret;

	if (!watch)
		return fail(ENOMEM, "creating a watch: out of memory");
	watch->callback = callback;
	watch->context = context;
	watch->fd = fd;
	*handle = slot_publish(&loop->watches, &watch->slot);
	ret = control(loop, EPOLL_CTL_ADD, watch, events);
	if (ret) {
		*handle = 0;
		slot_revoke(&watch->slot);
		slot_give_back(&loop->watches, &watch->slot);
	}
	return ret;
}

int shmbell_watch_create(struct shmbell_loop *loop, int fd, uint32_t events,
			 shmbell_watch_fn *callback, void *context, shmbell_watch *handle)
{
	int ret = loop_check_create(loop, "creating a watch", callback, handle);

	if (ret)
		return ret;
	/* The first callback waits for the lock, and so finds *@handle set. */
	pthread_mutex_lock(&loop->lock);
	ret = create(loop, fd, events, callback, context, handle);
	pthread_mutex_unlock(&loop->lock);
	return ret;
}

int shmbell_watch_change(struct shmbell_loop *loop, shmbell_watch handle, uint32_t events)
{
	const char *call = "changing a watch";
	int ret = loop_check(loop, call);
	struct watch *watch;

	if (ret)
		return ret;
	pthread_mutex_lock(&loop->lock);
	watch = slot_find(&loop->watches, handle);
	ret = watch ? control(loop, EPOLL_CTL_MOD, watch, events) :
		      slot_unknown(&loop->watches, call);
	pthread_mutex_unlock(&loop->lock);
	return ret;
}

int shmbell_watch_destroy(struct shmbell_loop *loop, shmbell_watch handle)
{
	const char *call = "destroying a watch";
	int ret = loop_check(loop, call);
	struct watch *watch;

	if (ret)
		return ret;
	pthread_mutex_lock(&loop->lock);
	watch = slot_find(&loop->watches, handle);
	if (watch) {
		epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
		slot_revoke(&watch->slot);
		slot_give_back(&loop->watches, &watch->slot);
		loop_await(loop, handle);
	}
	pthread_mutex_unlock(&loop->lock);
	return watch ? 0 : slot_unknown(&loop->watches, call);
}

int watch_call(struct shmbell_loop *loop, shmbell_watch handle, uint32_t events)
{
	shmbell_watch_fn *callback = NULL;
	struct watch *watch;
	void *context;

	pthread_mutex_lock(&loop->lock);
	watch = slot_find(&loop->watches, handle);
	if (watch) {
		callback = watch->callback;
		context = watch->context;
		loop_call_begin(loop, handle);
	}
	pthread_mutex_unlock(&loop->lock);
	if (!callback)
		return 0;
	callback(context, events);
	loop_call_end(loop);
	return 1;
}
