// SPDX-License-Identifier: MIT
/* Options and addresses on the command line. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "cli.h"

int cli_option(int argc, char **argv, const char *shorts, const struct option *longs)
{
	int before = optind;
	int option = getopt_long(argc, argv, shorts, longs, NULL);
	const char *word = argv[optind - 1];

	if (option == ':')
		cli_usage_error("option '%s' needs a value", word);
	if (option != '?')
		return option;
	/* Inside a cluster of short options, optind has not passed the word yet. */
	if (optind == before || strncmp(word, "--", 2) != 0)
		cli_usage_error("unknown option '-%c'", optopt);
	if (optopt)
		cli_usage_error("option '%.*s' takes no value", (int)strcspn(word, "="), word);
	cli_usage_error("unknown option '%s'", word);
}

void cli_no_more_arguments(int argc, char **argv)
{
	if (optind < argc)
		cli_usage_error("unexpected argument '%s'", argv[optind]);
}

const char *cli_directory(const char *operand)
{
	const char *path = operand + (strncmp(operand, "unix:", 5) ? 0 : strlen("unix:"));
	struct stat inode;

	if (stat(path, &inode))
		cli_usage_error("unexpected argument '%s': no directory: %s", operand,
				strerror(errno));
	if (!S_ISDIR(inode.st_mode))
		cli_usage_error("unexpected argument '%s': no directory", operand);
	return path;
}

void cli_address(const char *address, char resolved[SHMBELL_ADDRESS_BYTES])
{
	int error = shmbell_resolve(address, resolved, SHMBELL_ADDRESS_BYTES);

	if (error == -EINVAL)
		cli_usage_error("%s", shmbell_last_error());
	if (error)
		cli_fail("%s", shmbell_last_error());
}
