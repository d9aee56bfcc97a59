// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#define OURS "SHMBELL_CPU_"

/*
 * Takes the C library's place within this library alone. All other variables are the program's. With
 * them, our hidden copy of shmbell would keep jobs apart, as no real library does, and would appear
 * to a telemetry collector as a second process with the same pid.
 */
char *secure_getenv(const char *name)
{
	return getauxval(AT_SECURE) || strncmp(name, OURS, strlen(OURS)) != 0 ? NULL : getenv(name);
}
