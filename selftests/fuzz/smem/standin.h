/* SPDX-License-Identifier: MIT */
/* One real rank of smem:, on a stand-in for the roster. No vendor library takes part. */
#ifndef FUZZ_STANDIN_H
#define FUZZ_STANDIN_H

#include "transport/smem/smem.h"
#include "support/serial.h"

/* The input of the present run, and the rank under test. */
extern struct input *script;
extern struct smem *self;

/* One of a few, so that ranks often agree. */
struct smem_call take_call(void);

/* Run the service, as the background thread would. */
void run_service(void);

#endif
