# SPDX-License-Identifier: MIT

$(O)/selftests/kmod/dmabuf: $(LIB_STATIC)
$(O)/selftests/kmod/dmabuf: private TEST_LIBS := $(LIB_LIBS)
