/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * shmbell: shared-memory regions with doorbells.
 *
 * SHMBELL_IOC_JOIN on /dev/shmbell returns a descriptor that is one rank of a region. The rank
 * ends when it leaves, or dies when the joiner's file table closes the descriptor or any
 * duplicate of it.
 *
 * Every argument starts with its own size and may grow at the end, where zero keeps the old
 * behaviour. These errors mean the same for every command:
 *
 *   ENOTTY      unknown command
 *   E2BIG       the argument is longer than this kernel knows, and the rest is not zero
 *   EOPNOTSUPP  unknown flag
 *   EINVAL      bad value, short argument or non-zero padding
 *   ESHUTDOWN   the descriptor's own generation has ended
 *   ESTALE      the region's device was formatted again
 *   ENODEV      the region's device was removed
 *
 * After the last two, mappings stay readable and writable, but hold nothing.
 */
#ifndef _UAPI_LINUX_SHMBELL_H
#define _UAPI_LINUX_SHMBELL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define SHMBELL_MAX_RANKS 256
#define SHMBELL_NAME_BYTES 64

/* Offsets for mmap() on a rank. Mappings must be shared, and the first two read-only. */
#define SHMBELL_OFFSET_STATUS 0
#define SHMBELL_OFFSET_HEADER 0x80000 /* a device's struct shmbell_header */
#define SHMBELL_OFFSET_MEMORY 0x100000
#define SHMBELL_OFFSET_POOLS (1ULL << 43) /* in RAM; see struct shmbell_ioc_pool */

/*
 * A rank's holder word: the generation above, the state in the two low bits. The first holder is
 * generation 1, and generations wrap. The word is 0 until the rank is first held.
 */
#define SHMBELL_HOLDER_NEVER_HELD 0
#define SHMBELL_HOLDER_HELD 1
#define SHMBELL_HOLDER_LEFT 2
#define SHMBELL_HOLDER_DIED 3
#define SHMBELL_HOLDER_STATE_MASK 3
#define SHMBELL_HOLDER_SHIFT 2

/**
 * struct shmbell_rank_status - one rank on the status page
 * @holder: generation and state, stored with release ordering after @died and @history
 * @died: holder word of the latest earlier generation that died, or 0; set by each join
 * @history: bit (g % 32) says that generation g died, for the 31 before this one; set by each join
 * @events: counts rings that reached this rank (but not those wholly given to eventfds), and joins
 *	and ends of other ranks; stored with release ordering after what it counts
 * @bells: bells that were rung and not yet taken
 * @reserved: zero
 */
struct shmbell_rank_status {
	__u32 holder;
	__u32 died;
	__u32 history;
	__u32 events;
	__u32 bells;
	__u32 reserved[3];
};

/**
 * struct shmbell_status_page - who holds each rank; only the kernel writes it
 * @epoch: counts joins and ends, stored with release ordering after the holder word
 * @lost: 0, or ESTALE or ENODEV once the region has lost its device
 * @reserved: zero
 * @rank: one entry for each of the region's ranks, so it may span several pages
 *
 * On a device, the ranks of other stations follow the header with the delay of an interrupt.
 */
struct shmbell_status_page {
	__u32 epoch;
	__u32 lost;
	__u32 reserved[30];
	struct shmbell_rank_status rank[];
};

/**
 * struct shmbell_ioc_info - what the module offers the caller (on /dev/shmbell)
 * @size: sizeof(struct shmbell_ioc_info)
 * @flags: none yet
 * @features: out: SHMBELL_INFO_*
 * @max_bytes: out: the cap on the memory of all regions, pools and exports of one user
 * @used_bytes: out: how much of it the caller's user has used
 * @max_regions: out: the cap on the number of regions that one user created
 * @used_regions: out: how many of them the caller's user has
 */
struct shmbell_ioc_info {
	__u32 size;
	__u32 flags;
	__aligned_u64 features;
	__aligned_u64 max_bytes;
	__aligned_u64 used_bytes;
	__u32 max_regions;
	__u32 used_regions;
};

#define SHMBELL_INFO_RAM (1U << 0) /* regions in RAM */
#define SHMBELL_INFO_DMABUF (1U << 1)
#define SHMBELL_INFO_IVSHMEM (1U << 2) /* the kernel has what that driver needs */
#define SHMBELL_INFO_DEVICE_TREE (1U << 3) /* likewise */
#define SHMBELL_INFO_POOLS (1U << 4)
#define SHMBELL_INFO_PARCELS (1U << 5)

