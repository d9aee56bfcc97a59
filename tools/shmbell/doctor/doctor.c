// SPDX-License-Identifier: MIT
/* shmbell doctor: runs the checks, and shows their findings. */
#include "doctor.h"

#include <jansson.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define TEXT_BYTES 2048

static json_t *findings; /* NULL without --json */
static bool faulty;

static void check_json(bool failed)
{
	if (failed)
		cli_fail("no memory for the JSON output");
}

/* Paths and the names of groups are somebody's own text. */
__attribute__((format(printf, 1, 0))) static const char *shown(const char *format,
							       va_list arguments)
{
	static char escaped[CLI_ESCAPED_BYTES(TEXT_BYTES)];
	char text[TEXT_BYTES];

	vsnprintf(text, sizeof(text), format, arguments);
	cli_escape(escaped, text);
	return escaped;
}

void finding(const char *check, enum verdict verdict, const char *format, ...)
{
	static const char *const words[] = { "ok", "note", "fault" };
	const char *text;
	va_list arguments;

	va_start(arguments, format);
	text = shown(format, arguments);
	va_end(arguments);
	faulty |= verdict == VERDICT_FAULT;
	if (findings)
		check_json(json_array_append_new(
			findings, json_pack("{ss ss ss sn}", "check", check, "status",
					    words[verdict], "text", text, "fix")));
	else
		printf("%-5s %-12s %s\n", words[verdict], check, text);
}

void fix(const char *format, ...)
{
	const char *text;
	va_list arguments;

	va_start(arguments, format);
	text = shown(format, arguments);
	va_end(arguments);
	if (findings)
		check_json(
			json_object_set_new(json_array_get(findings, json_array_size(findings) - 1),
					    "fix", json_string(text)));
	else
		printf("%-18s fix: %s\n", "", text);
}

bool read_number(const char *folder, const char *name, const char *key, uint64_t *number)
{
	char path[PATH_MAX + 32], line[128], *end;
	size_t length = strlen(key);
	bool found = false;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, "re");
	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file))
		found = !strncmp(line, key, length);
	fclose(file);
	if (!found)
		return false;
	*number = strtoull(line + length, &end, 10);
	return end != line + length;
}

static int help(void)
{
	printf("Usage: shmbell doctor [--json] [DIRECTORY]\n"
	       "Check the module, its nodes, permissions and limits, try a join on each scheme,\n"
	       "and say how to fix what is wrong. Run it as the user whose programs fail.\n"
	       "unix: is tried in DIRECTORY, or else where $SHMBELL_ADDRESS points, or in /tmp.\n\n"
	       "      --json  write the findings as JSON\n"
	       "  -h, --help  show this text\n\n"
	       "Exits with 1 if it found a fault. A machine without the module is not at fault.\n");
	return EXIT_SUCCESS;
}

static void print_json(void)
{
	json_t *root = json_pack("{sb so}", "ok", !faulty, "findings", findings);

	check_json(!root || (json_dumpf(root, stdout, JSON_INDENT(2)) && !ferror(stdout)));
	putchar('\n');
	json_decref(root);
}

int doctor_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *directory = NULL;
	bool json = false, kernel;
	int option;

	while ((option = cli_option(argc, argv, ":h", options)) != -1) {
		if (option == 'h')
			return help();
		json = true;
	}
	if (optind < argc)
		directory = cli_directory(argv[optind++]);
	if (optind < argc)
		cli_usage_error("unexpected argument '%s'", argv[optind]);
	if (json) {
		findings = json_array();
		check_json(!findings);
	}

	kernel = check_module();
	check_devices();
	check_memory();
	check_descriptors();
	if (kernel)
		check_join("kernel");
	check_join("memfd");
	check_directory(directory);

	if (json)
		print_json();
	return faulty ? EXIT_FAILURE : EXIT_SUCCESS;
}
