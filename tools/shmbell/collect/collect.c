// SPDX-License-Identifier: MIT
/* shmbell collect: the options and the signals. collect.h shows the rest. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>

#include "../cli.h"
#include "collect.h"

#define NS_PER_US 1000

static const char usage[] =
	"Usage: shmbell collect [OPTION...] [ADDRESS]\n"
	"Record the counters of programs that run with SHMBELL_TELEMETRY=ADDRESS, until Ctrl-C.\n"
	"ADDRESS is @NAME, a path with a '/', or gatord; the default is $SHMBELL_TELEMETRY.\n"
	"\n"
	"  -o, --output FILE       where the trace goes (default: standard output)\n"
	"      --format FORMAT     json, which Perfetto opens, or csv (default: csv for FILE.csv)\n"
	"      --period TIME       the time between samples (default: 10ms)\n"
	"      --counters PATTERN  only counters that match, such as '*bytes*'; may be repeated\n"
	"      --any-user          take other users' programs too\n"
	"  -h, --help              show this text\n";

void collect_set_period(struct collect_config *config, const char *option, const char *text)
{
	int64_t ns = cli_parse_time(option, text, 100LL * NS_PER_US, 3600 * NS_PER_S);

	config->period_us = (ns + NS_PER_US - 1) / NS_PER_US;
}

void collect_add_pattern(struct collect_config *config, const char *option, const char *text)
{
	if (config->pattern_count == MAX_PATTERNS)
		cli_usage_error("%s is given more than %d times", option, MAX_PATTERNS);
	config->patterns[config->pattern_count++] = text;
}

static enum trace_format parse_format(const char *text)
{
	if (!strcasecmp(text, "json"))
		return FORMAT_JSON;
	if (!strcasecmp(text, "csv"))
		return FORMAT_CSV;
	cli_usage_error("--format '%s' is not json or csv", text);
}

static int catch_signals(void)
{
	sigset_t set = cli_block_stop_signals();
	int fd = signalfd(-1, &set, SFD_CLOEXEC);

	if (fd < 0)
		cli_fail("cannot catch signals: %s", strerror(errno));
	return fd;
}

static int collect(const struct collect_config *config)
{
	/* Opening a FIFO waits for its reader, and Ctrl-C should end that. */
	struct collector *collector = collector_open(config);
	int signals = catch_signals();

	cli_error("listening at %s", config->address);
	return collector_run(collector, signals) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int collect_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "any-user", no_argument, NULL, 'a' },
		{ "counters", required_argument, NULL, 'c' },
		{ "format", required_argument, NULL, 'f' },
		{ "help", no_argument, NULL, 'h' },
		{ "output", required_argument, NULL, 'o' },
		{ "period", required_argument, NULL, 'p' },
		{ 0 },
	};
	struct collect_config config = { 0 };
	int option;

	while ((option = cli_option(argc, argv, ":ho:", options)) != -1) {
		switch (option) {
		case 'a':
			config.any_user = true;
			break;
		case 'c':
			collect_add_pattern(&config, "--counters", optarg);
			break;
		case 'f':
			config.format = parse_format(optarg);
			break;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		case 'o':
			config.path = strcmp(optarg, "-") ? optarg : NULL;
			break;
		case 'p':
			collect_set_period(&config, "--period", optarg);
			break;
		}
	}
	config.address = optind < argc ? argv[optind++] : getenv("SHMBELL_TELEMETRY");
	cli_no_more_arguments(argc, argv);
	if (!config.address || !*config.address)
		cli_usage_error("no address given, and SHMBELL_TELEMETRY is not set");
	return collect(&config);
}
