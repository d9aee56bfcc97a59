// SPDX-License-Identifier: MIT
/* Owners, groups and modes. */
#include "raw.h"

enum {
	OWNER = 1000,
	GUEST = 1001,
	TEAM = 2000,
	OTHERS = 2001
};

static int create(uint32_t mode, uint32_t flags, uint32_t gid)
{
	struct shmbell_ioc_join arg = join_arg(0);

	arg.flags = flags;
	arg.mode = mode;
	arg.gid = gid;
	return join_with(&arg);
}

static int visit(uid_t owner)
{
	struct shmbell_ioc_join arg = join_arg(1);

	arg.flags = SHMBELL_JOIN_OWNER;
	arg.owner = owner;
	return join_with(&arg);
}

FIXTURE(access)
{
	int fd;
};

FIXTURE_VARIANT(access)
{
	uint32_t mode, uid, gid, supplementary;
	int error;
};

#define ACCESS(name, ...)                 \
	FIXTURE_VARIANT_ADD(access, name) \
	{                                 \
		__VA_ARGS__               \
	}

ACCESS(owner_needs_no_bits, 0, OWNER, OTHERS, OTHERS, 0);
ACCESS(private_by_default, 0, GUEST, TEAM, TEAM, EACCES);
ACCESS(root_is_nobody_special, 0660, 0, 0, 0, EACCES);
ACCESS(group, 0060, GUEST, TEAM, OTHERS, 0);
ACCESS(supplementary_group, 0060, GUEST, OTHERS, TEAM, 0);
ACCESS(outside_the_group, 0060, GUEST, OTHERS, OTHERS, EACCES);
ACCESS(group_may_only_read, 0040, GUEST, TEAM, TEAM, EACCES);
ACCESS(group_may_only_write, 0020, GUEST, TEAM, TEAM, EACCES);
ACCESS(others, 0006, GUEST, OTHERS, OTHERS, 0);
ACCESS(others_may_only_read, 0004, GUEST, OTHERS, OTHERS, EACCES);
ACCESS(group_comes_before_others, 0006, GUEST, TEAM, TEAM, EACCES);

FIXTURE_SETUP(access)
{
	become(OWNER, TEAM, TEAM);
	OK(self->fd = create(variant->mode, 0, 0));
}

FIXTURE_TEARDOWN(access)
{
	close(self->fd);
}

TEST_F(access, join)
{
	int result;

	become(variant->uid, variant->gid, variant->supplementary);
	result = visit(OWNER);
	SAME(variant->error, result < 0 ? -result : 0);
	SAME(variant->error ? 0 : HELD(1), map_status(self->fd)->rank[1].holder);
}

TEST(names_and_quotas_belong_to_users)
{
	become(OWNER, TEAM, TEAM);
	OK(create(0666, 0, 0));
	become(GUEST, TEAM, TEAM);
	OK(visit(OWNER));
	SAME(0, info().used_regions);
	OK(create(0, SHMBELL_JOIN_EXCLUSIVE, 0));
	SAME(1, info().used_regions);
}

TEST(nobody_creates_for_another_user)
{
	SAME(-ENOENT, visit(OWNER));
}

TEST(naming_oneself_creates)
{
	become(OWNER, TEAM, TEAM);
	OK(visit(OWNER));
}

TEST(a_refused_user_does_not_learn_the_shape)
{
	struct shmbell_ioc_join arg = join_arg(1);

	OK(create(0, 0, 0));
	become(GUEST, TEAM, TEAM);
	arg.flags = SHMBELL_JOIN_OWNER;
	arg.shape.bytes = 1;
	SAME(-EACCES, join_with(&arg));
	SAME(1, arg.shape.bytes);
}

TEST(a_stricter_mode_is_refused_with_the_regions_own)
{
	struct shmbell_ioc_join arg = join_arg(1);

	become(OWNER, TEAM, TEAM);
	OK(create(0666, 0, 0));
	arg.mode = 0660;
	SAME(-EBADE, join_with(&arg));
	SAME(0666, arg.mode);
	SAME(TEAM, arg.gid);
	OK(join(1));
}

TEST(a_gid_needs_membership)
{
	become(OWNER, OTHERS, OTHERS);
	SAME(-EPERM, create(0060, SHMBELL_JOIN_GID, TEAM));
	become(OWNER, OTHERS, TEAM);
	OK(create(0060, SHMBELL_JOIN_GID, TEAM));
	become(GUEST, OTHERS, OTHERS);
	SAME(-EACCES, visit(OWNER));
	become(GUEST, TEAM, TEAM);
	OK(visit(OWNER));
}

TEST(cap_chown_sets_any_gid)
{
	OK(create(0060, SHMBELL_JOIN_GID, TEAM));
	become(GUEST, TEAM, TEAM);
	OK(visit(0));
}

TEST(root_in_a_user_namespace_is_its_host_user)
{
	become(OWNER, TEAM, TEAM);
	OK(create(0, 0, 0));
	/* Changing user made /proc/self root's. */
	OK(prctl(PR_SET_DUMPABLE, 1));
	OK(unshare(CLONE_NEWUSER));
	OK(write_text("/proc/self/uid_map", "0 1000 1"));
	SAME(0, geteuid());
	SAME(-EBUSY, join(0));
	OK(visit(0));
}

TEST_HARNESS_MAIN
