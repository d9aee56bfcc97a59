// SPDX-License-Identifier: MIT
/* shmbell list: a line for each region. */
#include "inspect.h"

#define USAGE                            \
	"list [--json] [DIRECTORY...]\n" \
	"List the regions that you may join, or the unix: regions in these directories."
#define ROW "%7s %9s %7s %8s  %-20s %s\n"
#define PIDS_SHOWN 2

static void print_row(const struct shmbell_region_info *region)
{
	bool whole = !(region->flags & SHMBELL_REGION_PARTIAL);
	char ranks[32], stopped[16], pids[64] = "";
	int held = 0, stops = 0, used = 0;
	uint64_t longest = 0;

	for (int rank = 0; rank < region->ranks; rank++) {
		const struct shmbell_rank_info *info = &region->rank[rank];

		if (info->state != SHMBELL_PEER_HELD)
			continue;
		if (++held <= PIDS_SHOWN)
			used += sprintf(pids + used, "%s%s", used ? "," : "",
					pid_text(info->pid).text);
		stops += !!(info->flags & SHMBELL_RANK_STOPPED);
		if (info->waiting_ns > longest)
			longest = info->waiting_ns;
	}
	if (held > PIDS_SHOWN)
		sprintf(pids + used, ",+%d", held - PIDS_SHOWN);
	if (whole)
		snprintf(ranks, sizeof(ranks), "%d/%d", held, region->ranks);
	else
		snprintf(ranks, sizeof(ranks), "%d/?", held);
	snprintf(stopped, sizeof(stopped), "%d", stops);
	printf(ROW, ranks, whole ? cli_format_size(region->bytes).text : "?", stopped,
	       longest ? cli_format_time((double)longest).text : "-", held ? pids : "-",
	       shown_address(region->address).text);
}

int list_main(int argc, char **argv)
{
	enum output output = choose_output(argc, argv, USAGE);
	struct samples samples = { 0 };

	if (output == OUTPUT_HELP)
		return EXIT_SUCCESS;
	if (optind == argc)
		samples_take(&samples, NULL);
	while (optind < argc)
		samples_search(&samples, cli_directory(argv[optind++]));
	if (output == OUTPUT_JSON) {
		json_t *regions = json_array();

		for (size_t i = 0; i < samples.count; i++)
			json_append(regions, region_json(&samples.at[i]->info));
		json_print(regions, false);
	} else {
		printf(ROW, "RANKS", "MEMORY", "STOPPED", "WAIT", "PIDS", "ADDRESS");
		for (size_t i = 0; i < samples.count; i++)
			print_row(&samples.at[i]->info);
	}
	samples_free(&samples);
	return EXIT_SUCCESS;
}
