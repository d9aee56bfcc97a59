# SPDX-License-Identifier: MIT

# It calls hidden functions, and stands in for a transport.
EXCHANGE_TEST := $(O)/selftests/exchange/model

$(EXCHANGE_TEST).o: PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/exchange/model.ok: LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib

$(EXCHANGE_TEST): %: %.o $(LIB_OBJECTS)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS)

test-programs test-suite: $(EXCHANGE_TEST)
