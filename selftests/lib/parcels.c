// SPDX-License-Identifier: MIT
/* The layer that holds descriptors for messages and frames, called from inside the library. */
#include <poll.h>

#include "group/group.h"
#include "transport/shm/shm.h"

/* The suite has its own. */
#undef KIB
#undef MIB
#undef SECOND
#undef ARRAY_SIZE

#include "suite.h"

/* The ranks have no thread that could want the lock. */
static struct shm *join_rank(int rank, struct shmbell_group **g)
{
	*g = JOIN(rank, 2, STEPWISE);
	return shm_of((*g)->ep->transport);
}

struct pair {
	struct shmbell_group *sending, *receiving;
	struct shm *sender, *receiver;
};

static struct pair join_pair(void)
{
	struct pair p;

	p.receiver = join_rank(0, &p.receiving);
	p.sender = join_rank(1, &p.sending);
	until_state(p.receiving, 1, SHMBELL_PEER_HELD);
	return p;
}

/* Post a pipe's only writing end twice. Gives the reading end. */
static int post_pipe(const struct pair *p, uint64_t key)
{
	int ends[2];

	SYS(pipe2(ends, O_CLOEXEC));
	CHECK_EQ(shm_parcel_post(p->sender, 0, key, (int[]){ ends[1], ends[1] }, 2), 0);
	close(ends[1]);
	return ends[0];
}

static bool all_closed(int reading_end)
{
	struct pollfd end = { .fd = reading_end };

	return SYS(poll(&end, 1, 0));
}

CASE(they_are_found_claimed_and_discarded_by_key, DESCRIPTORS)
{
	struct pair p = join_pair();
	int first = post_pipe(&p, 0), second = post_pipe(&p, INT64_MAX), fds[2];

	CHECK_EQ(shm_parcel_find(p.receiver, 1, INT64_MAX), 2);
	CHECK_EQ(shm_parcel_find(p.receiver, 1, 7), -ENOENT);
	CHECK_EQ(shm_parcel_find(p.receiver, 0, 0), -ENOENT);
	CHECK_EQ(shm_parcel_claim(p.receiver, 1, INT64_MAX, fds, 1), -EMSGSIZE);
	CHECK_EQ(shm_parcel_claim(p.receiver, 1, INT64_MAX, fds, 2), 2);
	CHECK_EQ(shm_parcel_claim(p.receiver, 1, INT64_MAX, fds, 2), -ENOENT);
	close(fds[0]);
	CHECK(!all_closed(second));
	close(fds[1]);
	CHECK(all_closed(second) && !all_closed(first));
	shm_parcel_discard(p.receiver, 1, 0);
	CHECK(all_closed(first));
}

static bool keep_odd(void *context, uint64_t key, uint32_t generation)
{
	CHECK_EQ(generation, ((struct shm *)context)->region->generation);
	CHECK(!(key & PARCEL_OF_MESSAGE));
	return key % 2;
}

CASE(a_sweep_spares_what_is_kept_and_messages_and_makes_room, DESCRIPTORS)
{
	struct pair p = join_pair();
	int ends[SHMBELL_MAX_FD_MESSAGES], fd = SYS(shmbell_fd(p.sending));
	unsigned int count = 1;

	for (int key = 1; key < SHMBELL_MAX_FD_MESSAGES; key++)
		ends[key] = post_pipe(&p, (uint64_t)key);
	OK(shmbell_send_fds(p.sending, 0, 1, NULL, 0, &ends[1], 1, 0));
	CHECK_EQ(shm_parcel_post(p.sender, 0, 0, &ends[1], 1), -EAGAIN);
	settle(p.sending);
	CHECK(!readable(fd, BRIEF));

	CHECK_EQ(shm_parcel_sweep(p.receiver, 1, keep_odd, p.sender), 0);
	for (int key = 1; key < SHMBELL_MAX_FD_MESSAGES; key++)
		CHECK_EQ(all_closed(ends[key]), !(key % 2));
	CHECK(readable(fd, PATIENCE));
	GIVES(-EBUSY, shmbell_arm(p.sending));
	post_pipe(&p, 0);
	OK(shmbell_recv_fds(p.receiving, 1, 1, NULL, 0, ends, &count, NULL, 0));
	CHECK_EQ(count, 1);
}

CASE(a_senders_end_closes_only_those_of_messages_that_never_came, DESCRIPTORS)
{
	struct pair p = join_pair();
	uint64_t unsent = parcel_message_key(p.sender->region->generation, 0);
	int framed = post_pipe(&p, 1), orphan = post_pipe(&p, unsent);

	leave(p.sending);
	GIVES(-EPIPE, recv_nothing(p.receiving, 1, PATIENCE));
	CHECK(all_closed(orphan) && !all_closed(framed));
	CHECK_EQ(shm_parcel_find(p.receiver, 1, 1), 2);
}
