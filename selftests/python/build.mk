# SPDX-License-Identifier: MIT

test-programs: $(if $(call if_running,python pytorch torch-2.10 torch-2.14),python-installed)
test-programs: $(if $(call if_running,python-asan),test-build-python-asan)

# After the other build in that folder, with which it shares the library's objects.
.PHONY: test-build-python-asan
test-build-python-asan: $(addprefix test-build-,$(call if_running,asan))
	$(Q)$(MAKE) O=$(O)/asan CFLAGS='-O1 -g1' VARIANT='$(TEST_VARIANT_asan)' python-linked

.PHONY: test-long-pytorch
test-long: test-long-pytorch

test-long-pytorch:
	$(Q)SHMBELL_TEST_CONFORMANCE=all $(LONG_TEST) ONLY=pytorch
