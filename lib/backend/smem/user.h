/* SPDX-License-Identifier: MIT */
/* The process's one user of the vendor library, and what exit() does about it. */
#ifndef BACKEND_SMEM_USER_H
#define BACKEND_SMEM_USER_H

#include "base/macros.h"
#include "vendor/user.h"

extern struct vendor_user smem_user;

/* Call once it is connected. exit() then gives a user that is leaving a moment to finish. */
void smem_user_watch_exit(void);

/* Whether exit() has gone on to the library's destructors, so that it must not be called. */
bool smem_user_exiting(void);

/* Before and after the library's uninit, which exit() waits out. False: it is too late to begin. */
bool smem_user_begin_uninit(void);
void smem_user_end_uninit(void);

#endif
