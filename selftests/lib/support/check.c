// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <shmbell/shmbell.h>

#include "check.h"

_Atomic bool *failure_flag, *doomed_flag;

void fail_at(const char *where, const char *format, ...)
{
	char reason[1024];
	va_list args;

	if (doomed_flag && *doomed_flag)
		_exit(0);
	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	if (failure_flag)
		*failure_flag = true;
	dprintf(STDOUT_FILENO, "# %s: pid %d: %s\n", where, getpid(), reason);
	_exit(1);
}

static const char *result_name(int result)
{
	const char *name = result < 0 ? strerrorname_np(-result) : NULL;

	return name ? text("-%s", name) : text("%d", result);
}

void check_result(const char *where, const char *call, int wanted, int result)
{
	const char *error = result < 0 ? shmbell_last_error() : "";

	if (result != wanted)
		fail_at(where, "%s gave %s, not %s. %s", call, result_name(result),
			result_name(wanted), error);
	if (result < 0 && !printable(error))
		fail_at(where, "%s left an empty or unprintable error: \"%s\"", call, error);
}

void check_error_text(const char *where, const char *format, ...)
{
	char part[256];
	va_list args;

	va_start(args, format);
	vsnprintf(part, sizeof(part), format, args);
	va_end(args);
	if (!mentions(shmbell_last_error(), part))
		fail_at(where, "\"%s\" does not say \"%s\"", shmbell_last_error(), part);
}

static bool inside_number(const char *place)
{
	return isdigit((unsigned char)place[-1]) && isdigit((unsigned char)place[0]);
}

bool mentions(const char *text, const char *part)
{
	for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
		if ((at == text || !inside_number(at)) && !inside_number(at + strlen(part)))
			return true;
	return false;
}

bool printable(const char *text)
{
	for (const char *at = text; *at; at++)
		if (iscntrl((unsigned char)*at))
			return false;
	return *text;
}

int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

void nap(int64_t ns)
{
	struct timespec left = { .tv_sec = ns / SECOND, .tv_nsec = ns % SECOND };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

const char *text(const char *format, ...)
{
	static __thread char buffers[8][512];
	static __thread unsigned int turn;
	char *buffer = buffers[turn++ % 8];
	va_list args;

	va_start(args, format);
	vsnprintf(buffer, sizeof(buffers[0]), format, args);
	va_end(args);
	return buffer;
}
