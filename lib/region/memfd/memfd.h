/* SPDX-License-Identifier: MIT */
/*
 * Regions without the module.
 *
 * The memory is a sealed memfd, whose owner, group and mode say who may join. Each member listens
 * on an abstract socket named after its rank and hands the memfd to joiners, so name and memory go
 * with the last member. Joiners take turns by binding one more socket. On unix: the sockets are files
 * in a directory instead, and all else is the same.
 *
 * Each pair of members keeps one connection. It closes when either process exits or execs, and only
 * once all its threads have stopped; that is the notice of death. A byte on it wakes a poller.
 */
#ifndef REGION_MEMFD_MEMFD_H
#define REGION_MEMFD_MEMFD_H

#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/eventfd.h"
#include "loop/service.h"
#include "region/memfd/ids.h"
#include "region/memfd/parcel.h"
#include "region/memory.h"
#include "region/region.h"

/* The memfd holds a status page, these slots, a card, the region's memory, and then the pools. */
#define MEMFD_SLOTS_OFFSET (16 * KIB)
#define MEMFD_CARD_OFFSET (32 * KIB)

struct memfd_slot {
	uint64_t rung; /* the generation that was rung << 32 | its pending bells */
	uint32_t ticket; /* counts attempts to take the rank, including those that died half way */
	uint32_t late; /* the latest ticket whose holder could not greet every member at once */
	uint64_t job; /* the latest holder's key; used only during a turn */
};

/* What would otherwise take an answer or a connection, which one may have to do without. */
struct memfd_card {
	struct shmbell_shape shape;
	struct {
		uint64_t process; /* the generation << 32 | its pid */
		uint64_t pid_namespace; /* in which that pid counts; written first */
	} holder[MAX_RANKS];
	uint32_t mode; /* as the creator gave it; the memfd's own has only the bits that admit */
	uint32_t reserved;
	uint64_t password; /* random; shows a member that a joiner has been given the memfd */
};

#define MEMFD_SEALS (F_SEAL_SHRINK | F_SEAL_SEAL)

/* A socket's name is a prefix and a number. A region's prefix goes on with "UID:NAME:". */
#define MEMFD_NAMES "shmbell:"
#define MEMFD_MONITOR_PREFIX "shmbell-monitor:"
#define MEMFD_PREFIX_BYTES 88
#define MEMFD_MONITORS 16
/* On unix:, a prefix is the directory's path through /proc, then this. Only these begin with '/'. */
#define FILE_PREFIX "shmbell-"
#define TURN_NAME "turn"
#define MEMFD_FD_PATH_BYTES 32

#define MEMFD_ASK 0x314b5341 /* "ASK1": send me the memfd */
#define MEMFD_HELLO 0x314c4548 /* "HEL1": I am about to take this rank */
#define MEMFD_WATCH 0x31544157 /* "WAT1": I am the monitor with this number, in place of a rank */
#define MEMFD_NOTICE 0x31544f4e /* "NOT1" */

#define MEMFD_VERSION 2 /* of these messages, and of the pages before the memory */

struct memfd_greeting {
	uint32_t kind, rank, generation, ticket;
	uint64_t password; /* with MEMFD_HELLO */
};

enum memfd_refusal {
	REFUSED_VERSION, /* says only which version we are */
	REFUSED_USER,
	REFUSED_UNKNOWN, /* we cannot tell who the caller is, and cannot have the kernel decide */
};

/* The answer to MEMFD_ASK. Unless it refuses, the memfd comes with it. */
struct memfd_answer {
	uint32_t refused, version;
	struct shmbell_shape shape;
};

/* What a member tells monitors. One that leaves also sends it in place of any answer. */
struct memfd_notice {
	uint32_t kind, rank;
	uint32_t holder; /* the holder word, or 0: forget this connection */
	uint32_t reserved;
	int64_t time_ns;
	char prefix[MEMFD_PREFIX_BYTES];
};

struct memfd_peer {
	int fd; /* the connection, or -1 */
	bool watched;
	uint32_t ticket;
	uint32_t unreached; /* the holder word of a member that we have yet to greet, or 0 */
	struct {
		uint32_t generation;
		int pid;
	} seen[2]; /* the latest holder, and the one before */
};

