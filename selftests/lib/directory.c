// SPDX-License-Identifier: MIT
/* What only unix: has: a directory, with its permissions and whatever else is in it. */
#include <dirent.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "observing.h"

#define UNIX_CASE(name)                                                    \
	static void name##_steps(struct __test_metadata *_metadata);       \
	CASE(name, 0)                                                      \
	{                                                                  \
		REQUIRE(scheme_is("unix:"), "only unix: has a directory"); \
		name##_steps(_metadata);                                   \
	}                                                                  \
	static void name##_steps(struct __test_metadata *_metadata)

#define PATH (address + strlen("unix:"))
#define APART (CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC)

/* On the board. */
enum {
	MODE = 1,
	RESULT,
	INSIDE /* the address is that of "cam" in the case's directory */
};

static const char *in(const char *name)
{
	return text("%s/%s", PATH, name);
}

static const char *target(void)
{
	return board->value[INSIDE] ? text("%s/cam", address) : address;
}

static void make_directory(const char *path, mode_t mode)
{
	SYS(mkdir(path, 0));
	SYS(chmod(path, mode));
}

static void write_file(const char *path, const char *contents)
{
	int fd = SYS(open(path, O_WRONLY | O_CREAT, 0644));

	SYS(write(fd, contents, strlen(contents)));
	close(fd);
}

static struct stat stat_of(const char *path)
{
	struct stat inode;

	SYS(lstat(path, &inode));
	return inode;
}

/* -1 if there is no such directory. */
static int files_in(const char *path)
{
	DIR *directory = opendir(path);
	int count = -2;

	if (!directory)
		return -1;
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

UNIX_CASE(the_last_to_leave_removes_a_directory_only_if_a_join_made_it)
{
	struct shmbell_group *first = JOIN(0, 2), *second = JOIN(1, 2);

	leave(first);
	CHECK_EQ(files_in(PATH), 2);
	leave(second);
	CHECK_EQ(files_in(PATH), -1);

	make_directory(PATH, 0751);
	OK(TRY_JOIN(0, 2, .mode = 0666));
	CHECK_EQ(files_in(PATH), 0);
	CHECK_EQ(stat_of(PATH).st_mode & ALLPERMS, 0751);
}

UNIX_CASE(a_join_that_fails_leaves_nothing)
{
	GIVES(-ENOENT, TRY_JOIN(1, 0, .flags = SHMBELL_ATTACH));
	GIVES(-ENOMEM, TRY_JOIN(0, 1, .memory_bytes = 1ULL << 40));
	CHECK_EQ(files_in(PATH), -1);
	GIVES(-ENOENT, try_join(text("%s/cam", address), CONFIG(0, 1)));
	SAYS("parent");
	write_file(PATH, "mine");
	GIVES(-ENOTDIR, TRY_JOIN(0, 1));
	SAYS("a file");
}

UNIX_CASE(what_the_killed_left_misleads_nobody_and_goes_with_the_next_run)
{
	struct shmbell_region_info region;
	pid_t pids[] = { SPAWN(idle, 0, 3), SPAWN(idle, 1, 3), SPAWN(idle, 2, 3) };
	struct shmbell_group *g;

	for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
		kill_rank(pids[i]);
	CHECK_EQ(files_in(PATH), 4);
	GIVES(-ENOENT, shmbell_inspect(address, &region));
	g = JOIN(1, 2, .flags = SHMBELL_EXCLUSIVE, .mode = 0666);
	CHECK_EQ(info_of(g, 1).generation, 1);
	CHECK_EQ(stat_of(PATH).st_mode & ALLPERMS, 0777);
	leave(g);
	CHECK_EQ(files_in(PATH), -1);
}

UNIX_CASE(a_leave_straight_after_a_death_leaves_nothing)
{
	for (int i = 0; i < 50; i++) {
		struct shmbell_group *g = JOIN(0, 2);
		pid_t pid = SPAWN(idle, 1, 2);

		SYS(kill(pid, SIGKILL));
		GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
		leave(g);
		CHECK_EQ(files_in(PATH), -1);
		reap_killed(pid);
	}
}

/* Let @pid make one more system call that may have changed something. Gives its number, or -1. */
static long next_call(pid_t pid)
{
	struct __ptrace_syscall_info info;
	long call = -1;
	int status;

	do {
		SYS(ptrace(PTRACE_SYSCALL, pid, 0, 0));
		SYS(waitpid(pid, &status, 0));
		if (!WIFSTOPPED(status)) {
			CHECK_EQ(status, 0);
			return -1;
		}
		SYS(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(info), &info));
		if (info.op == PTRACE_SYSCALL_INFO_ENTRY)
			call = (long)info.entry.nr;
	} while (info.op != PTRACE_SYSCALL_INFO_EXIT || info.exit.is_error || call == SYS_fcntl);
	return call;
}

