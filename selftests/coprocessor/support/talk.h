/* SPDX-License-Identifier: MIT */
/* What rank 0 checks of the service, wherever either of them runs. */
#ifndef SELFTESTS_TALK_H
#define SELFTESTS_TALK_H

#include <shmbell/info.h>

#include "../../lib/support/traffic.h"
#include "service.h"

/* Wait until the service holds its rank in a generation after @generation, and give that. */
uint32_t talk_await(struct shmbell_group *g, uint32_t generation);

struct service_report talk_report(struct shmbell_group *g);
void talk_echo(struct shmbell_group *g, uint64_t tag, size_t bytes);

void talk_messages(struct shmbell_group *g);
void talk_bells(struct shmbell_group *g);
void talk_memory(struct shmbell_group *g);
void talk_rejoin(struct shmbell_group *g);
void talk_reset(struct shmbell_group *g);

#endif /* SELFTESTS_TALK_H */