/* What a descriptor in an epoll set is. The tag's low bits say which one. */
enum memfd_tag {
	TAG_SELF = 1 << 16,
	TAG_LISTENER = 2 << 16,
	TAG_CALLER = 3 << 16,
	TAG_PEER = 4 << 16,
	TAG_TRIGGER = 5 << 16,
	TAG_MONITOR = 6 << 16,
};

#define TAG_INDEX 0xffff
#define MEMFD_CALLERS 16
/* In place of a rank: the socket that joiners take turns on. Lower ones are the line behind it. */
#define MEMFD_TURN (-1)

struct memfd_region {
	struct region region;
	const char *address;
	char prefix[MEMFD_PREFIX_BYTES];
	struct ids ids;
	struct stat inode;
	bool created; /* by this join */
	uint32_t ticket; /* our own */
	uint64_t password;
	struct shmbell_status_page *status;
	struct memfd_slot *slots;
	int memfd, listener;
	int directory; /* that of the sockets, or -1 if they are abstract */
	int watch_fd; /* epoll: all that the service waits for */
	int self_fd; /* eventfd in region.poll_fd, an epoll that also holds the connections */
	struct service service; /* our part of the background thread */
	bool running;

	/* Guards all below. Whoever holds it may do the thread's work. */
	pthread_mutex_t lock;
	bool starved; /* a connection could not be made, accepted or watched */
	int spare_fd; /* given up for a moment to look for deaths while starved */
	int callers[MEMFD_CALLERS]; /* accepted, and yet to say who they are */
	int64_t called_at[MEMFD_CALLERS];
	int monitors[MEMFD_MONITORS];
	struct parcels parcels;
	struct bindings bindings;
	struct shmbell_target targets[TRIGGERS];
	struct memfd_peer peers[MAX_RANKS];
};

static inline struct memfd_region *to_memfd(struct region *region)
{
	return container_of(region, struct memfd_region, region);
}

static inline struct memfd_card *memfd_card(const struct memfd_region *m)
{
	return (void *)((char *)m->status + MEMFD_CARD_OFFSET);
}

static inline enum verdict memfd_admits(const struct memfd_region *m, int connection)
{
	return ids_admit_peer(&m->ids, &m->inode, connection);
}

/*
 * socket.c. A name has its owner's uid in the parent of the caller's user namespace. Those that make
 * a descriptor give it, or a negative errno and no sentence.
 */
void memfd_name(char prefix[MEMFD_PREFIX_BYTES], uid_t outer_uid, const char *name);
const char *memfd_parse_name(const char *text, struct region_name *name);
socklen_t memfd_address(const char *prefix, int rank, struct sockaddr_un *address);
/* -EADDRINUSE: the name is taken. -EAGAIN: it cannot be bound just now. */
int memfd_listen(const char *prefix, int rank);
/* Close what memfd_listen() gave, unless that is negative, and remove its file. */
void memfd_unlisten(const struct memfd_region *m, int rank, int *fd);
/* Word any other failure of memfd_listen(). */
int memfd_not_listening(const struct memfd_region *m, int rank, int error);
int memfd_connect(const char *prefix, int rank, int *unused);
struct ucred memfd_credentials(int connection);
/* Write the path in /proc of our descriptor @fd. Gives its end. */
char *memfd_fd_path(char path[MEMFD_FD_PATH_BYTES], int fd);

/* files.c. Each gives 0 or a negative errno, and no sentence. */
int socket_file_probe(const struct sockaddr_un *address);
int socket_file_clear(const struct sockaddr_un *address);
int socket_file_listen(int fd, const struct sockaddr_un *address);
int socket_file_connect(int fd, const struct sockaddr_un *address);

/* directory.c */
int directory_open(struct region_name *name, char prefix[MEMFD_PREFIX_BYTES]);
void directory_label(char text[SHMBELL_NAME_BYTES], const struct stat *inode);
int directory_enter(struct memfd_region *m, struct region_request *request, int64_t deadline);
int directory_admit(int directory, const struct region_request *request);
int directory_refused(int directory, const char *file, int error);
void directory_leave(struct memfd_region *m);

