// SPDX-License-Identifier: MIT
/* The shmbell command: picks a subcommand. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

static const struct command {
	const char *name;
	int (*main)(int argc, char **argv);
	const char *summary;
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
};

static int help(void)
{
	printf("Usage: shmbell COMMAND [ARGUMENT...]\n"
	       "Shared memory with doorbells, messages and collectives.\n\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		printf("  %-9s%s\n", commands[i].name, commands[i].summary);
	printf("\n"
	       "  -h, --help     show this text; 'shmbell COMMAND --help' shows a command's\n"
	       "      --version  show the version\n");
	return EXIT_SUCCESS;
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
		printf("shmbell %s\n", shmbell_version());
		return EXIT_SUCCESS;
	}
	if (optind >= argc)
		cli_usage_error("no command given");
	argc -= optind;
	argv += optind;
	optind = 0; /* makes getopt start afresh */

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(argv[0], commands[i].name)) {
			cli_set_command(commands[i].name);
			return commands[i].main(argc, argv);
		}
	}
	cli_usage_error("unknown command '%s'", argv[0]);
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
