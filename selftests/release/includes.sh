#!/bin/sh
# SPDX-License-Identifier: MIT
# The check of includes that `make lint` runs, on trees of one file.
# shellcheck source=selftests/release/support/common
. "$(dirname "$0")/support/common"

# verdict STATUS FILE NAME
verdict() {
	mkdir -p lib tools kmod uapi "${2%/*}"
	echo "#include $3" >"$2"
	exits "$1" "$source/tools/lint/includes"
	[ "$1" = 0 ] || says out "$2:1: "
}

check verdict 0 lib/group/a.c '"transport/shm/join.h"'
check verdict 0 lib/transport/ucx/a.c '"bootstrap/roster.h"'
check verdict 0 tools/bench/a.c '"../shmbell/cli.h"'
check verdict 0 lib/python/a.c '"group/group.h"'
check verdict 1 lib/group/a.c '"python/ext.h"'
check verdict 1 lib/base/a.c '"loop/loop.h"'
check verdict 1 lib/region/memfd/a.c '<vendor/ucp.h>'
check verdict 1 lib/loop/a.c '"../group/check.h"'
check verdict 1 lib/transport/shm/a.c '"msg/msg.h"'
check verdict 1 lib/progress/a.c '"coll/coll.h"'
check verdict 1 lib/msg/a.c '"transport/shm/shm.h"'
check verdict 1 lib/transport/a.c '"transport/shm/shm.h"'
check verdict 1 lib/transport/ucx/a.c '"transport/shm/shm.h"'
check verdict 1 lib/include/shmbell/a.h '"base/list.h"'
check verdict 1 tools/shmbell/a.c '"../../lib/base/list.h"'
check verdict 1 kmod/a.c '<shmbell/shmbell.h>'
finish
