/* SPDX-License-Identifier: MIT */
/* Running the library in one thread and without real time, so that an input always does the same. */
#ifndef FUZZ_SERIAL_H
#define FUZZ_SERIAL_H

#include "base/clock.h"
#include "support/fuzz.h"

/* Each reading adds a little, and a sleep adds its length at once. */
extern int64_t serial_now;

void serial_reset(void);

/* No thread ever starts. This runs the function of the latest that was asked for, once. */
void serial_run_thread(void);

/* services.c. Run once each service that is due, or has events. False if none is started. */
bool serial_run_services(void);

/* A connected pair of sockets that do not block. Gives one end, and keeps the other in *@ours. */
int serial_pair(int *ours);

/* Close it unless it is -1, and make it so. */
void serial_close(int *fd);

#endif
