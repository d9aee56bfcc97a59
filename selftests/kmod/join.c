// SPDX-License-Identifier: MIT
/* Creating and joining regions. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "raw.h"

PAIR_FIXTURE

/* A join of rank 2 that would succeed but for @change, and that disturbs nobody. */
#define REFUSED(name, error, change)                            \
	TEST_F(pair, refuses_##name)                            \
	{                                                       \
		struct shmbell_ioc_join arg = join_arg(2);      \
		uint32_t events = self->status->rank[0].events; \
                                                                \
		change;                                         \
		SAME(-(error), join_with(&arg));                \
		SAME(2, self->status->epoch);                   \
		SAME(events, self->status->rank[0].events);     \
		SAME(1, info().used_regions);                   \
	}

/* clang-format off */
REFUSED(empty_name, EINVAL, memset(arg.name, 0, sizeof(arg.name)))
REFUSED(unterminated_name, EINVAL, memset(arg.name, 'x', sizeof(arg.name)))
REFUSED(dirty_name, EINVAL, arg.name[SHMBELL_NAME_BYTES - 1] = 'x')
REFUSED(no_ranks, EINVAL, arg.shape.ranks = 0)
REFUSED(too_many_ranks, EINVAL, arg.shape.ranks = SHMBELL_MAX_RANKS + 1)
REFUSED(no_bytes, EINVAL, arg.shape.bytes = 0)
REFUSED(bad_mode, EINVAL, arg.mode = 0700)
REFUSED(owner_without_flag, EINVAL, arg.owner = 1)
REFUSED(gid_without_flag, EINVAL, arg.gid = 1)
REFUSED(invalid_owner, EINVAL, (arg.flags = SHMBELL_JOIN_OWNER, arg.owner = UINT32_MAX))
REFUSED(invalid_gid, EINVAL, (arg.flags = SHMBELL_JOIN_GID, arg.gid = UINT32_MAX))
REFUSED(any_rank_with_rank, EINVAL, arg.flags = SHMBELL_JOIN_ANY_RANK)
REFUSED(attach_with_exclusive, EINVAL, arg.flags = SHMBELL_JOIN_ATTACH | SHMBELL_JOIN_EXCLUSIVE)
REFUSED(attach_to_nothing, ENOENT, (arg.flags = SHMBELL_JOIN_ATTACH, arg.name[0] = 'x'))
REFUSED(exclusive, EEXIST, arg.flags = SHMBELL_JOIN_EXCLUSIVE)
REFUSED(other_protocol, EPROTO, arg.shape.protocol++)
REFUSED(attach_other_protocol, EPROTO, (arg.flags = SHMBELL_JOIN_ATTACH, arg.shape.protocol++))
REFUSED(other_ranks, EBADFD, arg.shape.ranks++)
REFUSED(other_bytes, EBADFD, arg.shape.bytes++)
REFUSED(other_params, EBADFD, arg.shape.params[3]++)
REFUSED(no_such_rank, ERANGE, arg.rank = RANKS)
REFUSED(no_such_rank_in_new_region, ERANGE, (arg.rank = RANKS, arg.name[0] = 'x'))
REFUSED(held_rank, EBUSY, arg.rank = 1)
REFUSED(without_descriptors, EMFILE, setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }))
/* clang-format on */

static int join_job(uint32_t rank, uint64_t job)
{
	struct shmbell_ioc_join arg = join_arg(rank);

	arg.job = job;
	return join_with(&arg);
}

TEST_F(pair, refuses_another_job_while_it_holds_a_rank)
{
	int fd = join_job(2, 1);

	OK(fd);
	SAME(-EKEYREJECTED, join_job(3, 1 | 1ULL << 32));
	SAME(3, self->status->epoch);
	OK(leave(join_job(3, 1)));
	OK(leave(join(3)));
	close(fd);
	OK(join_job(3, 2));
}

TEST_F(pair, an_argument_may_end_before_the_job)
{
	struct shmbell_ioc_join arg = join_arg(3);

	OK(join_job(2, 1));
	arg.size = offsetof(struct shmbell_ioc_join, job);
	arg.job = 2;
	OK(join_with(&arg));
	SAME(2, arg.job);
}

TEST_F(pair, refuses_read_only_argument)
{
	struct shmbell_ioc_join *arg = map_scratch();

	*arg = join_arg(2);
	OK(mprotect(arg, sizeof(*arg), PROT_READ));
	SAME(-EFAULT, join_with(arg));
	SAME(2, self->status->epoch);
}

TEST_F(pair, refusals_report_the_shape)
{
	struct shmbell_ioc_join right = join_arg(2), arg = right;

	arg.shape.protocol++;
	SAME(-EPROTO, join_with(&arg));
	SAME(0, memcmp(&right.shape, &arg.shape, sizeof(arg.shape)));
	arg.shape.params[0]++;
	SAME(-EBADFD, join_with(&arg));
	SAME(0, memcmp(&right.shape, &arg.shape, sizeof(arg.shape)));
	arg.flags = SHMBELL_JOIN_ATTACH;
	arg.shape.ranks = 0;
	arg.rank = RANKS;
	SAME(-ERANGE, join_with(&arg));
	SAME(RANKS, arg.shape.ranks);
}

TEST_F(pair, busy_names_the_holder)
{
	struct shmbell_ioc_join arg = join_arg(1);

	SAME(-EBUSY, join_with(&arg));
	SAME(1, arg.rank);
	SAME(getpid(), arg.pid);
}

