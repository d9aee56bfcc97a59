// SPDX-License-Identifier: MIT
/* Attaching a group to a loop, and detaching it. */
#include "group/attach.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include <shmbell/eventfd.h>

#include "base/sized.h"
#include "group/check.h"

#define CALL "attaching to a loop"

/* A group's attachment while some thread attaches or detaches it. */
static struct attachment changing;

static int copy_callbacks(const struct shmbell_group *group, const struct shmbell_callbacks *given,
			  struct shmbell_callbacks *callbacks)
{
	int ret;

	if (!given)
		return 0;
	ret = sized_copy(callbacks, offsetof(struct shmbell_callbacks, reserved), given,
			 sizeof(*given), "callbacks");
	if (ret) {
		error_prefix(CALL " on %s: ", group->ep->address);
		return ret;
	}
	if (!given->bells != !given->on_bells)
		return refuse(group, CALL, "one of bells and on_bells is set without the other");
	return check_call(group, CALL,
			  (given->on_message ? SHMBELL_FEATURE_MESSAGES : 0) |
				  (given->bells ? SHMBELL_FEATURE_BELLS : 0),
			  0);
}

static void group_readable(void *context, uint32_t events UNUSED)
{
	struct attachment *a = context;

	shmbell_hook_activate(a->loop, a->hook);
}

static void bell_readable(void *context, uint32_t events)
{
	struct attached_bell *bell = context;

	attachment_take_bell(bell);
	group_readable(bell->attachment, events);
}

static void stirred(struct listener *listener)
{
	group_readable(container_of(listener, struct attachment, listener), 0);
}

static void evict(struct loop_tenant *tenant)
{
	attachment_end(container_of(tenant, struct attachment, tenant)->group);
}

static int bind_bell(struct attachment *a, int number)
{
	struct attached_bell *bell = &a->bells[number];
	int ret;

	bell->fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (bell->fd < 0)
		return fail_errno("make an eventfd for a bell");
	ret = shmbell_eventfd_out(a->group, bell->fd, 1U << number);
	bell->bound = !ret;
	return ret   ?:
		       shmbell_watch_create(a->loop, bell->fd, POLLIN, bell_readable, bell,
					    &bell->watch);
}

static int set_up(struct attachment *a)
{
	struct shmbell_group *group = a->group;
	int ret = shmbell_hook_create(a->loop, attachment_serve, a, &a->hook), fd;

	for (int number = 0; !ret && number < BELLS; number++)
		if (((a->callbacks.bells >> number) & 1) && attachment_binds(a))
			ret = bind_bell(a, number);
	fd = ret ?: shmbell_fd(group);
	if (fd < 0)
		return fd;
	ret = shmbell_watch_create(a->loop, fd, POLLIN, group_readable, a, &a->watch);
	if (ret)
		return ret;
	endpoint_lock(group->ep);
	store_once(&group->ep->listener, &a->listener);
	endpoint_unlock(group->ep);
	return 0;
}

static void unbind_bells(struct attachment *a)
{
	uint32_t bound = 0;

	for (int number = 0; number < BELLS; number++)
		bound |= (uint32_t)a->bells[number].bound << number;
	if (bound)
		shmbell_eventfd_out(a->group, -1, bound);
	for (int number = 0; number < BELLS; number++) {
		attachment_take_bell(&a->bells[number]);
		private_close(&a->bells[number].fd);
	}
	if (a->rung)
		shmbell_ring(a->group, a->group->context.rank, a->rung);
}

/* Makes no call on the group while the hook may be running, since it may be of one thread. */
static void take_down(struct attachment *a)
{
	struct shmbell_group *group = a->group;

	store_once(&group->ep->listener, NULL);
	if (a->watch)
		shmbell_watch_destroy(a->loop, a->watch);
	for (int number = 0; number < BELLS; number++)
		if (a->bells[number].watch)
			shmbell_watch_destroy(a->loop, a->bells[number].watch);
	if (a->hook)
		shmbell_hook_destroy(a->loop, a->hook);
	loop_remove_tenant(a->loop, &a->tenant);
	unbind_bells(a);

	/* The lock also outwaits a thread that has found the listener. */
	endpoint_lock(group->ep);
	if (a->message)
		match_unclaim(&group->ep->msg->match, a->message);
	a->message = NULL;
	endpoint_unlock(group->ep);

	if (a->serving)
		a->detached = true;
	else
		free(a);
	/* Pairs with the next attach. */
	store_release(&group->attachment, NULL);
}

static int attach(struct shmbell_loop *loop, struct shmbell_group *group,
		  const struct shmbell_callbacks *callbacks)
{
	struct attachment *a = calloc(1, sizeof(*a));
	shmbell_hook hook;
	int ret;

	if (!a) {
		store_release(&group->attachment, NULL);
		return fail(ENOMEM, CALL " on %s: out of memory", group->ep->address);
	}
	a->loop = loop;
	a->group = group;
	a->callbacks = *callbacks;
	a->listener.stirred = stirred;
	a->tenant.evict = evict;
	for (int number = 0; number < BELLS; number++)
		a->bells[number] = (struct attached_bell){ .attachment = a, .fd = -1 };
	loop_add_tenant(loop, &a->tenant);
	ret = set_up(a);
	if (ret) {
		take_down(a);
		return ret;
	}

	/* Pairs with attachment_end() and attachment_serve(). A callback may free @a from here on. */
	hook = a->hook;
	store_release(&group->attachment, a);
	store_release(&a->ready, true);
	shmbell_hook_activate(loop, hook);
	return 0;
}

int shmbell_loop_attach(struct shmbell_loop *loop, struct shmbell_group *group,
			const struct shmbell_callbacks *given)
{
	int ret = loop_check(loop, CALL) ?: check_call(group, CALL, SHMBELL_FEATURE_POLL, 0);
	struct shmbell_callbacks callbacks = { 0 };
	struct attachment *none = NULL;

	ret = ret ?: check_joined(group, CALL);
	ret = ret ?: copy_callbacks(group, given, &callbacks);
	if (ret)
		return ret;
	if (!compare_exchange(&group->attachment, &none, &changing))
		return fail(EBUSY, CALL " on %s: the group is attached already",
			    group->ep->address);
	return attach(loop, group, &callbacks);
}

bool attachment_end(struct shmbell_group *group)
{
	struct attachment *a = load_once(&group->attachment);

	if (!a || a == &changing || !compare_exchange(&group->attachment, &a, &changing))
		return false;
	take_down(a);
	return true;
}

int shmbell_loop_detach(struct shmbell_group *group)
{
	const char *call = "detaching from a loop";
	int ret = check_call(group, call, 0, 0);

	if (ret || attachment_end(group))
		return ret;
	return fail(ENOENT, "%s on %s: the group is not attached", call, group->ep->address);
}
