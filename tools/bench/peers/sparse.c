// SPDX-License-Identifier: MIT
/* Messages with silence between them, from member 1 to member 0: the time to wake, and the CPU. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "../futex.h"
#include "../group.h"
#include "extra.h"

#define WAKE_WARM_UP_MESSAGES 16
#define CPU_WARM_UP_SHARE 4 /* warm up for a quarter of the measured time */

/* Carries consecutive numbers, from 1. */
struct channel {
	void (*send)(const struct channel *channel, uint64_t number);
	void (*receive)(const struct channel *channel, uint64_t number);
	const struct member *member;
	struct shmbell_group *group;
};

/* The members' scratch memory. */
struct shared {
	atomic_uint futex;
	uint64_t sent_ns; /* the sum of the sender's clock readings; member_agree() orders it */
};

/* Messages come in rounds, each of which lasts as long as it must to keep the job's mean rate. */
struct pattern {
	int messages; /* in a round */
	bool back_to_back; /* else they are spread evenly over the round, less its gap */
	bool answered; /* the sender waits for an answer to each */
	int64_t gap_ns; /* the sender's silence at the end of a round */
	int64_t pause_ns; /* the receiver's sleep after a round, as if it wrote to a disk */
};

static const struct pattern patterns[] = {
	[SPARSE_EVEN] = { .messages = 1 },
	[SPARSE_BURSTS] = { .messages = 10, .back_to_back = true },
	[SPARSE_PAUSES] = { .messages = 100, .gap_ns = 6 * NS_PER_MS, .pause_ns = 5 * NS_PER_MS },
	[SPARSE_ANSWERED] = { .messages = 1, .answered = true },
};

/* Returns the sum of the times at which the messages left or arrived. */
static uint64_t pass_after_silence(const struct channel *channel, uint64_t first, uint64_t count)
{
	const struct member *member = channel->member;
	uint64_t sum = 0; /* may wrap: only the difference of the two members' sums is used */

	for (uint64_t number = first; number < first + count; number++) {
		if (member->number == 0) {
			channel->receive(channel, number);
			sum += timing_clock(CLOCK_MONOTONIC);
		} else {
			timing_sleep(member->job->silence_ns);
			sum += timing_clock(CLOCK_MONOTONIC);
			channel->send(channel, number);
		}
	}
	return sum;
}

/* The mean time from before a send until the receive returns. */
static double wake_ns(const struct channel *channel)
{
	const struct member *member = channel->member;
	int64_t count = MAX(member->job->time_ns / member->job->silence_ns, 1);
	struct shared *shared = member->scratch;
	uint64_t sum;

	member_agree(0);
	pass_after_silence(channel, 1, WAKE_WARM_UP_MESSAGES);
	sum = pass_after_silence(channel, 1 + WAKE_WARM_UP_MESSAGES, count);
	if (member->number == 1)
		shared->sent_ns = sum;
	member_agree(0);
	return (double)(sum - shared->sent_ns) / (double)count;
}

/* Each message has its time on one schedule, so a sleep that overruns does not lower the rate. */
static void send_rounds(const struct channel *channel, const struct pattern *pattern,
			int64_t round_ns, int64_t rounds)
{
	int64_t step_ns = (round_ns - pattern->gap_ns) / pattern->messages;
	int64_t start = timing_clock(CLOCK_MONOTONIC);
	uint64_t number = 1;

	/* By default the kernel may end a sleep 50 microseconds late, which would bunch messages. */
	if (prctl(PR_SET_TIMERSLACK, 1UL))
		member_fail("cannot set the timer slack: %s", strerror(errno));

	for (int64_t round = 0; round < rounds; round++) {
		for (int i = 0; i < pattern->messages; i++, number++) {
			if (i == 0 || !pattern->back_to_back)
				timing_sleep_until(start + round * round_ns + i * step_ns);
			channel->send(channel, number);
			if (pattern->answered)
				channel->receive(channel, number);
		}
	}
}

