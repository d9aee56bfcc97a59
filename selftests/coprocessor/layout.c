// SPDX-License-Identifier: MIT
/* The firmware header has its own copy of the layout. This holds it to the library's. */
#include <errno.h>

#include <kselftest_harness.h>
#undef ARRAY_SIZE

#include <shmbell/firmware.h>

#include "transport/peer.h"
#include "transport/shm/layout.h"

#define SAME(name, value) EXPECT_EQ((long long)SHMBELL_FW_##name, (long long)(value))
#define WORD(name, type, field) EXPECT_EQ(SHMBELL_FW_##name * 4UL, offsetof(struct type, field))
#define WORDS(name, type) EXPECT_EQ(SHMBELL_FW_##name * 4UL, sizeof(struct type))

TEST(the_header_is_the_same)
{
	SAME(MAGIC, SHMBELL_MAGIC);
	SAME(VERSION, SHMBELL_HEADER_VERSION);
	SAME(CHECK_BASIS, SHMBELL_CHECK_BASIS);
	SAME(CHECK_PRIME, SHMBELL_CHECK_PRIME);
	SAME(HEADER_BYTES, SHMBELL_HEADER_BYTES);
	SAME(MAX_RANKS, SHMBELL_MAX_RANKS);
	SAME(MAX_STATIONS, SHMBELL_MAX_STATIONS);
	SAME(CLAIM_ALL, SHMBELL_CLAIM_ALL);
	WORD(HEADER_MAGIC, shmbell_header, format.magic);
	WORD(HEADER_CHECK, shmbell_header, format.check);
	WORD(HEADER_VERSION, shmbell_header, format.version);
	WORD(HEADER_RUN, shmbell_header, format.run);
	WORD(HEADER_PROTOCOL, shmbell_header, format.shape.protocol);
	WORD(HEADER_RANKS, shmbell_header, format.shape.ranks);
	WORD(HEADER_SIZE, shmbell_header, format.shape.bytes);
	WORD(HEADER_MEMORY, shmbell_header, format.shape.params[PARAM_MEMORY_BYTES]);
	WORD(HEADER_COMMON, shmbell_header, format.shape.params[PARAM_COMMON_BYTES]);
	WORD(HEADER_LOANS, shmbell_header, format.shape.params[PARAM_LOAN_BYTES]);
	WORD(HEADER_LENDERS, shmbell_header, format.shape.params[PARAM_LENDERS]);
	WORDS(FORMAT_WORDS, shmbell_header_format);
	WORD(HEADER_EPOCH, shmbell_header, epoch);
	WORD(HEADER_STATUS, shmbell_header, rank);
	WORD(HEADER_STATION, shmbell_header, station);
	WORD(HEADER_WAKE, shmbell_header, wake);
	WORD(HEADER_CLAIM, shmbell_header, claim);
	WORD(HEADER_PROCESS, shmbell_header, process);
	WORD(STATUS_HOLDER, shmbell_rank_status, holder);
	WORD(STATUS_DIED, shmbell_rank_status, died);
	WORD(STATUS_HISTORY, shmbell_rank_status, history);
	WORDS(STATUS_WORDS, shmbell_rank_status);
	SAME(HELD, SHMBELL_HOLDER_HELD);
	SAME(LEFT, SHMBELL_HOLDER_LEFT);
	SAME(DIED, SHMBELL_HOLDER_DIED);
	SAME(STATE, SHMBELL_HOLDER_STATE_MASK);
	SAME(NEXT_GENERATION, 1 << SHMBELL_HOLDER_SHIFT);
}

TEST(ranks_and_pairs_are_the_same)
{
	SAME(PROTOCOL, SHM_PROTOCOL);
	WORD(RANK_USED, shm_rank, used);
	WORD(RANK_BOUND, shm_rank, bound);
	WORD(RANK_EAGER, shm_rank, eager_bytes);
	WORD(RANK_STORELESS, shm_rank, storeless);
	WORD(RANK_SLEEP, shm_rank, sleep);
	WORD(RANK_ANY_NEWS, shm_rank, any_news);
	WORD(RANK_NEWS, shm_rank, news);
	WORDS(RANK_WORDS, shm_rank);
	SAME(SLEEP_WAITING, SLEEP_WAITING);
	SAME(SLEEP_FLAGS, SLEEP_FLAGS);
	SAME(SLEEP_SERIAL, SLEEP_SERIAL);
	WORD(PAIR_POLL, shm_pair, poll);
	WORD(PAIR_HEAD, shm_pair, head);
	WORD(PAIR_GRANT, shm_pair, grant);
	WORD(PAIR_WANTS_ROOM, shm_pair, wants_room);
	WORD(PAIR_RING, shm_pair, ring);
	WORD(PAIR_RING_HOLDER, shm_pair, ring_holder);
	WORD(PAIR_ACK, shm_pair, ack);
	WORD(PAIR_LAST_OFFER, shm_pair, last_offer);
	WORDS(PAIR_SLOTS, shm_pair);
}

