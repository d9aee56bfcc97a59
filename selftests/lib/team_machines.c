// SPDX-License-Identifier: MIT
/* The team of the ranks that share memory. */
#include "crew.h"

static struct crew split_machines(const struct crew *crew)
{
	struct crew teams = { 0 };

	IN_TURN(crew, 0, shmbell_split_machine(crew->at[i], &teams.at[i], 0));
	return teams;
}

static uint64_t sharing_of(struct shmbell_group *g)
{
	uint64_t features;

	OK(shmbell_features(g, &features));
	return features & (MEMORY | LOANS | POOLS);
}

/* Each member writes its own memory, which the others then have mapped. */
static void memory_is_shared(const struct crew *teams)
{
	for_each_in(i, teams) {
		char *own = shmbell_memory(teams->at[i], shmbell_rank(teams->at[i]), NULL);

		CHECK(own);
		*own = (char)('a' + i);
	}
	for_each_in(i, teams) {
		for_each_in(k, teams) {
			char *theirs =
				shmbell_memory(teams->at[i], shmbell_rank(teams->at[k]), NULL);

			CHECK(theirs && *theirs == 'a' + k);
		}
	}
}

CASE(where_all_share_memory_it_has_everybody, TEAMS | MEMORY)
{
	struct crew all = JOIN_CREW(3, 3, .memory_bytes = KIB), backwards = reverse(&all);
	struct crew teams = split_machines(&backwards);

	for_each_in(i, &all) {
		MEMBERS_ARE(teams.at[i], all.at[i], 2, 1, 0);
		CHECK_EQ(sharing_of(teams.at[i]), sharing_of(all.at[i]));
	}
	memory_is_shared(&teams);
	all_work(&teams);
	leave_teams(&teams);
	leave_teams(&backwards);
}

CASE(where_none_do_it_has_only_the_caller, TEAMS)
{
	struct crew all, teams;

	REQUIRE(!has(MEMORY), "all ranks share memory");
	SYS(setenv("SHMBELL_MACHINE_RANKS", "1", 1));
	all = JOIN_CREW(3, 3);
	teams = split_machines(&all);
	for_each_in(i, &all)
		MEMBERS_ARE(teams.at[i], all.at[i], i);
	all_work(&teams);
	leave_teams(&teams);
}

#define NEEDS_MACHINES(ranks_each)                                           \
	do {                                                                 \
		REQUIRE(scheme_is("ucx:"), "only ucx: has several regions"); \
		SYS(setenv("SHMBELL_MACHINE_RANKS", #ranks_each, 1));        \
	} while (0)

CASE(each_machine_gets_its_own_with_memory_and_loans, TEAMS)
{
	struct crew all, teams;

	NEEDS_MACHINES(3);
	all = JOIN_CREW(5, 5, .memory_bytes = KIB);
	teams = split_machines(&all);
	for_each_in(i, &all) {
		if (i < 3)
			MEMBERS_ARE(teams.at[i], all.at[i], 0, 1, 2);
		else
			MEMBERS_ARE(teams.at[i], all.at[i], 3, 4);
		CHECK_EQ(sharing_of(teams.at[i]), MEMORY | LOANS | POOLS);
	}
	memory_is_shared(&(struct crew){ { teams.at[0], teams.at[1], teams.at[2] } });
	memory_is_shared(&(struct crew){ { teams.at[3], teams.at[4] } });
	all_work(&teams);
	leave_teams(&teams);
}

CASE(any_team_within_a_machine_has_memory_and_no_other, TEAMS)
{
	struct crew all, teams, survivors = { 0 };

	NEEDS_MACHINES(3);
	all = JOIN_CREW(5, 5, .memory_bytes = KIB);
	teams = split_by(&all, INTS(0, 0, 1, 1, 1), INTS(1, 0));
	CHECK_EQ(sharing_of(teams.at[0]), MEMORY);
	memory_is_shared(&(struct crew){ { teams.at[0], teams.at[1] } });
	CHECK_EQ(sharing_of(teams.at[3]), 0);
	CHECK(!shmbell_memory(teams.at[3], 2, NULL));
	leave_team(&teams, 2);
	IN_TURN(&teams, 0, shmbell_shrink(teams.at[i], &survivors.at[i], 0));
	memory_is_shared(&(struct crew){ { survivors.at[3], survivors.at[4] } });
	leave_teams(&survivors);
	leave_teams(&teams);
}

CASE(a_split_that_is_unfinished_cannot_become_one, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2), teams;
	struct shmbell_group *team;

	GIVES(-EINVAL, shmbell_split_machine(NULL, &team, 0));
	GIVES(-EINVAL, shmbell_split_machine(all.at[0], NULL, 0));
	GIVES(-EAGAIN, shmbell_split(all.at[0], 0, 0, &team, 0));
	GIVES(-EINVAL, shmbell_split_machine(all.at[0], &team, 0));
	SAYS("unfinished");
	teams = duplicate(&all);
	leave_teams(&teams);
}
