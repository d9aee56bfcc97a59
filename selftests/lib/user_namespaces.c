// SPDX-License-Identifier: MIT
/* An id that a user namespace does not map, or that cannot be learnt, matches no other. */
#include <linux/seccomp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "observing.h"

#define OVERFLOW 65534
#define UNMAPPED (-1)

/* Where a process of OWNER's runs. */
enum place {
	ON_THE_HOST,
	AS_ROOT,
	AS_OVERFLOW,
	WITHOUT_A_GID,
	WITHOUT_A_UID,
	NESTED,
	WITHOUT_PROC,
	AS_ROOT_WITHOUT_PROC,
	WITHOUT_GETSOCKOPT
};

/* On the board. */
enum {
	MODE = 1,
	GID,
	RESULT
};

static void write_file(const char *path, const char *contents)
{
	int fd = SYS(open(path, O_WRONLY));

	SYS(write(fd, contents, strlen(contents)));
	close(fd);
}

static void enter_namespace(int uid, int gid)
{
	int outer_uid = (int)geteuid(), outer_gid = (int)getegid();

	SYS(unshare(CLONE_NEWUSER));
	write_file("/proc/self/setgroups", "deny");
	if (uid != UNMAPPED)
		write_file("/proc/self/uid_map", text("%d %d 1", uid, outer_uid));
	if (gid != UNMAPPED)
		write_file("/proc/self/gid_map", text("%d %d 1", gid, outer_gid));
}

static void go(enum place place)
{
	if (place == WITHOUT_PROC)
		mount_empty("/proc");
	become(OWNER, OWN_GROUP, OWN_GROUP);
	if (place == AS_ROOT || place == NESTED || place == AS_ROOT_WITHOUT_PROC)
		enter_namespace(0, 0);
	if (place == AS_OVERFLOW)
		enter_namespace(OVERFLOW, OVERFLOW);
	if (place == WITHOUT_A_GID || place == WITHOUT_A_UID)
		enter_namespace(place == WITHOUT_A_GID ? 0 : UNMAPPED, UNMAPPED);
	if (place == NESTED)
		enter_namespace(1000, 1000);
	if (place == AS_ROOT_WITHOUT_PROC)
		mount_empty("/proc");
	if (place == WITHOUT_GETSOCKOPT)
		filter_calls((const int[]){ SYS_getsockopt, -1 }, SECCOMP_RET_ERRNO | EPERM,
			     SECCOMP_RET_ALLOW);
}

static void try_a_namespace(int unused)
{
	become(OWNER, OWN_GROUP, OWN_GROUP);
	board->value[RESULT] = !unshare(CLONE_NEWUSER);
}

#define NEEDS_NAMESPACES()                                                           \
	do {                                                                         \
		NEEDS_ROOT();                                                        \
		reap(start(try_a_namespace, 0));                                     \
		REQUIRE(board->value[RESULT],                                        \
			"cannot make a user namespace (TSan's thread prevents it)"); \
	} while (0)

static const char *owners_region(void)
{
	return text("%s@%d", address, OWNER);
}

/* Rank 0, which echoes what rank 1 sends. */
static void hold(int place)
{
	struct shmbell_status status;
	struct shmbell_group *g;

	go(place);
	g = JOIN(0, 2, .mode = board->value[MODE]);
	reach(1);
	for (;;) {
		OK(shmbell_recv(g, SHMBELL_ANY_RANK, 1, NULL, 0, &status, SHMBELL_FOREVER));
		OK(shmbell_send(g, status.peer, 1, NULL, 0, PATIENCE));
	}
}

static pid_t start_holder(enum place place, int mode)
{
	pid_t pid;

	reach(0);
	board->value[MODE] = mode;
	pid = start(hold, place);
	await(1);
	return pid;
}

/* With an answer, neither side has taken the other for dead. */
static void visit_rank_0(const char *at)
{
	struct shmbell_group *g;

	GIVES(board->value[RESULT], shmbell_join(at, CONFIG(1, 2), &g));
	if (!g)
		return;
	CHECK_EQ(info_of(g, 0).state, SHMBELL_PEER_HELD);
	OK(put(g, 0, 1, 0));
	OK(take(g, 0, 1, 0));
	shmbell_leave(g);
}

static void visit_as_owner(int place)
{
	go(place);
	visit_rank_0(address);
}

static void owner_gets(int result, enum place place)
{
	board->value[RESULT] = result;
	reap(start(visit_as_owner, place));
}

static void visit_as(int uid)
{
	static struct shmbell_region_info region;

	become(uid, OTHER_GROUP, board->value[GID]);
	visit_rank_0(owners_region());
	/* The host's root may look. */
	GIVES(uid ? board->value[RESULT] : 0, shmbell_inspect(owners_region(), &region));
}

static void user_gets(int result, int uid, int extra_gid)
{
	board->value[RESULT] = result;
	board->value[GID] = extra_gid;
	reap(start(visit_as, uid));
}

