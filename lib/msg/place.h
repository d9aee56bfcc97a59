/* SPDX-License-Identifier: MIT */
/*
 * Messages that a transport moves in place: from the sender's buffer to where the receiver wants them,
 * all at once. The RTS offers that and the CTS accepts it. One empty fragment then stands for the data.
 * The sender may still send ordinary fragments instead.
 */
#ifndef MSG_PLACE_H
#define MSG_PLACE_H

#include "msg/request.h"
#include "msg/store.h"

/* Fill in @packet, a FIRST or an RTS of @request's. */
void place_offer(struct msg *msg, const struct shmbell_request *request, struct packet *packet);
/* Fill in the CTS of @message, whose @data is the receiver's buffer if a transport may have that. */
void place_accept(struct msg *msg, struct shmbell_message *message, struct packet *cts);

#endif
