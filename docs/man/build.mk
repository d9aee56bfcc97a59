# SPDX-License-Identifier: MIT

# Section 3 is made from the headers' comments, so that the two cannot disagree.
CORE_HEADER := lib/include/shmbell/shmbell.h
MAN_HEADERS := $(CORE_HEADER) $(filter-out $(CORE_HEADER) lib/include/shmbell/firmware%, \
	$(sort $(wildcard lib/include/shmbell/*.h)))

$(O)/man/rendered: docs/man/render.awk docs/man/shmbell.7 docs/man/pages $(MAN_HEADERS)
	$(call say,MAN)
	@rm -rf $(@D) && mkdir -p $(@D)
	$(Q)LC_ALL=C awk -v out=$(@D) -f $^
	@touch $@

all: $(O)/man/rendered
