// SPDX-License-Identifier: MIT
/*
 * libmnl builds and parses the messages. The socket is our own, since libmnl's can neither be kept
 * from forked children nor say who sent a message.
 */
#include "region/netlink.h"

#include <linux/genetlink.h>
#include <string.h>

#include "base/error.h"
#include "base/fork.h"

#define EVENT_BUFFER_BYTES (1 << 20) /* the kernel cuts this to net.core.rmem_max */

#define OF_REGION 1
#define OF_RANK 2

static const struct field {
	uint8_t of, type;
	uint64_t max;
} fields[SHMBELL_A_MAX + 1] = {
	[SHMBELL_A_ID] = { OF_REGION | OF_RANK, MNL_TYPE_U64, UINT64_MAX },
	[SHMBELL_A_NAME] = { OF_REGION | OF_RANK, MNL_TYPE_NUL_STRING, SHMBELL_NAME_BYTES - 1 },
	[SHMBELL_A_OWNER] = { OF_REGION | OF_RANK, MNL_TYPE_U32, UINT32_MAX },
	[SHMBELL_A_GID] = { OF_REGION, MNL_TYPE_U32, UINT32_MAX },
	[SHMBELL_A_MODE] = { OF_REGION, MNL_TYPE_U32, 0666 },
	[SHMBELL_A_PROTOCOL] = { OF_REGION, MNL_TYPE_U32, UINT32_MAX },
	[SHMBELL_A_RANKS] = { OF_REGION, MNL_TYPE_U32, MAX_RANKS },
	[SHMBELL_A_BYTES] = { OF_REGION, MNL_TYPE_U64, INT64_MAX },
	[SHMBELL_A_PARAMS] = { OF_REGION, MNL_TYPE_BINARY, 0 },
	[SHMBELL_A_JOINS] = { OF_REGION, MNL_TYPE_U64, UINT64_MAX },
	[SHMBELL_A_LEAVES] = { OF_REGION, MNL_TYPE_U64, UINT64_MAX },
	[SHMBELL_A_DEATHS] = { OF_REGION, MNL_TYPE_U64, UINT64_MAX },
	[SHMBELL_A_RANK] = { OF_RANK, MNL_TYPE_U32, MAX_RANKS - 1 },
	[SHMBELL_A_STATE] = { OF_RANK, MNL_TYPE_U32, SHMBELL_HOLDER_DIED },
	[SHMBELL_A_GENERATION] = { OF_RANK, MNL_TYPE_U32, GENERATION_MASK },
	[SHMBELL_A_PID] = { OF_RANK, MNL_TYPE_U32, INT32_MAX },
	[SHMBELL_A_RINGS] = { OF_RANK, MNL_TYPE_U64, UINT64_MAX },
	[SHMBELL_A_SLEEPS] = { OF_RANK, MNL_TYPE_U64, UINT64_MAX },
};

static int malformed(void)
{
	return fail(EPROTO, "the module sent a malformed netlink message");
}

static int not_loaded(void)
{
	return fail(ENODEV, "the shmbell module is not loaded");
}

/* The first attribute of @type in a message that has room for its generic header, or NULL. */
static const struct nlattr *find(const struct nlmsghdr *header, int type)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, header, GENL_HDRLEN)
		if (mnl_attr_get_type(attribute) == type)
			return attribute;
	return NULL;
}

static bool read_field(const struct nlmsghdr *header, int type, struct netlink_message *message)
{
	const struct nlattr *attribute = find(header, type);
	const struct field *field = &fields[type];
	uint64_t *number = &message->number[type];

	if (!attribute || mnl_attr_validate(attribute, field->type))
		return false;
	switch (field->type) {
	case MNL_TYPE_BINARY:
		if (mnl_attr_get_payload_len(attribute) != sizeof(message->params))
			return false;
		memcpy(message->params, mnl_attr_get_payload(attribute), sizeof(message->params));
		return true;
	case MNL_TYPE_NUL_STRING:
		*number = strlen(mnl_attr_get_str(attribute));
		memcpy(message->name.text, mnl_attr_get_str(attribute),
		       min_u64(*number, field->max));
		return *number && *number <= field->max;
	case MNL_TYPE_U32:
		*number = mnl_attr_get_u32(attribute);
		return *number <= field->max;
	default:
		*number = mnl_attr_get_u64(attribute);
		return *number <= field->max;
	}
}

