# SPDX-License-Identifier: MIT

SMEM_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/smem/*.c)))
SMEM_EDITION := $(O)/ascend-cpu/libmf_smem.so
SMEM_DRIVER := $(O)/selftests/smem/support/libascend_hal.so
SMEM_SPLIT := $(O)/selftests/smem/support/split

$(SMEM_TESTS:=.o): override CFLAGS += -O0

# This one is a program for Ascend, which links the library and does not open it.
$(O)/selftests/smem/edition: private SMEM_LIBS := $(SMEM_EDITION) \
	-Wl,-z,now,-rpath,$(abspath $(dir $(SMEM_EDITION)))

$(SMEM_TESTS): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED) $(SMEM_EDITION) $(SMEM_DRIVER)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm $(SMEM_LIBS)

# Like the real one, this build of the edition needs another library, and has no run path to it.
$(O)/selftests/smem/library: | $(SMEM_SPLIT)/libmf_smem.so
$(SMEM_SPLIT)/libmf_smem.so: $(SMEM_SPLIT)/libmf_hybm_core.so $(SMEM_EDITION)
	$(call say,LD)
	$(Q)$(LINK) -shared -Wl,--exclude-libs,ALL -o $@ $(call ascend_objects,smem) $(LIB_STATIC) \
		$(LIB_LIBS) -Wl,--no-as-needed $<

# Empty libraries, with the names of the NPU's driver and of that other one.
$(SMEM_DRIVER) $(SMEM_SPLIT)/libmf_hybm_core.so:
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -Wl,-soname,$(@F) -o $@ -x c /dev/null

test-programs test-suite: $(SMEM_TESTS)
