# SPDX-License-Identifier: MIT

COMMAND := $(O)/shmbell
COMMAND_OBJECTS := $(patsubst %.c,$(O)/%.o,$(sort $(wildcard tools/shmbell/*.c tools/shmbell/*/*.c)))

$(O)/tools/shmbell/doctor/module.o: PART_FLAGS := -Iuapi
$(O)/lint/tools/shmbell/doctor/module.ok: LINT_FLAGS := -Iuapi

$(COMMAND): $(COMMAND_OBJECTS) $(BENCH_OBJECTS) $(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(BENCH_LIBS) $(LIB_LIBS)

all: $(COMMAND)
