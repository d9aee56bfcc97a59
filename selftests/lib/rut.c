// SPDX-License-Identifier: MIT
/* When a rank that sleeps for every answer stays awake, on a simulated clock. */
#include "suite.h"

#undef SECOND
#include "backend/rut.h"

#define USUAL_SPIN (50 * US)
#define SLOW (300 * US)

static struct rut rut;
static int64_t time_ns = 1000 * SECOND;

/* One wait, whose answer comes after @wait_ns. Gives how much longer than usual it spun. */
static int64_t wait_for(int64_t wait_ns)
{
	int64_t start = time_ns, spin_ns = rut_spin(&rut, start, USUAL_SPIN);

	time_ns += wait_ns;
	if (wait_ns <= spin_ns)
		return wait_ns > USUAL_SPIN ? wait_ns - USUAL_SPIN : 0;
	rut_slept(&rut, start, time_ns);
	return spin_ns - USUAL_SPIN;
}

static int64_t waits_for(int64_t wait_ns, int64_t total_ns)
{
	int64_t spun_ns = 0;

	for (int64_t end = time_ns + total_ns; time_ns < end;)
		spun_ns += wait_for(wait_ns);
	return spun_ns;
}

CASE(sparse_traffic_never_spins_for_longer, 0)
{
	CHECK_EQ(waits_for(500 * US, SECOND), 0);
	CHECK_EQ(waits_for(5 * MS, SECOND), 0);
	for (int i = 0; i < 1000; i++) {
		CHECK_EQ(wait_for(SLOW), 0);
		time_ns += 5 * MS;
	}
}

CASE(a_millisecond_of_short_sleeps_keeps_a_rank_awake_for_a_few_time_slices, 0)
{
	CHECK_EQ(waits_for(100 * US, MS), 0);
	for (int i = 0; i < 4; i++)
		CHECK_EQ(wait_for(4 * MS), 4 * MS - USUAL_SPIN);
	CHECK_EQ(wait_for(4 * MS), 0);
}

CASE(a_pause_ends_that_at_once, 0)
{
	waits_for(100 * US, MS);
	CHECK_EQ(wait_for(5 * MS), 4 * MS - USUAL_SPIN);
	CHECK_EQ(wait_for(5 * MS), 0);
}

CASE(a_peer_that_is_just_slow_costs_a_hundredth_until_it_has_been_quick, 0)
{
	waits_for(SLOW, 10 * SECOND);
	CHECK_LE(waits_for(SLOW, 100 * SECOND), SECOND);
	waits_for(US, 30 * MS);
	CHECK_GE(waits_for(SLOW, 2 * MS), 1);
}