/**
 * struct shmbell_shape - what a region's first joiner fixes
 * @protocol: names the users' layout; the module only compares it
 * @ranks: 1 to SHMBELL_MAX_RANKS
 * @bytes: size of the memory, not 0
 * @params: the layout's own sizes; the module only compares them
 */
struct shmbell_shape {
	__u32 protocol;
	__u32 ranks;
	__aligned_u64 bytes;
	__aligned_u64 params[4];
};

#define SHMBELL_MAGIC 0x4c454253 /* "SBEL" */
#define SHMBELL_HEADER_VERSION 1
#define SHMBELL_HEADER_BYTES 0x10000 /* the region's memory follows */
#define SHMBELL_MAX_STATIONS 512
#define SHMBELL_CLAIM_ALL 0xffffffff

/* The check is FNV-1a, taken a 32-bit word at a time. */
#define SHMBELL_CHECK_BASIS 0x811c9dc5
#define SHMBELL_CHECK_PRIME 0x01000193

/**
 * struct shmbell_header_format - what formatting fixes
 * @magic: SHMBELL_MAGIC, stored last
 * @check: of all the words that follow
 * @version: SHMBELL_HEADER_VERSION
 * @reserved: zero
 * @run: random, and new with each format
 * @shape: of the region
 * @label: a second name for the device, padded with at least one NUL; may be empty
 */
struct shmbell_header_format {
	__u32 magic;
	__u32 check;
	__u32 version;
	__u32 reserved;
	__u32 run[2];
	struct shmbell_shape shape;
	char label[SHMBELL_NAME_BYTES];
};

/**
 * struct shmbell_header_job - the job of a rank's holder
 * @holder: the holder word for which @key counts; stored after that word and @key
 * @reserved: zero
 * @key: the low word first; 0 for no job
 *
 * A station that knows no jobs, such as firmware, leaves all this alone.
 */
struct shmbell_header_job {
	__u32 holder;
	__u32 reserved;
	__u32 key[2];
};

/**
 * struct shmbell_header - the start of a device's memory; little-endian
 * @format: fixed for a run
 * @pad0: zero
 * @epoch: takes a new value after each change of a holder word, or of @format
 * @pad1: zero
 * @rank: only holder, died and history are used
 * @pad2: zero
 * @station: the station of each rank's latest holder; stored before the holder word
 * @wake: set to 1 by whoever then rings the rank's station, which clears it
 * @claim: by station % SHMBELL_MAX_STATIONS: 0, the rank that it is taking plus 1, or
 *	SHMBELL_CLAIM_ALL to format
 * @process: by rank and the parity of the generation: a host process's pid and the inode of its
 *	pid namespace, else 0
 * @claim_key: likewise: the key of the job for which it claims, or all ones once a host process has
 *	left
 * @job: by rank
 *
 * A station is whatever has a doorbell of its own: a kernel, a host process or firmware. Stations
 * need only 32-bit loads, stores and fences. docs/reference/layout.md gives the steps.
 */
struct shmbell_header {
	struct shmbell_header_format format;
	__u32 pad0[990];
	__u32 epoch;
	__u32 pad1[31];
	struct shmbell_rank_status rank[SHMBELL_MAX_RANKS];
	__u32 pad2[992];
	__u32 station[SHMBELL_MAX_RANKS];
	__u32 wake[SHMBELL_MAX_RANKS];
	__u32 claim[SHMBELL_MAX_STATIONS];
	__u32 process[SHMBELL_MAX_RANKS][2][2];
	__u32 claim_key[SHMBELL_MAX_STATIONS][2];
	struct shmbell_header_job job[SHMBELL_MAX_RANKS];
};

/* The epochs that announce a holder word, and anything else. Only the first has state bits. */
#define SHMBELL_EPOCH(rank, holder) ((__u32)(rank) << 24 | (0xffffff & (holder)))
#define SHMBELL_EPOCH_FORMATTED(run) ((__u32)(run) << 3 | 4)

