// SPDX-License-Identifier: MIT
/* The shmbell command: picks a subcommand. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cli.h"

#define NAME_BYTES 16

static int help_main(int argc, char **argv);
static int version_main(int argc, char **argv);

static const struct command {
	char name[NAME_BYTES];
	int (*main)(int argc, char **argv);
	const char *summary; /* NULL for those that the help gives with its options */
} commands[] = {
	{ "run", run_main, "start the ranks of a program" },
	{ "send", send_main, "carry standard input to a receiver" },
	{ "recv", recv_main, "write what a sender reads to standard output" },
	{ "serve", serve_main, "share memory between VMs and this host" },
	{ "format", format_main, "clear a device, and fix its ranks and sizes" },
	{ "list", list_main, "list the regions" },
	{ "show", show_main, "show what the ranks of a region are waiting for" },
	{ "top", top_main, "show live rates" },
	{ "monitor", monitor_main, "report joins, leaves and deaths" },
	{ "doctor", doctor_main, "check the set-up, and say how to fix it" },
	{ "vendors", vendors_main, "show which vendor libraries can be used" },
	{ "bench", bench_main, "measure latency, message rate and barrier time" },
	{ "collect", collect_main, "record programs' counters as a trace" },
	{ "help", help_main, NULL },
	{ "version", version_main, NULL },
};

static int help(void)
{
	printf("Usage: shmbell COMMAND [ARGUMENT...]\n"
	       "Shared memory with doorbells, messages and collectives.\n\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (commands[i].summary)
			printf("  %-9s%s\n", commands[i].name, commands[i].summary);
	printf("\n"
	       "  -h, --help     show this text; 'shmbell help COMMAND' shows a command's\n"
	       "      --version  show the version, as 'shmbell version' does\n");
	return EXIT_SUCCESS;
}

static int version(void)
{
	printf("shmbell %s\n", shmbell_version());
	return EXIT_SUCCESS;
}

/* How many letters must be added, dropped, changed or swapped. Both fit NAME_BYTES. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t edits[NAME_BYTES][NAME_BYTES]; /* between the first i letters of @a and j of @b */
	size_t rows = strlen(a), columns = strlen(b), best = 0;

	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			best = i + j;
			if (i && j)
				best = MIN(MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
					   edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = MIN(best, edits[i - 2][j - 2] + 1);
			edits[i][j] = best;
		}
	}
	return best;
}

/* The name that begins with @typed, or else the nearest that is half like it; or NULL. */
static const char *nearest_command(const char *typed)
{
	size_t length = strlen(typed), least = SIZE_MAX;
	const char *nearest = NULL;
	char word[NAME_BYTES] = "";

	if (!length || length >= sizeof(word))
		return NULL;
	for (size_t i = 0; i < length; i++)
		word[i] = (char)tolower((unsigned char)typed[i]);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		const char *name = commands[i].name;
		size_t edits = strncmp(name, word, length) ? edit_distance(word, name) : 0;

		if (edits < least && 2 * edits <= MAX(length, strlen(name))) {
			least = edits;
			nearest = name;
		}
	}
	return nearest;
}

static int run_command(int argc, char **argv)
{
	const char *nearest;

	optind = 0; /* makes getopt start afresh */
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(argv[0], commands[i].name)) {
			if (commands[i].summary)
				cli_set_command(commands[i].name);
			return commands[i].main(argc, argv);
		}
	}
	nearest = nearest_command(argv[0]);
	if (nearest)
		cli_usage_error("unknown command '%s'; did you mean '%s'?", argv[0], nearest);
	cli_usage_error("unknown command '%s'", argv[0]);
}

static bool asks_for_help(int argc, char **argv)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };

	return cli_option(argc, argv, ":h", options) == 'h';
}

static int help_main(int argc, char **argv)
{
	char *words[] = { NULL, (char[]){ "--help" }, NULL };

	if (asks_for_help(argc, argv) || optind == argc)
		return help();
	words[0] = argv[optind++];
	cli_no_more_arguments(argc, argv);
	return run_command(2, words);
}

static int version_main(int argc, char **argv)
{
	if (asks_for_help(argc, argv))
		return help();
	cli_no_more_arguments(argc, argv);
	return version();
}

static int dispatch(int argc, char **argv)
{
	static const struct option options[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};

	switch (cli_option(argc, argv, "+:h", options)) {
	case 'h':
		return help();
	case 'V':
		return version();
	}
	if (optind >= argc)
		cli_usage_error("no command given");
	return run_command(argc - optind, argv + optind);
}

/*
 * Keep a closed standard descriptor's number from going to a region or a socket. It is opened the
 * wrong way round, so that using it still fails.
 */
static void reserve_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 &&
		    open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
			cli_fail("cannot open /dev/null: %s", strerror(errno));
}

int main(int argc, char **argv)
{
	int status;

	reserve_standard_descriptors();
	status = dispatch(argc, argv);
	if (fflush(stdout) || ferror(stdout))
		cli_fail("cannot write to standard output: %s", strerror(errno));
	return status;
}
