// SPDX-License-Identifier: MIT
/* The stream of joins and ends: the other side of notice.c. It holds no memfd. */
#include "region/memfd/observe.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/list.h"

#define BACKLOG 512 /* joins that may wait to be read */
#define CALL_AGAIN (100 * MILLISECOND) /* a member whose backlog is full */

struct member {
	struct list node;
	int fd; /* -1 while its backlog is full */
	struct region_event event; /* the latest; its holder is 0 until we know who this is */
	bool due; /* @event has yet to be reported */
	int64_t time_ns; /* when it happened */
};

struct monitor {
	struct region_stream stream; /* an epoll of all the sockets */
	struct ids ids;
	int listener, number;
	int timer; /* runs while a member cannot be called */
	int backlog, accepted; /* the second counts from when the backlog was last empty */
	bool lost;
	struct list members; /* the oldest first */
};

static int watch(const struct monitor *monitor, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (epoll_ctl(monitor->stream.fd, EPOLL_CTL_ADD, fd, &event))
		return fail_errno("watch a socket");
	return 0;
}

static void forget(const struct monitor *monitor, struct member *member)
{
	epoll_ctl(monitor->stream.fd, EPOLL_CTL_DEL, member->fd, NULL);
	private_close(&member->fd);
	list_del(&member->node);
	free(member);
}

/* With 0, stop it. Either way it is quiet again. */
static int set_timer(const struct monitor *monitor, int64_t ns)
{
	const struct itimerspec once = { .it_value = clock_timespec(ns) };

	return timerfd_settime(monitor->timer, 0, &once, NULL) ? fail_errno("set a timer") : 0;
}

/* Takes @fd, which may be -1. */
static int add(struct monitor *monitor, int fd, const struct region_event *known)
{
	struct member *member = calloc(1, sizeof(*member));
	int ret = fd < 0 ? set_timer(monitor, CALL_AGAIN) : watch(monitor, fd);

	if (!member)
		ret = fail(ENOMEM, "out of memory");
	if (ret) {
		private_close(&fd);
		free(member);
		return ret;
	}
	member->fd = fd;
	member->event = *known;
	member->event.pid = memfd_credentials(fd).pid;
	list_add_tail(&member->node, &monitor->members);
	return 0;
}

/* The oldest connection to a holder of @event's rank. */
static struct member *find(struct monitor *monitor, const struct region_event *event)
{
	struct member *member;

	list_for_each_entry(member, &monitor->members, node)
		if (member->event.rank == event->rank &&
		    same_name(&member->event.name, &event->name))
			return member;
	return NULL;
}

static int out_of_sockets(int error)
{
	return fail(error, "cannot keep one descriptor for each rank: %s", text_errno(error).s);
}

static int dial(const struct monitor *monitor, const struct region_event *known)
{
	char prefix[MEMFD_PREFIX_BYTES];
	int unused = -1, fd;

	memfd_name(prefix, id_outward(&monitor->ids.users, known->name.owner), known->name.text);
	fd = memfd_connect(prefix, known->rank, &unused);
	private_close(&unused);
	return fd;
}

static int call_member(struct monitor *monitor, const struct region_event *known)
{
	struct memfd_greeting greeting = { .kind = MEMFD_WATCH, .rank = (uint32_t)monitor->number };
	int fd;

	if (!word_held(known->holder) || find(monitor, known))
		return 0;
	fd = dial(monitor, known);
	if (fd == -EAGAIN)
		return add(monitor, -1, known);
	if (fd < 0)
		return fd == -ECONNREFUSED ? 0 : out_of_sockets(-fd);
	send(fd, &greeting, sizeof(greeting), MSG_NOSIGNAL);
	return add(monitor, fd, known);
}

/* Once the backlog is no longer full, we cannot tell how the member ended, or whether. */
static void call_again(struct monitor *monitor, struct member *member)
{
	int fd = dial(monitor, &member->event);

	if (fd == -EAGAIN && !set_timer(monitor, CALL_AGAIN))
		return;
	private_close(&fd);
	forget(monitor, member);
	monitor->lost = true;
}

static int call_region(struct monitor *monitor, const struct memfd_sighting *sighting)
{
	struct region_view view = { 0 };
	int ret = memfd_view_open(&monitor->ids, sighting, 0, &view);

	if (ret)
		return ret == -ENOENT || ret == -EACCES || ret == -EPROTO ? 0 : ret;
	memfd_view_close(&view);
	for (int rank = 0; !ret && rank < MAX_RANKS; rank++)
		ret = call_member(monitor,
				  &(struct region_event){ .name = sighting->name,
							  .rank = rank,
							  .holder = view.rank[rank].holder });
	return ret;
}

/* We listen already, so whoever does not hold a rank yet will call us. */
static int call_all(struct monitor *monitor)
{
	struct memfd_sighting *sightings;
	int count = memfd_scan(&monitor->ids, &sightings), ret = count < 0 ? count : 0;

	for (int i = 0; !ret && i < count; i++)
		if (sightings[i].name.owner != NO_ID)
			ret = call_region(monitor, &sightings[i]);
	free(sightings);
	return ret;
}

