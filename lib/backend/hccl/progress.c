// SPDX-License-Identifier: MIT
/* One pass over all that may need attention, waiting, and arming the descriptor. */
#include "backend/hccl/hccl.h"

#include <sched.h>

#include "base/clock.h"
#include "base/error.h"

/* For so long after anything has moved, a waiter polls by itself. Then it leaves that to the hook. */
#define SPIN (50 * MICROSECOND)

static int pass(struct hccl *hccl, const struct shmbell_request *until)
{
	int work = hccl_collect(hccl, SHMBELL_ALL_RANKS);
	struct rankset due = hccl->backlogged;

	for_each_rank(rank, &hccl->sending)
		work += hccl_send_advance(hccl, &hccl->links[rank]);
	while (!rankset_empty(&due) && !request_done(until)) {
		int rank = rankset_pop_from(&due, hccl->next_rank);

		work += hccl_feed(hccl, &hccl->links[rank], until);
		hccl->next_rank = rank + 1;
	}
	if (!request_done(until))
		for_each_rank(rank, &hccl->group.match.offering)
			work += hccl_grant(hccl, &hccl->links[rank]);
	return work + exchange_progress(hccl->exchange);
}

int hccl_progress(struct shmbell_group *group)
{
	uint32_t events = group->match.events;
	int work = pass(to_hccl(group), NULL);

	return work ?: events != group->match.events;
}

static int check(struct hccl *hccl, const struct shmbell_request *request, int64_t timeout_ns)
{
	int ret = -EINPROGRESS;

	if (unlikely(hccl->lost))
		return hccl->lost;
	if (request)
		ret = match_check(&hccl->group.match, request);
	else if (exchange_ready(hccl->exchange))
		ret = 0;
	if (ret != -EINPROGRESS)
		return ret;
	return timeout_ns && load_once(&hccl->group.interrupts) ? -ECANCELED : -EINPROGRESS;
}

static void doze(struct hccl *hccl, uint32_t wakes, int64_t deadline)
{
	struct shmbell_group *group = &hccl->group;

	group_tell(group);
	group_lie_down(group);
	wire_sleep(hccl->wire, wakes, deadline);
	group_get_up(group);
}

static void show_wait(struct hccl *hccl, struct activity_wait *wait,
		      const struct shmbell_request *request, int64_t now)
{
	struct activity_subject subject = { 0 };

	if (!request)
		subject = exchange_subject(hccl->exchange);
	activity_waiting(hccl->group.activity, &hccl->group.waits, wait, request, &subject, now);
}

int hccl_wait(struct hccl *hccl, struct shmbell_request *request, int64_t timeout_ns)
{
	struct shmbell_group *group = &hccl->group;
	int64_t now = clock_now(), deadline = clock_deadline(now, timeout_ns), moved_at = now;
	struct activity_wait wait = { 0 };
	int ret, tries = 0;

	for (;;) {
		uint32_t wakes = wire_wakes(hccl->wire);
		int work = pass(hccl, request);

		ret = check(hccl, request, timeout_ns);
		if (ret != -EINPROGRESS)
			break;
		now = clock_now();
		moved_at = work ? now : moved_at;
		if ((now >= deadline || now - moved_at >= SPIN) &&
		    group_unstall(group, request, &tries))
			continue;
		if (now >= deadline) {
			ret = timeout_ns ? -ETIMEDOUT : -EAGAIN;
			break;
		}
		tries = 0;
		show_wait(hccl, &wait, request, now);
		if (work) {
			group_breathe(group);
		} else if (now - moved_at < SPIN) {
			group_unlock(group);
			sched_yield();
			group_lock(group);
		} else {
			doze(hccl, wakes, deadline);
		}
	}
	activity_clock(&wait, wait.since ? clock_now() : 0);
	activity_waited(group->activity, &group->waits, &wait);
	return ret;
}

static bool anything_happened(struct hccl *hccl)
{
	uint32_t interrupts = load_once(&hccl->group.interrupts);
	bool happened = pass(hccl, NULL);

	happened |= exchange_news(hccl->exchange);
	happened |= hccl->armed_events != hccl->group.match.events;
	happened |= hccl->armed_interrupts != interrupts;
	hccl->armed_events = hccl->group.match.events;
	hccl->armed_interrupts = interrupts;
	return happened;
}

int hccl_arm(struct shmbell_group *group)
{
	struct hccl *hccl = to_hccl(group);

	if (!private_intact(wire_fd(hccl->wire)))
		return fail(EBADF, "arm on %s: the program has closed its descriptor",
			    group->address);
	if (!anything_happened(hccl)) {
		wire_arm(hccl->wire, true);
		if (!anything_happened(hccl)) {
			activity_armed(group->activity, clock_now());
			return 0;
		}
	}
	wire_arm(hccl->wire, false);
	activity_armed(group->activity, 0);
	return group_arm_refused(group);
}
