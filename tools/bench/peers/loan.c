// SPDX-License-Identifier: MIT
/*
 * Ping-pong without a copy, through shmbell's loans and through iceoryx. In each turn a member
 * borrows a buffer, writes a number into its first word and publishes it to its subscriber, which
 * reads the number and releases the buffer. In the frame rows they write and read all of it.
 */
#include <iceoryx_binding_c/api.h>
#include <shmbell/info.h>
#include <shmbell/loan.h>

#include "../group.h"
#include "extra.h"
#include "payload.h"

struct lender {
	struct shmbell_group *group;
	iox_pub_t publisher;
	iox_sub_t subscriber;
	uint64_t sent, received;
};

struct shmbell_group *loan_join(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	uint64_t features = 0;

	group_check(shmbell_features(group, &features));
	if (features & SHMBELL_FEATURE_POOLS)
		return group;

	/* The library of an earlier commit lends nothing without loan_bytes. */
	group_leave(group);
	team_gather();
	return group_join_lending(member, member->number, LOAN_BUFFERS * member->job->bytes);
}

void *loan_borrow(struct shmbell_group *group, size_t bytes)
{
	void *buffer = NULL;

	group_check(shmbell_borrow(group, bytes, &buffer, SHMBELL_FOREVER));
	return buffer;
}

static inline void note(struct lender *lender, const void *buffer)
{
	if (*(const uint64_t *)buffer != ++lender->received)
		member_fail("a frame did not hold the number that was published");
}

static double time_turns(const struct member *member, struct lender *lender, loop_fn *loop)
{
	struct link link = traffic_link(member->number, member->job->bytes, lender);

	return timing_run(loop, &link, member->job->time_ns) / 2;
}

static inline void publish(const struct link *link, void *buffer)
{
	const struct lender *lender = link->carrier;

	group_check(shmbell_publish(lender->group, SHMBELL_ALL_RANKS, GROUP_TAG, buffer,
				    link->bytes, SHMBELL_FOREVER));
}

static inline const void *take(const struct lender *lender)
{
	const void *buffer = NULL;

	group_check(shmbell_take(lender->group, SHMBELL_ANY_RANK, &buffer, NULL, NULL,
				 SHMBELL_FOREVER));
	return buffer;
}

static inline void publish_number(const struct link *link)
{
	struct lender *lender = link->carrier;
	uint64_t *buffer = loan_borrow(lender->group, link->bytes);

	*buffer = ++lender->sent;
	publish(link, buffer);
}

static inline void take_number(const struct link *link)
{
	struct lender *lender = link->carrier;
	const void *buffer = take(lender);

	note(lender, buffer);
	group_check(shmbell_release(lender->group, buffer));
}

static void numbers_in_turn(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, publish_number, take_number);
}

static inline void publish_frame(const struct link *link)
{
	struct lender *lender = link->carrier;
	void *buffer = loan_borrow(lender->group, link->bytes);

	payload_write(buffer, link->bytes, ++lender->sent);
	publish(link, buffer);
}

static inline void take_frame(const struct link *link)
{
	struct lender *lender = link->carrier;
	const void *buffer = take(lender);

	payload_check(buffer, link->bytes, ++lender->received);
	group_check(shmbell_release(lender->group, buffer));
}

static void frames_in_turn(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, publish_frame, take_frame);
}

/* Subscribe, time @loop and leave @group. */
static double time_group(const struct member *member, struct shmbell_group *group, loop_fn *loop)
{
	struct lender lender = { .group = group };
	double ns;

	group_check(shmbell_subscribe(group, 0, 0));
	team_gather();
	ns = time_turns(member, &lender, loop);
	group_leave(group);
	return ns;
}

double loan_group(const struct member *member)
{
	return time_group(member, loan_join(member), numbers_in_turn);
}

double loan_frames(const struct member *member)
{
	return time_group(member, loan_join(member), frames_in_turn);
}

double loan_frames_in_4m(const struct member *member)
{
	return time_group(member, group_join_lending(member, member->number, 4 << 20),
			  frames_in_turn);
}

double loan_frames_in_1g(const struct member *member)
{
	return time_group(member, group_join_lending(member, member->number, 1 << 30),
			  frames_in_turn);
}

/* The 8-byte message that a loan of any size is compared with. */
double loan_short_message(const struct member *member)
{
	struct member sender = *member;
	struct job job = *member->job;

	job.bytes = 8;
	sender.job = &job;
	return group_latency(&sender);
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
