/* SPDX-License-Identifier: MIT */
/* Whether a pid that came over a network means anything here. */
#ifndef BOOTSTRAP_PIDS_H
#define BOOTSTRAP_PIDS_H

#include <stdint.h>

/* Alike for the processes of one pid namespace and one boot. 0 if /proc does not tell. */
uint64_t pid_space(void);

#endif
