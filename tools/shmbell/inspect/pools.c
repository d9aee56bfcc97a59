// SPDX-License-Identifier: MIT
/* Pools and subscriptions as people read them. */
#include <inttypes.h>

#include "inspect.h"

#define POOL_ROW "%4d %9s %9s %9s %7s %8s %6s\n"
#define POOL_HEAD "RANK     LIMIT  RESERVED       OUT BUFFERS RETAINED   JOBS"
#define SUBSCRIPTION_ROW "%4d %3d %-8s %5s %7s %6s %7s  "
#define SUBSCRIPTION_HEAD "RANK SUB POLICY   DEPTH WAITING   HELD DROPPED  TOPIC"

const char *policy_word(const struct shmbell_subscription_info *subscription)
{
	if (subscription->flags & SHMBELL_SUBSCRIPTION_INACTIVE)
		return "inactive";
	if (subscription->flags & SHMBELL_SUBSCRIPTION_SERVES)
		return "serve";
	return subscription->flags & SHMBELL_SUBSCRIPTION_DROPS ? "drop" : "hold";
}

void print_pool_sums(FILE *out, const struct shmbell_region_info *region)
{
	if (!region->lenders && !region->jobs_waiting && !region->frames_waiting &&
	    !region->frames_held && !region->frames_dropped)
		return;
	fprintf(out, "pools %s, %s out; frames %s waiting, %s held, %s dropped",
		cli_format_size(region->pool_bytes).text, cli_format_size(region->out_bytes).text,
		short_count((double)region->frames_waiting).text,
		short_count((double)region->frames_held).text,
		short_count((double)region->frames_dropped).text);
	if (region->jobs_waiting)
		fprintf(out, "; jobs %s", short_count((double)region->jobs_waiting).text);
	fputc('\n', out);
}

static void print_pool(const struct shmbell_pool_info *pool, int rank)
{
	struct cli_text jobs = short_count(pool->jobs_waiting);

	if (!(pool->flags & SHMBELL_POOL_HELD)) {
		printf(POOL_ROW, rank, "-", "-", "-", "-", "-", jobs.text);
		return;
	}
	printf(POOL_ROW, rank, pool->limit ? cli_format_size(pool->limit).text : "-",
	       cli_format_size(pool->reserved_bytes).text, cli_format_size(pool->out_bytes).text,
	       short_count(pool->out_buffers).text, short_count(pool->retained).text, jobs.text);
}

static void print_subscription(const struct shmbell_subscription_info *info, int rank)
{
	printf(SUBSCRIPTION_ROW, rank, info->number, policy_word(info),
	       info->depth ? short_count(info->depth).text : "-", short_count(info->waiting).text,
	       short_count(info->held).text, short_count((double)info->dropped).text);
	if (!info->mask)
		puts("any tag");
	else if (info->mask == UINT64_MAX)
		printf("tag %" PRIu64 "\n", info->tag);
	else
		printf("tag %#" PRIx64 ", mask %#" PRIx64 "\n", info->tag, info->mask);
}

void print_pools(const struct shmbell_pool_info *pools, int ranks)
{
	int rows = 0;

	for (int rank = 0; rank < ranks; rank++) {
		if (!pools[rank].limit && !pools[rank].out_buffers && !pools[rank].jobs_waiting)
			continue;
		if (!rows++)
			puts("\n" POOL_HEAD);
		print_pool(&pools[rank], rank);
	}
	rows = 0;
	for (int rank = 0; rank < ranks; rank++) {
		for (uint32_t i = 0; i < pools[rank].subscriptions; i++) {
			if (!rows++)
				puts("\n" SUBSCRIPTION_HEAD);
			print_subscription(&pools[rank].subscription[i], rank);
		}
	}
}
