// SPDX-License-Identifier: MIT
/* Bells, holds, and eventfds. Rings wait in their link, and merge there, until it is clear. */
#include "backend/ucx/ucx.h"

#include <sys/epoll.h>

#include "base/error.h"

struct bell_waiter {
	struct waiter waiter;
	uint32_t bells;
	struct hold *hold;
};

void ucx_bells_init(struct ucx *ucx)
{
	for (size_t i = 0; i < BELL_COUNT; i++)
		ucx->bell_fds[i] = -1;
	for (size_t i = 0; i < TRIGGERS; i++)
		ucx->triggers[i].fd = -1;
}

void ucx_bells_destroy(struct ucx *ucx)
{
	for (size_t i = 0; i < BELL_COUNT; i++)
		private_close(&ucx->bell_fds[i]);
	for (size_t i = 0; i < TRIGGERS; i++)
		private_close(&ucx->triggers[i].fd);
}

/* Keep @bells for shmbell_wait(), or pass them on to their eventfds. */
void ucx_rung(struct ucx *ucx, uint32_t bells)
{
	for (uint32_t rest = bells & ucx->bound; rest; rest &= rest - 1)
		binding_signal(ucx->bell_fds[__builtin_ctz(rest)]);
	if (bells & ~ucx->bound) {
		ucx->bells |= bells & ~ucx->bound;
		match_event(&ucx->group.match);
	}
}

/* Skips a rank that has ended. The bells go out with the next links_tend(). */
void ucx_ring_rank(struct ucx *ucx, shmbell_peer to, uint32_t bells)
{
	int rank = peer_rank(to);

	if (ucx_holder(ucx, rank)->word && ends_resolve(&ucx->group.match.ends, &to))
		return;
	if (rank == ucx->group.rank) {
		ucx_rung(ucx, bells);
		return;
	}
	ucx->links[rank].bells |= bells;
	rankset_add(&ucx->untended, rank);
}

static void ring(struct ucx *ucx, shmbell_peer to, uint32_t bells)
{
	if (to != SHMBELL_ALL_RANKS)
		ucx_ring_rank(ucx, to, bells);
	for (int rank = 0; to == SHMBELL_ALL_RANKS && rank < ucx->group.ranks; rank++)
		if (rank != ucx->group.rank)
			ucx_ring_rank(ucx, rank, bells);
	links_tend(ucx);
	ucx_tell_poller(ucx);
}

static int check_target(struct shmbell_group *group, const char *call, shmbell_peer to)
{
	int ret = to == SHMBELL_ALL_RANKS ? 0 : ends_resolve(&group->match.ends, &to);

	return ret ? group_peer_failed(group, call, ret, to) : 0;
}

int ucx_ring(struct shmbell_group *group, shmbell_peer to, uint32_t bells)
{
	int ret = check_target(group, "ring", to);

	if (!ret)
		ring(to_ucx(group), to, bells);
	return ret;
}

static int check_bells(struct ucx *ucx, struct waiter *waiter)
{
	if (ucx->bells & container_of(waiter, struct bell_waiter, waiter)->bells)
		return 0;
	return rankset_empty(&ucx->group.match.ends.unwaited) ? -EINPROGRESS : -ECONNRESET;
}

int ucx_wait_bells(struct shmbell_group *group, uint32_t bells, uint32_t *rung, int64_t timeout_ns)
{
	struct bell_waiter wait = { .waiter.check = check_bells, .bells = bells };
	struct ucx *ucx = to_ucx(group);
	int ret;

	activity_about(&wait.waiter.subject, ACTIVITY_BELLS, SHMBELL_ANY_RANK, bells);
	ret = ucx_wait(ucx, &wait.waiter, timeout_ns);
	return group_take_bells(group, ret, &ucx->bells, bells, rung, timeout_ns);
}

/* A link takes the last of a rank's rings before it shows the end. */
static int check_hold(struct ucx *ucx, struct waiter *waiter)
{
	return hold_check(container_of(waiter, struct bell_waiter, waiter)->hold,
			  &ucx->group.match.ends, &ucx->bells);
}

int ucx_hold(struct shmbell_group *group, struct hold *hold, int64_t timeout_ns)
{
	struct bell_waiter wait = { .waiter.check = check_hold, .hold = hold };

	activity_about(&wait.waiter.subject, ACTIVITY_BELLS, peer_rank(hold->from), hold->bells);
	return ucx_wait(to_ucx(group), &wait.waiter, timeout_ns);
}

int ucx_eventfd_out(struct shmbell_group *group, int fd, uint32_t bells)
{
	struct ucx *ucx = to_ucx(group);
	int fds[BELL_COUNT];
	int ret = binding_copy_each(fd, ucx->wake_fd, bells, fds);

	for (int bell = 0; bell < BELL_COUNT; bell++) {
		if (!ret && ((bells >> bell) & 1)) {
			private_close(&ucx->bell_fds[bell]);
			ucx->bell_fds[bell] = fds[bell];
		} else {
			private_close(&fds[bell]);
		}
	}
	if (ret)
		return binding_refused(group->address, fd, ret);
	ucx->bound = fd == -1 ? ucx->bound & ~bells : ucx->bound | bells;
	ucx_rung(ucx, ucx->bells & ucx->bound);
	ucx->bells &= ~ucx->bound;
	return 0;
}

void ucx_fire(struct ucx *ucx, unsigned int index)
{
	const struct trigger *trigger = &ucx->triggers[index];

	if (trigger->fd >= 0 && binding_take(trigger->fd))
		ring(ucx, trigger->to, trigger->bells);
}

static int find_trigger(const struct ucx *ucx, int callers_fd)
{
	for (int i = 0; i < TRIGGERS; i++)
		if ((ucx->triggers[i].fd < 0 ? -1 : ucx->triggers[i].callers_fd) == callers_fd)
			return i;
	return -1;
}

static int unbind_trigger(struct ucx *ucx, int fd)
{
	int index = find_trigger(ucx, fd);

	if (index < 0)
		return -ENOENT;
	/* A signal from before the unbinding still rings. */
	ucx_fire(ucx, (unsigned int)index);
	watch_set(ucx, EPOLL_CTL_DEL, ucx->triggers[index].fd, 0, SOURCE_TRIGGER, 0);
	private_close(&ucx->triggers[index].fd);
	return 0;
}

static int bind_trigger(struct ucx *ucx, int fd, shmbell_peer to, uint32_t bells)
{
	int index = find_trigger(ucx, -1), ret;

	if (find_trigger(ucx, fd) >= 0)
		return -EBUSY;
	if (index < 0)
		return -ENOSPC;
	ret = binding_copy(fd);
	if (ret < 0)
		return ret;
	ucx->triggers[index] = (struct trigger){ ret, fd, to, bells };
	ret = watch_set(ucx, EPOLL_CTL_ADD, ret, EPOLLIN, SOURCE_TRIGGER, (unsigned int)index);
	if (ret)
		private_close(&ucx->triggers[index].fd);
	return ret;
}

int ucx_eventfd_in(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells)
{
	struct ucx *ucx = to_ucx(group);
	int ret = bells ? check_target(group, "binding an eventfd", to) : 0;

	if (ret)
		return ret;
	ret = binding_check(fd, ucx->wake_fd);
	if (!ret)
		ret = bells ? bind_trigger(ucx, fd, to, bells) : unbind_trigger(ucx, fd);
	return ret ? binding_refused(group->address, fd, ret) : 0;
}
