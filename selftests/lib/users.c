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
	NEEDS_PLAIN_NAMES();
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

CASE(a_join_that_asks_for_a_stricter_mode_is_refused, DEATHS | NAMES)
{
	struct shmbell_group *server = JOIN(0, 3, .mode = 0666);
	struct shmbell_group *client = JOIN(1, 0, .flags = SHMBELL_ATTACH);

	leave(server);
	GIVES(-EINVAL, TRY_JOIN(0, 3, .mode = 0600));
	SAYS("0666");
	SAYS("0600");
	GIVES(-EINVAL, TRY_JOIN(0, 3, .mode = 0660));
	GIVES(-EINVAL, TRY_JOIN(0, 3, .mode = 0664));
	GIVES(-EINVAL, TRY_JOIN(2, 0, .flags = SHMBELL_ATTACH, .mode = 0600));
	CHECK_EQ(info_of(client, 0).generation, 1);
	OK(TRY_JOIN(0, 3, .mode = 0066));
	OK(TRY_JOIN(0, 3));
	leave(client);
	JOIN(0, 3, .mode = 0644);
	OK(TRY_JOIN(1, 3, .mode = 0600));
}

static void rejoin_with_another_group(int unused)
{
	become(OWNER, OTHER_GROUP, OWN_GROUP);
	GIVES(-EINVAL, TRY_JOIN(1, 2, .mode = 0660));
	SAYS("group %d", OWN_GROUP);
	SAYS("group %d", OTHER_GROUP);
	GIVES(-EINVAL, TRY_JOIN(1, 2, .flags = SHMBELL_SET_GID, .gid = OTHER_GROUP));
	OK(TRY_JOIN(1, 2, .mode = 0660, .flags = SHMBELL_SET_GID, .gid = OWN_GROUP));
	OK(TRY_JOIN(1, 2, .mode = 0666));
	OK(TRY_JOIN(1, 0, .mode = 0660, .flags = SHMBELL_ATTACH));
}

/* A guest's own group is not one that it asks for, since it never creates the region. */
static void visit_with_the_owners_mode(int unused)
{
	become(GUEST, OTHER_GROUP, OWN_GROUP);
	OK(try_join(region_of(OWNER), CONFIG(1, 2, .mode = 0660)));
	GIVES(-EINVAL, try_join(region_of(OWNER), CONFIG(1, 2, .mode = 0600)));
}

CASE(a_join_that_asks_for_another_group_is_refused, NAMES)
{
	NEEDS_ROOT();
	start_owner(0660, 0);
	reap(start(rejoin_with_another_group, 0));
	reap(start(visit_with_the_owners_mode, 0));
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
