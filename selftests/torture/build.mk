# SPDX-License-Identifier: MIT

TORTURE := $(O)/selftests/torture
TORTURE_SUPPORT := $(SUITE_SUPPORT) $(filter-out $(TORTURE)/support/fuse.o, \
	$(patsubst %.c,$(O)/%.o,$(sort $(wildcard selftests/torture/support/*.c))))

$(TORTURE)/support/inside.o: PART_FLAGS = -Ilib -Iuapi
$(O)/lint/selftests/torture/support/inside.ok: LINT_FLAGS = -Ilib -Iuapi

$(TORTURE)/kills $(TORTURE)/teams $(TORTURE)/wraps: %: %.o $(TORTURE_SUPPORT) $(LIB_OBJECTS)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS) -lm

$(TORTURE)/wraps.o: PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/torture/wraps.ok: \
	LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib

# What writes to a region is compiled again, so that support/fuse.c sees its stores.
FUSED_SOURCES := $(sort $(wildcard $(patsubst %,lib/%/*.c, \
	coll buffer msg progress transport transport/shm region/memfd) lib/group/join.c))
FUSED_OBJECTS := $(patsubst %.c,$(TORTURE)/fused/%.o,$(FUSED_SOURCES))

$(FUSED_OBJECTS): PART_FLAGS = -Ilib -Iuapi -fsanitize=thread -Wno-tsan
$(FUSED_OBJECTS): $(TORTURE)/fused/%.o: %.c
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(COMPILE) -MMD -MP -c -o $@ $<

$(TORTURE)/stores: %: %.o $(TORTURE_SUPPORT) $(TORTURE)/support/fuse.o $(FUSED_OBJECTS) \
		$(filter-out $(patsubst %.c,$(O)/%.o,$(FUSED_SOURCES)),$(LIB_OBJECTS))
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS) -lm \
		$(patsubst %,-Xlinker --wrap=%,mmap64 munmap memcpy mempcpy memmove memset)

test-programs: $(TORTURE)/kills $(TORTURE)/stores $(TORTURE)/teams $(TORTURE)/wraps
test-suite: $(TORTURE)/kills $(TORTURE)/teams
