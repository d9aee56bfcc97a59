# SPDX-License-Identifier: MIT

$(O)/selftests/kmod/dmabuf: $(LIB_STATIC)
$(O)/selftests/kmod/dmabuf: private TEST_LIBS := $(LIB_LIBS)

# This one calls the library's hidden functions.
$(O)/selftests/kmod/region_ops.o: PART_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/lint/selftests/kmod/region_ops.ok: LINT_FLAGS = $(TEST_LINT_FLAGS) -Ilib
$(O)/selftests/kmod/region_ops: $(LIB_OBJECTS)
$(O)/selftests/kmod/region_ops: private TEST_LIBS := $(LIB_LIBS)
