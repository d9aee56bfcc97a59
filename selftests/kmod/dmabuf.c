// SPDX-License-Identifier: MIT
/* A range of a region as a dma-buf. The guest has loaded vgem and kernel/importer.c. */
#include <linux/dma-buf.h>
#include <sys/resource.h>

#include <shmbell/dmabuf.h>
#include <shmbell/info.h>
#include <shmbell/loan.h>

#include "kernel/importer.h"
#include "raw.h"

#define PAGE ((size_t)getpagesize())
#define COST (2 * PAGE) /* of a small export, in its maker's cap */

/* DRM's, whose header libc lacks. */
struct prime_handle {
	uint32_t handle, flags;
	int32_t fd;
};

#define PRIME_HANDLE_TO_FD _IOWR('d', 0x2d, struct prime_handle)
#define PRIME_FD_TO_HANDLE _IOWR('d', 0x2e, struct prime_handle)

static int export_flags(int rank, uint64_t offset, uint64_t bytes, uint32_t flags)
{
	struct shmbell_ioc_export arg = {
		.size = sizeof(arg),
		.flags = flags,
		.offset = offset,
		.bytes = bytes,
	};

	return call(rank, SHMBELL_IOC_EXPORT, &arg);
}

static int export(int rank, uint64_t offset, uint64_t bytes)
{
	return export_flags(rank, offset, bytes, 0);
}

/* No two words are alike, so a page from the wrong place shows. */
static void fill(void *memory, size_t bytes, uint32_t seed)
{
	for (size_t i = 0; i < bytes / 4; i++)
		((uint32_t *)memory)[i] = seed << 24 | i;
}

static int import(int dmabuf, unsigned long way)
{
	int fd = open("/dev/importer", O_RDONLY | O_CLOEXEC);

	return fd < 0 || ioctl(fd, way, dmabuf) ? -errno : fd;
}

/* Whether the importer reads these bytes, and no more. */
static bool reads(int importer, const void *expected, size_t bytes)
{
	char *seen = malloc(bytes + 1);
	size_t done = 0;
	ssize_t got;
	bool same;

	while ((got = pread(importer, seen + done, bytes + 1 - done, (off_t)done)) > 0)
		done += got;
	same = !got && done == bytes && !memcmp(seen, expected, bytes);
	free(seen);
	return same;
}

static int try_map(int fd, size_t bytes, int protection, int flags, off_t offset)
{
	return mmap(NULL, bytes, protection, flags, fd, offset) == MAP_FAILED ? -errno : 0;
}

static int sync_for_cpu(int dmabuf, uint64_t when)
{
	struct dma_buf_sync sync = { .flags = when | DMA_BUF_SYNC_RW };

	return call(dmabuf, DMA_BUF_IOCTL_SYNC, &sync);
}

TEST(an_importer_reads_the_range_itself_and_not_a_copy)
{
	const size_t bytes = 4 * MIB, offset = 3 * PAGE, length = bytes - 5 * PAGE;
	int rank = join_bytes(0, bytes), dmabuf = export(rank, offset, length);
	int attached = import(dmabuf, IMPORTER_ATTACH), mapped = import(dmabuf, IMPORTER_VMAP);
	char *memory = map_memory(rank, bytes);

	ASSERT_TRUE(info().features & SHMBELL_INFO_DMABUF);
	OK(dmabuf);
	OK(attached);
	OK(mapped);
	SAME(FD_CLOEXEC, fcntl(dmabuf, F_GETFD));
	SAME(length, lseek(dmabuf, 0, SEEK_END));
	for (uint32_t seed = 1; seed <= 2; seed++) {
		OK(sync_for_cpu(dmabuf, DMA_BUF_SYNC_START));
		fill(memory, bytes, seed);
		OK(sync_for_cpu(dmabuf, DMA_BUF_SYNC_END));
		SAME(true, reads(attached, memory + offset, length));
		SAME(true, reads(mapped, memory + offset, length));
	}
}

