#!/bin/sh
# SPDX-License-Identifier: MIT
# The cases of variants.c, and so NEON, in an arm64 guest. They take this script's arguments.
set -eu

: "${O:?is the absolute path of the build folder}"
exec "$(dirname "$(realpath "$0")")/../../tools/vm/run" --arch arm64 --memory 512 --timeout 280 \
	--no-debug --env "SHMBELL_TEST_SEED=${SHMBELL_TEST_SEED:-1}" \
	"$O/arm64/selftests/kernels/variants" "$@"
