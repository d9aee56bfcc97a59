/* SPDX-License-Identifier: MIT */
/* The module's netlink family through libnl, which the library does not use. */
#ifndef SELFTESTS_KMOD_GENL_H
#define SELFTESTS_KMOD_GENL_H

#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>

#include "raw.h"

#define MAX_ENTRIES 2048
#define HAS(name) (1U << SHMBELL_A_##name)
#define OF(entry, name) ((entry).number[SHMBELL_A_##name])

/* One message. */
struct entry {
	int command;
	uint32_t has;
	char name[SHMBELL_NAME_BYTES];
	uint64_t params[4], number[SHMBELL_A_MAX + 1];
};

/* What has been received since the last request, or the last call of events(). */
static struct {
	struct entry entry[MAX_ENTRIES];
	int count, packets, error;
	bool done;
	char why[80]; /* the extended error */
} got;

static int family;

#define U32 .type = NLA_U32, .maxlen = 4
#define U64 .type = NLA_U64, .maxlen = 8

static const struct nla_policy policy[SHMBELL_A_MAX + 1] = {
	[SHMBELL_A_ID] = { U64 },
	[SHMBELL_A_NAME] = { .type = NLA_STRING, .maxlen = SHMBELL_NAME_BYTES },
	[SHMBELL_A_OWNER] = { U32 },
	[SHMBELL_A_GID] = { U32 },
	[SHMBELL_A_MODE] = { U32 },
	[SHMBELL_A_PROTOCOL] = { U32 },
	[SHMBELL_A_RANKS] = { U32 },
	[SHMBELL_A_BYTES] = { U64 },
	[SHMBELL_A_PARAMS] = { .minlen = 32, .maxlen = 32 },
	[SHMBELL_A_JOINS] = { U64 },
	[SHMBELL_A_LEAVES] = { U64 },
	[SHMBELL_A_DEATHS] = { U64 },
	[SHMBELL_A_RANK] = { U32 },
	[SHMBELL_A_STATE] = { U32 },
	[SHMBELL_A_GENERATION] = { U32 },
	[SHMBELL_A_PID] = { U32 },
	[SHMBELL_A_RINGS] = { U64 },
	[SHMBELL_A_SLEEPS] = { U64 },
	[SHMBELL_A_UNMAPPED] = { .type = NLA_FLAG },
};

static inline int on_message(struct nl_msg *message, void *unused)
{
	struct nlattr *found[SHMBELL_A_MAX + 1];
	struct nlmsghdr *header = nlmsg_hdr(message);
	struct entry *entry = &got.entry[got.count];

	if (got.count++ == MAX_ENTRIES || header->nlmsg_type != family ||
	    genlmsg_parse(header, 0, found, SHMBELL_A_MAX, policy))
		abort();
	*entry = (struct entry){ .command = genlmsg_hdr(header)->cmd };
	for (int type = SHMBELL_A_ID; type <= SHMBELL_A_MAX; type++) {
		if (!found[type])
			continue;
		entry->has |= 1U << type;
		if (type == SHMBELL_A_NAME)
			nla_strlcpy(entry->name, found[type], sizeof(entry->name));
		else if (type == SHMBELL_A_PARAMS)
			nla_memcpy(entry->params, found[type], sizeof(entry->params));
		else if (policy[type].type == NLA_U32)
			entry->number[type] = nla_get_u32(found[type]);
		else if (policy[type].type == NLA_U64)
			entry->number[type] = nla_get_u64(found[type]);
	}
	return NL_OK;
}

static inline int on_done(struct nl_msg *message, void *unused)
{
	memcpy(&got.error, nlmsg_data(nlmsg_hdr(message)), sizeof(got.error));
	got.done = true;
	return NL_STOP;
}

