/* SPDX-License-Identifier: MIT */
/* Firmware and the library in one thread, so that a case decides whose turn it is. */
#ifndef SELFTESTS_RIG_H
#define SELFTESTS_RIG_H

#include <shmbell/request.h>

#include "../../lib/suite.h"
#include "station.h"

/* As GIVES(), for the firmware's calls, which leave no sentence. */
#define FW(result, call) COMPARE(call, ==, result, #call " and " #result)

static struct station station;
static struct shmbell_fw fw;
static struct shmbell_fw_link links[32];
static struct shmbell_fw_status got;

static inline int fw_join(uint32_t rank)
{
	/* A reset leaves anything in private memory. */
	memset(&fw, 0xa5, sizeof(fw));
	memset(links, 0xa5, sizeof(links));
	return shmbell_fw_join(&fw, &station.fw, rank, links, 32);
}

/* The library takes rank 0, and the firmware rank 1. */
#define RIG(...) rig(JOIN(0, __VA_ARGS__))

static inline struct shmbell_group *rig(struct shmbell_group *g)
{
	station_connect(&station, address);
	shmbell_fw_start(&station.fw);
	FW(0, fw_join(1));
	return g;
}

static inline void *patterned(size_t bytes, uint64_t tag)
{
	void *data = allocate(bytes);

	pattern_fill(data, bytes, tag);
	return data;
}

/* Repeat a call of the firmware while it has to wait for @g. Gives its result. */
#define PUMP(g, call)                                                        \
	({                                                                   \
		int64_t until_ = now() + PATIENCE;                           \
		int ret_;                                                    \
		while ((ret_ = (call)) == -EAGAIN || ret_ == -EINPROGRESS) { \
			CHECK(now() < until_);                               \
			CHECK_GE(shmbell_progress(g), 0);                    \
		}                                                            \
		ret_;                                                        \
	})

/* The firmware's put() and take_next(). */
static inline int fw_put(struct shmbell_group *g, shmbell_fw_peer to, uint64_t tag, size_t bytes)
{
	void *data = patterned(bytes, tag);
	int ret = PUMP(g, shmbell_fw_send(&fw, to, tag, data, bytes));

	free(data);
	return ret;
}

static inline void fw_take(struct shmbell_group *g, int from, uint64_t tag, size_t bytes)
{
	void *data = allocate(bytes);

	FW(0, PUMP(g, shmbell_fw_recv(&fw, from, data, bytes, &got)));
	CHECK_EQ(got.tag, tag);
	CHECK_EQ(got.bytes, bytes);
	CHECK(pattern_holds(data, bytes, tag));
	free(data);
}

/* A receive with no room. */
static inline int fw_try(int from)
{
	return shmbell_fw_recv(&fw, from, NULL, 0, &got);
}

/* Arm until the firmware may sleep, and clear its doorbell. */
static inline void fw_settle(void)
{
	station_rung(&station, 0);
	EVENTUALLY(!shmbell_fw_arm(&fw));
}

static inline void fw_is_woken(void)
{
	CHECK(station_rung(&station, PATIENCE));
	CHECK_NE(shmbell_fw_arm(&fw), 0);
}

#endif /* SELFTESTS_RIG_H */