static int accept_all(struct monitor *monitor)
{
	int ret = 0;

	for (int i = 0; !ret && i <= monitor->backlog; i++) {
		int fd = private_fd(
			accept4(monitor->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

		if (fd < 0 && errno != EAGAIN)
			return out_of_sockets(errno);
		if (fd < 0) {
			monitor->accepted = 0;
			break;
		}
		/* A joiner that found the backlog full has gone on without us. */
		if (++monitor->accepted > monitor->backlog) {
			monitor->accepted = 0;
			monitor->lost = true;
		}
		ret = add(monitor, fd, &(struct region_event){ 0 });
	}
	return ret;
}

static void happened(struct member *member, uint32_t holder, int64_t time_ns)
{
	member->event.holder = holder;
	member->time_ns = time_ns;
	member->due = true;
}

static void died(struct member *member)
{
	happened(member, holder_word(word_generation(member->event.holder), SHMBELL_HOLDER_DIED),
		 clock_now());
}

/* A join may come first, and then only a leave. */
static bool understand(const struct monitor *monitor, struct member *member,
		       struct memfd_notice *notice)
{
	struct region_name *name = &member->event.name;

	if (notice->kind != MEMFD_NOTICE || notice->rank >= MAX_RANKS)
		return false;
	if (member->event.holder)
		return word_state(notice->holder) == SHMBELL_HOLDER_LEFT;
	notice->prefix[sizeof(notice->prefix) - 1] = '\0';
	member->event.rank = (int)notice->rank;
	if (!word_held(notice->holder) || !memfd_parse_name(notice->prefix, name))
		return false;
	name->owner = id_inward(&monitor->ids.users, name->owner);
	return name->owner != NO_ID;
}

/* Read @member's next event, if it has one. This may free it. */
static void hear(struct monitor *monitor, struct member *member)
{
	struct memfd_notice notice;
	ssize_t bytes = recv(member->fd, &notice, sizeof(notice), 0);

	if (bytes < 0 && errno == EAGAIN)
		return;
	if (bytes <= 0 && member->event.holder)
		died(member);
	else if (bytes == sizeof(notice) && understand(monitor, member, &notice))
		happened(member, notice.holder, notice.time_ns);
	else
		forget(monitor, member);
}

static struct member *earliest(struct monitor *monitor)
{
	struct member *member, *first = NULL;

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): forget() unlinks what it frees */
	list_for_each_entry(member, &monitor->members, node)
		if (member->due && (!first || member->time_ns < first->time_ns))
			first = member;
	return first;
}

/* A death is only noticed later than it happens, so a join may have to wait for that report. */
static struct member *in_order(struct monitor *monitor, struct member *member)
{
	struct member *other;

	if (!word_held(member->event.holder))
		return member;
	other = find(monitor, &member->event);
	if (!other || other == member || other->event.pid != member->event.pid ||
	    word_generation(other->event.holder) != word_generation(member->event.holder))
		return other && other->due ? other : member;
	/* We called it while it was calling us. */
	forget(monitor, other);
	return member;
}

int memfd_next(struct region_stream *stream, struct region_event *event)
{
	struct monitor *monitor = container_of(stream, struct monitor, stream);
	struct member *member = earliest(monitor), *next;
	int ret = 0;

	if (!member && !monitor->lost) {
		ret = accept_all(monitor);
		set_timer(monitor, 0);
		list_for_each_entry_safe(member, next, &monitor->members, node)
			(member->fd < 0 ? call_again : hear)(monitor, member);
		member = earliest(monitor);
	}
	if (!member && monitor->lost) {
		monitor->lost = false;
		return call_all(monitor) ?: -ENOBUFS;
	}
	if (!member)
		return ret ?: -EAGAIN;

	member = in_order(monitor, member);
	*event = member->event;
	member->due = false;
	if (word_held(event->holder))
		hear(monitor, member);
	else
		forget(monitor, member);
	return 0;
}

void memfd_unsubscribe(struct region_stream *stream)
{
	struct monitor *monitor = container_of(stream, struct monitor, stream);
	struct member *member, *next;

	private_close(&monitor->listener);
	private_close(&monitor->timer);
	list_for_each_entry_safe(member, next, &monitor->members, node)
		forget(monitor, member);
	private_close(&stream->fd);
	free(monitor);
}

/* The kernel cuts a backlog to this limit without a word. */
static int longest_backlog(void)
{
	FILE *file = fopen("/proc/sys/net/core/somaxconn", "re");
	uint64_t limit = BACKLOG;
	char line[16];

	if (file && fgets(line, sizeof(line), file))
		limit = strtoul(line, NULL, 10);
	if (file)
		fclose(file);
	return (int)min_u64(limit, BACKLOG);
}

static int take_number(struct monitor *monitor)
{
	int fd;

	while ((fd = memfd_listen(MEMFD_MONITOR_PREFIX, monitor->number)) == -EADDRINUSE)
		if (++monitor->number == MEMFD_MONITORS)
			return fail(EBUSY, "this network namespace has %d monitors already",
				    MEMFD_MONITORS);
	if (fd < 0)
		return fail(-fd, "cannot make a socket: %s", text_errno(-fd).s);
	monitor->listener = fd;
	monitor->backlog = longest_backlog();
	listen(fd, monitor->backlog);
	return watch(monitor, fd);
}

int memfd_subscribe(struct region_stream **stream)
{
	struct monitor *monitor = calloc(1, sizeof(*monitor));
	int ret;

	if (!monitor)
		return fail(ENOMEM, "out of memory");
	list_init(&monitor->members);
	monitor->listener = -1;
	monitor->stream.fd = private_fd(epoll_create1(EPOLL_CLOEXEC));
	monitor->timer = private_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	if (monitor->stream.fd < 0 || monitor->timer < 0)
		ret = fail_errno("make the descriptors that watch regions");
	else
		ret = watch(monitor, monitor->timer) ?: ids_read(&monitor->ids);
	ret = ret ?: take_number(monitor);
	ret = ret ?: call_all(monitor);
	if (ret)
		memfd_unsubscribe(&monitor->stream);
	else
		*stream = &monitor->stream;
	return ret;
}
