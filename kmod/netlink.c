// SPDX-License-Identifier: GPL-2.0
/* The generic netlink family: dumps of regions and ranks, and events. */
#include <linux/pid_namespace.h>
#include <net/genetlink.h>
#include <net/sock.h>

#include "core.h"

/* Whose rights and namespaces a socket sees by. */
struct viewer {
	const struct cred *cred;
	struct pid_namespace *pids;
	bool sees_all;
};

struct dump {
	struct viewer viewer;
	struct shmbell_cursor at;
};

struct subscriber {
	struct list_head node;
	struct viewer viewer;
	struct sock *sock;
};

static struct genl_family family;
static LIST_HEAD(subscribers);
static DEFINE_MUTEX(subscribers_lock); /* guards the list; nests in region->lock */

/* The opener's rights and not the sender's, who may be a set-uid program writing to its stdout. */
static void viewer_get(struct viewer *viewer, const struct sk_buff *request)
{
	const struct file *file = NETLINK_CB(request).sk->sk_socket->file;

	viewer->cred = get_cred(file ? file->f_cred : current_cred());
	viewer->pids = get_pid_ns(task_active_pid_ns(current));
	viewer->sees_all = file && file_ns_capable(file, &init_user_ns, CAP_SYS_PTRACE);
}

static void viewer_put(struct viewer *viewer)
{
	put_cred(viewer->cred);
	put_pid_ns(viewer->pids);
}

static bool viewer_sees(const struct viewer *viewer, const struct shmbell_region *region)
{
	const struct cred *own = override_creds(viewer->cred);
	bool admitted = shmbell_region_admits(region);

	revert_creds(own);
	return admitted || viewer->sees_all;
}

static bool put_u64(struct sk_buff *skb, int type, u64 value)
{
	return !nla_put_u64_64bit(skb, type, value, SHMBELL_A_PAD);
}

static bool put_u32(struct sk_buff *skb, int type, u32 value)
{
	return !nla_put_u32(skb, type, value);
}

static bool put_region(struct sk_buff *skb, const struct viewer *viewer,
		       const struct shmbell_region *region)
{
	const struct shmbell_shape *shape = &region->shape;

	return put_u32(skb, SHMBELL_A_GID, from_kgid_munged(viewer->cred->user_ns, region->gid)) &&
	       put_u32(skb, SHMBELL_A_MODE, region->mode) &&
	       put_u32(skb, SHMBELL_A_PROTOCOL, shape->protocol) &&
	       put_u32(skb, SHMBELL_A_RANKS, shape->ranks) &&
	       put_u64(skb, SHMBELL_A_BYTES, shape->bytes) &&
	       !nla_put(skb, SHMBELL_A_PARAMS, sizeof(shape->params), shape->params) &&
	       put_u64(skb, SHMBELL_A_JOINS, region->changes[SHMBELL_HOLDER_HELD]) &&
	       put_u64(skb, SHMBELL_A_LEAVES, region->changes[SHMBELL_HOLDER_LEFT]) &&
	       put_u64(skb, SHMBELL_A_DEATHS, region->changes[SHMBELL_HOLDER_DIED]);
}

static bool put_rank(struct sk_buff *skb, const struct viewer *viewer, struct shmbell_slot *slot,
		     u32 rank)
{
	u32 generation = shmbell_holder_generation(slot->status->holder);
	u64 rings, sleeps;

	spin_lock_irq(&slot->sleepers.lock);
	rings = slot->rings;
	sleeps = slot->sleeps;
	spin_unlock_irq(&slot->sleepers.lock);

	return put_u32(skb, SHMBELL_A_RANK, rank) &&
	       put_u32(skb, SHMBELL_A_STATE, shmbell_holder_state(slot->status->holder)) &&
	       put_u32(skb, SHMBELL_A_GENERATION, generation) &&
	       put_u32(skb, SHMBELL_A_PID, pid_nr_ns(slot->pid[generation & 1], viewer->pids)) &&
	       put_u64(skb, SHMBELL_A_RINGS, rings) && put_u64(skb, SHMBELL_A_SLEEPS, sleeps);
}

/* Finish the message at @header, or take it back if it does not fit. */
static bool put_message(struct sk_buff *skb, void *header, const struct viewer *viewer,
			struct shmbell_region *region, u8 command, u32 rank)
{
	uid_t owner = from_kuid_munged(viewer->cred->user_ns, region->owner);
	bool named = uid_eq(shmbell_user(viewer->cred, owner), region->owner);
	bool fits;

