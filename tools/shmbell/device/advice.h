/* SPDX-License-Identifier: MIT */
#ifndef SHMBELL_DEVICE_ADVICE_H
#define SHMBELL_DEVICE_ADVICE_H

#include <shmbell/device.h>

/* Print how VMs and programs reach the server at the absolute @path. */
void advice_print(const char *path, const struct shmbell_config *config,
		  const struct shmbell_server_options *options);

#endif /* SHMBELL_DEVICE_ADVICE_H */
