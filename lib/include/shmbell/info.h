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
 * of them ':' or '@'. -EINVAL: a bad address. -ERANGE: @capacity is too small.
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
SHMBELL_API int shmbell_peer_info(struct shmbell_group *group, shmbell_peer peer,
				  struct shmbell_peer_info *info);

/* The SHMBELL_VERSION of the library that is running. */
SHMBELL_API const char *shmbell_version(void);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_INFO_H */
