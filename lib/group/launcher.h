/* SPDX-License-Identifier: MIT */
/* What the environment says of this process's place in its job. */
#ifndef GROUP_LAUNCHER_H
#define GROUP_LAUNCHER_H

#include "base/macros.h"

int job_key(uint64_t *key);

#endif
