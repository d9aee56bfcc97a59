// SPDX-License-Identifier: MIT
/* Caps, cgroups, and creations that take long. */
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "raw.h"

#define CGROUP "/sys/fs/cgroup/shmbell-limits"

static int create(char name, uint64_t bytes)
{
	struct shmbell_ioc_join arg = join_arg(0);

	arg.name[0] = name;
	arg.shape.bytes = bytes;
	return join_with(&arg);
}

FIXTURE(caps)
{
	struct shmbell_ioc_info before;
};

FIXTURE_SETUP(caps)
{
	self->before = info();
}

FIXTURE_TEARDOWN(caps)
{
	write_number(PARAMETERS "max_user_bytes", self->before.max_bytes);
	write_number(PARAMETERS "max_user_regions", self->before.max_regions);
}

TEST_F(caps, defaults)
{
	struct sysinfo system;

	OK(sysinfo(&system));
	SAME((uint64_t)system.totalram * system.mem_unit / 2 / MIB, self->before.max_bytes / MIB);
	SAME(4096, self->before.max_regions);
}

TEST_F(caps, bytes)
{
	int fd;

	OK(write_number(PARAMETERS "max_user_bytes", MIB));
	SAME(MIB, info().max_bytes);
	SAME(-EDQUOT, create('a', MIB + 1));
	OK(fd = create('a', MIB));
	SAME(-EDQUOT, create('b', 1));
	close(fd);
	OK(create('b', 1));
	SAME(getpagesize(), info().used_bytes);
}

TEST_F(caps, regions)
{
	OK(write_number(PARAMETERS "max_user_regions", 2));
	OK(join(0));
	OK(create('a', 1));
	SAME(-EDQUOT, create('b', 1));
	OK(join(1));
	become(1000, 1000, 1000);
	EXPECT_LE(0, create('b', 1));
	become(0, 0, 0);
}

TEST_F(caps, absurd_sizes)
{
	SAME(-EDQUOT, create('a', UINT64_MAX));
	OK(write_number(PARAMETERS "max_user_bytes", UINT64_MAX));
	SAME(-EDQUOT, create('a', UINT64_MAX));
	SAME(-ENOMEM, create('a', 1ULL << 63));
	SAME(-ENOMEM, create('a', self->before.max_bytes * 2));
	SAME(0, info().used_regions);
}

TEST_F(caps, concurrent_creators_allocate_once)
{
	enum {
		JOINERS = 16
	};
	pid_t pid[JOINERS];
	int start[2], joined[2];
	char result;

	OK(write_number(PARAMETERS "max_user_bytes", 16 * MIB));
	OK(pipe(start));
	OK(pipe(joined));
	for (int rank = 0; rank < JOINERS; rank++) {
		IN_CHILD(pid[rank])
		{
			struct shmbell_ioc_join arg = join_arg(rank);

			arg.shape.ranks = JOINERS;
			arg.shape.bytes = 16 * MIB;
			close(start[1]);
			SAME(0, read(start[0], &result, 1));
			result = (char)(join_with(&arg) >= 0);
			SAME(1, write(joined[1], &result, 1));
			pause();
		}
	}
	close(start[1]);
	for (int rank = 0; rank < JOINERS; rank++) {
		SAME(1, read(joined[0], &result, 1));
		SAME(1, result);
	}
	SAME(1, info().used_regions);
	for (int rank = 0; rank < JOINERS; rank++)
		SAME(SIGKILL, kill_and_reap(pid[rank]));
	SAME(0, info().used_bytes);
}

FIXTURE(cgroup)
{
	pid_t pid;
};

FIXTURE_SETUP(cgroup)
{
	OK(write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory +cpu"));
	OK(mkdir(CGROUP, 0755));
}

FIXTURE_TEARDOWN(cgroup)
{
	write_text(CGROUP "/cgroup.kill", "1");
	UNTIL(!rmdir(CGROUP) || errno != EBUSY);
}

TEST_F(cgroup, the_creator_is_charged)
{
	IN_CHILD(self->pid)
	{
		OK(write_text(CGROUP "/cgroup.procs", "0"));
		OK(create('a', 16 * MIB));
		ASSERT_LE(16LL << 20, read_number(CGROUP "/memory.current", ""));
	}
	SAME(0, reap(self->pid));
	UNTIL(read_number(CGROUP "/memory.current", "") < 8 << 20);
}

TEST_F(cgroup, a_limit_fails_the_join_and_kills_nobody)
{
	OK(write_number(CGROUP "/memory.max", 16 * MIB));
	IN_CHILD(self->pid)
	{
		OK(write_text(CGROUP "/cgroup.procs", "0"));
		SAME(-ENOMEM, create('a', 32 * MIB));
		SAME(0, info().used_bytes);
		OK(create('a', 8 * MIB));
	}
	SAME(0, reap(self->pid));
	SAME(0, read_number(CGROUP "/memory.events", "oom "));
}

/*
 * The creator gets so little processor time that it is still allocating when it is killed. All
 * the while it holds its name and its quota.
 */
TEST_F(cgroup, a_long_creation_holds_up_only_its_own_joiners)
{
	const uint64_t bytes = 768 * MIB;
	pid_t joiner, killed;
	int fd;

	IN_CHILD(self->pid)
	{
		OK(write_text(CGROUP "/cgroup.procs", "0"));
		OK(write_text(CGROUP "/cpu.max", "2000 20000"));
		join_bytes(0, bytes);
		pause();
	}
	UNTIL(info().used_bytes == bytes);
	IN_CHILD(killed)
	join(1);
	IN_CHILD(joiner)
	OK(join(1));
	UNTIL(task_state(killed) == 'D' && task_state(joiner) == 'D');
	SAME(SIGKILL, kill_and_reap(killed));
	OK(fd = create('a', 1));
	close(fd);
	SAME('D', task_state(joiner));

	OK(kill(self->pid, SIGKILL));
	OK(write_text(CGROUP "/cpu.max", "max"));
	SAME(SIGKILL, reap(self->pid));
	ASSERT_GT((long long)bytes, read_number(CGROUP "/memory.peak", ""));
	/* The joiner has another size, so it went on to create the region itself. */
	SAME(0, reap(joiner));
	SAME(0, info().used_bytes);
}

TEST_HARNESS_MAIN
