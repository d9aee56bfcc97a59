// SPDX-License-Identifier: MIT
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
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
#include "elsewhere.h"
#include "feature_names.h"
#include "ranks.h"
#include "traffic.h"

#define MAX_JOINED 256

/* Present only under ASan. The harness ends a case by _exit(), which skips the usual check. */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak)); /* NOLINT */

struct board *board;
uint64_t backend_features;
void (*skip_case)(const char *reason);

static struct shmbell_group *joined[MAX_JOINED];
static pid_t case_pid;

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

	scheme_select();
	map_board();
	board->value[0] = -1;
	child = SYS(fork());
	if (!child) {
		scheme_choose_address();
		scheme_prepare(CONFIG(0, 1));
		if (!shmbell_join(address, CONFIG(0, 1), &g)) {
			OK(shmbell_features(g, &features));
			board->value[0] = (int64_t)features;
			shmbell_leave(g);
		}
		scheme_finish();
		_exit(0);
	}
	SYS(waitpid(child, NULL, 0));
	backend_features = board->value[0];
	choose_waiting_calls(backend_features);
	munmap(board, sizeof(*board));
}

void case_begin(void)
{
	case_pid = getpid();
	scheme_choose_address();
	map_board();
	failure_flag = &board->failed;
	keeper_start();
	if (elsewhere_signal)
		elsewhere_signal(0, SIGKILL);
}

void case_end(void)
{
	board->over = true;
	keeper_stop();
	for (int i = 0; i < MAX_JOINED; i++)
		if (joined[i])
			leave(joined[i]);
	scheme_finish();
	CHECK(!board->failed);
	if (__lsan_do_recoverable_leak_check)
		CHECK(!__lsan_do_recoverable_leak_check());
}

bool has(uint64_t features)
{
	return !(features & ~backend_features);
}

void need(uint64_t features)
{
	char reason[256];
	int used;

	if (has(features))
		return;
	used = sprintf(reason, "%s lacks", scheme);
	for (int bit = 0; bit < 64; bit++)
		if (features & ~backend_features & 1ULL << bit)
			used += sprintf(reason + used, " %s", feature_name(bit) ?: "a feature");
	if (case_pid) {
		if (gettid() != case_pid)
			FAIL("%s, which the case did not declare", reason);
		board->over = true;
		keeper_stop();
		scheme_finish();
		CHECK(!board->failed);
	}
	skip_case(reason);
}

static bool group_exists(void)
{
	for (int i = 0; i < MAX_JOINED; i++)
		if (joined[i])
			return true;
	return processes_alive();
}

void prepare_group(const struct shmbell_config *config)
{
	if (gettid() != case_pid || !config || config->ranks < 1 || config->ranks > 256)
		return;
	if (!group_exists())
		scheme_prepare(config);
}

static int join_prepared(const char *at, const struct shmbell_config *config,
			 struct shmbell_group **g)
{
	if (at == address)
		prepare_group(config);
	return shmbell_join(at, config, g);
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

	if (!config || config->ranks != 1)
		need(SHMBELL_FEATURE_JOIN_ALONE);
	check_result(where, "join", 0, join_prepared(at, config, place));
	return *place;
}

void leave(struct shmbell_group *g)
{
	*find_joined(g) = NULL;
	shmbell_leave(g);
}

void join_leader_if_needed(int ranks)
{
	if (!has(SHMBELL_FEATURE_LEADERLESS))
		JOIN(0, ranks);
}

int try_join(const char *at, const struct shmbell_config *config)
{
	struct shmbell_group *g;
	int result = join_prepared(at, config, &g);

	if (!result)
		shmbell_leave(g);
	return result;
}

void nothing_was_made(void)
{
	if (has(SHMBELL_FEATURE_NAMES))
		GIVES(-ENOENT, TRY_JOIN(0, 0, .flags = SHMBELL_ATTACH));
}

struct shmbell_peer_info info_of(struct shmbell_group *g, shmbell_peer peer)
{
	struct shmbell_peer_info info;

	memset(&info, 0xff, sizeof(info));
	OK(shmbell_peer_inspect(g, peer, &info));
	return info;
}

void until_state(struct shmbell_group *g, int rank, uint32_t state)
{
	EVENTUALLY(info_of(g, rank).state == state);
}
