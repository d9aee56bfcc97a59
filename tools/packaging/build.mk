# SPDX-License-Identifier: MIT

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/shmbell
# DKMS, udev and container engines look only in these, whatever the prefix.
DKMSDIR ?= /usr/src
UDEVDIR ?= /lib/udev
CDIDIR ?= /etc/cdi

quote = '$(subst ','\'',$(1))'
MANIFEST = $(foreach name,O VERSION DESTDIR PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR DOCDIR \
	DKMSDIR UDEVDIR CDIDIR,$(name)=$(call quote,$($(name)))) tools/packaging/manifest

.PHONY: install uninstall install-dkms uninstall-dkms dist deb

install: all ## install the library, the command and the manual (PREFIX, LIBDIR, DESTDIR)
	$(Q)$(MANIFEST) install user_space

uninstall: ## remove what install put there, given the same variables
	$(Q)$(MANIFEST) uninstall user_space

install-dkms: ## install the module's source for DKMS, its udev rule and its CDI file (DESTDIR)
	$(Q)$(MANIFEST) install module

uninstall-dkms: ## remove those
	$(Q)$(MANIFEST) uninstall module

dist: ## pack the sources into build/shmbell-VERSION.tar.gz
	$(Q)tools/packaging/dist shmbell-$(VERSION) $(O)

deb: dist ## build Debian packages in build/deb (DEB_ARCH)
	$(Q)tools/packaging/install-packages deb
	$(Q)tools/packaging/deb $(VERSION) $(O) $(DEB_ARCH)
