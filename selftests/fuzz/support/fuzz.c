// SPDX-License-Identifier: MIT
#include "support/fuzz.h"

#include <fcntl.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include <shmbell/log.h>

#include "base/error.h"
#include "base/fork.h"

#define DAMAGE_ODDS 8
#define FRESH_ODDS 4

struct input take_part(struct input *input, size_t bytes)
{
	struct input part = { input->data, min_u64(bytes, input->left) };

	input->data += part.left;
	input->left -= part.left;
	return part;
}

void take_into(struct input *input, void *to, size_t bytes)
{
	struct input part = take_part(input, bytes);

	memset(mempcpy(to, part.data, part.left), 0, bytes - part.left);
}

uint64_t take(struct input *input, size_t bytes)
{
	struct input part = take_part(input, bytes);
	uint64_t number = 0;

	while (part.left--)
		number = number << 8 | part.data[part.left];
	return number;
}

char *take_string(struct input *input)
{
	size_t length = strnlen((const char *)input->data, input->left);
	char *string = zeroed(length + 1);

	take_into(input, string, length);
	take(input, 1);
	return string;
}

uint64_t take_rubbish(struct input *input, uint64_t word)
{
	uint32_t manner = take_below(input, 8), number = take_below(input, 256);
	uint64_t bit = 1ULL << number % 64;

	switch (manner) {
	case 0:
		return word + (uint64_t)(int8_t)number;
	case 1:
		return word + number % 5 - 2;
	case 2:
		return word ^ bit;
	case 3:
		return word ^ 1U << number % 32;
	case 4:
		return (uint64_t)(int8_t)number;
	case 5:
		return bit + number / 64 - 2;
	case 6:
		return take(input, 4);
	default:
		return take(input, 8);
	}
}

size_t take_damage(struct input *input, void *message, size_t bytes)
{
	while (bytes && take_below(input, DAMAGE_ODDS) == DAMAGE_ODDS - 1) {
		size_t width = (size_t)1 << take_below(input, 5), at = take(input, 2) % bytes;
		uint64_t word = 0;

		if (width > sizeof(word))
			return at;
		at -= at % width;
		width = min_u64(width, bytes - at);
		memcpy(&word, (char *)message + at, width);
		word = take_rubbish(input, word);
		memcpy((char *)message + at, &word, width);
	}
	return bytes;
}

void finding(const char *format, ...)
{
	va_list arguments;

	fputs("finding: ", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fprintf(stderr, "\nthe last error was: %s\n", shmbell_last_error());
	abort();
}

/* The C library decodes it, since it is our own decoders that are on trial. */
void expect_printable(const char *text)
{
	mbstate_t state = { 0 };

	while (*text) {
		wchar_t code = (unsigned char)*text;
		size_t length = code < 0x80 ? 1 : mbrtowc(&code, text, strnlen(text, 4), &state);

		if (length > 4 || code < ' ' || (code >= 0x7f && code < 0xa0) || code > 0x10ffff)
			finding("a text has the byte %#x where it should be printable",
				(unsigned char)*text);
		text += length;
	}
}

int check_result(int result, const int *errors)
{
	if (result < 0) {
		while (*errors && *errors != -result)
			errors++;
		if (!*errors)
			finding("a call gave %s", strerrorname_np(-result) ?: "no errno");
		EXPECT(*shmbell_last_error());
		expect_printable(shmbell_last_error());
	}
	error_join((const char *const[]){ NULL });
	return result;
}

void *zeroed(size_t bytes)
{
	void *memory = calloc(1, bytes);

	EXPECT(memory);
	return memory;
}

static void check_line(void *context UNUSED, int level UNUSED, const char *text)
{
	expect_printable(text);
}

/* The default quarantine is so large that most of the time would go into page faults. */
const char *__asan_default_options(void)
{
	return "quarantine_size_mb=16:malloc_context_size=8:allocator_release_to_os_interval_ms=-1";
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	struct fork_mark mark;

	EXPECT(!fork_mark_init(&mark));
	EXPECT(setlocale(LC_CTYPE, "C.UTF-8"));
	shmbell_set_log(check_line, NULL, SHMBELL_LOG_DEBUG);
	return 0;
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t most);

/* In place of seed files: every input means something, so random bytes are varied examples. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t most, unsigned int seed)
{
	size_t at, fresh;

	if (rand_r(&seed) % FRESH_ODDS || bytes >= most)
		return LLVMFuzzerMutate(data, bytes, most);
	at = (size_t)rand_r(&seed) % (bytes + 1);
	fresh = (size_t)rand_r(&seed) % min_u64(most - bytes, (size_t)4 << rand_r(&seed) % 8) + 1;
	memmove(data + at + fresh, data + at, bytes - at);
	for (size_t i = 0; i < fresh; i++)
		data[at + i] = (uint8_t)(rand_r(&seed) >> 8);
	return bytes + fresh;
}

static int lowest_free_fd(void)
{
	int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);

	EXPECT(fd >= 0);
	close(fd);
	return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	int fd = lowest_free_fd();

	fuzz(&(struct input){ data, bytes });
	EXPECT(lowest_free_fd() == fd);
	return 0;
}
