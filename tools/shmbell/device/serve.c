// SPDX-License-Identifier: MIT
/* shmbell serve. */
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <shmbell/log.h>

#include "advice.h"
#include "sizes.h"

#define SCHEME "ivshmem:"
#define MAX_CLIENTS 512

static const char usage[] =
	"Usage: shmbell serve -n RANKS [OPTION...] SOCKET\n"
	"Share memory between QEMU's VMs and this host's processes, until Ctrl-C.\n"
	"Programs must ask for the same ranks and sizes, or attach.\n"
	"\n" SIZES_USAGE
	"      --size SIZE     of the device, a power of two (default: the least that fits)\n"
	"      --label LABEL   guests join device:LABEL (default: SOCKET's name, less a suffix)\n"
	"      --clients N     VMs and host ranks connected at once (default: RANKS + 16)\n"
	"      --group GROUP   let this group connect too, as libvirt's QEMU may need\n"
	"  -v, --verbose       report each client that comes or goes\n"
	"  -h, --help          show this text\n";

static void admit_group(struct shmbell_config *config, const char *text)
{
	const struct group *group = getgrnam(text);

	if (!group && (!*text || text[strspn(text, "0123456789")]))
		cli_usage_error("--group '%s' is not a group", text);
	config->gid = group ? group->gr_gid : cli_parse_count("--group", text, 0, UINT32_MAX - 1);
	config->flags |= SHMBELL_SET_GID;
	config->mode = 0660;
}

/* No quoting makes a control character safe to print and to paste. */
static void check_printable(const char *what, const char *text)
{
	char shown[CLI_ESCAPED_BYTES(PATH_MAX)];

	if (strlen(text) >= PATH_MAX)
		cli_usage_error("the %s is too long", what);
	cli_escape(shown, text);
	if (strcmp(shown, text) != 0)
		cli_usage_error("the %s '%s' is not plain text", what, text);
}

/* Each client takes a doorbell and a connection. */
static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

static void report(void *context __attribute__((unused)), int level __attribute__((unused)),
		   const char *text)
{
	cli_error("%s", text);
}

static int serve(const char *socket, const struct shmbell_config *config,
		 const struct shmbell_server_options *options)
{
	char address[sizeof(SCHEME) + 2 * (size_t)PATH_MAX], folder[PATH_MAX] = "";
	const char *path = address + strlen(SCHEME);
	struct shmbell_server *server;
	sigset_t signals;

	if (!*socket)
		cli_usage_error("the socket's path is empty");
	if (*socket != '/' && !getcwd(folder, sizeof(folder)))
		cli_fail("cannot find the current directory: %s", strerror(errno));
	snprintf(address, sizeof(address), SCHEME "%s%s%s", folder, strlen(folder) > 1 ? "/" : "",
		 socket);
	check_printable("path", path);
	check_printable("label", options->label ?: "");
	raise_file_limit();
	signals = cli_block_stop_signals();
	if (shmbell_server_start(address, config, options, &server))
		cli_fail("%s", shmbell_last_error());

	advice_print(path, config, shmbell_server_inspect(server));
	while (!fflush(stdout) && sigwaitinfo(&signals, NULL) < 0)
		;
	shmbell_server_stop(server);
	return EXIT_SUCCESS;
}

int serve_main(int argc, char **argv)
{
	static const struct option longs[] = {
		SIZES_OPTIONS,
		{ "clients", required_argument, NULL, 'c' },
		{ "group", required_argument, NULL, 'g' },
		{ "help", no_argument, NULL, 'h' },
		{ "label", required_argument, NULL, 'l' },
		{ "size", required_argument, NULL, 's' },
		{ "verbose", no_argument, NULL, 'v' },
		{ 0 },
	};
	struct shmbell_server_options options = { .size = sizeof(options) };
	struct shmbell_config config = { .size = sizeof(config) };
	int option, level = SHMBELL_LOG_WARNING;
	const char *socket;

	while ((option = cli_option(argc, argv, ":hn:v", longs)) != -1) {
		switch (option) {
		case 'c':
			options.clients = cli_parse_count("--clients", optarg, 1, MAX_CLIENTS);
			break;
		case 'g':
			admit_group(&config, optarg);
			break;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		case 'l':
			options.label = optarg;
			break;
		case 's':
			options.bytes = cli_parse_size("--size", optarg, 1, INT64_MAX);
			break;
		case 'v':
			level = SHMBELL_LOG_INFO;
			break;
		default:
			sizes_option(&config, option);
		}
	}
	socket = sizes_finish(&config, argc, argv, "socket");
	if (!strncmp(socket, SCHEME, strlen(SCHEME)))
		socket += strlen(SCHEME);
	shmbell_set_log(report, NULL, level);
	return serve(socket, &config, &options);
}
