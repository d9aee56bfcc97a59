# SPDX-License-Identifier: MIT

# Builds for an arm64 guest, in $(O)/arm64: `+$(Q)$(MAKE_ARM64) $(O)/arm64/libshmbell.so`. The cross
# compiler finds the libraries' headers among the host's.
MAKE_ARM64 = libmnl=$$(tools/vm/fetch libmnl arm64) && \
	libjansson=$$(tools/vm/fetch libjansson arm64) && $(MAKE) O=$(O)/arm64 VARIANT= \
	CROSS_COMPILE=aarch64-linux-gnu- CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar \
	LDFLAGS="-L$$libmnl -L$$libjansson -Wl,-rpath-link,$$libmnl"

.PHONY: arm64
arm64: ## cross-build the library and the command for an arm64 guest, or GOALS
	+$(Q)$(MAKE_ARM64) $(addprefix $(O)/arm64/,$(or $(GOALS),libshmbell.so shmbell))

# Guest to guest, beside TCP. RUNS and MS are those of bench-peers, but an emulator needs longer.
BENCH_GUESTS := $(O)/tools/bench/guests/measure

$(BENCH_GUESTS): %: %.o $(patsubst %,$(O)/tools/shmbell/%.o,clock message options units) \
		$(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS)

.PHONY: bench-guests
bench-guests: MS = 300
bench-guests: ## compare with TCP between two emulated guests (RUNS, MS)
	$(Q)tools/packaging/install-packages bench
	$(Q)$(MAKE) $(COMMAND) $(BENCH_GUESTS)
	$(Q)O=$(O) tools/bench/guests/collect $(RUNS) $(MS) >$(O)/bench-guests.samples
	$(Q)LC_ALL=C awk -f tools/bench/peers/samples.awk -f tools/bench/guests/report.awk \
		$(O)/bench-guests.samples
