// SPDX-License-Identifier: MIT
/* Rank tables, and the packets of hccl: from a stand-in for libhccd.so. */
#include "network.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "transport/hccl/wire.h"

#define HEAD_BYTES (DATA_OFFSET + COLLECTIVE_HEADER_BYTES)
#define PATH_BYTES 32
#define IDS 4
#define MOST_TURNS 1000

static struct {
	bool greeted[MOST_RANKS];
	uint8_t owed[MOST_RANKS][LANES]; /* credit */
	struct header rts[MOST_RANKS][IDS + 1]; /* the latest with each id */
	struct header
		asked[MOST_RANKS]; /* the latest with a CTS; its bytes are those still to send */
	bool slow; /* sends stay under way */
	int failure; /* of the next transfer */
	size_t length; /* of the packet that was probed, which is zero after its head */
	char head[HEAD_BYTES];
} hccd;

/* Requests point to one of these. */
static char sending, fetching;

static void build(struct input *input, int rank)
{
	struct header *asked = &hccd.asked[rank];
	uint32_t kind = take_below(input, HCCL_BULK + 4), choice = take_below(input, 256);
	struct header header = { .kind = (uint8_t)kind,
				 .id = choice % IDS + 1,
				 .tag = choice / 4 % 4 };

	if (!hccd.greeted[rank] && choice < 240)
		header.kind = HCCL_HELLO;
	else if (kind > HCCL_BULK)
		header.kind = kind == HCCL_BULK + 1 ? HCCL_EAGER : HCCL_COLLECTIVE;
	hccd.greeted[rank] = true;
	header.context = header.kind == HCCL_HELLO ? HCCL_VERSION : choice % 32 == 31;
	if (choice & 32) {
		memcpy(header.credit, hccd.owed[rank], sizeof(header.credit));
		memset(hccd.owed[rank], 0, sizeof(header.credit));
	}
	memset(hccd.head, 0, sizeof(hccd.head));
	if (header.kind == HCCL_COLLECTIVE)
		header.bytes = COLLECTIVE_HEADER_BYTES + take_note(input, hccd.head + DATA_OFFSET);
	else
		header.bytes = take_length(input, asked->bytes);
	if (is_rts(header.kind))
		hccd.rts[rank][header.id] = header;
	if (header.kind == HCCL_LAST && asked->bytes)
		header.id = asked->id;
	if (lane_of(header.kind) == LANE_FRAGMENTS)
		asked->bytes -= min_u64(asked->bytes, BULK_BYTES);

	if (header.kind == HCCL_EAGER || header.kind == HCCL_LAST || header.kind == HCCL_COLLECTIVE)
		hccd.length = DATA_OFFSET + header.bytes;
	else if (header.kind == HCCL_BULK)
		hccd.length = BULK_BYTES;
	else
		hccd.length = header.kind ? sizeof(header) : choice % 32;
	take_damage(input, &header, sizeof(header));
	memcpy(hccd.head, &header, sizeof(header));
}

static int probe(int from, int tag UNUSED, void *comm UNUSED, int *found, void **message,
		 struct hccd_status *status)
{
	struct input recipe;

	*found = recipes_next(from, &recipe);
	if (*found)
		build(&recipe, from);
	*message = &fetching;
	*status = (struct hccd_status){ .rank = from, .count = (int)hccd.length };
	return 0;
}

/* Like the library's, it writes all that was sent. */
static int fetch(void *data, int count UNUSED, int type UNUSED, void **message, void **request)
{
	if (hccd.length) {
		memset(data, 0, hccd.length);
		memcpy(data, hccd.head, min_u64(hccd.length, HEAD_BYTES));
	}
	*request = *message;
	return 0;
}

static int send_packet(void *data, int count, int type UNUSED, int to, int tag UNUSED,
		       void *comm UNUSED, void **request)
{
	const struct hccl_packet *packet =
		data ? container_of(data, struct hccl_packet, room) : NULL;

	if (packet && packet->header.kind == HCCL_COLLECTIVE)
		note_remember(packet->data, (size_t)count - HEAD_BYTES);
	if (packet && packet->header.kind == HCCL_CTS && packet->header.id <= IDS)
		hccd.asked[to] = hccd.rts[to][packet->header.id];
	if (packet && lane_of(packet->header.kind) != LANE_FREE)
		hccd.owed[to][lane_of(packet->header.kind)]++;
	*request = &sending;
	return 0;
}

static int test(int count UNUSED, void **requests, int *done_count, int *done_index,
		struct hccd_status *done)
{
	*done_count = *requests == &fetching || !hccd.slow;
	*done_index = 0;
	done->error = hccd.failure;
	hccd.failure = 0;
	if (*done_count && !done->error)
		*requests = NULL;
	return 0;
}

static int init(const char *table UNUSED, uint32_t rank UNUSED,
		const struct hccd_attributes *attributes UNUSED, void **comm)
{
	*comm = &hccd;
	return 0;
}

static int finalize(void *comm UNUSED)
{
	return 0;
}

