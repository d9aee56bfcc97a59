// SPDX-License-Identifier: MIT
/* The command line of list, show and monitor. */
#include "inspect.h"

enum output choose_output(int argc, char **argv, const char *usage)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	enum output output = OUTPUT_TEXT;
	int option;

	while ((option = cli_option(argc, argv, ":h", options)) == 'j')
		output = OUTPUT_JSON;
	if (option != 'h')
		return output;
	printf("Usage: shmbell %s\n\n"
	       "      --json  print JSON, for scripts\n"
	       "  -h, --help  show this text\n",
	       usage);
	return OUTPUT_HELP;
}
