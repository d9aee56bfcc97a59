// SPDX-License-Identifier: MIT
/* Names belong to users, and their regions admit others by mode and group. */
#include <pwd.h>

#include "suite.h"

enum {
	OWNER = 60001,
	GUEST,
	OWN_GROUP = 61001,
	SHARED_GROUP,
	OTHER_GROUP
};

/* On the board. */
enum {
	MODE,
	GID,
	GUEST_GID,
	GUEST_EXTRA_GID,
	RESULT
};

#define NEEDS_ROOT() REQUIRE(!geteuid() && can_unshare(CLONE_NEWNS), "needs root")

static const char *region_of(int uid)
{
	return text("%s@%d", address, uid);
}

static void owner(int unused)
{
	become(OWNER, OWN_GROUP, SHARED_GROUP);
	JOIN(0, 2, .mode = board->value[MODE], .gid = board->value[GID],
	     .flags = board->value[GID] ? SHMBELL_SET_GID : 0);
	reach(1);
	idle(NULL);
}

static pid_t start_owner(int mode, int gid)
{
	pid_t pid;

	reach(0);
	board->value[MODE] = mode;
	board->value[GID] = gid;
	pid = start(owner, 0);
	await(1);
	return pid;
}

static void guest(int uid)
{
	become(uid, board->value[GUEST_GID], board->value[GUEST_EXTRA_GID]);
	GIVES(board->value[RESULT], try_join(region_of(OWNER), CONFIG(1, 2)));
}

static void guest_gets(int result, int uid, int gid, int extra_gid)
{
	board->value[RESULT] = result;
	board->value[GUEST_GID] = gid;
	board->value[GUEST_EXTRA_GID] = extra_gid;
	reap(start(guest, uid));
}

CASE(one_name_is_a_region_for_each_user, NAMES)
{
	NEEDS_ROOT();
	start_owner(0666, 0);
	GIVES(-ENOENT, TRY_JOIN(1, 0, .flags = SHMBELL_ATTACH));
	JOIN(0, 3, .flags = SHMBELL_EXCLUSIVE);
	CHECK_EQ(shmbell_ranks(JOIN_AT(region_of(OWNER), 1, 0, .flags = SHMBELL_ATTACH)), 2);
}

CASE(by_default_only_the_owner_is_admitted_and_not_even_root, NAMES)
{
	NEEDS_ROOT();
	start_owner(0, 0);
	guest_gets(-EACCES, GUEST, OWN_GROUP, SHARED_GROUP);
	GIVES(-EACCES, try_join(region_of(OWNER), CONFIG(1, 2)));
	GIVES(-EACCES, try_join(region_of(OWNER), CONFIG(1, 2, .mode = 0666)));
	guest_gets(0, OWNER, OTHER_GROUP, OTHER_GROUP);
}

CASE(mode_0060_admits_the_creators_group, NAMES)
{
	NEEDS_ROOT();
	start_owner(0660, 0);
	guest_gets(0, GUEST, OWN_GROUP, OTHER_GROUP);
	guest_gets(0, GUEST, OTHER_GROUP, OWN_GROUP);
	guest_gets(-EACCES, GUEST, OTHER_GROUP, SHARED_GROUP);
}

CASE(set_gid_chooses_the_group, NAMES)
{
	NEEDS_ROOT();
	start_owner(0060, SHARED_GROUP);
	guest_gets(0, GUEST, OTHER_GROUP, SHARED_GROUP);
	guest_gets(-EACCES, GUEST, OWN_GROUP, OTHER_GROUP);
	guest_gets(0, OWNER, OTHER_GROUP, OTHER_GROUP);
}

CASE(mode_0006_admits_others, NAMES)
{
	NEEDS_ROOT();
	start_owner(0006, 0);
	guest_gets(0, GUEST, OTHER_GROUP, OTHER_GROUP);
}

