/* SPDX-License-Identifier: MIT */
/*
 * The transport for groups that span machines. It reaches the ranks of other machines through UCX,
 * and connects to each when it is first needed. The roster says who holds each rank, except that those
 * of this machine are ep->shared's.
 *
 * UCX moves only while somebody polls it, so the background thread does that while the callers are
 * away. Messages then wait in the links' inboxes. The endpoint's lock guards everything, UCX's worker
 * included, and is used even with SHMBELL_ONE_THREAD.
 */
#ifndef TRANSPORT_UCX_UCX_H
#define TRANSPORT_UCX_UCX_H

#include "base/clock.h"
#include "base/eventfd.h"
#include "base/keyed.h"
#include "bootstrap/roster.h"
#include "loop/service.h"
#include "transport/transport.h"
#include "transport/ucx/bulk.h"
#include "transport/ucx/channel.h"
#include "transport/ucx/wire.h"

#define COURTESY_NS (500 * MILLISECOND) /* for members to answer a hello or a bye */
#define DESCRIPTORS_SPARE 4 /* for one connection, and the files that UCX reads to make it */
#define KNOWN_PIDS 8

/* A packet that was put aside. */
struct held_packet {
	struct list node; /* first, for list_free() */
	struct keyed_node rts; /* of an RTS in an inbox, under its sender and id */
	shmbell_peer sender;
	uint32_t died; /* holder word of the rank's latest death before it came */
	size_t bytes;
	union {
		struct wire_envelope envelope;
		char header[HEADER_MAX];
	};
	char data[];
};

/* Our stream to a generation. */
struct outbound {
	uint32_t spent, credited; /* the cost of what we have sent, and of what was consumed */
	uint32_t eager;
	uint32_t burst; /* if the latest first fragment had credit for all others, their length */
	bool overtaken; /* data of a put or get has gone out since our latest fragment */
};

/* A rank's stream to us. The inbox outlasts a generation, unlike the counts. */
struct inbound {
	struct list inbox;
	shmbell_peer sender; /* the latest generation that the core had a hello for */
	uint32_t arrived, consumed, credited;
	uint32_t eager; /* what the sender was last told */
};

/* What is left of a range of memory that one side has asked for. Empty for a put's answer. */
struct piece {
	struct accessor *accessor; /* the call that waits for it; NULL once that has given up */
	uint64_t offset, bytes;
	bool atomic; /* the range is then of the word as it was, which the owner keeps in @old */
	uint64_t old;
};

struct pieces {
	struct piece at[PIECES];
	unsigned int first, count;
};

/* What a link knows of the generation that holds its rank. All zero while there is none. */
struct session {
	void *address; /* of its worker */
	shmbell_peer peer;
	uint32_t stamp, its_stamp; /* of our packets, and of its own */
	uint16_t next_out, next_in;
	bool heard; /* it knows of us, so it will take packets */
	bool answered; /* we have told it so, and may have sent more than hellos */
	bool known; /* it has heard us too */
	bool owe_hello, owe_credit, owe_confirm;
	bool said_bye;
	bool settled, settling; /* a send has waited for the connection; and still does */
	uint32_t kinds_sent; /* a bit for each kind of packet */
	uint32_t unconfirmed; /* WIRE_FLUSH or WIRE_BYE, if we wait for that; or 0 */
	uint32_t bye; /* how its bye says that it has ended, or 0 */
	uint32_t fate; /* how rank 0 says that it has ended, or 0 */
	struct pieces awaited, owed; /* its answers, and ours */
	unsigned int dials, dials_due; /* endpoints that we have made for it, and are to have */
	unsigned int retries;
	int64_t alarm; /* when to close it for that, or else to connect again; or 0 */
};

struct link {
	int rank;
	uint32_t bells; /* rung, and not yet sent */
	uint64_t stranger; /* 1 << 32 | the stamp of a hello that no session was for; or 0 */
	struct session session;
	struct channel channel;
	struct outbound out;
	struct inbound in;
	struct feed *feed; /* to its sink, or NULL */
	struct guest *guest; /* of ours, or NULL */
	struct list early; /* packets that came before their turn */
	struct {
		uint32_t generation;
		int pid;
	} pids[KNOWN_PIDS];
};

/* A short receive that polls without being posted, because nothing can come before it. */
struct catcher {
	struct short_recv *recv; /* NULL once it has its message */
	int rank;
};

/* What a trigger rings. */
struct target {
	shmbell_peer to;
	uint32_t bells;
};

/* See roll.c. The sets are rank 0's. */
struct roll {
	uint32_t number;
	struct rankset absent; /* members that have yet to answer it */
	struct rankset waiting, joined; /* joiners from before it, and since */
	bool known; /* all members know of us */
};

struct ucx {
	struct transport transport;
	struct endpoint *ep;
	struct worker worker;
	struct bulk bulk;
	struct link *links;
	uint32_t nonce, window;
	void *memory; /* our own, in the region */
	struct awaited *awaited;
	char *scratch; /* room for one packet's data */

	struct rankset untended; /* links with something to send, or to decide */
	struct catcher catcher;
	bool in_pass; /* the core polls, so a message may skip the inbox */
	bool greeting; /* a join or a leave waits for answers, so a link's every step is an event */
	bool leaving, leaderless;
	bool started;
	bool in_roster; /* it is being served */
	struct link *trial; /* see begin_trial(); or NULL */
	bool exiting; /* an exit has asked the service to hand over what was sent */
	bool flushed; /* it has */
	unsigned int accessors; /* threads in a put, get or atomic */

	bool caller_watches; /* a caller sleeps on the worker and on @wake_fd */
	uint32_t wakes; /* the futex of the other callers that sleep; changed without the lock */
	int wake_fd, poll_fd;
	unsigned int near_polls;
	unsigned int busy_arms; /* of the worker, in a row */

	struct service service;
	int epoll; /* the service's sources */
	int64_t alarm;

	struct bindings bindings;
	struct target targets[TRIGGERS];

	struct keyed waiting_rts;
	struct list node; /* among the groups that an exit flushes; leave.c has the lock */
	struct roll roll;
	struct roster roster;
};

static inline struct ucx *to_ucx(struct transport *t)
{
	return container_of(t, struct ucx, transport);
}

/* Whether a packet would go out at once. */
static inline bool link_clear(const struct ucx *ucx UNUSED, const struct link *link)
{
	return link->session.heard && channel_free(&link->channel) &&
	       list_empty(&link->channel.queue);
}

/* 0 for a holder that has ended. */
static inline uint64_t record_machine(const struct record *record)
{
	uint64_t machine = 0;

	if (word_held(record->holder.word))
		memcpy(&machine, record->data + offsetof(struct contact, machine), sizeof(machine));
	return machine;
}

/* Whether either side has needed it. */
static inline bool link_used(const struct link *link)
{
	return link->session.dials || link->session.heard || link->session.retries;
}

/* A rank that was never held has not ended, though its first generation has not begun. */
static inline int peer_ended(const struct ucx *ucx, shmbell_peer peer)
{
	return endpoint_holder(ucx->ep, peer_rank(peer)) ? endpoint_resolve(ucx->ep, &peer) : 0;
}

/* link.c */
void link_init(struct ucx *ucx, int rank);
void link_begin(struct ucx *ucx, const struct record *record);
void link_notice(struct roster *roster, const struct record *record);
void link_doom(struct ucx *ucx, struct link *link, uint32_t state);
void link_lose_leader(struct roster *roster, uint32_t state, int error);
void link_set_alarm(struct ucx *ucx, struct link *link, int64_t delay_ns);
void link_destroy(struct ucx *ucx, struct link *link);
void links_tend(struct ucx *ucx);
void links_ring_alarms(struct ucx *ucx);
uint32_t ucx_retire(struct transport *t, int rank, const struct holder *next);
int ucx_pid(struct transport *t, shmbell_peer peer);

/* connect.c */
void connect_dial(struct ucx *ucx, struct link *link);
void connect_unprompted(struct ucx *ucx, struct link *link);
void connect_greeted(struct ucx *ucx, struct link *link, const struct wire *hello);
void connect_advance(struct ucx *ucx, struct link *link);
void connect_prompted(struct ucx *ucx, struct link *link, uint32_t dials);
void ucx_settle(struct transport *t, int rank, int64_t timeout_ns);
void connect_all(struct ucx *ucx, int64_t delay_ns);
void connect_failed(struct ucx *ucx, struct link *link);

