// SPDX-License-Identifier: MIT
/* Formatting a device, and serving one. */
#include <inttypes.h>
#include <stdio.h>

#include "transport/shm/join.h"
#include "base/error.h"
#include "base/sized.h"
#include "group/address.h"
#include "group/config.h"
#include "region/ivshmem/server.h"

#define SPARE_CLIENTS 16 /* for VMs that hold no rank, joiners that lose, and formatters */

static int describe(const struct address *address, const struct shmbell_config *given,
		    struct region_request *request)
{
	struct shmbell_config config;
	int ret;

	if (!given || (given->size >= offsetof(struct shmbell_config, memory_bytes) &&
		       (!given->ranks || (given->flags & SHMBELL_ATTACH))))
		return fail(EINVAL, "the config must give the number of ranks, and not attach");
	ret = config_complete(given, &config, &(struct job){ 0 });
	ret = ret ?: address_check_ranks(address, &config);
	*request = (struct region_request){ .device = address->text + address->name };
	return ret ?: shm_describe_request(request, &config);
}

static int format(const struct address *address, const struct shmbell_config *config,
		  uint32_t flags)
{
	struct shmbell_ioc_format format = { .size = sizeof(format) };
	struct region_request request;
	struct fork_mark mark;
	int ret;

	if (address->join != shm_join_device && address->join != shm_join_ivshmem)
		return fail(EOPNOTSUPP, "only device:LABEL and ivshmem:SOCKET are formatted");
	if (flags & ~SHMBELL_FORMAT_FORCE)
		return fail(EOPNOTSUPP, "the flags %#x are unknown", flags & ~SHMBELL_FORMAT_FORCE);
	ret = describe(address, config, &request) ?: fork_mark_init(&mark);
	if (ret)
		return ret;
	format.flags = flags;
	format.shape = request.shape;
	if (address->join == shm_join_device)
		return device_format(request.device, &format);
	return ivshmem_format(request.device, &format, request.timeout_ns);
}

int shmbell_format(const char *text, const struct shmbell_config *config, uint32_t flags)
{
	struct address address;
	int ret = address_parse(text, &address);

	if (ret)
		return ret;
	ret = format(&address, config, flags);
	if (ret)
		error_prefix("cannot format %s: ", address.text);
	return ret;
}

/* A PCI BAR's size is a power of two. */
static int choose_size(uint64_t *bytes, const struct shmbell_shape *shape)
{
	uint64_t least = SHMBELL_HEADER_BYTES + shape->bytes;

	if (!*bytes)
		*bytes = 2ULL << (63 - __builtin_clzll(least - 1));
	if (*bytes & (*bytes - 1))
		return fail(EINVAL, "the size, %" PRIu64 " bytes, is not a power of two", *bytes);
	if (*bytes < least)
		return fail(ENOSPC, "these ranks and sizes take %s, and the size is %s",
			    text_bytes(least).s, text_bytes(*bytes).s);
	return 0;
}

static void label_from_path(char label[SHMBELL_NAME_BYTES], const char *path)
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	const char *dot = strrchr(name, '.');
	size_t length = dot && dot != name ? (size_t)(dot - name) : strlen(name);

	snprintf(label, SHMBELL_NAME_BYTES, "%.*s", (int)length, name);
}

static int serve(const struct address *address, const struct shmbell_config *config,
		 const struct shmbell_server_options *given, struct shmbell_server **server)
{
	struct shmbell_server_options options = { 0 };
	struct region_request request;
	char label[SHMBELL_NAME_BYTES];
	int ret;

	if (address->join != shm_join_ivshmem)
		return fail(EOPNOTSUPP, "only ivshmem:SOCKET is served");
	ret = describe(address, config, &request);
	if (!ret && given)
		ret = sized_copy(&options, sizeof(options), given, sizeof(options),
				 "server_options");
	if (ret)
		return ret;
	options.size = sizeof(options);
	options.clients = options.clients ?: request.shape.ranks + SPARE_CLIENTS;
	if (options.clients > SHMBELL_MAX_STATIONS)
		return fail(EINVAL, "clients is %u, and the limit is %d", options.clients,
			    SHMBELL_MAX_STATIONS);
	label_from_path(label, request.device);
	options.label = options.label ?: label;
	ret = device_check_name(options.label) ?: choose_size(&options.bytes, &request.shape);
	return ret ?: ivshmem_serve(&request, &options, server);
}

int shmbell_server_start(const char *text, const struct shmbell_config *config,
			 const struct shmbell_server_options *options,
			 struct shmbell_server **server)
{
	struct address address;
	int ret;

	if (!server)
		return fail(EINVAL, "serve: the place for the server is NULL");
	*server = NULL;
	ret = address_parse(text, &address);
	if (ret)
		return ret;
	ret = serve(&address, config, options, server);
	if (ret)
		error_prefix("cannot serve %s: ", address.text);
	return ret;
}
