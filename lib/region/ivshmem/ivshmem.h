/* SPDX-License-Identifier: MIT */
/*
 * The host's side of ivshmem. A server owns the memory and a fixed number of seats, each with an
 * eventfd, and hands them all to whoever connects: QEMU, or a member. A client takes a seat, and is
 * a station for as long as its connection lasts. The low bits of a station's number are its seat.
 */
#ifndef REGION_IVSHMEM_IVSHMEM_H
#define REGION_IVSHMEM_IVSHMEM_H

#include <fcntl.h>
#include <linux/shmbell_device.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "region/header.h"

/* Only the server sends. A message is 64 little-endian bits, with at most one descriptor. */
#define IVSHMEM_VERSION 0
#define IVSHMEM_MEMORY (-1)
#define IVSHMEM_FULL (-2) /* in place of the station. QEMU fails to start on it */
#define IVSHMEM_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* The memory and the doorbells, as the server or one station has them. */
struct ivshmem {
	struct shmbell_header *header;
	uint64_t bytes;
	uint32_t station; /* UINT32_MAX in the server */
	uint32_t seat_mask;
	uint64_t job; /* the key under which it takes a rank */
	unsigned int pauses; /* how often it has waited for a rival's claim */
	int doorbells[SHMBELL_MAX_STATIONS]; /* by seat; -1 beyond the server's */
};

static inline uint32_t ivshmem_seat_mask(uint32_t seats)
{
	return seats > 1 ? UINT32_MAX >> __builtin_clz(seats - 1) : 0;
}

static inline int ivshmem_doorbell(const struct ivshmem *device, uint32_t station)
{
	return device->doorbells[station & device->seat_mask];
}

/* client.c */
void ivshmem_init(struct ivshmem *device);
void ivshmem_close(struct ivshmem *device);
int ivshmem_address(const char *path, struct sockaddr_un *address);
/* Gives the connection. The caller closes @device, also after a failure. */
int ivshmem_connect(struct ivshmem *device, const char *path, int64_t timeout_ns);

/* header.c. These give errors as the module's ioctls do, unworded. */
int header_read(const struct ivshmem *device, struct shmbell_header_format *format);
bool header_has_other_job(const struct ivshmem *device, uint32_t ranks);
/* Take @rank as its next generation, whose holder word goes to @holder. */
int header_claim(struct ivshmem *device, const struct shmbell_header_format *format, uint32_t rank,
		 uint32_t *holder);
void header_set(struct ivshmem *device, uint32_t ranks, uint32_t rank, uint32_t holder);
/* Note that this station has announced all that it did, and will do no more. */
void header_sign_off(struct ivshmem *device);
/* End all that @station has in the header. */
void header_evict(struct ivshmem *device, uint32_t station);
void header_wake(struct ivshmem *device, uint32_t rank);
int header_pid(const struct ivshmem *device, uint32_t rank, uint32_t generation);
/* End the run. Gives whether any other station has yet to notice. */
bool header_revoke(struct ivshmem *device, uint32_t ranks);
/* Start a run with @format's shape and label, in memory that is zero. */
int header_write(struct ivshmem *device, struct shmbell_header_format *format);
int header_format(struct ivshmem *device, struct shmbell_ioc_format *format);

#endif
