// SPDX-License-Identifier: MIT
/* The background thread: an epoll of the services' descriptors, and one timer for all their times. */
#include "loop/service.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/futex.h"
#include "base/log.h"
#include "base/thread.h"

#define BATCH 64

/* A thread and its services. There is a second only if the program closed the first's descriptors. */
struct runner {
	struct fork_mark mark;
	pthread_t thread;
	int epoll, timer;
	struct list services; /* the thread ends once this is empty */
	struct service *running;
	uint64_t last_key;
	int64_t alarm; /* what the timer is set to */
	bool asleep;
	bool lost; /* the program has closed the descriptors, so only times are served */
	uint32_t alarms; /* a futex, in place of the timer once that is lost */
};

/* Guards all runners and services. Its holder waits for no service. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t served = PTHREAD_COND_INITIALIZER;
static struct runner *current; /* takes new services */

static int hook_error;

/* A child uses nothing that the lock guards, so fork() need not wait for it. */
static void in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	pthread_cond_init(&served, NULL);
}

static void hook_fork(void)
{
	hook_error = pthread_atfork(NULL, NULL, in_child);
}

static bool set_alarm(struct runner *runner, int64_t when)
{
	/* A time of 0 would disarm it. */
	struct itimerspec timer = { .it_value = clock_timespec(when > 0 ? when : 1) };

	runner->alarm = when;
	if (runner->lost) {
		futex_count(&runner->alarms);
		return true;
	}
	return private_intact(runner->timer) &&
	       !timerfd_settime(runner->timer, TFD_TIMER_ABSTIME, &timer, NULL);
}

/*
 * A file that the program has closed stays in the epoll while it has other copies, and cannot be
 * taken out. So that it never makes us spin, a level is reported once and then asked for again.
 */
static int control(const struct service *service, int operation)
{
	struct epoll_event event = { .events = service->events, .data.u64 = service->key };

	if (!(event.events & EPOLLET))
		event.events |= EPOLLONESHOT;
	if (!private_intact(service->runner->epoll))
		return -EBADF;
	return epoll_ctl(service->runner->epoll, operation, service->fd, &event) ? -errno : 0;
}

static int watch(struct service *service, int fd, uint32_t events)
{
	int ret;

	if (fd == service->fd && (fd < 0 || events == service->events))
		return 0;
	if (service->fd >= 0)
		control(service, EPOLL_CTL_DEL);
	service->fd = fd;
	service->events = events;
	service->ready = 0;
	service->key = ++service->runner->last_key;
	ret = fd < 0 ? 0 : control(service, EPOLL_CTL_ADD);
	if (ret)
		service->fd = -1;
	return ret;
}

/* Sleep without the lock until something is due. */
static void await_work(struct runner *runner)
{
	struct epoll_event events[BATCH];
	bool was_lost = runner->lost;
	struct service *service;
	int64_t due = NEVER;
	uint32_t alarms;
	int count = 0;

	list_for_each_entry(service, &runner->services, node)
		due = service->due < due ? service->due : due;
	runner->asleep = due > clock_now();
	if ((runner->asleep && due != runner->alarm && !set_alarm(runner, due)) ||
	    !private_intact(runner->epoll))
		runner->lost = true;
	alarms = runner->alarms;
	pthread_mutex_unlock(&lock);
	if (!runner->lost) {
		pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
		count = epoll_wait(runner->epoll, events, BATCH, runner->asleep ? -1 : 0);
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	} else if (was_lost) {
		futex_sleep(&runner->alarms, alarms, due);
	} else {
		log_at(SHMBELL_LOG_ERROR, "the program has closed the library's descriptors");
	}
	pthread_mutex_lock(&lock);
	runner->asleep = false;
	/* The timer's event, and any for a watch that has ended meanwhile, has nobody's key. */
	for (int i = 0; i < count; i++)
		list_for_each_entry(service, &runner->services, node)
			if (service->key == events[i].data.u64)
				service->ready = events[i].events;
}

static void run_service(struct service *service, int64_t now)
{
	uint32_t events = service->ready;
	uint64_t key = service->key;

	service->ready = 0;
	if (service->due <= now)
		service->due = NEVER;
	service->runner->running = service;
	pthread_mutex_unlock(&lock);
	service->serve(service, events);
	pthread_mutex_lock(&lock);
	service->runner->running = NULL;
	if (service->stopping)
		pthread_cond_broadcast(&served);
	else if (events && key == service->key && !(service->events & EPOLLET))
		control(service, EPOLL_CTL_MOD);
}

