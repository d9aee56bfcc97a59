/* SPDX-License-Identifier: MIT */
/* What the table of schemes needs for hccl:RANKTABLE. */
#ifndef BACKEND_HCCL_JOIN_H
#define BACKEND_HCCL_JOIN_H

#include "backend/backend.h"

int hccl_check_name(const char *name);
backend_join_fn hccl_join;

#endif
