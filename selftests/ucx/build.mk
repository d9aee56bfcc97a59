# SPDX-License-Identifier: MIT

UCX_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/ucx/*.c)))
UCX_TEST_SUPPORT := $(O)/selftests/ucx/support/wire.o

$(UCX_TESTS): %: %.o $(SUITE_SUPPORT) $(UCX_TEST_SUPPORT) | $(LIB_SHARED)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm $(LIB_LIBS) \
		$(WRAP:%=-Wl,--wrap=%)

# They speak the protocol themselves, so they take its definitions from the library.
$(addsuffix .o,$(UCX_TESTS)) $(UCX_TEST_SUPPORT): PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/ucx/%.ok: LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(addsuffix .o,$(UCX_TESTS)): override CFLAGS += -O0
$(O)/selftests/ucx/binding $(O)/selftests/ucx/bulk $(O)/selftests/ucx/packets: $(O)/lib/vendor/ucp.o
# They call hidden functions, and one counts their system calls.
$(O)/selftests/ucx/roster $(O)/selftests/ucx/crowd $(O)/selftests/ucx/frame_packets: $(LIB_OBJECTS)
$(O)/selftests/ucx/crowd: private WRAP := sendmsg recv
# It acts in the middle of the library's calls.
$(O)/selftests/ucx/mixed_races: $(LIB_OBJECTS)
$(O)/selftests/ucx/mixed_races: private WRAP := poll leave_delist

test-programs test-suite: $(UCX_TESTS)
