// SPDX-License-Identifier: MIT
/* Leaving and dying. */
#include <pthread.h>

#include "raw.h"

PAIR_FIXTURE

/* Sleep as the library does, until rank 2's holder word is @holder. */
static int await_holder(FIXTURE_DATA(pair) * self, uint32_t holder)
{
	struct shmbell_ioc_wait arg = wait_arg(0, FOREVER);
	int err = 0;

	arg.flags = SHMBELL_WAIT_EVENTS;
	while (!err && self->status->rank[2].holder != holder)
		err = call(self->fd[0], SHMBELL_IOC_WAIT, &arg);
	return err;
}

TEST_F(pair, leave)
{
	uint32_t events = self->status->rank[0].events;

	OK(leave(self->fd[1]));
	close(self->fd[1]);
	SAME(LEFT(1), self->status->rank[1].holder);
	SAME(3, self->status->epoch);
	SAME(events + 1, self->status->rank[0].events);
}

TEST_F(pair, sigkill_is_a_death)
{
	pid_t pid;

	IN_CHILD(pid)
	{
		OK(join(2));
		pause();
	}
	OK(await_holder(self, HELD(1)));
	OK(kill(pid, SIGKILL));
	OK(await_holder(self, DIED(1)));
	SAME(SIGKILL, reap(pid));
}

TEST_F(pair, exec_is_a_death)
{
	pid_t pid;

	IN_CHILD(pid)
	{
		OK(join(2));
		OK(execlp("sleep", "sleep", "60", NULL));
	}
	OK(await_holder(self, DIED(1)));
	SAME(SIGKILL, kill_and_reap(pid));
}

TEST_F(pair, close_is_a_death_though_a_mapping_lives)
{
	volatile char *memory = map_memory(self->fd[1], BYTES);
	const volatile struct shmbell_status_page *status = map_status(self->fd[1]);

	memory[0] = 1;
	close(self->fd[1]);
	SAME(DIED(1), status->rank[1].holder);
	SAME(1, memory[0]);
}

TEST_F(pair, sigkill_is_a_death_though_a_child_lives)
{
	volatile pid_t *orphan = map_scratch();
	pid_t pid, child;

	OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	IN_CHILD(pid)
	{
		OK(join(2));
		OK(child = fork());
		if (child)
			*orphan = child;
		pause();
	}
	UNTIL(*orphan);
	SAME(SIGKILL, kill_and_reap(pid));
	EXPECT_EQ(DIED(1U), self->status->rank[2].holder);
	SAME(SIGKILL, kill_and_reap(*orphan));
}

TEST_F(pair, stopped_is_not_dead)
{
	int status;
	pid_t pid;

	IN_CHILD(pid)
	SAME(1, take(join(2), 1, FOREVER));
	OK(await_holder(self, HELD(1)));
	OK(kill(pid, SIGSTOP));
	SAME(pid, waitpid(pid, &status, WUNTRACED));
	SAME(-EBUSY, join(2));
	OK(ring(self->fd[0], 2, 1));
	OK(kill(pid, SIGCONT));
	SAME(0, reap(pid));
}

TEST_F(pair, a_child_cannot_end_its_parents_rank)
{
	pid_t pid;

	IN_CHILD(pid)
	{
		SAME(-ECHILD, leave(self->fd[1]));
		close(self->fd[1]);
	}
	SAME(0, reap(pid));
	SAME(2, self->status->epoch);
}

static void *join_rank_2(void *fd)
{
	*(int *)fd = join(2);
	return NULL;
}

TEST_F(pair, a_rank_outlives_the_thread_that_joined)
{
	pthread_t thread;
	int fd = -1;

	SAME(0, pthread_create(&thread, NULL, join_rank_2, &fd));
	SAME(0, pthread_join(thread, NULL));
	SAME(getpid(), pid_of(fd, 2, 1));
	OK(leave(fd));
}

TEST_F(pair, an_old_descriptor_cannot_touch_the_successor)
{
	int fd;

	OK(leave(self->fd[1]));
	OK(fd = join(1));
	OK(ring(self->fd[0], 1, 1));
	SAME(-ESHUTDOWN, take(self->fd[1], 1, 0));
	close(self->fd[1]);
	SAME(HELD(2), self->status->rank[1].holder);
	SAME(1, take(fd, 1, 0));
}

TEST_F(pair, history_tells_deaths_from_leaves)
{
	const volatile struct shmbell_rank_status *status = &self->status->rank[2];

	/* Every third generation dies. */
	for (int generation = 1; generation < 70; generation++) {
		int fd = join(2), died = (generation - 1) / 3 * 3;

		SAME(HELD(generation), status->holder);
		SAME(died ? DIED(died) : 0, status->died);
		for (int old = generation - 1; old > 0 && old >= generation - 31; old--)
			SAME(old % 3 == 0, status->history >> (old % 32) & 1);
		if (generation % 3)
			OK(leave(fd));
		close(fd);
	}
}

TEST(the_name_goes_with_the_last_holder)
{
	int old = join(0), fresh;
	char *memory = map_memory(old, BYTES);

	memory[0] = 1;
	OK(leave(old));
	SAME(-ENOENT, join_flags(0, SHMBELL_JOIN_ATTACH));
	OK(fresh = join_flags(0, SHMBELL_JOIN_EXCLUSIVE));
	SAME(HELD(1), map_status(fresh)->rank[0].holder);
	SAME(0, *(char *)map_memory(fresh, BYTES));
	SAME(1, memory[0]);
}

TEST_HARNESS_MAIN
