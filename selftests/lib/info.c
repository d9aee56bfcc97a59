// SPDX-License-Identifier: MIT
/* The version, and who holds a rank. */
#include "suite.h"

CASE(the_version_is_the_headers, 0)
{
	CHECK(!strcmp(shmbell_version(), SHMBELL_VERSION));
}

#define IS(...) is(HERE, __VA_ARGS__)

static void is(const char *where, struct shmbell_peer_info info, uint32_t state,
	       uint32_t generation, pid_t pid)
{
	if (info.rank != 1 || info.state != state || info.generation != generation ||
	    info.pid != pid || info.reserved[0] || info.reserved[1] || info.reserved[2])
		fail_at(where, "rank %d, state %u, generation %u, pid %d", info.rank, info.state,
			info.generation, info.pid);
}

CASE(peer_info_follows_a_ranks_holders, DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	shmbell_peer first, second;
	pid_t pid;

	IS(info_of(a, 1), SHMBELL_PEER_NEVER_HELD, 0, 0);
	CHECK_EQ(info_of(a, 1).peer, 1);
	pid = SPAWN(idle, 1, 2);
	IS(info_of(a, 1), SHMBELL_PEER_HELD, 1, pid);
	first = info_of(a, 1).peer;
	kill_rank(pid);
	until_state(a, 1, SHMBELL_PEER_DIED);
	IS(info_of(a, 1), SHMBELL_PEER_DIED, 1, pid);
	b = JOIN(1, 2);
	IS(info_of(a, 1), SHMBELL_PEER_HELD, 2, getpid());
	IS(info_of(b, 1), SHMBELL_PEER_HELD, 2, getpid());
	IS(info_of(a, first), SHMBELL_PEER_DIED, 1, pid);
	second = info_of(a, 1).peer;
	CHECK_EQ(info_of(b, 1).peer, second);
	CHECK(first != 1 && second != 1 && first != second);
	leave(b);
	IS(info_of(a, 1), SHMBELL_PEER_LEFT, 2, getpid());
	IS(info_of(a, second), SHMBELL_PEER_LEFT, 2, getpid());
}

CASE(an_old_generation_keeps_its_state_and_gets_nobody_elses_pid, DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(idle, 1, 2);
	shmbell_peer first = info_of(g, 1).peer;
	struct shmbell_peer_info info;

	kill_rank(pid);
	for (int i = 0; i < 5; i++)
		OK(TRY_JOIN(1, 2));
	info = info_of(g, first);
	CHECK_EQ(info.peer, first);
	IS(info, SHMBELL_PEER_DIED, 1, info.pid ? pid : 0);
}

CASE(a_late_joiner_knows_the_earlier_ones, 0)
{
	pid_t pid;

	join_leader_if_needed(3);
	pid = SPAWN(idle, 1, 3);
	IS(info_of(JOIN(2, 3), 1), SHMBELL_PEER_HELD, 1, pid);
}

CASE(peer_info_consumes_no_report, DEATHS | MESSAGES | BELLS)
{
	struct shmbell_group *g = JOIN(0, 2);

	visit(1, 2, 0, DIES);
	until_state(g, 1, SHMBELL_PEER_DIED);
	GIVES(-ECONNRESET, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	GIVES(-ECONNRESET, wait_nothing(g, 0));
}
