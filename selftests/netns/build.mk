# SPDX-License-Identifier: MIT

NETNS_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/netns/*.c)))

$(NETNS_TESTS): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm

test-programs: $(NETNS_TESTS) $(if $(call if_running,netns),$(BENCH_CLUSTER)/measure)
