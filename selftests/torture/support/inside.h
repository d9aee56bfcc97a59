/* SPDX-License-Identifier: MIT */
/* The few things that the torture needs from behind the library's interface. */
#ifndef SELFTESTS_TORTURE_INSIDE_H
#define SELFTESTS_TORTURE_INSIDE_H

#include <stdbool.h>

#include <shmbell/shmbell.h>

shmbell_peer peer_of(int rank, uint32_t generation);
uint32_t generation_of(shmbell_peer peer);
uint32_t next_generation(uint32_t generation);

/*
 * As the only member of a new region, make it look as if predecessors had brought every counter to
 * @margin short of its wrap. Writes each rank's next generation to @first. Make no call afterwards.
 */
void age_region(struct shmbell_group *g, uint32_t margin, bool generations_too, uint32_t *first);
/* The same for a new member's own counters, and for those of an era that has just begun. */
void age_member(struct shmbell_group *g);
void age_era(struct shmbell_group *g);
/* And for the serial numbers of a ledger that no earlier holder has used. */
void age_references(struct shmbell_group *g);
/* Whether a queue of @g's that was aged has wrapped. */
bool has_wrapped(struct shmbell_group *g);

uint64_t bytes_in_store(struct shmbell_group *g);

/* Do now what the pool's timer does every second. */
void trim_pool(struct shmbell_group *g);
/* The buffers, frames, jobs and relays in @g's ledger; and its pool's memory beyond the reserve. */
uint32_t references_in_use(struct shmbell_group *g);
uint64_t idle_pool_bytes(struct shmbell_group *g);
void free_reserve(struct shmbell_group *g);
/* What the kernel says has been written and not freed in a memfd's pools, but for the ledgers. */
uint64_t bytes_in_banks(struct shmbell_group *g);

#endif /* SELFTESTS_TORTURE_INSIDE_H */
