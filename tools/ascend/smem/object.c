// SPDX-License-Identifier: MIT
/* Starting and stopping, and the objects. Each is a memfd: group, mapped again as one window. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "edition.h"

#define OBJECTS 64
#define SIZE_UNIT (2ULL << 20)
#define GIB (1ULL << 30)
#define MOST_MEMORY (64 * GIB)
#define WINDOWS_END 0x180000000000ULL

/* Lets one init, uninit or create run at a time, and guards what they set. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool initialised;
static int64_t control_timeout, started_at;
static uint64_t lowest_window;
static struct object objects[OBJECTS];

static int32_t check_ranks(uint32_t ranks, uint32_t rank)
{
	if (ranks > MOST_RANKS || rank >= ranks)
		return refuse(BAD_PARAMETER, "rank %u of %u is not possible; the limit is %d ranks",
			      rank, ranks, MOST_RANKS);
	return 0;
}

static int32_t start(const char *url, uint32_t rank, const struct smem_config *config)
{
	int32_t code = switches_read();

	code = code ?: switches_enter("cpu_smem_shm_init");
	code = code ?: store_open(url, !rank && config->start_store);
	if (code)
		return code;
	control_timeout = config->control_timeout * SECOND;
	started_at = now();
	lowest_window = WINDOWS_END;
	for (int id = 0; id < OBJECTS; id++)
		objects[id].creations = 0;
	initialised = true;
	return 0;
}

int32_t cpu_smem_shm_init(const char *url, uint32_t ranks, uint32_t rank, uint16_t device,
			  struct smem_config *config)
{
	int32_t code = 0;

	if (!url || !config)
		return refuse(BAD_PARAMETER, "the %s is NULL", url ? "config" : "URL");
	if (!config->init_timeout || !config->create_timeout || !config->control_timeout)
		return refuse(BAD_PARAMETER, "a timeout in the config is 0");
	if (!is_first_release() && !config->producers)
		return refuse(BAD_PARAMETER, "the config lacks what smem_shm_config_init wrote");
	if (check_ranks(ranks, rank))
		return BAD_PARAMETER;
	pthread_mutex_lock(&lock);
	if (!initialised) {
		code = start(url, rank, config);
		if (!code)
			say(LEVEL_INFO, "rank %u of %u uses device %u and the store at %s", rank,
			    ranks, device, url);
	}
	pthread_mutex_unlock(&lock);
	return code;
}

/* The real uninit first joins a thread, which sleeps from one heartbeat to the next. */
static void await_heartbeat(void)
{
	uint32_t period = switches.heartbeat_ms;

	say(LEVEL_DEBUG, "smem_shm_uninit begins");
	if (period)
		pause_for(period - (uint32_t)((now() - started_at) / MILLISECOND % period));
}

/* Objects that are still there stay, as in the real one. */
void cpu_smem_shm_uninit(uint32_t flags)
{
	(void)flags;
	pthread_mutex_lock(&lock);
	if (atomic_exchange(&initialised, false)) {
		await_heartbeat();
		store_close();
		say(LEVEL_INFO, "the store is closed");
	}
	pthread_mutex_unlock(&lock);
}

static uint64_t whole_gib(uint64_t bytes)
{
	return (bytes + GIB - 1) / GIB * GIB;
}

