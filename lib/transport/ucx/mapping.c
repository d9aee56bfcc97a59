// SPDX-License-Identifier: MIT
/* The buffers that are registered with UCX. */
#include "transport/ucx/library.h"
#include "transport/ucx/ucx.h"

#include <stdlib.h>

static ucx_status map(struct ucx *ucx, const void *data, size_t bytes, struct mapping **result)
{
	const struct ucx_map_params params = { UCX_MAP_ADDRESS | UCX_MAP_BYTES, data, bytes };
	struct mapping *mapping = malloc(sizeof(*mapping));
	ucx_status status;

	if (!mapping)
		return UCX_NO_MEMORY;
	*mapping = (struct mapping){ .data = data, .bytes = bytes };
	list_init(&mapping->node);
	status = ucx->worker.ucp->ucp_mem_map(ucx->bulk.context, &params, &mapping->handle);
	if (status)
		free(mapping);
	else
		*result = mapping;
	return status;
}

static void unmap(struct ucx *ucx, struct mapping *mapping)
{
	if (!ucx->ep->lost)
		ucx->worker.ucp->ucp_mem_unmap(ucx->bulk.context, mapping->handle);
	list_del(&mapping->node);
	free(mapping);
}

struct mapping *mapping_find(const struct ucx *ucx, const void *data, size_t bytes)
{
	struct mapping *mapping;

	list_for_each_entry(mapping, &ucx->bulk.registered, node) {
		size_t offset = (uintptr_t)data - (uintptr_t)mapping->data;

		if (offset <= mapping->bytes && bytes <= mapping->bytes - offset)
			break;
	}
	return mapping;
}

struct mapping *mapping_get(struct ucx *ucx, const void *data, size_t bytes)
{
	struct mapping *mapping = mapping_find(ucx, data, bytes);

	if (!mapping && map(ucx, data, bytes, &mapping))
		return NULL;
	mapping->users++;
	return mapping;
}

void mapping_put(struct ucx *ucx, struct mapping *mapping)
{
	if (!--mapping->users && list_empty(&mapping->node))
		unmap(ucx, mapping);
}

static struct mapping *registered_at(const struct ucx *ucx, const void *data)
{
	struct mapping *mapping;

	list_for_each_entry(mapping, &ucx->bulk.registered, node)
		if (mapping->data == data)
			break;
	return mapping;
}

int ucx_unregister(struct transport *t, void *data)
{
	struct ucx *ucx = to_ucx(t);
	struct mapping *mapping = registered_at(ucx, data);

	/* It may be another, overlapping buffer that is in use, so the last message unmaps it. */
	if (mapping && mapping->users)
		list_del(&mapping->node);
	else if (mapping)
		unmap(ucx, mapping);
	return 0;
}

int ucx_register(struct transport *t, void *data, size_t bytes)
{
	struct ucx *ucx = to_ucx(t);
	struct mapping *mapping;
	ucx_status status;
	int ret;

	if (!ucx_intact(ucx))
		return ucx->ep->lost(ucx->ep);
	ret = bulk_open_context(ucx);
	if (ret)
		return ret;
	status = map(ucx, data, bytes, &mapping);
	if (status)
		return library_failed(ucx->worker.ucp, "register the buffer", status);
	ucx_unregister(t, data);
	list_add_tail(&mapping->node, &ucx->bulk.registered);
	return 0;
}

void mappings_destroy(struct ucx *ucx)
{
	struct mapping *mapping, *next;

	list_for_each_entry_safe(mapping, next, &ucx->bulk.registered, node)
		unmap(ucx, mapping);
}
