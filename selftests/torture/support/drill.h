/* SPDX-License-Identifier: MIT */
/* One collective. Its root, uneven sizes and data follow from a seed, so its result is known. */
#ifndef SELFTESTS_TORTURE_DRILL_H
#define SELFTESTS_TORTURE_DRILL_H

#include <stdbool.h>

#include <shmbell/request.h>

#define DRILL_KINDS 16
#define DRILL_RANKS 264 /* more than a region has */

struct drill {
	struct shmbell_group *g;
	struct shmbell_request *request;
	uint64_t seed;
	int kind, root, rank, ranks;
	size_t words;
	size_t gives[DRILL_RANKS], takes[DRILL_RANKS]; /* bytes */
	uint32_t *in, *out;
};

/* @drill is zero, or has been used before. Kind 0 is the barrier. No block exceeds @words. */
void drill_prepare(struct drill *drill, struct shmbell_group *g, int kind, size_t words,
		   uint64_t seed);
/* Make or repeat the blocking call; or with @queued, start drill->request. */
int drill_call(struct drill *drill, bool queued, int64_t timeout);
/* Whether the result is right. Spoils it. */
bool drill_is_right(const struct drill *drill);
void drill_free(struct drill *drill);

#endif /* SELFTESTS_TORTURE_DRILL_H */
