# SPDX-License-Identifier: MIT

# `shmbell bench`, which tools/shmbell/build.mk links.
BENCH_OBJECTS := $(patsubst %.c,$(O)/%.o,$(sort $(wildcard tools/bench/*.c)))
BENCH_LIBS := -ljansson
