// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/*
 * Takes the C library's place within this library alone. Telemetry is the program's: our hidden
 * copy of shmbell would appear to the collector as a second process with the same pid.
 */
char *secure_getenv(const char *name)
{
	return getauxval(AT_SECURE) || !strcmp(name, "SHMBELL_TELEMETRY") ? NULL : getenv(name);
}
