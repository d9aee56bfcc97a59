// SPDX-License-Identifier: MIT
/* Waiting for a word of the caller's own memory. */
#include <inttypes.h>
#include <stdio.h>

#include <shmbell/atomic.h>

#include "group/access.h"

#define CALL "wait_until"

struct until {
	struct waiter waiter;
	struct shmbell_group *group;
	shmbell_peer from; /* one generation from the first check on, unless it is any rank */
	bool begun;
	int comparison;
	uint64_t offset, value, seen;
	const uint64_t *word;
};

static bool satisfied(const struct until *until)
{
	switch (until->comparison) {
	case SHMBELL_CMP_EQ:
		return until->seen == until->value;
	case SHMBELL_CMP_NE:
		return until->seen != until->value;
	case SHMBELL_CMP_GT:
		return until->seen > until->value;
	case SHMBELL_CMP_GE:
		return until->seen >= until->value;
	case SHMBELL_CMP_LT:
		return until->seen < until->value;
	default:
		return until->seen <= until->value;
	}
}

/* 0, an end, or -EINVAL for a generation that has not begun. */
static int writer_state(const struct endpoint *ep, struct until *until)
{
	if (until->from == SHMBELL_ANY_RANK)
		return group_has_death(until->group, REPORT_WAIT_UNTIL) ? -ECONNRESET : 0;
	/* A plain rank that was never held has become its first generation, which is yet to come. */
	if (until->begun && !endpoint_holder(ep, peer_rank(until->from)))
		return 0;
	until->begun = true;
	return group_resolve(until->group, &until->from);
}

/* Ends are learnt in the pass before this, so the word is read after all that an ended rank wrote. */
static int check_until(struct endpoint *ep, struct waiter *waiter)
{
	struct until *until = container_of(waiter, struct until, waiter);
	int ret = writer_state(ep, until);

	/* Pairs with the releases in atomic_apply() and put_apply(). */
	until->seen = load_acquire(until->word);
	if (ret != -EINVAL && satisfied(until))
		return 0;
	return ret ?: -EINPROGRESS;
}

static void watch_until(struct endpoint *ep UNUSED, struct waiter *waiter, struct watch *watch)
{
	const struct until *until = container_of(waiter, struct until, waiter);
	const uint32_t *halves = (const void *)until->word;
	uint32_t seen[2];

	memcpy(seen, &until->seen, sizeof(seen));
	watch_word(watch, &halves[0], seen[0]);
	watch_word(watch, &halves[1], seen[1]);
}

static int gave_up(struct endpoint *ep, const struct until *until, int error, int64_t timeout_ns)
{
	char whom[sizeof(struct text) + 96];

	snprintf(whom, sizeof(whom),
		 "%s to write the word at offset %" PRIu64 ", which is %" PRIu64,
		 until->from == SHMBELL_ANY_RANK ? "any rank" :
						   endpoint_label(ep, peer_rank(until->from)),
		 until->offset, until->seen);
	return endpoint_wait_failed(ep, CALL, error, timeout_ns, whom);
}

static int await_word(struct endpoint *ep, struct until *until, int64_t timeout_ns)
{
	struct transport *t = ep->shared;
	size_t size;
	int ret;

	until->word = word_at(t->ops->memory(t, ep->rank, &size), until->offset);
	awaited_add(t->ops->awaited(t, ep->rank), until->offset);
	activity_about(&until->waiter.subject, ACTIVITY_WAIT_UNTIL, peer_rank(until->from),
		       until->offset);
	ret = endpoint_wait(ep, &until->waiter, timeout_ns);
	if (wait_ended(ret))
		return gave_up(ep, until, ret, timeout_ns);
	if (!is_end(ret) && ret != -EINVAL)
		return ret;
	return msg_peer_failed(ep, CALL, ret,
			       until->from == SHMBELL_ANY_RANK ?
				       group_take_death(until->group, REPORT_WAIT_UNTIL) :
				       until->from);
}

int shmbell_wait_until(struct shmbell_group *group, shmbell_peer from, uint64_t offset,
		       int comparison, uint64_t value, uint64_t *seen, int64_t timeout_ns)
{
	int ret = check_call(group, CALL, SHMBELL_FEATURE_PUT_GET, timeout_ns);
	struct until until = {
		.waiter = { .check = check_until, .watch = watch_until },
		.group = group,
		.comparison = comparison,
		.offset = offset,
		.value = value,
	};

	ret = ret ?: check_peer(group, CALL, from, SHMBELL_ANY_RANK);
	ret = ret ?: check_word(group, CALL, offset);
	if (ret)
		return ret;
	if (comparison < SHMBELL_CMP_EQ || comparison > SHMBELL_CMP_LE)
		return fail(EINVAL, CALL " on %s: the comparison %d is unknown", group->ep->address,
			    comparison);
	until.from = group_to_endpoint(group, from);
	ret = locked(group, await_word(group->ep, &until, timeout_ns));
	if (seen)
		*seen = until.seen;
	return ret;
}
