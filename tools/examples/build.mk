# SPDX-License-Identifier: MIT

EXAMPLES := $(patsubst %.c,$(O)/%,$(sort $(wildcard tools/examples/*.c)))

$(EXAMPLES): %: %.o $(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS) $(EXAMPLE_LIBS)

# This one is an OpenCL program, so it is left out where those cannot be built.
OPENCL_EXAMPLE := $(O)/tools/examples/opencl
$(OPENCL_EXAMPLE): private EXAMPLE_LIBS := -lOpenCL

all: $(filter-out $(OPENCL_EXAMPLE),$(EXAMPLES))
all: $(if $(wildcard $(shell $(CC) -print-file-name=libOpenCL.so 2>/dev/null)),$(OPENCL_EXAMPLE))

DEMO_FILE ?= $(O)/shmbell

# On memfd:, which works whether or not the module is loaded, and whoever may use it.
.PHONY: demo
demo: ## run an example in C, one in Python and a short benchmark; needs no module
	$(Q)tools/packaging/install-packages demo
	$(Q)$(MAKE) all python-linked
	@echo
	@echo 'A scheduler, three workers and a SIGKILL (tools/examples/scheduler.c):'
	$(Q)$(O)/shmbell run -n 4 --restart --address memfd:demo-$$$$ -- \
		$(O)/tools/examples/scheduler "$(DEMO_FILE)"
	@echo
	@echo 'Python, NumPy and another SIGKILL (tools/examples/arrays.py):'
	$(Q)PYTHONPATH=$(PYTHON_LINKED) $(SYSTEM_PYTHON) tools/examples/arrays.py
	@echo
	$(Q)$(O)/shmbell bench --quick --address memfd:demo-$$$$
