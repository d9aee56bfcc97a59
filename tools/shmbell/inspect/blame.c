// SPDX-License-Identifier: MIT
/* Telling the rank that is stuck from those that merely wait for it. */
#include "inspect.h"

#define LONG_WAIT_NS (100 * NS_PER_MS) /* a group at work has shorter ones all the time */

/* A stopped rank would not go on even if its peer did. */
static int awaited(const struct shmbell_region_info *region, int rank)
{
	const struct shmbell_rank_info *info = &region->rank[rank];

	if ((info->flags & SHMBELL_RANK_STOPPED) || info->waiting_ns < LONG_WAIT_NS)
		return -1;
	return info->peer < 0 ? -1 : info->peer;
}

int blame(const struct shmbell_region_info *region, int rank)
{
	int lowest;

	if (awaited(region, rank) < 0)
		return -1;
	for (int steps = 0; steps < region->ranks; steps++) {
		rank = awaited(region, rank);
		if (awaited(region, rank) < 0)
			return rank;
	}
	lowest = rank;
	for (int next = awaited(region, rank); next != rank; next = awaited(region, next))
		if (next < lowest)
			lowest = next;
	return lowest;
}

static void print_cause(FILE *out, const struct shmbell_region_info *region, int rank)
{
	const struct shmbell_rank_info *info = &region->rank[rank];

	fputs(rank_label(rank, info->pid).text, out);
	if (info->state == SHMBELL_PEER_NEVER_HELD) {
		fputs(" has not joined", out);
	} else if (info->state != SHMBELL_PEER_HELD) {
		fprintf(out, " has %s", rank_word(info));
	} else if (info->flags & SHMBELL_RANK_STOPPED) {
		fputs(" is stopped", out);
	} else if (awaited(region, rank) >= 0) {
		fprintf(out, " waits in a circle, %d", rank);
		for (int next = awaited(region, rank); next != rank; next = awaited(region, next))
			fprintf(out, " -> %d", next);
		fprintf(out, " -> %d", rank);
	} else if (rank_is_armed(info)) {
		fputs(" is idle in its event loop", out);
	} else if (info->call[0]) {
		fprintf(out, " is itself in %s", info->call);
	} else {
		fputs(" is busy with something else", out);
	}
}

/* "0-2, 5" */
static void print_ranks(FILE *out, const int *causes, int ranks, int cause)
{
	const char *comma = "";

	for (int rank = 0; rank < ranks; rank++) {
		if (causes[rank] != cause)
			continue;
		if (!rank || causes[rank - 1] != cause)
			fprintf(out, "%s%d", comma, rank);
		else if (rank + 1 == ranks || causes[rank + 1] != cause)
			fprintf(out, "-%d", rank);
		comma = ", ";
	}
}

void print_blame(FILE *out, const struct shmbell_region_info *region, const char *before)
{
	int causes[ARRAY_SIZE(region->rank)], ranks = region->ranks;

	for (int rank = 0; rank < ranks; rank++)
		causes[rank] = blame(region, rank);
	for (int cause = 0; cause < ranks; cause++) {
		uint64_t longest = 0;
		int count = 0;

		for (int rank = 0; rank < ranks; rank++) {
			if (causes[rank] != cause)
				continue;
			count++;
			if (region->rank[rank].waiting_ns > longest)
				longest = region->rank[rank].waiting_ns;
		}
		if (!count)
			continue;
		fputs(before, out);
		before = "";
		print_cause(out, region, cause);
		fprintf(out, ", and has held up rank%s ", count > 1 ? "s" : "");
		print_ranks(out, causes, ranks, cause);
		fprintf(out, " for %s\n", cli_format_time((double)longest).text);
	}
}
