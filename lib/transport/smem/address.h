/* SPDX-License-Identifier: MIT */
/* The address IP:PORT, which the roster and then the vendor library's store use. */
#ifndef TRANSPORT_SMEM_ADDRESS_H
#define TRANSPORT_SMEM_ADDRESS_H

#include "bootstrap/socket.h"

#define SMEM_URL_BYTES 64

/* Takes what the vendor library takes, and no more. @url is for that library. */
int smem_address_parse(const char *name, struct socket_address *where, char url[SMEM_URL_BYTES]);

#endif
