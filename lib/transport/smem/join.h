/* SPDX-License-Identifier: MIT */
/* What the table of schemes needs for smem:IP:PORT. */
#ifndef TRANSPORT_SMEM_JOIN_H
#define TRANSPORT_SMEM_JOIN_H

#include "transport/transport.h"

int smem_check_name(const char *name);
transport_join_fn smem_join;

#endif
