// SPDX-License-Identifier: MIT
/* Making teams, by splitting a group or shrinking it. */
#include <stdlib.h>

#include <shmbell/team.h>

#include "coll/shrink.h"
#include "group/check.h"

#define BY_MACHINE (SHMBELL_NO_TEAM - 1) /* a color that no caller can give */

/* What each rank brings to a split. */
struct entry {
	int32_t color, key;
	uint64_t machine; /* 0 unless the color is BY_MACHINE */
	struct team_address address;
};

/* A team that is being made. It outlasts a call that times out. */
struct forming {
	bool busy; /* a thread is in that call */
	struct team *team; /* reserved, until @made has it. NULL if there is no id */
	struct shmbell_group *made;
	bool offered; /* a shrink's agreement has the address of @team */
	bool gathered; /* a split's entries are */
	uint16_t *members; /* the team's ranks, in its order; has room for all of the group's */

	/* One of these is in @room, before the members. */
	struct agreement *agreement;
	struct entry *entries;
	uint64_t room[];
};

struct id_waiter {
	struct waiter waiter;
	struct team *team;
};

static int check_id(struct endpoint *ep, struct waiter *waiter)
{
	int ret = team_reserve(ep->msg, &container_of(waiter, struct id_waiter, waiter)->team);

	return ret == -EAGAIN ? -EINPROGRESS : ret;
}

/* The pass takes in who has confirmed our leaving other teams. */
static int reserve(struct endpoint *ep, const char *call, struct timeout *timeout,
		   struct team **team)
{
	struct id_waiter wait = { .waiter = { .check = check_id,
					      .subject.peer = SHMBELL_ANY_RANK } };
	int ret = endpoint_wait(ep, &wait.waiter, timeout_left(timeout, 0));

	if (wait.team && !coll_prepare_team(ep, (uint8_t)wait.team->address.id))
		team_close(ep->msg, wait.team);
	else
		*team = wait.team;
	if (wait_ended(ret))
		return endpoint_wait_failed(ep, call, ret, timeout->ns,
					    "the members of a team that this rank has left");
	if (ret == -ENOMEM)
		return fail(ENOMEM, "%s on %s: out of memory", call, ep->address);
	return ret == -ENOSPC ? 0 : ret;
}

static void give_up_team(struct endpoint *ep, struct forming *f)
{
	if (f->made)
		group_close(f->made);
	team_close(ep->msg, f->team);
	f->made = NULL;
	f->team = NULL;
	f->offered = false;
}

void forming_end(struct endpoint *ep, struct forming **place)
{
	struct forming *f = *place;

	if (!f || f->busy)
		return;
	give_up_team(ep, f);
	free(f);
	*place = NULL;
}

/* Take up the team that is being made at *@place. Gives 1 if it is new, with @room bytes. */
static int enter(struct shmbell_group *group, const char *call, struct forming **place, size_t room,
		 bool wants_id, struct timeout *timeout)
{
	struct forming *f = *place;
	int ret;

	if (f && f->busy)
		return fail(EINVAL, "%s on %s: another thread is in %s", call, group->ep->address,
			    call);
	if (f) {
		f->busy = true;
		return 0;
	}
	*place = f =
		calloc(1, sizeof(*f) + room + (size_t)group->context.ranks * sizeof(*f->members));
	if (!f)
		return fail(ENOMEM, "%s on %s: out of memory", call, group->ep->address);
	f->busy = true;
	f->members = (uint16_t *)((char *)f->room + room);
	ret = wants_id ? reserve(group->ep, call, timeout, &f->team) : 0;
	if (ret >= 0)
		return 1;
	f->busy = false;
	forming_end(group->ep, place);
	return ret;
}

/* Hand the team over, or give it up unless the call is to be repeated. */
static int finish(struct endpoint *ep, struct forming **place, int ret, bool repeatable,
		  struct shmbell_group **team)
{
	struct forming *f = *place;

	f->busy = false;
	if (!ret) {
		engine_of(ep)->users += !!f->made;
		*team = f->made;
		f->made = NULL;
	}
	if (!ret || !repeatable)
		forming_end(ep, place);
	return ret;
}