/* handover.c */
int memfd_reopen(int fd, int flags);
void memfd_refuse(int connection, enum memfd_refusal why);
void memfd_hand_over(const struct memfd_region *m, int connection, bool admitted);
/* Gives the memfd. -ECONNRESET: the member went without answering. The next words other errors. */
int memfd_receive_answer(const struct ids *ids, int connection, struct memfd_answer *answer);
int memfd_not_given(const struct region_name *name, int error);
int memfd_check_owner(const struct ids *ids, const struct region_name *name, int fd,
		      struct stat *inode);

/* open.c */
int memfd_take_turn(const struct memfd_region *m, int64_t timeout_ns, int64_t deadline);
int memfd_fetch(const struct ids *ids, const char *prefix, const struct region_request *request,
		struct memfd_answer *answer, int64_t deadline);
bool memfd_may_create(const struct region_request *request);
int memfd_open(struct memfd_region *m, const struct region_request *request, int64_t deadline);
bool memfd_pause(int64_t deadline);

/* twins.c */
int memfd_check_twins(const struct memfd_region *m, const struct region_request *request,
		      int64_t deadline);

/* peers.c. The first two need the turn, and the second and third the lock. */
int memfd_call_members(struct memfd_region *m);
void memfd_greet_members(struct memfd_region *m);
/* False, with the thread set to retry, while a connection to a peer is missing. */
bool memfd_check_peers(struct memfd_region *m);
/* Whether it is certain that no socket has @rank's name. Needs one descriptor, and no lock. */
bool memfd_is_unbound(const struct memfd_region *m, int rank);

/* watch.c. Once the thread runs, all but memfd_watch_stop() need the lock. */
int memfd_watch_start(struct memfd_region *m);
void memfd_watch_stop(struct memfd_region *m);
int memfd_watch(const struct memfd_region *m, int fd, uint32_t events, uint32_t tag);
void memfd_unwatch(const struct memfd_region *m, int *fd);
void memfd_add_peer(struct memfd_region *m, int fd, const struct memfd_greeting *greeting);
void memfd_watch_peers(struct memfd_region *m);
void memfd_retry(struct memfd_region *m);
void memfd_starve(struct memfd_region *m, int error);
void memfd_serve(struct memfd_region *m);
void memfd_mark_dead(struct memfd_region *m, int rank, uint32_t word);

/* callers.c. These need the lock. */
bool memfd_accept(struct memfd_region *m);
void memfd_hear_callers(struct memfd_region *m);

/* notice.c. Those that name monitors need the lock. */
void memfd_sign_card(const struct memfd_region *m);
int memfd_card_pid(const struct memfd_card *card, int rank, uint32_t generation,
		   uint64_t pid_namespace);
uint64_t memfd_pid_namespace(void);
void memfd_call_monitors(struct memfd_region *m);
void memfd_add_monitor(struct memfd_region *m, uint32_t number, int *fd);
void memfd_check_monitor(struct memfd_region *m, uint32_t number);
void memfd_say_goodbye(struct memfd_region *m, bool held);

/* pool.c */
int memfd_pool_cover(struct region *region, uint64_t offset, uint64_t bytes);
int memfd_pool_reserve(struct region *region, uint64_t offset, uint64_t bytes);
void memfd_pool_free(struct region *region, uint64_t offset, uint64_t bytes);

/* wake.c */
void memfd_wake(struct region *region, const struct rankset *ranks, const struct rankset *polling);
void memfd_wake_all(struct memfd_region *m, int rank);
int memfd_sleep(struct region *region, uint32_t events, int64_t deadline);
void memfd_clear(struct region *region);
void memfd_drain(struct region *region);
void memfd_discard(int connection);

/* bell.c. The last two need the lock. */
void memfd_ring(struct region *region, const struct shmbell_target *target);
uint32_t memfd_take_bells(struct region *region);
int memfd_eventfd_out(struct region *region, int fd, uint32_t bells);
int memfd_eventfd_in(struct region *region, int fd, const struct shmbell_target *target);
void memfd_add_bells(struct memfd_slot *slot, uint32_t generation, uint32_t bells);
void memfd_forward_bells(struct memfd_region *m);
void memfd_fire(struct memfd_region *m, int trigger);

#endif
