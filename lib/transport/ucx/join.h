/* SPDX-License-Identifier: MIT */
/* What the table of schemes needs for ucx:HOST:PORT. */
#ifndef TRANSPORT_UCX_JOIN_H
#define TRANSPORT_UCX_JOIN_H

#include "transport/transport.h"

int ucx_check_name(const char *name);
transport_join_fn ucx_join;

#endif
