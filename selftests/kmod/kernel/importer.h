/* SPDX-License-Identifier: MIT */
/* /dev/importer: each open file imports one dma-buf, and read() then gives its bytes. */
#ifndef SELFTESTS_IMPORTER_H
#define SELFTESTS_IMPORTER_H

#include <linux/ioctl.h>

/* The argument is the dma-buf's descriptor. */
#define IMPORTER_ATTACH _IO('i', 0) /* read at the addresses that a device would get */
#define IMPORTER_VMAP _IO('i', 1) /* read through the exporter's kernel mapping */

#endif /* SELFTESTS_IMPORTER_H */
