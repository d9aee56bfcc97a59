/* SPDX-License-Identifier: MIT */
/* What the table of schemes needs for hccl:RANKTABLE. */
#ifndef TRANSPORT_HCCL_JOIN_H
#define TRANSPORT_HCCL_JOIN_H

#include "transport/transport.h"

int hccl_check_name(const char *name);
transport_join_fn hccl_join;

#endif
