/* SPDX-License-Identifier: MIT */
/* For the cases on pools: the memory that a region really has, and short forms of the calls on topics. */
#ifndef SELFTESTS_POOLS_H
#define SELFTESTS_POOLS_H

#include <linux/shmbell.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <shmbell/frame.h>

#include "loans.h"

#define ANY SHMBELL_ANY_RANK
#define EXACT UINT64_MAX /* as a mask */

/* Topics differ in the bits of KIND, and a tag's lower bits count frames. */
#define KIND 0xf0000
#define VIDEO 0x10000
#define BOXES 0x20000

/* What a few ranks' queues and references take, with the rounding of a few buffers. */
#define SLACK MIB

/* On kernel: this counts all of the user's regions. Otherwise the caller must have joined. */
static inline int64_t region_memory(void)
{
	struct numbers all;

	if (scheme_is("kernel:")) {
		struct shmbell_ioc_info info = { .size = sizeof(info) };
		int node = SYS(open(DEVICE_NODE, O_RDWR | O_CLOEXEC));

		SYS(ioctl(node, SHMBELL_IOC_INFO, &info));
		close(node);
		return (int64_t)info.used_bytes;
	}
	list_descriptors(&all);
	for (int i = 0; i < all.count; i++) {
		char target[32] = "";
		struct stat inode;

		if (readlink(text("/proc/self/fd/%d", all.at[i]), target, sizeof(target) - 1) > 0 &&
		    strstr(target, "/memfd:shmbell") && !fstat(all.at[i], &inode))
			return inode.st_blocks * 512LL;
	}
	FAIL("the process has no region's memfd");
}

/* While @g makes calls, the region comes to have no more than @bytes. */
#define SHRINKS_TO(g, bytes) EVENTUALLY((shmbell_progress(g), region_memory() <= (int64_t)(bytes)))

/* The number of a new subscription. */
#define NUMBER(call) number_at(HERE, #call, call)
static inline int number_at(const char *where, const char *call, int result)
{
	if (result < 1)
		fail_at(where, "%s gave %d. %s", call, result, shmbell_last_error());
	return result;
}

#define TOPIC(g, kind, depth, flags) NUMBER(shmbell_subscribe_topic(g, kind, KIND, depth, flags))
#define SERVE(g, kind) NUMBER(shmbell_serve_topic(g, kind, KIND))

/* Take a frame that must be exactly this one, and have come within @timeout. */
#define NEXT_WITHIN(g, sub, tag, bytes, missed, timeout) \
	next_at(HERE, g, sub, tag, bytes, missed, timeout)
#define NEXT(g, sub, tag, bytes, missed) NEXT_WITHIN(g, sub, tag, bytes, missed, 0)
static inline struct shmbell_frame next_at(const char *where, struct shmbell_group *g, int sub,
					   uint64_t tag, size_t bytes, uint64_t missed,
					   int64_t timeout)
{
	struct shmbell_frame frame;

	memset(&frame, 0xff, sizeof(frame));
	check_result(where, "the take", 0, shmbell_take_frame(g, sub, ANY, &frame, timeout));
	if ((sub != SHMBELL_ANY_SUBSCRIPTION && frame.subscription != sub) || frame.status.flags ||
	    frame.status.tag != tag || frame.status.bytes != bytes || frame.missed != missed)
		fail_at(where, "subscription %d, tag %#llx, %llu bytes, %llu missed",
			frame.subscription, (unsigned long long)frame.status.tag,
			(unsigned long long)frame.status.bytes, (unsigned long long)frame.missed);
	if (!pattern_holds(frame.data, bytes, tag))
		fail_at(where, "the frame is spoilt");
	return frame;
}

static inline void release(struct shmbell_group *g, struct shmbell_frame frame)
{
	OK(shmbell_release_frame(g, &frame));
}

static inline int try_topic(struct shmbell_group *g, int sub, int64_t timeout)
{
	struct shmbell_frame frame;

	return shmbell_take_frame(g, sub, ANY, &frame, timeout) ?: shmbell_release_frame(g, &frame);
}

static inline int take_any_topic(struct shmbell_group *g, int64_t timeout)
{
	return try_topic(g, SHMBELL_ANY_SUBSCRIPTION, timeout);
}

/* Exactly the SMALL frames from @first up to @end wait, and @missed were dropped before them. */
#define TOPIC_HAS(g, sub, first, end, missed) topic_has_at(HERE, g, sub, first, end, missed)
static inline void topic_has_at(const char *where, struct shmbell_group *g, int sub, int first,
				int end, uint64_t missed)
{
	for (int tag = first; tag < end; tag++, missed = 0)
		release(g, next_at(where, g, sub, tag, SMALL, missed, 0));
	check_result(where, "one more take", -EAGAIN, try_topic(g, sub, 0));
}

/* The next take reports this end of a holder of @rank. */
#define HEARS(g, sub, result, rank) hears_at(HERE, g, sub, result, rank)
static inline void hears_at(const char *where, struct shmbell_group *g, int sub, int result,
			    int rank)
{
	struct shmbell_frame frame;

	check_result(where, "the take", result, shmbell_take_frame(g, sub, ANY, &frame, PATIENCE));
	if (frame.subscription != sub || frame.status.rank != rank ||
	    frame.status.flags != (result == -EPIPE ? SHMBELL_STATUS_LEFT : SHMBELL_STATUS_DIED))
		fail_at(where, "subscription %d, rank %d, flags %#x", frame.subscription,
			frame.status.rank, frame.status.flags);
}

static inline int pass_on(struct shmbell_group *g, shmbell_peer to, struct shmbell_frame frame)
{
	return shmbell_publish(g, to, frame.status.tag, frame.data, frame.status.bytes, 0);
}

/* Whether a write would go through. The kernel makes it, and so reports a fault as an error. */
static inline bool can_write(const void *byte)
{
	int ends[2];
	bool written;

	SYS(pipe(ends));
	SYS(write(ends[1], byte, 1));
	written = read(ends[0], (void *)byte, 1) == 1;
	close(ends[0]);
	close(ends[1]);
	return written;
}

/* Wait for a process that the caller has forked itself. */
static inline void succeeds(pid_t child)
{
	int status;

	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
}

#endif /* SELFTESTS_POOLS_H */
