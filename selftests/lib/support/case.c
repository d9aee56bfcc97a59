// SPDX-License-Identifier: MIT
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "case.h"
#include "check.h"
#include "ranks.h"

#define MAX_JOINED 256

/* Present only under ASan. The harness ends a case by _exit(), which skips the usual check. */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak)); /* NOLINT */

struct board *board;
const char *scheme;
char region_name[64], address[SHMBELL_ADDRESS_BYTES];
uint64_t backend_features;

static struct shmbell_group *joined[MAX_JOINED];

/* Letters only, so that a number found in an error message is not part of the name. */
static void choose_address(void)
{
	uint64_t unique = (uint64_t)now() << 22 ^ getpid();
	char *at = stpcpy(region_name, "selftest-");

	for (int i = 0; i < 16; i++, unique >>= 4)
		*at++ = (char)('a' + unique % 16);
	snprintf(address, sizeof(address), "%s%s", scheme, region_name);
}

static void map_board(void)
{
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	CHECK(board != MAP_FAILED);
}

/* A child asks for the features, so that every case starts with an untouched library. */
void suite_begin(void)
{
	struct shmbell_group *g;
	uint64_t features;
	pid_t child;

	scheme = getenv("SHMBELL_TEST_SCHEME") ?: "memfd:";
	choose_address();
	map_board();
	board->value[0] = -1;
	child = SYS(fork());
	if (!child) {
		if (!shmbell_join(address, CONFIG(0, 1), &g) && !shmbell_features(g, &features))
			board->value[0] = (int64_t)features;
		_exit(0);
	}
	SYS(waitpid(child, NULL, 0));
	backend_features = board->value[0];
	munmap(board, sizeof(*board));
}

void case_begin(void)
{
	choose_address();
	map_board();
	failure_flag = &board->failed;
	keeper_start();
}

void case_end(void)
{
	board->over = true;
	keeper_stop();
	for (int i = 0; i < MAX_JOINED; i++)
		if (joined[i])
			leave(joined[i]);
	CHECK(!board->failed);
	if (__lsan_do_recoverable_leak_check)
		CHECK(!__lsan_do_recoverable_leak_check());
}

bool scheme_is(const char *name)
{
	return !strcmp(scheme, name);
}

static void wake_all(_Atomic int *counter)
{
	syscall(SYS_futex, counter, FUTEX_WAKE, INT_MAX);
}

void counter_add(_Atomic int *counter)
{
	++*counter;
	wake_all(counter);
}

void counter_await(_Atomic int *counter, int value)
{
	const struct timespec look_again = { .tv_nsec = 500 * MS };
	int64_t deadline = now() + 2 * PATIENCE;
	int seen;

	while ((seen = *counter) < value) {
		if (board->failed)
			FAIL("another process of the case failed");
		if (now() > deadline)
			FAIL("waited in vain for step %d, at %d", value, seen);
		syscall(SYS_futex, counter, FUTEX_WAIT, seen, &look_again);
	}
}

void reach(int step)
{
	board->step = step;
	wake_all(&board->step);
}

void await(int step)
{
	counter_await(&board->step, step);
}

static struct shmbell_group **find_joined(const struct shmbell_group *g)
{
	for (int i = 0; i < MAX_JOINED; i++)
		if (joined[i] == g)
			return &joined[i];
	FAIL("too many groups, or one that JOIN() did not give");
}

struct shmbell_group *join_at(const char *where, const char *at,
			      const struct shmbell_config *config)
{
	struct shmbell_group **place = find_joined(NULL);

	check_result(where, "join", 0, shmbell_join(at, config, place));
	return *place;
}

void leave(struct shmbell_group *g)
{
	*find_joined(g) = NULL;
	shmbell_leave(g);
}

int try_join(const char *at, const struct shmbell_config *config)
{
	struct shmbell_group *g;
	int result = shmbell_join(at, config, &g);

	if (!result)
		shmbell_leave(g);
	return result;
}

struct shmbell_peer_info info_of(struct shmbell_group *g, shmbell_peer peer)
{
	struct shmbell_peer_info info;

	memset(&info, 0xff, sizeof(info));
	OK(shmbell_peer_info(g, peer, &info));
	return info;
}

void until_state(struct shmbell_group *g, int rank, uint32_t state)
{
	EVENTUALLY(info_of(g, rank).state == state);
}
