/* SPDX-License-Identifier: MIT */
/* The vendor library holds one rank for each process, and ignores a second without a word. */
#ifndef BACKEND_SMEM_USER_H
#define BACKEND_SMEM_USER_H

#include "base/macros.h"

/* Become its user. Waits for one that is on its way out, and else gives -EBUSY. */
int smem_user_begin(int64_t deadline);
void smem_user_leaving(void);
void smem_user_end(void);

/* Call once it is connected. exit() then gives a user that is leaving a moment to finish. */
void smem_user_watch_exit(void);

/* Whether exit() has gone on to the library's destructors, so that it must not be called. */
bool smem_user_exiting(void);

#endif
