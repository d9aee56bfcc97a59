// SPDX-License-Identifier: MIT
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <shmbell/shmbell.h>

static __thread char sentence[SENTENCE_BYTES];

static void compose(const char *format, va_list arguments, const char *rest)
{
	char raw[SENTENCE_BYTES];
	size_t used;

	vsnprintf(raw, sizeof(raw), format, arguments);
	used = strlen(raw);
	snprintf(raw + used, sizeof(raw) - used, "%s", rest);
	text_escape(sentence, sizeof(sentence), raw);
}

void error_set(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(format, arguments, "");
	va_end(arguments);
}

void error_prefix(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(format, arguments, sentence);
	va_end(arguments);
}

void error_join(const char *const *parts)
{
	char *to = sentence;
	size_t room = sizeof(sentence) - 1;

	for (; *parts; parts++) {
		size_t length = strnlen(*parts, room);

		to = mempcpy(to, *parts, length);
		room -= length;
	}
	*to = '\0';
}

const char *shmbell_last_error(void)
{
	return sentence;
}