	lockdep_assert_held(&region->lock);
	fits = header && put_u64(skb, SHMBELL_A_ID, region->id) &&
	       !nla_put_string(skb, SHMBELL_A_NAME, region->name) &&
	       put_u32(skb, SHMBELL_A_OWNER, owner) &&
	       (named || !nla_put_flag(skb, SHMBELL_A_UNMAPPED)) &&
	       (command == SHMBELL_CMD_GET_REGION ?
			put_region(skb, viewer, region) :
			put_rank(skb, viewer, &region->slots[rank], rank));
	if (fits)
		genlmsg_end(skb, header);
	else
		genlmsg_cancel(skb, header);
	return fits;
}

static int dump_start(struct netlink_callback *cb)
{
	BUILD_BUG_ON(sizeof(struct dump) > sizeof(cb->ctx));
	viewer_get(&((struct dump *)cb->ctx)->viewer, cb->skb);
	return 0;
}

static int dump_done(struct netlink_callback *cb)
{
	viewer_put(&((struct dump *)cb->ctx)->viewer);
	return 0;
}

/* Return false if @skb is full. */
static bool dump_region(struct sk_buff *skb, struct netlink_callback *cb,
			struct shmbell_region *region)
{
	const struct nlattr *owner = nlmsg_find_attr(cb->nlh, GENL_HDRLEN, SHMBELL_A_OWNER);
	const struct nlattr *name = nlmsg_find_attr(cb->nlh, GENL_HDRLEN, SHMBELL_A_NAME);
	u8 command = ((struct genlmsghdr *)nlmsg_data(cb->nlh))->cmd;
	u32 count = command == SHMBELL_CMD_GET_RANK ? region->shape.ranks : 1;
	struct dump *dump = (struct dump *)cb->ctx;
	const struct cred *cred = dump->viewer.cred;

	if ((owner && !uid_eq(shmbell_user(cred, nla_get_u32(owner)), region->owner)) ||
	    (name && nla_strcmp(name, region->name)) || !viewer_sees(&dump->viewer, region))
		return true;

	mutex_lock(&region->lock);
	for (; dump->at.rank < count; dump->at.rank++) {
		void *header = genlmsg_put(skb, NETLINK_CB(cb->skb).portid, cb->nlh->nlmsg_seq,
					   &family, NLM_F_MULTI, command);

		if (!put_message(skb, header, &dump->viewer, region, command, dump->at.rank))
			break;
	}
	mutex_unlock(&region->lock);
	return dump->at.rank == count;
}

static int dump_next(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct shmbell_cursor *at = &((struct dump *)cb->ctx)->at;
	struct shmbell_region *region;

	while ((region = shmbell_region_seek(at))) {
		bool whole = dump_region(skb, cb, region);

		shmbell_region_put(region);
		if (!whole)
			return (int)skb->len;
		at->id++;
		at->rank = 0;
		cond_resched();
	}
	return 0;
}

static int subscriber_add(struct subscriber *fresh, struct netlink_ext_ack *extack)
{
	unsigned int all = 0, own = 0;
	struct subscriber *other;

	lockdep_assert_held(&subscribers_lock);
	list_for_each_entry(other, &subscribers, node) {
		if (other->sock == fresh->sock) {
			NL_SET_ERR_MSG_MOD(extack, "this socket has subscribed already");
			return -EEXIST;
		}
		own += uid_eq(other->viewer.cred->euid, fresh->viewer.cred->euid);
		all++;
	}
	if (own >= SHMBELL_MAX_USER_SUBSCRIBERS) {
		NL_SET_ERR_MSG_MOD(extack, "this user has too many subscribers");
		return -ENOSPC;
	}
	if (all >= SHMBELL_MAX_SUBSCRIBERS) {
		NL_SET_ERR_MSG_MOD(extack, "the machine has too many subscribers");
		return -ENOSPC;
	}
	list_add(&fresh->node, &subscribers);
	return 0;
}

static void subscriber_free(struct subscriber *subscriber)
{
	viewer_put(&subscriber->viewer);
	sock_put(subscriber->sock);
	kfree(subscriber);
}

static void subscriber_fail(struct subscriber *subscriber, int error)
{
	WRITE_ONCE(subscriber->sock->sk_err, error);
	subscriber->sock->sk_error_report(subscriber->sock);
}

