// SPDX-License-Identifier: MIT
/* A module whose replies are built well, and then perhaps damaged. */
#include "sockets.h"

#include <errno.h>
#include <linux/genetlink.h>
#include <string.h>
#include <sys/eventfd.h>

#include <shmbell/inspect.h>

#include "region/netlink.h"

#define FAMILY 77
#define BATCH 4
#define LONGEST_MESSAGE 512

static struct {
	int fd;
	uint16_t family;
	uint8_t command;
	uint32_t sequence, replies;
} request = { .fd = -1 };

ssize_t __real_send(int fd, const void *data, size_t bytes, int flags);

bool __wrap_kernel_module_loaded(void)
{
	return true;
}

int netlink_socket(void)
{
	request.fd = eventfd(0, EFD_CLOEXEC);
	return request.fd;
}

ssize_t __wrap_send(int fd, const void *data, size_t bytes, int flags)
{
	const struct nlmsghdr *header = data;

	if (fd != request.fd)
		return __real_send(fd, data, bytes, flags);
	request.family = header->nlmsg_type;
	request.command = ((const struct genlmsghdr *)mnl_nlmsg_get_payload(header))->cmd;
	request.sequence = header->nlmsg_seq;
	request.replies = 0;
	return (ssize_t)bytes;
}

static void put_attribute(struct nlmsghdr *header, uint16_t type, uint32_t choice)
{
	static const char text[SHMBELL_NAME_BYTES + 1] = { [0 ... SHMBELL_NAME_BYTES - 1] = 'n' };
	static const uint64_t params[4];

	switch (type) {
	case SHMBELL_A_NAME:
		mnl_attr_put_strz(header, type, text + (choice & 64 ? choice / 128 : 60));
		break;
	case SHMBELL_A_PARAMS:
		mnl_attr_put(header, type, sizeof(params), params);
		break;
	case SHMBELL_A_ID:
	case SHMBELL_A_BYTES:
	case SHMBELL_A_JOINS ... SHMBELL_A_DEATHS:
	case SHMBELL_A_RINGS ... SHMBELL_A_SLEEPS:
		mnl_attr_put_u64(header, type, 1);
		break;
	case SHMBELL_A_RANK:
		mnl_attr_put_u32(header, type, request.replies);
		break;
	default:
		mnl_attr_put_u32(header, type, (choice + 1) % 4);
	}
}

static size_t put_message(struct input *input, void *buffer)
{
	struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);
	struct genlmsghdr *generic = mnl_nlmsg_put_extra_header(header, sizeof(*generic));
	uint32_t kind = take_below(input, 4), choice = take_below(input, 256);

	header->nlmsg_type = request.family;
	header->nlmsg_seq = request.sequence;
	generic->cmd =
		request.command == SHMBELL_CMD_SUBSCRIBE ? SHMBELL_CMD_EVENT : request.command;
	if (kind == 3) {
		header->nlmsg_type = choice & 1 ? NLMSG_ERROR : NLMSG_DONE;
		*(int32_t *)generic = choice < 192 ? 0 : 192 - (int32_t)choice;
	} else if (request.family == GENL_ID_CTRL) {
		mnl_attr_put_u16(header, CTRL_ATTR_FAMILY_ID, FAMILY);
	} else {
		/* Any of them may come last, where a read past its end leaves the message. */
		for (uint32_t i = 0; i < SHMBELL_A_MAX; i++)
			put_attribute(header, (i + choice) % SHMBELL_A_MAX + 1, choice);
		request.replies++;
	}
	return take_damage(input, buffer, header->nlmsg_len);
}

/* Move the messages to the buffer's end, behind one that is skipped. The sanitizer guards that. */
static size_t move_to_end(char *buffer, size_t used, size_t room)
{
	size_t gap = (room - used) & ~(size_t)(MNL_ALIGNTO - 1);

	memmove(buffer + gap, buffer, used);
	*(struct nlmsghdr *)(void *)buffer = (struct nlmsghdr){ .nlmsg_len = (uint32_t)gap };
	return gap + used;
}

ssize_t __wrap_recvfrom(int fd, void *buffer, size_t room, int flags UNUSED,
			struct sockaddr_nl *from, socklen_t *length UNUSED)
{
	static const int errors[] = { EAGAIN, ENOBUFS, ENODEV, EINTR, EIO };
	uint32_t choice = take_below(script, 256);
	size_t used = 0;

	EXPECT(fd == request.fd && room >= (size_t)2 * BATCH * LONGEST_MESSAGE);
	if (!script->left || choice >= 250) {
		errno = script->left ? errors[choice % ARRAY_SIZE(errors)] : EAGAIN;
		return -1;
	}
	memset(buffer, 0, room);
	from->nl_pid = choice == 249;
	for (uint32_t i = 0; i <= choice % BATCH; i++)
		used = MNL_ALIGN(used) + put_message(script, (char *)buffer + MNL_ALIGN(used));
	if (choice == 248)
		return (ssize_t)room + 1;
	return (ssize_t)(choice & 4 ? move_to_end(buffer, used, room) : used);
}

/* The kernel may refuse a request with any errno. */
static int check(int result)
{
	EXPECT(result <= 0 && result > -4096);
	return expect_result(result, -result);
}

static int found(const struct region_name *name, void *context UNUSED)
{
	check_name(name);
	return 0;
}

static void inspect(void)
{
	static struct shmbell_region_info info;

	if (check(shmbell_inspect("kernel:fuzz", &info)))
		return;
	EXPECT(info.ranks > 0 && info.ranks <= MAX_RANKS && info.mode <= 0666);
	for (int rank = 0; rank < info.ranks; rank++)
		EXPECT(info.rank[rank].pid >= 0);
}

static void monitor(void)
{
	struct region_stream *stream;
	struct region_event event;

	if (check(kernel_observer.subscribe(&stream)))
		return;
	for (int ret = 0; ret != -EAGAIN;) {
		ret = kernel_observer.next(stream, &event);
		if (!ret)
			check_event(&event);
		else if (ret != -EAGAIN && ret != -ENOBUFS)
			expect_result(ret, EIO, ENODEV, EPROTO);
	}
	kernel_observer.unsubscribe(stream);
}

void fuzz_netlink(struct input *input)
{
	switch (take_below(input, 3)) {
	case 0:
		inspect();
		break;
	case 1:
		monitor();
		break;
	default:
		check(kernel_observer.list(found, NULL));
	}
	request.fd = -1;
}
