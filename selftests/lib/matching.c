// SPDX-License-Identifier: MIT
/* Which receive gets which message: masks, long unmatched messages, and long lists. */
#include "requests.h"

#define MANY 10000

CASE(a_mask_compares_only_its_own_bits, MESSAGES)
{
	static const struct {
		uint64_t tag, mask, misses, hits;
	} rows[] = {
		{ 0x12ab, 0xff00, 0x13ab, 0xf12cd },
		{ 1ULL << 63, 1ULL << 63, INT64_MAX, (1ULL << 63) + 5 },
		{ 0, 0xffffffff00000000, 1ULL << 32, UINT32_MAX },
		{ 0x5, 0x8000000000000001, 0x8000000000000005, 0x7ffffffffffffff1 },
		{ 7, SHMBELL_WHOLE_TAG, 7 + (1ULL << 40), 7 },
		{ UINT64_MAX - 1, UINT64_MAX - 1, UINT64_MAX - 2, UINT64_MAX - 1 },
	};
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (size_t i = 0; i < 2 * ARRAY_SIZE(rows); i++) {
		__auto_type row = rows[i / 2];
		struct transfer in;

		if (i % 2)
			in = post_masked(b, 0, row.tag, row.mask, 8);
		OK(put(a, 1, row.misses, 8));
		OK(put(a, 1, row.hits, 8));
		progress(b);
		if (!(i % 2))
			in = post_masked(b, 0, row.tag, row.mask, 8);
		RECEIVES(&in, NULL, 0, row.hits, 8);
		OK(take_next(b, 0, row.misses, 8));
	}
}

CASE(any_tag_ignores_the_mask_and_mask_0_the_tag, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer in[] = { post_masked(b, 0, SHMBELL_ANY_TAG, 0xff, 8),
				 post_masked(b, 0, 99, 0, 8) };

	for (int tag = 0; tag < 4; tag++)
		OK(put(a, 1, tag, 8));
	RECEIVES(&in[0], NULL, 0, 0, 8);
	RECEIVES(&in[1], NULL, 0, 1, 8);
	progress(b);
	in[0] = post_masked(b, 0, SHMBELL_ANY_TAG, 0xff, 8);
	in[1] = post_masked(b, 0, 99, 0, 8);
	RECEIVES(&in[0], NULL, 0, 2, 8);
	RECEIVES(&in[1], NULL, 0, 3, 8);
}

/* Receive n wants bit n. Message n has that bit and all higher ones, so the oldest must win. */
CASE(sixty_masks_at_once_keep_their_order, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	const uint64_t bits = (1ULL << 60) - 1;
	struct transfer in[60];

	for (int round = 0; round < 2; round++) {
		for (int n = 0; n < 60; n++)
			in[n] = post_masked(b, n % 3 ? 0 : SHMBELL_ANY_RANK, bits, 1ULL << n, 8);
		for (int i = 0; i < 60; i++) {
			OK(put(a, 1, bits << (i * 7 % 60) & bits, 8));
			progress(b);
		}
		for (int n = 0; n < 60; n++)
			RECEIVES(&in[n], NULL, 0, bits << n & bits, 8);

		for (int n = 60; n--;) {
			OK(put(a, 1, bits << n & bits, 8));
			progress(b);
		}
		for (int i = 0; i < 60; i++)
			in[i * 7 % 60] = post_masked(b, 0, bits, 1ULL << (i * 7 % 60), 8);
		for (int n = 0; n < 60; n++)
			RECEIVES(&in[n], NULL, 0, bits << n & bits, 8);
	}
}

static void overtake(struct shmbell_group *a, struct shmbell_group *b, size_t bytes)
{
	struct transfer out = start_send(a, 1, 1, bytes);

	OK(put_within(a, 1, 2, 8, 0));
	OK(put_within(a, 1, 3, 8, 0));
	/* The sender makes no more calls until the small one has arrived. */
	OK(take(b, 0, 3, 8));
	NEXT_IS(b, a, 1, bytes);
	NEXT_IS(b, a, 2, 8);
	OK(collect(&out, b));
}

CASE(a_small_message_passes_a_long_unmatched_one, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2);

	for (size_t bytes = 2 * KIB; bytes <= LARGE; bytes *= 4)
		overtake(a, b, bytes + 1);
}

CASE(a_small_message_passes_one_too_long_for_the_store, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, .store_bytes = 4 * KIB);

	for (size_t bytes = 4 * KIB; bytes <= OVERSIZE; bytes *= 2)
		overtake(a, b, bytes + 1);
}

