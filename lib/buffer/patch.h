/* SPDX-License-Identifier: MIT */
/*
 * A receive may give up while its sender stands still in the middle of a chunk, which it will write
 * when it continues. So private pages, a patch, take the place of that chunk's in our mapping. The
 * sender's share keeps the buffer's own pages from being reused. A range with a patch cannot be
 * shared, until the sender has finished and a call that has the range to itself takes the patch away.
 */
#ifndef BUFFER_PATCH_H
#define BUFFER_PATCH_H

#include "buffer/share.h"

/* Replace whole pages that the holder of @share may yet write. Their contents are lost. */
bool patch_add(struct loans *loans, const struct share *share, void *data, size_t bytes);
/* Take away what patches can be in a range that no thread is writing. Whether none is left. */
bool patches_clear(struct loans *loans, const void *data, size_t bytes);
/* The caller has given up @hold, so what its patches contain does not matter. */
void patches_drop(struct loans *loans, const struct holding *hold);
void patches_destroy(struct loans *loans);

/* As loan_publish(), for a buffer that is left with a patch: another one is published in its place. */
int patch_publish(struct loans *loans, struct shipping *ship, shmbell_peer to, int policy,
		  uint64_t tag, struct holding *hold, size_t bytes, int64_t timeout_ns);

static inline bool range_patched(struct loans *loans, const void *data, size_t bytes)
{
	return unlikely(!list_empty(&loans->patches)) && !patches_clear(loans, data, bytes);
}

#endif
