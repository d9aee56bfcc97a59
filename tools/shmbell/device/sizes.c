// SPDX-License-Identifier: MIT
#include "sizes.h"

#define MAX_RANKS 256

void sizes_option(struct shmbell_config *config, int option)
{
	switch (option) {
	case 'n':
		config->ranks = (int32_t)cli_parse_count("--ranks", optarg, 1, MAX_RANKS);
		break;
	case 'M':
		config->memory_bytes = cli_parse_size("--memory", optarg, 0, INT64_MAX);
		break;
	case 'C':
		config->common_bytes = cli_parse_size("--common", optarg, 0, INT64_MAX);
		break;
	case 'L':
		config->loan_bytes = cli_parse_size("--loans", optarg, 0, INT64_MAX);
		break;
	case 'N':
		config->lenders = (uint32_t)cli_parse_count("--lenders", optarg, 0, MAX_RANKS);
		break;
	}
}

const char *sizes_finish(const struct shmbell_config *config, int argc, char **argv,
			 const char *what)
{
	if (!config->ranks)
		cli_usage_error("give the number of ranks with -n");
	if (optind == argc)
		cli_usage_error("no %s given", what);
	if (optind + 1 < argc)
		cli_usage_error("unexpected argument '%s'", argv[optind + 1]);
	return argv[optind];
}
