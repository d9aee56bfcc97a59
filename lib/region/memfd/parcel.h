/* SPDX-License-Identifier: MIT */
#ifndef REGION_MEMFD_PARCEL_H
#define REGION_MEMFD_PARCEL_H

#include "region/region.h"

/* Starts as zero. */
struct parcels {
	int unused;
};

#define memfd_send_parcel NULL
#define memfd_receive_parcel NULL
#define memfd_parcels_close(parcels) ((void)(parcels))

#endif
