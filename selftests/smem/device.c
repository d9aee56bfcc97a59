// SPDX-License-Identifier: MIT
/* Symmetric memory, the choice of device, and <shmbell/smem.h>. */
#include <shmbell/smem.h>
#include <shmbell/vendor.h>

#include "support/frame.h"

#define GIB (1024ULL * MIB)

/* The CPU stands in for the device's kernels here, which only the CPU edition allows. */
static void use_all_areas(struct shmbell_group *g, uint64_t stride)
{
	int me = shmbell_rank(g);
	size_t bytes;
	char *common = shmbell_memory(g, SHMBELL_COMMON, &bytes), *first;

	CHECK_EQ(bytes, 2 * MIB);
	first = shmbell_memory(g, 0, &bytes);
	CHECK_EQ(bytes, 4 * MIB);
	pattern_fill(shmbell_memory(g, me, NULL), bytes, me);
	if (me == 2)
		pattern_fill(common, 2 * MIB, 9);
	OK(shmbell_barrier(g, PATIENCE));
	for (int rank = 0; rank < 3; rank++) {
		CHECK_EQ((char *)shmbell_memory(g, rank, NULL) - first, rank * stride);
		CHECK(pattern_holds(shmbell_memory(g, rank, NULL), bytes, rank));
	}
	CHECK(pattern_holds(common, 2 * MIB, 9));
	OK(shmbell_barrier(g, PATIENCE));
}

static void share_memory(int rank)
{
	struct shmbell_group *g;

	set("SHMBELL_CPU_SMEM_VERSION", board->value[0] ? NULL : "1.0.0");
	OK(shmbell_join(address,
			CONFIG(rank, 3, .memory_bytes = 2 * MIB + 1, .common_bytes = 1,
			       .timeout_ns = PATIENCE),
			&g));
	use_all_areas(g, board->value[0] ? GIB : 6 * MIB);
	shmbell_leave(g);
}

CASE(sizes_round_up_and_the_stride_is_the_librarys, 0)
{
	for (int later = 0; later < 2; later++) {
		pid_t pids[3];

		board->value[0] = later;
		for (int rank = 0; rank < 3; rank++)
			pids[rank] = start(share_memory, rank);
		for (int rank = 0; rank < 3; rank++)
			reap(pids[rank]);
	}
}

CASE(the_backend_never_touches_the_memory, 0)
{
	struct shmbell_group *g;

	set("SHMBELL_CPU_SMEM_PROTECT", "1");
	g = JOIN(0, 1, .memory_bytes = 1);
	CHECK(shmbell_memory(g, 0, NULL));
	CHECK(!shmbell_memory(g, SHMBELL_COMMON, NULL));
	workout(g);
	leave(g);
	CHECK(!shmbell_memory(JOIN(0, 1), 0, NULL));
}

CASE(memory_beyond_the_librarys_limits_fails_with_both, 0)
{
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .memory_bytes = 64 * GIB + 1));
	SAYS("68719476737 bytes");
	SAYS("68719476736 bytes");
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .memory_bytes = 64 * GIB, .common_bytes = 1));
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .memory_bytes = UINT64_MAX, .common_bytes = UINT64_MAX));
	GIVES(-ENOMEM, TRY_JOIN(0, 256, .memory_bytes = 33 * GIB));
	SAYS("32 GiB");
}

static void uses_device(int device)
{
	forget_log();
	OK(TRY_JOIN(0, 1));
	CHECK(logged(text("uses device %d and the store at tcp://%s", device,
			  address + strlen(scheme))));
}

