// SPDX-License-Identifier: MIT
/*
 * A region without threads or descriptors. Ranks are claimed through a device's header by the real
 * steps, and as on memfd:, the status page and the event counts are in the vandal's reach.
 */
#include "region.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "transport/shm/join.h"
#include "region/ivshmem/ivshmem.h"
#include "loop/service.h"
#include "region/observe.h"

/* On either side: more than a 32-bit count of cache lines can span. */
#define GUARD_BYTES ((size_t)1 << 39)

struct standin {
	struct region region;
	struct ivshmem device;
	uint32_t run[2];
	uint32_t no_bells;
	bool lost;
};

struct world world;

static struct standin *to_standin(struct region *region)
{
	return container_of(region, struct standin, region);
}

static void map(int protection)
{
	EXPECT(mmap(world.header, world.bytes, protection,
		    MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED);
}

static void open_device(struct ivshmem *device, uint32_t station)
{
	memset(device->doorbells, -1, sizeof(device->doorbells));
	device->header = world.header;
	device->bytes = world.bytes;
	device->station = station;
}

void world_create(const struct shmbell_config *config)
{
	struct region_request request = { .device = world.device ? "fuzz" : NULL };
	struct ivshmem device;

	if (!world.header) {
		char *space = mmap(NULL, 2 * GUARD_BYTES, PROT_NONE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		EXPECT(space != MAP_FAILED);
		world.header = (void *)(space + GUARD_BYTES);
		world.memory = (char *)world.header + SHMBELL_HEADER_BYTES;
	}
	EXPECT(!shm_describe_request(&request, config));
	EXPECT(shm_layout_init(&world.layout, &request.shape));
	world.bytes = SHMBELL_HEADER_BYTES + request.shape.bytes;
	world.spoilt = false;
	pools_create();
	map(PROT_READ | PROT_WRITE);
	madvise(world.header, world.bytes, MADV_NOHUGEPAGE);
	open_device(&device, 0);
	EXPECT(!header_write(&device, &(struct shmbell_header_format){ .shape = request.shape }));
}

void world_destroy(void)
{
	pools_destroy();
	map(PROT_NONE);
	world.bytes = 0;
}

static void standin_leave(struct region *region)
{
	struct standin *standin = to_standin(region);

	if (!world.dying) {
		header_set(&standin->device, region->shape.ranks, (uint32_t)region->rank,
			   holder_word(region->generation, SHMBELL_HOLDER_LEFT));
		header_sign_off(&standin->device);
	}
	header_evict(&standin->device, standin->device.station);
	free(standin);
}

static void standin_wake(struct region *region, const struct rankset *ranks,
			 const struct rankset *polling UNUSED)
{
	for_each_rank(rank, ranks) {
		EXPECT((uint32_t)rank < region->shape.ranks);
		header_wake(&to_standin(region)->device, (uint32_t)rank);
		world.header->rank[rank].events++;
	}
}

/* The other ranks get a turn first. */
static int standin_sleep(struct region *region, uint32_t events, int64_t deadline)
{
	uint32_t epoch = world.header->epoch;

	interlude();
	if (*region->events == events && world.header->epoch == epoch)
		stopwatch_sleep(deadline);
	return 0;
}

static void standin_clear(struct region *region UNUSED)
{
}

static void standin_ring(struct region *region, const struct shmbell_target *target)
{
	struct rankset ranks = { 0 };

	for (unsigned int i = 0; i < ARRAY_SIZE(target->ranks); i++)
		rankset_set_word(&ranks, i, target->ranks[i]);
	standin_wake(region, &ranks, &ranks);
	for_each_rank(rank, &ranks)
		world.header->rank[rank].bells |= target->bells;
}

static uint32_t standin_take_bells(struct region *region)
{
	return fetch_set(&world.header->rank[region->rank].bells, 0);
}

static int standin_eventfd_out(struct region *region UNUSED, int fd UNUSED, uint32_t bells UNUSED)
{
	return 0;
}

static int standin_pid(struct region *region, int rank, uint32_t generation UNUSED)
{
	EXPECT((uint32_t)rank < region->shape.ranks);
	return 0;
}

static int standin_lost(struct region *region)
{
	struct standin *standin = to_standin(region);

	standin->lost |= !header_has_run(world.header, standin->run);
	return standin->lost ? -ESTALE : 0;
}

static const struct region_ops ram_ops = {
	.leave = standin_leave,
	.wake = standin_wake,
	.sleep = standin_sleep,
	.clear = standin_clear,
	.ring = standin_ring,
	.take_bells = standin_take_bells,
	.eventfd_out = standin_eventfd_out,
	.pool_cover = memfd_pool_cover,
	.pool_reserve = pools_reserve,
	.pool_free = pools_free,
	.pid = standin_pid,
};

static const struct region_ops device_ops = {
	.leave = standin_leave,
	.wake = standin_wake,
	.sleep = standin_sleep,
	.clear = standin_clear,
	.pid = standin_pid,
	.lost = standin_lost,
};

int __wrap_kernel_region_join(struct region_request *request, struct region **region)
{
	struct standin *standin = zeroed(sizeof(*standin));
	struct shmbell_rank_status *status = &world.header->rank[request->rank];
	struct shmbell_header_format format;
	uint32_t holder;
	int ret;

	open_device(&standin->device, request->rank);
	ret = header_read(&standin->device, &format);
	ret = ret ?: request->rank < format.shape.ranks ? 0 : -ERANGE;
	ret = ret ?: header_claim(&standin->device, &format, request->rank, &holder);
	if (ret) {
		free(standin);
		return region_refused(request, -ret, &format.shape, 0);
	}
	memcpy(standin->run, format.run, sizeof(standin->run));
	standin->region = (struct region){
		.ops = request->device ? &device_ops : &ram_ops,
		.shape = format.shape,
		.memory = world.memory,
		.status = header_status(world.header),
		.events = &status->events,
		.bells = request->device ? &standin->no_bells : &status->bells,
		.rank = (int)request->rank,
		.generation = word_generation(holder),
		.poll_fd = -1,
		.pool_fd = request->device ? -1 : world.pool_fd,
		.first_cpu = world.crowded ? 0 : request->rank,
	};
	*region = &standin->region;
	return 0;
}

bool __wrap_private_intact(int fd UNUSED)
{
	return true;
}

/* Requests advance only in calls. */
int __wrap_service_start(struct service *service UNUSED, service_fn *serve UNUSED)
{
	return 0;
}

void __wrap_service_schedule(struct service *service UNUSED, int64_t when UNUSED)
{
}

/* It trusts the shape as far as the observer of memfd: trusts the card. */
static int standin_observe(const struct region_name *name UNUSED, size_t bytes,
			   struct region_view *view)
{
	struct shmbell_shape shape = world.header->format.shape;

	if (!shape.ranks || shape.ranks > MAX_RANKS || shape.bytes != world.layout.bytes)
		return 0;
	view->shape = shape;
	view->memory = world.memory;
	view->mapped_bytes = min_u64(bytes, shape.bytes);
	for (uint32_t rank = 0; rank < shape.ranks; rank++)
		view->rank[rank].holder = world.header->rank[rank].holder;
	return 0;
}

static void standin_close(struct region_view *view UNUSED)
{
}

const struct observer __wrap_kernel_observer = {
	.scheme = "kernel:",
	.parse = region_name_parse,
	.open = standin_observe,
	.close = standin_close,
};

/* The rest keeps the machine out of a run. */

int __wrap_sched_getcpu(void)
{
	return 0;
}

/* The leak checker calls this too, between inputs. */
int __wrap_sched_yield(void)
{
	if (world.bytes)
		interlude();
	return 0;
}

ssize_t __wrap_getrandom(void *data, size_t bytes, unsigned int flags UNUSED)
{
	memset(data, 0x5a, bytes);
	return (ssize_t)bytes;
}

long __wrap_syscall(long number, ...)
{
	EXPECT(number == SYS_membarrier || number == SYS_get_mempolicy);
	errno = EPERM;
	return number == SYS_membarrier && world.membarrier ? 0 : -1;
}