CASE(read_permission_alone_admits_nobody, NAMES)
{
	NEEDS_ROOT();
	start_owner(0644, 0);
	guest_gets(-EACCES, GUEST, OWN_GROUP, OWN_GROUP);
	guest_gets(-EACCES, GUEST, OTHER_GROUP, OTHER_GROUP);
}

CASE(another_users_region_is_never_created, NAMES)
{
	GIVES(-ENOENT, try_join(region_of(OWNER), CONFIG(0, 2, .mode = 0666)));
}

CASE(a_region_keeps_its_owner_and_mode_when_only_a_guest_remains, DEATHS | NAMES)
{
	struct shmbell_group *g;
	pid_t creator;

	NEEDS_ROOT();
	creator = start_owner(0660, 0);
	SYS(setegid(OWN_GROUP));
	g = JOIN_AT(region_of(OWNER), 1, 2);
	SYS(setegid(0));
	kill_rank(creator);
	start_owner(0666, 0);
	CHECK_EQ(info_of(g, 0).generation, 2);
	guest_gets(-EACCES, GUEST, OTHER_GROUP, OTHER_GROUP);
}

static void work_as_guest(int unused)
{
	become(GUEST, OTHER_GROUP, OTHER_GROUP);
	workout(JOIN_AT(region_of(0), 1, 0, .flags = SHMBELL_ATTACH));
	await(1);
	die(NULL);
}

CASE(two_users_work_together, ALL_CALLS | MEMORY | DEATHS | NAMES)
{
	struct shmbell_group *g;

	NEEDS_ROOT();
	g = JOIN(0, 2, .mode = 0666, .memory_bytes = KIB);
	start(work_as_guest, 0);
	workout(g);
	reach(1);
	GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));
}

CASE(naming_oneself_by_number_changes_nothing, NAMES)
{
	JOIN_AT(region_of(geteuid()), 0, 2);
	GIVES(-EBUSY, TRY_JOIN(0, 2));
}

CASE(an_owner_may_be_given_by_name, NAMES)
{
	struct passwd *me = getpwuid(geteuid());

	REQUIRE(me, "the user has no name here");
	JOIN_AT(text("%s@%s", address, me->pw_name), 0, 2);
	GIVES(-EBUSY, TRY_JOIN(0, 2));
}

CASE(unknown_owners_and_modes_are_refused, NAMES)
{
	GIVES(-EINVAL, try_join(text("%s@no-such-user", address), CONFIG(0, 2)));
	SAYS("no-such-user");
	GIVES(-EINVAL, try_join(text("%s@4294967296", address), CONFIG(0, 2)));
	GIVES(-EINVAL, TRY_JOIN(0, 2, .mode = 010660));
}

static void write_file(const char *path, const char *contents)
{
	int fd = SYS(open(path, O_WRONLY));

	SYS(write(fd, contents, strlen(contents)));
	close(fd);
}

static void try_user_namespace(int unused)
{
	become(OWNER, OWN_GROUP, OWN_GROUP);
	board->value[RESULT] = !unshare(CLONE_NEWUSER);
}

static void pose_as_root(int unused)
{
	become(OWNER, OWN_GROUP, OWN_GROUP);
	SYS(unshare(CLONE_NEWUSER));
	write_file("/proc/self/uid_map", text("0 %d 1", OWNER));
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/gid_map", text("0 %d 1", OWN_GROUP));
	CHECK_EQ(geteuid(), 0);
	CHECK_EQ(shmbell_ranks(JOIN(1, 0, .flags = SHMBELL_ATTACH)), 2);
}

CASE(a_name_belongs_to_the_hosts_uid_in_a_user_namespace, NAMES)
{
	NEEDS_ROOT();
	reap(start(try_user_namespace, 0));
	REQUIRE(board->value[RESULT], "cannot make a user namespace (TSan's thread prevents it)");
	JOIN(0, 3);
	start_owner(0, 0);
	reap(start(pose_as_root, 0));
}