CASE(a_name_belongs_to_the_hosts_uid, MESSAGES | NAMES)
{
	NEEDS_PLAIN_NAMES();
	NEEDS_NAMESPACES();
	JOIN(0, 3);
	start_holder(ON_THE_HOST, 0);
	owner_gets(0, AS_ROOT);
	owner_gets(0, AS_OVERFLOW);
	owner_gets(0, WITHOUT_A_GID);
	owner_gets(0, WITHOUT_PROC);
}

static void inspect_as_owner(int place)
{
	go(place);
	CHECK_EQ(look()->flags, 0);
}

CASE(the_overflow_uids_region_admits_its_owner_alone, MESSAGES | NAMES)
{
	NEEDS_NAMESPACES();
	start_holder(AS_OVERFLOW, 0644);
	user_gets(-EACCES, GUEST, OTHER_GROUP);
	user_gets(-EACCES, GUEST, OWN_GROUP);
	user_gets(-EACCES, OVERFLOW, OTHER_GROUP);
	user_gets(-EACCES, 0, OTHER_GROUP);
	owner_gets(0, ON_THE_HOST);
	owner_gets(0, AS_OVERFLOW);
	reap(start(inspect_as_owner, AS_OVERFLOW));
}

/* It greets rank 0 as rank 1, with each ticket that might be believed, but without the password. */
static void pose_as_rank_1(int unused)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = sprintf(name.sun_path + 1, "shmbell:%d:%s:0", OWNER, region_name);

	become(GUEST, OTHER_GROUP, OTHER_GROUP);
	for (uint32_t ticket = 0; ticket < 4; ticket++) {
		const uint32_t greeting[] = { 0x314c4548, 1, 1, ticket, 0, 0 };
		int fd = SYS(socket(AF_UNIX, SOCK_STREAM, 0));
		char byte;

		SYS(connect(fd, (struct sockaddr *)&name,
			    offsetof(struct sockaddr_un, sun_path) + 1 + length));
		SYS(write(fd, greeting, sizeof(greeting)));
		EVENTUALLY(!recv(fd, &byte, 1, MSG_DONTWAIT));
		close(fd);
	}
}

CASE(a_stranger_cannot_pose_as_a_peer_of_the_overflow_uid, MESSAGES | NAMES)
{
	REQUIRE(scheme_is("memfd:"), "only memfd: has greetings");
	NEEDS_NAMESPACES();
	start_holder(AS_OVERFLOW, 0);
	reap(start(pose_as_rank_1, 0));
	owner_gets(0, AS_OVERFLOW);
}

/* A caller that is let try the memfd must not get to read it where it may not join. */
CASE(the_memfds_mode_has_only_the_bits_that_admit, NAMES)
{
	struct numbers descriptors;
	struct stat inode;
	int memfds = 0;

	REQUIRE(scheme_has_memfd(), "only memfd: has a memfd");
	JOIN(0, 2, .mode = 0664);
	CHECK_EQ(look()->mode, 0664);
	list_descriptors(&descriptors);
	for (int i = 0; i < descriptors.count; i++) {
		if (fcntl(descriptors.at[i], F_GET_SEALS) <= F_SEAL_SEAL)
			continue;
		SYS(fstat(descriptors.at[i], &inode));
		CHECK_EQ(inode.st_mode & 0777, 0660);
		memfds++;
	}
	CHECK_EQ(memfds, 1);
}

static void only_the_right_class_gets_in(enum place place)
{
	pid_t holder = start_holder(place, 0660);

	user_gets(-EACCES, GUEST, OTHER_GROUP);
	user_gets(0, GUEST, OWN_GROUP);
	kill_rank(holder);
	start_holder(place, 0606);
	user_gets(-EACCES, GUEST, OWN_GROUP);
	user_gets(0, GUEST, OTHER_GROUP);
	owner_gets(0, place == WITHOUT_A_GID ? ON_THE_HOST : place);
}

CASE(an_unmapped_group_matches_only_its_members, MESSAGES | NAMES)
{
	NEEDS_NAMESPACES();
	only_the_right_class_gets_in(WITHOUT_A_GID);
}

CASE(a_member_that_cannot_ask_who_calls_admits_no_stranger, MESSAGES | NAMES)
{
	NEEDS_ROOT();
	only_the_right_class_gets_in(WITHOUT_GETSOCKOPT);
}

CASE(a_member_on_the_host_needs_no_proc, MESSAGES | NAMES)
{
	REQUIRE(!scheme_is("unix:"), "unix: needs /proc");
	NEEDS_ROOT();
	REQUIRE(!SANITIZED, "sanitizers need /proc");
	only_the_right_class_gets_in(WITHOUT_PROC);
}

