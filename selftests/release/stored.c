// SPDX-License-Identifier: MIT
/* A device's memory as a release left it. The record has the offset and value of each word not 0. */
#include "../server/serving.h"

#define RECORD "selftests/release/record/device-1"
#define SIZES .memory_bytes = 4096, .common_bytes = 4096, .loan_bytes = 4096

static void exchange(struct shmbell_group *from, struct shmbell_group *to, const char *words)
{
	char got[32];

	OK(shmbell_send(from, shmbell_rank(to), 7, words, strlen(words) + 1, PATIENCE));
	OK(shmbell_recv(to, shmbell_rank(from), 7, got, sizeof(got), NULL, PATIENCE));
	CHECK(!strcmp(got, words));
}

/* Ranks 0 and 1 leave with a message unread. Rank 2 has been rung, but never held. */
static void use_and_leave(void)
{
	struct shmbell_group *a = MEMBER(0, 3, SIZES), *b = MEMBER(1, 3, SIZES);

	stpcpy(shmbell_memory(a, 1, NULL), "rank 1's memory");
	stpcpy(shmbell_memory(a, SHMBELL_COMMON, NULL), "common memory");
	exchange(a, b, "read");
	OK(shmbell_send(a, 1, 7, "unread", sizeof("unread"), PATIENCE));
	OK(shmbell_ring(a, 2, 0x50));
	leave(a);
	leave(b);
}

static void write_record(const struct station *station, const char *path)
{
	const uint32_t *words = (const uint32_t *)station->header;
	FILE *file = fopen(path, "wxe");

	CHECK(file);
	for (size_t i = 0; i < station->bytes / 4; i++)
		if (words[i])
			fprintf(file, "%zx %x\n", 4 * i, words[i]);
	CHECK(!fclose(file));
}

static void read_record(const struct station *station, const char *path)
{
	uint32_t *words = memset(station->header, 0, station->bytes);
	FILE *file = fopen(path, "re");
	char line[32], *value;

	CHECK(file);
	while (fgets(line, sizeof(line), file)) {
		size_t offset = strtoul(line, &value, 16);

		CHECK(offset < station->bytes);
		words[offset / 4] = strtoul(value, NULL, 16);
	}
	fclose(file);
}

static void goes_on(void)
{
	struct shmbell_group *g[3];
	struct shmbell_peer_info info;
	uint32_t rung;

	for (int rank = 0; rank < 3; rank++) {
		g[rank] = MEMBER(rank, 3, SIZES);
		OK(shmbell_peer_inspect(g[rank], rank, &info));
		CHECK_EQ(info.generation, rank < 2 ? 2 : 1);
	}
	CHECK(!strcmp(shmbell_memory(g[0], 1, NULL), "rank 1's memory"));
	CHECK(!strcmp(shmbell_memory(g[0], SHMBELL_COMMON, NULL), "common memory"));
	OK(shmbell_wait(g[2], ~0U, &rung, 0));
	CHECK_EQ(rung, 0x50);
	exchange(g[0], g[1], "new");
	for (int rank = 0; rank < 3; rank++)
		leave(g[rank]);
}

/* With SHMBELL_TEST_RECORD=FILE, this makes the record for a new version of the layout. */
CASE(a_device_goes_on_from_this_build, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 3, SIZES), NULL);
	const char *path = getenv("SHMBELL_TEST_RECORD");
	struct station station = plug_in();

	use_and_leave();
	if (path)
		write_record(&station, path);
	goes_on();
	shmbell_server_stop(server);
}

CASE(a_device_goes_on_from_layout_1, 0)
{
	struct shmbell_server *server = serve(CONFIG(0, 2), OPTIONS(.bytes = 16 << 20));
	struct station station = plug_in();

	read_record(&station, RECORD);
	goes_on();
	shmbell_server_stop(server);
}
