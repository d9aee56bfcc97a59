/* SPDX-License-Identifier: MIT */
/*
 * The backend for groups that span machines. Every two ranks have a link through UCX. Rank 0 also
 * keeps the roster, which the others learn through a TCP connection to it.
 *
 * UCX moves only while somebody polls it, so a thread does that while the callers are away. That
 * thread leaves messages in the links' inboxes: only calls match them. The group's lock guards
 * everything, UCX's worker included, and is used even with SHMBELL_ONE_THREAD.
 */
#ifndef BACKEND_UCX_UCX_H
#define BACKEND_UCX_UCX_H

#include "backend/exchange/exchange.h"
#include "backend/ucx/memo.h"
#include "backend/ucx/packet.h"
#include "backend/ucx/place.h"
#include "backend/ucx/transport.h"
#include "base/clock.h"
#include "base/eventfd.h"

#define COURTESY_NS (500 * MILLISECOND) /* for members to answer a hello or a bye */
#define SPIN_MIN (2 * MICROSECOND)
#define STEPS_PER_PASS 16 /* packets of one link's messages */
#define KNOWN_PIDS 8
#define TRIGGERS 64

/* A packet that was put aside. */
struct held_packet {
	struct list node;
	shmbell_peer sender;
	uint32_t died; /* holder word of the rank's latest death before it came */
	uint32_t header_bytes;
	size_t bytes;
	union {
		struct envelope envelope;
		char header[HEADER_MAX];
	};
	char data[];
};

/* Our messages to a rank. */
struct outbound {
	struct list queued; /* sends that have not begun, after the one that has started */
	struct list offered;
	struct shmbell_request *started, *granted;
	uint32_t spent, credited; /* the cost of what we have sent, and of what was consumed */
	uint32_t eager;
	uint32_t last_offer;
	bool hungry; /* a send gave -EAGAIN, so room is an event */
	bool overtaken; /* data of a put or get has gone out since our latest part */
};

/* A rank's messages to us. They outlast their generation, unlike the counts. */
struct inbound {
	struct list inbox;
	shmbell_peer sender; /* of the latest packet that was consumed */
	uint32_t arrived, consumed, credited;
	uint32_t eager; /* what the sender was last told */
	bool breaking; /* the link is broken, and matching has yet to learn of it */
};

/* What is left of a range of memory that one side has asked for. Empty for a put's answer. */
struct piece {
	struct access *access; /* the call that waits for it; NULL once that has given up */
	uint64_t offset, bytes;
};

struct pieces {
	struct piece at[PIECES];
	unsigned int first, count;
};

/* What a link knows of the generation that holds its rank. All zero while there is none. */
struct session {
	struct record *record;
	shmbell_peer peer;
	uint32_t stamp;
	uint16_t next_out, next_in;
	bool heard; /* it knows of us, so it will take packets */
	bool answered; /* we have told it so, and may have sent more than hellos */
	bool known; /* it has heard us too */
	bool owe_hello, owe_credit, owe_confirm;
	bool said_bye;
	uint32_t kinds_sent; /* a bit for each kind of packet */
	uint32_t unconfirmed; /* PACKET_FLUSH or PACKET_BYE, if we wait for that; or 0 */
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
	struct session session;
	struct channel channel;
	struct outbound out;
	struct inbound in;
	struct list early; /* packets that came before their turn */
	struct {
		uint32_t generation;
		int pid;
	} pids[KNOWN_PIDS];
};

/* A short receive that polls without being posted, because nothing can come before it. */
struct catcher {
	shmbell_peer from;
	uint64_t tag;
	void *data;
	size_t capacity;
	struct shmbell_status *status;
};

/* An eventfd that rings. */
struct trigger {
	int fd, callers_fd;
	shmbell_peer to;
	uint32_t bells;
};

/* What a descriptor in the epoll instance is, in the high half of its tag. */
enum source {
	SOURCE_TICK,
	SOURCE_ALARM,
	SOURCE_WORKER,
	SOURCE_EXIT,
	SOURCE_LEADER,
	SOURCE_LISTENER,
	SOURCE_GUEST,
	SOURCE_TRIGGER,
};

struct ucx {
	struct activity activity;
	struct transport transport;
	struct link *links;
	struct exchange *exchange;
	struct record *record; /* our own */
	struct sizes sizes;
	uint64_t job;
	uint32_t generation, nonce, window;
	void *memory;
	char *scratch; /* room for one part */
	struct list node; /* among the groups that an exit flushes; leave.c has the lock */

	struct rankset untended; /* links with something to send, or to decide */
	struct rankset pending; /* links whose inbox or end needs a look */
	struct rankset sending; /* links for which a send waits */
	int next_rank; /* where the next pass starts, so that all get their turn */
	bool matching; /* a call polls, so a message may skip the inbox */
	const struct shmbell_request *until; /* but not once this is complete */
	const struct catcher *catcher; /* NULL once it has its message */
	unsigned int arrivals, steps; /* count packets that came, and steps of sends */
	bool greeting; /* a join or a leave waits for answers, so a link's every step is an event */
	bool leaving;
	bool exiting, flushed; /* an exit has asked the thread to hand over what was sent; it has */

