// SPDX-License-Identifier: MIT
#include "transport/fill.h"

#include <string.h>

#include "base/clock.h"

#ifdef __SSE2__
#include <emmintrin.h>

#define LINE 64
#define TIMED_BYTES (4 * KIB) /* a shorter copy is over before its stores are */
#define TIME_EVERY 64 /* blocks */
#define SLOW_NS_PER_KIB 120 /* below this, the reader's trips to memory would outweigh any gain */

/* mempcpy() with non-temporal stores. */
static void *copy_past_cache(void *to, const void *from, size_t bytes)
{
	size_t head = min_u64(-(uintptr_t)to % LINE, bytes), lines = (bytes - head) / LINE;
	const __m128i *source = (const void *)((const char *)from + head);
	__m128i *target = mempcpy(to, from, head);

	for (; lines; lines--, source += 4, target += 4) {
		_mm_stream_si128(target, _mm_loadu_si128(source));
		_mm_stream_si128(target + 1, _mm_loadu_si128(source + 1));
		_mm_stream_si128(target + 2, _mm_loadu_si128(source + 2));
		_mm_stream_si128(target + 3, _mm_loadu_si128(source + 3));
	}
	/* Orders them before the record's stamp, which a release alone does not. */
	_mm_sfence();
	return mempcpy(target, source, (bytes - head) % LINE);
}

static void time_block(struct filler *filler, struct payload *payload, char *block, size_t bytes)
{
	bool past_cache =
		filler->ns_per_kib[0] > SLOW_NS_PER_KIB && filler->blocks / TIME_EVERY % 2;
	uint32_t *known = &filler->ns_per_kib[past_cache];
	int64_t start = clock_now();
	uint64_t took;

	payload_gather(payload, block, bytes, past_cache ? copy_past_cache : mempcpy);
	took = min_u64((uint64_t)(clock_now() - start) * KIB / bytes, MILLISECOND) + 1;
	/* An interrupt or a page fault only ever adds, so a rise is believed slowly. */
	*known = (uint32_t)(*known ? min_u64(took, *known + *known / 4 + 1) : took);
	filler->past_cache =
		filler->ns_per_kib[1] &&
		filler->ns_per_kib[0] > max_u64(SLOW_NS_PER_KIB, filler->ns_per_kib[1] * 3ULL / 2);
}

void fill_block(struct filler *filler, struct payload *payload, char *block, size_t bytes)
{
	if (bytes >= TIMED_BYTES && !(++filler->blocks % TIME_EVERY))
		time_block(filler, payload, block, bytes);
	else
		payload_gather(payload, block, bytes,
			       filler->past_cache ? copy_past_cache : mempcpy);
}
#else
void fill_block(struct filler *filler UNUSED, struct payload *payload, char *block, size_t bytes)
{
	payload_gather(payload, block, bytes, mempcpy);
}
#endif
