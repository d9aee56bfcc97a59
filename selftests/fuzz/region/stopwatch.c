// SPDX-License-Identifier: MIT
/*
 * Each reading of the clock moves it by a share of the timeout, so every wait is short to run. A
 * call overstays if it sleeps past its deadline, keeps reading the clock after it, or does more
 * work without a reading than full queues account for.
 */
#include "region.h"

#include <poll.h>

#include "base/clock.h"

#define READINGS_PER_TIMEOUT 8
#define LATE_READINGS 16
#define LOADS_PER_SLOT 64
#define OTHER_LOADS 100000

uint64_t total_loads;

static struct stopwatch call;
static int64_t now;

void stopwatch_reset(void)
{
	now = SECOND;
	total_loads = 0;
	stopwatch_start(0);
}

void stopwatch_start(int64_t timeout_ns)
{
	call = (struct stopwatch){ .timeout_ns = timeout_ns };
}

static int64_t tick(void)
{
	return call.timeout_ns / READINGS_PER_TIMEOUT + 1;
}

int __wrap_clock_gettime(clockid_t clock UNUSED, struct timespec *time)
{
	now += tick();
	call.deadline = call.deadline ?: now + call.timeout_ns;
	if (now < call.deadline)
		call.loads = 0;
	else if (call.timeout_ns && ++call.late_readings > LATE_READINGS)
		finding("a call goes on waiting after its timeout");
	*time = clock_timespec(now);
	return 0;
}

/* Only pauses poll here, and for no descriptor. */
int __wrap_ppoll(struct pollfd *fds UNUSED, nfds_t count UNUSED, const struct timespec *time,
		 const sigset_t *mask UNUSED)
{
	now += time->tv_sec * SECOND + time->tv_nsec;
	return 0;
}

void stopwatch_count_load(void)
{
	const struct shm_layout *layout = &world.layout;

	total_loads++;
	if (++call.loads > OTHER_LOADS + (uint64_t)layout->ranks * layout->slots * LOADS_PER_SLOT)
		finding("a call goes on working without regard to its timeout");
}

void stopwatch_sleep(int64_t deadline)
{
	if (!call.timeout_ns || deadline > call.deadline + READINGS_PER_TIMEOUT / 2 * tick())
		finding("a call sleeps past its timeout");
	now = deadline > now ? deadline : now;
}

struct stopwatch stopwatch_pause(void)
{
	call.paused_at = now;
	return call;
}

void stopwatch_resume(const struct stopwatch *paused)
{
	call = *paused;
	if (call.deadline)
		call.deadline += now - call.paused_at;
}
