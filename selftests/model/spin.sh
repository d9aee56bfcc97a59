#!/bin/sh
# SPDX-License-Identifier: MIT
# Each model holds in every state, and fails without any one of its barriers.
models=$(realpath "$(dirname "$0")")
# shellcheck source=selftests/tools/common
. "$models/../tools/common"

# verify MODEL NUMBER: without that barrier. The verifier's report goes to the file out.
verify() {
	cp "$models"/*.pml .
	spin -a -DWITHOUT="$2" "$1.pml"
	gcc -w -DSAFETY -DMEMLIM=2048 -o pan pan.c
	./pan -n -m1000000 >out
}

holds() {
	verify "$1" 0
	says out 'errors: 0'
	lacks out 'Search not completed|max search depth too small'
}

# needs MODEL BARRIER SYMPTOM
needs() {
	verify "$1" "$(sed -n "s/^#define $2 \([0-9]*\).*/\1/p" "$models/$1.pml")"
	says out "pan:1: $3"
}

check holds sleep
for barrier in WAKE_FENCE FLAG_FENCE ANNOUNCE_FENCE MEMBARRIER ANY_NEWS_FENCE NEWS_FENCE \
	NEWS_RELEASE ANY_NEWS_RELEASE EARLY_COUNT; do
	check needs sleep $barrier 'invalid end state'
done
check holds claim
check needs claim CLAIM_FENCE 'assertion violated'
check needs claim DROP_RELEASE 'assertion violated'
finish