struct members_waiter {
	struct waiter waiter;
	const struct team *team;
	int rank; /* the members below this are known */
};

static int check_members(struct endpoint *ep, struct waiter *waiter)
{
	struct members_waiter *wait = container_of(waiter, struct members_waiter, waiter);

	for (int rank = wait->rank; (rank = rankset_next(&wait->team->members, rank)) >= 0;
	     rank++) {
		shmbell_peer member = peer_make(rank, wait->team->member[rank].generation);

		wait->rank = rank;
		waiter->subject.peer = rank;
		if (endpoint_resolve(ep, &member) == -EINVAL)
			return -EINPROGRESS;
	}
	return 0;
}

/* We may have heard of a member only through others, and know neither where it is nor that it is. */
static int await_members(struct endpoint *ep, const char *call, const struct team *team,
			 struct timeout *timeout)
{
	struct members_waiter wait = { .waiter.check = check_members, .team = team };
	int ret;

	endpoint_refresh(ep);
	if (!check_members(ep, &wait.waiter))
		return 0;
	ret = endpoint_wait(ep, &wait.waiter, timeout_left(timeout, 0));
	if (!wait_ended(ret))
		return ret;
	return endpoint_wait_failed(ep, call, ret, timeout->ns, endpoint_label(ep, wait.rank));
}

/* Make the group's @rank, with @generation, the next of the team's *@count members. */
static void add_member(struct shmbell_group *group, struct forming *f, int *count, int rank,
		       uint32_t generation, struct team_address address)
{
	uint16_t member = group->context.map[rank];

	team_add(group->ep->msg, f->team, peer_make(member, generation), address);
	f->members[(*count)++] = member;
}

static int make(struct shmbell_group *group, const char *call, struct forming *f, int count,
		bool machine, struct timeout *timeout)
{
	int ret = await_members(group->ep, call, f->team, timeout);

	if (ret)
		return ret;
	f->made = group_create(group->ep, f->team, f->members, count);
	if (!f->made)
		return fail(ENOMEM, "%s on %s: out of memory", call, group->ep->address);
	group_place(f->made, machine);
	f->team = NULL;
	return 0;
}

static int refuse_full(struct shmbell_group *group, const char *call, int rank)
{
	return fail(ENOSPC, "%s on %s: %s is in %d teams already, and can be in no more", call,
		    group->ep->address, endpoint_label(group->ep, group->context.map[rank]),
		    teams_limit(group->ep->ranks));
}

static bool is_teammate(const struct shmbell_group *group, const struct forming *f, int rank)
{
	const struct entry *mine = &f->entries[group->context.rank];

	return mine->color != SHMBELL_NO_TEAM && f->entries[rank].color == mine->color &&
	       f->entries[rank].machine == mine->machine;
}

/* The first rank of our color that has no id to spare, or -1. */
static int find_full(const struct shmbell_group *group, const struct forming *f)
{
	for (int rank = 0; rank < group->context.ranks; rank++)
		if (is_teammate(group, f, rank) &&
		    f->entries[rank].address.id - 1 >= (uint32_t)teams_limit(group->ep->ranks))
			return rank;
	return -1;
}

static int compare_keys(const void *first, const void *second, void *entries)
{
	const struct entry *a = (struct entry *)entries + *(const uint16_t *)first;
	const struct entry *b = (struct entry *)entries + *(const uint16_t *)second;

	if (a->key != b->key)
		return a->key < b->key ? -1 : 1;
	return (a > b) - (a < b);
}

static int make_color(struct shmbell_group *group, struct forming *f, int color,
		      struct timeout *timeout)
{
	int count = 0, added = 0;

	for (int rank = 0; rank < group->context.ranks; rank++)
		if (is_teammate(group, f, rank))
			f->members[count++] = (uint16_t)rank;
	qsort_r(f->members, (size_t)count, sizeof(*f->members), compare_keys, f->entries);
	while (added < count) {
		int rank = f->members[added];

		add_member(group, f, &added, rank, group->context.generation[rank],
			   f->entries[rank].address);
	}
	return make(group, "split", f, count, color == BY_MACHINE, timeout);
}