static int register_memory(void *comm UNUSED, void *data UNUSED, uint64_t bytes UNUSED)
{
	return 0;
}

static int unregister_memory(void *comm UNUSED, void *data UNUSED)
{
	return 0;
}

typeof(shmbell_vendor_open) __real_shmbell_vendor_open;
typeof(shmbell_vendor_table) __real_shmbell_vendor_table;

/* Jansson is the real one, and is opened once. */
int __wrap_shmbell_vendor_open(const struct shmbell_vendor_spec *spec, const char *path,
			       struct shmbell_vendor **vendor)
{
	static struct shmbell_vendor *jansson;

	if (spec != &hccd_spec && !jansson)
		EXPECT(!__real_shmbell_vendor_open(spec, path, &jansson));
	*vendor = spec == &hccd_spec ? NULL : jansson;
	return 0;
}

const void *__wrap_shmbell_vendor_table(const struct shmbell_vendor *vendor)
{
	static const struct hccd_calls calls = {
		.HcclInitComm = init,
		.HcclFinalizeComm = finalize,
		.HcclIsend = send_packet,
		.HcclImprobe = probe,
		.HcclImrecv = fetch,
		.HcclTestSome = test,
		.HcclRegisterMemory = register_memory,
		.HcclUnregisterMemory = unregister_memory,
	};

	return vendor ? __real_shmbell_vendor_table(vendor) : &calls;
}

void __wrap_shmbell_vendor_close(struct shmbell_vendor *vendor UNUSED)
{
}

/* Gives its descriptor. */
static int make_file(const void *data, size_t bytes, char path[PATH_BYTES])
{
	int fd = memfd_create("table", MFD_CLOEXEC);

	EXPECT(write(fd, data, bytes) == (ssize_t)bytes);
	snprintf(path, PATH_BYTES, "/proc/self/fd/%d", fd);
	return fd;
}

static void step(struct input *input)
{
	uint32_t choice = take_below(input, 256);

	if (choice % 16 < 6) {
		member_call(input, &member);
	} else if (choice % 16 == 6) {
		member_collective(input, &member);
	} else if (choice % 16 < 15) {
		recipes_add(input, (int)(choice / 16 % MOST_RANKS));
	} else {
		serial_run_services();
		hccd.slow = choice & 16;
		hccd.failure = choice >= 240 ? HCCD_INTERNAL : choice >= 224 ? HCCD_TIMEOUT : 0;
	}
}

void fuzz_hccl(struct input *input)
{
	struct shmbell_config config = take_config(input);
	char table[64 * (MOST_RANKS + 2)], address[2 * PATH_BYTES] = "hccl:";
	char *end = stpcpy(table, "{\"version\":\"1.1\",\"status\":\"completed\","
				  "\"collective_id\":\"\",\"node_list\":[{\"ranks\":[");
	uint32_t ips = take_below(input, MOST_RANKS) + 1;
	int fd;

	for (int rank = 0; rank < config.ranks; rank++)
		end += sprintf(end, "%s{\"rank_id\":\"%d\",\"rank_ip\":\"::%u\"}", rank ? "," : "",
			       rank, (uint32_t)rank % ips);
	end = stpcpy(end, "]}]}");
	fd = make_file(table, (size_t)(end - table), address + strlen(address));
	memset(&hccd, 0, sizeof(hccd));
	config.rank = (int32_t)take_below(input, (uint32_t)config.ranks);
	EXPECT(!shmbell_join(address, &config, &member.group));
	close(fd);
	for (int i = 0; i < MOST_STEPS && input->left; i++)
		step(input);
	member_leave(&member);
	/* The wire takes what is still to come, and goes once its sends are over. */
	for (int turns = 0; serial_run_services(); turns++) {
		EXPECT(turns < MOST_TURNS);
		serial_run_thread();
		serial_now += 10 * MILLISECOND;
		hccd.slow = false;
	}
}

static int read_table(const void *data, size_t bytes, struct rank_table *table)
{
	char path[PATH_BYTES];
	int fd = make_file(data, bytes, path), ret = rank_table_read(path, table);

	close(fd);
	return expect_result(ret, EINVAL);
}

/* Peers compare the text, so it must come out alike when it is read again, from UTF-16. */
static void check_encodings(const struct rank_table *table)
{
	uint16_t *units = zeroed((strlen(table->text) + 1) * sizeof(*units)), *end = units;
	const unsigned char *at = (const void *)table->text;
	struct rank_table again;

	for (*end++ = 0xfeff; *at && *at < 0x80;)
		*end++ = *at++;
	if (!*at) {
		EXPECT(!read_table(units, (size_t)(end - units) * sizeof(*units), &again));
		EXPECT(!strcmp(again.text, table->text) && again.ranks == table->ranks &&
		       !memcmp(again.entries, table->entries, sizeof(again.entries)));
		free(again.text);
	}
	free(units);
}

void fuzz_rank_table(struct input *input)
{
	struct rank_table table;

	if (!read_table(input->data, input->left, &table)) {
		EXPECT(table.ranks > 0);
		check_encodings(&table);
	}
	free(table.text);
}
