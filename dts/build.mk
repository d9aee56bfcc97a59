# SPDX-License-Identifier: MIT

DTS_EXAMPLES := $(patsubst %.dts,$(O)/%.dtb,$(sort $(wildcard dts/*.dts)))

$(O)/dts/%.dtb: dts/%.dts dts/board.dtsi
	$(call say,DTC)
	@mkdir -p $(@D)
	$(Q)dtc -o $@ $<

$(O)/dts/checked: $(DTS_EXAMPLES) dts/check $(wildcard dts/*.yaml)
	$(call say,SCHEMA)
	$(Q)dts/check
	$(Q)dts/check $(DTS_EXAMPLES)
	@touch $@

.PHONY: dts lint-dts
dts: $(O)/dts/checked ## check the device-tree binding, and compile and check its examples

lint-text: lint-dts
lint-dts: dts
	$(Q)shellcheck dts/check
