// SPDX-License-Identifier: MIT
/*
 * Ping-pong without a copy, through shmbell's loans and through iceoryx. In each turn a member
 * borrows a buffer, writes a number into its first word and publishes it to its subscriber, which
 * reads the number and releases the buffer.
 */
#include <iceoryx_binding_c/api.h>
#include <shmbell/loan.h>

#include "../group.h"
#include "../traffic.h"
#include "extra.h"

#define BUFFERS 4 /* for each member; collect gives iceoryx as many */

struct lender {
	struct shmbell_group *group;
	iox_pub_t publisher;
	iox_sub_t subscriber;
	uint64_t sent, received, sum;
};

static inline void note(struct lender *lender, const void *buffer)
{
	lender->sum += *(const uint64_t *)buffer;
	lender->received++;
}

static double time_turns(const struct member *member, struct lender *lender, loop_fn *loop)
{
	struct link link = traffic_link(member->number, member->job->bytes, lender);
	double ns = timing_run(loop, &link, member->job->time_ns) / 2;

	if (lender->sum != lender->received * (lender->received + 1) / 2)
		member_fail("the frames did not hold the numbers that were published");
	return ns;
}

static inline void publish(const struct link *link)
{
	struct lender *lender = link->carrier;
	void *buffer;

	group_check(shmbell_borrow(lender->group, link->bytes, &buffer, SHMBELL_FOREVER));
	*(uint64_t *)buffer = ++lender->sent;
	group_check(shmbell_publish(lender->group, SHMBELL_ALL_RANKS, GROUP_TAG, buffer,
				    link->bytes, SHMBELL_FOREVER));
}

static inline void take(const struct link *link)
{
	struct lender *lender = link->carrier;
	const void *buffer;

	group_check(shmbell_take(lender->group, SHMBELL_ANY_RANK, &buffer, NULL, NULL,
				 SHMBELL_FOREVER));
	note(lender, buffer);
	group_check(shmbell_release(lender->group, buffer));
}

static void lend_in_turn(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, publish, take);
}

double loan_group(const struct member *member)
{
	struct lender lender = {
		.group = group_join_lending(member, member->number, BUFFERS * member->job->bytes),
	};
	double ns;

	group_check(shmbell_subscribe(lender.group, 0, 0));
	team_gather();
	ns = time_turns(member, &lender, lend_in_turn);
	group_leave(lender.group);
	return ns;
}

static inline void iceoryx_publish(const struct link *link)
{
	struct lender *lender = link->carrier;
	void *buffer;

	if (iox_pub_loan_chunk(lender->publisher, &buffer, (uint32_t)link->bytes) !=
	    AllocationResult_SUCCESS)
		member_fail("iceoryx has no chunk of %zu bytes", link->bytes);
	*(uint64_t *)buffer = ++lender->sent;
	iox_pub_publish_chunk(lender->publisher, buffer);
}

static inline void iceoryx_take(const struct link *link)
{
	struct lender *lender = link->carrier;
	const void *buffer;

	while (iox_sub_take_chunk(lender->subscriber, &buffer) != ChunkReceiveResult_SUCCESS)
		;
	note(lender, buffer);
	iox_sub_release_chunk(lender->subscriber, buffer);
}

static void iceoryx_in_turn(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, iceoryx_publish, iceoryx_take);
}

/* Needs a running iox-roudi. */
double loan_iceoryx(const struct member *member)
{
	static const char *const names[] = { "first", "second" };
	const char *ours = names[member->number], *theirs = names[!member->number];
	struct lender lender = { 0 };
	iox_pub_storage_t publisher;
	iox_sub_storage_t subscriber;
	iox_pub_options_t publishing;
	iox_sub_options_t subscribing;
	double ns;

	iox_set_loglevel(Iceoryx_LogLevel_Error);
	iox_runtime_init(ours);
	iox_pub_options_init(&publishing);
	iox_sub_options_init(&subscribing);
	lender.publisher = iox_pub_init(&publisher, "bench", "loan", ours, &publishing);
	lender.subscriber = iox_sub_init(&subscriber, "bench", "loan", theirs, &subscribing);
	while (!iox_pub_has_subscribers(lender.publisher))
		timing_sleep(NS_PER_MS);
	team_gather();
	ns = time_turns(member, &lender, iceoryx_in_turn);
	team_gather();
	iox_sub_deinit(lender.subscriber);
	iox_pub_deinit(lender.publisher);
	return ns;
}
