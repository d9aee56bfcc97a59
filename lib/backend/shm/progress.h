/* SPDX-License-Identifier: MIT */
#ifndef BACKEND_SHM_PROGRESS_H
#define BACKEND_SHM_PROGRESS_H

#include "backend/shm/shm.h"

/* Whether the program has closed the rank's descriptor, which loses the group. One system call. */
bool shm_note_closed(struct shm *shm);

#endif
