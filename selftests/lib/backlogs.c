// SPDX-License-Identifier: MIT
/*
 * Connections that wait at a member of memfd:. Each join leaves one in a stopped member's backlog,
 * until that is full.
 */
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "observing.h"

#define STOPPED 1
#define JOINER 2

/* Only in a network namespace of our own is the backlog ours to shorten. */
#define NEEDS_A_SHORT_BACKLOG()                                                    \
	do {                                                                       \
		REQUIRE(scheme_has_memfd(), "only memfd: has backlogs");           \
		REQUIRE(alone &&shorten_backlogs(), "cannot shorten the backlog"); \
	} while (0)

#define BACKLOG 8

static bool shorten_backlogs(void)
{
	FILE *limit = fopen("/proc/sys/net/core/somaxconn", "we");

	return limit && fprintf(limit, "%d", BACKLOG) > 0 && !fclose(limit);
}

/* Stop @member, and leave its backlog full. Gives rank 0, which has served the joins. */
static struct shmbell_group *jam(rank_fn *body, pid_t *member)
{
	struct shmbell_group *g = JOIN(0, 3);

	*member = SPAWN(body, STOPPED, 3);
	stop_rank(*member);
	for (int i = 0; i < 3 * BACKLOG; i++)
		OK(TRY_JOIN(JOINER, 3));
	return g;
}

static void see_the_joiner_die(struct shmbell_group *g)
{
	await(1);
	until_state(g, JOINER, board->value[0]);
	reach(2);
	until_state(g, JOINER, SHMBELL_PEER_DIED);
	CHECK_EQ(info_of(g, JOINER).pid, board->value[1]);
}

/* Rank 0 leaves, so that nobody but the member can mark the joiner's death. */
static pid_t join_behind(pid_t *member, uint32_t state_to_find)
{
	struct shmbell_group *g = jam(see_the_joiner_die, member);

	board->value[0] = state_to_find;
	board->value[1] = SPAWN(idle, JOINER, 3);
	leave(g);
	return (pid_t)board->value[1];
}

CASE(a_member_learns_of_a_death_that_it_was_never_connected_to, DEATHS | NAMES)
{
	pid_t member;

	NEEDS_A_SHORT_BACKLOG();
	kill_rank(join_behind(&member, SHMBELL_PEER_DIED));
	reach(1);
	continue_rank(member);
	reap(member);
}

CASE(a_member_watches_a_joiner_that_has_yet_to_reach_it, DEATHS | NAMES)
{
	pid_t member, joiner;

	NEEDS_A_SHORT_BACKLOG();
	joiner = join_behind(&member, SHMBELL_PEER_HELD);
	stop_rank(joiner);
	reach(1);
	continue_rank(member);
	await(2);
	kill_rank(joiner);
	reap(member);
}

CASE(a_joiner_learns_of_the_death_of_a_member_that_it_could_not_reach, MESSAGES | DEATHS | NAMES)
{
	struct shmbell_group *first, *g;
	pid_t member;

	NEEDS_A_SHORT_BACKLOG();
	first = jam(idle, &member);
	g = JOIN(JOINER, 3);
	leave(first);
	CHECK_EQ(info_of(g, STOPPED).state, SHMBELL_PEER_HELD);
	GIVES(-EBUSY, TRY_JOIN(STOPPED, 3));
	SAYS("pid %d", member);
	kill_rank(member);
	GIVES(-ECONNRESET, recv_nothing(g, STOPPED, PATIENCE));
}

static void answer(struct shmbell_group *g)
{
	CHECK_EQ(bells_rung(g), 1);
	OK(shmbell_ring(g, JOINER, 2));
	idle(g);
}

static bool rests(struct shmbell_group *g)
{
	settle(g);
	return !readable(shmbell_fd(g), 120 * MS);
}

CASE(once_the_member_goes_on_the_two_talk_and_then_rest, BELLS | POLL | NAMES)
{
	struct shmbell_group *g;
	pid_t member;

	NEEDS_A_SHORT_BACKLOG();
	jam(answer, &member);
	g = JOIN(JOINER, 3);
	OK(shmbell_ring(g, STOPPED, 1));
	continue_rank(member);
	CHECK_EQ(bells_rung(g), 2);
	EVENTUALLY(rests(g));
}

CASE(a_monitor_does_not_miss_the_end_of_a_member_silently, DEATHS | NAMES)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;
	pid_t member;

	NEEDS_MONITOR();
	NEEDS_A_SHORT_BACKLOG();
	jam(idle, &member);
	CHECK_EQ(look_at(STOPPED)->pid, member);
	OK(shmbell_monitor_open(&monitor));
	GIVES(-EAGAIN, shmbell_monitor_read(monitor, &event));
	kill_rank(member);
	CHECK(readable(shmbell_monitor_fd(monitor), PATIENCE));
	GIVES(-ENOBUFS, shmbell_monitor_read(monitor, &event));
	GIVES(-EAGAIN, shmbell_monitor_read(monitor, &event));
	CHECK(!readable(shmbell_monitor_fd(monitor), BRIEF));
	shmbell_monitor_close(monitor);
}

static int call_rank_0(void)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = sprintf(name.sun_path + 1, "shmbell:%u:%s:0", geteuid(), region_name);
	int fd = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

	SYS(connect(fd, (struct sockaddr *)&name,
		    offsetof(struct sockaddr_un, sun_path) + 1 + length));
	return fd;
}

/* The initial one has a fixed inode number. */
static bool has_a_user_namespace(void)
{
	struct stat inode;

	return !stat("/proc/self/ns/user", &inode) && inode.st_ino != 0xeffffffd;
}

CASE(callers_that_say_nothing_hold_up_no_joiner, MESSAGES | NAMES)
{
	struct shmbell_group *g;
	int silent[40];
	char byte;

	REQUIRE(scheme_is("memfd:"), "only memfd: has callers");
	REQUIRE(!has_a_user_namespace(), "needs the uid that names have");
	g = JOIN(0, 2);
	for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
		silent[i] = call_rank_0();
	OK(put(JOIN(1, 2), 0, 1, 8));
	OK(take(g, 1, 1, 8));
	EVENTUALLY(!recv(silent[0], &byte, 1, MSG_DONTWAIT));
}
