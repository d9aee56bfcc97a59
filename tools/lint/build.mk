# SPDX-License-Identifier: MIT

# Each source is checked on its own and leaves a stamp, so a second run checks only what changed.
# kmod/ has its own checks.
LINT_FOLDERS := lib tools selftests
LINT_SOURCES = $(shell find $(LINT_FOLDERS) -name '*.c' ! -path '*/kernel/*' | sort)
LINT_FORMATTED = $(shell find $(LINT_FOLDERS) kmod uapi -name '*.[ch]' | sort)
LINT_SCRIPTS = $(shell grep -rlE '^(.!/bin/(busybox )?sh|. shellcheck )' .ci $(LINT_FOLDERS) | sort)
LINT_WARNINGS := -Wall -Wextra -Werror

$(O)/lint/lib/%: LINT_FLAGS = -Ilib -Iuapi
$(O)/lint/lib/python/%: LINT_FLAGS = $(PYTHON_FLAGS)
$(O)/lint/tools/bench/peers/%: LINT_FLAGS = $(BENCH_LINT_FLAGS)
$(O)/lint/selftests/%: LINT_FLAGS = $(TEST_LINT_FLAGS)

# gcc finds some faults only while it optimises. The analyser follows fewer paths through each function
# than by default: the last of them take most of its time. Tests are spared both, and the second
# compiler, since every line of them runs.
LINT_GCC := -O2 -S -o /dev/null
LINT_CLANG := clang
LINT_ANALYSER := -Xclang -analyzer-config -Xclang max-nodes=50000
$(O)/lint/selftests/%: LINT_GCC := -fsyntax-only
$(O)/lint/selftests/%: LINT_CLANG := :
$(O)/lint/selftests/%: LINT_CHECKS := '--checks=-clang-analyzer-*'

$(O)/lint/%.ok: %.c .clang-tidy
	$(call say,LINT)
	@mkdir -p $(@D)
	$(Q)gcc $(LANGUAGE) $(LINT_WARNINGS) $(LINT_FLAGS) -MMD -MP -MT $@ -MF $(@:.ok=.d) \
		$(LINT_GCC) $<
	$(Q)$(LINT_CLANG) $(LANGUAGE) $(LINT_WARNINGS) $(LINT_FLAGS) -fsyntax-only $<
	$(Q)tools/lint/once ".clang-tidy $< $$(sed -n 's/:$$//p' $(@:.ok=.d))" \
		clang-tidy --quiet $(LINT_CHECKS) $< -- $(LANGUAGE) $(LINT_FLAGS) $(LINT_ANALYSER) \
		-fno-caret-diagnostics
	@touch $@

.PHONY: lint lint-python lint-text lint-sources
lint: ## check format, warnings and style of all code
	$(Q)tools/packaging/install-packages lint
	$(Q)$(MAKE) -j$$(nproc) --output-sync --keep-going lint-python lint-text lint-sources lint-module

lint-text:
	$(Q)clang-format --dry-run --Werror $(LINT_FORMATTED)
	$(Q)tools/lint/includes
	$(Q)shellcheck --external-sources $(LINT_SCRIPTS)

# Tests need no types. Those of NumPy and PyTorch come from the pinned version, whatever is present.
LINT_PYTHON := setup.py $(LINT_FOLDERS)
LINT_TYPED := lib/python/shmbell $(wildcard tools/examples/*.py) tools/bench/python tools/bench/cluster

lint-python:
	$(Q)tools=$$(tools/packaging/fetch-python tools) && \
		torch=$$(PYTHON= tools/packaging/fetch-python torch-2.14) && \
		"$$tools" -m ruff check --quiet --no-cache $(LINT_PYTHON) && \
		"$$tools" -m ruff format --quiet --no-cache --diff $(LINT_PYTHON) && \
		"$$tools" -m mypy --no-error-summary --cache-dir $(O)/lint/mypy \
			--python-executable "$$torch" --python-version 3.13 $(LINT_TYPED)

ifneq ($(filter lint-sources,$(MAKECMDGOALS)),)
lint-sources: $(patsubst %.c,$(O)/lint/%.ok,$(LINT_SOURCES))
endif

-include $(shell find $(O)/lint -name '*.d' 2>/dev/null)
