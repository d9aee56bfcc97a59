# SPDX-License-Identifier: MIT

IVSHMEM := $(O)/selftests/ivshmem
IVSHMEM_CASES := $(addprefix $(IVSHMEM)/,formats lives nodes removal sharing)
IVSHMEM_TOOLS := $(addprefix $(IVSHMEM)/support/,jobs on)

$(IVSHMEM_CASES:=.o) $(IVSHMEM)/ioctls.o: override CFLAGS += -O0

$(IVSHMEM_CASES): $(IVSHMEM)/support/guests.o $(IVSHMEM)/support/qemu.o
$(IVSHMEM)/support/on: $(IVSHMEM)/support/guests.o
$(IVSHMEM_CASES) $(IVSHMEM_TOOLS): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm

$(IVSHMEM)/ioctls: %: %.o
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^

.PHONY: test-ivshmem
test-ivshmem: $(IVSHMEM_CASES) $(IVSHMEM_TOOLS) $(IVSHMEM)/ioctls test-remote $(COMMAND) \
	$(TEST_LIMIT) $(addprefix $(O)/selftests/lib/,deaths ends features loans poll)
test-programs: test-ivshmem
