# SPDX-License-Identifier: MIT

$(O)/selftests/release/stored: %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm

test-programs: $(O)/selftests/release/stored

.PHONY: record-abi
record-abi: $(LIB_SHARED) $(COMMAND) ## record the interfaces, after adding to one
	$(Q)for record in library.abi constants words; do \
		O=$(O) selftests/release/support/record $$record >$(O)/record && \
		mv $(O)/record selftests/release/record/$$record || exit; done
