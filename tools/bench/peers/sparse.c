// SPDX-License-Identifier: MIT
/* Messages with silence between them, from member 1 to member 0. */
#include <inttypes.h>
#include <sys/param.h>

#include "../futex.h"
#include "../group.h"
#include "extra.h"

#define WARM_UP_MESSAGES 16

/* Carries consecutive numbers, from 1. */
struct channel {
	void (*send)(void *carrier, uint64_t number);
	void (*receive)(void *carrier, uint64_t number);
	void *carrier;
};

/* The members' scratch memory. */
struct shared {
	atomic_uint futex;
	uint64_t sent_ns; /* the sum of the sender's clock readings; member_agree() orders it */
};

struct figures {
	double wake_ns, cpu_percent;
};

/* Returns the sum of the times at which the messages left or arrived. */
static uint64_t pass(const struct member *member, const struct channel *channel, uint64_t first,
		     uint64_t count)
{
	uint64_t sum = 0; /* may wrap: only the difference of the two members' sums is used */

	for (uint64_t number = first; number < first + count; number++) {
		if (member->number == 0) {
			channel->receive(channel->carrier, number);
			sum += timing_clock(CLOCK_MONOTONIC);
		} else {
			timing_sleep(member->job->silence_ns);
			sum += timing_clock(CLOCK_MONOTONIC);
			channel->send(channel->carrier, number);
		}
	}
	return sum;
}

static struct figures measure(const struct member *member, const struct channel *channel)
{
	const struct job *job = member->job;
	int64_t count = MAX(job->time_ns / job->silence_ns, 1);
	struct shared *shared = member->scratch;
	int64_t cpu_ns;
	uint64_t sum;

	member_agree(0);
	pass(member, channel, 1, WARM_UP_MESSAGES);

	/* The process's clock, so that the library's own threads count too. */
	cpu_ns = timing_clock(CLOCK_PROCESS_CPUTIME_ID);
	sum = pass(member, channel, 1 + WARM_UP_MESSAGES, count);
	cpu_ns = timing_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns;

	if (member->number == 1)
		shared->sent_ns = sum;
	member_agree(0);

	/* Sleeps overrun, so the CPU time is set against the nominal period. */
	return (struct figures){
		.wake_ns = (double)(sum - shared->sent_ns) / (double)count,
		.cpu_percent = 100.0 * (double)cpu_ns / (double)(count * job->silence_ns),
	};
}

static void send_message(void *group, uint64_t number)
{
	group_check(shmbell_send(group, 0, GROUP_TAG, &number, sizeof(number), SHMBELL_FOREVER));
}

static void receive_message(void *group, uint64_t number)
{
	uint64_t got = 0;

	group_check(shmbell_recv(group, 1, GROUP_TAG, &got, sizeof(got), NULL, SHMBELL_FOREVER));
	if (got != number)
		member_fail("message %" PRIu64 " arrived as %" PRIu64, number, got);
}

static struct figures measure_group(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	struct channel channel = { send_message, receive_message, group };
	struct figures figures = measure(member, &channel);

	group_leave(group);
	return figures;
}

static void send_futex(void *word, uint64_t number)
{
	futex_post(word, number);
}

static void receive_futex(void *word, uint64_t number)
{
	futex_await_change(word, number - 1);
}

static struct figures measure_futex(const struct member *member)
{
	struct shared *shared = member->scratch;
	struct channel channel = { send_futex, receive_futex, &shared->futex };

	return measure(member, &channel);
}

double sparse_group_wake(const struct member *member)
{
	return measure_group(member).wake_ns;
}

double sparse_group_cpu(const struct member *member)
{
	return measure_group(member).cpu_percent;
}

double sparse_futex_wake(const struct member *member)
{
	return measure_futex(member).wake_ns;
}

double sparse_futex_cpu(const struct member *member)
{
	return measure_futex(member).cpu_percent;
}
