/* SPDX-License-Identifier: MIT */
/*
 * Letting one peer use a buffer or frame in place, while the caller keeps it: for messages,
 * collectives and frames from other machines. Only with pools. A share that is open keeps the memory from being reused or freed,
 * whatever becomes of its maker. One that is not yet open goes with its maker.
 */
#ifndef BUFFER_SHARE_H
#define BUFFER_SHARE_H

#include "buffer/loan.h"

/* What its maker tells the peer, which trusts none of it. */
struct share {
	uint64_t link, offset;
	uint32_t flags;
};

/* The peer's side. */
struct open_share {
	char *data;
	struct view *view;
	struct shm_ref *ref;
	uint64_t link;
};

/* Share the range at @data, within @hold, with the generation @peer. Sets the error text. */
int share_make(struct loans *loans, struct holding *hold, const void *data, shmbell_peer peer,
	       bool writable, struct share *share);
/* Whether it has been neither opened nor revoked. */
bool share_waits(const struct loans *loans, const struct share *share);
/* Keep it from being opened. Whether the peer is not using it now, and so never will. */
bool share_revoke(struct loans *loans, const struct share *share);

/*
 * @from is the endpoint's rank for its maker. -ECANCELED: it was revoked, or its maker has ended.
 * That and -EPROTO set no error text.
 */
int share_open(struct loans *loans, int from, const struct share *share, uint64_t bytes,
	       struct open_share *open);
void share_close(struct loans *loans, struct open_share *open);

#endif
