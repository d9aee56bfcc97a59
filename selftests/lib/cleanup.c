// SPDX-License-Identifier: MIT
/* The promise that nothing is left behind. */
#include <dirent.h>
#include <sys/eventfd.h>

#include <shmbell/eventfd.h>

#include "suite.h"

static void is_gone(void)
{
	struct shmbell_group *g;

	GIVES(-ENOENT, TRY_JOIN(0, 0, .flags = SHMBELL_ATTACH));
	g = JOIN(0, 5, .flags = SHMBELL_EXCLUSIVE);
	CHECK_EQ(info_of(g, 0).generation, 1);
	CHECK_EQ(info_of(g, 1).state, SHMBELL_PEER_NEVER_HELD);
	leave(g);
}

CASE(the_name_goes_with_the_last_holder_however_it_ends, DEATHS | NAMES)
{
	for (enum ending ending = LEAVES; ending <= DIES; ending++) {
		pid_t first = SPAWN(idle, 0, 2);

		visit(1, 2, 0, ending);
		GIVES(-EEXIST, TRY_JOIN(1, 2, .flags = SHMBELL_EXCLUSIVE));
		kill_rank(first);
		is_gone();
		visit(1, 2, 0, ending);
		is_gone();
	}
}

static void fork_then_idle(struct shmbell_group *g)
{
	if (!SYS(fork())) {
		reach(1);
		linger();
	}
	idle(g);
}

CASE(a_forked_child_does_not_keep_the_name, DEATHS | NAMES)
{
	pid_t holder = SPAWN(fork_then_idle, 1, 2);

	await(1);
	kill_rank(holder);
	is_gone();
}

#define MEASURED_KIB (48 * 1024L)

static long shared_kib(void)
{
	return strtol(proc_field("/proc/meminfo", "Shmem"), NULL, 10);
}

static bool memory_comes_and_goes(void)
{
	long before = shared_kib(), during;
	pid_t holder;

	reach(0);
	holder = SPAWN(fork_then_idle, 0, 1, .memory_bytes = MEASURED_KIB * KIB);
	await(1);
	during = shared_kib();
	kill_rank(holder);
	return labs(during - before - MEASURED_KIB) < MEASURED_KIB / 4 &&
	       labs(shared_kib() - before) < MEASURED_KIB / 4;
}

/* The count is the whole machine's, so other work can spoil a try. */
CASE(memory_is_taken_at_join_and_goes_with_the_last_holder, MEMORY | DEATHS | NAMES)
{
	EVENTUALLY(memory_comes_and_goes());
}

static void use_everything(void)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3);
	int in = SYS(eventfd(0, 0)), out = SYS(eventfd(0, 0));

	if (has(EVENTFD)) {
		OK(shmbell_eventfd_in(a, in, 1, 1));
		OK(shmbell_eventfd_out(b, out, 1));
	}
	settle(a);
	fill_queue(b, 0, KIB);
	CHECK_GE(shmbell_progress(a), 1);
	visit(2, 3, 1, DIES);
	GIVES(-ECONNRESET, shmbell_barrier(a, PATIENCE));
	GIVES(-EBUSY, TRY_JOIN(1, 3));
	GIVES(-EINVAL, TRY_JOIN(2, 4));
	leave(a);
	leave(b);
	close(in);
	close(out);
}

static int count_threads(void)
{
	return (int)strtol(thread_field(getpid(), "Threads"), NULL, 10);
}

CASE(leave_gives_back_descriptors_mappings_and_threads, ALL_CALLS | POLL | DEATHS)
{
	int descriptors = count_descriptors(), threads = count_threads();
	struct mappings mappings;

	for (int round = 0; round < 3; round++)
		use_everything();
	CHECK_EQ(count_descriptors(), descriptors);
	list_region_mappings(&mappings);
	CHECK_EQ(mappings.count, 0);
	EVENTUALLY(count_threads() <= threads + SANITIZED);
}

CASE(holders_that_come_and_go_cost_a_member_no_descriptors, DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	int descriptors = count_descriptors();

	for (int round = 0; round < 10; round++)
		visit(1, 2, 0, round % 2 ? DIES : LEAVES);
	until_state(g, 1, SHMBELL_PEER_DIED);
	EVENTUALLY(count_descriptors() <= descriptors + 1);
}

static void is_empty(const char *path)
{
	DIR *folder = opendir(path);
	struct dirent *entry;

	while (folder && (entry = readdir(folder)))
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			FAIL("%s/%s appeared", path, entry->d_name);
	if (folder)
		closedir(folder);
}

static void join_among_empty_folders(int unused)
{
	static const char *const folders[] = { "/tmp", "/dev/shm", "/run" };

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (!access(folders[i], F_OK))
			mount_empty(folders[i]);
	JOIN(0, 2, .memory_bytes = MIB);
	JOIN(1, 2, .memory_bytes = MIB);
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		is_empty(folders[i]);
}

CASE(no_file_is_ever_made, NAMES)
{
	NEEDS_PLAIN_NAMES();
	REQUIRE(can_unshare(CLONE_NEWNS), "cannot make a mount namespace");
	reap(start(join_among_empty_folders, 0));
}