/**
 * struct shmbell_ioc_join - create or join a region (on /dev/shmbell, or a device's node)
 * @size: sizeof(struct shmbell_ioc_join)
 * @flags: SHMBELL_JOIN_*
 * @name: not empty, padded with at least one NUL
 * @shape: in and out. The region's own is written back on success, EBADFD, EPROTO and ERANGE
 * @rank: in and out; in, 0 with SHMBELL_JOIN_ANY_RANK. Also written back on EBUSY
 * @generation: out
 * @owner: with SHMBELL_JOIN_OWNER, the uid whose region this is; else 0
 * @mode: 0060 admits the group, 0006 all others; no bit outside 0666. A new region gets it. Unless
 *	it is 0, one that exists must admit no more. The region's own is written back on EBADE
 * @gid: with SHMBELL_JOIN_GID, the group, likewise; else 0, and the group is the effective one of a
 *	caller that gives @mode and could create the region
 * @pid: out: on EBUSY the holder, in the caller's namespace, or 0
 * @job: the key of the caller's job, or 0 for none. The argument may end before it
 *
 * Returns the rank's descriptor, close-on-exec. A failed join disturbs nobody:
 *
 *   ENOENT  no such region, with SHMBELL_JOIN_ATTACH or another user as @owner
 *   EEXIST  the region exists, with SHMBELL_JOIN_EXCLUSIVE
 *   EACCES  the region's mode and group do not admit the caller
 *   EPERM   the caller is not in group @gid
 *   EPROTO  the region has another protocol (also with SHMBELL_JOIN_ATTACH)
 *   EKEYREJECTED  a rank is held under another @job, and neither is 0
 *   EBADE   the region admits users that @mode and @gid would not
 *   EBADFD  the rest of the region's shape differs
 *   ERANGE  the region has no such rank
 *   EBUSY   the rank is held
 *   EUSERS  no rank but 0 is free, with SHMBELL_JOIN_ANY_RANK
 *   EDQUOT  the user's cap on memory or regions would be passed
 *   ENOMEM  the memory cannot be had
 *
 * SHMBELL_JOIN_DEVICE is for a device's node, which requires it; see <linux/shmbell_device.h>.
 * @name is then one of that device's names, and nothing is ever created. Its ranks take rings
 * without bells and no eventfds (EOPNOTSUPP). EBUSY also means that another station is claiming the
 * rank. There are more errors:
 *
 *   ENODEV     the node is not that of a device with this name, or its device has gone
 *   ENOMEDIUM  its memory is not formatted
 *   EUCLEAN    its header is damaged, of another version, or too large for it
 *   EAGAIN     another station is claiming a rank for another job
 */
struct shmbell_ioc_join {
	__u32 size;
	__u32 flags;
	char name[SHMBELL_NAME_BYTES];
	struct shmbell_shape shape;
	__u32 rank;
	__u32 generation;
	__u32 owner;
	__u32 mode;
	__u32 gid;
	__s32 pid;
	__aligned_u64 job;
};

#define SHMBELL_JOIN_ATTACH (1U << 0) /* never create, and adopt the region's shape */
#define SHMBELL_JOIN_EXCLUSIVE (1U << 1) /* only create */
#define SHMBELL_JOIN_ANY_RANK (1U << 2) /* take the lowest free rank other than 0 */
#define SHMBELL_JOIN_OWNER (1U << 3)
#define SHMBELL_JOIN_GID (1U << 4)
#define SHMBELL_JOIN_DEVICE (1U << 5) /* not with an owner, a mode or a group */

/**
 * struct shmbell_target - whom to ring, and which bells
 * @flags: SHMBELL_TARGET_*
 * @bells: may be 0, which only counts as an event
 * @generation: with SHMBELL_TARGET_GENERATION, ring this generation only; else 0
 * @pad: zero
 * @ranks: rank r is bit (r % 64) of word (r / 64); not empty, and exactly one with a generation
 *
 * A rank that the region lacks, or a generation that no holder word can hold, gives EINVAL.
 * Ended ranks and generations are skipped. Bells for a rank that was never held are kept for its
 * first holder. A rank's pending bells go when it ends.
 */
struct shmbell_target {
	__u32 flags;
	__u32 bells;
	__u32 generation;
	__u32 pad;
	__aligned_u64 ranks[SHMBELL_MAX_RANKS / 64];
};

#define SHMBELL_TARGET_GENERATION (1U << 0)

