/* SPDX-License-Identifier: GPL-2.0 */
/* What the device tree's driver shares with its mailbox doorbell. */
#ifndef SHMBELL_DT_H
#define SHMBELL_DT_H

#include <linux/mailbox_client.h>

#include "device.h"

/**
 * struct dt_region - one node of the tree
 * @device: for the core
 * @doorbell_value: written to @doorbell, or sent through @tx
 * @doorbell: interrupts the other stations
 * @ack_value: written to @ack
 * @ack: lowers our interrupt, or NULL
 * @client: of both mailbox channels
 * @tx: interrupts the other stations
 * @message: what @tx is given: @words, or @doorbell_value in place of a pointer
 * @words: @doorbell_value and zeros, as many as any controller reads
 * @queued: a message waits in @tx's queue, and will serve for any ring until it is sent
 */
struct dt_region {
	struct shmbell_device device;
	u32 doorbell_value;
	void __iomem *doorbell;
	u32 ack_value;
	void __iomem *ack;
	struct mbox_client client;
	struct mbox_chan *tx;
	void *message;
	u32 words[8];
	atomic_t queued;
};

/* mailbox.c. Logs why it fails. */
int shmbell_dt_get_mailboxes(struct dt_region *dt);

#endif /* SHMBELL_DT_H */
