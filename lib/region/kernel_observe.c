// SPDX-License-Identifier: MIT
/* Observing regions in the module. Only their memory needs the node; the rest comes by netlink. */
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/fork.h"
#include "region/netlink.h"
#include "region/observe.h"

enum counter {
	JOINS,
	LEAVES,
	DEATHS,
	RINGS,
	SLEEPS,
	COUNTERS
};

struct listing {
	region_found_fn *found;
	void *context;
};

struct look {
	struct region_view *view;
	uint64_t id; /* of the region that is meant, or 0 until it is known */
	uint32_t ranks, held;
};

struct stream {
	struct region_stream base;
	struct netlink link;
};

static uint32_t holder_of(const struct netlink_message *message)
{
	return holder_word((uint32_t)message->number[SHMBELL_A_GENERATION],
			   (uint32_t)message->number[SHMBELL_A_STATE]);
}

static int list_region(const struct netlink_message *message, void *context)
{
	struct listing *listing = context;

	return listing->found(&message->name, listing->context);
}

static int kernel_list(region_found_fn *found, void *context)
{
	struct listing listing = { found, context };
	struct netlink link;
	int ret = netlink_open(&link);

	if (ret)
		return ret;
	ret = netlink_dump(&link, SHMBELL_CMD_GET_REGION, NULL, list_region, &listing);
	netlink_close(&link);
	return ret;
}

static int no_region(void)
{
	return fail(ENOENT, "there is no such region");
}

/* Set *@fd and the region's id, unless the node is out of reach. */
static int observe(const struct region_name *name, int *fd, uint64_t *id)
{
	struct shmbell_ioc_observe arg = { .size = sizeof(arg), .owner = name->owner };
	int node = kernel_open_node(), error;

	if (node < 0)
		return errno == EMFILE || errno == ENFILE ? fail_errno("open " KERNEL_NODE) : 0;
	memcpy(arg.name, name->text, sizeof(arg.name));
	*fd = private_fd(ioctl(node, SHMBELL_IOC_OBSERVE, &arg));
	error = *fd < 0 ? errno : 0;
	close(node);
	*id = arg.id;

	switch (error) {
	case 0:
	case ENOTTY: /* not the module's node */
		return 0;
	case ENOENT:
		return no_region();
	case EINVAL:
		return region_owner_unmapped(name);
	case EACCES:
		return fail(EACCES, "the mode and group that user %u gave it do not admit user %u",
			    name->owner, geteuid());
	default:
		return fail(error, "cannot observe it: %s", text_errno(error).s);
	}
}

static int look_region(const struct netlink_message *message, void *context)
{
	const uint64_t *number = message->number;
	struct look *look = context;
	struct region_view *view = look->view;

	if (look->id && look->id != number[SHMBELL_A_ID])
		return 0;
	look->id = number[SHMBELL_A_ID];
	view->shape.protocol = (uint32_t)number[SHMBELL_A_PROTOCOL];
	view->shape.ranks = (uint32_t)number[SHMBELL_A_RANKS];
	view->shape.bytes = number[SHMBELL_A_BYTES];
	memcpy(view->shape.params, message->params, sizeof(view->shape.params));
	view->mode = (uint32_t)number[SHMBELL_A_MODE];
	view->gid = (uint32_t)number[SHMBELL_A_GID];
	view->counters[JOINS].value = number[SHMBELL_A_JOINS];
	view->counters[LEAVES].value = number[SHMBELL_A_LEAVES];
	view->counters[DEATHS].value = number[SHMBELL_A_DEATHS];
	return 0;
}

static int look_rank(const struct netlink_message *message, void *context)
{
	const uint64_t *number = message->number;
	struct look *look = context;
	struct region_view *view = look->view;

	if (look->id != number[SHMBELL_A_ID])
		return 0;
	if (number[SHMBELL_A_RANK] != look->ranks || look->ranks >= view->shape.ranks)
		return fail(EPROTO, "the module sent rank %u of %u out of turn",
			    (uint32_t)number[SHMBELL_A_RANK], view->shape.ranks);
	view->rank[look->ranks].holder = holder_of(message);
	view->rank[look->ranks++].pid = (int)number[SHMBELL_A_PID];
	look->held += word_held(holder_of(message));
	view->counters[RINGS].value += number[SHMBELL_A_RINGS];
	view->counters[SLEEPS].value += number[SHMBELL_A_SLEEPS];
	return 0;
}

/* The region may go at any step, and another take its name. */
static int look_up(struct netlink *link, const struct region_name *name, struct look *look)
{
	int ret = netlink_dump(link, SHMBELL_CMD_GET_REGION, name, look_region, look);

	if (!ret && look->view->shape.ranks)
		ret = netlink_dump(link, SHMBELL_CMD_GET_RANK, name, look_rank, look);
	if (!ret && (!look->held || look->ranks < look->view->shape.ranks))
		return no_region();
	return ret;
}

static int map(struct region_view *view, int fd, size_t bytes)
{
	bytes = (size_t)min_u64(bytes, view->shape.bytes);
	if (fd < 0 || !bytes)
		return 0;
	view->memory = private_map(fd, SHMBELL_OFFSET_MEMORY, bytes, PROT_READ);
	if (!view->memory)
		return fail_errno("map the region");
	view->mapped_bytes = bytes;
	return 0;
}

static int kernel_open(const struct region_name *name, size_t bytes, struct region_view *view)
{
	static const char *const counters[COUNTERS] = {
		[JOINS] = "joins", [LEAVES] = "leaves", [DEATHS] = "deaths",
		[RINGS] = "rings", [SLEEPS] = "sleeps",
	};
	struct look look = { .view = view };
	struct netlink link;
	int fd = -1, ret = netlink_open(&link);

	if (ret)
		return ret;
	view->owner = name->owner;
	for (int i = 0; i < COUNTERS; i++)
		view->counters[i].name = counters[i];
	ret = observe(name, &fd, &look.id) ?: look_up(&link, name, &look) ?: map(view, fd, bytes);
	private_close(&fd);
	netlink_close(&link);
	return ret;
}

static void kernel_close(struct region_view *view)
{
	if (view->memory)
		munmap((void *)view->memory, view->mapped_bytes);
}

static void kernel_unsubscribe(struct region_stream *base)
{
	struct stream *stream = container_of(base, struct stream, base);

	netlink_close(&stream->link);
	free(stream);
}

static int kernel_subscribe(struct region_stream **result)
{
	struct stream *stream = malloc(sizeof(*stream));
	int ret;

	if (!stream)
		return fail(ENOMEM, "out of memory");
	stream->link.fd = -1;
	ret = netlink_open(&stream->link) ?: netlink_subscribe(&stream->link);
	if (ret) {
		kernel_unsubscribe(&stream->base);
		return ret;
	}
	stream->base.fd = stream->link.fd;
	*result = &stream->base;
	return 0;
}

static int kernel_next(struct region_stream *base, struct region_event *event)
{
	struct netlink_message message;
	int ret = netlink_event(&container_of(base, struct stream, base)->link, &message);

	if (ret)
		return ret;
	*event = (struct region_event){
		.name = message.name,
		.rank = (int)message.number[SHMBELL_A_RANK],
		.pid = (int)message.number[SHMBELL_A_PID],
		.holder = holder_of(&message),
	};
	return 0;
}

const struct observer kernel_observer = {
	.scheme = "kernel:",
	.parse = region_name_parse,
	.list = kernel_list,
	.open = kernel_open,
	.close = kernel_close,
	.subscribe = kernel_subscribe,
	.next = kernel_next,
	.unsubscribe = kernel_unsubscribe,
};
