/* SPDX-License-Identifier: MIT */
#ifndef GROUP_ADDRESS_H
#define GROUP_ADDRESS_H

#include "transport/transport.h"

struct address {
	char text[SHMBELL_ADDRESS_BYTES]; /* with its scheme */
	size_t name; /* where the rest begins */
	transport_join_fn *join;
	bool one_machine; /* it reaches only the processes of one kernel */
	int most_ranks;
};

/* NULL means $SHMBELL_ADDRESS. */
int address_parse(const char *text, struct address *address);
/* Whether the scheme takes the ranks of @config, which is complete. Sets the error text. */
int address_check_ranks(const struct address *address, const struct shmbell_config *config);

#endif
