// SPDX-License-Identifier: MIT
/* Communicators, and the memory that is registered with them. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "hccd.h"

#define LAST_MODE 4
#define MOST_RANKS 256

/* The real library has a log for what its codes do not tell. */
static int refuse(int result, const char *subject, const char *why)
{
	fprintf(stderr, "libhccd.so (CPU edition): %s: %s\n", subject, why);
	return result;
}

static int read_switch(const char *name, unsigned int *value)
{
	const char *text = secure_getenv(name);
	size_t digits = text ? strspn(text, "0123456789") : 0;

	if (text && (text[digits] || digits > 9))
		return refuse(E_PARA, name, "it must be a number of at most nine digits");
	*value = digits ? (unsigned int)strtoul(text, NULL, 10) : 0;
	return SUCCESS;
}

static int read_switches(struct switches *switches)
{
	int result = read_switch("SHMBELL_CPU_HCCD_WINDOW", &switches->window);

	result = result ?: read_switch("SHMBELL_CPU_HCCD_AGAIN", &switches->again);
	result = result ?: read_switch("SHMBELL_CPU_HCCD_DELAY", &switches->delay);
	result = result ?: read_switch("SHMBELL_CPU_HCCD_FAIL_SEND", &switches->fail_send);
	result = result ?: read_switch("SHMBELL_CPU_HCCD_FAIL_RECEIVE", &switches->fail_receive);
	result = result ?: read_switch("SHMBELL_CPU_HCCD_FAIL_INIT", &switches->fail_init);
	return result ?: (int)switches->fail_init;
}

static int allow_pulls(void)
{
	char byte = 0;
	struct iovec iov = { .iov_base = &byte, .iov_len = 1 };

	/* Under Yama only ancestors may read our memory. Without Yama this fails, and no matter. */
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	if (process_vm_readv(getpid(), &iov, 1, &iov, 1, 0) < 0)
		return refuse(E_SYSCALL, "process_vm_readv", strerror(errno));
	return SUCCESS;
}

/* FNV-1a. Ranks whose tables differ in any byte never meet, as with the real library's CRC. */
static uint64_t hash(const char *text)
{
	uint64_t value = 0xcbf29ce484222325;

	while (*text)
		value = (value ^ (unsigned char)*text++) * 0x100000001b3;
	return value;
}

static int join(struct comm *comm, const char *table)
{
	const struct shmbell_config config = {
		.size = sizeof(config),
		.flags = SHMBELL_ONE_THREAD,
		.rank = comm->rank,
		.ranks = comm->ranks,
		.memory_bytes = (uint64_t)comm->ranks * sizeof(struct mailbox),
	};
	struct shmbell_peer_info self;
	struct mailbox *ours;
	char address[32];
	int ret;

	snprintf(address, sizeof(address), "memfd:hccd-%016" PRIx64, hash(table));
	ret = shmbell_join(address, &config, &comm->group);
	ret = ret ?: shmbell_peer_inspect(comm->group, comm->rank, &self);
	if (ret == -EBUSY)
		return E_UNAVAIL;
	if (ret)
		return refuse(ret == -ENOMEM	? E_MEMORY :
			      ret == -ETIMEDOUT ? E_TIMEOUT :
						  E_SYSCALL,
			      "shmbell", shmbell_last_error());

	comm->generation = self.generation;
	ours = shmbell_memory(comm->group, comm->rank, NULL);
	for (int rank = 0; rank < comm->ranks; rank++) {
		struct mailbox *theirs = shmbell_memory(comm->group, rank, NULL);

		comm->peers[rank] = (struct peer){ .out = &ours[rank], .in = &theirs[comm->rank] };
	}
	return SUCCESS;
}

int init_comm(const char *table, uint32_t rank, const struct attributes *attributes,
	      struct comm **result_comm)
{
	struct switches switches;
	const char *fault;
	struct comm *comm;
	int result, ranks;
	bool tcp;

	if (!table || !attributes || !result_comm)
		return E_PTR;
	if (attributes->mode < 0 || attributes->mode > LAST_MODE)
		return E_PARA;
	result = read_switches(&switches) ?: allow_pulls();
	if (result)
		return result;
	fault = table_read(table, &ranks, &tcp);
	if (fault || rank >= (uint32_t)ranks)
		return refuse(E_INTERNAL, "bad rank table", fault ?: "it lacks the caller's rank");
	if (ranks > MOST_RANKS)
		return refuse(E_NOT_SUPPORT, "rank table", "this edition has at most 256 ranks");

	comm = calloc(1, sizeof(*comm) + (size_t)ranks * sizeof(comm->peers[0]));
	if (!comm)
		return E_MEMORY;
	comm->rank = (int)rank;
	comm->ranks = ranks;
	comm->tcp = tcp;
	comm->switches = switches;
	pthread_mutex_init(&comm->lock, NULL);
	result = join(comm, table);
	if (result)
		finalize_comm(comm);
	else
		*result_comm = comm;
	return result;
}

static void free_handles(struct handle *handle)
{
	for (struct handle *next; handle; handle = next) {
		next = LIST_NEXT(handle, node);
		free(handle);
	}
}

int finalize_comm(struct comm *comm)
{
	if (!comm)
		return SUCCESS;
	shmbell_leave(comm->group);
	free_handles(LIST_FIRST(&comm->handles));
	free_handles(LIST_FIRST(&comm->regions));
	pthread_mutex_destroy(&comm->lock);
	free(comm);
	return SUCCESS;
}

int register_memory(struct comm *comm, void *data, uint64_t bytes)
{
	struct handle *region;

	if (!comm || !data)
		return E_PTR;
	if (comm->tcp)
		return SUCCESS;
	if (!bytes)
		return E_PARA;
	region = malloc(sizeof(*region));
	if (!region)
		return E_MEMORY;
	*region = (struct handle){ .kind = HANDLE_REGION, .data = data };
	pthread_mutex_lock(&comm->lock);
	LIST_INSERT_HEAD(&comm->regions, region, node);
	pthread_mutex_unlock(&comm->lock);
	return SUCCESS;
}

int unregister_memory(struct comm *comm, void *data)
{
	struct handle *region;

	if (!comm || !data)
		return E_PTR;
	if (comm->tcp)
		return SUCCESS;
	pthread_mutex_lock(&comm->lock);
	region = LIST_FIRST(&comm->regions);
	while (region && region->data != data)
		region = LIST_NEXT(region, node);
	if (region)
		LIST_REMOVE(region, node);
	pthread_mutex_unlock(&comm->lock);
	if (!region)
		return E_PARA;
	free(region);
	return SUCCESS;
}

/* The callback would say where the driver's wake-ups go. There are none here, so it never runs. */
int set_group_callback(int (*callback)(int tag, int *group, int *device))
{
	return callback ? SUCCESS : E_PARA;
}