/**
 * struct shmbell_ioc_ring - ring a set of ranks; never blocks
 * @size: sizeof(struct shmbell_ioc_ring)
 * @flags: none yet
 * @target: whom to ring
 */
struct shmbell_ioc_ring {
	__u32 size;
	__u32 flags;
	struct shmbell_target target;
};

/**
 * struct shmbell_ioc_wait - take bells, sleeping until there are some; optionally ring first
 * @size: sizeof(struct shmbell_ioc_wait)
 * @flags: SHMBELL_WAIT_*
 * @deadline_ns: on the caller's CLOCK_MONOTONIC; 0 only tries, and ~0 never passes
 * @bells: the bells to wait for and take; may be 0
 * @rung: out: those of @bells that were taken
 * @events: in and out: with SHMBELL_WAIT_EVENTS, return also once the rank's count differs
 * @pad: zero
 * @target: with SHMBELL_WAIT_RING, whom to ring before waiting; else zero
 *
 * Fails with ETIMEDOUT or EINTR, having taken nothing. Either comes after the ring, so repeat the
 * call without SHMBELL_WAIT_RING. The kernel never restarts a call that rang: it gives EINTR, even
 * after SIGSTOP or with SA_RESTART. With SHMBELL_WAIT_EVENTS, as with poll(), every signal handler
 * ends the call. @rung and @events are also written on ETIMEDOUT.
 *
 * After ringing one rank, it offers that rank its CPU.
 *
 * poll() reports POLLIN while bells are pending, or the rank's event count differs from what the
 * latest call with SHMBELL_WAIT_CLEAR saw, or the device is lost; and POLLHUP once the generation
 * has ended.
 */
struct shmbell_ioc_wait {
	__u32 size;
	__u32 flags;
	__aligned_u64 deadline_ns;
	__u32 bells;
	__u32 rung;
	__u32 events;
	__u32 pad;
	struct shmbell_target target;
};

#define SHMBELL_WAIT_EVENTS (1U << 0)
#define SHMBELL_WAIT_RING (1U << 1)
#define SHMBELL_WAIT_CLEAR (1U << 2) /* also on ETIMEDOUT */

/**
 * struct shmbell_ioc_eventfd_out - let the rank's own bells signal an eventfd
 * @size: sizeof(struct shmbell_ioc_eventfd_out)
 * @flags: none yet
 * @fd: the eventfd, or -1 to unbind
 * @bells: not 0. They signal @fd instead of becoming pending; those pending now signal it at once
 */
struct shmbell_ioc_eventfd_out {
	__u32 size;
	__u32 flags;
	__s32 fd;
	__u32 bells;
};

/**
 * struct shmbell_ioc_eventfd_in - let an eventfd ring bells
 * @size: sizeof(struct shmbell_ioc_eventfd_in)
 * @flags: SHMBELL_EVENTFD_*
 * @fd: the eventfd. The module consumes its count, and a count that is there already rings at once
 * @pad: zero
 * @target: whom each signal rings; zero with SHMBELL_EVENTFD_UNBIND
 *
 * Each signal rings once. With EFD_SEMAPHORE it consumes up to SHMBELL_MAX_EVENTFD_COUNT, and
 * leaves the rest to the next. Bindings go when the generation ends.
 *
 *   EBUSY   this rank has bound @fd already
 *   ENOSPC  this rank has bound SHMBELL_MAX_EVENTFDS
 *   EMLINK  all bindings of the eventfd, in any region, would together ring more ranks than
 *           SHMBELL_MAX_EVENTFD_RINGS
 *   ENOENT  unbinding one that is not bound
 */
struct shmbell_ioc_eventfd_in {
	__u32 size;
	__u32 flags;
	__s32 fd;
	__u32 pad;
	struct shmbell_target target;
};

#define SHMBELL_EVENTFD_UNBIND (1U << 0)
#define SHMBELL_MAX_EVENTFDS 64
#define SHMBELL_MAX_EVENTFD_RINGS 1024
#define SHMBELL_MAX_EVENTFD_COUNT 16384

/**
 * struct shmbell_ioc_pid - the process behind a generation
 * @size: sizeof(struct shmbell_ioc_pid)
 * @flags: none yet
 * @rank: any rank of the region
 * @generation: its latest generation or the one before
 * @pid: out: in the caller's namespace; 0 if it is not visible there, or for other generations
 * @pad: zero
 */
