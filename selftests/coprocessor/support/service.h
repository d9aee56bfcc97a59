/* SPDX-License-Identifier: MIT */
/*
 * The firmware of the tests. It holds rank 1 of two, sends each message back, and rings back each
 * bell. The same source runs in a host process and on a Cortex-M.
 */
#ifndef SELFTESTS_SERVICE_H
#define SELFTESTS_SERVICE_H

#include <stdint.h>

#define SERVICE_RANK 1
#define SERVICE_CAPACITY (1024 * 1024 + 5) /* longer messages are dropped */

enum { /* tags that are not sent back */
	SERVICE_REPORT = 0x7e570000, /* answer with a struct service_report */
	SERVICE_REJOIN, /* leave, and join again */
	SERVICE_STALL, /* answer, and then receive nothing more */
};

#define SERVICE_BELL_INVERT (1U << 30) /* first write rank 0's memory, inverted, to its own */
#define SERVICE_BELL_RESET (1U << 31) /* reset the processor */

/* Counted since the reset. */
struct service_report {
	uint32_t echoes, drops, deaths, leaves, sleeps;
};

struct shmbell_fw_station;

_Noreturn void service_run(const struct shmbell_fw_station *station);

/* What the platform supplies. */
void platform_sleep(void); /* until the doorbell rings, and then clear it */
void platform_pause(void);
_Noreturn void platform_reset(void);

#endif /* SELFTESTS_SERVICE_H */
