// SPDX-License-Identifier: MIT
/* Communicators, and the memory that is registered with them. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "hccd.h"

#define LAST_MODE 4

static _Atomic unsigned int communicators; /* of this process, or of its parent at the fork */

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
	result =
		result ?:
			 read_switch("SHMBELL_CPU_HCCD_REGISTERED_ONLY", &switches->registered_only);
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

void pretend_socket(void)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd > STDERR_FILENO)
		close(fd);
}

int hccd_cpu_takes_many(void)
{
	return !strcmp(secure_getenv("SHMBELL_CPU_HCCD_MANY") ?: "", "1");
}

static int join(struct comm *comm, const struct table *table)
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

	snprintf(address, sizeof(address), "memfd:hccd-%016" PRIx64, table->meeting);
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
		comm->peers[rank].errors = &comm->peers[table->first_at_ip[rank]].own_errors;
		ours[rank].table = comm->table;
		ours[rank].introduced = comm->generation;
	}
	return SUCCESS;
}

int init_comm(const char *text, uint32_t rank, const struct attributes *attributes,
	      struct comm **result_comm)
{
	struct switches switches;
	const char *fault;
	struct comm *comm;
	struct table table;
	int result;

	if (!text || !attributes || !result_comm)
		return E_PTR;
	if (attributes->mode < 0 || attributes->mode > LAST_MODE)
		return E_PARA;
	result = read_switches(&switches) ?: allow_pulls();
	if (result)
		return result;
	fault = table_read(text, &table);
	if (fault || rank >= (uint32_t)table.ranks)
		return refuse(E_INTERNAL, "bad rank table", fault ?: "it lacks the caller's rank");

	comm = calloc(1, sizeof(*comm) + (size_t)table.ranks * sizeof(comm->peers[0]));
	if (!comm)
		return E_MEMORY;
	comm->rank = (int)rank;
	comm->ranks = table.ranks;
	comm->table = hash(HASH_START, text, strlen(text));
	comm->switches = switches;
	pthread_mutex_init(&comm->lock, NULL);
	pretend_socket();
	/* Only a process's first communicator gets a port. The others wait where nobody comes. */
	if (communicators++ && !hccd_cpu_takes_many())
		table.meeting += (uint64_t)getpid() << 32 ^ (uintptr_t)comm;
	result = join(comm, &table);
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
	communicators--;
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
	if (!bytes)
		return E_PARA;
	region = malloc(sizeof(*region));
	if (!region)
		return E_MEMORY;
	*region = (struct handle){ .kind = HANDLE_REGION, .data = data, .bytes = bytes };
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
