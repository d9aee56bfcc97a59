/* SPDX-License-Identifier: MIT */
/* The inside of a wire. */
#ifndef BACKEND_HCCL_CHANNEL_H
#define BACKEND_HCCL_CHANNEL_H

#include <signal.h>

#include <shmbell/loop.h>

#include "backend/hccl/wire.h"
#include "base/clock.h"
#include "vendor/hccd.h"
#include "vendor/user.h"

/* To and from one rank. The caller's own never involves the library. */
struct channel {
	int rank;
	int ip; /* the first rank that has the same IP address */
	bool shares_ip; /* with another of our peers */
	struct list queued; /* flow control has kept them from the library */
	struct list sent, fetching; /* the library has them */
	struct list arrived;
	unsigned int precious; /* among those queued and sent */
	struct window {
		unsigned int room; /* for our packets */
		unsigned int held, owed; /* of the peer's: in use here, and to give back */
		bool hungry; /* somebody waits for room */
	} windows[LANES];
	bool heard;
	bool gap; /* a packet is missing, so the later ones are thrown away */
	bool lost; /* something precious was thrown away */
	bool closed; /* nothing more is probed for; the end follows the last fetch */
	bool told; /* of the end */
	struct wire_end end;
	char *landing, *landing_end;
	int64_t pinged_at,
		unanswered_since; /* of the latest ping, and the oldest that is unfetched */
};

#define SIZE_CLASSES 14

struct packet_pool {
	struct chunk *newest;
	struct list free[SIZE_CLASSES];
};

struct registration {
	struct list node;
	char *data;
	size_t bytes;
};

struct wire {
	struct list node; /* among the process's; linger.c guards it */
	char *table;
	int rank, ranks;
	int64_t patience_ns; /* how long exit() waits for the peers */
	struct shmbell_vendor *vendor;
	const struct hccd_calls *calls;
	void *comm;
	bool is_user; /* the process's one user of the library, unless that takes many */

	struct shmbell_loop *loop;
	shmbell_hook hook;
	shmbell_timer timer;
	int fd;
	uint32_t wakes; /* a futex */

	pthread_mutex_t lock; /* guards the rest, and every call of the library */
	unsigned int sleepers;
	bool armed;
	bool driven; /* the hook is active, or the timer will make it so */
	bool leaving, exiting;
	bool over; /* it has left, and the hook has no more to do */
	uint32_t moves, seen_moves; /* things done; as of the hook's last run */
	int64_t moved_at; /* as the hook sees it */
	int64_t pinged_at;
	int64_t deadline; /* for the peers, once the process is exiting; 0 once it has waited */
	struct rankset arrivals;
	struct list registrations;
	struct packet_pool pool;
	struct channel channels[];
};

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

/* Unless it says otherwise, all below need the lock. */

/* One that has failed sends no more, but goes on probing: a peer that left has said so before. */
static inline bool channel_sends(const struct channel *channel)
{
	return !channel->end.call && !channel->closed;
}

/* channel.c */
void channel_init(struct channel *channel, int rank);
void channel_send(struct wire *wire, struct channel *channel, struct packet *packet);
void channel_fail(struct wire *wire, struct channel *channel, const char *call, int result);
void channel_close(struct wire *wire, struct channel *channel, int error);
void channel_reject(struct wire *wire, struct channel *channel);
void channel_move(struct wire *wire, struct channel *channel);
void channel_recall(struct wire *wire, struct channel *channel);

/* Hand @packet to the library, ahead of those that are queued. Gives the library's code. */
int channel_post(struct wire *wire, struct channel *channel, struct packet *packet);

/* Gives 0 once the packet's request is complete, -EINPROGRESS, or the library's code. */
int channel_test(struct wire *wire, struct packet *packet);

/* failure.c. Ping the ranks that have yet to fetch something precious, or all if that is @wanted. */
void failure_ping(struct wire *wire, int64_t now, bool wanted);

/*
 * The library has reported an error on @channel. The first fails the channels that are broken. The
 * others give whether the caller is to fail this one.
 */
void failure_of_send(struct wire *wire, struct channel *channel, const char *call, int result);
bool failure_of_fetch(struct wire *wire, const struct channel *channel);
bool failure_of_probe(struct wire *wire, struct channel *channel, int result);

/* pool.c. A packet that is never put back is freed with the pool. Growing words its failure. */
void packets_init(struct packet_pool *pool);
int packets_grow(struct wire *wire);
struct packet *packets_get(struct wire *wire, size_t length); /* NULL without memory */
void packets_put(struct wire *wire, struct packet *packet); /* takes it out of its list */
void packets_put_all(struct wire *wire, struct list *packets);
void packets_unregister(struct wire *wire);
void packets_destroy(struct packet_pool *pool);

/* memory.c */
bool memory_registered(const struct wire *wire, const char *data, size_t bytes);
void memory_unregister_all(struct wire *wire);

/* drive.c. Start runs without the lock, and after it the thread will call wire_destroy(). */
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

/* wire.c, without the lock. */
void wire_destroy(struct wire *wire);

/* Whether a peer has yet to fetch something precious. */
bool wire_owes(const struct wire *wire);

#endif