TEST(its_mapping_is_the_range)
{
	int rank = join(0), dmabuf = export(rank, PAGE, 3 * PAGE);
	char *memory = map_memory(rank, BYTES);
	char *view = must_map(2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, (off_t)PAGE);

	fill(memory, BYTES, 1);
	SAME(0, memcmp(view, memory + 2 * PAGE, 2 * PAGE));
	view[2 * PAGE - 1] = 42;
	SAME(42, memory[4 * PAGE - 1]);
	SAME(-EINVAL, try_map(dmabuf, 4 * PAGE, PROT_READ, MAP_SHARED, 0));
	SAME(-EINVAL, try_map(dmabuf, PAGE, PROT_READ, MAP_SHARED, (off_t)(3 * PAGE)));
	SAME(-EINVAL, try_map(dmabuf, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, 0));
	ASSERT_EQ(MAP_FAILED, mremap(view, 2 * PAGE, 3 * PAGE, MREMAP_MAYMOVE));
}

TEST(a_read_only_one_cannot_be_mapped_for_writing)
{
	int rank = join(0), dmabuf = export_flags(rank, 0, PAGE, SHMBELL_EXPORT_READ_ONLY);
	char *view = must_map(PAGE, PROT_READ, MAP_SHARED, dmabuf, 0);

	*(char *)map_memory(rank, BYTES) = 42;
	SAME(42, view[0]);
	SAME(-EACCES, try_map(dmabuf, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, 0));
	SAME(-1, mprotect(view, PAGE, PROT_READ | PROT_WRITE));
	SAME(EACCES, errno);
}

TEST(it_does_not_keep_the_rank)
{
	const volatile struct shmbell_status_page *status = map_status(join(0));
	int rank = join(1);

	OK(export(rank, 0, PAGE));
	close(rank);
	SAME(DIED(1), status->rank[1].holder);
	OK(join(1));
}

TEST(it_keeps_the_memory_but_not_the_name)
{
	int rank = join(0), dmabuf = export(rank, 0, BYTES);
	int importer = import(dmabuf, IMPORTER_ATTACH);
	char *memory = map_memory(rank, BYTES), expected[BYTES];

	fill(memory, BYTES, 1);
	memcpy(expected, memory, BYTES);
	munmap(memory, BYTES);
	close(dmabuf);
	close(rank);
	SAME(-ENOENT, join_flags(0, SHMBELL_JOIN_ATTACH));
	SAME(BYTES + COST, info().used_bytes);

	OK(rank = join_flags(0, SHMBELL_JOIN_EXCLUSIVE));
	fill(map_memory(rank, BYTES), BYTES, 2);
	SAME(true, reads(importer, expected, BYTES));
	close(importer);
	SAME(BYTES, info().used_bytes);
	SAME(1, info().used_regions);
}

TEST(vgem_imports_it_and_hands_it_on)
{
	int vgem = open("/dev/dri/renderD128", O_RDWR | O_CLOEXEC), rank = join(0);
	struct prime_handle prime = { .fd = export(rank, PAGE, PAGE) };
	char *memory = map_memory(rank, BYTES);

	if (vgem < 0 && !access("/proc/self/fail-nth", F_OK))
		SKIP(return, "the debug kernel has no DRM");
	OK(vgem);
	OK(call(vgem, PRIME_FD_TO_HANDLE, &prime));
	memory[PAGE] = 42;
	munmap(memory, BYTES);
	close(prime.fd);
	close(rank);
	SAME(BYTES + COST, info().used_bytes);

	OK(call(vgem, PRIME_HANDLE_TO_FD, &prime));
	memory = must_map(PAGE, PROT_READ, MAP_SHARED, prime.fd, 0);
	SAME(42, memory[0]);
	munmap(memory, PAGE);
	close(prime.fd);
	close(vgem);
	SAME(0, info().used_bytes);
}

TEST(a_bad_range_is_refused_and_leaves_nothing)
{
	int rank = join(0), next = dup(0);

	close(next);
	SAME(-EINVAL, export(rank, 0, 0));
	SAME(-EINVAL, export(rank, 1, PAGE));
	SAME(-EINVAL, export(rank, 0, PAGE + 1));
	SAME(-EINVAL, export(rank, PAGE, BYTES));
	SAME(-EINVAL, export(rank, BYTES, PAGE));
	SAME(-EINVAL, export(rank, 1ULL << 44, PAGE));
	SAME(-EINVAL, export(rank, -(uint64_t)PAGE, 2 * PAGE));
	SAME(-EINVAL, export(rank, PAGE, -(uint64_t)PAGE));
	SAME(next, dup(0));
	close(rank);
	SAME(0, info().used_bytes);
}