/* The module knows the real ids, so there each of these joins the one region. */
static void join_or_say(int place)
{
	static const struct {
		int error;
		const char *cause;
	} refusals[] = {
		[ON_THE_HOST] = { -EADDRINUSE, "nested" },
		[NESTED] = { -EADDRINUSE, "nested" },
		[WITHOUT_A_UID] = { -EINVAL, "no uid" },
		[AS_ROOT_WITHOUT_PROC] = { -EIO, "/proc" },
	};

	go(place);
	board->value[RESULT] = scheme_has_memfd() ? refusals[place].error : 0;
	/* A path is the same at any depth. */
	if (scheme_is("unix:") && board->value[RESULT] == -EADDRINUSE)
		board->value[RESULT] = 0;
	visit_rank_0(address);
	if (board->value[RESULT])
		SAYS("%s", refusals[place].cause);
	if (place != ON_THE_HOST)
		GIVES(board->value[RESULT], TRY_JOIN(1, 0, .flags = SHMBELL_ATTACH));
	if (!board->value[RESULT])
		CHECK_EQ(look()->ranks, 2);
}

CASE(a_user_that_cannot_learn_its_uid_makes_no_second_region, MESSAGES | NAMES)
{
	pid_t holder;

	NEEDS_NAMESPACES();
	holder = start_holder(ON_THE_HOST, 0);
	reap(start(join_or_say, NESTED));
	reap(start(join_or_say, WITHOUT_A_UID));
	reap(start(join_or_say, AS_ROOT_WITHOUT_PROC));
	kill_rank(holder);
	start_holder(NESTED, 0);
	reap(start(join_or_say, ON_THE_HOST));
	owner_gets(0, NESTED);
}

/* Two levels down, GUEST's uid one level up is OWNER's. */
static void pose_as_owner(int unused)
{
	become(GUEST, OTHER_GROUP, OTHER_GROUP);
	enter_namespace(OWNER, OWN_GROUP);
	enter_namespace(0, 0);
	JOIN(0, 2, .mode = 0666);
	reach(1);
	idle(NULL);
}

static void find_no_region_of_ones_own(int place)
{
	static struct shmbell_region_info region;
	int result = scheme_is("memfd:") ? -EACCES : -ENOENT;

	go(place);
	GIVES(result, TRY_JOIN(1, 0, .flags = SHMBELL_ATTACH));
	GIVES(result, shmbell_inspect(address, &region));
}

CASE(a_strangers_region_does_not_pass_for_the_overflow_uids, NAMES)
{
	NEEDS_PLAIN_NAMES();
	NEEDS_NAMESPACES();
	start(pose_as_owner, 0);
	await(1);
	reap(start(find_no_region_of_ones_own, AS_OVERFLOW));
	reap(start(find_no_region_of_ones_own, ON_THE_HOST));
}

static int fail_if_ours(void *unused, const struct shmbell_region_info *region)
{
	CHECK(!strstr(region->address, region_name));
	return 0;
}

static void hear_nothing(int place)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;
	int result;

	if (place == ON_THE_HOST)
		become(GUEST, OTHER_GROUP, OTHER_GROUP);
	else
		go(place);
	OK(shmbell_monitor_open(&monitor));
	counter_add(&board->joined);
	await(2);
	OK(shmbell_list(fail_if_ours, NULL));
	while (!(result = shmbell_monitor_read(monitor, &event)))
		CHECK(!strstr(event.address, region_name));
	GIVES(-EAGAIN, result);
	shmbell_monitor_close(monitor);
}

CASE(an_unmapped_users_region_is_not_shown_as_ones_own, NAMES)
{
	pid_t watchers[2];

	NEEDS_NAMESPACES();
	watchers[0] = start(hear_nothing, AS_ROOT);
	watchers[1] = start(hear_nothing, AS_OVERFLOW);
	counter_await(&board->joined, 2);
	JOIN(0, 2, .mode = 0666);
	reach(2);
	reap(watchers[0]);
	reap(watchers[1]);
}

CASE(a_stranger_hears_nothing_of_the_overflow_uids_region, MESSAGES | NAMES)
{
	pid_t watcher;

	NEEDS_NAMESPACES();
	watcher = start(hear_nothing, ON_THE_HOST);
	counter_await(&board->joined, 1);
	start_holder(AS_OVERFLOW, 0);
	reach(2);
	reap(watcher);
}

static void name_unmapped_ids(int unused)
{
	static struct shmbell_region_info region;

	go(AS_ROOT);
	GIVES(-EINVAL, try_join(owners_region(), CONFIG(0, 2)));
	SAYS("no user %d", OWNER);
	GIVES(-EINVAL, shmbell_inspect(owners_region(), &region));
	SAYS("no user %d", OWNER);
	GIVES(-EINVAL, TRY_JOIN(0, 2, .flags = SHMBELL_SET_GID, .gid = OWN_GROUP));
	SAYS("no group %d", OWN_GROUP);
}

CASE(naming_an_unmapped_id_is_refused_as_that, NAMES)
{
	NEEDS_NAMESPACES();
	reap(start(name_unmapped_ids, 0));
}