/* Kill a join and a leave after @steps calls, and give the last of those. -1: they ended first. */
static long kill_after(int steps)
{
	pid_t pid = SYS(fork());
	long call = 0;

	if (!pid) {
		SYS(ptrace(PTRACE_TRACEME, 0, 0, 0));
		raise(SIGSTOP);
		_exit(TRY_JOIN(1, 2) != 0);
	}
	SYS(waitpid(pid, NULL, 0));
	SYS(ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACESYSGOOD));
	while (steps-- && call >= 0)
		call = next_call(pid);
	if (call >= 0) {
		SYS(kill(pid, SIGKILL));
		SYS(waitpid(pid, NULL, 0));
	}
	return call;
}

/* The keeper's children have no threads, so they may fork. */
static void kill_at_every_step(int beside_a_member)
{
	int step = 0;
	long call;

	for (; (call = kill_after(step)) >= 0; step++) {
		OK(TRY_JOIN(1, 2, .flags = beside_a_member ? SHMBELL_ATTACH : SHMBELL_EXCLUSIVE));
		if (beside_a_member || files_in(PATH) < 0)
			continue;
		/* Only between the removal of its mark and its own. */
		CHECK_EQ(call, SYS_unlinkat);
		SYS(rmdir(PATH));
	}
	CHECK_GE(step, 50);
}

UNIX_CASE(a_creator_may_be_killed_at_any_system_call)
{
	REQUIRE(!SANITIZED, "a sanitizer does not bear tracing");
	reap(start(kill_at_every_step, false));
}

UNIX_CASE(a_joiner_may_be_killed_at_any_system_call)
{
	struct shmbell_group *g = JOIN(0, 2);

	REQUIRE(!SANITIZED, "a sanitizer does not bear tracing");
	reap(start(kill_at_every_step, true));
	leave(g);
	CHECK_EQ(files_in(PATH), -1);
}

/* Ranks of two regions would each count to themselves. */
static void come_and_go(int rank)
{
	for (int i = 0; i < 50; i++) {
		int64_t began = now();
		struct shmbell_group *g = JOIN(rank, 4, .common_bytes = 8);
		_Atomic int *present = shmbell_memory(g, SHMBELL_COMMON, NULL);
		int64_t others;

		atomic_fetch_or(present, 1 << rank);
		others = atomic_fetch_or(&board->value[RESULT], 1 << rank);
		CHECK_EQ(*present & others, others);
		atomic_fetch_and(&board->value[RESULT], ~(1 << rank));
		leave(g);
		/* So that the region is often empty. */
		nap((i + rank) % 4 * (now() - began));
	}
}

UNIX_CASE(joins_that_race_with_the_last_leave_meet_in_one_region)
{
	pid_t pids[4];

	for (int rank = 0; rank < 4; rank++)
		pids[rank] = start(come_and_go, rank);
	for (int rank = 0; rank < 4; rank++)
		reap(pids[rank]);
	CHECK_EQ(files_in(PATH), -1);
}

UNIX_CASE(other_files_are_neither_removed_nor_followed)
{
	struct sockaddr_un other = { .sun_family = AF_UNIX };
	int listener = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
	struct shmbell_group *g = JOIN(0, 4);

	snprintf(other.sun_path, sizeof(other.sun_path), "%s", in("other"));
	SYS(bind(listener, (struct sockaddr *)&other, sizeof(other)));
	SYS(listen(listener, 1));
	SYS(symlink("other", in("shmbell-1")));
	write_file(in("shmbell-2"), "mine");
	for (int rank = 1; rank <= 2; rank++) {
		GIVES(-ENOTSOCK, TRY_JOIN(rank, 4));
		SAYS("shmbell-%d", rank);
	}
	leave(g);
	OK(TRY_JOIN(3, 4, .flags = SHMBELL_EXCLUSIVE));
	CHECK(accept(listener, NULL, NULL) < 0 && errno == EAGAIN);
	close(listener);
	OK(TRY_JOIN(3, 4));
	CHECK(S_ISSOCK(stat_of(in("other")).st_mode));
	CHECK(S_ISLNK(stat_of(in("shmbell-1")).st_mode));
	CHECK_EQ(stat_of(in("shmbell-2")).st_size, 4);
}