static void receive_rounds(const struct channel *channel, const struct pattern *pattern,
			   int64_t first, int64_t rounds)
{
	uint64_t number = 1 + first * pattern->messages;

	while (rounds--) {
		for (int i = 0; i < pattern->messages; i++, number++) {
			channel->receive(channel, number);
			if (pattern->answered)
				channel->send(channel, number);
		}
		if (pattern->pause_ns)
			timing_sleep(pattern->pause_ns);
	}
}

/* The receiver's CPU time, as a share of the time that the schedule gives the messages. */
static double cpu_percent(const struct channel *channel)
{
	const struct job *job = channel->member->job;
	const struct pattern *pattern = &patterns[job->pattern];
	int64_t round_ns = job->silence_ns * pattern->messages;
	int64_t rounds = MAX(job->time_ns / round_ns, 1);
	int64_t warm_up = MAX(rounds / CPU_WARM_UP_SHARE, 1);
	int64_t cpu_ns;

	member_agree(0);
	if (channel->member->number == 1) {
		send_rounds(channel, pattern, round_ns, warm_up + rounds);
		return 0;
	}
	receive_rounds(channel, pattern, 0, warm_up);

	/* The process's clock, so that the library's own threads count too. */
	cpu_ns = timing_clock(CLOCK_PROCESS_CPUTIME_ID);
	receive_rounds(channel, pattern, warm_up, rounds);
	cpu_ns = timing_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns;
	return 100.0 * (double)cpu_ns / (double)(rounds * round_ns);
}

static void check_number(uint64_t got, uint64_t number)
{
	if (got != number)
		member_fail("message %" PRIu64 " arrived as %" PRIu64, number, got);
}

static void send_message(const struct channel *channel, uint64_t number)
{
	group_check(shmbell_send(channel->group, !channel->member->number, GROUP_TAG, &number,
				 sizeof(number), SHMBELL_FOREVER));
}

static void receive_message(const struct channel *channel, uint64_t number)
{
	uint64_t got = 0;

	group_check(shmbell_recv(channel->group, !channel->member->number, GROUP_TAG, &got,
				 sizeof(got), NULL, SHMBELL_FOREVER));
	check_number(got, number);
}

static double measure_group(const struct member *member,
			    double (*measure)(const struct channel *channel))
{
	struct shmbell_group *group = group_join(member, member->number);
	struct channel channel = { send_message, receive_message, member, group };
	double figure = measure(&channel);

	group_leave(group);
	return figure;
}

double sparse_group_wake(const struct member *member)
{
	return measure_group(member, wake_ns);
}

double sparse_group_cpu(const struct member *member)
{
	return measure_group(member, cpu_percent);
}

static void send_futex(const struct channel *channel, uint64_t number)
{
	struct shared *shared = channel->member->scratch;

	futex_post(&shared->futex, number);
}

static void receive_futex(const struct channel *channel, uint64_t number)
{
	struct shared *shared = channel->member->scratch;

	futex_await_change(&shared->futex, number - 1);
}

double sparse_futex_wake(const struct member *member)
{
	struct channel channel = { send_futex, receive_futex, member, NULL };

	return wake_ns(&channel);
}

/* The first pipe leads to member 0, and the second to member 1. */
int sparse_open_pipes(int fds[4])
{
	int ret;

	if (pipe2(fds, O_CLOEXEC))
		return -errno;
	if (!pipe2(fds + 2, O_CLOEXEC))
		return 0;
	ret = -errno;
	close(fds[0]);
	close(fds[1]);
	return ret;
}

static void send_pipe(const struct channel *channel, uint64_t number)
{
	int fd = channel->member->fds[channel->member->number == 0 ? 3 : 1];

	if (write(fd, &number, sizeof(number)) < 0)
		member_fail("cannot write a pipe: %s", strerror(errno));
}

static void receive_pipe(const struct channel *channel, uint64_t number)
{
	int fd = channel->member->fds[channel->member->number == 0 ? 0 : 2];
	uint64_t got = 0;

	if (read(fd, &got, sizeof(got)) < 0)
		member_fail("cannot read a pipe: %s", strerror(errno));
	check_number(got, number);
}

double sparse_pipe_cpu(const struct member *member)
{
	struct channel channel = { send_pipe, receive_pipe, member, NULL };

	return cpu_percent(&channel);
}
