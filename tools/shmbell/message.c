// SPDX-License-Identifier: MIT
/* Messages on standard error, safe for a terminal whatever they quote. */
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

#define TEXT_BYTES 1000 /* with every byte escaped, a line still fits one atomic write to a pipe */

static char program[32] = "shmbell";

void cli_set_command(const char *name)
{
	snprintf(program, sizeof(program), "shmbell %s", name);
}

/* The length of the UTF-8 character at @text if a terminal merely shows it, else 0. */
static size_t printable_length(const unsigned char *text)
{
	static const uint32_t lowest[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };
	size_t length;
	uint32_t code;

	if (text[0] < 0xc0 || text[0] > 0xf4)
		return text[0] >= ' ' && text[0] < 0x7f;
	length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
	code = text[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	if (code < lowest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	/* These break the line, or reorder what follows. */
	if ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069))
		return 0;
	return length;
}

static void write_line(const char *line, size_t bytes)
{
	struct pollfd room = { .fd = STDERR_FILENO, .events = POLLOUT };

	while (bytes) {
		ssize_t done = write(STDERR_FILENO, line, bytes);

		if (done > 0) {
			line += done;
			bytes -= done;
		} else if (done < 0 && errno == EAGAIN) {
			poll(&room, 1, -1);
		} else if (done == 0 || errno != EINTR) {
			return;
		}
	}
}

size_t cli_escape(char *shown, const char *text)
{
	const unsigned char *next = (const unsigned char *)text;
	size_t used = 0;

	while (*next) {
		size_t length = printable_length(next);

		if (length) {
			memcpy(shown + used, next, length);
			used += length;
			next += length;
		} else {
			used += sprintf(shown + used, "\\x%02x", *next++);
		}
	}
	shown[used] = '\0';
	return used;
}

__attribute__((format(printf, 1, 0))) static void report(const char *format, va_list arguments)
{
	char text[TEXT_BYTES], line[sizeof(program) + 4 * sizeof(text) + 8];
	int wanted = vsnprintf(text, sizeof(text), format, arguments);
	size_t used = snprintf(line, sizeof(line), "%s: ", program);

	used += cli_escape(line + used, text);
	used += snprintf(line + used, sizeof(line) - used, "%s\n",
			 wanted < TEXT_BYTES ? "" : "...");
	write_line(line, used);
}

void cli_error(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(format, arguments);
	va_end(arguments);
}

void cli_fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(format, arguments);
	va_end(arguments);
	exit(EXIT_FAILURE);
}

void cli_usage_error(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(format, arguments);
	va_end(arguments);
	fprintf(stderr, "Try '%s --help'.\n", program);
	exit(EXIT_USAGE);
}
