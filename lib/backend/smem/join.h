/* SPDX-License-Identifier: MIT */
/* What the table of schemes needs for smem:IP:PORT. */
#ifndef BACKEND_SMEM_JOIN_H
#define BACKEND_SMEM_JOIN_H

#include "backend/backend.h"

int smem_check_name(const char *name);
backend_join_fn smem_join;

#endif
