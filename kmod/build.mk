# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
MODULE_OUT ?= $(O)

MODULE_SOURCES := Kbuild $(wildcard kmod/*.[ch] kmod/device/*.[ch] uapi/linux/*.h)
# Kbuild writes beside the sources, so each kernel gets a folder of links to them.
MODULE_DIR := $(O)/kmod/$(firstword $(shell echo '$(realpath $(KDIR)) $(ARCH) $(CROSS_COMPILE)' | cksum))
# Type information for BPF is left out where pahole is missing.
KBUILD = $(MAKE) $(if $(V),,-s) -C $(KDIR) M=$(abspath $(MODULE_DIR)) \
	$(if $(shell command -v pahole),,CONFIG_DEBUG_INFO_BTF_MODULES=)
MODULE_LINT := O=$(O)/lint-module KBUILD_CHECKS='W=1 C=1 KCFLAGS=-Werror CF=-Wsparse-error'

.PHONY: module lint-module tidy-module

module: $(MODULE_DIR)/shmbell.ko ## build the kernel modules (KDIR, ARCH, CROSS_COMPILE)
	$(Q)cp $(<D)/*.ko $(MODULE_OUT)

# O means something else to Kbuild, even when empty.
$(MODULE_DIR)/shmbell.ko: MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))
$(MODULE_DIR)/shmbell.ko: $(MODULE_SOURCES) $(wildcard $(KDIR)/Module.symvers)
	@test -f $(KDIR)/Makefile || { \
		echo "No kernel headers in $(KDIR). Install them (on Debian: apt-get install" \
			"linux-headers-$$(uname -r)), or name them with KDIR=." >&2; exit 1; }
	$(call say,KBUILD)
	$(Q)mkdir -p $(@D)/kmod/device
	$(Q)ln -sf $(abspath Kbuild uapi) $(@D)
	$(Q)ln -sf $(abspath $(wildcard kmod/*.[ch])) $(@D)/kmod
	$(Q)ln -sf $(abspath $(wildcard kmod/device/*.[ch])) $(@D)/kmod/device
	+$(Q)$(KBUILD) $(KBUILD_CHECKS) modules
	$(Q)touch $@

# compat.h is where version tests belong, and user space has no BIT().
lint-module:
	$(Q)shellcheck kmod/lint
	$(Q)source=$$(tools/vm/fetch source) && \
		$$source/checkpatch.pl --no-tree --strict --terse --no-summary --show-types \
		--ignore LINUX_VERSION_CODE,CONSTANT_COMPARISON,BIT_MACRO \
		--file $(filter-out Kbuild,$(MODULE_SOURCES))
	$(Q)kdir=$$(tools/vm/fetch headers 6.1) && $(MAKE) $(MODULE_LINT) KDIR=$$kdir module
	$(Q)kdir=$$(tools/vm/fetch headers 6.12) && $(MAKE) $(MODULE_LINT) KDIR=$$kdir tidy-module
	$(Q)kdir=$$(tools/vm/fetch headers 6.12 arm64) && $(MAKE) $(MODULE_LINT) KDIR=$$kdir \
		ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- MODULE_TIDIED='$(MODULE_OF)' tidy-module

# Debian's x86 kernels have no device tree.
MODULE_OF := kmod/device/dt.c kmod/device/mailbox.c
MODULE_TIDIED := $(filter-out $(MODULE_OF),$(filter %.c,$(MODULE_SOURCES)))

tidy-module: $(patsubst %.c,$(MODULE_DIR)/%.ok,$(MODULE_TIDIED))

$(MODULE_DIR)/%.ok: %.c $(MODULE_DIR)/shmbell.ko kmod/lint $(wildcard .clang-tidy kmod/.clang-tidy)
	$(call say,TIDY)
	$(Q)tools/lint/once '$< $(filter-out %.c,$(MODULE_SOURCES)) $(filter-out %.c %.ko,$^)' \
		kmod/lint $(KDIR) $(MODULE_DIR) $< $(LINT_ANALYSER) \
		$(if $(CROSS_COMPILE),--target=$(CROSS_COMPILE:-=))
	$(Q)touch $@