	struct hub *hub; /* rank 0's */
	struct line leader; /* the others' connection to it */
	uint32_t leader_fate; /* how its end counts without a bye, once it says that it leaves */
	bool leaderless;

	uint32_t bells; /* rung, and not yet taken */
	uint32_t bound;
	int bell_fds[BELL_COUNT];
	struct trigger triggers[TRIGGERS];

	unsigned int accessors; /* threads in a put or get */

	/*
	 * One of three always holds: a caller sleeps on the worker, the thread does, or the thread
	 * looks at each tick whether callers still poll it.
	 */
	bool caller_watches, thread_watches, ticking;
	uint32_t polls; /* by callers; the thread reads it without the lock */
	uint32_t wakes; /* the futex of the other callers that sleep; changed without the lock */
	int64_t spin_ns, no_yield_until, alarm;
	int epoll, tick_fd, alarm_fd, wake_fd;
	pthread_t thread;
	bool has_thread, stopping;

	int poll_fd;
	bool armed;
	uint32_t armed_events, armed_interrupts; /* as of the latest arm */

	struct shmbell_group group;
};

/* One thread's wait. */
struct waiter {
	/* Runs after each pass. Gives -EINPROGRESS while the wait goes on. */
	int (*check)(struct ucx *ucx, struct waiter *waiter);
	struct shmbell_request *request; /* a pass stops once this is complete */
	struct activity_subject subject; /* for observers, if there is no request */
	bool busy; /* check() has done work of its own */
};

static inline struct ucx *to_ucx(struct shmbell_group *group)
{
	return container_of(group, struct ucx, group);
}

static inline const struct holder *ucx_holder(const struct ucx *ucx, int rank)
{
	return &ucx->group.match.ends.rank[rank].holder;
}

/* Not after waits that all ended in a long sleep. */
static inline bool ucx_spins(const struct ucx *ucx)
{
	return ucx->spin_ns > SPIN_MIN;
}

/* Whether a packet would go out at once. */
static inline bool link_clear(const struct ucx *ucx, const struct link *link)
{
	return link->rank == ucx->group.rank ||
	       (link->session.heard && channel_free(&link->channel) &&
		list_empty(&link->channel.queue));
}

/* hub.c */
int hub_open(struct ucx *ucx, const struct place *place);
void hub_accept(struct ucx *ucx);
void hub_serve(struct ucx *ucx, unsigned int slot);
void hub_resume(struct ucx *ucx);
void hub_tell_unreached(struct ucx *ucx, int from, int to);
void hub_announce_leave(struct ucx *ucx, const struct leaving *leaving);
void hub_close(struct ucx *ucx);

/* member.c. Ask fills in the sizes, and enter the rank and the roster. */
int member_ask(struct ucx *ucx, const struct place *place, const struct shmbell_config *config,
	       int64_t deadline);
int member_enter(struct ucx *ucx, const struct shmbell_config *config, int64_t deadline,
		 struct record **roster);
void member_serve(struct ucx *ucx);
void member_tell_unreached(struct ucx *ucx, int rank);
void member_announce_leave(struct ucx *ucx, const struct leaving *leaving); /* NULL: sent nothing */

/* link.c */
void link_init(struct ucx *ucx, int rank);
void link_begin(struct ucx *ucx, const struct record *record);
void link_notice(struct ucx *ucx, const struct record *record);
void link_lose_leader(struct ucx *ucx);
void link_break(struct ucx *ucx, struct link *link, const char *why);
void link_set_alarm(struct ucx *ucx, struct link *link, int64_t delay_ns);
void link_destroy(struct ucx *ucx, struct link *link);
void links_tend(struct ucx *ucx);
void links_ring_alarms(struct ucx *ucx);
int ucx_pid(struct shmbell_group *group, shmbell_peer peer);

/* connect.c */
void connect_dial(struct ucx *ucx, struct link *link);
void connect_unprompted(struct ucx *ucx, struct link *link);
void connect_greeted(struct ucx *ucx, struct link *link, const struct packet *hello);
void connect_advance(struct ucx *ucx, struct link *link);
void connect_failed(struct ucx *ucx, struct link *link);

/* leave.c. The last two run without the lock. */
void leave_send_last(struct ucx *ucx, struct link *link, enum packet_kind kind);
void leave_say_goodbye(struct ucx *ucx);
void leave_begin_flush(struct ucx *ucx);
void leave_check_flush(struct ucx *ucx);
void leave_enlist(struct ucx *ucx);
void leave_delist(struct ucx *ucx);

/* packet.c. Sending needs a session, never waits, and gives 0 or -ENOMEM. */
ucx_handler_fn packet_arrive;
int packet_send(struct ucx *ucx, struct link *link, struct packet *header, size_t header_bytes,
		const void *data, size_t bytes);