static uint8_t command_of(const struct nlmsghdr *header)
{
	return ((const struct genlmsghdr *)mnl_nlmsg_get_payload(header))->cmd;
}

/* The caller could neither name such a region, nor tell it from one of the overflow uid's. */
static bool owner_is_unmapped(const struct nlmsghdr *header)
{
	return find(header, SHMBELL_A_UNMAPPED);
}

static int parse(const struct nlmsghdr *header, struct netlink_message *message)
{
	uint8_t of = command_of(header) == SHMBELL_CMD_GET_REGION ? OF_REGION : OF_RANK;

	*message = (struct netlink_message){ 0 };
	for (int type = 0; type <= SHMBELL_A_MAX; type++)
		if ((fields[type].of & of) && !read_field(header, type, message))
			return malformed();
	message->name.owner = (uid_t)message->number[SHMBELL_A_OWNER];
	return 0;
}

static int refill(struct netlink *link)
{
	struct sockaddr_nl from = { 0 };
	socklen_t length = sizeof(from);
	ssize_t bytes;

	do
		bytes = recvfrom(link->fd, link->buffer, sizeof(link->buffer),
				 MSG_DONTWAIT | MSG_TRUNC, (struct sockaddr *)&from, &length);
	while (bytes < 0 ? errno == EINTR : from.nl_pid != 0);
	if (bytes < 0 && (errno == EAGAIN || errno == ENOBUFS))
		return errno == EAGAIN ? -EAGAIN : -ENOBUFS;
	if (bytes < 0)
		return errno == ENODEV ? fail(ENODEV, "the shmbell module was unloaded") :
					 fail_errno("receive from netlink");
	if (bytes > (ssize_t)sizeof(link->buffer))
		return malformed();
	link->next = (const struct nlmsghdr *)link->buffer;
	link->left = (int)bytes;
	return 0;
}

/* The next message from the kernel. It has room for a generic header, or for an error number. */
static int receive(struct netlink *link, const struct nlmsghdr **header)
{
	int ret = link->left > 0 ? 0 : refill(link);

	if (ret)
		return ret;
	*header = link->next;
	/* libmnl compares the length as a signed number. */
	if (!mnl_nlmsg_ok(*header, link->left) || (*header)->nlmsg_len > sizeof(link->buffer) ||
	    mnl_nlmsg_get_payload_len(*header) < GENL_HDRLEN) {
		link->left = 0;
		return malformed();
	}
	link->next = mnl_nlmsg_next(*header, &link->left);
	return 0;
}

static struct nlmsghdr *request_start(struct netlink *link, uint8_t command, uint16_t flags)
{
	struct nlmsghdr *header;
	struct genlmsghdr *generic;

	memset(link->buffer, 0, sizeof(link->buffer)); /* libmnl leaves padding as it is */
	link->left = 0;
	header = mnl_nlmsg_put_header(link->buffer);
	header->nlmsg_type = link->family;
	header->nlmsg_flags = NLM_F_REQUEST | flags;
	header->nlmsg_seq = ++link->sequence;
	generic = mnl_nlmsg_put_extra_header(header, sizeof(*generic));
	generic->cmd = command;
	generic->version = SHMBELL_GENL_VERSION;
	return header;
}

static int request_send(struct netlink *link, const struct nlmsghdr *header)
{
	return send(link->fd, header, header->nlmsg_len, 0) < 0 ? fail_errno("send to netlink") : 0;
}

static int refused(int error)
{
	if (error > 0 || error < -4095)
		return malformed();
	if (error == -ENOENT)
		return not_loaded();
	if (error == -ENOSPC)
		return fail(ENOSPC, "the module allows %d subscribers a user, and %d in all",
			    SHMBELL_MAX_USER_SUBSCRIBERS, SHMBELL_MAX_SUBSCRIBERS);
	return fail(-error, "netlink refused the request: %s", text_errno(-error).s);
}

