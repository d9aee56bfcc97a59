/* SPDX-License-Identifier: MIT */
/*
 * One rank of a mapped region: who is alive, sleeping and waking, and the bells that go through
 * eventfds. The module offers exactly this, and the other kinds do the same by their own means.
 * Nothing here knows what the memory holds.
 */
#ifndef REGION_REGION_H
#define REGION_REGION_H

#include <sys/types.h>

#include <shmbell/info.h>

#include "base/atomic.h"
#include "base/rankset.h"
#include "region/holder.h"

#define PARCEL_FDS 16

/* Pools are reserved and freed in multiples of this, the largest page size. */
#define POOL_GRANULE (64 * KIB)
#define POOL_SPACE (1ULL << 60) /* offsets in the pools' space are below this */

/* Descriptors on their way from one rank to another. */
struct parcel {
	uint64_t key; /* the sender's name for it */
	uint32_t
		generation; /* the receiver's when it is sent, and the sender's when it is received */
	unsigned int count; /* 1 to PARCEL_FDS */
	int fds[PARCEL_FDS];
};

struct region_name {
	char text[SHMBELL_NAME_BYTES]; /* padded with NULs */
	uid_t owner;
	/* Only for unix:, where the directory is the name, and @text is made from it. */
	bool any_owner; /* none was given, so another user's region will do */
	char directory[SHMBELL_ADDRESS_BYTES];
};

struct region;

struct region_request {
	struct region_name name;
	const char *device; /* in place of a name: a label, or the path of a server's socket */
	const char *address; /* for messages; outlives the region */
	uint32_t flags; /* SHMBELL_JOIN_*, but for SHMBELL_JOIN_OWNER */
	struct shmbell_shape shape; /* replaced by the region's on -EBADFD */
	uint64_t sparse_bytes; /* at the start of the memory; few of their pages get touched */
	uint32_t rank, mode, gid;
	uint64_t job; /* see base/job.h */
	int64_t timeout_ns;

	/*
	 * Only for memfd:, and optional. The joiner picks its rank once the region is mapped, while no
	 * other can join, or fails and says why. It takes it as @holder. Of the memory, only the first
	 * @shared_bytes are reserved. It waits only briefly for members that are stopped, and wakes none
	 * before announce().
	 */
	int (*choose)(struct region_request *request, struct region *region);
	struct holder holder;
	uint64_t shared_bytes;
};

struct region {
	const struct region_ops *ops;
	struct shmbell_shape shape;
	void *memory;
	const struct shmbell_status_page *status;
	const uint32_t *events; /* counts our wakes, and others' joins and ends */
	const uint32_t *bells; /* 0 if take_bells() would find none */
	int rank;
	uint32_t generation;
	int poll_fd;
	/*
	 * In RAM, the pools' space is the part of this file from @pool_base on. It starts with no
	 * memory, reads as zero where it has none, and goes with the region.
	 */
	int pool_fd;
	uint64_t pool_base;
	uint32_t first_cpu; /* keeps our kernel's CPU numbers apart from other kernels' */
	bool exports; /* export_dmabuf() works */
	int64_t serve_at; /* when the caller should next use serve(), or 0 for never */
};

/* All but leave are thread-safe. */
struct region_ops {
	void (*leave)(struct region *region);

	/*
	 * Count an event for each of @ranks and end their sleeps. The descriptors of @polling, a
	 * subset, become readable too. Async-signal-safe if the caller's rank is the only one.
	 */
	void (*wake)(struct region *region, const struct rankset *ranks,
		     const struct rankset *polling);
	/*
	 * Sleep while the event count is @events, at most until @deadline. May end early. Gives -EINTR
	 * if a signal's handler ran, and else 0. With NEVER, one that has SA_RESTART may go unnoticed.
	 */
	int (*sleep)(struct region *region, uint32_t events, int64_t deadline);
	/* Make poll_fd quiet until the next wake, ring, join or end. */
	void (*clear)(struct region *region);
	/*
	 * Optional, for one who watches poll_fd edge-triggered and does not clear it. Discard the wakes
	 * that have piled up, so that the next is an edge again. If poll_fd is readable, it stays so.
	 */
	void (*drain)(struct region *region);
	/* Optional, where poll_fd is not safe to duplicate. Gives one that is, or fails and says why. */
	int (*program_fd)(struct region *region);
	/* Only for memfd:. Count the epoch up with a release, and wake all members. */
	void (*announce)(struct region *region);
	/* Optional. Do now what the background thread would, for a caller that may be starving it. */
	void (*serve)(struct region *region);

