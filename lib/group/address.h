/* SPDX-License-Identifier: MIT */
#ifndef GROUP_ADDRESS_H
#define GROUP_ADDRESS_H

#include "transport/transport.h"

struct address {
	char text[SHMBELL_ADDRESS_BYTES]; /* with its scheme */
	size_t name; /* where the rest begins */
	transport_join_fn *join;
	bool one_machine; /* it reaches only the processes of one kernel */
};

/* NULL means $SHMBELL_ADDRESS. */
int address_parse(const char *text, struct address *address);

#endif
