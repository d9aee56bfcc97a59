// SPDX-License-Identifier: MIT
#include "transport/smem/object.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"

#define OBJECT_ID 0
/* All ranks are at a call before any makes it, so this passes only if one stops right then. */
#define CONTROL_SECONDS 120

/* The library keeps this for good. Without it, it would print. */
static void forward_log(int level, const char *text)
{
	int ours = level >= SMEM_LOG_ERROR ? SHMBELL_LOG_ERROR :
		   level == SMEM_LOG_WARN  ? SHMBELL_LOG_WARNING :
		   level == SMEM_LOG_INFO  ? SHMBELL_LOG_INFO :
					     SHMBELL_LOG_DEBUG;

	log_at(ours, "%s: %s", smem_spec.file, text ?: "");
}

/* Success leaves the last error as it was, and not every failure sets it. So clear it first. */
static void begin(const struct smem_api *api)
{
	api->smem_set_log_level(log_wanted(SHMBELL_LOG_DEBUG)	? SMEM_LOG_DEBUG :
				log_wanted(SHMBELL_LOG_INFO)	? SMEM_LOG_INFO :
				log_wanted(SHMBELL_LOG_WARNING) ? SMEM_LOG_WARN :
								  SMEM_LOG_ERROR);
	api->smem_get_and_clear_last_err_msg();
}

/* @code is 0 if the call gives none. */
static int failed(const struct smem_api *api, const char *call, int32_t code)
{
	const char *text = api->smem_get_last_err_msg();
	int error = code == SMEM_NO_MEMORY ? ENOMEM : EIO;

	if (!text || !*text)
		text = "the library gives no reason";
	if (code)
		return fail(error, "%s failed with code %" PRId32 ": %s", call, code, text);
	return fail(error, "%s failed: %s", call, text);
}

/* For the calls that give a code, where anything but 0 is failure. */
#define CALL(api, result, call, ...)                       \
	({                                                 \
		begin(api);                                \
		(result) = (api)->call(__VA_ARGS__);       \
		(result) ? failed(api, #call, result) : 0; \
	})

int smem_object_connect(struct smem_object *object)
{
	const struct smem_api *api = object->api;
	int ret;

	api->smem_set_extern_logger(forward_log);
	if (api->smem_get_abi_version)
		log_at(SHMBELL_LOG_DEBUG, "%s has ABI version %#" PRIx32, smem_spec.file,
		       api->smem_get_abi_version());
	ret = CALL(api, object->code, smem_init, 0);
	if (ret)
		return ret;
	memset(&object->config, 0, sizeof(object->config));
	ret = CALL(api, object->code, smem_shm_config_init, &object->config);
	object->config.control_timeout = CONTROL_SECONDS;
	object->config.start_store = true;
	ret = ret   ?:
		      CALL(api, object->code, smem_shm_init, object->url, object->ranks,
			   object->rank, object->device, &object->config);
	if (ret)
		api->smem_uninit();
	object->connected = !ret;
	return ret;
}

/* Up to version 1.0.0 the ranks' memory is back to back. Later ones say how far apart it is. */
static int find_stride(struct smem_object *object)
{
	const struct smem_api *api = object->api;

	object->stride = object->bytes;
	if (api->smem_shm_get_symmetric_size)
		object->stride = api->smem_shm_get_symmetric_size(object->handle);
	if (!object->stride)
		return failed(api, "smem_shm_get_symmetric_size", 0);
	if (object->stride < object->bytes ||
	    object->stride > (UINTPTR_MAX - (uintptr_t)object->window) / object->ranks)
		return fail(EPROTO, "%s gives a stride of %s for memory of %s", smem_spec.file,
			    text_bytes(object->stride).s, text_bytes(object->bytes).s);
	return 0;
}

int smem_object_create(struct smem_object *object)
{
	const struct smem_api *api = object->api;
	uint32_t operations = api->smem_shm_query_support_data_operation(), rank, ranks;
	void *window = NULL;

	operations = (operations & ~SMEM_OP_RDMA) | (object->rdma ? SMEM_OP_RDMA : 0);
	begin(api);
	object->handle = api->smem_shm_create(OBJECT_ID, object->ranks, object->rank, object->bytes,
					      (int)operations, 0, &window);
	if (!object->handle) {
		object->code = api->smem_get_last_err_code ? api->smem_get_last_err_code() : 0;
		return failed(api, "smem_shm_create", object->code);
	}
	object->window = window;
	rank = api->smem_shm_get_global_rank(object->handle);
	ranks = api->smem_shm_get_global_rank_size(object->handle);
	if (!window || rank != object->rank || ranks != object->ranks)
		return fail(EPROTO, "%s made rank %" PRIu32 " of %" PRIu32 ", at address %p",
			    smem_spec.file, rank, ranks, window);
	return find_stride(object);
}

int smem_object_gather(struct smem_object *object, const void *mine, size_t bytes, void *all)
{
	if (!bytes)
		return CALL(object->api, object->code, smem_shm_control_barrier, object->handle);
	return CALL(object->api, object->code, smem_shm_control_allgather, object->handle, mine,
		    (uint32_t)bytes, all, (uint32_t)bytes * object->ranks);
}

int smem_object_set_context(const struct smem_object *object, const void *data, uint32_t bytes)
{
	int32_t code;

	return CALL(object->api, code, smem_shm_set_extra_context, object->handle, data, bytes);
}

int smem_object_reach(const struct smem_object *object, int rank, uint32_t *ways)
{
	int32_t code;

	*ways = 0;
	return CALL(object->api, code, smem_shm_topology_can_reach, object->handle, (uint32_t)rank,
		    ways);
}

void smem_object_destroy(struct smem_object *object)
{
	int32_t code;

	if (object->handle && CALL(object->api, code, smem_shm_destroy, object->handle, 0))
		log_at(SHMBELL_LOG_ERROR, "%s", shmbell_last_error());
	object->handle = NULL;
}

void smem_object_disconnect(struct smem_object *object)
{
	if (!object->connected)
		return;
	object->api->smem_shm_uninit(0);
	object->api->smem_uninit();
	object->connected = false;
}
