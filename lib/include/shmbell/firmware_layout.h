/* SPDX-License-Identifier: MIT */
/*
 * Part of <shmbell/firmware.h>: where things lie in a device's memory, and the only ways in which
 * firmware touches it. docs/reference/layout.md explains the words. Offsets count 32-bit words, except in
 * struct shmbell_fw_layout.
 */
#ifndef SHMBELL_FIRMWARE_LAYOUT_H
#define SHMBELL_FIRMWARE_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the layout is little-endian"
#endif

/* Orders all earlier loads and stores before all later ones, for the compiler and every station. */
#ifndef SHMBELL_FW_FENCE
#if defined(__arm__) || defined(__aarch64__)
#define SHMBELL_FW_FENCE() __asm__ volatile("dmb sy" ::: "memory")
#else
#define SHMBELL_FW_FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif
#endif

typedef volatile uint32_t shmbell_fw_word;

#define SHMBELL_FW_MAGIC 0x4c454253U
#define SHMBELL_FW_VERSION 1U
#define SHMBELL_FW_PROTOCOL 0x53420001U
#define SHMBELL_FW_CHECK_BASIS 0x811c9dc5U
#define SHMBELL_FW_CHECK_PRIME 0x01000193U
#define SHMBELL_FW_HEADER_BYTES 0x10000U
#define SHMBELL_FW_MAX_RANKS 256U
#define SHMBELL_FW_MAX_STATIONS 512U
#define SHMBELL_FW_CLAIM_ALL 0xffffffffU

enum { /* the header; a 64-bit field is two words, the low one first */
	SHMBELL_FW_HEADER_MAGIC = 0,
	SHMBELL_FW_HEADER_CHECK = 1,
	SHMBELL_FW_HEADER_VERSION = 2,
	SHMBELL_FW_HEADER_RUN = 4,
	SHMBELL_FW_HEADER_PROTOCOL = 6,
	SHMBELL_FW_HEADER_RANKS = 7,
	SHMBELL_FW_HEADER_SIZE = 8,
	SHMBELL_FW_HEADER_MEMORY = 10,
	SHMBELL_FW_HEADER_COMMON = 12,
	SHMBELL_FW_HEADER_LOANS = 14,
	SHMBELL_FW_HEADER_LENDERS = 16,
	SHMBELL_FW_FORMAT_WORDS = 34,
	SHMBELL_FW_HEADER_EPOCH = 0x1000 / 4,
	SHMBELL_FW_HEADER_STATUS = 0x1080 / 4,
	SHMBELL_FW_HEADER_STATION = 0x4000 / 4,
	SHMBELL_FW_HEADER_WAKE = 0x4400 / 4,
	SHMBELL_FW_HEADER_CLAIM = 0x4800 / 4,
	SHMBELL_FW_HEADER_PROCESS = 0x5000 / 4,
};

enum { /* a rank's status in the header */
	SHMBELL_FW_STATUS_HOLDER = 0,
	SHMBELL_FW_STATUS_DIED = 1,
	SHMBELL_FW_STATUS_HISTORY = 2,
	SHMBELL_FW_STATUS_WORDS = 8,
};

enum { /* the two low bits of a holder word; the generation is above */
	SHMBELL_FW_HELD = 1,
	SHMBELL_FW_LEFT = 2,
	SHMBELL_FW_DIED = 3,
	SHMBELL_FW_STATE = 3,
	SHMBELL_FW_NEXT_GENERATION = 4,
};

enum { /* a rank's own words */
	SHMBELL_FW_RANK_USED = 0,
	SHMBELL_FW_RANK_BOUND = 1,
	SHMBELL_FW_RANK_EAGER = 2,
	SHMBELL_FW_RANK_STORELESS = 3,
	SHMBELL_FW_RANK_SLEEP = 16,
	SHMBELL_FW_RANK_ANY_NEWS = 17,
	SHMBELL_FW_RANK_NEWS = 18,
	SHMBELL_FW_RANK_WORDS = 320,
};

enum { /* the sleep word */
	SHMBELL_FW_SLEEP_WAITING = 1,
	SHMBELL_FW_SLEEP_FLAGS = 3,
	SHMBELL_FW_SLEEP_SERIAL = 4,
};

