/* SPDX-License-Identifier: MIT */
/* The checks of shmbell doctor. Each reports what it finds, and changes nothing. */
#ifndef SHMBELL_DOCTOR_H
#define SHMBELL_DOCTOR_H

#include <stdbool.h>

#include "../cli.h"

/* With less room than this, only the smallest groups fit. */
#define LITTLE_BYTES (64ULL << 20)

enum verdict {
	VERDICT_OK,
	VERDICT_NOTE, /* everything works, within bounds that are worth knowing */
	VERDICT_FAULT, /* a join fails */
};

/* doctor.c */

__attribute__((format(printf, 3, 4))) void finding(const char *check, enum verdict verdict,
						   const char *format, ...);

/* What to do about the latest finding. Every one but VERDICT_OK has this. */
CLI_PRINTF void fix(const char *format, ...);

/* Read the number that follows @key at the start of a line of @folder/@name. */
bool read_number(const char *folder, const char *name, const char *key, uint64_t *number);

/* module.c */

/* The module, its node, the caller's access and the caps. Says whether kernel: can be tried. */
bool check_module(void);

/* devices.c */

void check_devices(void);

/* limits.c */

void check_memory(void);
void check_descriptors(void);

/* trial.c */

/* @scheme is without its ':', and names the check. */
void check_join(const char *scheme);
/* The same for unix:. @given is a directory that the user named, or NULL. */
void check_directory(const char *given);

#endif /* SHMBELL_DOCTOR_H */
