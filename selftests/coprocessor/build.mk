# SPDX-License-Identifier: MIT

COPROCESSOR := $(O)/selftests/coprocessor
COPROCESSOR_RIGS := $(addprefix $(COPROCESSOR)/,messages ranks rubbish)
COPROCESSOR_SUITE := $(COPROCESSOR_RIGS) $(COPROCESSOR)/cortex_m $(COPROCESSOR)/guest/linux
CORTEX_M_CC ?= arm-none-eabi-gcc

$(addsuffix .o,$(COPROCESSOR_SUITE) $(COPROCESSOR)/layout): override CFLAGS += -O0

$(COPROCESSOR_RIGS) $(COPROCESSOR)/cortex_m: $(COPROCESSOR)/support/station.o | $(O)/shmbell
$(COPROCESSOR)/cortex_m: $(COPROCESSOR)/support/talk.o | $(COPROCESSOR)/support/mps2.elf
$(COPROCESSOR)/guest/linux: $(COPROCESSOR)/support/talk.o
$(COPROCESSOR_SUITE): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm

# This one compares the firmware header with the library's own layout.
$(COPROCESSOR)/layout.o: PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/coprocessor/layout.ok: LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(COPROCESSOR)/layout: $(O)/lib/transport/shm/layout.o

# The coprocessor does not link the library.
$(COPROCESSOR)/support/virt: $(COPROCESSOR)/support/service.o
$(COPROCESSOR)/layout $(COPROCESSOR)/support/virt: %: %.o
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^

$(COPROCESSOR)/support/mps2.elf: $(addprefix selftests/coprocessor/support/,mps2.c service.c \
		service.h mps2.ld) $(wildcard lib/include/shmbell/firmware*.h)
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(CORTEX_M_CC) -mcpu=cortex-m0 -mthumb -Os -ffreestanding -nostdlib -Ilib/include \
		-Wall -Wextra -Wno-unused-parameter -Werror -T $(filter %.ld,$^) -o $@ \
		$(filter %.c,$^)

.PHONY: test-build-coprocessor-guest
test-build-coprocessor-guest:
	+$(Q)$(MAKE_ARM64) CFLAGS='-O2 -g1' $(O)/arm64/selftests/coprocessor/guest/linux

test-programs: $(COPROCESSOR_RIGS) $(addprefix $(COPROCESSOR)/,cortex_m layout support/virt) \
	$(patsubst %,test-build-%-guest,$(call if_running,coprocessor))