/* Give 1 and the next reply, or 0 after the last. The kernel answers at once, so this never waits. */
static int request_reply(struct netlink *link, const struct nlmsghdr **header)
{
	int ret, error;

	/* Events may come before the answer to a subscription. */
	do
		ret = receive(link, header);
	while (!ret && (*header)->nlmsg_seq != link->sequence);
	if (ret == -EAGAIN || ret == -ENOBUFS)
		return fail(ret == -EAGAIN ? EPROTO : ENOBUFS, "the module's reply was lost");
	if (ret)
		return ret;
	if ((*header)->nlmsg_type == link->family)
		return 1;
	if ((*header)->nlmsg_type != NLMSG_DONE && (*header)->nlmsg_type != NLMSG_ERROR)
		return malformed();
	memcpy(&error, mnl_nlmsg_get_payload(*header), sizeof(error));
	return error ? refused(error) : 0;
}

static int find_family(struct netlink *link)
{
	struct nlmsghdr *request = request_start(link, CTRL_CMD_GETFAMILY, 0);
	const struct nlmsghdr *reply;
	const struct nlattr *id;
	int ret;

	mnl_attr_put_strz(request, CTRL_ATTR_FAMILY_NAME, SHMBELL_GENL_NAME);
	ret = request_send(link, request);
	if (ret)
		return ret;
	ret = request_reply(link, &reply);
	if (ret <= 0)
		return ret ?: malformed();
	id = find(reply, CTRL_ATTR_FAMILY_ID);
	if (!id || mnl_attr_validate(id, MNL_TYPE_U16) || mnl_attr_get_u16(id) <= GENL_ID_CTRL)
		return malformed();
	link->family = mnl_attr_get_u16(id);
	return 0;
}

int netlink_open(struct netlink *link)
{
	int ret;

	/* Asking for a family that is missing would have the kernel run modprobe. */
	if (!kernel_module_loaded())
		return not_loaded();
	link->family = GENL_ID_CTRL;
	link->sequence = 0;
	link->fd = private_fd(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_GENERIC));
	if (link->fd < 0 && (errno == EPERM || errno == EAFNOSUPPORT))
		errno = EACCES;
	if (link->fd < 0)
		return fail_errno("open a netlink socket");
	ret = find_family(link);
	if (ret)
		netlink_close(link);
	return ret;
}

void netlink_close(struct netlink *link)
{
	private_close(&link->fd);
}

int netlink_dump(struct netlink *link, uint8_t command, const struct region_name *name,
		 netlink_reply_fn *reply, void *context)
{
	struct nlmsghdr *request = request_start(link, command, NLM_F_DUMP);
	struct netlink_message message;
	const struct nlmsghdr *header;
	int ret;

	if (name) {
		mnl_attr_put_strz(request, SHMBELL_A_NAME, name->text);
		mnl_attr_put_u32(request, SHMBELL_A_OWNER, name->owner);
	}
	ret = request_send(link, request);
	while (!ret && (ret = request_reply(link, &header)) > 0) {
		if (command_of(header) != command)
			return malformed();
		ret = owner_is_unmapped(header) ? 0 :
		      parse(header, &message)	?:
						  reply(&message, context);
	}
	return ret;
}

int netlink_subscribe(struct netlink *link)
{
	const struct nlmsghdr *header;
	int bytes = EVENT_BUFFER_BYTES, ret;

	setsockopt(link->fd, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof(bytes));
	ret = request_send(link, request_start(link, SHMBELL_CMD_SUBSCRIBE, NLM_F_ACK)) ?:
		      request_reply(link, &header);
	/* Only a subscriber overflows, and then the answer may be among what it lost. */
	if (ret == -ENOBUFS)
		return 0;
	return ret > 0 ? malformed() : ret;
}

int netlink_event(struct netlink *link, struct netlink_message *message)
{
	const struct nlmsghdr *header;
	int ret;

	/* A later module may send other things. */
	do
		ret = receive(link, &header);
	while (!ret && (header->nlmsg_type != link->family ||
			command_of(header) != SHMBELL_CMD_EVENT || owner_is_unmapped(header)));
	ret = ret ?: parse(header, message);
	return !ret && message->number[SHMBELL_A_STATE] == SHMBELL_HOLDER_NEVER_HELD ? malformed() :
										       ret;
}