struct shmbell_ioc_pid {
	__u32 size;
	__u32 flags;
	__u32 rank;
	__u32 generation;
	__s32 pid;
	__u32 pad;
};

/**
 * struct shmbell_ioc_leave - end this generation as having left
 * @size: sizeof(struct shmbell_ioc_leave)
 * @flags: none yet
 *
 * Fails with ECHILD unless the caller shares the joiner's file table. Mappings stay valid.
 */
struct shmbell_ioc_leave {
	__u32 size;
	__u32 flags;
};

/**
 * struct shmbell_ioc_observe - look at a region without joining it (on /dev/shmbell)
 * @size: sizeof(struct shmbell_ioc_observe)
 * @flags: none yet
 * @name: not empty, padded with at least one NUL
 * @owner: the uid whose region this is
 * @pad: zero
 * @id: out: the region's SHMBELL_A_ID
 *
 * Returns a descriptor, close-on-exec, that can only be mapped: like a rank, but read-only. It
 * takes no rank and does not keep the name. It and its mappings keep the memory, which counts
 * against the owner's caps meanwhile. Fails with ENOENT, or with EACCES unless the caller may join
 * the region or has CAP_SYS_PTRACE in the initial user namespace.
 */
struct shmbell_ioc_observe {
	__u32 size;
	__u32 flags;
	char name[SHMBELL_NAME_BYTES];
	__u32 owner;
	__u32 pad;
	__aligned_u64 id;
};

/**
 * struct shmbell_ioc_format - clear a device's memory and write its header (on its node)
 * @size: sizeof(struct shmbell_ioc_format)
 * @flags: SHMBELL_FORMAT_*
 * @name: the device's name or label, which stays; padded with at least one NUL
 * @shape: of the region
 * @capacity: out: the most that shape.bytes can be; also written on ENOSPC
 * @rank: out: on EBUSY a rank that is held, or SHMBELL_MAX_RANKS if another station is claiming
 * @pad: zero
 *
 * Fails with ENODEV, ENOSPC, EBUSY, ENOTEMPTY if it would overwrite data that is neither zero nor
 * of the last run, or EPERM if forced without CAP_SYS_ADMIN.
 */
struct shmbell_ioc_format {
	__u32 size;
	__u32 flags;
	char name[SHMBELL_NAME_BYTES];
	struct shmbell_shape shape;
	__aligned_u64 capacity;
	__u32 rank;
	__u32 pad;
};

#define SHMBELL_FORMAT_FORCE (1U << 0) /* even over held ranks or unknown data */

/**
 * struct shmbell_ioc_export - a range of a region in RAM as a dma-buf
 * @size: sizeof(struct shmbell_ioc_export)
 * @flags: SHMBELL_EXPORT_*
 * @offset: in the region's memory; a multiple of the page size
 * @bytes: likewise, and not 0
 *
 * Returns the dma-buf, close-on-exec. It keeps the memory, which counts against the owner's caps
 * meanwhile, but neither the name nor the rank. Its pages are pinned for the long term. Its list of
 * them, and one page more, count against the caller's cap on memory; EDQUOT says that they do not
 * fit. EOPNOTSUPP: the region is on a device, or the kernel has no dma-buf.
 *
 * With SHMBELL_EXPORT_POOLS, the range is first reserved as by SHMBELL_IOC_POOL. The export keeps
 * only its own pages, even after the range is freed. So they count against the caller's cap once
 * more, each huge page as a whole. EFBIG: a 32-bit kernel exports only from the first 4 GiB.
 */
struct shmbell_ioc_export {
	__u32 size;
	__u32 flags;
	__aligned_u64 offset;
	__aligned_u64 bytes;
};

#define SHMBELL_EXPORT_READ_ONLY (1U << 0) /* binds mappings of the descriptor, not devices */
#define SHMBELL_EXPORT_POOLS (1U << 1) /* @offset is in the pools' space */

