/* SPDX-License-Identifier: MIT */
/* Several ranks in the case's own thread, which take turns to try their calls. */
#ifndef SELFTESTS_CREW_H
#define SELFTESTS_CREW_H

#include <shmbell/team.h>

#include "requests.h"
#include "support/tasks.h"

#define CREW 5
#define NONE SHMBELL_NO_TEAM
#define INTS(...) ((const int[CREW]){ __VA_ARGS__ })

/* A process's groups have the same place in every crew. NULL takes no part. */
struct crew {
	struct shmbell_group *at[CREW];
};

#define for_each_in(i, crew)           \
	for (int i = 0; i < CREW; i++) \
		if ((crew)->at[i])

/* Join the first @count of the ranks. */
#define JOIN_CREW(count, ...) join_crew(count, CONFIG(0, __VA_ARGS__))
static inline struct crew join_crew(int count, struct shmbell_config *config)
{
	struct crew crew = { 0 };

	for (config->rank = 0; config->rank < count; config->rank++)
		crew.at[config->rank] = join_at(HERE, address, config);
	return crew;
}

static inline void leave_team(struct crew *teams, int i)
{
	shmbell_leave(teams->at[i]);
	teams->at[i] = NULL;
}

static inline void leave_teams(struct crew *teams)
{
	for (int i = 0; i < CREW; i++)
		leave_team(teams, i);
}

/* Repeat @attempt, a call with timeout 0 for the place i, until each place has given @result. */
#define IN_TURN(who, result, attempt)                                           \
	do {                                                                    \
		int64_t deadline_ = now() + PATIENCE;                           \
		struct crew left_ = *(who);                                     \
                                                                                \
		for (int round_ = 0, busy_ = 1; busy_; round_++) {              \
			busy_ = 0;                                              \
			for_each_in(i, &left_) {                                \
				int given_ = (attempt);                         \
                                                                                \
				if (given_ == -EAGAIN && now() < deadline_) {   \
					busy_ = 1;                              \
					continue;                               \
				}                                               \
				check_result(HERE, #attempt, (result), given_); \
				left_.at[i] = NULL;                             \
			}                                                       \
			if (round_ > 1000)                                      \
				nap(50 * US);                                   \
		}                                                               \
	} while (0)

#define ALL_GIVE(result, call, crew) IN_TURN(crew, result, call((crew)->at[i], 0))

static inline void all_perform(const struct crew *crew, const struct recipe *recipe)
{
	struct task tasks[CREW];

	for_each_in(i, crew)
		tasks[i] = task_prepare(crew->at[i], recipe);
	IN_TURN(crew, 0, task_call(&tasks[i], 0));
	for_each_in(i, crew)
		task_finish(&tasks[i]);
}

/* What members that are elsewhere do meanwhile is perform(g, SAMPLE). */
#define SAMPLE RECIPE(ALLTOALLV, 100, .shape = STREWN, .seed = 7)

static inline void all_work(const struct crew *crew)
{
	all_perform(crew, SAMPLE);
}

static inline struct crew split_by(const struct crew *crew, const int *colors, const int *keys)
{
	struct crew teams = { 0 };

	IN_TURN(crew, 0, shmbell_split(crew->at[i], colors[i], keys[i], &teams.at[i], 0));
	for_each_in(i, crew)
		CHECK_EQ(!teams.at[i], colors[i] == NONE);
	return teams;
}

/* One team of all, in the same order or the opposite one. */
static inline struct crew duplicate(const struct crew *crew)
{
	return split_by(crew, INTS(0), INTS(0));
}

static inline struct crew reverse(const struct crew *crew)
{
	return split_by(crew, INTS(0), INTS(0, -1, -2, -3, -4));
}

/* The same for a rank that has a process to itself. */
static inline struct shmbell_group *split(struct shmbell_group *g, int color, int key)
{
	struct shmbell_group *team;

	OK(shmbell_split(g, color, key, &team, PATIENCE));
	return team;
}

/* In order, the members of @team are these ranks of @other. */
#define MEMBERS_ARE(team, other, ...)                        \
	members_are_at(HERE, team, other, INTS(__VA_ARGS__), \
		       sizeof((int[]){ __VA_ARGS__ }) / sizeof(int))
static inline void members_are_at(const char *where, struct shmbell_group *team,
				  struct shmbell_group *other, const int *ranks, int count)
{
	check_result(where, "the number of ranks", count, shmbell_ranks(team));
	for (int rank = 0; rank < count; rank++) {
		check_result(where, "translate", ranks[rank], shmbell_translate(team, rank, other));
		check_result(where, "translate", rank, shmbell_translate(other, ranks[rank], team));
	}
	check_result(where, "our rank", shmbell_rank(other), ranks[shmbell_rank(team)]);
}

#endif /* SELFTESTS_CREW_H */
