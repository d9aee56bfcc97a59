/* SPDX-License-Identifier: MIT */
/* Preparing the memory that VMs or a coprocessor share. */
#ifndef SHMBELL_DEVICE_H
#define SHMBELL_DEVICE_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_FORMAT_FORCE (1U << 0) /* even over unknown data, or held ranks: they go stale */

/*
 * Clear the memory of device:LABEL or ivshmem:SOCKET, and fix the ranks and sizes in @config.
 * -EBUSY: a rank is held. -ENOTEMPTY: the memory holds data that is not shmbell's. -ENOSPC: the
 * device is too small. -EPERM: forcing a device: takes CAP_SYS_ADMIN.
 */
SHMBELL_API int shmbell_format(const char *address, const struct shmbell_config *config,
			       uint32_t flags);

struct shmbell_server;

struct shmbell_server_options { /* zero means default; grows only at the end */
	uint32_t size; /* sizeof(struct shmbell_server_options) */
	uint32_t clients; /* VMs and host ranks connected at once; default: ranks + 16 */
	uint64_t bytes; /* a power of two; default: the least that fits */
	const char *label; /* guests join device:LABEL; default: the socket's name, less a suffix */
};

/*
 * Serve ivshmem:SOCKET on a thread, with memory formatted for the ranks and sizes in @config. Its
 * mode and gid say who may connect. @options may be NULL. -EADDRINUSE: a server is there, or a file
 * that is no socket.
 */
SHMBELL_API int shmbell_server_start(const char *address, const struct shmbell_config *config,
				     const struct shmbell_server_options *options,
				     struct shmbell_server **server);

/* The options with their defaults filled in. They last until the stop. */
SHMBELL_API const struct shmbell_server_options *
shmbell_server_inspect(const struct shmbell_server *server);

/* Stop, and remove the socket. Nobody would report deaths, so the members' calls give -ESTALE. */
SHMBELL_API void shmbell_server_stop(struct shmbell_server *server);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_DEVICE_H */