enum { /* what one rank writes for another */
	SHMBELL_FW_PAIR_POLL = 0,
	SHMBELL_FW_PAIR_HEAD = 1,
	SHMBELL_FW_PAIR_GRANT = 2,
	SHMBELL_FW_PAIR_WANTS_ROOM = 3,
	SHMBELL_FW_PAIR_RING = 16,
	SHMBELL_FW_PAIR_RING_HOLDER = 17,
	SHMBELL_FW_PAIR_ACK = 18,
	SHMBELL_FW_PAIR_LAST_OFFER = 19,
	SHMBELL_FW_PAIR_SLOTS = 32,
};

enum { /* a record's first slot */
	SHMBELL_FW_RECORD_STAMP = 0,
	SHMBELL_FW_RECORD_META = 1,
	SHMBELL_FW_RECORD_TAG = 2,
	SHMBELL_FW_RECORD_DATA = 4,
	SHMBELL_FW_RECORD_BLOCK = 4,
	SHMBELL_FW_HELLO_FROM = 4,
	SHMBELL_FW_HELLO_TO = 5,
	SHMBELL_FW_HELLO_DIED = 6,
	SHMBELL_FW_ENVELOPE_BYTES = 4,
	SHMBELL_FW_ENVELOPE_ID = 6,
	SHMBELL_FW_ENVELOPE_FLAGS = 7,
	SHMBELL_FW_SLOT_WORDS = 16,
};

enum { /* a record's kind, which is the top byte of its meta word */
	SHMBELL_FW_WHOLE,
	SHMBELL_FW_HELLO,
	SHMBELL_FW_START,
	SHMBELL_FW_OFFER,
	SHMBELL_FW_WITHDRAW,
	SHMBELL_FW_DATA,
	SHMBELL_FW_BLOCK,
};

#define SHMBELL_FW_KIND_SHIFT 24
#define SHMBELL_FW_BYTES_MASK 0xffffffU
#define SHMBELL_FW_OFFER_BLOCKING 1U
#define SHMBELL_FW_OFFER_WITHDRAWN 2U
#define SHMBELL_FW_WHOLE_BYTES 1024U
#define SHMBELL_FW_BLOCK_BYTES 0x4000U

/* Sizes, and offsets from the end of the header, in bytes. */
struct shmbell_fw_layout {
	uint32_t ranks, slots, record_bytes, blocks;
	size_t rank, pairs, pair_stride, pools;
	size_t common, common_bytes, memory, memory_bytes, memory_stride;
};

static inline uint64_t shmbell_fw_pack(uint32_t low, uint32_t high)
{
	return (uint64_t)high << 32 | low;
}

static inline uint64_t shmbell_fw_load64(const shmbell_fw_word *words)
{
	return shmbell_fw_pack(words[0], words[1]);
}

static inline void shmbell_fw_store64(shmbell_fw_word *words, uint64_t value)
{
	words[0] = (uint32_t)value;
	words[1] = (uint32_t)(value >> 32);
}

/* Copy to shared memory from any address. The rest of the last word becomes zero. */
static inline void shmbell_fw_copy_out(shmbell_fw_word *to, const void *data, size_t bytes)
{
	const uint8_t *from = (const uint8_t *)data;
	uint32_t last = 0;

	for (; bytes >= 4; bytes -= 4, from += 4)
		*to++ = from[0] | (uint32_t)from[1] << 8 | (uint32_t)from[2] << 16 |
			(uint32_t)from[3] << 24;
	if (!bytes)
		return;
	while (bytes--)
		last = last << 8 | from[bytes];
	*to = last;
}

/* Copy from shared memory to any address. */
static inline void shmbell_fw_copy_in(void *data, const shmbell_fw_word *from, size_t bytes)
{
	uint8_t *to = (uint8_t *)data;
	uint32_t word;

	for (; bytes >= 4; bytes -= 4, to += 4) {
		word = *from++;
		to[0] = (uint8_t)word;
		to[1] = (uint8_t)(word >> 8);
		to[2] = (uint8_t)(word >> 16);
		to[3] = (uint8_t)(word >> 24);
	}
	for (word = bytes ? *from : 0; bytes--; word >>= 8)
		*to++ = (uint8_t)word;
}

static inline uint32_t shmbell_fw_data_slots(uint32_t bytes)
{
	return (4 * SHMBELL_FW_RECORD_DATA + bytes + 63) / 64;
}

static inline uint32_t shmbell_fw_meta_slots(uint32_t meta)
{
	uint32_t kind = meta >> SHMBELL_FW_KIND_SHIFT;

	if (kind != SHMBELL_FW_WHOLE && kind != SHMBELL_FW_DATA)
		return 1;
	return shmbell_fw_data_slots(meta & SHMBELL_FW_BYTES_MASK);
}

