/* SPDX-License-Identifier: MIT */
/* The descriptors of messages that have arrived. They stay with the transport until the message goes. */
#ifndef MSG_FDS_H
#define MSG_FDS_H

#include "msg/match.h"

/* Each message that has descriptors is counted when it is made, and released before it is freed. */
void fds_count(struct match *match, const struct shmbell_message *message);
void fds_release(struct match *match, const struct shmbell_message *message);

/* Give those of @message, which is whole, to its receiver. Fails as transport_ops.claim_fds does. */
int fds_take(struct match *match, struct shmbell_message *message);
/* Close those of a message that has arrived whole. */
void fds_discard(struct match *match, const struct envelope *envelope);
/* More of @rank's generations have ended, and all their messages have arrived. */
void fds_ended(struct match *match, int rank);

#endif
