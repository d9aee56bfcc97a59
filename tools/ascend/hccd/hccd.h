/* SPDX-License-Identifier: MIT */
/*
 * The CPU edition of libhccd.so. A communicator is a rank of a memfd: region. A send leaves a
 * descriptor in that region, and process_vm_readv() stands in for the receiver's RDMA read.
 */
#ifndef HCCD_HCCD_H
#define HCCD_HCCD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include <shmbell/info.h>

enum result {
	SUCCESS = 0,
	E_PARA = 1,
	E_PTR = 2,
	E_MEMORY = 3,
	E_INTERNAL = 4,
	E_UNAVAIL = 7,
	E_SYSCALL = 8,
	E_TIMEOUT = 9,
	E_ROCE_TRANSFER = 14,
	E_AGAIN = 20,
	E_IN_STATUS = 1041,
};

struct status {
	int rank, tag, error, cancelled, count;
};

struct attributes {
	int mode;
	uint32_t device;
};

#define SLOTS 96
#define MOST_RANKS 256

/* The sender owns a slot that is FREE or PULLED, and the receiver one that is POSTED or MATCHED. */
enum slot_state {
	SLOT_FREE,
	SLOT_DELAYED,
	SLOT_POSTED,
	SLOT_MATCHED,
	SLOT_PULLED,
	SLOT_STATES,
};

struct slot {
	_Atomic uint32_t word; /* generation * SLOT_STATES + state */
	int32_t tag, count;
	uint64_t sequence, address, bytes;
};

/* What one rank sends to another. It lies in the sender's memory. */
struct mailbox {
	_Atomic uint64_t posted; /* the next sequence number */
	_Atomic uint64_t table; /* a hash of the sender's */
	_Atomic uint32_t introduced; /* the generation that wrote @table; stored after it */
	_Atomic uint32_t broken; /* the generation in which a transfer failed */
	struct slot slots[SLOTS];
};

/* From the environment. 0 means off. */
struct switches {
	unsigned int window, again, delay, fail_init, fail_send, fail_receive, registered_only;
};

enum handle_kind {
	HANDLE_MESSAGE,
	HANDLE_SEND,
	HANDLE_RECEIVE,
	HANDLE_REGION,
};

/* Whatever a communicator gives out or remembers, and frees when it is finalised. */
struct handle {
	LIST_ENTRY(handle) node;
	enum handle_kind kind;
	struct comm *comm;
	struct slot *slot; /* NULL if the transfer has failed */
	int peer, tag;
	unsigned int delay; /* tests still to come before it moves */
	void *data;
	uint64_t address, bytes; /* at the sender; the size of a region */
};

/* What waits in the completion queues that all connections to one IP address share. */
struct errors {
	unsigned int sends, receives;
};

struct peer {
	struct mailbox *out, *in;
	uint64_t drained; /* in->posted when the mailbox was last seen empty */
	struct errors *errors; /* those of the first peer that has the same IP address */
	struct errors own_errors;
	bool met;
};

/* What the edition needs of a rank table. */
struct table {
	int ranks;
	uint64_t meeting; /* a hash of what must agree for two ranks to find each other */
	int first_at_ip[MOST_RANKS];
};

struct comm {
	struct shmbell_group *group;
	int rank, ranks;
	uint32_t generation; /* it talks only to peers of the same one */
	uint64_t table; /* a hash of its text */
	struct switches switches;

	pthread_mutex_t lock; /* guards the rest, and the handles */
	LIST_HEAD(, handle) handles, regions;
	unsigned int attempts, sends, receives;
	struct peer peers[];
};

/* comm.c */
int init_comm(const char *table, uint32_t rank, const struct attributes *attributes,
	      struct comm **comm);
int finalize_comm(struct comm *comm);
int register_memory(struct comm *comm, void *data, uint64_t bytes);
int unregister_memory(struct comm *comm, void *data);
int set_group_callback(int (*callback)(int tag, int *group, int *device));

/* Where the real library makes a socket, take a closed standard descriptor as that would. */
void pretend_socket(void);

/* Whether SHMBELL_CPU_HCCD_MANY lets every communicator of a process connect. */
__attribute__((visibility("default"))) int hccd_cpu_takes_many(void);

/* transfer.c */
int start_send(void *data, int count, int type, int to, int tag, struct comm *comm,
	       struct handle **request);
int probe(int from, int tag, struct comm *comm, int *found, struct handle **message,
	  struct status *status);
int get_count(const struct status *status, int type, int *count);
int start_receive(void *data, int count, int type, struct handle **message,
		  struct handle **request);
int test_some(int count, struct handle **requests, int *done_count, int *done_index,
	      struct status *done);

/* table.c. Gives NULL, or what is wrong with the table. */
const char *table_read(const char *text, struct table *table);

/* FNV-1a, going on from @value. */
#define HASH_START 0xcbf29ce484222325
uint64_t hash(uint64_t value, const void *data, size_t bytes);

#endif
