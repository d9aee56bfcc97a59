// SPDX-License-Identifier: MIT
/*
 * Connecting a link. The rank that first needs it connects and says hello. The other then connects
 * too, which over TCP reuses the socket, and answers. UCX closes its listener for good when an accept
 * fails, so a rank that cannot connect asks the other to try.
 *
 * The first packet that is not inline makes UCX 1.13 send a request of its own, and it aborts if the
 * peer ends while its reply to one waits for a connection. So that packet is the answer to a hello,
 * which finds the other endpoint connected and idle. UCX pairs the two ranks' endpoints in the order
 * of their making, and would connect anew for one that has no partner. So a hello counts the
 * endpoints that its sender has made, and its receiver makes as many.
 */
#include "transport/ucx/ucx.h"

#include "base/log.h"
#include "base/stdfd.h"
#include "bootstrap/descriptors.h"

#define RETRY_NS (100 * MILLISECOND)
#define RETRY_DOUBLINGS 6
#define DIALS_AT_ONCE 16

static void retry_later(struct ucx *ucx, struct link *link)
{
	link_set_alarm(ucx, link, RETRY_NS << min_u64(link->session.retries++, RETRY_DOUBLINGS));
}

void connect_dial(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;

	channel_disconnect(&link->channel);
	if (!descriptors_free(DESCRIPTORS_SPARE)) {
		log_at(session->retries ? SHMBELL_LOG_DEBUG : SHMBELL_LOG_ERROR,
		       "%s: cannot connect to %s for now: " DESCRIPTORS_LIMIT " is reached",
		       ucx->ep->address, endpoint_label(ucx->ep, link->rank), descriptors_limit());
		retry_later(ucx, link);
		return;
	}
	/* The program may have closed a standard descriptor since the join. */
	stdfd_reserve();
	stdfd_release();
	for (;;) {
		channel_connect(&link->channel, session->address);
		if (++session->dials >= session->dials_due)
			break;
		channel_disconnect(&link->channel);
	}
	session->owe_hello = true;
	rankset_add(&ucx->untended, link->rank);
	endpoint_nudge(ucx->ep, true);
}

/* Connect, unless that has begun. */
void connect_unprompted(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;

	if (session->peer && !session->heard && !session->dials && !session->retries &&
	    !session->fate) {
		session->alarm = 0;
		connect_dial(ucx, link);
	}
}

/* Its rank has made @dials endpoints in vain. Its next can use the connection of our next. */
void connect_prompted(struct ucx *ucx, struct link *link, uint32_t dials)
{
	struct session *session = &link->session;

	if (!session->peer || session->heard || session->fate || dials < session->dials)
		return;
	session->dials_due = (unsigned int)min_u64(dials, session->dials + DIALS_AT_ONCE) + 1;
	rankset_add(&ucx->untended, link->rank);
}

/* Without rank 0, only a connection can show that a rank has ended. */
void connect_all(struct ucx *ucx, int64_t delay_ns)
{
	for (int rank = 1; rank < ucx->ep->ranks; rank++) {
		struct link *link = &ucx->links[rank];

		if (!delay_ns)
			connect_unprompted(ucx, link);
		else if (link->session.peer && !link_used(link) && !link->session.alarm)
			link_set_alarm(ucx, link, delay_ns);
	}
}

/* UCX is calling, so the answer waits for connect_advance(). */
void connect_greeted(struct ucx *ucx, struct link *link, const struct wire *hello)
{
	struct session *session = &link->session;
	bool known = hello->value;

	if (!session->heard && (hello->number > session->dials || !session->dials)) {
		session->dials_due = session->dials + 1;
		if (hello->number - session->dials - 1 < DIALS_AT_ONCE)
			session->dials_due = hello->number;
		if (!session->fate)
			session->alarm = 0;
	} else if (!session->heard && !known &&
		   (hello->number < session->dials || !link->channel.ep || link->channel.failure)) {
		/* It will catch up when it hears our hello. */
		return;
	}
	session->owe_hello |= !session->heard || !known;
	session->heard = true;
	session->known |= known;
	rankset_add(&ucx->untended, link->rank);
}

static void say_hello(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;
	const struct wire hello = {
		.kind = WIRE_HELLO,
		.from = (uint8_t)ucx->ep->rank,
		.number = (uint16_t)session->dials,
		.stamp = session->stamp,
		.value = session->heard,
	};

	session->answered = session->heard;
	if (session->heard)
		session->owe_hello =
			channel_emit_parcel(&link->channel, &hello, sizeof(hello), "", 1);
	else
		session->owe_hello = channel_emit(&link->channel, &hello, sizeof(hello), NULL, 0);
}

/* Also notices that UCX is done with the channel's parcel. */
void connect_advance(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;

	if (unlikely(session->dials < session->dials_due) && !session->alarm)
		connect_dial(ucx, link);
	channel_advance(&link->channel, false);
	if (unlikely(session->owe_hello) && channel_free(&link->channel))
		say_hello(ucx, link);
}

void connect_failed(struct ucx *ucx, struct link *link)
{
	struct session *session = &link->session;

	if (session->alarm || (session->answered && !link->channel.ep))
		return;
	log_at(link->channel.failure == UCX_UNREACHABLE && !session->retries ? SHMBELL_LOG_ERROR :
									       SHMBELL_LOG_DEBUG,
	       "%s: the connection to %s failed: %s", ucx->ep->address,
	       endpoint_label(ucx->ep, link->rank),
	       ucx->worker.ucp->ucs_status_string(link->channel.failure));
	channel_disconnect(&link->channel);
	/* Until then only hellos have gone out, so nothing is lost. */
	if (session->answered)
		return;
	roll_tell_unreached(ucx, ucx->ep->rank, link->rank, session->dials);
	retry_later(ucx, link);
}

struct settler {
	struct waiter waiter;
	struct ucx *ucx;
	const struct link *link;
};

static int check_settled(struct endpoint *ep UNUSED, struct waiter *waiter)
{
	const struct settler *settler = container_of(waiter, struct settler, waiter);
	const struct link *link = settler->link;

	if (!link->session.settling || link->session.retries || link_clear(settler->ucx, link))
		return 0;
	return -EINPROGRESS;
}

void ucx_settle(struct transport *t, int rank, int64_t timeout_ns)
{
	struct link *link = &to_ucx(t)->links[rank];
	struct settler settler = { { .check = check_settled, .uninterruptible = true },
				   to_ucx(t),
				   link };

	if (likely(link->session.known) || link->session.settled || !link->session.peer)
		return;
	link->session.settled = link->session.settling = true;
	activity_about(&settler.waiter.subject, ACTIVITY_SEND, rank, 0);
	endpoint_wait(t->ep, &settler.waiter, (int64_t)min_u64(timeout_ns, COURTESY_NS));
	link->session.settling = false;
}
