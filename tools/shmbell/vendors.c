// SPDX-License-Identifier: MIT
/* shmbell vendors: which vendor libraries can be used. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shmbell/vendor.h>

#include "inspect/inspect.h"

#define DEFAULT_TIMEOUT_NS (20 * NS_PER_S)
#define TEXT_BYTES PATH_MAX

/* What the process that loads one library shares with the command. */
struct trial {
	bool over;
	int result;
	char text[TEXT_BYTES]; /* the path, or why there is none */
	bool found[]; /* by symbol */
};

/* With no symbols asked for, a library that lacks some opens too. */
static CLI_NORETURN void load(const struct shmbell_vendor_spec *spec, struct trial *trial)
{
	struct shmbell_vendor_spec bare = { .size = sizeof(bare),
					    .flags = spec->flags,
					    .file = spec->file };
	struct shmbell_vendor *vendor;

	/* What a library prints must not get into the results. */
	if (dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		close(STDOUT_FILENO);
	prctl(PR_SET_PDEATHSIG, SIGKILL);

	trial->result = shmbell_vendor_open(&bare, NULL, &vendor);
	snprintf(trial->text, sizeof(trial->text), "%s",
		 trial->result ? shmbell_last_error() : shmbell_vendor_path(vendor));
	for (uint32_t i = 0; !trial->result && i < spec->count; i++)
		trial->found[i] = shmbell_vendor_symbol(vendor, spec->symbols[i].name);
	trial->over = true;
	_exit(EXIT_SUCCESS);
}

/* Whether the child ended in time. SIGCHLD is blocked. */
static bool ends_in_time(pid_t child, int64_t timeout_ns, int *status)
{
	int64_t deadline = cli_deadline(timeout_ns), left;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	while (!waitpid(child, status, WNOHANG)) {
		left = deadline - cli_now_ns();
		if (left <= 0)
			return false;
		sigtimedwait(&set, NULL, &(struct timespec){ left / NS_PER_S, left % NS_PER_S });
	}
	return true;
}

/* Loading runs a library's constructors, which may crash, exit or hang. */
static void run_trial(const struct shmbell_vendor_spec *spec, struct trial *trial,
		      int64_t timeout_ns)
{
	char how[64];
	int status = 0;
	bool ended;
	pid_t child;

	fflush(stdout);
	child = fork();
	if (child < 0)
		cli_fail("cannot start a process: %s", strerror(errno));
	if (!child)
		load(spec, trial);
	ended = ends_in_time(child, timeout_ns, &status);
	if (!ended) {
		kill(child, SIGKILL);
		waitpid(child, NULL, 0);
	}
	if (trial->over)
		return;

	if (!ended)
		snprintf(how, sizeof(how), "took more than %s",
			 cli_format_time((double)timeout_ns).text);
	else if (WIFEXITED(status))
		snprintf(how, sizeof(how), "made the process exit with %d", WEXITSTATUS(status));
	else
		snprintf(how, sizeof(how), "killed the process: %s", strsignal(WTERMSIG(status)));
	trial->result = -ELIBBAD;
	snprintf(trial->text, sizeof(trial->text), "loading %s %s", spec->file, how);
}

static json_t *lacks(const struct shmbell_vendor_spec *spec, const struct trial *trial,
		     uint32_t optional)
{
	json_t *names = json_array();

	for (uint32_t i = 0; !trial->result && i < spec->count; i++)
		if (!trial->found[i] &&
		    (spec->symbols[i].flags & SHMBELL_SYMBOL_OPTIONAL) == optional)
			json_append(names, json_string(spec->symbols[i].name));
	return names;
}

static const char *status_word(int result, const json_t *required)
{
	if (result)
		return result == -ENOENT ? "missing" : "broken";
	return json_array_size(required) ? "incomplete" : "ok";
}

static json_t *describe(const char *name, const struct shmbell_vendor_spec *spec,
			int64_t timeout_ns)
{
	static char shown[CLI_ESCAPED_BYTES(TEXT_BYTES)];
	size_t bytes = sizeof(struct trial) + spec->count * sizeof(bool);
	struct trial *trial =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	json_t *required, *library;

	if (trial == MAP_FAILED)
		cli_fail("cannot map memory: %s", strerror(errno));
	run_trial(spec, trial, timeout_ns);
	cli_escape(shown, trial->text);
	required = lacks(spec, trial, 0);
	library = json_pack("{ss ss ss ss? so so ss?}", "name", name, "file", spec->file, "status",
			    status_word(trial->result, required), "path",
			    trial->result ? NULL : shown, "lacks_required", required,
			    "lacks_optional", lacks(spec, trial, SHMBELL_SYMBOL_OPTIONAL), "error",
			    trial->result ? shown : NULL);
	if (!library)
		cli_fail("no memory to describe %s", spec->file);
	munmap(trial, bytes);
	return library;
}

static void print_lacks(const char *kind, const json_t *names)
{
	if (!json_array_size(names))
		return;
	printf("%-19s lacks %s:", "", kind);
	for (size_t i = 0; i < json_array_size(names); i++)
		printf(" %s", json_string_value(json_array_get(names, i)));
	putchar('\n');
}

static const char *field(const json_t *library, const char *key)
{
	return json_string_value(json_object_get(library, key));
}

static void print_library(const json_t *library)
{
	printf("%-7s %-11s %s\n", field(library, "name"), field(library, "status"),
	       field(library, "path") ?: field(library, "error"));
	print_lacks("required", json_object_get(library, "lacks_required"));
	print_lacks("optional", json_object_get(library, "lacks_optional"));
}

static int help(void)
{
	printf("Usage: shmbell vendors [--json] [--timeout TIME]\n"
	       "Load each vendor library that shmbell knows, and show where it was found and which\n"
	       "symbols it lacks, or why it did not load. The directories of $SHMBELL_VENDOR_PATH,\n"
	       "separated by colons, are searched before the dynamic linker's.\n\n"
	       "      --json          write JSON\n"
	       "      --timeout TIME  give up on a library that takes longer to load (20s)\n"
	       "  -h, --help          show this text\n\n"
	       "Exits with 0 whatever it finds.\n");
	return EXIT_SUCCESS;
}

int vendors_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "timeout", required_argument, NULL, 't' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const struct shmbell_vendor_spec *spec;
	int64_t timeout_ns = DEFAULT_TIMEOUT_NS;
	bool json = false;
	json_t *libraries;
	const char *name;
	sigset_t set;
	int option;

	while ((option = cli_option(argc, argv, ":h", options)) != -1) {
		if (option == 'h')
			return help();
		if (option == 't')
			timeout_ns =
				cli_parse_time("--timeout", optarg, NS_PER_MS, 3600 * NS_PER_S);
		else
			json = true;
	}
	if (optind < argc)
		cli_usage_error("unexpected argument '%s'", argv[optind]);

	signal(SIGCHLD, SIG_DFL); /* if it came ignored, there would be no status to wait for */
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	libraries = json_array();
	for (unsigned int i = 0; (spec = shmbell_vendor_known(i, &name)); i++) {
		json_append(libraries, describe(name, spec, timeout_ns));
		if (!json)
			print_library(json_array_get(libraries, i));
	}
	if (json)
		json_print(json_pack("{so}", "libraries", libraries), false);
	else
		json_decref(libraries);
	return EXIT_SUCCESS;
}
