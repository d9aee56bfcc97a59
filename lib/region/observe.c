// SPDX-License-Identifier: MIT
/* The kinds of region that can be observed. */
#include "region/observe.h"

const struct observer *const observers[] = {
	&kernel_observer,
	&memfd_observer,
	&unix_observer,
	NULL,
};