static int gather_entries(struct shmbell_group *group, struct forming *f, struct timeout *timeout)
{
	const struct entry mine = f->entries[group->context.rank];
	const struct collective call = {
		.algorithm = &split_algorithm,
		.giver = EVERYBODY,
		.taker = EVERYBODY,
		.bytes = sizeof(mine),
		.in = { .data = (char *)&mine, .bytes = sizeof(mine) },
		.out = { .data = (char *)f->entries,
			 .bytes = sizeof(mine),
			 .stride = sizeof(mine) },
	};
	int ret = f->gathered ? 0 : coll_run(group->coll, &call, timeout);

	/* Whatever a peer has written over ours. */
	f->entries[group->context.rank] = mine;
	f->gathered = !ret;
	return ret;
}

/* A rank without a region shares memory with nobody. */
static uint64_t machine_of(const struct endpoint *ep)
{
	return ep->shared ? ep->peers[ep->rank].machine : (uint64_t)ep->rank;
}

/* The second step lets no rank use the team before all have made it. */
static int split(struct shmbell_group *group, int color, int key, struct shmbell_group **team,
		 struct timeout *timeout)
{
	static const struct collective made = { &split_algorithm, .giver = EVERYBODY,
						.taker = EVERYBODY };
	size_t room = (size_t)group->context.ranks * sizeof(struct entry);
	int ret = enter(group, "split", &group->split, room, color != SHMBELL_NO_TEAM, timeout);
	struct forming *f = group->split;
	struct entry *mine;
	int full = -1;

	if (ret < 0)
		return ret;
	f->entries = (struct entry *)f->room;
	mine = &f->entries[group->context.rank];
	if (ret)
		*mine = (struct entry){ color, key, color == BY_MACHINE ? machine_of(group->ep) : 0,
					f->team ? f->team->address : mine->address };
	if (mine->color != color || mine->key != key)
		return finish(
			group->ep, &group->split,
			refuse(group, "split",
			       "an earlier split is unfinished; repeat it unchanged, or regroup"),
			true, team);
	ret = gather_entries(group, f, timeout);
	if (!ret)
		full = find_full(group, f);
	if (!ret && full < 0 && f->team) {
		ret = make_color(group, f, color, timeout);
		if (ret)
			return finish(group->ep, &group->split, ret, true, team);
	}
	ret = ret ?: coll_run(group->coll, &made, timeout);
	if (!ret && full >= 0)
		ret = refuse_full(group, "split", full);
	return finish(group->ep, &group->split, ret, coll_entered(group->coll, &split_algorithm),
		      team);
}

static int check_forming(const struct shmbell_group *group, const char *call,
			 struct shmbell_group **team, int64_t timeout_ns)
{
	int ret = check_call(group, call, SHMBELL_FEATURE_TEAMS, timeout_ns);

	if (team)
		*team = NULL;
	return ret || team ? ret : refuse(group, call, "the place for the team is NULL");
}

int shmbell_split(struct shmbell_group *group, int color, int key, struct shmbell_group **team,
		  int64_t timeout_ns)
{
	int ret = check_forming(group, "split", team, timeout_ns);
	struct timeout timeout = { .ns = timeout_ns };

	if (!ret && color < SHMBELL_NO_TEAM)
		ret = refuse(group, "split", "the color is negative, and not SHMBELL_NO_TEAM");
	return ret ?: locked(group, split(group, color, key, team, &timeout));
}

int shmbell_split_machine(struct shmbell_group *group, struct shmbell_group **team,
			  int64_t timeout_ns)
{
	int ret = check_forming(group, "split", team, timeout_ns);
	struct timeout timeout = { .ns = timeout_ns };

	return ret ?: locked(group, split(group, BY_MACHINE, 0, team, &timeout));
}

/* The first survivor that has no id to spare, or -1. */
static int find_full_survivor(const struct agreement *a)
{
	for (int rank = 0; rank < a->context->ranks; rank++)
		if (a->proposal[rank].survives && !a->proposal[rank].id)
			return rank;
	return -1;
}