static void *run(void *argument)
{
	struct runner *runner = argument;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_mutex_lock(&lock);
	while (!list_empty(&runner->services)) {
		struct service *service;
		int64_t now;

		await_work(runner);
		now = clock_now();
		/* A service stays in the list while it runs, so the walk can go on from it. */
		list_for_each_entry(service, &runner->services, node)
			if (!service->stopping && (service->ready || service->due <= now))
				run_service(service, now);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

static void free_runner(struct runner *runner)
{
	private_close(&runner->epoll);
	private_close(&runner->timer);
	free(runner);
}

static int start_runner(void)
{
	/* Each expiry is an edge, so the timer is never read. */
	struct epoll_event expiry = { .events = EPOLLIN | EPOLLET };
	struct runner *runner = malloc(sizeof(*runner));
	int ret;

	if (!runner)
		return fail(ENOMEM, "out of memory");
	*runner = (struct runner){ .epoll = -1, .timer = -1, .alarm = NEVER };
	list_init(&runner->services);
	ret = fork_mark_init(&runner->mark);
	if (!ret) {
		runner->epoll = private_fd(epoll_create1(EPOLL_CLOEXEC));
		if (runner->epoll >= 0)
			runner->timer = private_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
		if (runner->timer < 0 ||
		    epoll_ctl(runner->epoll, EPOLL_CTL_ADD, runner->timer, &expiry))
			ret = fail_errno("make the background thread's descriptors");
	}
	ret = ret ?: thread_start(&runner->thread, "shmbell-work", run, runner);
	if (ret)
		free_runner(runner);
	else
		current = runner;
	return ret;
}

/* The runner that @service has in this process, or NULL. */
static struct runner *runner_of(const struct service *service)
{
	struct runner *runner = service->runner;

	return runner && !fork_mark_inherited(&runner->mark) ? runner : NULL;
}

int service_start(struct service *service, service_fn *serve)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret = 0;

	pthread_once(&once, hook_fork);
	if (hook_error)
		return fail(hook_error, "cannot watch for fork: %s", text_errno(hook_error).s);
	pthread_mutex_lock(&lock);
	if (!current || fork_mark_inherited(&current->mark) || !private_intact(current->epoll) ||
	    !private_intact(current->timer))
		ret = start_runner();
	if (!ret) {
		*service = (struct service){
			.serve = serve,
			.runner = current,
			.due = NEVER,
			.key = ++current->last_key,
			.fd = -1,
		};
		list_add_tail(&service->node, &current->services);
	}
	pthread_mutex_unlock(&lock);
	return ret;
}

void service_stop(struct service *service)
{
	struct runner *runner;
	bool last = false;

	pthread_mutex_lock(&lock);
	runner = runner_of(service);
	if (runner) {
		service->stopping = true;
		while (runner->running == service)
			pthread_cond_wait(&served, &lock);
		watch(service, -1, 0);
		list_del(&service->node);
		last = list_empty(&runner->services);
	}
	*service = (struct service){ 0 };
	if (last && runner == current)
		current = NULL;
	/* Only cancelling ends a sleep on descriptors that the program has closed. */
	if (last && runner->asleep && !set_alarm(runner, 0))
		pthread_cancel(runner->thread);
	pthread_mutex_unlock(&lock);
	if (last) {
		pthread_join(runner->thread, NULL);
		free_runner(runner);
	}
}

int service_watch(struct service *service, int fd, uint32_t events)
{
	int ret;

	pthread_mutex_lock(&lock);
	ret = runner_of(service) ? watch(service, fd, events) : 0;
	pthread_mutex_unlock(&lock);
	return ret;
}

void service_schedule(struct service *service, int64_t when)
{
	struct runner *runner;

	pthread_mutex_lock(&lock);
	runner = runner_of(service);
	if (runner && when < service->due) {
		service->due = when;
		/* While it is awake, it sets the timer itself before it sleeps. */
		if (runner->asleep && when < runner->alarm)
			set_alarm(runner, when);
	}
	pthread_mutex_unlock(&lock);
}
