/* SPDX-License-Identifier: MIT */
/* Hardware for firmware on the host: the memory and doorbells that an ivshmem server hands out. */
#ifndef SELFTESTS_STATION_H
#define SELFTESTS_STATION_H

#include <shmbell/firmware.h>

struct station {
	struct shmbell_fw_station fw;
	int connection, memory;
	int doorbells[SHMBELL_FW_MAX_STATIONS];
};

/* Connect to the server of an ivshmem: address. The station lasts as long as the process. */
void station_connect(struct station *station, const char *address);

/* Whether its doorbell was rung within @timeout; that clears it. */
bool station_rung(const struct station *station, int64_t timeout);

#endif /* SELFTESTS_STATION_H */
