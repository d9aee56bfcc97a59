# SPDX-License-Identifier: MIT

SERVER_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/server/*.c)))

$(addsuffix .o,$(SERVER_TESTS)): override CFLAGS += -O0

$(SERVER_TESTS): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED) $(COMMAND)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm

test-programs test-suite: $(SERVER_TESTS)
