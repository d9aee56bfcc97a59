# SPDX-License-Identifier: MIT

# `shmbell bench`, which tools/shmbell/build.mk links.
BENCH_OBJECTS := $(patsubst %.c,$(O)/%.o,$(sort $(wildcard tools/bench/*.c)))
BENCH_LIBS := -ljansson

# The comparison with other libraries. None of it is installed.
BENCH_PEERS := $(O)/tools/bench/peers
BENCH_MEASURE := $(BENCH_PEERS)/measure
BENCH_MPI := $(BENCH_PEERS)/mpi-openmpi $(BENCH_PEERS)/mpi-mpich

# $(call bench_mpi,cflags or libs,openmpi or mpich)
bench_mpi = $(shell pkg-config --$(1) $(subst openmpi,ompi-c,$(2)))
bench_mpi_includes = $(patsubst -I%,-isystem %,$(call bench_mpi,cflags,$(1)))
BENCH_ICEORYX = $(addprefix -isystem ,$(wildcard /usr/include/iceoryx/v*))
BENCH_LINT_FLAGS = -Iuapi $(BENCH_ICEORYX) $(call bench_mpi_includes,openmpi)

$(BENCH_PEERS)/loan.o: PART_FLAGS = $(BENCH_ICEORYX)

BENCH_MEASURE_OBJECTS := \
	$(patsubst %,$(BENCH_PEERS)/%.o,measure crowd loan loop module sparse telemetry) \
	$(patsubst %,$(O)/tools/bench/%.o,cpus floors group team timing traffic works) \
	$(patsubst %,$(O)/tools/shmbell/%.o,message options units)
BENCH_MEASURE_LIBS := $(LIB_LIBS) -levent_core -liceoryx_binding_c

$(BENCH_MEASURE): $(BENCH_MEASURE_OBJECTS) $(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(BENCH_MEASURE_LIBS)

# BASE names a commit. Its library is built by its own Makefile, in a folder named for its hash,
# and linked with today's measuring code.
BENCH_BASE = $(O)/base/$(or $(shell git rev-parse --verify --quiet --short '$(BASE)^{commit}'), \
	$(error BASE=$(BASE) is not a commit of this repository))

$(O)/base/%/build/libshmbell.a:
	$(Q)mkdir -p $(O)/base/$*
	$(Q)git archive $* Makefile lib uapi | tar -x -C $(O)/base/$*
	$(Q)$(MAKE) -C $(O)/base/$* O=build build/libshmbell.a

$(O)/base/%/measure: $(BENCH_MEASURE_OBJECTS) $(O)/base/%/build/libshmbell.a
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(BENCH_MEASURE_LIBS)

$(BENCH_MPI:=.o): $(BENCH_PEERS)/mpi-%.o: tools/bench/peers/mpi.c
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(COMPILE) $(call bench_mpi_includes,$*) -MMD -MP -c -o $@ $<

$(BENCH_MPI): $(BENCH_PEERS)/mpi-%: $(BENCH_PEERS)/mpi-%.o $(O)/tools/bench/timing.o \
		$(O)/tools/bench/traffic.o
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(call bench_mpi,libs,$*)

# The OpenCL pipeline. Both of its subjects get vectorised loops.
BENCH_PIPELINE := $(O)/tools/bench/accel/pipeline
$(O)/tools/bench/accel/stages.o: override CFLAGS += -O3

$(BENCH_PIPELINE): $(patsubst %.c,$(O)/%.o,$(sort $(wildcard tools/bench/accel/*.c))) \
		$(patsubst %,$(O)/tools/bench/%.o,cpus group team timing traffic) \
		$(patsubst %,$(O)/tools/shmbell/%.o,message options units) $(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS) -lOpenCL

.PHONY: bench-accel
bench-accel: ## compare the OpenCL frame pipeline with one through sockets (RUNS)
	$(Q)tools/packaging/install-packages bench
	$(Q)$(MAKE) $(BENCH_PIPELINE)
	$(Q)$(BENCH_PIPELINE) -r $(RUNS)

RUNS ?= 9
MS ?= 50
BENCH_PLOT_ROWS := $(addprefix latency:,8 64 512 4K 16K 64K 512K 4M)

.PHONY: bench-peers bench-plot bench-programs
bench-programs: $(BENCH_MEASURE) $(BENCH_MPI)
	@:

BENCH_RESULT = $(O)/bench-$(if $(BASE),base,peers)

bench-peers: ## compare with UCX, Open MPI, MPICH and iceoryx, or with commit BASE (ROWS, RUNS, MS)
	$(Q)tools/packaging/install-packages bench
	$(Q)$(MAKE) $(if $(BASE),$(BENCH_MEASURE) $(BENCH_BASE)/measure,bench-programs)
	$(Q)tools/bench/peers/collect $(if $(BASE),--base $(BENCH_BASE)) $(BENCH_PEERS) $(RUNS) $(MS) \
		$(ROWS) >$(BENCH_RESULT).partial
	$(Q)mv $(BENCH_RESULT).partial $(BENCH_RESULT).samples
	$(Q)tools/bench/peers/report $(BENCH_RESULT).samples

bench-plot: ## plot latency by size, with the peers, in docs/reference/latency.svg (RUNS, MS)
	$(Q)tools/packaging/install-packages bench
	$(Q)$(MAKE) bench-programs
	$(Q)tools/bench/peers/collect $(BENCH_PEERS) $(RUNS) $(MS) $(BENCH_PLOT_ROWS) \
		>$(O)/bench-plot.partial
	$(Q)mv $(O)/bench-plot.partial $(O)/bench-plot.samples
	$(Q)tools/bench/peers/report --plot $(O)/bench-plot.samples >$(O)/latency.svg
	$(Q)cp $(O)/latency.svg docs/reference/latency.svg

BENCH_SCALE := $(O)/tools/bench/scale/scale

$(BENCH_SCALE): %: %.o $(patsubst %,$(O)/tools/bench/%.o,cpus team timing) \
		$(patsubst %,$(O)/tools/shmbell/%.o,message options units) $(LIB_STATIC)
	$(call say,LD)
	$(Q)$(LINK) -o $@ $^ $(LIB_LIBS)

.PHONY: bench-scale
bench-scale: ## measure 256 ranks, 1,000 regions and 8 GiB, here and in a guest; takes 10 GiB
	$(Q)tools/packaging/install-packages bench
	$(Q)$(MAKE) $(BENCH_SCALE)
	$(Q)$(BENCH_SCALE) memfd:
	$(Q)O=$(O) tools/vm/run --no-debug --memory 9216 --add $(BENCH_SCALE) sh -c \
		'echo 9000000000 >/sys/module/shmbell/parameters/max_user_bytes && \
		ulimit -n 4096 && $(BENCH_SCALE) kernel:'
