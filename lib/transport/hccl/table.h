/* SPDX-License-Identifier: MIT */
/* A rank table's file. The vendor's library has the last word on it, and never says why. */
#ifndef TRANSPORT_HCCL_TABLE_H
#define TRANSPORT_HCCL_TABLE_H

#include <netinet/in.h>

#include "base/rankset.h"

struct rank_table {
	char *text; /* the caller frees it */
	int ranks;
	struct table_entry {
		int32_t device; /* -1 is the host's CPU */
		struct in6_addr ip; /* an IPv4 address takes the first bytes */
	} entries[MAX_RANKS];
};

/*
 * Peers compare the text, so it is written afresh: alike for any encoding, spacing and order of
 * keys. Words its failure.
 */
int rank_table_read(const char *path, struct rank_table *table);

#endif
