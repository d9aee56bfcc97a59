// SPDX-License-Identifier: MIT
/* Bells that come from eventfds or go to them. The thread carries them across. */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/eventfd.h"
#include "base/fork.h"

#define RING_TRIES 4096 /* bounded, since a peer may be writing rubbish */

/* Bells for a later generation replace those for an earlier one, and never the reverse. */
void memfd_add_bells(struct memfd_slot *slot, uint32_t generation, uint32_t bells)
{
	uint64_t old = load_once(&slot->rung), fresh = (uint64_t)generation << 32 | bells;

	/* The exchange pairs with take(): what the ringer wrote before is visible. */
	for (int i = 0; i < RING_TRIES && !generation_after((uint32_t)(old >> 32), generation); i++)
		if (compare_exchange(&slot->rung, &old,
				     old >> 32 == generation ? old | bells : fresh))
			return;
}

static uint32_t take(struct memfd_region *m, uint32_t bells)
{
	return (uint32_t)fetch_and(&m->slots[m->region.rank].rung, ~(uint64_t)bells) & bells;
}

void memfd_forward_bells(struct memfd_region *m)
{
	for (uint32_t rung = m->bound ? take(m, m->bound) : 0; rung; rung &= rung - 1)
		binding_signal(m->bell_fds[__builtin_ctz(rung)]);
}

uint32_t memfd_take_bells(struct region *region)
{
	struct memfd_region *m = to_memfd(region);
	uint32_t rung;

	pthread_mutex_lock(&m->lock);
	rung = take(m, ~m->bound);
	pthread_mutex_unlock(&m->lock);
	return rung;
}

static void ring(struct memfd_region *m, const struct shmbell_target *target)
{
	struct rankset ranks;

	memcpy(ranks.word, target->ranks, sizeof(ranks.word));
	for_each_rank(rank, &ranks) {
		uint32_t word = region_holder(&m->region, rank).word;

		if (word_ended(word) || ((target->flags & SHMBELL_TARGET_GENERATION) &&
					 target->generation != word_living(word)))
			continue;
		memfd_add_bells(&m->slots[rank], word_living(word), target->bells);
		if (rank == m->region.rank)
			memfd_forward_bells(m);
		memfd_wake_all(m, rank);
	}
}

void memfd_ring(struct region *region, const struct shmbell_target *target)
{
	struct memfd_region *m = to_memfd(region);

	pthread_mutex_lock(&m->lock);
	ring(m, target);
	pthread_mutex_unlock(&m->lock);
}

void memfd_fire(struct memfd_region *m, const struct memfd_trigger *trigger)
{
	binding_take(trigger->fd);
	ring(m, &trigger->target);
}

int memfd_eventfd_out(struct region *region, int fd, uint32_t bells)
{
	struct memfd_region *m = to_memfd(region);
	int fds[BELL_COUNT];
	int ret = binding_copy_each(fd, m->self_fd, bells, fds);

	if (!ret) {
		pthread_mutex_lock(&m->lock);
		memfd_forward_bells(m);
		for (uint32_t rest = bells; rest; rest &= rest - 1) {
			int bell = __builtin_ctz(rest), old = m->bell_fds[bell];

			m->bell_fds[bell] = fds[bell];
			fds[bell] = old;
		}
		m->bound = fd == -1 ? m->bound & ~bells : m->bound | bells;
		memfd_watch_peers(m);
		memfd_forward_bells(m);
		pthread_mutex_unlock(&m->lock);
	}
	for (size_t bell = 0; bell < ARRAY_SIZE(fds); bell++)
		private_close(&fds[bell]);
	return ret;
}

static int bind_trigger(struct memfd_region *m, int fd, const struct shmbell_target *target)
{
	struct memfd_trigger *vacant = NULL;
	int ret;

	for (size_t i = 0; i < ARRAY_SIZE(m->triggers); i++) {
		struct memfd_trigger *trigger = &m->triggers[i];

		if (trigger->fd < 0) {
			vacant = trigger;
		} else if (trigger->callers_fd == fd) {
			if (target)
				return -EBUSY;
			memfd_unwatch(m, &trigger->fd);
			return 0;
		}
	}
	if (!target)
		return -ENOENT;
	if (!vacant)
		return -ENOSPC;

	ret = binding_copy(fd);
	if (ret < 0)
		return ret;
	*vacant = (struct memfd_trigger){ .fd = ret, .callers_fd = fd, .target = *target };
	ret = memfd_watch(m, vacant->fd, EPOLLIN, TAG_TRIGGER | (uint32_t)(vacant - m->triggers));
	if (ret)
		private_close(&vacant->fd);
	return ret;
}

int memfd_eventfd_in(struct region *region, int fd, const struct shmbell_target *target)
{
	struct memfd_region *m = to_memfd(region);
	int ret = binding_check(fd, m->self_fd);

	if (ret)
		return ret;
	pthread_mutex_lock(&m->lock);
	/* Signals from before an unbinding still ring, and a count that is there rings at once. */
	memfd_serve(m);
	ret = bind_trigger(m, fd, target);
	memfd_serve(m);
	pthread_mutex_unlock(&m->lock);
	return ret;
}
