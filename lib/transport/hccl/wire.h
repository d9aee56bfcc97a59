/* SPDX-License-Identifier: MIT */
/*
 * The transport on libhccd.so. A wire is one communicator, as an ordered stream of packets to and
 * from each rank. The library moves only while it is called, so a service on the background thread
 * calls it while something is pending. That never touches the endpoint, and so the wire can outlive
 * it. A delivery may call an operation, so nothing is reported to the core under the wire's lock.
 */
#ifndef TRANSPORT_HCCL_WIRE_H
#define TRANSPORT_HCCL_WIRE_H

#include <signal.h>

#include "base/clock.h"
#include "base/fork.h"
#include "loop/service.h"
#include "transport/hccl/packet.h"
#include "transport/hccl/table.h"
#include "transport/wakeup.h"
#include "vendor/hccd.h"
#include "vendor/user.h"

#define GENERATION 1 /* each rank has only one */

/* Why nothing more comes from a rank. */
struct wire_end {
	int error; /* -EPIPE, -ECONNRESET, -EPROTO, or -EINVAL if it never connected; else 0 */
	const char *call; /* the first that failed, or NULL */
	int result; /* the library's */
};

/* To and from one rank. The caller's own never involves the library. */
struct channel {
	int rank;
	int ip; /* the first rank that has the same IP address */
	bool shares_ip; /* with another of our peers */

	/* Under the endpoint's lock. */
	int pid;
	bool greeted;
	bool nonsense; /* follows what waits to be read */
	size_t eager_bytes; /* the longest message that it takes as one packet */
	uint32_t cts_id; /* of our latest CTS */
	uint64_t missing; /* bytes of that message */
	/* What waits to be read. A full store holds up only the first list. */
	struct list messages; /* the hello, eager messages and RTSs */
	struct list fragments; /* and cancels */

	/* Under the wire's lock. */
	struct list queued; /* flow control has kept them from the library */
	struct list sent, fetching; /* the library has them */
	struct list arrived;
	unsigned int precious; /* among those queued and sent */
	struct window {
		unsigned int room; /* for our packets */
		unsigned int held, owed; /* of the peer's: in use here, and to give back */
		bool wants_credit;
	} windows[LANES];
	bool credited; /* credit that was wanted has come */
	bool heard;
	bool gap; /* a packet is missing, so the later ones are thrown away */
	bool lost; /* something precious was thrown away */
	bool closed; /* nothing more is probed for; the end follows the last fetch */
	bool told; /* of the end */
	struct wire_end end;
	char *landing, *landing_end;
	int64_t pinged_at;
	int64_t unanswered_since; /* when the oldest ping that is unfetched was sent */
};

#define SIZE_CLASSES 14

struct packet_pool {
	struct chunk *newest;
	struct list free[SIZE_CLASSES];
};

struct wire {
	struct transport transport;
	struct list node; /* among the process's; linger.c guards it */
	char *table;
	int rank, ranks;
	uint64_t pid_space, job;
	int64_t patience_ns; /* how long exit() waits for the peers */
	struct shmbell_vendor *vendor;
	const struct hccd_calls *calls;
	void *comm;
	bool is_user; /* the process's one user of the library, unless that takes many */

	struct service service;
	struct wakeup wakeup; /* each arrival counts */

	/* Under the endpoint's lock. */
	int lost; /* 0, or the error of all calls, once @stranger has proved not to belong here */
	int stranger;
	struct list registrations;

	/* Guards the rest, and every call of the library. Taken inside the endpoint's lock. */
	pthread_mutex_t lock;
	unsigned int sleepers;
	int64_t background_due; /* when background_fd is signalled if nothing arrives, or 0 */
	bool driven; /* the service runs again within its longest pause */
	bool leaving, exiting;
	bool over; /* it has left, and a thread is taking it apart */
	uint32_t moves, seen_moves; /* things done; as of the service's last run */
	int64_t moved_at; /* as the service sees it */
	int64_t pinged_at;
	int64_t deadline; /* for the peers, once the process is exiting; 0 once it has waited */
	struct rankset arrivals;
	struct packet_pool pool;
	struct channel channels[];
};

static inline struct wire *wire_of(struct transport *t)
{
	return container_of(t, struct wire, transport);
}

#define for_each_channel(each, wire)                     \
	for (struct channel * (each) = (wire)->channels; \
	     (each) < (wire)->channels + (wire)->ranks; (each)++)

/* Whether this thread may hold some wire's lock, for an exit() from a signal handler. */
extern __thread volatile sig_atomic_t wire_entered;

static inline void wire_lock(struct wire *wire)
{
	wire_entered = true;
	pthread_mutex_lock(&wire->lock);
}

static inline void wire_unlock(struct wire *wire)
{
	pthread_mutex_unlock(&wire->lock);
	wire_entered = false;
}

