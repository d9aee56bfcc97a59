/* SPDX-License-Identifier: MIT */
/* What the table of schemes needs for ucx:HOST:PORT. */
#ifndef BACKEND_UCX_JOIN_H
#define BACKEND_UCX_JOIN_H

#include "backend/backend.h"

int ucx_check_name(const char *name);
backend_join_fn ucx_join;

#endif