CASE(the_device_comes_from_the_environment, 0)
{
	static const char *const names[] = {
		"SLURM_LOCALID", "MPI_LOCALRANKID",    "OMPI_COMM_WORLD_LOCAL_RANK",
		"LOCAL_RANK",	 "SHMBELL_LOCAL_RANK", "SHMBELL_ASCEND_DEVICE"
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		set(names[i], NULL);
	keep_log(SHMBELL_LOG_INFO);
	uses_device(0);
	for (int i = 0; i < (int)ARRAY_SIZE(names); i++) {
		set(names[i], text("%d", i + 1));
		uses_device(i + 1);
	}
	set("SHMBELL_ASCEND_DEVICE", "65536");
	GIVES(-EINVAL, TRY_JOIN(0, 1));
	SAYS("SHMBELL_ASCEND_DEVICE is '65536'");
}

/* What a kernel would find. */
static const void *context_on_device(uint32_t *bytes)
{
	const struct shmbell_vendor_spec spec = { .size = sizeof(spec), .file = "libmf_smem.so" };
	const void *(*read_context)(uint32_t id, uint32_t * bytes);
	struct shmbell_vendor *vendor;
	const void *context;

	OK(shmbell_vendor_open(&spec, NULL, &vendor));
	read_context = shmbell_vendor_symbol(vendor, "smem_cpu_extra_context");
	context = read_context(0, bytes);
	shmbell_vendor_close(vendor);
	return context;
}

static void set_own_context(struct shmbell_group *g)
{
	static char data[SHMBELL_SMEM_CONTEXT_BYTES + 1];
	size_t size = shmbell_rank(g) ? 1 : SHMBELL_SMEM_CONTEXT_BYTES;
	uint32_t bytes;

	GIVES(-EINVAL, shmbell_smem_set_context(g, data, sizeof(data), PATIENCE));
	SAYS("65537");
	GIVES(-EINVAL, shmbell_smem_set_context(g, data, 0, PATIENCE));
	GIVES(-EINVAL, shmbell_smem_set_context(g, NULL, 1, PATIENCE));
	GIVES(-EINVAL, shmbell_smem_set_context(g, data, 1, -1));
	GIVES(-EAGAIN, shmbell_smem_set_context(g, data, 1, 0));
	CHECK(!context_on_device(&bytes));

	/* Rank 0 has entered a barrier that rank 1 is late for. */
	if (shmbell_rank(g))
		await(1);
	else
		GIVES(-ETIMEDOUT, shmbell_barrier(g, BRIEF));
	pattern_fill(data, size, shmbell_rank(g));
	OK(shmbell_smem_set_context(g, data, size, PATIENCE));
	reach(1);
	OK(shmbell_barrier(g, PATIENCE));
	CHECK(pattern_holds(context_on_device(&bytes), size, shmbell_rank(g)));
	CHECK_EQ(bytes, size);
}

CASE(the_context_reaches_this_ranks_device_only, 0)
{
	ON_ALL_RANKS(set_own_context, 2);
}

static int set_often(struct shmbell_group *g, int64_t timeout)
{
	char data[4096];
	int result = 0;

	memset(data, (int)gettid(), sizeof(data));
	for (int i = 0; i < 50 && !result; i++)
		result = shmbell_smem_set_context(g, data, sizeof(data), timeout);
	return result;
}

CASE(threads_take_turns_with_the_context, 0)
{
	struct shmbell_group *g = JOIN(0, 1);
	struct background jobs[3];
	const char *context;
	uint32_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		background(&jobs[i], set_often, g);
	workout(g);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		FINISHES(0, &jobs[i]);
	context = context_on_device(&bytes);
	CHECK(bytes == 4096 && !memcmp(context, context + 1, bytes - 1));
}

CASE(a_context_that_timed_out_does_not_overtake_the_next, 0)
{
	struct shmbell_group *g;
	uint32_t bytes;
	int result;

	set("SHMBELL_CPU_SMEM_DELAY", "smem_shm_set_extra_context:200");
	g = JOIN(0, 1);
	EVENTUALLY((result = shmbell_smem_set_context(g, "old", 4, 1)));
	GIVES(-ETIMEDOUT, result);
	OK(shmbell_smem_set_context(g, "newer", 6, PATIENCE));
	CHECK(!strcmp(context_on_device(&bytes), "newer"));
}

static void check_reach(int rank)
{
	const uint32_t usual = SHMBELL_SMEM_MTE | SHMBELL_SMEM_SDMA;
	struct shmbell_group *g;
	uint32_t ways;

	set(rank ? "SHMBELL_ASCEND_RDMA" : "SHMBELL_CPU_SMEM_UNREACHABLE", "1");
	g = enter(rank, 2);
	OK(shmbell_smem_reach(g, 0, &ways));
	CHECK_EQ(ways, rank ? usual | SHMBELL_SMEM_RDMA : usual);
	OK(shmbell_smem_reach(g, 1, &ways));
	CHECK_EQ(ways, rank ? usual | SHMBELL_SMEM_RDMA : 0);
	OK(shmbell_smem_reach(g, 1, NULL));
	GIVES(-EINVAL, shmbell_smem_reach(g, 2, &ways));
	GIVES(-EINVAL, shmbell_smem_reach(g, SHMBELL_ANY_RANK, &ways));
	shmbell_leave(g);
}

CASE(reach_gives_what_the_library_says, 0)
{
	pid_t first = start(check_reach, 0);

	reap(start(check_reach, 1));
	reap(first);
	set("SHMBELL_CPU_SMEM_FAIL", "smem_shm_topology_can_reach:1");
	GIVES(-EIO, shmbell_smem_reach(JOIN(0, 1), 0, NULL));
	SAYS("reach on %s: smem_shm_topology_can_reach failed", address);
}

CASE(other_groups_refuse_both_calls, 0)
{
	struct shmbell_group *g = JOIN_AT(text("memfd:%s", region_name), 0, 1);

	GIVES(-EOPNOTSUPP, shmbell_smem_set_context(g, "x", 1, PATIENCE));
	GIVES(-EOPNOTSUPP, shmbell_smem_reach(g, 0, NULL));
	SAYS("only smem:");
	GIVES(-EINVAL, shmbell_smem_reach(NULL, 0, NULL));
}
