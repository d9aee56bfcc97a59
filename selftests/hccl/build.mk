# SPDX-License-Identifier: MIT

HCCL_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/hccl/*.c)))
HCCL_EDITION := $(O)/ascend-cpu/libhccd.so

# They also call the CPU edition directly, as a program for Ascend would.
$(HCCL_TESTS): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED) $(HCCL_EDITION)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) $(HCCL_EDITION) -lm \
		-Wl,-rpath,$(abspath $(O)):$(abspath $(dir $(HCCL_EDITION)))

$(addsuffix .o,$(HCCL_TESTS)): override CFLAGS += -O0

# This one calls the hidden reader of rank tables.
$(O)/selftests/hccl/tables.o: PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/hccl/tables.ok: LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/selftests/hccl/tables: $(patsubst %,$(O)/lib/%.o,transport/hccl/table vendor/jansson base/text)

test-programs test-suite: $(HCCL_TESTS)