TEST(without_a_free_descriptor_nothing_is_kept)
{
	struct rlimit none = {};
	int rank = join(0);

	OK(setrlimit(RLIMIT_NOFILE, &none));
	SAME(-EMFILE, export(rank, 0, BYTES));
	close(rank);
	SAME(0, info().used_bytes);
}

FIXTURE(cap)
{
	uint64_t before;
};

FIXTURE_SETUP(cap)
{
	self->before = info().max_bytes;
}

FIXTURE_TEARDOWN(cap)
{
	become(0, 0, 0);
	write_number(PARAMETERS "max_user_bytes", self->before);
}

TEST_F(cap, exports_count_against_their_maker)
{
	const uint64_t bytes = 16 * MIB, cost = bytes / PAGE * 8 + PAGE;
	int rank = join_bytes(0, bytes), last = -1;

	OK(write_number(PARAMETERS "max_user_bytes", bytes + 10 * cost));
	for (int i = 0; i < 10; i++)
		OK(last = export(rank, 0, bytes));
	SAME(-EDQUOT, export(rank, 0, PAGE));
	SAME(bytes + 10 * cost, info().used_bytes);
	SAME(1, info().used_regions);
	close(last);
	OK(export(rank, 0, bytes));

	become(1000, 1000, 1000);
	OK(last = export(rank, 0, bytes));
	SAME(cost, info().used_bytes);
	SAME(0, info().used_regions);
	close(last);
	SAME(0, info().used_bytes);
}

/* The first page frame of ZONE_MOVABLE, which is the last zone that has RAM; or 0. */
static uint64_t first_movable_frame(void)
{
	FILE *file = fopen("/proc/zoneinfo", "re");
	bool movable = false;
	uint64_t frame = 0;
	char line[128];

	while (!frame && fgets(line, sizeof(line), file)) {
		if (!strncmp(line, "Node ", 5))
			movable = strstr(line, "Movable");
		else if (movable && strstr(line, "start_pfn:"))
			frame = strtoull(strchr(line, ':') + 1, NULL, 10);
	}
	fclose(file);
	return frame;
}

static size_t pages_from(uint64_t frame, const volatile char *memory, size_t bytes)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	size_t count = 0;
	uint64_t entry;

	for (size_t at = 0; at < bytes; at += PAGE) {
		(void)memory[at];
		if (pread(pagemap, &entry, 8, (off_t)((uintptr_t)&memory[at] / PAGE * 8)) != 8)
			abort();
		count += (entry & ((1ULL << 55) - 1)) >= frame;
	}
	close(pagemap);
	return count;
}

TEST(its_pages_leave_the_memory_that_can_go_offline)
{
	const size_t sizes[] = { MIB, 16 * MIB }; /* of small pages, and of huge ones */
	uint64_t movable = first_movable_frame();

	if (!movable)
		SKIP(return, "needs movablecore= on the kernel's command line");
	if (kernel_is_before("5.13"))
		SKIP(return, "before Linux 5.13, a long-term pin moves pages only out of CMA");
	for (int i = 0; i < 2; i++) {
		const size_t bytes = sizes[i], offset = bytes / 2 + PAGE, length = bytes - offset;
		int rank = join_bytes(0, bytes), dmabuf, importer;
		char *memory = map_memory(rank, bytes);

		fill(memory, bytes, 1);
		SAME(true, pages_from(movable, memory + offset, length) > 0);
		OK(dmabuf = export(rank, offset, length));
		SAME(0, pages_from(movable, memory + offset, length));
		SAME(1 << 24 | offset / 4, *(uint32_t *)(memory + offset));
		fill(memory, bytes, 2);
		OK(importer = import(dmabuf, IMPORTER_ATTACH));
		SAME(true, reads(importer, memory + offset, length));
		close(rank);
	}
}

/* Each is in the way while another moves a page out of the memory that can go offline. */
TEST(ranks_can_export_the_same_pages_at_once)
{
	const size_t sizes[] = { 4 * MIB, 16 * MIB };
	_Atomic int *ready = map_scratch();
	pid_t pids[RANKS];

	for (int i = 0; i < 2; i++) {
		for (int rank = 0; rank < RANKS; rank++) {
			IN_CHILD(pids[rank])
			{
				int fd = join_bytes(rank, sizes[i]);

				++*ready;
				UNTIL(*ready >= (i + 1) * RANKS);
				OK(export(fd, 0, sizes[i]));
			}
		}
		for (int rank = 0; rank < RANKS; rank++)
			SAME(0, reap(pids[rank]));
	}
}

