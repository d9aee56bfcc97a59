// SPDX-License-Identifier: MIT
/* shmbell's long messages, between private, borrowed or registered buffers. */
#include <shmbell/access.h>

#include "../group.h"
#include "extra.h"
#include "payload.h"

static inline void send_one(const struct link *link)
{
	group_check(shmbell_send(link->carrier, link->peer, GROUP_TAG, link->out, link->bytes,
				 SHMBELL_FOREVER));
}

static inline void receive_one(const struct link *link)
{
	group_check(shmbell_recv(link->carrier, link->peer, GROUP_TAG, link->in, link->bytes, NULL,
				 SHMBELL_FOREVER));
}

static void ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, send_one, receive_one);
}

static void stream(void *link, uint64_t count)
{
	traffic_stream(link, count, send_one, receive_one);
}

double messages_private(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	struct link link = traffic_link(member->number, member->job->bytes, group);
	double ns = payload_latency(&link, send_one, receive_one, member->job->time_ns);

	group_leave(group);
	return ns;
}

double messages_borrowed(const struct member *member)
{
	const struct job *job = member->job;
	struct shmbell_group *group = loan_join(member);
	struct link link = traffic_link(member->number, job->bytes, group);
	double ns;

	link.out = loan_borrow(group, job->bytes);
	link.in = loan_borrow(group, job->bytes);
	if (job->used)
		ns = payload_latency(&link, send_one, receive_one, job->time_ns);
	else
		ns = traffic_latency(&link, ping_pong, job->time_ns);
	group_leave(group);
	return ns;
}

double messages_registered(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	struct link link = traffic_link(member->number, member->job->bytes, group);
	double rate;

	traffic_allocate(&link);
	group_check(shmbell_register(group, link.out, link.bytes));
	group_check(shmbell_register(group, link.in, link.bytes));
	rate = traffic_rate(&link, stream, member->job->time_ns);
	group_leave(group);
	traffic_free(&link);
	return rate;
}
