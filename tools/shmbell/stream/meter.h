/* SPDX-License-Identifier: MIT */
/* A line of progress on standard error, if that is a terminal. */
#ifndef SHMBELL_METER_H
#define SHMBELL_METER_H

#include <stdbool.h>
#include <stdint.h>

struct meter {
	const char *verb; /* "sent" */
	int64_t start_ns;
	int64_t due_ns; /* when to call again; SHMBELL_FOREVER if nothing is ever shown */
	int width; /* of the line now showing */
};

void meter_init(struct meter *meter, const char *verb, bool wanted);

/* Each of these two draws only if it is due. The rate counts from the latest meter_start(). */
void meter_show_waiting(struct meter *meter, const char *whom);
void meter_show_bytes(struct meter *meter, uint64_t bytes);

void meter_start(struct meter *meter);

/* Leave the totals on the screen. */
void meter_finish(struct meter *meter, uint64_t bytes);

/* Make way for a message. */
void meter_clear(struct meter *meter);

#endif /* SHMBELL_METER_H */
