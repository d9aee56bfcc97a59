/* SPDX-License-Identifier: MIT */
/*
 * A mock collector, one for each case, which shares no code with the library. It reads only when
 * told to, and fails the case on any packet that gatord would refuse.
 */
#ifndef SELFTESTS_COLLECTOR_H
#define SELFTESTS_COLLECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define METADATA 0x00000000U
#define ACK 0x00010000U
#define DIRECTORY 0x00020000U
#define REQUEST_DIRECTORY 0x00030000U
#define SELECTION 0x00040000U
#define JOB_SELECTION 0x00050000U
#define START_TIMELINE 0x00060000U
#define STOP_TIMELINE 0x00070000U
#define CAPTURE 0x0c000000U
#define END_OF_STREAM UINT32_MAX

/* A counter that some directory has listed. */
struct record {
	const char *category, *name, *description, *units;
	uint16_t uid, last_uid, device, set;
	uint32_t kind; /* class and interpolation */
	double scale;
	bool listed, selected; /* by the latest directory, and the latest echo */
	uint64_t sum, samples;
	uint32_t last;
};

struct collector {
	char address[108];
	int listener, fd;
	uint32_t period_us; /* unless 0, each directory is answered by selecting all of it */

	/* The latest packet. */
	uint32_t type, bytes;
	unsigned char *body;

	uint32_t pid, echoed_period_us, listed;
	uint64_t time_ns; /* of the latest capture */
	char product[256], process[256];
};

extern struct collector collector;

/* Choose a fresh abstract address, without listening. */
const char *collector_address(void);

/* Listen at @address, or with NULL at that one. Gives the address. */
const char *collector_listen(const char *address);
void collector_accept(void);
void collector_hang_up(void);

/* Accept, read the metadata and acknowledge it. */
void collector_greet(void);

/* Gives false if the producer has gone, which the next read also shows. */
bool collector_send(uint32_t type, const void *body, size_t bytes);
void collector_select(uint32_t period_us, const uint16_t *uids, size_t count);
#define SELECT(period_us, ...)                                   \
	collector_select(period_us, (uint16_t[]){ __VA_ARGS__ }, \
			 sizeof((uint16_t[]){ __VA_ARGS__ }) / sizeof(uint16_t))

bool collector_readable(int fd, int64_t timeout);

/* Read a packet, and give its type. Raw does not look at the body. */
uint32_t collector_raw(void);
uint32_t collector_next(void);
void collector_decode(uint32_t type, const unsigned char *body, size_t bytes);

#define READ_UNTIL(condition)                                                     \
	({                                                                        \
		int64_t deadline_ = now() + PATIENCE;                             \
		while (!(condition))                                              \
			if (collector.type == END_OF_STREAM || now() > deadline_) \
				FAIL("%s never held", #condition);                \
			else                                                      \
				collector_next();                                 \
	})

/* Read packets up to the next one of @type. */
void collector_skip_to(uint32_t type);

/* The latest counter of that name, or one that is all zero. */
const struct record *record(const char *name);
const struct record *record_like(const char *shell_pattern);

/* The id of this process's send thread, or 0. */
int send_thread(void);

#endif /* SELFTESTS_COLLECTOR_H */
