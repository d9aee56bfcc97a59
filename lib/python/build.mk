# SPDX-License-Identifier: MIT
# The Python package, for the tests, the demo and the benchmark. Users build it with pip.

# Debian's, whatever comes first in PATH. What it builds serves every interpreter from 3.11.
SYSTEM_PYTHON ?= /usr/bin/python3
PYTHON_INCLUDE = -isystem $(shell $(SYSTEM_PYTHON) -c \
	'import sysconfig; print(sysconfig.get_path("include"))')
PYTHON_FLAGS = -Ilib -Iuapi $(PYTHON_INCLUDE)
PYTHON_FILES := $(shell find lib/python/shmbell -name '*.py' -o -name '*.pyi' -o -name py.typed)
PYTHON_OBJECTS := $(patsubst %.c,$(O)/%.o,$(sort $(wildcard lib/python/*.c)))

.PHONY: python-installed python-linked

# As pip installs it from a wheel. setuptools keeps its objects in $(O) too, and would keep a
# module that the sources no longer have.
PYTHON_OUT := $(abspath $(O))/python
PYTHON_PIP = $(SYSTEM_PYTHON) -m pip --quiet --disable-pip-version-check --no-cache-dir

python-installed: $(PYTHON_OUT)/installed/whole
	@:

$(PYTHON_OUT)/installed/whole: pyproject.toml setup.py lib/python/exports.map $(PYTHON_FILES) \
		$(wildcard lib/*/*.[ch] lib/*/*/*.[ch] uapi/linux/*.h)
	$(call say,PIP)
	$(Q)rm -rf $(@D) $(PYTHON_OUT)/wheel && mkdir -p $(PYTHON_OUT)/work
	$(Q)find $(PYTHON_OUT)/work -name '*.py' -delete
	$(Q)printf '[build]\nbuild_base = %s\n[egg_info]\negg_base = %s\n' $(PYTHON_OUT)/work \
		$(PYTHON_OUT)/work >$(PYTHON_OUT)/setup.cfg
	$(Q)DIST_EXTRA_CONFIG=$(PYTHON_OUT)/setup.cfg \
		$(PYTHON_PIP) wheel --no-index --no-build-isolation --wheel-dir $(PYTHON_OUT)/wheel .
	$(Q)$(PYTHON_PIP) install --no-index --root-user-action ignore --target $(@D) \
		$(PYTHON_OUT)/wheel/*.whl
	@touch $@

# The same from the library's own objects. That takes seconds, and follows VARIANT.
PYTHON_LINKED := $(O)/python/linked

python-linked: $(PYTHON_LINKED)/shmbell/_ext.abi3.so $(PYTHON_FILES:lib/python/%=$(PYTHON_LINKED)/%)
	@:

$(PYTHON_OBJECTS): PART_FLAGS = $(PYTHON_FLAGS) -fPIC -fvisibility=hidden

$(PYTHON_LINKED)/shmbell/_ext.abi3.so: $(PYTHON_OBJECTS) $(LIB_OBJECTS)
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -Wl,--wrap=munmap,--version-script=lib/python/exports.map \
		-o $@ $^ $(LIB_LIBS)

$(PYTHON_LINKED)/%: lib/python/%
	@mkdir -p $(@D)
	$(Q)cp $< $@
