/* SPDX-License-Identifier: MIT */
#ifndef GROUP_CONFIG_H
#define GROUP_CONFIG_H

#include <shmbell/shmbell.h>

#include "group/launcher.h"

/* Check @given, which may be NULL or of any version, and fill in defaults and the launcher's. */
int config_complete(const struct shmbell_config *given, struct shmbell_config *config,
		    struct job *job);

#endif