static inline int on_error(struct sockaddr_nl *from, struct nlmsgerr *error, void *unused)
{
	struct nlmsghdr *header = (struct nlmsghdr *)error - 1;
	int echo = header->nlmsg_flags & NLM_F_CAPPED ? 0 : nlmsg_datalen(&error->msg);
	struct nlattr *why = nlmsg_find_attr(header, (int)sizeof(*error) + echo, NLMSGERR_ATTR_MSG);

	if (why)
		nla_strlcpy(got.why, why, sizeof(got.why));
	got.error = error->error;
	got.done = true;
	return NL_STOP;
}

/* libnl would read a whole dump in one go. Ending each read here lets a test act in between. */
static bool may_receive;

static inline int on_receive(struct nl_sock *sock, struct sockaddr_nl *from, unsigned char **data,
			     struct ucred **credentials)
{
	int bytes;

	if (!may_receive)
		return 0;
	may_receive = false;
	bytes = nl_recv(sock, from, data, credentials);
	if (bytes < 0)
		got.error = -errno;
	got.packets += bytes > 0;
	return bytes;
}

static inline struct nl_sock *client(void)
{
	struct nl_sock *sock = nl_socket_alloc();
	struct nl_cb *callbacks;

	if (!sock || genl_connect(sock))
		abort();
	/* First, since the kernel sizes its packets by the largest buffer that it has seen. */
	nl_socket_set_msg_buf_size(sock, 8192);
	family = genl_ctrl_resolve(sock, SHMBELL_GENL_NAME);
	if (family < 0 || nl_socket_set_nonblocking(sock))
		abort();
	nl_socket_disable_seq_check(sock);
	setsockopt(nl_socket_get_fd(sock), SOL_NETLINK, NETLINK_EXT_ACK, &(int){ 1 }, sizeof(int));
	callbacks = nl_socket_get_cb(sock);
	nl_cb_set(callbacks, NL_CB_VALID, NL_CB_CUSTOM, on_message, NULL);
	nl_cb_set(callbacks, NL_CB_FINISH, NL_CB_CUSTOM, on_done, NULL);
	nl_cb_set(callbacks, NL_CB_ACK, NL_CB_CUSTOM, on_done, NULL);
	nl_cb_err(callbacks, NL_CB_CUSTOM, on_error, NULL);
	nl_cb_overwrite_recv(callbacks, on_receive);
	nl_cb_put(callbacks);
	return sock;
}

static inline void forget(void)
{
	got.count = got.packets = got.error = 0;
	got.done = false;
	got.why[0] = 0;
}

/* Read one packet, and say whether more may follow. */
static inline bool receive_one(struct nl_sock *sock)
{
	may_receive = true;
	nl_recvmsgs_default(sock);
	return !got.done && !got.error;
}

/* Return how many messages came, or the kernel's error. */
static inline int receive_rest(struct nl_sock *sock)
{
	while (receive_one(sock))
		;
	return got.error ?: got.count;
}

static inline struct nl_msg *request(int command, int flags)
{
	struct nl_msg *message = nlmsg_alloc();

	if (!message || !genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, family, 0, flags, command,
				     SHMBELL_GENL_VERSION))
		abort();
	return message;
}

static inline void send_request(struct nl_sock *sock, struct nl_msg *message)
{
	forget();
	if (nl_send_auto(sock, message) < 0)
		abort();
	nlmsg_free(message);
}

static inline int ask(struct nl_sock *sock, struct nl_msg *message)
{
	send_request(sock, message);
	return receive_rest(sock);
}

static inline int regions(struct nl_sock *sock)
{
	return ask(sock, request(SHMBELL_CMD_GET_REGION, NLM_F_DUMP));
}

static inline int ranks(struct nl_sock *sock)
{
	return ask(sock, request(SHMBELL_CMD_GET_RANK, NLM_F_DUMP));
}

static inline int subscribe(struct nl_sock *sock)
{
	return ask(sock, request(SHMBELL_CMD_SUBSCRIBE, 0));
}

/* Events are queued before the call that causes them returns, so there is nothing to wait for. */
static inline int events(struct nl_sock *sock)
{
	int result;

	forget();
	result = receive_rest(sock);
	return result == -EAGAIN ? got.count : result;
}

#endif
