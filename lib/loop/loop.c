// SPDX-License-Identifier: MIT
/* Making and freeing a loop, and waiting for its callbacks. */
#include "loop/loop.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

int loop_refuse(const struct shmbell_loop *loop, const char *call)
{
	if (!loop)
		return fail(EINVAL, "%s: the loop is NULL", call);
	return fail(ECHILD, "%s: the loop belongs to the process that created it, not its child",
		    call);
}

int loop_check_create(const struct shmbell_loop *loop, const char *call, bool has_callback,
		      uint64_t *handle)
{
	if (!handle)
		return fail(EINVAL, "%s: the place for the handle is NULL", call);
	*handle = 0;
	return has_callback ? loop_check(loop, call) :
			      fail(EINVAL, "%s: the callback is NULL", call);
}

static int listen_to(struct shmbell_loop *loop, int fd, uint64_t tag)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u64 = tag };

	return fd < 0 ? -1 : epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

static int open_descriptors(struct shmbell_loop *loop)
{
	loop->epoll_fd = private_fd(epoll_create1(EPOLL_CLOEXEC));
	if (loop->epoll_fd < 0)
		return fail_errno("make a loop's epoll descriptor");
	loop->wake_fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (listen_to(loop, loop->wake_fd, READY_WAKE))
		return fail_errno("make a loop's eventfd");
	loop->timers.fd = private_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (listen_to(loop, loop->timers.fd, READY_TIMERS))
		return fail_errno("make a loop's timerfd");
	return 0;
}

static void release(struct shmbell_loop *loop)
{
	private_close(&loop->epoll_fd);
	private_close(&loop->wake_fd);
	timers_destroy(&loop->timers);
	slots_destroy(&loop->hooks.slots);
	slots_destroy(&loop->watches);
	pthread_cond_destroy(&loop->changed);
	pthread_mutex_destroy(&loop->lock);
	free(loop);
}

int shmbell_loop_create(struct shmbell_loop **result)
{
	struct shmbell_loop *loop;
	int ret;

	if (!result)
		return fail(EINVAL, "creating a loop: the place for it is NULL");
	*result = NULL;
	loop = calloc(1, sizeof(*loop));
	if (!loop)
		return fail(ENOMEM, "creating a loop: out of memory");
	loop->epoll_fd = -1;
	loop->wake_fd = -1;
	pthread_mutex_init(&loop->lock, NULL);
	pthread_cond_init(&loop->changed, NULL);
	list_init(&loop->tenants);
	hooks_init(&loop->hooks);
	timers_init(&loop->timers);
	watches_init(&loop->watches);

	ret = fork_mark_init(&loop->mark) ?: open_descriptors(loop);
	if (ret)
		release(loop);
	else
		*result = loop;
	return ret;
}

int shmbell_loop_destroy(struct shmbell_loop *loop)
{
	struct loop_tenant *tenant;
	int ret;

	if (!loop)
		return 0;
	if (loop_check(loop, "destroying a loop"))
		return -ECHILD;
	if (loop_is_runner(loop))
		return fail(EDEADLK, "destroying a loop: one of its own callbacks cannot do that");
	/* A hook's error comes only once. A second failure is of a runner that cannot be woken. */
	ret = shmbell_loop_stop(loop) ? shmbell_loop_stop(loop) : 0;
	if (ret)
		return ret;
	while ((tenant = list_first(&loop->tenants, struct loop_tenant, node)))
		tenant->evict(tenant);
	release(loop);
	return 0;
}

int shmbell_loop_fd(struct shmbell_loop *loop)
{
	return loop_check(loop, "getting a loop's descriptor") ?: loop->epoll_fd;
}

void loop_add_tenant(struct shmbell_loop *loop, struct loop_tenant *tenant)
{
	pthread_mutex_lock(&loop->lock);
	list_add_tail(&tenant->node, &loop->tenants);
	pthread_mutex_unlock(&loop->lock);
}

void loop_remove_tenant(struct shmbell_loop *loop, struct loop_tenant *tenant)
{
	pthread_mutex_lock(&loop->lock);
	list_del(&tenant->node);
	pthread_mutex_unlock(&loop->lock);
}

void loop_call_begin(struct shmbell_loop *loop, uint64_t handle)
{
	/* Pairs with loop_await(): it sees this, or we next see that the handle was revoked. */
	store_ordered(&loop->calling, handle);
}

void loop_call_end(struct shmbell_loop *loop)
{
	/* Pairs with loop_await(): it sees this, or we see it wait. */
	store_ordered(&loop->calling, 0);
	if (likely(!load_ordered(&loop->waiters)))
		return;
	pthread_mutex_lock(&loop->lock);
	loop->returns++;
	pthread_cond_broadcast(&loop->changed);
	pthread_mutex_unlock(&loop->lock);
}

void loop_await(struct shmbell_loop *loop, uint64_t handle)
{
	uint32_t returns = loop->returns;

	if (load_ordered(&loop->calling) != handle || loop_is_runner(loop))
		return;
	fetch_add(&loop->waiters, 1);
	while (load_ordered(&loop->calling) == handle && loop->returns == returns)
		pthread_cond_wait(&loop->changed, &loop->lock);
	fetch_add(&loop->waiters, -1);
}
