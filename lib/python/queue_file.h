/* SPDX-License-Identifier: MIT */
/*
 * The memfd behind one shmbell.Queue: its mappings, its lock and its bells.
 *
 * A queue is no group. Its items outlive every process that has used it, are in one order, and may
 * pass through any number of processes. So all state is in one file, which is inherited like a
 * pipe, under one lock that survives a kill: each write is first noted in an undo log, and whoever
 * takes the lock from a dead process undoes what that had not committed.
 *
 * The GIL guards struct queue_file, and is never released while the lock is held. Whatever comes
 * from the file is checked before use. Failures are a negative errno, or NULL and errno.
 */
#ifndef PYTHON_QUEUE_FILE_H
#define PYTHON_QUEUE_FILE_H

#include "python/binding.h"

#define QUEUE_ORDERS 48 /* every offset is below 2 to this power */
#define QUEUE_UNDOS 32
#define QUEUE_PAGE (4 * KIB)
#define QUEUE_LINE __attribute__((aligned(64)))

struct queue_bell {
	uint32_t rings;
	uint32_t sleepers; /* 1 if there may be any; the futex word */
} QUEUE_LINE;

/* The start of the file. Blocks are named by the offset of their struct queue_block, or 0. */
struct queue_header {
	uint64_t holder; /* the lock: a seat, or 0 */
	uint64_t undo_count;
	uint64_t items, first, last;
	struct queue_undo {
		uint64_t offset, value;
	} undo[QUEUE_UNDOS];
	struct queue_bell unlocked, added, removed;
	uint64_t seats; /* how many have been given out; needs no lock */

	uint64_t end; /* of what has been allocated */
	uint64_t newest, blocks; /* of all blocks */
	uint64_t used_orders, tidied_ns;
	struct queue_free {
		uint64_t warm, warm_count; /* free blocks that still have their memory */
		uint64_t cold;
	} free[QUEUE_ORDERS];
};

/* One mapping. Bank 0 is the first 64 KiB, and each further one doubles the file. */
struct queue_bank {
	char *base;
	size_t bytes;
	size_t references;
	char *copy; /* for a child, during a fork */
};

struct queue_file {
	int fd;
	struct queue_header *header; /* NULL once closed */
	/* A number that no other process ever gets, whose byte of the file this one has locked. */
	uint64_t seat;
	unsigned int seat_forks; /* py_forks, when the seat was taken */
	struct queue_bank *banks[QUEUE_ORDERS];
};

/* Make a file if @fd is -1. Otherwise take over @fd, also on failure. */
int queue_open(struct queue_file *file, int fd);
void queue_close(struct queue_file *file);

unsigned int queue_bank_of(uint64_t offset);
void queue_bank_put(struct queue_bank *bank);
void *queue_map(struct queue_file *file, uint64_t offset, uint64_t bytes);
/* With the lock. Add @bytes, a power of two, to the file, as yet without memory. */
int queue_extend(struct queue_file *file, uint64_t bytes, uint64_t *offset);
int queue_reserve(struct queue_file *file, uint64_t offset, uint64_t bytes);

/* Whether another process has @seat. */
bool queue_seat_taken(const struct queue_file *file, uint64_t seat);

/* Gives -EBUSY if another process has the lock. Only with @ask does it find out if that is dead. */
int queue_trylock(struct queue_file *file, bool ask);
/* Change a word of the file, with the lock. */
void queue_set(struct queue_file *file, uint64_t *word, uint64_t value);
/* Keep all changes since the lock, or if @ret is negative undo them. Gives @ret. */
int queue_unlock(struct queue_file *file, int ret);

/* Wake one sleeper. If that leaves something for the next, it rings again. */
void queue_bell_ring(struct queue_bell *bell);
/* Sleep while the count of rings is @seen, at most until @deadline. Needs no GIL. */
void queue_bell_sleep(struct queue_bell *bell, uint32_t seen, int64_t deadline);

#endif
