# SPDX-License-Identifier: MIT

# They call hidden functions, and link no more of the library than those.
KERNELS := $(O)/selftests/kernels
KERNELS_TESTS := $(KERNELS)/known $(KERNELS)/variants

$(KERNELS)/%.o: PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/kernels/%: LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib -Wno-psabi
# The harness's assertions end in an empty loop, which looks like a slip inside a block.
$(O)/lint/selftests/kernels/%: LINT_CHECKS := \
	'--checks=-clang-analyzer-*,-bugprone-suspicious-semicolon'
$(KERNELS_TESTS:=.o): override CFLAGS += -O0

# Only in the plain build. clang halves a vector that is too wide, where gcc may go lane by lane.
ifeq ($(VARIANT)$(CROSS_COMPILE),)
$(KERNELS)/variants: $(KERNELS)/support/wide.o
$(KERNELS)/variants.o: override CPPFLAGS += -DWITH_WIDE
$(KERNELS)/support/wide.o: override CC := clang
$(KERNELS)/support/wide.o: override CFLAGS := -O1 -Wno-psabi
endif

$(KERNELS)/variants: $(KERNELS)/support/compare.o
$(KERNELS_TESTS): %: %.o $(KERNELS)/support/values.o $(O)/lib/coll/reduce.o \
		$(filter $(O)/lib/coll/reduce/%,$(LIB_OBJECTS))
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ -lm

.PHONY: test-build-kernels-guest
# After the other guest's build, which makes the same objects.
test-build-kernels-guest: $(patsubst %,test-build-%-guest,$(call if_running,coprocessor))
	+$(Q)$(MAKE_ARM64) CFLAGS='-O2 -g1' $(O)/arm64/selftests/kernels/variants

test-programs test-32-bit: $(KERNELS_TESTS)
test-programs: $(patsubst %,test-build-%-guest,$(call if_running,kernels))
ifneq ($(findstring address,$(VARIANT)),)
test-suite: $(KERNELS_TESTS)
endif
