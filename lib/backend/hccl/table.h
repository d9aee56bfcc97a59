/* SPDX-License-Identifier: MIT */
/* A rank table's file. The vendor's library judges it; we read only what that never tells. */
#ifndef BACKEND_HCCL_TABLE_H
#define BACKEND_HCCL_TABLE_H

#include <stdint.h>

struct rank_table {
	char *text; /* the caller frees it */
	int ranks;
	int32_t device; /* that of the rank that was asked for; -1 is the host's CPU */
};

/* Peers compare the text, so it comes out alike however an editor saved it. Words its failure. */
int rank_table_read(const char *path, int rank, struct rank_table *table);

#endif
