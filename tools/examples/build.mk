# SPDX-License-Identifier: MIT

EXAMPLES := $(patsubst %.c,$(O)/%,$(sort $(wildcard tools/examples/*.c)))

$(EXAMPLES): %: %.o $(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS)

all: $(EXAMPLES)

DEMO_FILE ?= $(O)/shmbell

# On memfd:, which works whether or not the module is loaded, and whoever may use it.
.PHONY: demo
demo: ## run the scheduler example and a short benchmark; needs no module
	$(Q)tools/packaging/install-packages demo
	$(Q)$(MAKE) all
	@echo
	@echo 'A scheduler, three workers and a SIGKILL (tools/examples/scheduler.c):'
	$(Q)$(O)/shmbell run -n 4 --restart --address memfd:demo-$$$$ -- \
		$(O)/tools/examples/scheduler "$(DEMO_FILE)"
	@echo
	$(Q)$(O)/shmbell bench --quick --address memfd:demo-$$$$