/**
 * struct shmbell_ioc_pool - reserve or free a range of the pools' space
 * @size: sizeof(struct shmbell_ioc_pool)
 * @flags: SHMBELL_POOL_FREE, or 0 to reserve
 * @offset: a multiple of SHMBELL_POOL_GRANULE
 * @bytes: likewise, and not 0. The range ends within SHMBELL_POOL_SPACE
 *
 * A region in RAM has a sparse space, which ranks map from SHMBELL_OFFSET_POOLS on. Reserving gives
 * zeroed memory to the granules that have none, and charges the caller's cap and cgroup. If it
 * fails, it gives none. Touching a granule that has none reserves it under the cap of whoever made
 * the mapping, or raises SIGBUS.
 *
 * Any rank may free any range, which then reads as zero. That uncharges whoever was charged, except
 * for a part of a huge page that is pinned. The rest goes with the region and the last mapping.
 *
 *   EDQUOT      the caller's cap on memory would be passed
 *   ENOMEM      the memory cannot be had
 *   EFBIG       a 32-bit kernel can reserve only within the first 8 TiB
 *   EOPNOTSUPP  the region is on a device
 */
struct shmbell_ioc_pool {
	__u32 size;
	__u32 flags;
	__aligned_u64 offset;
	__aligned_u64 bytes;
};

#define SHMBELL_POOL_FREE (1U << 0)
#define SHMBELL_POOL_GRANULE 0x10000
#define SHMBELL_POOL_SPACE (1ULL << 60)

#define SHMBELL_PARCEL_FDS 16
#define SHMBELL_MAX_PARCELS 1024 /* that wait from one rank for another */

/**
 * struct shmbell_ioc_parcel - send or receive descriptors; never blocks, and wakes nobody
 * @size: sizeof(struct shmbell_ioc_parcel)
 * @flags: none yet
 * @key: the sender's name for the parcel; out when receiving
 * @rank: the other rank, which may be the caller's own
 * @generation: the receiver's when sending; out when receiving, the sender's
 * @count: 1 to SHMBELL_PARCEL_FDS; out when receiving
 * @pad: zero
 * @fds: the first @count are sent; out when receiving, close-on-exec, and the rest are -1
 *
 * A parcel holds its own references to the files. It outlives its sender, and goes when its
 * receiver ends. Devices have none (EOPNOTSUPP). SHMBELL_IOC_SEND_PARCEL fails with:
 *
 *   EBADF         one is no descriptor
 *   ETOOMANYREFS  the user would have more under way than the caller's RLIMIT_NOFILE, and the
 *                 caller lacks CAP_SYS_RESOURCE
 *   ESRCH         that generation does not hold the rank
 *   EAGAIN        SHMBELL_MAX_PARCELS from this rank wait for it
 *
 * SHMBELL_IOC_RECEIVE_PARCEL takes the oldest one from any generation of @rank, and installs all of
 * its descriptors or none. EAGAIN: there is none. After EMFILE, ENOMEM or EFAULT the parcel stays.
 * One that a security module refuses is dropped: the error is that module's, usually EACCES, and
 * @key and @generation are written.
 */
struct shmbell_ioc_parcel {
	__u32 size;
	__u32 flags;
	__aligned_u64 key;
	__u32 rank;
	__u32 generation;
	__u32 count;
	__u32 pad;
	__s32 fds[SHMBELL_PARCEL_FDS];
};

#define SHMBELL_IOC_TYPE 0xBE

#define SHMBELL_IOC_INFO _IO(SHMBELL_IOC_TYPE, 0x40)
#define SHMBELL_IOC_JOIN _IO(SHMBELL_IOC_TYPE, 0x41)
#define SHMBELL_IOC_LEAVE _IO(SHMBELL_IOC_TYPE, 0x42)
#define SHMBELL_IOC_RING _IO(SHMBELL_IOC_TYPE, 0x43)
#define SHMBELL_IOC_WAIT _IO(SHMBELL_IOC_TYPE, 0x44)
#define SHMBELL_IOC_EVENTFD_OUT _IO(SHMBELL_IOC_TYPE, 0x45)
#define SHMBELL_IOC_EVENTFD_IN _IO(SHMBELL_IOC_TYPE, 0x46)
#define SHMBELL_IOC_PID _IO(SHMBELL_IOC_TYPE, 0x47)
#define SHMBELL_IOC_OBSERVE _IO(SHMBELL_IOC_TYPE, 0x48)
#define SHMBELL_IOC_FORMAT _IO(SHMBELL_IOC_TYPE, 0x49)
#define SHMBELL_IOC_EXPORT _IO(SHMBELL_IOC_TYPE, 0x4a)
#define SHMBELL_IOC_POOL _IO(SHMBELL_IOC_TYPE, 0x4b)
#define SHMBELL_IOC_SEND_PARCEL _IO(SHMBELL_IOC_TYPE, 0x4c)
#define SHMBELL_IOC_RECEIVE_PARCEL _IO(SHMBELL_IOC_TYPE, 0x4d)

