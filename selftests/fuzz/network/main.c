// SPDX-License-Identifier: MIT
#include "network.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>

#include "coll/exchange/exchange.h"
#include "group/group.h"

#define RECIPES 64
#define RECIPE_BYTES 16
#define PAST_TIMEOUT (20 * MILLISECOND)

struct input *script;
struct member member;

static struct {
	struct recipe {
		uint8_t data[RECIPE_BYTES];
		size_t bytes;
	} recipe[RECIPES];
	unsigned int added, taken;
} recipes[MOST_RANKS];

static struct {
	struct header header;
	size_t bytes;
} latest;

static int64_t deadline;

struct shmbell_config take_config(struct input *input)
{
	static const uint64_t stores[] = { MIB, 64 * KIB, 4 * KIB, 1 };
	struct shmbell_config config = { .size = sizeof(config), .timeout_ns = 2 * MILLISECOND };

	config.ranks = (int32_t)take_below(input, MOST_RANKS - 1) + 2;
	config.store_bytes = take_among(input, stores);
	return config;
}

void recipes_add(struct input *input, int rank)
{
	uint32_t choice = take_below(input, 256), copies = choice < 240 ? 1 : 3 * (choice - 239);
	struct input part = take_part(input, choice % RECIPE_BYTES + 1);
	struct recipe recipe = { .bytes = part.left };

	memcpy(recipe.data, part.data, part.left);
	while (copies-- && recipes[rank].added - recipes[rank].taken < RECIPES)
		recipes[rank].recipe[recipes[rank].added++ % RECIPES] = recipe;
}

bool recipes_next(int rank, struct input *recipe)
{
	const struct recipe *next = &recipes[rank].recipe[recipes[rank].taken % RECIPES];

	if (recipes[rank].taken == recipes[rank].added)
		return false;
	*recipe = (struct input){ next->data, next->bytes };
	recipes[rank].taken++;
	return true;
}

size_t take_length(struct input *input, uint64_t missing)
{
	static const size_t lengths[] = { 8, 0, 1, 47, 1025, 8 * KIB, 40000, 200000, 600000 };
	size_t length = take_among(input, lengths);

	return missing && missing <= 256 * KIB && take_below(input, 4) < 3 ? missing : length;
}

void note_remember(const void *header, size_t bytes)
{
	memcpy(&latest.header, header, sizeof(latest.header));
	latest.bytes = bytes;
}

size_t take_note(struct input *input, void *header)
{
	struct header copy = latest.header;
	uint32_t choice = take_below(input, 256);
	size_t bytes = latest.bytes;

	copy.key.step += choice % 8 == 7;
	if (choice >= 128) {
		copy.type = (uint8_t)take_below(input, HEADER_TYPES);
		copy.fault = (uint8_t)take_below(input, FAULT_DISAGREED);
		copy.rank = choice & 64 ? NO_RANK : choice / 8 % MOST_RANKS;
		bytes = copy.type == HEADER_STEP || copy.type == HEADER_PIECE ?
				take_length(input, 0) :
				0;
	}
	take_damage(input, &copy, sizeof(copy));
	memcpy(header, &copy, sizeof(copy));
	return bytes;
}

int64_t call_begins(int64_t timeout_ns)
{
	deadline = serial_now + timeout_ns;
	return timeout_ns;
}

void call_failed(int error)
{
	EXPECT(error != ESTALE && serial_now <= deadline + PAST_TIMEOUT);
}

/* It faults unless the buffer is mapped as it is said to be. */
void check_loan(const void *buffer, uint64_t bytes, int lender UNUSED, bool writable)
{
	volatile char *data = (volatile char *)buffer;

	EXPECT(member.group->ep->loans);
	if (!bytes)
		return;
	(void)data[0];
	(void)data[bytes - 1];
	if (writable)
		data[bytes - 1] = 0;
}

int __wrap_sched_getcpu(void)
{
	return 0;
}

/* Nobody would wake a sleeper. */
long __wrap_syscall(long number, ...)
{
	const long *until = NULL;
	va_list arguments;

	if (number == SYS_membarrier || number == SYS_get_mempolicy) {
		errno = EPERM;
		return -1;
	}
	EXPECT(number == SYS_futex);
	va_start(arguments, number);
	va_arg(arguments, uint32_t *);
	if (va_arg(arguments, int) == FUTEX_WAIT_BITSET) {
		va_arg(arguments, uint32_t);
		until = va_arg(arguments, const long *);
		EXPECT(until);
		serial_now = (int64_t)max_u64(serial_now, until[0] * SECOND + until[1]);
	}
	va_end(arguments);
	return 0;
}

uint64_t __wrap_pid_space(void)
{
	return 1;
}

char *__wrap_secure_getenv(const char *name)
{
	return strcmp(name, "SHMBELL_JOB_KEY") ? NULL : "key";
}

void fuzz(struct input *input)
{
	static void (*const parsers[])(struct input * input) = {
		fuzz_ucx_hub,
		fuzz_ucx_member,
		fuzz_hccl,
		fuzz_rank_table,
	};

	script = input;
	memset(recipes, 0, sizeof(recipes));
	memset(&latest, 0, sizeof(latest));
	serial_reset();
	take_among(input, parsers)(input);
}
