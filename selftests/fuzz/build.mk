# SPDX-License-Identifier: MIT

# libFuzzer is clang's, so the targets have a compiler and objects of their own.
FUZZ_CC ?= clang
FUZZ := $(O)/fuzz
FUZZ_SUPPORT := $(FUZZ)/selftests/fuzz/support
FUZZ_SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_INCLUDES := -Ilib -Iuapi -Itools -Iselftests/fuzz
FUZZ_FLAGS = $(FUZZ_SANITIZERS) -fsanitize=fuzzer-no-link

fuzz_objects = $(patsubst %.c,$(FUZZ)/%.o,$(sort $(wildcard $(1))))
FUZZ_LIB := $(call fuzz_objects,$(LIB_SOURCES))

$(FUZZ)/%.o: %.c
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(FUZZ_CC) $(LANGUAGE) -Wall -Wextra $(FUZZ_INCLUDES) -pthread -O1 \
		-gline-tables-only $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

# These read shared memory, and tell the vandal before each load.
$(call fuzz_objects,lib/buffer/*.c lib/transport/shm/*.c lib/region/region.c lib/region/*/*.c): \
	FUZZ_FLAGS += -fsanitize-coverage=trace-loads

# Only the product's coverage guides the search.
$(FUZZ)/selftests/%.o: FUZZ_FLAGS = $(FUZZ_SANITIZERS)
$(FUZZ)/selftests/fuzz/region/vandal.o $(FUZZ_SUPPORT)/loads.o: FUZZ_FLAGS = -O2
$(O)/lint/selftests/fuzz/%: LINT_FLAGS = $(FUZZ_INCLUDES)

# Each target is a folder. WRAP names the functions for which it has a stand-in.
FUZZ_TARGETS := $(addprefix $(FUZZ)/,region text telemetry sockets network smem)
$(foreach target,$(FUZZ_TARGETS), \
	$(eval $(target): $(call fuzz_objects,selftests/fuzz/$(notdir $(target))/*.c)))

$(FUZZ)/region: private WRAP := kernel_region_join kernel_observer clock_gettime \
	ppoll sched_getcpu sched_yield getrandom syscall private_intact service_start service_schedule \
	private_map mprotect munmap \
	$(addprefix __sanitizer_cov_trace_,cmp4 cmp8 const_cmp4 const_cmp8)

$(FUZZ)/text: $(call fuzz_objects,$(addprefix tools/shmbell/,units.c message.c collect/listener.c))
$(FUZZ)/text: private WRAP := secure_getenv getppid kernel_module_loaded getpwnam_r socket \
	cli_usage_error

FUZZ_SERIAL := clock_gettime nanosleep ppoll sched_yield getrandom thread_start pthread_join \
	pthread_detach
$(addprefix $(FUZZ)/,telemetry sockets network smem): $(FUZZ_SUPPORT)/serial.o

$(FUZZ)/telemetry: $(addprefix $(FUZZ)/tools/shmbell/,clock.o message.o units.o \
	$(addprefix collect/,directory.o output.o producer.o trace.o wire.o))
$(FUZZ)/telemetry: private WRAP := $(FUZZ_SERIAL) endpoint_connect shmbell_loop_run cli_error
$(FUZZ)/telemetry: private FUZZ_LIBS := -ljansson

FUZZ_SERVICES := $(addprefix service_,start stop watch schedule)
$(FUZZ)/sockets $(FUZZ)/network: $(FUZZ_SUPPORT)/services.o

$(FUZZ)/sockets: private WRAP := $(FUZZ_SERIAL) $(FUZZ_SERVICES) socket connect accept4 send recvfrom \
	open64 fopen64 kernel_module_loaded memfd_listen memfd_connect memory_reserve

$(FUZZ)/region $(FUZZ)/network: $(addprefix $(FUZZ_SUPPORT)/,calls.o collectives.o frames.o)
$(FUZZ)/network: private WRAP := $(FUZZ_SERIAL) syscall pid_space secure_getenv sched_getcpu \
	memfd_region_join memory_reserve_range $(addprefix socket_,listen accept connect) \
	$(addprefix library_,open close settings has_descriptors) \
	$(addprefix shmbell_vendor_,open table close) $(FUZZ_SERVICES)

$(FUZZ)/smem: private WRAP := $(FUZZ_SERIAL) fd_await service_start \
	$(addprefix roster_,open claim enter serve send stop_listening close)

$(FUZZ_TARGETS): $(FUZZ_LIB) $(FUZZ_SUPPORT)/fuzz.o $(FUZZ_SUPPORT)/loads.o
	$(call say,LD)
	$(Q)$(FUZZ_CC) $(FUZZ_SANITIZERS) -fsanitize=fuzzer -o $@ $^ $(WRAP:%=-Wl,--wrap=%) \
		$(FUZZ_LIBS) $(LIB_LIBS)

.PHONY: test-fuzz test-long-fuzz
test-fuzz: $(FUZZ_TARGETS)
test-programs: $(if $(call if_running,fuzz),test-fuzz)

FUZZ_SECONDS ?= 600
test-long: test-long-fuzz
test-long-fuzz: test-fuzz
	$(Q)O=$(abspath $(O)) SHMBELL_FUZZ_SECONDS=$(FUZZ_SECONDS) nice selftests/fuzz/fuzz.sh

-include $(shell find $(FUZZ) -name '*.d' 2>/dev/null)