static int subscribe(struct sk_buff *request, struct genl_info *info)
{
	struct subscriber *subscriber = kzalloc(sizeof(*subscriber), GFP_KERNEL_ACCOUNT);
	int err;

	if (!subscriber)
		return -ENOMEM;
	viewer_get(&subscriber->viewer, request);
	subscriber->sock = NETLINK_CB(request).sk;
	sock_hold(subscriber->sock);

	mutex_lock(&subscribers_lock);
	err = subscriber_add(subscriber, info->extack);
	mutex_unlock(&subscribers_lock);
	if (err)
		subscriber_free(subscriber);
	return err;
}

/* Drop the subscribers whose socket is closed, or @all. */
static void subscribers_drop(bool all)
{
	struct subscriber *subscriber, *next;

	mutex_lock(&subscribers_lock);
	list_for_each_entry_safe(subscriber, next, &subscribers, node) {
		if (all || sock_flag(subscriber->sock, SOCK_DEAD)) {
			subscriber_fail(subscriber, ENODEV);
			list_del(&subscriber->node);
			subscriber_free(subscriber);
		}
	}
	mutex_unlock(&subscribers_lock);
}

static int socket_closed(struct notifier_block *block, unsigned long event, void *data)
{
	if (event == NETLINK_URELEASE &&
	    ((struct netlink_notify *)data)->protocol == NETLINK_GENERIC)
		subscribers_drop(false);
	return NOTIFY_DONE;
}

/* Sent to the socket itself: its port may be another user's before we hear that it was closed. */
static void subscriber_tell(struct subscriber *subscriber, struct shmbell_region *region, u32 rank)
{
	struct sk_buff *skb = genlmsg_new(SHMBELL_NAME_BYTES + 128, GFP_KERNEL | __GFP_NOWARN);

	if (!skb ||
	    !put_message(skb, genlmsg_put(skb, 0, 0, &family, 0, SHMBELL_CMD_EVENT),
			 &subscriber->viewer, region, SHMBELL_CMD_EVENT, rank) ||
	    sock_queue_rcv_skb(subscriber->sock, skb)) {
		kfree_skb(skb);
		subscriber_fail(subscriber, ENOBUFS);
	}
}

/* The holder word of @rank has changed. The region's lock keeps its events in order. */
void shmbell_netlink_event(struct shmbell_region *region, u32 rank)
{
	struct subscriber *subscriber;

	mutex_lock(&subscribers_lock);
	list_for_each_entry(subscriber, &subscribers, node)
		if (viewer_sees(&subscriber->viewer, region))
			subscriber_tell(subscriber, region, rank);
	mutex_unlock(&subscribers_lock);
}

static const struct nla_policy empty_policy[2];
static const struct nla_policy dump_policy[] = {
	[SHMBELL_A_NAME] = { .type = NLA_NUL_STRING, .len = SHMBELL_NAME_BYTES - 1 },
	[SHMBELL_A_OWNER] = { .type = NLA_U32 },
};

#define DUMP_OP(command)                                                                       \
	{                                                                                      \
		.cmd = (command), .start = dump_start, .dumpit = dump_next, .done = dump_done, \
		.policy = dump_policy, .maxattr = ARRAY_SIZE(dump_policy) - 1,                 \
	}

static const struct genl_ops ops[] = {
	DUMP_OP(SHMBELL_CMD_GET_REGION),
	DUMP_OP(SHMBELL_CMD_GET_RANK),
	{ .cmd = SHMBELL_CMD_SUBSCRIBE, .doit = subscribe, .policy = empty_policy, .maxattr = 1 },
};

static struct genl_family family __ro_after_init = {
	.name = SHMBELL_GENL_NAME,
	.version = SHMBELL_GENL_VERSION,
	.netnsok = true,
	.parallel_ops = true,
	.module = THIS_MODULE,
	.ops = ops,
	.n_ops = ARRAY_SIZE(ops),
};

static struct notifier_block notifier = { .notifier_call = socket_closed };

int __init shmbell_netlink_init(void)
{
	return genl_register_family(&family) ?: netlink_register_notifier(&notifier);
}

/* A dump holds the module, and a subscription does not. */
void shmbell_netlink_exit(void)
{
	genl_unregister_family(&family);
	netlink_unregister_notifier(&notifier);
	subscribers_drop(true);
}
