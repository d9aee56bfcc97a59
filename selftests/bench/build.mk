# SPDX-License-Identifier: MIT

# The comparison's measuring program needs iceoryx and libevent, which `make test` does not install.
# Without them, the cases that run it are skipped.
ifneq ($(and $(call if_running,bench),$(BENCH_ICEORYX),$(wildcard /usr/include/event2)),)
test-programs: $(BENCH_MEASURE)
endif