/* roll.c */
bool roll_take(struct roster *roster, int sender, const void *data, size_t bytes);
void roll_changed(struct ucx *ucx, const struct record *record);
void roll_advance(struct ucx *ucx);
/* Have @to try for itself to connect to @from, which has made @dials endpoints in vain. */
void roll_tell_unreached(struct ucx *ucx, int from, int to, uint32_t dials);
/* Have rank 0 keep @bells for the first holder of @rank. */
void roll_ring_later(struct ucx *ucx, int rank, uint32_t bells);
/* Part of rank 0's leave. Waits for members that do not answer until about @deadline. */
void roll_hand_over(struct ucx *ucx, int64_t deadline);

/* leave.c */
void ucx_leave(struct transport *t);
void leave_send_last(struct ucx *ucx, struct link *link, enum wire_kind kind);
void leave_begin_flush(struct ucx *ucx);
void leave_check_flush(struct ucx *ucx);
void leave_enlist(struct ucx *ucx);
void leave_delist(struct ucx *ucx);

/* wire.c. Sending needs a session, never waits, and gives 0 or -ENOMEM. */
ucx_handler_fn wire_arrive;
int link_send(struct ucx *ucx, struct link *link, struct wire *header, const void *data,
	      size_t bytes);
void wire_tell(struct ucx *ucx, struct link *link, enum wire_kind kind, uint64_t value);
struct held_packet *wire_hold(struct ucx *ucx, struct link *link, const void *header,
			      const void *data, size_t bytes);

/* send.c */
struct limits ucx_limits(struct transport *t, int rank);
int ucx_emit(struct transport *t, struct packet *packet, struct payload *payload);
bool ucx_send_now(struct transport *t, int rank, uint64_t tag, const void *data, size_t bytes);

/* inbox.c */
uint32_t inbox_eager_bytes(const struct ucx *ucx);
void inbox_arrive(struct ucx *ucx, struct link *link, const void *header, const void *data,
		  size_t bytes);
void inbox_arrive_unordered(struct ucx *ucx, struct link *link, const void *header,
			    const void *data, size_t bytes);
void inbox_send_credit(struct ucx *ucx, struct link *link);
void inbox_drop(struct ucx *ucx, struct link *link);
uint32_t ucx_next_sender(struct transport *t, int rank);
int ucx_read(struct transport *t, int rank);
int ucx_recv_now(struct transport *t, struct short_recv *recv);

/* bell.c */
void bells_arrived(struct ucx *ucx, uint32_t bells);
void bells_ring(struct ucx *ucx, shmbell_peer to, uint32_t bells);
void bells_fire(struct ucx *ucx, int trigger);
void ucx_ring(struct transport *t, shmbell_peer to, uint32_t bells);
int ucx_eventfd_out(struct transport *t, int fd, uint32_t bells);
int ucx_eventfd_in(struct transport *t, int fd, shmbell_peer to, uint32_t bells);

/* access.c */
int ucx_access(struct transport *t, shmbell_peer peer, struct access *access, int64_t timeout_ns);
void access_arrive(struct ucx *ucx, struct link *link, const struct wire_envelope *envelope,
		   const void *data, size_t bytes);
void access_answer(struct ucx *ucx, struct link *link);

/* wait.c */
bool ucx_progress(struct ucx *ucx, unsigned int tries);
void ucx_poll(struct transport *t, enum poll_mode mode);
int ucx_sleep(struct transport *t, uint32_t wakes, int64_t deadline);
void ucx_wake(struct transport *t, bool pollers_too);
int ucx_arm(struct transport *t);
void ucx_notify(struct transport *t);
bool ucx_arm_background(struct transport *t);
bool ucx_await(struct ucx *ucx, bool (*pending)(const struct ucx *ucx), int64_t timeout_ns);
void ucx_halt(struct ucx *ucx, int (*report)(struct endpoint *ep));
bool ucx_intact(struct ucx *ucx);

/* serve.c. A source below TRIGGERS is a trigger. */
int serve_start(struct ucx *ucx);
void serve_alarm(struct ucx *ucx, int64_t when);
void serve_roster(struct ucx *ucx);
void serve_now(struct ucx *ucx);
bool serve_ask_flush(struct ucx *ucx);

#endif