TEST(records_are_the_same)
{
	WORD(RECORD_STAMP, shm_record, stamp);
	WORD(RECORD_META, shm_record, meta);
	WORD(RECORD_TAG, shm_record, tag);
	WORD(RECORD_DATA, shm_record, data);
	WORD(RECORD_BLOCK, shm_record, block);
	WORD(HELLO_FROM, shm_record, hello.from);
	WORD(HELLO_TO, shm_record, hello.to);
	WORD(HELLO_DIED, shm_record, hello.died);
	WORD(ENVELOPE_BYTES, shm_record, message.bytes);
	WORD(ENVELOPE_ID, shm_record, message.id);
	WORD(ENVELOPE_FLAGS, shm_record, message.flags);
	WORDS(SLOT_WORDS, shm_record);
	SAME(WHOLE, RECORD_WHOLE);
	SAME(HELLO, RECORD_HELLO);
	SAME(START, RECORD_START);
	SAME(OFFER, RECORD_OFFER);
	SAME(WITHDRAW, RECORD_WITHDRAW);
	SAME(DATA, RECORD_DATA);
	SAME(BLOCK, RECORD_BLOCK);
	SAME(KIND_SHIFT, RECORD_KIND_SHIFT);
	SAME(BYTES_MASK, (1U << RECORD_KIND_SHIFT) - 1);
	SAME(OFFER_BLOCKING, OFFER_BLOCKING);
	SAME(OFFER_WITHDRAWN, OFFER_WITHDRAWN);
	SAME(WHOLE_BYTES, WHOLE_BYTES);
	SAME(BLOCK_BYTES, BLOCK_BYTES);
	for (uint32_t kind = 0; kind <= RECORD_BLOCK; kind++)
		for (uint32_t meta = kind << 24; meta <= (kind << 24 | BLOCK_BYTES); meta++)
			ASSERT_EQ(shmbell_fw_meta_slots(meta), meta_slots(meta));
}

TEST(errors_and_peers_are_the_same)
{
	SAME(EAGAIN, EAGAIN);
	SAME(ENOMEM, ENOMEM);
	SAME(EBUSY, EBUSY);
	SAME(EINVAL, EINVAL);
	SAME(EPIPE, EPIPE);
	SAME(EPROTO, EPROTO);
	SAME(EMSGSIZE, EMSGSIZE);
	SAME(ECONNRESET, ECONNRESET);
	SAME(ESHUTDOWN, ESHUTDOWN);
	SAME(EINPROGRESS, EINPROGRESS);
	SAME(ESTALE, ESTALE);
	SAME(ENOMEDIUM, ENOMEDIUM);
	SAME(ANY_RANK, SHMBELL_ANY_RANK);
	SAME(ALL_RANKS, SHMBELL_ALL_RANKS);
	SAME(COMMON, SHMBELL_COMMON);
	EXPECT_EQ(shmbell_fw_peer_of(255, holder_word(GENERATION_MASK, SHMBELL_HOLDER_HELD)),
		  peer_make(255, GENERATION_MASK));
}

static void compare(struct __test_metadata *_metadata, struct shmbell_shape shape)
{
	uint32_t format[SHMBELL_FW_FORMAT_WORDS] = { 0 };
	struct shmbell_fw_layout ours = { 0 };
	struct shm_layout theirs;

	ASSERT_TRUE(shm_layout_init(&theirs, &shape));
	shape.bytes = theirs.bytes;
	memcpy(format + SHMBELL_FW_HEADER_PROTOCOL, &shape, sizeof(shape));
	ASSERT_FALSE(shmbell_fw_layout_init(&ours, format, theirs.bytes - 1));
	ASSERT_TRUE(shmbell_fw_layout_init(&ours, format, theirs.bytes));
	ASSERT_EQ(ours.slots, theirs.slots);
	ASSERT_EQ(ours.record_bytes, theirs.record_bytes);
	ASSERT_EQ(ours.blocks, theirs.blocks);
	ASSERT_EQ(ours.rank, theirs.rank);
	ASSERT_EQ(ours.pairs, theirs.pairs);
	ASSERT_EQ(ours.pair_stride, theirs.pair_stride);
	ASSERT_EQ(ours.pools, theirs.pools);
	ASSERT_EQ(ours.common, theirs.common);
	ASSERT_EQ(ours.memory, theirs.memory);
	ASSERT_EQ(ours.memory_stride, theirs.memory_stride);
}

TEST(the_areas_lie_at_the_same_places_for_every_number_of_ranks)
{
	static const uint64_t sizes[] = { 0, 1, 65536, 1000001, 5ULL << 30 };

	for (uint32_t ranks = 1; ranks <= SHMBELL_MAX_RANKS; ranks++) {
		for (int i = 0; i < 5 * 5 * 5; i++) {
			struct shmbell_shape shape = { .protocol = SHM_PROTOCOL, .ranks = ranks };

			shape.params[PARAM_MEMORY_BYTES] = sizes[i % 5];
			shape.params[PARAM_COMMON_BYTES] = sizes[i / 5 % 5];
			shape.params[PARAM_LOAN_BYTES] = sizes[i / 25];
			shape.params[PARAM_LENDERS] = i / 25 ? i % ranks + 1 : 0;
			compare(_metadata, shape);
		}
	}
}

TEST_HARNESS_MAIN
