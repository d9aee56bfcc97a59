// SPDX-License-Identifier: MIT
/* shmbell show: one region, rank by rank. */
#include <inttypes.h>

#include "inspect.h"

#define USAGE                                                                    \
	"show [--json] [ADDRESS]\n"                                              \
	"Show a region's ranks, what each is waiting for, and which is stuck;\n" \
	"also its pools and subscriptions. "                                     \
	"The default address is $SHMBELL_ADDRESS."
#define ROW "%4s %7s %3s %-7s %6s %6s %6s"

static void print_head(const struct shmbell_region_info *region)
{
	print_summary(stdout, region);
	if (region->flags & SHMBELL_REGION_PARTIAL)
		return;
	printf("user %u, group %u, mode %04o; %s for each rank, ", region->owner, region->gid,
	       region->mode, cli_format_size(region->memory_bytes).text);
	printf("%s in common", cli_format_size(region->common_bytes).text);
	for (size_t i = 0; region->counters[i].name[0]; i++)
		printf("%s%s %" PRIu64, i ? ", " : "\n", region->counters[i].name,
		       region->counters[i].value);
	putchar('\n');
}

static void print_wait(const struct shmbell_rank_info *info)
{
	printf(" %8s %s", cli_format_time((double)info->waiting_ns).text, info->call);
	if (info->peer >= 0)
		printf(" for rank %d", info->peer);
	else if (info->flags & SHMBELL_RANK_TAG)
		printf(" for any rank");
	if (info->bells)
		printf(" for bells %#x", info->bells);
	if ((info->flags & SHMBELL_RANK_TAG) && info->tag == SHMBELL_ANY_TAG)
		printf(", any tag");
	else if (info->flags & SHMBELL_RANK_TAG)
		printf(", tag %" PRIu64, info->tag);
}

static struct cli_text count_of(const struct shmbell_rank_info *info, uint64_t count)
{
	return info->flags & SHMBELL_RANK_ACTIVITY ? short_count((double)count) :
						     (struct cli_text){ "-" };
}

static void print_rank(const struct shmbell_rank_info *info, int rank)
{
	char number[16], generation[16] = "-";

	snprintf(number, sizeof(number), "%d", rank);
	if (info->generation)
		snprintf(generation, sizeof(generation), "%u", info->generation);
	printf(ROW, number, pid_text(info->pid).text, generation, rank_word(info),
	       count_of(info, info->messages_sent).text,
	       count_of(info, info->messages_received).text, count_of(info, info->queued).text);
	if (info->call[0])
		print_wait(info);
	putchar('\n');
}

int show_main(int argc, char **argv)
{
	enum output output = choose_output(argc, argv, USAGE);
	char address[SHMBELL_ADDRESS_BYTES];
	struct shmbell_region_info region;
	static struct shmbell_pool_info pools[ARRAY_SIZE(region.rank)];
	const char *given;

	if (output == OUTPUT_HELP)
		return EXIT_SUCCESS;
	given = optind < argc ? argv[optind++] : NULL;
	cli_no_more_arguments(argc, argv);
	cli_address(given, address);
	if (shmbell_inspect_pools(address, &region, pools, ARRAY_SIZE(pools)))
		cli_fail("%s", shmbell_last_error());
	if (output == OUTPUT_JSON) {
		json_print(region_json(&region, pools), false);
		return EXIT_SUCCESS;
	}
	print_head(&region);
	printf("\n" ROW " %8s %s\n", "RANK", "PID", "GEN", "STATE", "SENT", "RECVD", "QUEUED",
	       "WAITED", "IN");
	for (int rank = 0; rank < region.ranks; rank++)
		if (region.rank[rank].state || !(region.flags & SHMBELL_REGION_PARTIAL))
			print_rank(&region.rank[rank], rank);
	print_pools(pools, region.ranks);
	print_blame(stdout, &region, "\n");
	return EXIT_SUCCESS;
}
