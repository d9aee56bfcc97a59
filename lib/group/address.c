// SPDX-License-Identifier: MIT
/* The one table from address schemes to transports. */
#include "group/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "transport/hccl/join.h"
#include "transport/shm/join.h"
#include "transport/smem/join.h"
#include "transport/ucx/join.h"
#include "base/error.h"
#include "base/rankset.h"

static int check_region_name(const char *text)
{
	struct region_name name;

	return region_name_parse(text, &name);
}

static int check_region_path(const char *text)
{
	struct region_name name;

	return region_path_parse(text, &name);
}

static int mixed_join(struct endpoint *ep, struct join_request *request)
{
	request->join_machine = shm_join_machine;
	return ucx_join(ep, request);
}

static const struct scheme {
	const char *prefix;
	int (*check)(const char *name);
	transport_join_fn *join;
	bool one_machine;
	int most_ranks;
} schemes[] = {
	{ "kernel:", check_region_name, shm_join_kernel, true, MAX_RANKS },
	{ "memfd:", check_region_name, shm_join_memfd, true, MAX_RANKS },
	{ "unix:", check_region_path, shm_join_unix, true, MAX_RANKS },
	{ "device:", device_check_name, shm_join_device, false, MAX_RANKS },
	{ "ivshmem:", ivshmem_check_name, shm_join_ivshmem, false, MAX_RANKS },
	{ "ucx:", ucx_check_name, mixed_join, false, MAX_GROUP_RANKS },
	{ "smem:", smem_check_name, smem_join, false, MAX_RANKS },
	{ "hccl:", hccl_check_name, hccl_join, false, MAX_RANKS },
};

/* So that the address means the same after a chdir, and to the ranks that a launcher starts. */
static int make_absolute(struct address *address, const char *path)
{
	char *start = address->text + address->name;
	size_t room = sizeof(address->text) - address->name, used;

	if (getcwd(start, room)) {
		used = start[1] ? strlen(start) : 0;
		if ((size_t)snprintf(start + used, room - used, "/%s", path) < room - used)
			return 0;
	} else if (errno != ERANGE) {
		return fail(EINVAL, "the path is relative, and the working directory unknown: %s",
			    text_errno(errno).s);
	}
	return fail(EINVAL, "it is too long, with the working directory before its path");
}

static int parse(const char *text, struct address *address)
{
	const char *implied = "";
	int ret;

	if (!strchr(text, ':'))
		implied = kernel_module_loaded() ? "kernel:" : "memfd:";
	if (snprintf(address->text, sizeof(address->text), "%s%s", implied, text) >=
	    (int)sizeof(address->text))
		return fail(EINVAL, "it is too long");

	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++) {
		address->name = strlen(schemes[i].prefix);
		address->join = schemes[i].join;
		address->one_machine = schemes[i].one_machine;
		address->most_ranks = schemes[i].most_ranks;
		if (strncmp(address->text, schemes[i].prefix, address->name) != 0)
			continue;
		ret = schemes[i].check(address->text + address->name);
		if (!ret && address->join == shm_join_unix && text[address->name] != '/')
			ret = make_absolute(address, text + address->name);
		return ret;
	}
	return fail(EINVAL,
		    "its scheme is unknown; use NAME, kernel:NAME, memfd:NAME, unix:PATH, "
		    "device:LABEL, ivshmem:SOCKET, ucx:HOST:PORT, smem:IP:PORT or hccl:RANKTABLE");
}

int address_parse(const char *text, struct address *address)
{
	int ret;

	text = text ?: secure_getenv("SHMBELL_ADDRESS");
	if (!text)
		return fail(EINVAL, "no address was given, and SHMBELL_ADDRESS is not set");
	ret = parse(text, address);
	if (ret)
		error_prefix("bad address '%.200s': ", text);
	return ret;
}

int address_check_ranks(const struct address *address, const struct shmbell_config *config)
{
	bool attach = config->flags & SHMBELL_ATTACH;

	if (attach && config->rank >= address->most_ranks)
		return fail(EINVAL, "there is no rank %d among %d ranks; only ucx: takes more",
			    config->rank, address->most_ranks);
	if (!attach && config->ranks > address->most_ranks)
		return fail(EINVAL,
			    "ranks is %d, and must be from 1 to %d; ucx:HOST:PORT takes up to %d",
			    config->ranks, address->most_ranks, MAX_GROUP_RANKS);
	return 0;
}

int shmbell_resolve(const char *text, char *resolved, size_t capacity)
{
	struct address address;
	int ret = address_parse(text, &address);
	size_t bytes;

	if (ret || !resolved)
		return ret;
	bytes = strlen(address.text) + 1;
	if (bytes > capacity)
		return fail(ERANGE, "the address %s takes %zu bytes, and the buffer has %zu",
			    address.text, bytes, capacity);
	memcpy(resolved, address.text, bytes);
	return 0;
}
