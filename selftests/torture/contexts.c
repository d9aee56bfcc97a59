// SPDX-License-Identifier: MIT
/* A second group on the same endpoints, with ranks of its own. No public call makes one. */
#include "group/group.h"

#undef ARRAY_SIZE
#undef KIB
#undef MIB
#undef SECOND
#include "../lib/requests.h"

/* The endpoint's ranks 2 and 0 are the second group's 0 and 1. */
static struct shmbell_group *second_group(struct shmbell_group *g)
{
	static const uint8_t map[] = { 2, 0 };
	struct shmbell_group *second;

	endpoint_lock(g->ep);
	second = group_create(g->ep, 1, map, ARRAY_SIZE(map));
	endpoint_unlock(g->ep);
	CHECK(second);
	return second;
}

static void end_second_group(struct shmbell_group *second)
{
	struct endpoint *ep = second->ep;

	endpoint_lock(ep);
	group_destroy(second);
	endpoint_unlock(ep);
}

CASE(its_messages_have_its_ranks_and_never_meet_the_first_groups, MESSAGES)
{
	static const size_t lengths[] = { 8, 5000, OVERSIZE };
	struct shmbell_group *b = JOIN(0, 3, SMALL_STORE), *a = JOIN(2, 3, SMALL_STORE);
	struct shmbell_group *x = second_group(a), *y = second_group(b);

	CHECK_EQ(shmbell_rank(x), 0);
	CHECK_EQ(shmbell_ranks(y), 2);
	GIVES(-EINVAL, put(x, 2, 1, 8));
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct transfer firsts = post(b, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, OVERSIZE);
		struct transfer out = start_send(x, 1, 7, lengths[i]);
		struct transfer in = post(y, SHMBELL_ANY_RANK, 7, lengths[i]);

		RECEIVES(&in, x, 0, 7, lengths[i]);
		OK(collect(&out, y));
		CHECK(pending(&firsts));
		OK(put(a, 0, 7, 8));
		RECEIVES(&firsts, a, 2, 7, 8);

		OK(put(a, 0, 7, 8));
		exchange(a, b);
		GIVES(-EAGAIN, recv_nothing(y, 0, 0));
		OK(take(b, 2, 7, 8));
	}
	end_second_group(x);
	end_second_group(y);
}

CASE(its_rings_and_ends_have_its_ranks, MESSAGES | BELLS)
{
	struct shmbell_group *b = JOIN(0, 3), *a = JOIN(2, 3), *outside = JOIN(1, 3);
	struct shmbell_group *x = second_group(a), *y = second_group(b);
	struct shmbell_status status;

	OK(shmbell_ring(x, SHMBELL_ALL_RANKS, 1));
	OK(shmbell_wait(y, 1, NULL, PATIENCE));
	GIVES(-EAGAIN, shmbell_wait(outside, 1, NULL, 0));
	end_second_group(x);
	leave(a);
	GIVES(-EPIPE, shmbell_recv(y, 0, 1, NULL, 0, &status, PATIENCE));
	CHECK_EQ(status.rank, 0);
	CHECK_EQ(info_of(y, status.peer).state, SHMBELL_PEER_LEFT);
	end_second_group(y);
}
