// SPDX-License-Identifier: MIT
/* The calls of <shmbell/inspect.h>, over every kind of region that can be observed. */
#include <shmbell/inspect.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "transport/shm/describe.h"
#include "base/error.h"
#include "group/address.h"

#define MAX_KINDS 4

_Static_assert(ARRAY_SIZE(((struct shmbell_region_info *)NULL)->rank) == MAX_RANKS, "all fit");
_Static_assert(ARRAY_SIZE(((struct shmbell_region_info *)NULL)->counters) > VIEW_COUNTERS,
	       "all fit");

struct listing {
	const struct observer *observer;
	shmbell_list_fn *found;
	void *context;
	int result; /* of @found */
	struct shmbell_region_info info;
};

struct shmbell_monitor {
	struct fork_mark mark;
	int fd; /* an epoll of the streams */
	unsigned int count, turn;
	struct {
		const struct observer *observer;
		struct region_stream *stream;
	} kind[MAX_KINDS];
};

static void write_address(char address[SHMBELL_ADDRESS_BYTES], const struct observer *observer,
			  const struct region_name *name, uid_t owner)
{
	const char *last = strrchr(name->directory, '/');
	int length =
		snprintf(address, SHMBELL_ADDRESS_BYTES, "%s%s%s", observer->scheme,
			 last ? name->directory : name->text, last && strchr(last, '@') ? "/" : "");
	char user[16];

	/* A path may leave no room for its owner, and can do without. */
	if (owner != geteuid() &&
	    length + snprintf(user, sizeof(user), "@%u", owner) < SHMBELL_ADDRESS_BYTES)
		memcpy(address + length, user, strlen(user) + 1);
}

static bool is_stopped(int pid)
{
	char path[32], line[128];
	const char *name_end;
	ssize_t bytes;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	bytes = read(fd, line, sizeof(line) - 1);
	close(fd);
	line[bytes > 0 ? bytes : 0] = '\0';
	name_end = strrchr(line, ')');
	return name_end && (!strncmp(name_end, ") T", 3) || !strncmp(name_end, ") t", 3));
}

static void describe_holders(const struct region_view *view, struct shmbell_region_info *info)
{
	for (int rank = 0; rank < MAX_RANKS; rank++) {
		struct shmbell_rank_info *holder = &info->rank[rank];

		holder->state = word_state(view->rank[rank].holder);
		holder->generation = word_generation(view->rank[rank].holder);
		holder->pid = view->rank[rank].pid;
		holder->peer = SHMBELL_ANY_RANK;
		if (holder->state != SHMBELL_PEER_HELD)
			continue;
		if (holder->pid > 0 && is_stopped(holder->pid))
			holder->flags |= SHMBELL_RANK_STOPPED;
		if (info->flags & SHMBELL_REGION_PARTIAL)
			info->ranks = rank + 1;
	}
}

static int describe(const struct observer *observer, const struct region_name *name,
		    struct shmbell_region_info *info)
{
	struct region_view view = { 0 };
	int ret = observer->open(name, SHM_DESCRIBE_BYTES, &view);

	if (ret)
		return ret;
	memset(info, 0, sizeof(*info));
	write_address(info->address, observer, name, view.owner);
	info->flags = view.shape.ranks ? 0 : SHMBELL_REGION_PARTIAL;
	info->ranks = (int32_t)view.shape.ranks;
	info->owner = view.owner;
	info->gid = view.gid;
	info->mode = view.shape.ranks ? view.mode | 0600 : 0;
	info->bytes = view.shape.bytes;
	for (size_t i = 0; i < VIEW_COUNTERS && view.counters[i].name; i++) {
		snprintf(info->counters[i].name, sizeof(info->counters[i].name), "%s",
			 view.counters[i].name);
		info->counters[i].value = view.counters[i].value;
	}
	describe_holders(&view, info);
	shm_describe(&view, info);
	observer->close(&view);
	return 0;
}

static int inspect(const struct address *address, struct shmbell_region_info *info)
{
	struct region_name name;
	struct fork_mark mark;

	for (const struct observer *const *observer = observers; *observer; observer++)
		if (!strncmp(address->text, (*observer)->scheme, address->name))
			return fork_mark_init(&mark)						?:
				       (*observer)->parse(address->text + address->name, &name) ?:
				       describe(*observer, &name, info);
	return fail(EOPNOTSUPP, "its backend cannot be observed");
}

int shmbell_inspect(const char *text, struct shmbell_region_info *info)
{
	struct address address;
	int ret;

	if (!info)
		return fail(EINVAL, "inspect: the place for the description is NULL");
	ret = address_parse(text, &address);
	if (ret)
		return ret;
	ret = inspect(&address, info);
	if (ret)
		error_prefix("cannot inspect %s: ", address.text);
	return ret;
}

/* Whether a kind's failure only means that it has nothing for this caller. */
static bool has_nothing(int error)
{
	return error == -ENODEV || error == -EACCES;
}