void packet_tell(struct ucx *ucx, struct link *link, enum packet_kind kind, uint64_t value);
int packet_send_note(struct shmbell_group *group, shmbell_peer to, const void *header,
		     const void *data, size_t bytes);
struct held_packet *packet_hold(struct ucx *ucx, struct link *link, const void *header,
				size_t header_bytes, const void *data, size_t bytes);
void held_free_all(struct list *packets);

/* send.c */
bool ucx_send_now(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		  size_t bytes);
void ucx_send_start(struct ucx *ucx, struct shmbell_request *request);
void ucx_send_cancel(struct ucx *ucx, struct shmbell_request *request);
int ucx_send_advance(struct ucx *ucx, struct link *link);
void ucx_send_granted(struct ucx *ucx, struct link *link, uint32_t id);
void ucx_send_room(struct ucx *ucx, struct link *link);
void ucx_send_refresh(struct ucx *ucx, struct link *link);

/* receive.c */
uint32_t ucx_eager_bytes(const struct ucx *ucx);
void ucx_stream(struct ucx *ucx, struct link *link, const struct envelope *envelope,
		const void *data, size_t bytes);
int ucx_receive(struct ucx *ucx, struct link *link, const struct shmbell_request *until);
bool ucx_recv_now(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
		  size_t capacity, struct shmbell_status *status, bool may_spin);
void ucx_recv_start(struct ucx *ucx, struct shmbell_request *request);
int ucx_grant(struct ucx *ucx, struct link *link);

/* bell.c */
void ucx_bells_init(struct ucx *ucx);
void ucx_bells_destroy(struct ucx *ucx);
void ucx_rung(struct ucx *ucx, uint32_t bells);
void ucx_ring_rank(struct ucx *ucx, shmbell_peer to, uint32_t bells);
void ucx_fire(struct ucx *ucx, unsigned int trigger);
int ucx_ring(struct shmbell_group *group, shmbell_peer to, uint32_t bells);
int ucx_wait_bells(struct shmbell_group *group, uint32_t bells, uint32_t *rung, int64_t timeout_ns);
int ucx_hold(struct shmbell_group *group, struct hold *hold, int64_t timeout_ns);
int ucx_eventfd_out(struct shmbell_group *group, int fd, uint32_t bells);
int ucx_eventfd_in(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells);

/* access.c */
int ucx_put(struct shmbell_group *group, shmbell_peer to, uint64_t offset, const void *data,
	    size_t bytes, int64_t timeout_ns);
int ucx_get(struct shmbell_group *group, shmbell_peer from, uint64_t offset, void *data,
	    size_t bytes, int64_t timeout_ns);
void ucx_access_arrive(struct ucx *ucx, struct link *link, const struct envelope *envelope,
		       const void *data, size_t bytes);
void ucx_access_answer(struct ucx *ucx, struct link *link);

/* progress.c. These give how much moved. */
int ucx_poll(struct ucx *ucx, unsigned int tries);
int ucx_pass(struct ucx *ucx, const struct shmbell_request *until, unsigned int tries);
int ucx_progress(struct shmbell_group *group);
int ucx_arm(struct shmbell_group *group);
void ucx_signal_poller(struct ucx *ucx);

/* Call after whatever may have been an event. */
static inline void ucx_tell_poller(struct ucx *ucx)
{
	if (unlikely(ucx->armed) && ucx->armed_events != ucx->group.match.events)
		ucx_signal_poller(ucx);
}

/* wait.c. Gives what check() gave, or -EAGAIN, -ETIMEDOUT, -ECANCELED or -ESHUTDOWN unworded. */
void ucx_wait_init(struct ucx *ucx);
int ucx_wait(struct ucx *ucx, struct waiter *waiter, int64_t timeout_ns);
bool ucx_await_links(struct ucx *ucx, int (*check)(struct ucx *ucx, struct waiter *waiter),
		     int64_t timeout_ns);
void ucx_wake(struct shmbell_group *group, bool pollers_too);

/* thread.c */
int watch_open(struct ucx *ucx);
void watch_close(struct ucx *ucx);
int watch_set(struct ucx *ucx, int operation, int fd, uint32_t events, enum source source,
	      unsigned int index);
void watch_halt(struct ucx *ucx, int (*report)(struct shmbell_group *group));
void watch_lose(struct ucx *ucx);
bool watch_intact(struct ucx *ucx);
void watch_serve(struct ucx *ucx);
void watch_alarm(struct ucx *ucx, int64_t when);
void watch_take(struct ucx *ucx);
void watch_tick(struct ucx *ucx);
void watch_give(struct ucx *ucx);
void watch_nudge(struct ucx *ucx);
bool watch_ask_flush(struct ucx *ucx);
int thread_begin(struct ucx *ucx);
void thread_end(struct ucx *ucx);

#endif
