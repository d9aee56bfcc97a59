/* SPDX-License-Identifier: MIT */
/* The options by which serve and format fix a device's ranks and sizes. */
#ifndef SHMBELL_DEVICE_SIZES_H
#define SHMBELL_DEVICE_SIZES_H

#include <stdbool.h>

#include <shmbell/device.h>

#include "../cli.h"

#define SIZES_USAGE                                                      \
	"  -n, --ranks N       the number of ranks\n"                    \
	"      --memory SIZE   each rank's memory (memory_bytes)\n"      \
	"      --common SIZE   the common memory (common_bytes)\n"       \
	"      --loans SIZE    what each lender may lend (loan_bytes)\n" \
	"      --lenders N     how many ranks lend (default: all)\n"

/* clang-format off */
#define SIZES_OPTIONS \
	{ "ranks", required_argument, NULL, 'n' }, \
	{ "memory", required_argument, NULL, 'M' }, \
	{ "common", required_argument, NULL, 'C' }, \
	{ "loans", required_argument, NULL, 'L' }, \
	{ "lenders", required_argument, NULL, 'N' }
/* clang-format on */

/* Take one of those from cli_option(). */
void sizes_option(struct shmbell_config *config, int option);

/* Check that the ranks and exactly one operand, called @what, were given. Returns the operand. */
const char *sizes_finish(const struct shmbell_config *config, int argc, char **argv,
			 const char *what);

#endif /* SHMBELL_DEVICE_SIZES_H */
