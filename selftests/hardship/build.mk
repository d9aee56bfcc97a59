# SPDX-License-Identifier: MIT

HARDSHIP_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/hardship/*.c)))

$(HARDSHIP_TESTS:=.o): override CFLAGS += -O0

$(HARDSHIP_TESTS): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm

test-programs: $(HARDSHIP_TESTS)
