# SPDX-License-Identifier: MIT

SMEM_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/smem/*.c)))
SMEM_EDITION := $(O)/ascend-cpu/libmf_smem.so
SMEM_DRIVER := $(O)/selftests/smem/support/libascend_hal.so

$(SMEM_TESTS:=.o): override CFLAGS += -O0

# This one is a program for Ascend, which links the library and does not open it.
$(O)/selftests/smem/edition: private SMEM_LIBS := $(SMEM_EDITION) \
	-Wl,-z,now,-rpath,$(abspath $(dir $(SMEM_EDITION)))

$(SMEM_TESTS): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED) $(SMEM_EDITION) $(SMEM_DRIVER)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm $(SMEM_LIBS)

# An empty library with the name of the NPU's driver.
$(SMEM_DRIVER):
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -Wl,-soname,$(@F) -o $@ -x c /dev/null

test-programs test-suite: $(SMEM_TESTS)
