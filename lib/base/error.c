// SPDX-License-Identifier: MIT
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <shmbell/shmbell.h>

#include "base/memlock.h"

static __thread char sentence[SENTENCE_BYTES];
__thread int64_t error_peer;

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

void error_add_memlock(void)
{
	static const char words[] = "; the limit on locked memory (ulimit -l) is ";
	uint64_t limit = memlock_limit();
	size_t used = strlen(sentence);

	if (limit != UINT64_MAX && !strstr(sentence, words))
		snprintf(sentence + used, sizeof(sentence) - used,
			 "%s%s, and mlockall() is in force", words, text_bytes(limit).s);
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