UNIX_CASE(a_link_in_place_of_the_directory_is_followed_only_on_request)
{
	JOIN(0, 2);
	SYS(symlink(PATH, text("%s-link", PATH)));
	GIVES(-ENOTDIR, try_join(text("%s-link", address), CONFIG(1, 2)));
	SAYS("symbolic link");
	GIVES(-EBUSY, try_join(text("%s-link/", address), CONFIG(0, 2)));
}

UNIX_CASE(a_long_relative_path_survives_a_chdir_and_a_rename)
{
	char name[151] = "", resolved[SHMBELL_ADDRESS_BYTES];
	struct shmbell_group *g;

	memset(name, 'x', sizeof(name) - 1);
	make_directory(PATH, 0700);
	SYS(chdir(PATH));
	OK(shmbell_resolve(text("unix:%s", name), resolved, sizeof(resolved)));
	CHECK(!strcmp(resolved, text("%s/%s", address, name)));
	GIVES(-EINVAL, shmbell_resolve(text("unix:%s/%.80s", name, name), NULL, 0));
	SAYS("too long");
	GIVES(-EINVAL, shmbell_resolve("unix:", NULL, 0));
	g = JOIN_AT(text("unix:%s", name), 0, 2);
	SYS(chdir("/"));
	SYS(rename(in(name), in("a@b:c")));
	GIVES(-EBUSY, try_join(text("%s/a@b:c/", address), CONFIG(0, 2)));
	leave(g);
	CHECK_EQ(files_in(PATH), 0);
}

UNIX_CASE(a_lock_on_the_directory_is_waited_for_and_named)
{
	int fd;

	make_directory(PATH, 0700);
	fd = SYS(open(PATH, O_RDONLY));
	SYS(flock(fd, LOCK_EX));
	GIVES(-ETIMEDOUT, TRY_JOIN(0, 1, .timeout_ns = BRIEF));
	SAYS("flock");
	close(fd);
	OK(TRY_JOIN(0, 1));
}

static void hold_as_owner(int mode)
{
	become(OWNER, OWN_GROUP, OTHER_GROUP);
	umask(0777);
	JOIN_AT(target(), 0, 2, .mode = mode);
	counter_add(&board->step);
	idle(NULL);
}

static pid_t start_owner(int mode)
{
	int step = board->step;
	pid_t pid = start(hold_as_owner, mode);

	await(step + 1);
	return pid;
}

static void join_as_guest(int mode)
{
	become(GUEST, OTHER_GROUP, OTHER_GROUP);
	GIVES(board->value[RESULT], try_join(target(), CONFIG(1, 2, .mode = mode)));
	if (board->value[RESULT])
		snprintf((char *)&board->value[8], 512, "%s", shmbell_last_error());
}

static void guest_gets(int result, int mode, const char *words)
{
	board->value[RESULT] = result;
	reap(start(join_as_guest, mode));
	if (words && !strstr((char *)&board->value[8], words))
		FAIL("'%s' lacks '%s'", (char *)&board->value[8], words);
}

UNIX_CASE(a_guest_needs_both_the_directory_and_the_mode)
{
	pid_t owner;

	NEEDS_ROOT();
	make_directory(PATH, 0777);
	owner = start_owner(0);
	guest_gets(-EACCES, 0, "mode and group do not admit user 60002");
	kill_rank(owner);
	start_owner(0666);
	guest_gets(0, 0, NULL);
	SYS(chmod(PATH, 0755));
	guest_gets(-EACCES, 0, "mode 0755");
	SYS(chmod(PATH, 0700));
	guest_gets(-EACCES, 0, "mode 0700");
}

UNIX_CASE(a_guest_clears_away_what_another_user_left)
{
	NEEDS_ROOT();
	kill_rank(start_owner(0666));
	guest_gets(0, 0, NULL);
	CHECK_EQ(files_in(PATH), -1);
	/* As from a kill straight after the mkdir. */
	make_directory(PATH, 01700);
	SYS(chown(PATH, OWNER, OWN_GROUP));
	guest_gets(0, 0, NULL);
	CHECK_EQ(files_in(PATH), -1);
}