static int list_one(const struct region_name *name, void *context)
{
	struct listing *listing = context;
	int ret = describe(listing->observer, name, &listing->info);

	if (ret)
		return ret == -ENOENT || ret == -ENOTDIR || ret == -EACCES || ret == -EPROTO ? 0 :
											       ret;
	listing->result = listing->found(listing->context, &listing->info);
	return listing->result;
}

int shmbell_list(shmbell_list_fn *found, void *context)
{
	struct listing *listing;
	struct fork_mark mark;
	int ret;

	if (!found)
		return fail(EINVAL, "list: the function is NULL");
	listing = calloc(1, sizeof(*listing));
	if (!listing)
		return fail(ENOMEM, "list: out of memory");
	listing->found = found;
	listing->context = context;
	ret = fork_mark_init(&mark);
	for (size_t i = 0; !ret && observers[i]; i++) {
		listing->observer = observers[i];
		ret = observers[i]->list(list_one, listing);
		if (listing->result)
			break;
		if (has_nothing(ret))
			ret = 0;
		else if (ret)
			error_prefix("cannot list the regions of %s ", observers[i]->scheme);
	}
	free(listing);
	return ret;
}

static int subscribe(struct shmbell_monitor *monitor, const struct observer *observer)
{
	struct epoll_event event = { .events = EPOLLIN };
	struct region_stream *stream;
	int ret = observer->subscribe ? observer->subscribe(&stream) : -ENODEV;

	if (ret)
		return has_nothing(ret) ? 0 : ret;
	monitor->kind[monitor->count].observer = observer;
	monitor->kind[monitor->count++].stream = stream;
	if (epoll_ctl(monitor->fd, EPOLL_CTL_ADD, stream->fd, &event))
		return fail_errno("watch a descriptor");
	return 0;
}

static void destroy(struct shmbell_monitor *monitor)
{
	for (unsigned int i = 0; i < monitor->count; i++)
		monitor->kind[i].observer->unsubscribe(monitor->kind[i].stream);
	private_close(&monitor->fd);
	free(monitor);
}

int shmbell_monitor_open(struct shmbell_monitor **result)
{
	struct shmbell_monitor *monitor;
	struct fork_mark mark;
	int ret;

	if (!result)
		return fail(EINVAL, "monitor: the place for the monitor is NULL");
	*result = NULL;
	ret = fork_mark_init(&mark);
	if (ret)
		return ret;
	monitor = calloc(1, sizeof(*monitor));
	if (!monitor)
		return fail(ENOMEM, "monitor: out of memory");
	monitor->mark = mark;
	monitor->fd = private_fd(epoll_create1(EPOLL_CLOEXEC));
	ret = monitor->fd < 0 ? fail_errno("make an epoll set") : 0;
	for (size_t i = 0; !ret && i < MAX_KINDS && observers[i]; i++)
		ret = subscribe(monitor, observers[i]);
	if (ret) {
		error_prefix("monitor: ");
		destroy(monitor);
		return ret;
	}
	*result = monitor;
	return 0;
}

void shmbell_monitor_close(struct shmbell_monitor *monitor)
{
	/* A child has none of its descriptors. */
	if (monitor && !fork_mark_inherited(&monitor->mark))
		destroy(monitor);
}

static int check_monitor(const struct shmbell_monitor *monitor)
{
	if (!monitor)
		return fail(EINVAL, "monitor: the monitor is NULL");
	if (fork_mark_inherited(&monitor->mark))
		return fail(ECHILD, "monitor: it belongs to the process that opened it");
	return 0;
}

int shmbell_monitor_fd(const struct shmbell_monitor *monitor)
{
	return check_monitor(monitor) ?: monitor->fd;
}

int shmbell_monitor_read(struct shmbell_monitor *monitor, struct shmbell_event *event)
{
	int ret = check_monitor(monitor);

	if (ret)
		return ret;
	if (!event)
		return fail(EINVAL, "monitor: the place for the event is NULL");
	/* The kinds take turns, so that a busy one starves no other. */
	for (unsigned int i = 0; i < monitor->count; i++) {
		unsigned int turn = monitor->turn++ % monitor->count;
		const struct observer *observer = monitor->kind[turn].observer;
		struct region_event found;

		ret = observer->next(monitor->kind[turn].stream, &found);
		if (ret == -EAGAIN)
			continue;
		if (ret == -ENOBUFS)
			return fail(ENOBUFS,
				    "monitor: it fell behind, and may have lost events of %s",
				    observer->scheme);
		if (ret) {
			error_prefix("monitor: ");
			return ret;
		}
		*event = (struct shmbell_event){
			.rank = found.rank,
			.state = word_state(found.holder),
			.generation = word_generation(found.holder),
			.pid = found.pid,
		};
		write_address(event->address, observer, &found.name, found.name.owner);
		return 0;
	}
	return fail(EAGAIN, "monitor: nothing has happened");
}
