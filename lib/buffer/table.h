/* SPDX-License-Identifier: MIT */
/* An array that grows in chunks, each as long as all before it, so that no entry ever moves. */
#ifndef BUFFER_TABLE_H
#define BUFFER_TABLE_H

#include "base/macros.h"

#define TABLE_FIRST 1024
#define TABLE_CHUNKS 12
#define TABLE_MOST (TABLE_FIRST << (TABLE_CHUNKS - 1))

struct table {
	void *chunk[TABLE_CHUNKS];
};

static inline unsigned int table_chunk(uint32_t index)
{
	return index < TABLE_FIRST ? 0 : 32 - (unsigned int)__builtin_clz(index / TABLE_FIRST);
}

static inline uint32_t chunk_start(unsigned int chunk)
{
	return chunk ? TABLE_FIRST << (chunk - 1) : 0;
}

static inline uint32_t chunk_length(unsigned int chunk)
{
	return chunk_start(chunk) ?: TABLE_FIRST;
}

/* Its chunk must be there. */
static inline void *table_at(const struct table *table, uint32_t index, size_t size)
{
	unsigned int chunk = table_chunk(index);

	return (char *)table->chunk[chunk] + (index - chunk_start(chunk)) * size;
}

#endif