/* Run @operation under the lock, and give its result. */
#define wire_locked(wire, operation)        \
	({                                  \
		typeof(operation) wire_ret; \
                                            \
		wire_lock(wire);            \
		wire_ret = (operation);     \
		wire_unlock(wire);          \
		wire_ret;                   \
	})

/* wire.c, without the lock. Opening takes the table's text, and sets the error text. */
int wire_open(struct rank_table *table, int rank, int64_t timeout_ns, struct wire **wire);
void wire_destroy(struct wire *wire);

/* The transport's operations, each in the file of its prefix. They take the lock. */
void wire_close(struct transport *t);
int send_emit(struct transport *t, struct packet *packet, struct payload *payload);
void receive_refresh(struct transport *t);
int receive_read(struct transport *t, int rank);
void receive_recall(struct transport *t, int rank);
int drive_sleep(struct transport *t, uint32_t wakes, int64_t deadline);
int drive_arm(struct transport *t);
void drive_disarm(struct transport *t);
void drive_notify(struct transport *t);
bool drive_arm_background(struct transport *t);
int memory_register(struct transport *t, void *data, size_t bytes);
int memory_unregister(struct transport *t, void *data);

/* Unless it says otherwise, all below need the lock. */

/* One that has failed sends no more, but goes on probing: a peer that left has said so before. */
static inline bool channel_sends(const struct channel *channel)
{
	return !channel->end.call && !channel->closed;
}

/* An end is told once, after all that was fetched. */
static inline bool channel_end_due(const struct channel *channel)
{
	return channel->closed && !channel->told && list_empty(&channel->fetching);
}

/* channel.c */
void channel_init(struct channel *channel, int rank);
void channel_fail(struct wire *wire, struct channel *channel, const char *call, int result);
void channel_close(struct wire *wire, struct channel *channel, int error);
void channel_reject(struct wire *wire, struct channel *channel);
void channel_move(struct wire *wire, struct channel *channel);
void channel_recall(struct wire *wire, struct channel *channel); /* no more fetches land */

/* These cannot fail: trouble ends the rank, as does a NULL @packet. The wire frees @packet. */
void channel_send(struct wire *wire, struct channel *channel, struct hccl_packet *packet);
void channel_control(struct wire *wire, struct channel *channel, struct header header);

/* Hand @packet to the library, ahead of those that are queued. Gives the library's code. */
int channel_post(struct wire *wire, struct channel *channel, struct hccl_packet *packet);

/* Gives 0 once the packet's request is complete, -EINPROGRESS, or the library's code. */
int channel_test(struct wire *wire, struct hccl_packet *packet);

/* failure.c. Ping the ranks that have yet to fetch something precious, or all if that is @wanted. */
void failure_ping(struct wire *wire, int64_t now, bool wanted);

/*
 * The library has reported an error on @channel. The first fails the channels that are broken. The
 * others give whether the caller is to fail this one.
 */
void failure_of_send(struct wire *wire, struct channel *channel, const char *call, int result);
bool failure_of_fetch(struct wire *wire, const struct channel *channel);
bool failure_of_probe(struct wire *wire, struct channel *channel, int result);

/* pool.c. A packet that is never put back is freed with the pool. Growing sets the error text. */
void packets_init(struct packet_pool *pool);
int packets_grow(struct wire *wire);
struct hccl_packet *packets_get(struct wire *wire, size_t length); /* NULL without memory */
struct hccl_packet *packets_make(struct wire *wire, struct header header); /* with room for data */
void packets_put(struct wire *wire, struct hccl_packet *packet); /* takes it out of its list */
void packets_put_all(struct wire *wire, struct list *packets);
void packets_unregister(struct wire *wire);
void packets_destroy(struct packet_pool *pool);

/* memory.c. The first needs no lock, and the second only the endpoint's. */
bool memory_can_register(const struct wire *wire);
bool memory_registered(const struct wire *wire, const char *data, size_t bytes);
void memory_unregister_all(struct wire *wire);

/* drive.c. Start runs without the lock, and after it a close leads to wire_destroy(). */
int drive_start(struct wire *wire);
void drive_ensure(struct wire *wire);
void drive_hurry(struct wire *wire);
void drive_announce(struct wire *wire);

/* linger.c, without the lock. A joiner first awaits the wires that have left its table's group. */
extern struct vendor_user hccl_user;
int linger_await(const struct wire *wire, int64_t deadline);
int linger_watch_exit(void); /* after the library has set up its own exit handlers */
void linger_add(struct wire *wire);
void linger_remove(struct wire *wire);
void linger_notify(void);
void linger_flush(void); /* what exit() does */

/* Whether a peer has yet to fetch something precious. */
bool wire_owes(const struct wire *wire);

#endif
