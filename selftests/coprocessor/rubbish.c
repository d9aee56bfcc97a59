// SPDX-License-Identifier: MIT
/* A peer is input for the firmware header too. */
#include "support/rig.h"

#define CAPACITY 40000

static shmbell_fw_word *from_rank_0(uint32_t position)
{
	return shmbell_fw_slot(&fw, shmbell_fw_pair(&fw, 0, 1), position);
}

/* CAPACITY bytes, just before memory that cannot be touched. */
static char *guarded_buffer(void)
{
	char *pages = mmap(NULL, 128 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	SYS(mprotect(pages, 64 * KIB, PROT_READ | PROT_WRITE));
	return pages + 64 * KIB - CAPACITY;
}

/* The queue holds a hello, a start at position 1, and then blocks. */
CASE(each_spoilt_field_breaks_only_that_queue, MESSAGES)
{
	static const struct {
		uint32_t position, word, value;
	} faults[] = {
		{ 0, SHMBELL_FW_HELLO_FROM, 0 },
		{ 0, SHMBELL_FW_HELLO_FROM, 2 },
		{ 1, SHMBELL_FW_RECORD_META, 7 << 24 },
		{ 1, SHMBELL_FW_RECORD_META, 8193 },
		{ 1, SHMBELL_FW_RECORD_META, SHMBELL_FW_OFFER << 24 },
		{ 1, SHMBELL_FW_RECORD_META, SHMBELL_FW_DATA << 24 },
		{ 1, SHMBELL_FW_ENVELOPE_BYTES, 0 },
		{ 1, SHMBELL_FW_ENVELOPE_BYTES, CAPACITY - 1 },
		{ 2, SHMBELL_FW_RECORD_META, SHMBELL_FW_BLOCK << 24 | 16385 },
		{ 2, SHMBELL_FW_RECORD_META, SHMBELL_FW_WHOLE << 24 },
		{ 2, SHMBELL_FW_RECORD_TAG, 1 },
		{ 2, SHMBELL_FW_RECORD_BLOCK, 48 },
	};
	struct shmbell_group *g = RIG(2);
	char *buffer = guarded_buffer();
	struct shmbell_fw_link fresh = links[0];

	OK(put(g, 1, 1, CAPACITY));
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		shmbell_fw_word *word = from_rank_0(faults[i].position) + faults[i].word;
		uint32_t right = *word;

		*word = faults[i].value;
		FW(-EPROTO, shmbell_fw_recv(&fw, SHMBELL_FW_ANY_RANK, buffer, CAPACITY, &got));
		CHECK_EQ(got.rank, 0);
		FW(-EAGAIN, fw_try(SHMBELL_FW_ANY_RANK));
		FW(-EPROTO, fw_try(0));
		FW(0, fw_put(g, 1, i, 10));
		fw_take(g, SHMBELL_FW_ANY_RANK, i, 10);
		*word = right;
		links[0] = fresh;
	}
	fw_take(g, 0, 1, CAPACITY);
}

CASE(a_head_beyond_the_tail_fails_a_send, MESSAGES)
{
	RIG(2);
	shmbell_fw_pair(&fw, 0, 1)[SHMBELL_FW_PAIR_HEAD] = 1;
	FW(-EPROTO, shmbell_fw_send(&fw, 0, 0, NULL, 0));
}

/* Mostly small, since other values seldom get past the first check. */
static uint32_t plausible(uint64_t *seed)
{
	static const uint32_t limits[] = { 1, 1, 2, 3, 64, 9000, 70000, UINT32_MAX };

	return random_below(seed, limits[random_below(seed, ARRAY_SIZE(limits))]);
}

static void scribble(uint64_t *seed)
{
	shmbell_fw_word *record = from_rank_0(links[0].in.head), *header = station.fw.memory;

	for (int i = SHMBELL_FW_RECORD_TAG; i < 8; i++)
		record[i] = i % 2 && random_below(seed, 4) ? 0 : plausible(seed);
	record[SHMBELL_FW_RECORD_META] = random_below(seed, 8) << 24 | (plausible(seed) & 0xffffff);
	record[SHMBELL_FW_RECORD_STAMP] = links[0].in.head + 1;
	shmbell_fw_pair(&fw, 0, 1)[random_below(seed, 20)] = plausible(seed);
	shmbell_fw_words_of(&fw, 0)[random_below(seed, 20)] = plausible(seed);
	header[SHMBELL_FW_HEADER_STATION] = plausible(seed);
	shmbell_fw_status_of(&station.fw, 0)[random_below(seed, 3)] =
		random_below(seed, 8) ? links[0].in.sender : plausible(seed);
}

CASE(random_records_stay_within_the_buffer_and_the_device, MESSAGES)
{
	char *buffer = guarded_buffer(), *data = patterned(CAPACITY, 1);
	int received = 0, refused = 0;
	uint64_t seed = test_seed();
	uint32_t rung;

	leave(RIG(2));
	for (int i = 0; i < 30000; i++) {
		int ret;

		if (links[0].in.broken) {
			shmbell_fw_leave(&fw);
			FW(0, fw_join(1));
		}
		links[0].in.mine = true;
		scribble(&seed);
		ret = shmbell_fw_recv(&fw, 0, buffer, CAPACITY, &got);
		CHECK(ret || got.bytes <= CAPACITY);
		received += !ret;
		refused += ret == -EPROTO;
		if (ret == -EMSGSIZE)
			FW(0, shmbell_fw_drop(&fw, 0));
		if (shmbell_fw_send(&fw, 0, 1, data, plausible(&seed) % CAPACITY) == -EBUSY)
			FW(0, shmbell_fw_withdraw(&fw, 0));
		shmbell_fw_ring(&fw, 0, 1);
		shmbell_fw_take_bells(&fw, &rung);
		shmbell_fw_arm(&fw);
	}
	CHECK_GE(received, 100);
	CHECK_GE(refused, 100);
	free(data);
}
