/* SPDX-License-Identifier: MIT */
/* What an address means, what a group can do, and who holds its ranks. */
#ifndef SHMBELL_INFO_H
#define SHMBELL_INFO_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_ADDRESS_BYTES 256 /* enough for any address and its NUL */

/*
 * Check @address (NULL means $SHMBELL_ADDRESS) without joining, and write it with the scheme that
 * a join would use now: "jobs" gives "kernel:jobs" or "memfd:jobs". A name has 1 to 63 bytes, none
 * of them ':' or '@'. A unix: path is made absolute.
 * -EINVAL: a bad address. -ERANGE: @capacity is too small.
 */
SHMBELL_API int shmbell_resolve(const char *address, char *resolved, size_t capacity);

#define SHMBELL_FEATURE_MEMORY (1ULL << 0) /* every rank's memory is mapped for the CPU */
#define SHMBELL_FEATURE_BELLS (1ULL << 1)
#define SHMBELL_FEATURE_MESSAGES (1ULL << 2) /* with requests and probes */
#define SHMBELL_FEATURE_COLLECTIVES (1ULL << 3)
#define SHMBELL_FEATURE_POLL (1ULL << 4) /* shmbell_fd() and shmbell_arm() */
#define SHMBELL_FEATURE_EVENTFD (1ULL << 5)
#define SHMBELL_FEATURE_DEATHS (1ULL << 6) /* deaths are noticed, and ranks can be replaced */
#define SHMBELL_FEATURE_CONTAINERS (1ULL << 7) /* the name reaches other network namespaces */
#define SHMBELL_FEATURE_LOANS (1ULL << 8)
/* shmbell_memory() gives an accelerator's addresses, which the CPU must not touch. */
#define SHMBELL_FEATURE_DEVICE_MEMORY (1ULL << 9)
#define SHMBELL_FEATURE_PUT_GET (1ULL << 10) /* and the caller's own memory is mapped for the CPU */
#define SHMBELL_FEATURE_REGISTER (1ULL << 11) /* shmbell_register() */
#define SHMBELL_FEATURE_DMABUF (1ULL << 12)
/* The first joiner makes a region that is one user's, can be inspected, and goes with the last. */
#define SHMBELL_FEATURE_NAMES (1ULL << 13)
#define SHMBELL_FEATURE_JOIN_ALONE (1ULL << 14) /* a join does not wait for the other ranks */
/* A send that succeeded stays receivable even if its sender is killed or calls _exit() at once. */
#define SHMBELL_FEATURE_DURABLE (1ULL << 15)
/* Rank 0 is like any other: the group works while it is absent or stopped, and outlives it. */
#define SHMBELL_FEATURE_LEADERLESS (1ULL << 16)
/* A fork or an exec inherits no descriptor or mapping of the group, and a member's child can join. */
#define SHMBELL_FEATURE_FORK (1ULL << 17)
#define SHMBELL_FEATURE_TEAMS (1ULL << 18) /* shmbell_split() and shmbell_shrink() */
/* Loans need no sizes, and have <shmbell/frame.h>. */
#define SHMBELL_FEATURE_POOLS (1ULL << 19)
#define SHMBELL_FEATURE_DESCRIPTORS (1ULL << 20) /* <shmbell/descriptor.h> */

/* What the group's backend can do. Calls that need anything else give -EOPNOTSUPP. */
SHMBELL_API int shmbell_features(const struct shmbell_group *group, uint64_t *features);

#define SHMBELL_PEER_NEVER_HELD 0
#define SHMBELL_PEER_HELD 1
#define SHMBELL_PEER_LEFT 2
#define SHMBELL_PEER_DIED 3

struct shmbell_peer_info {
	shmbell_peer peer; /* this generation; the plain rank if it was never held */
	int32_t rank;
	uint32_t state; /* SHMBELL_PEER_* */
	uint32_t generation; /* 1 for the first holder; 0 if never held */
	int32_t pid; /* in the caller's namespace; 0 if it is not visible there, or long gone */
	uint64_t reserved[3];
};

/* Describe one generation, or a plain rank's latest. Consumes no report of an end. */
SHMBELL_API int shmbell_peer_inspect(struct shmbell_group *group, shmbell_peer peer,
				     struct shmbell_peer_info *info);

/* The SHMBELL_VERSION of the library that is running. */
SHMBELL_API const char *shmbell_version(void);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_INFO_H */