TEST_F(pair, attach_adopts_the_shape)
{
	struct shmbell_ioc_join right = join_arg(2), arg = right;

	arg.flags = SHMBELL_JOIN_ATTACH;
	arg.shape = (struct shmbell_shape){ .protocol = right.shape.protocol };
	OK(join_with(&arg));
	SAME(0, memcmp(&right.shape, &arg.shape, sizeof(arg.shape)));
	SAME(1, arg.generation);
}

TEST_F(pair, any_rank_takes_the_lowest_but_0)
{
	OK(leave(self->fd[0]));
	for (int rank = 2; rank < RANKS; rank++) {
		struct shmbell_ioc_join arg = join_arg(0);

		arg.flags = SHMBELL_JOIN_ANY_RANK;
		OK(join_with(&arg));
		SAME(rank, arg.rank);
	}
	SAME(-EUSERS, join_flags(0, SHMBELL_JOIN_ANY_RANK));
}

TEST_F(pair, joins_show_on_the_status_page)
{
	uint32_t events = self->status->rank[0].events;

	SAME(0, self->status->rank[2].holder);
	SAME(FD_CLOEXEC, fcntl(join(2), F_GETFD));
	SAME(HELD(1), self->status->rank[2].holder);
	SAME(3, self->status->epoch);
	SAME(events + 1, self->status->rank[0].events);
}

TEST_F(pair, pid_refuses_no_such_rank)
{
	SAME(-EINVAL, pid_of(self->fd[0], RANKS, 1));
}

TEST_F(pair, pid_refuses_padding)
{
	struct shmbell_ioc_pid arg = { .size = sizeof(arg), .pad = 1 };

	SAME(-EINVAL, call(self->fd[0], SHMBELL_IOC_PID, &arg));
}

TEST_F(pair, pid_knows_two_generations)
{
	pid_t pid[3];

	SAME(0, pid_of(self->fd[0], 2, 0));
	for (int i = 0; i < 3; i++) {
		IN_CHILD(pid[i])
		OK(join(2));
		SAME(0, reap(pid[i]));
	}
	SAME(0, pid_of(self->fd[0], 2, 1));
	SAME(pid[1], pid_of(self->fd[0], 2, 2));
	SAME(pid[2], pid_of(self->fd[0], 2, 3));
	SAME(0, pid_of(self->fd[0], 2, 4));
}

TEST_F(pair, pid_is_in_the_callers_namespace)
{
	pid_t outer, inner;

	IN_CHILD(outer)
	{
		OK(unshare(CLONE_NEWPID));
		IN_CHILD(inner)
		{
			int fd = join(2);

			SAME(1, pid_of(fd, 2, 1));
			SAME(0, pid_of(fd, 0, 1));
		}
		SAME(0, reap(inner));
		SAME(inner, pid_of(self->fd[0], 2, 1));
	}
	SAME(0, reap(outer));
}

TEST(the_node_is_private)
{
	struct stat node;

	OK(fstat(device, &node));
	SAME(S_IFCHR | 0660, node.st_mode);
	SAME(SHMBELL_INFO_RAM | SHMBELL_INFO_DMABUF | SHMBELL_INFO_IVSHMEM | SHMBELL_INFO_POOLS |
		     SHMBELL_INFO_PARCELS,
	     info().features);
}

TEST(longest_name_and_exclusive_create)
{
	struct shmbell_ioc_join arg = join_arg(0);

	arg.flags = SHMBELL_JOIN_EXCLUSIVE;
	memset(arg.name, 'x', sizeof(arg.name) - 1);
	OK(join_with(&arg));
	arg.name[sizeof(arg.name) - 2] = 'y';
	OK(join_with(&arg));
	SAME(2, info().used_regions);
}

TEST(all_256_ranks)
{
	const volatile struct shmbell_status_page *status;
	struct shmbell_target all = { .bells = 1 };
	int fd[SHMBELL_MAX_RANKS];

	for (int rank = 0; rank < SHMBELL_MAX_RANKS; rank++) {
		struct shmbell_ioc_join arg = join_arg(rank);

		arg.shape.ranks = SHMBELL_MAX_RANKS;
		OK(fd[rank] = join_with(&arg));
	}
	status = must_map(sizeof(*status) + sizeof(status->rank[0]) * SHMBELL_MAX_RANKS, PROT_READ,
			  MAP_SHARED, fd[0], SHMBELL_OFFSET_STATUS);
	memset(all.ranks, 0xff, sizeof(all.ranks));
	OK(ring_target(fd[0], all));
	OK(ring(fd[0], 200, 2));
	for (int rank = 0; rank < SHMBELL_MAX_RANKS; rank++) {
		SAME(HELD(1), status->rank[rank].holder);
		SAME(rank == 200 ? 3 : 1, take(fd[rank], ~0U, 0));
	}
}

/* While we hold a rank, the name must lead to our region, whoever comes and goes. */
TEST(the_last_holder_races_with_joiners)
{
	pid_t pid[2];

	for (int rank = 0; rank < 2; rank++) {
		IN_CHILD(pid[rank])
		{
			for (int i = 0; i < 300; i++) {
				int fd = join_bytes(rank, 1);

				OK(fd);
				SAME(-EBUSY, join_bytes(rank, 1));
				close(fd);
			}
		}
	}
	SAME(0, reap(pid[0]));
	SAME(0, reap(pid[1]));
	SAME(0, info().used_regions);
}

TEST_HARNESS_MAIN
