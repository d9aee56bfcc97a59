// SPDX-License-Identifier: MIT
/*
 * Workers count primes and make no call meanwhile. A timer on each one's loop thread reports how far
 * it has come. Rank 0 sleeps in its own loop, which calls back for those reports and for each end.
 *
 *	shmbell run -n 3 ./loop
 */
#include <err.h>
#include <stdatomic.h>
#include <stdio.h>

#include <shmbell/attach.h>

#define LIMIT 2000000
#define REPORT_NS 50000000

static struct shmbell_group *group;
static struct shmbell_loop *loop;
static atomic_int primes;
static int ended;

static void check(int result)
{
	if (result < 0)
		errx(1, "%s", shmbell_last_error());
}

static void on_message(void *context, struct shmbell_message **message,
		       const struct shmbell_status *status)
{
	int count;

	(void)context;
	check(shmbell_recv_claimed(group, message, &count, sizeof(count), NULL, SHMBELL_FOREVER));
	printf("rank %d has found %d primes\n", status->rank, count);
}

static void on_end(void *context, const struct shmbell_status *status)
{
	(void)context;
	printf("rank %d %s\n", status->rank, status->flags & SHMBELL_STATUS_DIED ? "died" : "left");
	if (++ended == shmbell_ranks(group) - 1)
		check(shmbell_loop_stop(loop));
}

static void watch_workers(void)
{
	struct shmbell_callbacks callbacks = {
		.size = sizeof(callbacks),
		.on_message = on_message,
		.on_end = on_end,
	};

	check(shmbell_loop_attach(loop, group, &callbacks));
	check(shmbell_loop_run(loop, SHMBELL_FOREVER));
}

static void report(void *context, uint64_t missed)
{
	int count = primes;

	(void)context;
	(void)missed;
	check(shmbell_send(group, 0, 0, &count, sizeof(count), SHMBELL_FOREVER));
}

static void work(void)
{
	shmbell_timer timer;

	check(shmbell_timer_create(loop, report, NULL, &timer));
	check(shmbell_timer_start(loop, timer, REPORT_NS, SHMBELL_TIMER_PERIODIC));
	check(shmbell_loop_start(loop));
	for (int number = 2; number < LIMIT; number++) {
		int divisor = 2;

		while (divisor * divisor <= number && number % divisor)
			divisor++;
		primes += divisor * divisor > number;
	}
	check(shmbell_timer_stop(loop, timer));
	report(NULL, 0);
}

int main(void)
{
	check(shmbell_join(NULL, NULL, &group));
	if (shmbell_ranks(group) < 2)
		errx(1, "needs at least 2 ranks");
	check(shmbell_loop_create(&loop));
	if (shmbell_rank(group) == 0)
		watch_workers();
	else
		work();
	check(shmbell_loop_destroy(loop));
	shmbell_leave(group);
	return 0;
}