/* The address is only a wish, and is granted unless something else is there. */
static int32_t map_window(struct object *object, uint64_t bytes)
{
	uint64_t span = object->ranks * object->stride;
	void *window;

	if (span > PTRDIFF_MAX)
		return refuse(NO_MEMORY, "the window does not fit the address space");
	lowest_window -= whole_gib(span);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	window = mmap((void *)(uintptr_t)lowest_window, span, PROT_NONE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (window == MAP_FAILED)
		return refuse(NO_MEMORY, "cannot reserve the window: %s", strerror(errno));
	object->window = window;
	for (uint32_t rank = 0; rank < object->ranks && !switches.protect; rank++) {
		if (rank == switches.unreachable && rank != object->rank)
			continue;
		/* An old size of 0 asks for a second mapping of the same pages. */
		if (mremap(shmbell_memory(object->group, (int)rank, NULL), 0, bytes,
			   MREMAP_MAYMOVE | MREMAP_FIXED,
			   object->window + rank * object->stride) == MAP_FAILED)
			return refuse(NO_MEMORY, "cannot map rank %u: %s", rank, strerror(errno));
	}
	return 0;
}

/* A real fault, since a raised signal could be blocked. */
static void crash(void)
{
	volatile char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	say(LEVEL_ERROR, "there is no NPU");
	*page = 0;
}

static int32_t set_up(struct object *object, uint64_t bytes)
{
	const struct shmbell_config config = { .size = sizeof(config),
					       .rank = (int32_t)object->rank,
					       .ranks = (int32_t)object->ranks,
					       .memory_bytes = bytes,
					       .timeout_ns = object->timeout };
	char address[SHMBELL_ADDRESS_BYTES];
	int ret;

	snprintf(address, sizeof(address), "memfd:smem-%016" PRIx64 "-%td-%u", store_identity(),
		 object - objects, object->creations++);
	if (!bytes || bytes % SIZE_UNIT)
		return refuse(FAILURE, "the size is not a positive multiple of 2 MiB");
	object->context = malloc(MOST_BYTES);
	object->mine = malloc(MOST_BYTES);
	object->all = malloc((size_t)MOST_BYTES * object->ranks);
	if (!object->context || !object->mine || !object->all)
		return refuse(NO_MEMORY, "no memory for the object");
	ret = shmbell_join(address, &config, &object->group);
	if (ret)
		return refuse(ret == -ENOMEM ? NO_MEMORY : FAILURE, "%s", shmbell_last_error());
	if (control_run(object, NULL, 0))
		return FAILURE;
	if (switches.no_npu)
		crash();
	return map_window(object, bytes);
}

static void release(struct object *object)
{
	if (object->window)
		munmap(object->window, object->ranks * object->stride);
	shmbell_leave(object->group);
	free(object->context);
	free(object->mine);
	free(object->all);
}

static struct object *create(struct object *object, uint32_t ranks, uint32_t rank, uint64_t bytes,
			     int operations)
{
	if (object->live) {
		set_error(DUPLICATE, "object %td exists already", object - objects);
		return NULL;
	}
	*object = (struct object){
		.creations = object->creations,
		.rank = rank,
		.ranks = ranks,
		.operations = OP_MTE | OP_SDMA | (operations & OP_RDMA),
		.stride = switches.first_release ? bytes : whole_gib(bytes),
		.timeout = control_timeout,
	};
	if (set_up(object, bytes)) {
		release(object);
		return NULL;
	}
	object->live = true;
	return object;
}

static int32_t check_create(uint32_t id, uint64_t bytes, void **window)
{
	if (id >= OBJECTS)
		return refuse(BAD_PARAMETER, "the id must be below %d", OBJECTS);
	if (!window)
		return refuse(BAD_PARAMETER, "the place for the window is NULL");
	if (!initialised)
		return refuse(NOT_INITIALISED, "smem_shm_init has not been called");
	if (bytes > MOST_MEMORY)
		return refuse(BAD_PARAMETER, "the size is more than 64 GiB");
	return 0;
}

void *cpu_smem_shm_create(uint32_t id, uint32_t ranks, uint32_t rank, uint64_t bytes,
			  int operations, uint32_t flags, void **window)
{
	struct object *object;

	(void)flags;
	if (check_ranks(ranks, rank) || check_create(id, bytes, window) || switches_enter(__func__))
		return NULL;
	pthread_mutex_lock(&lock);
	object = create(&objects[id], ranks, rank, bytes, operations);
	pthread_mutex_unlock(&lock);
	if (object)
		*window = object->window;
	return object;
}

static int32_t check_handle(const void *handle, int32_t unknown)
{
	if (!handle)
		return refuse(BAD_PARAMETER, "the handle is NULL");
	if (!initialised)
		return refuse(NOT_INITIALISED, "smem_shm_init has not been called");
	for (int id = 0; id < OBJECTS; id++)
		if (handle == &objects[id] && objects[id].live)
			return 0;
	return refuse(unknown, "the handle is unknown");
}

int32_t object_check(const void *handle)
{
	return check_handle(handle, BAD_PARAMETER);
}

int32_t cpu_smem_shm_destroy(void *handle, uint32_t flags)
{
	int32_t code = check_handle(handle, NO_SUCH_OBJECT) ?: switches_enter(__func__);
	struct object *object = handle;

	(void)flags;
	if (code)
		return code;
	release(object);
	object->live = false;
	return 0;
}

int32_t cpu_smem_shm_set_extra_context(void *handle, const void *data, uint32_t bytes)
{
	struct object *object = handle;
	int32_t code;

	if (!data || !bytes || bytes > MOST_BYTES)
		return refuse(BAD_PARAMETER, "the context must have 1 to %d bytes", MOST_BYTES);
	code = object_check(handle) ?: switches_enter(__func__);
	if (code)
		return code;
	memcpy(object->context, data, bytes);
	object->context_bytes = bytes;
	return 0;
}

const void *smem_cpu_extra_context(uint32_t id, uint32_t *bytes)
{
	uint32_t size = id < OBJECTS && objects[id].live ? objects[id].context_bytes : 0;

	if (bytes)
		*bytes = size;
	return size ? objects[id].context : NULL;
}

uint32_t cpu_smem_shm_get_global_rank(void *handle)
{
	return object_check(handle) ? UINT32_MAX : ((struct object *)handle)->rank;
}

uint32_t cpu_smem_shm_get_global_rank_size(void *handle)
{
	return object_check(handle) ? UINT32_MAX : ((struct object *)handle)->ranks;
}

uint64_t cpu_smem_shm_get_symmetric_size(void *handle)
{
	if (object_check(handle) || switches_enter(__func__))
		return 0;
	return ((struct object *)handle)->stride;
}

int32_t cpu_smem_shm_topology_can_reach(void *handle, uint32_t rank, uint32_t *operations)
{
	const struct object *object = handle;
	int32_t code;

	if (!operations)
		return refuse(BAD_PARAMETER, "the place for the operations is NULL");
	code = object_check(handle) ?: switches_enter(__func__);
	if (code)
		return code;
	if (rank >= object->ranks || (rank == switches.unreachable && rank != object->rank))
		*operations = 0;
	else
		*operations = object->operations;
	return 0;
}