static struct shmbell_group *join_group(const char *address)
{
	const struct shmbell_config config = {
		.size = sizeof(config),
		.rank = 1,
		.ranks = 2,
		.memory_bytes = BYTES,
		.common_bytes = BYTES,
		.loan_bytes = MIB,
	};
	struct shmbell_group *group;

	if (shmbell_join(address, &config, &group))
		abort();
	return group;
}

TEST(the_library_exports_memory_and_loans)
{
	struct shmbell_group *group = join_group("kernel:dmabuf");
	void *places[4] = { shmbell_memory(group, 0, NULL), shmbell_memory(group, 1, NULL),
			    shmbell_memory(group, SHMBELL_COMMON, NULL) };
	int dmabuf, importer = -1;
	char expected[BYTES];
	uint64_t features;

	OK(shmbell_features(group, &features));
	ASSERT_TRUE(features & SHMBELL_FEATURE_DMABUF);
	OK(shmbell_borrow(group, BYTES, &places[3], 0));
	for (int i = 0; i < 4; i++) {
		OK(dmabuf = shmbell_export(group, (char *)places[i] + PAGE, BYTES - PAGE, 0));
		SAME(FD_CLOEXEC, fcntl(dmabuf, F_GETFD));
		OK(importer = import(dmabuf, IMPORTER_ATTACH));
		fill(places[i], BYTES, i + 1);
		fill(expected, BYTES, i + 1);
		SAME(true, reads(importer, expected + PAGE, BYTES - PAGE));
	}
	OK(dmabuf = shmbell_export(group, places[0], PAGE, SHMBELL_EXPORT_READ_ONLY));
	SAME(-EACCES, try_map(dmabuf, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, 0));
	shmbell_leave(group);
	SAME(true, reads(importer, expected + PAGE, BYTES - PAGE));
}

#define REFUSED(error, text, result)                                \
	do {                                                        \
		SAME(-(error), result);                             \
		ASSERT_NE(NULL, strstr(shmbell_last_error(), text)) \
		TH_LOG("%s", shmbell_last_error());                 \
	} while (0)

TEST(the_librarys_export_takes_no_standard_descriptor)
{
	struct shmbell_group *group = join_group("kernel:dmabuf");

	OK(close(STDIN_FILENO));
	ASSERT_LT(STDERR_FILENO, shmbell_export(group, shmbell_memory(group, 1, NULL), PAGE, 0));
}

TEST_F(cap, the_library_names_it)
{
	struct shmbell_group *group = join_group("kernel:dmabuf");

	OK(write_number(PARAMETERS "max_user_bytes", info().used_bytes));
	REFUSED(ENOMEM, "max_user_bytes",
		shmbell_export(group, shmbell_memory(group, 1, NULL), PAGE, 0));
}

TEST(the_library_says_why_it_refuses)
{
	struct shmbell_group *group = join_group("kernel:dmabuf");
	char *memory = shmbell_memory(group, 1, NULL);
	uint64_t features;

	REFUSED(EINVAL, "page", shmbell_export(group, memory + 1, PAGE, 0));
	REFUSED(EINVAL, "page", shmbell_export(group, memory, PAGE + 1, 0));
	REFUSED(EINVAL, "page", shmbell_export(group, memory, 0, 0));
	REFUSED(EINVAL, "memory", shmbell_export(group, memory, BYTES + PAGE, 0));
	REFUSED(EINVAL, "memory", shmbell_export(group, memory, -PAGE, 0));
	REFUSED(EINVAL, "memory", shmbell_export(group, map_scratch(), PAGE, 0));
	REFUSED(EOPNOTSUPP, "flag", shmbell_export(group, memory, PAGE, 2));

	group = join_group("memfd:dmabuf");
	OK(shmbell_features(group, &features));
	ASSERT_FALSE(features & SHMBELL_FEATURE_DMABUF);
	REFUSED(EOPNOTSUPP,
		"memfd:", shmbell_export(group, shmbell_memory(group, 1, NULL), PAGE, 0));
}

TEST_HARNESS_MAIN
