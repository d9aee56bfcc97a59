# SPDX-License-Identifier: MIT

LIB_SOURCES := $(filter-out lib/python/%,$(sort $(wildcard lib/*/*.c lib/*/*/*.c)))
LIB_OBJECTS := $(LIB_SOURCES:%.c=$(O)/%.o)
LIB_SONAME := libshmbell.so.$(firstword $(subst ., ,$(VERSION)))
LIB_STATIC := $(O)/libshmbell.a
LIB_SHARED := $(O)/libshmbell.so
# What the library needs. A program that links $(LIB_STATIC) puts these after it.
LIB_LIBS := -lmnl

$(LIB_OBJECTS): PART_FLAGS := -Ilib -Iuapi -fPIC -fvisibility=hidden

# One object in which all but the public names are local, so that none clashes with a program's.
$(LIB_STATIC): $(LIB_OBJECTS)
	$(call say,AR)
	$(Q)$(CC) $(filter -m%,$(CFLAGS) $(VARIANT)) -r -nostdlib -Wl,--force-group-allocation \
		-o $(O)/libshmbell.o $^
	$(Q)$(CROSS_COMPILE)objcopy --localize-hidden $(O)/libshmbell.o
	$(Q)rm -f $@ && $(AR) rcs $@ $(O)/libshmbell.o

$(LIB_SHARED).$(VERSION): $(LIB_OBJECTS) lib/shmbell.map
	$(call say,LD)
	$(Q)$(LINK) -shared -Wl,-soname,$(LIB_SONAME),--version-script=lib/shmbell.map,-z,nodelete \
		-o $@ $(LIB_OBJECTS) $(LIB_LIBS)

$(LIB_SHARED): $(LIB_SHARED).$(VERSION)
	$(Q)ln -sf $(<F) $(O)/$(LIB_SONAME) && ln -sf $(LIB_SONAME) $@

all: $(LIB_STATIC) $(LIB_SHARED)