/* All are sent from one buffer, and tell themselves apart by their length. */
static void overtake_many(struct shmbell_group *a, struct shmbell_group *b, size_t bytes)
{
	enum {
		COUNT = 300
	};
	static struct transfer out[COUNT];
	void *data = allocate(bytes + COUNT);
	struct transfer last, in;

	pattern_fill(data, bytes + COUNT, 1);
	for (int i = 0; i < COUNT; i++) {
		out[i] = (struct transfer){ .g = a };
		OK(shmbell_isend(a, 1, 1, data, bytes + i, &out[i].request));
	}
	for (size_t later = 8; later <= OVERSIZE; later *= 64) {
		last = start_send(a, 1, 2, later);
		in = post(b, 0, 2, later);
		RECEIVES(&in, a, 0, 2, later);
		OK(collect(&last, b));
	}
	for (int i = 0; i < COUNT; i++)
		NEXT_IS(b, a, 1, bytes + i);
	for (int i = 0; i < COUNT; i++)
		OK(outcome(&out[i], b));
	free(data);
}

CASE(later_messages_pass_many_that_are_each_too_long_for_the_store, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2);

	overtake_many(a, JOIN(1, 2, .store_bytes = 128 * KIB), 129 * KIB);
}

CASE(later_messages_pass_many_long_ones_that_together_pass_the_store, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2);

	overtake_many(a, JOIN(1, 2, .store_bytes = MIB), 100 * KIB);
}

CASE(a_long_message_that_just_fits_the_store_holds_up_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);

	for (size_t bytes = 63 * KIB; bytes <= 64 * KIB; bytes += 32) {
		struct transfer out[] = { start_send(a, 1, 1, bytes),
					  start_send(a, 1, 2, 100 * KIB), start_send(a, 1, 3, 8) };
		struct transfer in = post(b, 0, 3, 8);

		RECEIVES(&in, a, 0, 3, 8);
		NEXT_IS(b, a, 1, bytes);
		NEXT_IS(b, a, 2, 100 * KIB);
		for (size_t i = 0; i < ARRAY_SIZE(out); i++)
			OK(collect(&out[i], b));
	}
}

CASE(a_message_too_long_for_the_store_waits_at_its_sender, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct transfer out = start_send(a, 1, 1, OVERSIZE);

	exchange(a, b);
	CHECK(pending(&out));
	NEXT_IS(b, a, 1, OVERSIZE);
	OK(collect(&out, b));
}

enum order {
	FORWARD,
	REVERSE,
	SHUFFLED,
	ORDERS
};

static const int *arrange(enum order order)
{
	static int numbers[MANY];
	uint64_t seed = test_seed();

	for (int i = 0; i < MANY; i++) {
		int j = order == SHUFFLED ? (int)random_below(&seed, i + 1) : i;

		numbers[i] = numbers[j];
		numbers[j] = order == REVERSE ? MANY - 1 - i : i;
	}
	return numbers;
}

/* The number is in the middle of the tag, between bits that a masked receive must ignore. */
static uint64_t tag_of(int n)
{
	return (uint64_t)n << 24 | 0xa5000000000000c3;
}

static struct transfer post_number(struct shmbell_group *g, int n)
{
	shmbell_peer from = n % 2 ? 0 : SHMBELL_ANY_RANK;

	if (n % 3)
		return post(g, from, tag_of(n), 16);
	return post_masked(g, from, (uint64_t)n << 24, 0xffffULL << 24, 16);
}

static void put_number(struct shmbell_group *a, struct shmbell_group *b, int n)
{
	int result = put_within(a, 1, tag_of(n), n % 17, 0);

	if (result == -EAGAIN) {
		exchange(a, b);
		result = put_within(a, 1, tag_of(n), n % 17, 0);
	}
	OK(result);
}

CASE(ten_thousand_posted_receives_match_in_any_order, MESSAGES)
{
	static struct transfer in[MANY];
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (enum order order = FORWARD; order < ORDERS; order++) {
		const int *numbers = arrange(order);

		for (int n = 0; n < MANY; n++)
			in[n] = post_number(b, n);
		for (int i = 0; i < MANY; i++)
			put_number(a, b, numbers[i]);
		for (int n = 0; n < MANY; n++)
			RECEIVES(&in[n], NULL, 0, tag_of(n), n % 17);
		GIVES(-EAGAIN, recv_nothing(b, 0, 0));
	}
}

CASE(ten_thousand_unmatched_messages_match_in_any_order, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (enum order order = FORWARD; order < ORDERS; order++) {
		const int *numbers = arrange(order);

		for (int n = 0; n < MANY; n++)
			put_number(a, b, n);
		exchange(a, b);
		for (int i = 0; i < MANY; i++) {
			struct transfer in = post_number(b, numbers[i]);

			RECEIVES(&in, NULL, 0, tag_of(numbers[i]), numbers[i] % 17);
		}
		GIVES(-EAGAIN, recv_nothing(b, 0, 0));
	}
}
