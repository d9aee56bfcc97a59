# SPDX-License-Identifier: MIT

# The CPU editions of Ascend's libraries, one from each folder here. The sources here go into both.
ASCEND_CPU := $(O)/ascend-cpu
ASCEND_FOLDERS := $(sort $(patsubst tools/ascend/%/,%,$(dir $(wildcard tools/ascend/*/*.c))))
ascend_library = $(ASCEND_CPU)/lib$(patsubst smem,mf_smem,$(1)).so
ascend_objects = $(patsubst %.c,$(O)/%.o,$(sort $(wildcard tools/ascend/*.c tools/ascend/$(1)/*.c)))
ASCEND_LIBRARIES := $(foreach folder,$(ASCEND_FOLDERS),$(call ascend_library,$(folder)))

$(O)/tools/ascend/%.o: PART_FLAGS := -fPIC -fvisibility=hidden

$(foreach folder,$(ASCEND_FOLDERS), \
	$(eval $(call ascend_library,$(folder)): $(call ascend_objects,$(folder))))

$(ASCEND_CPU)/libhccd.so: private LIB_LIBS += -ljansson

# Each has a hidden copy of shmbell, whose log and last error stay apart from the program's.
$(ASCEND_LIBRARIES): $(LIB_STATIC)
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -Wl,-soname,$(@F),--exclude-libs,ALL,-z,nodelete -o $@ \
		$(filter %.o,$^) $(LIB_STATIC) $(LIB_LIBS)

.PHONY: ascend-cpu
all: ascend-cpu
ascend-cpu: $(ASCEND_LIBRARIES)
	@:
