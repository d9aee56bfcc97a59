// SPDX-License-Identifier: MIT
/*
 * Ranks that end without joining. The library cannot tell such a rank from one that is slow to start,
 * so the others would wait for it without a word. The keeper knows, and looks into their region,
 * or else at the roll of those that have joined.
 */
#include <stdio.h>
#include <sys/param.h>

#include <shmbell/inspect.h>

#include "../cli.h"
#include "job.h"

#define FIRST_PAUSE_NS (250 * NS_PER_MS) /* between two looks; it doubles */
#define LAST_PAUSE_NS (2 * NS_PER_S)
#define LONG_WAIT_NS NS_PER_S

void absence_add(struct absence *absence, const struct failure *end)
{
	absence->ends[end->rank] = *end;
	absence->pause_ns = FIRST_PAUSE_NS;
	absence->due_ns = MIN(absence->due_ns, cli_deadline(FIRST_PAUSE_NS));
}

static bool is_absent(const struct absence *absence, const struct shmbell_region_info *region,
		      int rank)
{
	return absence->ends[rank].pid && region->rank[rank].state == SHMBELL_PEER_NEVER_HELD;
}

static int count_absent(const struct absence *absence, const struct shmbell_region_info *region)
{
	int count = 0;

	for (int rank = 0; rank < region->ranks; rank++)
		count += is_absent(absence, region, rank);
	return count;
}

/* A rank that is stopped, as by Ctrl-Z, may have got what it was waiting for. */
static bool has_waited_long(const struct shmbell_rank_info *info)
{
	return !(info->flags & SHMBELL_RANK_STOPPED) && info->waiting_ns >= LONG_WAIT_NS;
}

/* No rank is at work or still to come, and those that are held have been waiting for long. */
static bool is_at_standstill(const struct absence *absence,
			     const struct shmbell_region_info *region)
{
	for (int rank = 0; rank < region->ranks; rank++) {
		const struct shmbell_rank_info *info = &region->rank[rank];

		if (info->state == SHMBELL_PEER_HELD && !has_waited_long(info))
			return false;
		if (info->state == SHMBELL_PEER_NEVER_HELD && !absence->ends[rank].pid)
			return false;
	}
	return true;
}

/* The absent rank that @waiter needs, or -1. At a standstill, a wait that names no rank needs one. */
static int needed_by(const struct absence *absence, const struct shmbell_region_info *region,
		     const struct shmbell_rank_info *waiter)
{
	if (waiter->peer >= 0)
		return is_absent(absence, region, waiter->peer) ? waiter->peer : -1;
	if (waiter->call[0] && is_at_standstill(absence, region))
		for (int rank = 0; rank < region->ranks; rank++)
			if (is_absent(absence, region, rank))
				return rank;
	return -1;
}

static void report(struct absence *absence, const struct shmbell_region_info *region, int absent)
{
	char alike[32] = "";

	if (absent > 1)
		snprintf(alike, sizeof(alike), ", like %d more", absent - 1);
	for (int rank = 0; rank < region->ranks; rank++) {
		const struct shmbell_rank_info *waiter = &region->rank[rank];
		int needed = needed_by(absence, region, waiter);

		if (needed < 0)
			continue;
		cli_error("%s and never joined the others%s; rank %d is waiting for %s (%s)",
			  failure_describe(&absence->ends[needed]).text, alike, rank,
			  waiter->peer < 0 ? "any rank" : "it", waiter->call);
		absence->reported = absent;
		return;
	}
}

/* The roll does not tell what a rank waits for. */
static void look_at_roll(struct absence *absence)
{
	const bool *joined = absence->roll.joined;
	int running = -1, absent = 0;

	roll_read(&absence->roll);
	for (int rank = 0; rank < MAX_JOB_RANKS; rank++)
		if (joined[rank] && !absence->ends[rank].pid && running < 0)
			running = rank;
	for (int rank = 0; rank < MAX_JOB_RANKS; rank++) {
		if (joined[rank] || !absence->ends[rank].pid)
			continue;
		absent++;
		if (running >= 0 && !absence->named[rank])
			cli_error("%s and never joined the others; rank %d has, and may be waiting "
				  "for it",
				  failure_describe(&absence->ends[rank]).text, running);
		absence->named[rank] |= running >= 0;
	}
	if (!absent || running >= 0)
		absence->due_ns = SHMBELL_FOREVER;
}

void absence_look(struct absence *absence)
{
	struct shmbell_region_info region;
	int absent;

	absence->pause_ns = MIN(2 * absence->pause_ns, LAST_PAUSE_NS);
	absence->due_ns = cli_deadline(absence->pause_ns);
	if (absence->roll.address[0]) {
		look_at_roll(absence);
		return;
	}
	/* The others may be yet to join. */
	if (shmbell_inspect(NULL, &region) || (region.flags & SHMBELL_REGION_PARTIAL))
		return;
	absent = count_absent(absence, &region);
	if (absent > absence->reported)
		report(absence, &region, absent);
	if (!absent)
		absence->due_ns = SHMBELL_FOREVER;
}