	/* These four are not for devices. */
	void (*ring)(struct region *region, const struct shmbell_target *target);
	uint32_t (*take_bells)(struct region *region);
	int (*eventfd_out)(struct region *region, int fd, uint32_t bells);
	/* A NULL @target unbinds. Sets no sentence, and neither does eventfd_out. */
	int (*eventfd_in)(struct region *region, int fd, const struct shmbell_target *target);

	/*
	 * Not for devices. Ranges of the pools' space, in whole granules. The first makes one safe to map
	 * and is optional. The second gives it memory where it has none; if it fails, the caller frees
	 * the range. Both set the error text. Any rank may free any range, also one that has no memory.
	 */
	int (*pool_cover)(struct region *region, uint64_t offset, uint64_t bytes);
	int (*pool_reserve)(struct region *region, uint64_t offset, uint64_t bytes);
	void (*pool_free)(struct region *region, uint64_t offset, uint64_t bytes);

	/*
	 * Not for devices. Neither waits, or sets the error text. A parcel that was sent holds its own
	 * copies of the descriptors, outlives its sender, and goes when its receiver ends. One for a
	 * generation that has ended is thrown away. -EAGAIN: too many wait for that rank.
	 * -ETOOMANYREFS: the user has too many under way. -EBADF: one is no descriptor.
	 * -EOPNOTSUPP: the module is too old.
	 */
	int (*send_parcel)(struct region *region, int rank, const struct parcel *parcel);
	/*
	 * The oldest parcel of any generation of @rank. Its descriptors are the caller's, and
	 * close-on-exec. -EAGAIN: there is none. -EMFILE: they found no room, and the parcel stays.
	 * -EACCES: a security module has refused it, and it is gone.
	 */
	int (*receive_parcel)(struct region *region, int rank, struct parcel *parcel);

	/* 0 if it is unknown. */
	int (*pid)(struct region *region, int rank, uint32_t generation);
	/* Gives a descriptor, or fails unworded. With @in_pools, @offset is in the pools' space. */
	int (*export_dmabuf)(struct region *region, uint64_t offset, uint64_t bytes, bool in_pools,
			     bool read_only);
	/*
	 * Optional. 0; -ESTALE or -ENODEV for a device, whose epoch changes before this does; or
	 * -EBADF if the rank was ended.
	 */
	int (*lost)(struct region *region);
};

/* Fails as SHMBELL_IOC_JOIN does. The caller words -EBADFD, since only it knows the parameters. */
typedef int region_join_fn(struct region_request *request, struct region **region);
region_join_fn kernel_region_join, memfd_region_join, ivshmem_region_join;

int device_check_name(const char *label);
/* Gives the descriptor of that device's node, or fails and says why. */
int device_open_node(const char *label);
/* Say that no device has the name that was asked for. */
int device_missing(void);
int ivshmem_check_name(const char *path);
/* These word their failures, through the third. */
int device_format(const char *label, struct shmbell_ioc_format *request);
int ivshmem_format(const char *path, struct shmbell_ioc_format *request, int64_t timeout_ns);
int region_format_refused(const struct shmbell_ioc_format *request, int error);

#define KERNEL_NODE "/dev/shmbell"

/* Gives the descriptor, or -1 and errno. */
int kernel_open_node(void);
bool kernel_module_loaded(void);

/* Parse NAME or NAME@USER. */
int region_name_parse(const char *text, struct region_name *name);
/* Parse PATH or PATH@USER. */
int region_path_parse(const char *text, struct region_name *name);

/* Word one of the refusals that all kinds share. @shape is the region's, @pid the rank's holder. */
int region_refused(const struct region_request *request, int error,
		   const struct shmbell_shape *shape, int pid);
/* Two more: the owner has no uid here, and the region's @mode and @gid admit more than was asked. */
int region_owner_unmapped(const struct region_name *name);
int region_too_open(const struct region_request *request, uint32_t mode, uint32_t gid);

struct holder region_holder(const struct region *region, int rank);

static inline void region_wake_self(struct region *region, bool polling)
{
	struct rankset self = { 0 }, none = { 0 };

	rankset_add(&self, region->rank);
	region->ops->wake(region, &self, polling ? &self : &none);
}

#endif