/* It replaces the team of an earlier proposal, which nobody can have used. */
static int make_survivors(struct shmbell_group *group, struct forming *f, struct timeout *timeout)
{
	const struct agreement *a = f->agreement;
	int count = 0;

	if (f->made)
		f->team = f->made->context.team;
	group_destroy(f->made);
	f->made = NULL;
	if (f->team)
		team_empty(f->team);
	if (!f->team || find_full_survivor(a) >= 0)
		return 0;
	for (int rank = 0; rank < group->context.ranks; rank++) {
		const struct survivor *survivor = &a->proposal[rank];

		if (survivor->survives)
			add_member(group, f, &count, rank, agreement_generation(a, rank),
				   (struct team_address){ survivor->serial, survivor->id });
	}
	return make(group, "shrink", f, count, false, timeout);
}

static int offer(struct endpoint *ep, struct forming *f, struct timeout *timeout)
{
	int ret = f->offered ? 0 : reserve(ep, "shrink", timeout, &f->team);

	if (!ret && !f->offered)
		f->agreement->address = f->team ? f->team->address : (struct team_address){ 0 };
	f->offered = !ret;
	return ret;
}

static int agree(struct shmbell_group *group, struct forming *f, struct timeout *timeout)
{
	for (;;) {
		int ret = offer(group->ep, f, timeout) ?: agreement_run(f->agreement, timeout);

		if (ret == AGREEMENT_PROPOSED) {
			ret = make_survivors(group, f, timeout);
			if (ret)
				return ret;
			f->agreement->unmade = false;
		} else if (ret == AGREEMENT_VOID) {
			give_up_team(group->ep, f);
		} else {
			return ret;
		}
	}
}

static int shrink(struct shmbell_group *group, struct shmbell_group **survivors,
		  struct timeout *timeout)
{
	struct endpoint *ep = group->ep;
	struct agreement *a;
	struct forming *f;
	int ret;

	if (group->context.generation[group->context.rank] !=
	    word_generation(endpoint_holder(ep, ep->rank)))
		return refuse(group, "shrink", "this rank is a successor, and has not regrouped");
	if (group->shrink &&
	    epoch_after(&group->context.epoch, &group->shrink->agreement->term.epoch))
		forming_end(ep, &group->shrink);
	ret = enter(group, "shrink", &group->shrink, agreement_bytes(group->context.ranks), false,
		    timeout);
	if (ret < 0)
		return ret;
	f = group->shrink;
	a = f->agreement = (struct agreement *)f->room;
	if (ret)
		agreement_begin(a, &group->context);
	ret = agree(group, f, timeout);
	if (!ret && !f->made)
		return finish(ep, &group->shrink,
			      refuse_full(group, "shrink", find_full_survivor(a)), false,
			      survivors);
	if (!ret)
		for_each_rank(rank, &a->gone)
			team_mark_left(ep->msg, f->made->context.team, group->context.map[rank]);
	return finish(ep, &group->shrink, ret, true, survivors);
}

int shmbell_shrink(struct shmbell_group *group, struct shmbell_group **survivors,
		   int64_t timeout_ns)
{
	int ret = check_forming(group, "shrink", survivors, timeout_ns);
	struct timeout timeout = { .ns = timeout_ns };

	return ret ?: locked(group, shrink(group, survivors, &timeout));
}

/* The group that joined has every rank, whoever holds it by now. */
static int translate(const struct context *from, int rank, const struct context *to)
{
	int found = context_rank(to, from->map[rank]);

	if (found >= 0 && (!to->team || to->generation[found] == from->generation[rank]))
		return found;
	return fail(ENOENT, "translate on %s: the other group does not have rank %d",
		    from->ep->address, rank);
}

int shmbell_translate(const struct shmbell_group *group, int rank,
		      const struct shmbell_group *other)
{
	int ret = check_call(group, "translate", 0, 0) ?: check_call(other, "translate", 0, 0);

	ret = ret ?: check_peer(group, "translate", rank, 0);
	if (ret)
		return ret;
	if (group->ep != other->ep)
		return refuse(group, "translate", "the two groups come from different joins");
	return locked(group, translate(&group->context, rank, &other->context));
}
