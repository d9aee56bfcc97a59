# SPDX-License-Identifier: MIT

# They call hidden functions, and stand in for a transport.
EXCHANGE := $(O)/selftests/exchange
EXCHANGE_TESTS := $(addprefix $(EXCHANGE)/,model reductions shrink traffic)

$(addsuffix .o,$(EXCHANGE_TESTS) $(EXCHANGE)/support/net): PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/exchange/%: LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib

$(EXCHANGE_TESTS): %: %.o $(EXCHANGE)/support/net.o $(O)/selftests/torture/support/drill.o \
		$(SUITE_SUPPORT) $(LIB_OBJECTS)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS) -lm

test-programs test-suite: $(EXCHANGE_TESTS)