UNIX_CASE(a_setgid_directory_gives_the_region_its_group)
{
	NEEDS_ROOT();
	make_directory(PATH, 0);
	SYS(chown(PATH, 0, OTHER_GROUP));
	SYS(chmod(PATH, 02770));
	board->value[INSIDE] = true;
	start_owner(0660);
	CHECK_EQ(stat_of(in("cam")).st_mode & ALLPERMS, 02770);
	guest_gets(0, 0660, NULL);
}

UNIX_CASE(in_a_public_place_another_users_region_must_be_asked_for)
{
	NEEDS_ROOT();
	make_directory(PATH, 01777);
	for (int inside = 0; inside < 2; inside++) {
		board->value[INSIDE] = inside;
		start_owner(0666);
		guest_gets(-EACCES, 0, "@60001");
		guest_gets(0, 0666, NULL);
		OK(try_join(text("%s@%d", target(), OWNER), CONFIG(1, 2)));
	}
}

UNIX_CASE(a_sticky_directory_that_keeps_a_leftover_says_so)
{
	pid_t owner;

	NEEDS_ROOT();
	make_directory(PATH, 01777);
	owner = start_owner(0666);
	kill_rank(SPAWN(idle, 1, 2, .mode = 0666));
	guest_gets(-EACCES, 0666, "sticky");
	kill_rank(owner);
}

static void use_a_read_only_mount(int unused)
{
	SYS(unshare(CLONE_NEWNS));
	SYS(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	SYS(mount(PATH, PATH, NULL, MS_BIND, NULL));
	SYS(mount(NULL, PATH, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
	GIVES(-EROFS, TRY_JOIN(1, 2));
	SAYS("read-only");
	GIVES(-EROFS, try_join(text("%s/cam", address), CONFIG(1, 2)));
	CHECK_EQ(look_at(0)->state, SHMBELL_PEER_HELD);
}

UNIX_CASE(a_read_only_mount_allows_looking_but_no_join)
{
	NEEDS_ROOT();
	JOIN(0, 2);
	reap(start(use_a_read_only_mount, 0));
}

/* As root of its own user namespace, with the case's directory at another path, and nowhere else. */
static void work_in_a_container(int rank)
{
	const char *mount_point = rank ? "/tmp/one" : "/tmp/zero";
	struct shmbell_group *g;
	int shared, status;
	pid_t init;

	become(OWNER + rank, OWN_GROUP + rank, OWN_GROUP + rank);
	SYS(unshare(CLONE_NEWUSER | APART));
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", text("0 %d 1", OWNER + rank));
	write_file("/proc/self/gid_map", text("0 %d 1", OWN_GROUP + rank));
	init = SYS(fork());
	if (init) {
		SYS(waitpid(init, &status, 0));
		syscall(SYS_exit_group, status != 0);
	}
	shared = SYS(open(PATH, O_PATH));
	SYS(mount("none", "/tmp", "tmpfs", 0, NULL));
	SYS(mkdir(mount_point, 0700));
	SYS(mount(text("/proc/self/fd/%d", shared), mount_point, NULL, MS_BIND, NULL));
	g = JOIN_AT(text("unix:%s/cam", mount_point), rank, 2, .mode = 0666, .memory_bytes = KIB);
	workout(g);
	counter_add(&board->step);
	await(3);
	if (rank)
		syscall(SYS_exit_group, 0);
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	leave(g);
}

static int count_ours(void *count, const struct shmbell_region_info *info)
{
	struct shmbell_region_info again;

	if (!strstr(info->address, "/root/tmp/zero/cam@") &&
	    !strstr(info->address, "/root/tmp/one/cam@"))
		return 0;
	OK(shmbell_inspect(info->address, &again));
	++*(int *)count;
	return 0;
}

UNIX_CASE(two_users_containers_share_nothing_but_a_directory)
{
	pid_t pids[2];
	int listed = 0;

	NEEDS_ROOT();
	REQUIRE(can_unshare(CLONE_NEWUSER | APART), "cannot make these namespaces");
	make_directory(PATH, 0777);
	for (int rank = 0; rank < 2; rank++)
		pids[rank] = start(work_in_a_container, rank);
	await(2);
	OK(shmbell_list(count_ours, &listed));
	CHECK_EQ(listed, 1);
	reach(3);
	reap(pids[0]);
	reap(pids[1]);
	CHECK_EQ(files_in(PATH), 0);
}
