# SPDX-License-Identifier: MIT

DEBUG_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/debug/*.c)))

$(DEBUG_TESTS:=.o): override CFLAGS += -O0

$(DEBUG_TESTS): %: %.o $(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS)

test-programs: $(DEBUG_TESTS)
