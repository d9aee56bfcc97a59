// SPDX-License-Identifier: MIT
/*
 * What ranks tell each other by way of rank 0, since most pairs have no connection.
 *
 * A roll call follows the records that were sent before it, so a member that answers has read them.
 * That lets a join wait until all members know of it, and rank 0's leave until they can do without it.
 */
#include "transport/ucx/ucx.h"

#define LINGER_NS (4 * MILLISECOND) /* for each rank */
#define LINGER_MOST_NS (3 * SECOND)
#define LINGER_FROM 16 /* fewer ranks connect to each other in less time */

enum notice_kind {
	NOTICE_ROLL, /* from rank 0; the value is its number */
	NOTICE_LAST_ROLL, /* the same, and rank 0 is about to close */
	NOTICE_PRESENT, /* the answer to either */
	NOTICE_KNOWN, /* to a joiner */
	NOTICE_LEFT, /* to a rank that gets no bye from rank 0 */
	NOTICE_UNREACHED, /* to rank 0: the rank that we cannot connect to. From it: who that was */
	NOTICE_RING_LATER, /* to rank 0: a rank that was never held, as far as the sender knows */
};

struct notice {
	uint32_t kind, value;
	uint32_t detail; /* of the last two kinds: the dials, or the bells */
};

static int tell(struct ucx *ucx, int rank, enum notice_kind kind, uint32_t value)
{
	return roster_send(&ucx->roster, rank, &(struct notice){ kind, value, 0 },
			   sizeof(struct notice));
}

static bool is_member(const struct ucx *ucx, int rank)
{
	return ucx->roster.records[rank] && word_held(ucx->roster.records[rank]->holder.word);
}

static void call_roll(struct ucx *ucx, enum notice_kind kind)
{
	struct roll *roll = &ucx->roll;

	roll->number++;
	rankset_merge(&roll->waiting, &roll->joined);
	roll->joined = roll->absent = (struct rankset){ 0 };
	for (int rank = 1; rank < ucx->ep->ranks; rank++)
		if (is_member(ucx, rank) && !tell(ucx, rank, kind, roll->number))
			rankset_add(&roll->absent, rank);
}

void roll_advance(struct ucx *ucx)
{
	struct roll *roll = &ucx->roll;

	if (!rankset_empty(&roll->absent))
		return;
	while (!rankset_empty(&roll->waiting))
		tell(ucx, rankset_pop_from(&roll->waiting, 0), NOTICE_KNOWN, 0);
	if (!rankset_empty(&roll->joined) && !ucx->leaving)
		call_roll(ucx, NOTICE_ROLL);
}

void roll_changed(struct ucx *ucx, const struct record *record)
{
	struct roll *roll = &ucx->roll;
	int rank = (int)record->rank;

	if (ucx->ep->rank)
		return;
	rankset_remove(&roll->absent, rank);
	rankset_remove(&roll->waiting, rank);
	rankset_assign(&roll->joined, rank, word_held(record->holder.word));
	if (ucx->greeting)
		endpoint_event(ucx->ep);
}

void roll_tell_unreached(struct ucx *ucx, int from, int to, uint32_t dials)
{
	const struct notice notice = { NOTICE_UNREACHED, (uint32_t)(ucx->ep->rank ? to : from),
				       dials };

	if (ucx->ep->rank || to)
		roster_send(&ucx->roster, ucx->ep->rank ? 0 : to, &notice, sizeof(notice));
	else
		connect_prompted(ucx, &ucx->links[from], dials);
}

void roll_ring_later(struct ucx *ucx, int rank, uint32_t bells)
{
	const struct notice notice = { NOTICE_RING_LATER, (uint32_t)rank, bells };

	roster_send(&ucx->roster, 0, &notice, sizeof(notice));
}

static bool take_from_member(struct ucx *ucx, int sender, const struct notice *notice)
{
	switch (notice->kind) {
	case NOTICE_PRESENT:
		if (notice->value == ucx->roll.number)
			rankset_remove(&ucx->roll.absent, sender);
		return true;
	case NOTICE_UNREACHED:
		roll_tell_unreached(ucx, sender, (int)notice->value, notice->detail);
		return true;
	case NOTICE_RING_LATER:
		bells_ring(ucx, peer_make((int)notice->value, 1), notice->detail);
		return true;
	default:
		return false;
	}
}

static bool take_from_leader(struct ucx *ucx, const struct notice *notice)
{
	switch (notice->kind) {
	case NOTICE_LAST_ROLL:
		connect_all(ucx, 0);
		/* Our bye may reach nobody any more, so rank 0 has to stay and see us close. */
		if (ucx->leaving)
			return true;
		__attribute__((fallthrough));
	case NOTICE_ROLL:
		tell(ucx, 0, NOTICE_PRESENT, notice->value);
		return true;
	case NOTICE_KNOWN:
		ucx->roll.known = true;
		return true;
	case NOTICE_LEFT:
		link_doom(ucx, &ucx->links[0], SHMBELL_HOLDER_LEFT);
		return true;
	case NOTICE_UNREACHED:
		connect_prompted(ucx, &ucx->links[notice->value], notice->detail);
		return true;
	default:
		return false;
	}
}

bool roll_take(struct roster *roster, int sender, const void *data, size_t bytes)
{
	struct ucx *ucx = container_of(roster, struct ucx, roster);
	const struct notice *notice = data;

	if (bytes != sizeof(*notice) ||
	    (notice->kind >= NOTICE_UNREACHED && notice->value >= roster->sizes.ranks))
		return false;
	if (ucx->greeting)
		endpoint_event(ucx->ep);
	return sender ? take_from_member(ucx, sender, notice) : take_from_leader(ucx, notice);
}

static bool members_remain(const struct ucx *ucx)
{
	for (int rank = 1; rank < ucx->ep->ranks; rank++)
		if (is_member(ucx, rank))
			return true;
	return false;
}

static bool answers_due(const struct ucx *ucx)
{
	return !rankset_empty(&ucx->roll.absent);
}

/*
 * Without rank 0, only a connection tells of an end, so those who stay must connect to each other.
 * Mostly they are about to leave as well, and a short wait saves a large job all that.
 */
void roll_hand_over(struct ucx *ucx, int64_t deadline)
{
	int64_t linger_ns = (int64_t)min_u64(ucx->ep->ranks * LINGER_NS, LINGER_MOST_NS);
	bool spread = false;

	for (int rank = 1; rank < ucx->ep->ranks; rank++) {
		const struct session *session = &ucx->links[rank].session;

		spread |= session->peer != 0;
		if (session->peer && !session->said_bye)
			tell(ucx, rank, NOTICE_LEFT, 0);
	}
	if (!spread)
		return;
	if (ucx->ep->ranks > LINGER_FROM && !ucx_await(ucx, members_remain, linger_ns))
		deadline += linger_ns;
	call_roll(ucx, NOTICE_LAST_ROLL);
	if (deadline > clock_now())
		ucx_await(ucx, answers_due, deadline - clock_now());
}
