# SPDX-License-Identifier: MIT

# Every C file directly in these folders is a program on the kselftest harness.
SUITE := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/lib/*.c)))
KMOD_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/kmod/*.c)))
TOOL_TESTS := $(patsubst %.c,$(O)/%,$(sort $(wildcard selftests/tools/*.c)))

SUITE_PEER := $(O)/selftests/lib/support/peer
SUITE_SUPPORT := $(filter-out $(SUITE_PEER).o, \
	$(patsubst %.c,$(O)/%.o,$(sort $(wildcard selftests/lib/support/*.c))))
TEST_LIMIT := $(O)/selftests/runner/limit

# Expanded only by a rule that needs it, since the first use downloads the harness.
HARNESS = $(eval HARNESS := $(or $(shell tools/vm/fetch source),$(error no harness)))$(HARNESS)
TEST_LINT_FLAGS = -isystem $(HARNESS) -Iuapi -Wno-unused-parameter

$(O)/selftests/%.o: PART_FLAGS = $(TEST_LINT_FLAGS)
# Optimising the cases would take longer than running them.
$(addsuffix .o,$(SUITE) $(KMOD_TESTS) $(TOOL_TESTS)): override CFLAGS += -O0

$(SUITE) $(SUITE_PEER): %: %.o $(SUITE_SUPPORT) | $(LIB_SHARED)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_SHARED) -Wl,-rpath,$(abspath $(O)) -lm

$(TOOL_TESTS): $(LIB_STATIC)
$(KMOD_TESTS) $(TOOL_TESTS) $(TEST_LIMIT): %: %.o
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^

# The second builds. gcc-12-multilib brings no asm headers, and the 64-bit ones serve for both.
TEST_VARIANT_asan := -fsanitize=address,undefined -fno-sanitize-recover=all
TEST_VARIANT_tsan := -fsanitize=thread -Wno-tsan
TEST_VARIANT_m32 := -m32 -Wno-psabi -idirafter /usr/include/x86_64-linux-gnu

.PHONY: test test-programs test-suite test-32-bit test-build-asan test-build-tsan test-build-m32

test-suite: $(SUITE)
	@:

test-32-bit: $(KMOD_TESTS) $(SUITE_PEER)
	@:

test-build-asan test-build-tsan: test-build-%:
	$(Q)$(MAKE) O=$(O)/$* VARIANT='$(TEST_VARIANT_$*)' test-suite

test-build-m32:
	$(Q)$(MAKE) O=$(O)/m32 VARIANT='$(TEST_VARIANT_m32)' test-32-bit

test-programs: all $(SUITE) $(KMOD_TESTS) $(TOOL_TESTS) $(TEST_LIMIT) test-build-m32 \
	$(addprefix test-build-,$(filter $(if $(ONLY),$(subst /, ,$(ONLY)),%),asan tsan))

test: ## run every test, or ONLY='PART[/PROGRAM[/CASE]]...'
	$(Q)tools/packaging/install-packages test
	$(Q)$(MAKE) $(if $(V),,-s) -j$$(nproc) say= test-programs
	$(Q)O=$(abspath $(O)) selftests/run $(ONLY)
