# SPDX-License-Identifier: MIT
# `make help` lists the targets. Each part adds its own rules in a build.mk.

O ?= build
CFLAGS ?= -O2 -g

ifeq ($(origin CC),default)
CC := $(CROSS_COMPILE)gcc
endif
ifeq ($(origin AR),default)
AR := $(CROSS_COMPILE)ar
endif

VERSION := $(shell sed -n 's/^.define SHMBELL_VERSION "\(.*\)"/\1/p' lib/include/shmbell/shmbell.h)

# VARIANT holds the flags of a second build in another O: sanitizers, -m32, -Werror.
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -Ilib/include
COMPILE = $(CC) $(LANGUAGE) -Wall -Wextra -pthread $(PART_FLAGS) $(CPPFLAGS) $(CFLAGS) $(VARIANT)
LINK = $(CC) -pthread $(CFLAGS) $(VARIANT) $(LDFLAGS)

# V=1 shows the commands.
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-7s %s\n' $(1) $@)

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all help clean

all: ## build the library, the command, the examples and the man pages

$(O)/%.o: %.c
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(COMPILE) -MMD -MP -c -o $@ $<

include lib/build.mk lib/python/build.mk
include $(sort $(wildcard kmod/build.mk tools/*/build.mk selftests/build.mk))
include $(sort $(wildcard selftests/*/build.mk docs/man/build.mk dts/build.mk))

clean: ## remove all output
	rm -rf $(O)

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1 /p' $(filter-out %.d,$(MAKEFILE_LIST)) | sort | \
		while read -r target text; do printf '  %-15s %s\n' "$$target" "$$text"; done

-include $(shell find $(O)/lib $(O)/tools $(O)/selftests -name '*.o' 2>/dev/null | sed 's/o$$/d/')