/*
 * The generic netlink family, the same in every network namespace. A socket sees the regions that
 * whoever opened it could observe, with uids and gids in the opener's user namespace and pids in
 * the requester's pid namespace. Numbers are only ever added; skip the ones that you do not know.
 * A request with an attribute that its command does not take gives EINVAL. With NETLINK_EXT_ACK,
 * a refusal also says why. Any reply or event may have UNMAPPED.
 *
 * SHMBELL_CMD_GET_REGION, only as a dump: one message for each region
 *   request: NAME and OWNER, each optional, keep only the regions that match
 *   reply:   ID NAME OWNER GID MODE PROTOCOL RANKS BYTES PARAMS JOINS LEAVES DEATHS
 *
 * SHMBELL_CMD_GET_RANK, only as a dump: one message for each rank, a region's in rising order
 *   request: as above
 *   reply:   ID NAME OWNER RANK STATE GENERATION PID RINGS SLEEPS
 *
 * A region that lasts throughout a dump is in it exactly once, and any other at most once.
 *
 * SHMBELL_CMD_SUBSCRIBE: send events to this socket until it is closed
 *   request: nothing. EEXIST: it has subscribed already. ENOSPC: too many subscribers
 *
 * SHMBELL_CMD_EVENT, from the kernel: a join, a leave or a death, as STATE says
 *   attributes: those of a rank
 *
 * A region's events come in order. When some were lost, because the socket's buffer was full or its
 * filter refused them, a receive gives ENOBUFS. It gives ENODEV when the module was unloaded.
 */
#define SHMBELL_GENL_NAME "shmbell"
#define SHMBELL_GENL_VERSION 1
#define SHMBELL_MAX_USER_SUBSCRIBERS 64
#define SHMBELL_MAX_SUBSCRIBERS 1024

enum shmbell_command {
	SHMBELL_CMD_GET_REGION = 1,
	SHMBELL_CMD_GET_RANK,
	SHMBELL_CMD_SUBSCRIBE,
	SHMBELL_CMD_EVENT,
};

enum shmbell_attribute {
	SHMBELL_A_PAD = 1,
	SHMBELL_A_ID, /* u64: no two regions have the same while the module is loaded */
	SHMBELL_A_NAME, /* string, with its NUL */
	SHMBELL_A_OWNER, /* u32: a uid, or the overflow uid if the namespace has none for it */
	SHMBELL_A_GID, /* u32: likewise */
	SHMBELL_A_MODE, /* u32 */
	SHMBELL_A_PROTOCOL, /* u32: this and the next three are struct shmbell_shape */
	SHMBELL_A_RANKS, /* u32 */
	SHMBELL_A_BYTES, /* u64 */
	SHMBELL_A_PARAMS, /* four u64 */
	SHMBELL_A_JOINS, /* u64: counters run from the region's creation */
	SHMBELL_A_LEAVES, /* u64 */
	SHMBELL_A_DEATHS, /* u64 */
	SHMBELL_A_RANK, /* u32 */
	SHMBELL_A_STATE, /* u32: SHMBELL_HOLDER_NEVER_HELD, _HELD, _LEFT or _DIED */
	SHMBELL_A_GENERATION, /* u32: the latest, or 0 */
	SHMBELL_A_PID, /* u32: of that generation, or 0 if it is not visible */
	SHMBELL_A_RINGS, /* u64: rings that reached the rank, also those without bells */
	SHMBELL_A_SLEEPS, /* u64: times that a thread went to sleep in SHMBELL_IOC_WAIT */
	SHMBELL_A_UNMAPPED, /* flag: OWNER is the overflow uid, and does not name the owner */
	__SHMBELL_A_COUNT
};

#define SHMBELL_A_MAX (__SHMBELL_A_COUNT - 1)

#endif /* _UAPI_LINUX_SHMBELL_H */