static inline uint64_t shmbell_fw_align(uint64_t value, uint32_t alignment)
{
	return (value + alignment - 1) & ~(uint64_t)(alignment - 1);
}

/* Lay @count areas out behind *@end. Multiplies by adding: a Cortex-M0 would call libgcc. */
static inline size_t shmbell_fw_place(uint64_t *end, uint32_t count, uint64_t stride)
{
	uint64_t offset = shmbell_fw_align(*end, 0x1000);

	for (*end = offset; count; count >>= 1, stride += stride)
		if (count & 1)
			*end += stride;
	return (size_t)offset;
}

static inline void shmbell_fw_place_loans(const struct shmbell_fw_layout *layout, uint64_t *end,
					  uint32_t lenders, uint64_t loans)
{
	uint32_t frames = layout->slots / 4 < 256 ? layout->slots / 4 : 256;
	uint64_t slack = (loans < 0x100000 ? loans : 0x100000) + 0x4000;

	shmbell_fw_place(end, 1, 64);
	shmbell_fw_place(end, lenders * 256, 16);
	shmbell_fw_place(end, lenders * layout->ranks, 128 + frames * 64);
	*end = shmbell_fw_align(*end, 0x10000);
	shmbell_fw_place(end, lenders, shmbell_fw_align(loans + slack, 0x1000));
}

/*
 * Work the layout out from @format, a private copy of the header's first words. False if that makes
 * no sense, or needs more than @bytes.
 */
static inline bool shmbell_fw_layout_init(struct shmbell_fw_layout *layout, const uint32_t *format,
					  size_t bytes)
{
	uint64_t memory = shmbell_fw_load64(format + SHMBELL_FW_HEADER_MEMORY);
	uint64_t common = shmbell_fw_load64(format + SHMBELL_FW_HEADER_COMMON);
	uint64_t loans = shmbell_fw_load64(format + SHMBELL_FW_HEADER_LOANS);
	uint64_t lenders = shmbell_fw_load64(format + SHMBELL_FW_HEADER_LENDERS);
	uint32_t ranks = format[SHMBELL_FW_HEADER_RANKS], slots = 4096;
	uint64_t most = 1ULL << 52, end = 0; /* keeps every sum below from overflowing */

	if (!ranks || ranks > SHMBELL_FW_MAX_RANKS || lenders > ranks || memory > most ||
	    common > most || loans > most)
		return false;
	while (ranks * slots * 64 > 0x100000)
		slots /= 2;
	layout->ranks = ranks;
	layout->slots = slots;
	layout->record_bytes = slots >= 1024 ? 8192 : slots <= 128 ? 1024 : slots * 8;
	layout->blocks = ranks > 128 ? 20 : 48;
	layout->pair_stride = (size_t)shmbell_fw_align(
		128 + (slots + shmbell_fw_data_slots(layout->record_bytes) - 1) * 64, 128);
	layout->common_bytes = (size_t)common;
	layout->memory_bytes = (size_t)memory;
	layout->memory_stride = (size_t)shmbell_fw_align(memory, 0x10000);

	shmbell_fw_place(&end, ranks, 8); /* steps */
	shmbell_fw_place(&end, 256, 64); /* CPU notes */
	layout->rank = shmbell_fw_place(&end, ranks, 4 * SHMBELL_FW_RANK_WORDS);
	layout->pairs = shmbell_fw_place(&end, ranks * ranks, layout->pair_stride);
	shmbell_fw_place(&end, 2 * ranks, (ranks > 64 ? 0x8000 : 0x20000) + 128); /* stages */
	layout->pools = shmbell_fw_place(&end, ranks * layout->blocks, SHMBELL_FW_BLOCK_BYTES);
	if (lenders)
		shmbell_fw_place_loans(layout, &end, (uint32_t)lenders, loans);
	end = shmbell_fw_align(end, 0x10000);
	layout->common = shmbell_fw_place(&end, 1, shmbell_fw_align(common, 0x10000));
	layout->memory = shmbell_fw_place(&end, ranks, shmbell_fw_align(memory, 0x10000));
	return end == shmbell_fw_load64(format + SHMBELL_FW_HEADER_SIZE) && end <= bytes;
}

#endif /* SHMBELL_FIRMWARE_LAYOUT_H */
